//! Signals to a node, to its keepers and to its tasks, and a node with few descriptors.

use std::fs;

use rustix::process::{Pid, Signal, kill_process};

use crate::harness::{Bench, Node, UNCONFINED, is_running, wait_until};

fn node_id(node: &Node) -> Pid {
    Pid::from_child(&node.process.as_ref().unwrap().0)
}

fn children(process: Pid) -> Vec<Pid> {
    let threads =
        fs::read_dir(format!("/proc/{}/task", process.as_raw_pid())).into_iter().flatten().flatten();
    let lists: String =
        threads.filter_map(|thread| fs::read_to_string(thread.path().join("children")).ok()).collect();
    lists.split_whitespace().filter_map(|id| Pid::from_raw(id.parse().unwrap())).collect()
}

/// A process and its descendants, each generation before the next.
fn family(process: Pid) -> Vec<Pid> {
    let mut family = vec![process];
    let mut next = 0;
    while let Some(&parent) = family.get(next) {
        family.extend(children(parent));
        next += 1;
    }
    family
}

fn signal_each(processes: &[Pid], signal: Signal) {
    for &process in processes {
        // A process may have ended because of the signal to another.
        _ = kill_process(process, signal);
    }
}

fn has_argument(process: Pid, word: &str) -> bool {
    let line = fs::read_to_string(format!("/proc/{}/cmdline", process.as_raw_pid())).unwrap_or_default();
    line.split('\0').any(|argument| argument == word)
}

/// Waits until a process of the node has this argument, and gives that process's keepers, the outer one first.
fn keepers_of(node: &Node, word: &str) -> Vec<Pid> {
    wait_until("the task runs", || is_running(word));
    let mut sandboxes = children(node_id(node)).into_iter().map(family);
    let sandbox = sandboxes.find(|family| family.iter().any(|&process| has_argument(process, word))).unwrap();
    sandbox.into_iter().filter(|&process| has_argument(process, "task-keeper")).collect()
}

/// Runs tasks of several kinds on a node, has `stop` signal its processes, and lets another node finish them.
fn all_are_handed_back(flags: &str, mark: &str, stop: impl FnOnce(Vec<Pid>)) {
    let bench = Bench::new();
    let (owner, mut supplier) = bench.pair("", &format!("--slots 8 {flags}"));
    let jobs = [
        ("saves", "--checkpoint n", "trap 'echo 1 > n; exit 0' TERM HUP"),
        ("traps", "", "trap 'exit 0' TERM HUP"),
        ("fails", "", "trap 'exit 1' TERM HUP"),
        ("dies", "", "trap - TERM"),
    ];
    for (name, options, trap) in jobs {
        let script =
            format!("[ $TROC_NODE = second ] && exec echo finished; {trap}; sleep 1; sleep {mark} & wait $!");
        owner.script(&format!("submit --name {name} --range 1-2 {options}"), &script).ok();
    }
    let sleepers = || family(node_id(&supplier)).into_iter().filter(|&id| has_argument(id, mark)).count();
    wait_until("all tasks run", || sleepers() == 2 * jobs.len());
    stop(family(node_id(&supplier)));
    assert_eq!(supplier.process.as_mut().unwrap().code(), Some(0));
    assert!(!is_running(mark) && !supplier.home.join("run/api.sock").exists());

    let _second = bench.member("second", &owner, "--slots 8");
    for (name, ..) in jobs {
        assert_eq!(owner.troc(&format!("results {name}")).ok(), "finished\nfinished\n", "{name}");
    }
}

#[test]
fn sigterm_to_a_node_and_then_to_all_its_processes_hands_every_task_back() {
    all_are_handed_back("", "82011", |processes| {
        signal_each(&processes[..1], Signal::TERM);
        signal_each(&processes, Signal::TERM);
    });
}

#[test]
fn tasks_that_end_of_sigterm_before_their_keepers_and_their_node_get_it_are_handed_back() {
    for (flags, mark) in [("", "82012"), (UNCONFINED, "82013")] {
        all_are_handed_back(flags, mark, |processes| {
            let (keepers, tasks): (Vec<Pid>, Vec<Pid>) =
                processes[1..].iter().partition(|&&process| has_argument(process, "task-keeper"));
            signal_each(&tasks, Signal::TERM);
            wait_until("the tasks have ended", || !tasks.iter().any(|&task| has_argument(task, mark)));
            signal_each(&processes[..1], Signal::TERM);
            signal_each(&keepers, Signal::TERM);
        });
    }
}

#[test]
fn sighup_to_all_processes_hands_every_task_back() {
    all_are_handed_back(UNCONFINED, "82014", |mut processes| {
        processes.reverse();
        signal_each(&processes, Signal::HUP);
    });
}

#[test]
fn a_task_that_ends_itself_with_sigterm_has_failed() {
    let bench = Bench::new();
    let node = bench.founder("node", "--slots 1");
    node.script("run", "kill $$").fails(1, "killed by signal 15");
    assert_eq!(node.results()[0]["attempt"], 1);
}

#[test]
fn repeated_signals_let_a_task_save_once_and_in_full() {
    let bench = Bench::new();
    let (owner, mut supplier) = bench.pair("", &format!("--slots 1 {UNCONFINED}"));
    let gate = bench.path("gate").display().to_string();
    let script = format!(
        "[ -e n ] && exec cat n
        trap 'echo begun >> n; sleep 82022 & until [ -e {gate} ]; do sleep 0.05; done; kill $!; echo saved >> n; exit 0' TERM
        sleep 82021 & wait"
    );
    owner.script("submit --checkpoint n", &script).ok();
    wait_until("it runs", || is_running("82021"));
    signal_each(&family(node_id(&supplier)), Signal::TERM);
    wait_until("it saves", || is_running("82022"));
    signal_each(&[node_id(&supplier)], Signal::TERM);
    signal_each(&[node_id(&supplier)], Signal::HUP);
    bench.write("gate", "");
    assert_eq!(supplier.process.as_mut().unwrap().code(), Some(0));
    let _second = bench.member("second", &owner, "--slots 1");
    assert_eq!(owner.troc("results last").ok(), "begun\nsaved\n");
}

#[test]
fn another_ctrl_c_stops_a_node_that_is_waiting_for_a_task() {
    let bench = Bench::new();
    let mut node = bench.founder("node", "--slots 1 --set scheduler.grace=1h");
    node.script("submit --checkpoint n", "trap '' TERM; sleep 82031").ok();
    wait_until("it runs", || is_running("82031"));
    let process = node.process.as_mut().unwrap();
    wait_until("the node ends", || {
        process.signal(Signal::INT);
        process.0.try_wait().unwrap().is_some()
    });
    wait_until("the task ends", || !is_running("82031"));
}

#[test]
fn a_state_that_was_not_saved_in_full_gives_way_to_the_last_good_one() {
    let bench = Bench::new();
    let (owner, supplier) = bench.pair("", "--slots 5 --set scheduler.grace=2s");
    let script = r#"
        [ -e state ] && exec cat state
        echo good > new; mv new state
        save() {
            echo half > state
            case $1 in
                1) sleep 500; echo whole > state;;
                2) exit 1;;
                3) kill -SEGV $$;;
                4) trap - TERM; kill $$;;
                5) dd if=/dev/zero bs=300M count=1 | sleep 500;;
            esac
        }
        trap "save $1; exit 0" TERM
        sleep 500 & wait"#;
    owner.script("submit --checkpoint state --checkpoint-every 1s --memory 64MiB --range 1-5", script).ok();
    for task in 1..=5 {
        let explained = || owner.troc(&format!("explain last {task}")).ok();
        wait_until("its state is safe", || explained().contains("has a checkpoint"));
    }
    supplier.troc("node drain").ok();
    let _second = bench.member("second", &owner, "--slots 5");
    assert_eq!(owner.troc("results last").ok(), "good\n".repeat(5));
}

#[test]
fn a_state_whose_writer_dies_of_the_signal_gives_way_although_the_task_exits_with_0() {
    let bench = Bench::new();
    let (owner, supplier) = bench.pair("", &format!("--slots 1 {UNCONFINED}"));
    let go = bench.path("go").display().to_string();
    let script = format!(
        "[ -e state ] && exec cat state
        echo good > new; mv new state; trap 'exit 0' TERM
        until [ -e {go} ]; do sleep 0.05; done
        (echo half; sleep 82031; echo whole) > state"
    );
    owner.script("submit --checkpoint state --checkpoint-every 1s", &script).ok();
    wait_until("its state is safe", || owner.troc("explain last 1").ok().contains("has a checkpoint"));
    bench.write("go", "");
    wait_until("it writes its state", || is_running("82031"));
    supplier.troc("node drain").ok();
    let _second = bench.member("second", &owner, "--slots 1");
    assert_eq!(owner.troc("results last").ok(), "good\n");
}

#[test]
#[ignore = "needs user namespaces"]
fn a_run_whose_keeper_is_killed_frozen_or_told_to_stop_is_repeated_at_no_cost() {
    let bench = Bench::new();
    let node = bench.founder("node", "--slots 6");
    node.script("submit --range 0-5", "[ $TROC_ATTEMPT = 1 ] && sleep 8204$1; echo $TROC_ATTEMPT").ok();
    let marks: Vec<String> = (0..6).map(|task| format!("8204{task}")).collect();
    let keepers: Vec<Vec<Pid>> = marks.iter().map(|mark| keepers_of(&node, mark)).collect();
    for (task, keepers) in keepers.iter().enumerate() {
        kill_process(keepers[task % 2], [Signal::KILL, Signal::STOP, Signal::TERM][task / 2]).unwrap();
    }
    assert_eq!(node.troc("results last").ok(), "2\n".repeat(6));
    wait_until("the first runs are gone", || !marks.iter().any(|mark| is_running(mark)));
}

#[test]
fn frozen_keepers_hold_up_neither_a_drain_nor_a_stop() {
    let bench = Bench::new();
    let node = bench.founder("node", "--slots 1 --set scheduler.grace=1h");
    node.script("submit --checkpoint n", "sleep 8205$TROC_ATTEMPT").ok();
    signal_each(&keepers_of(&node, "82051"), Signal::STOP);
    assert_eq!(node.json("node drain")["handing_over"], false);
    node.troc("node resume").ok();
    signal_each(&keepers_of(&node, "82052"), Signal::STOP);
    node.troc("node stop").ok();
    wait_until("both runs are gone", || !is_running("82051") && !is_running("82052"));
}

#[test]
fn a_node_that_is_frozen_and_thawed_keeps_its_runs() {
    let bench = Bench::new();
    let node = bench.founder("node", "--slots 1");
    node.script("submit", "sleep 2.08206; sleep 1; echo $TROC_ATTEMPT").ok();
    wait_until("it runs", || is_running("2.08206"));
    signal_each(&[node_id(&node)], Signal::STOP);
    wait_until("the task has gone on", || !is_running("2.08206"));
    signal_each(&[node_id(&node)], Signal::CONT);
    assert_eq!(node.troc("results last").ok(), "1\n");
}

#[test]
fn a_freeze_of_a_node_with_all_its_processes_does_not_count_against_a_tasks_time() {
    let bench = Bench::new();
    let node = bench.founder("node", "--slots 1");
    node.script("submit --time 6s", "sleep 1.08207; echo done").ok();
    wait_until("it runs", || is_running("1.08207"));
    let processes = family(node_id(&node));
    signal_each(&processes, Signal::STOP);
    std::thread::sleep(std::time::Duration::from_secs(7));
    signal_each(&processes, Signal::CONT);
    assert_eq!(node.troc("results last").ok(), "done\n");
}

fn node_with_open_files(bench: &Bench, limits: &str, flags: &str) -> Node {
    let mut node = bench.node("node");
    node.wrapper = vec!["prlimit".into(), format!("--nofile={limits}")];
    node.start(flags);
    node
}

fn soft_open_files(node: &Node) -> String {
    let limits = fs::read_to_string(format!("/proc/{}/limits", node_id(node).as_raw_pid())).unwrap();
    let line = limits.lines().find_map(|line| line.strip_prefix("Max open files")).unwrap();
    line.split_whitespace().next().unwrap().into()
}

#[test]
#[ignore = "needs prlimit"]
fn a_node_raises_its_limit_on_open_files_and_its_tasks_keep_the_original() {
    let bench = Bench::new();
    let node = node_with_open_files(&bench, "256:1000", "--slots 1");
    assert_eq!(soft_open_files(&node), "1000");
    assert_eq!(node.script("run", "ulimit -Sn; ulimit -Hn").ok(), "256\n1000\n");
}

#[test]
#[ignore = "needs prlimit"]
fn a_node_with_few_descriptors_runs_fewer_tasks_at_once_and_says_so() {
    let bench = Bench::new();
    let node = node_with_open_files(&bench, "256:256", "--slots 400");
    node.script("run --range 1-300", "sleep 0.2").ok();
    let log = fs::read_to_string(node.home.with_extension("log")).unwrap();
    assert!(log.contains("using only 42 of 400 slots") && log.contains("ulimit -Hn"), "{log}");
}

#[test]
#[ignore = "needs prlimit"]
fn a_task_that_finds_its_node_out_of_descriptors_runs_later() {
    let bench = Bench::new();
    let (owner, supplier) = bench.pair("", "--slots 1");
    owner.troc("run -- true").ok();
    let limit = |soft: &str| {
        bench.sh(&format!("prlimit --pid {} --nofile={soft}:", node_id(&supplier).as_raw_pid()));
    };
    let original = soft_open_files(&supplier);
    limit("3");
    // A task without files might run in an idle sandbox, for which the node opens nothing.
    bench.write("input", "ran\n");
    owner.troc("submit -i input -- cat input").ok();
    let log = supplier.home.with_extension("log");
    wait_until("it runs short", || fs::read_to_string(&log).unwrap().contains("lacks open files"));
    limit(&original);
    assert_eq!(owner.troc("results last").ok(), "ran\n");
}
