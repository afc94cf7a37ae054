//! A job's life, and its node's.

use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Bench, KIB, Node, Ran, is_running, troc_binary, wait_until};

#[test]
fn a_failed_task_shows_its_logs_and_the_true_reason() {
    let bench = Bench::new();
    let (owner, _supplier) = bench.pair("", "");
    let stdout = owner
        .script("run", "echo bad; echo why >&2; exit 2")
        .fails(1, "why\ntroc: task 1 failed on supplier: exit code 2");
    assert_eq!(stdout, "bad\n");
    assert_eq!(owner.troc("logs last 1").fails(0, "why\n"), "bad\n");
    owner.troc("wait last").fails(1, "1 failed");
    owner.troc("run -- no-such-program").fails(1, "cannot run `no-such-program`");
    owner.script("run", "kill -SEGV $$").fails(1, "signal 11");
}

#[test]
fn retries_rerun_a_tasks_own_failure() {
    let bench = Bench::new();
    let node = bench.node("fresh");
    assert_eq!(node.script("run --retries 2", "echo $TROC_ATTEMPT; [ $TROC_ATTEMPT = 3 ]").ok(), "3\n");
    node.script("run --retries 1", "[ $TROC_ATTEMPT = 3 ]").fails(1, "exit code 1");
}

#[test]
fn a_job_is_found_by_id_name_or_last_and_retry_reruns_only_what_failed() {
    let bench = Bench::new();
    let (node, marks) = (bench.node("fresh"), bench.path("").display().to_string());
    node.troc("config set sandbox.mode none").ok();
    let script = format!("echo >> {marks}/runs.$1; [ $1 != 2 ] || [ -e {marks}/mended ] && echo $1");
    let id = node.troc_with("submit --range 1-3 --name", &["my job/1", "--", "sh", "-c", &script, "sh"]).ok();
    node.troc(&format!("wait {id}")).fails(1, "2 succeeded, 1 failed");
    let status: serde_json::Value =
        serde_json::from_str(&node.troc_with("status --json", &["my job/1"]).ok()).unwrap();
    assert_eq!((&status["id"], &status["state"]), (&json!(id.trim()), &json!("failed")));
    assert_eq!(
        status["tasks"],
        json!({ "skipped": 0, "queued": 0, "running": 0, "succeeded": 2, "failed": 1, "canceled": 0 })
    );

    bench.write("mended", "");
    node.troc("retry last").fails(0, "running 1 task again");
    assert_eq!(node.troc("results -k last").ok(), "1\n2\n3\n");
    assert_eq!(["runs.1", "runs.2", "runs.3"].map(|name| bench.read(name).len()), [1, 2, 1]);
    assert_eq!(node.column("jobs", "state"), ["succeeded"]);
}

/// Gives a word by which the task's processes can be found.
fn start_sleeper(node: &Node) -> String {
    let time = format!("999.{}", fastrand::u32(..));
    node.script("submit", &format!("setsid sleep {time} & wait")).ok();
    wait_until("the task runs", || is_running(&time));
    time
}

#[test]
#[ignore = "needs user namespaces"]
fn no_process_survives_a_cancel_or_its_node() {
    let bench = Bench::new();
    let (owner, mut supplier) = bench.pair("", "");
    let word = start_sleeper(&owner);
    owner.troc("cancel last").ok();
    wait_until("the canceled task is gone", || !is_running(&word));
    let word = start_sleeper(&owner);
    supplier.kill();
    wait_until("the killed node's task is gone", || !is_running(&word));
}

#[test]
fn ctrl_c_cancels_a_run_and_a_lost_terminal_does_not() {
    let bench = Bench::new();
    let node = bench.node("fresh");
    for (signal, code, state) in [(Signal::INT, Some(130), "canceled"), (Signal::HUP, None, "running")] {
        let mut run = node.spawn(&format!("run --name {state} -- sleep 999"));
        wait_until("the task runs", || node.troc(&format!("status {state}")).stdout.contains("1 running"));
        run.signal(signal);
        assert_eq!((run.code(), &node.json("status last")["state"]), (code, &json!(state)));
    }
}

#[test]
fn a_huge_job_can_be_canceled_taken_up_again_and_forgotten() {
    let bench = Bench::new();
    bench.random_file("data", 10 * KIB);
    let node = bench.node("fresh");
    node.troc("submit -i data --range 1-1000000000 -- true").ok();
    wait_until("some tasks have ended", || node.count("succeeded") > 3);
    node.troc("jobs rm last").fails(2, "has not ended");
    let canceled = node.json("cancel last");
    let done = canceled["tasks"]["succeeded"].as_u64().unwrap();
    assert_eq!(canceled["tasks"]["canceled"], 1_000_000_000 - done);
    node.troc("retry last").ok();
    wait_until("more have ended", || node.count("succeeded") > done);
    node.troc("cancel last").ok();
    node.troc("jobs rm last").ok();
    assert_eq!(node.json("jobs"), json!([]));
    wait_until("its input is freed", || node.json("cache ls") == json!([]));
}

#[test]
fn a_killed_node_goes_on_with_its_jobs_though_its_last_write_is_damaged() {
    let bench = Bench::new();
    let digest = bench.random_file("data", 10 * KIB);
    let mut node = bench.node("alone");
    node.start("--slots 2");
    node.script("submit -i data --range 1-30", "sleep 0.1; echo $1 $(sha256sum < data)").ok();
    wait_until("some tasks have ended", || node.count("succeeded") > 5);
    node.kill();
    let log = fs::File::options().write(true).open(node.home.join("state/journal.sqlite-wal")).unwrap();
    log.set_len(log.metadata().unwrap().len() - 100).unwrap();
    node.start("--slots 4");
    let expected: String = (1..=30).map(|task| format!("{task} {digest} -\n")).collect();
    assert_eq!(node.troc("results -k last").ok(), expected);
}

#[test]
fn a_node_that_a_command_started_leaves_when_idle_and_comes_back_when_needed() {
    let bench = Bench::new();
    // Its socket's path is longer than a socket's address may be.
    let node = bench.node(&"long".repeat(30));
    node.troc("config set node.idle_exit 1s").ok();
    node.script("submit", "sleep 3; echo kept").ok();
    wait_until("it has left", || !node.home.join("run/api.sock").exists());
    assert_eq!(node.json("status last")["state"], "succeeded");
    assert_eq!(node.troc("results last").ok(), "kept\n");
    node.troc("node --detach --slots 7").ok();
    assert_eq!(node.status()["slots"], 7);
    node.troc("node stop").ok();
    node.troc("jobs").fails(3, "no node is running");
}

#[test]
fn stop_waits_for_a_node_that_has_its_home_but_no_socket() {
    let bench = Bench::new();
    let node = bench.founder("node", "");
    let (socket, aside) = (node.home.join("run/api.sock"), node.home.join("run/aside"));
    fs::rename(&socket, &aside).unwrap();
    let mut stop = node.spawn("node stop");
    std::thread::sleep(std::time::Duration::from_millis(300));
    fs::rename(&aside, &socket).unwrap();
    assert_eq!(stop.code(), Some(0));
    node.troc("node stop").fails(3, "no node is running");
}

#[test]
fn commands_that_start_a_node_at_once_share_one() {
    let bench = Bench::new();
    let node = bench.node("fresh");
    let runs: Vec<_> = (0..4).map(|_| node.spawn("run -- true")).collect();
    runs.into_iter().for_each(|mut run| assert_eq!(run.code(), Some(0)));
    assert_eq!(node.column("jobs", "state"), ["succeeded"; 4]);
}

#[test]
#[ignore = "needs `script` from util-linux"]
fn run_shows_a_progress_bar_on_a_terminal_and_only_there() {
    let bench = Bench::new();
    let node = bench.node("fresh");
    assert_eq!(node.troc("run -- sleep ::: 0 1").stderr, "");
    let run = format!("stty cols 100; {} run -- sleep ::: 0 1", troc_binary().display());
    let mut script = bench.command("script");
    let screen =
        Ran::of(script.args(["-qec", &run, "/dev/null"]).env("TROC_HOME", &node.home).env("TERM", "xterm"))
            .ok();
    assert!(screen.contains("] 1/2") && screen.contains("1 succeeded, 1 running"), "{screen:?}");
}
