//! The runbooks of the manual, each run as it is printed.

use crate::disks::node_on_disk;
use crate::harness::{Bench, MIB, Node, UNCONFINED, shell_blocks, troc_binary, wait_until};
use crate::recovery::{faketime_library, in_own_namespaces};

/// Each machine is a home folder here, and `/shared` is the test's folder. A machine's programs are in `bin/HOST`.
const SSH: &str = r#"ssh() {
    TROC_HOME="$TROC_HOME/../$1" PATH="$PWD/bin/$1:$PATH" sh -c "$(echo "$2" | sed "s|/shared/||")"
}"#;

/// Runs the runbook that has these words, and gives what it prints.
fn follow(node: &Node, words: &str) -> String {
    let runbooks = shell_blocks("docs/runbooks.md");
    assert_eq!(runbooks.len(), 5, "each runbook needs a test");
    let runbook = runbooks.iter().find(|block| block.contains(words)).unwrap();
    node.shell(&format!("{SSH}\n{runbook}")).ok()
}

/// A machine whose node runs in the background, as after `troc node --detach`.
fn detached_member(bench: &Bench, name: &str, inviter: &Node, flags: &str) -> Node {
    let (node, token) = (bench.node(name), inviter.troc("grid invite").ok());
    node.troc(&format!("node --detach --listen 127.0.0.1:0 --name {name} --join {token} {flags}")).ok();
    node
}

fn assert_each_task_ran_once(bench: &Bench, owner: &Node, tasks: usize) {
    owner.troc("wait last").ok();
    assert_eq!((owner.count("succeeded"), bench.read("starts").lines().count()), (tasks as u64, tasks));
}

#[test]
fn upgrading_a_grid_restarts_every_machine_with_the_new_program_and_repeats_no_task() {
    let bench = Bench::new();
    let first = bench.founder("first", "--slots 0");
    let program = |version: &str| {
        let (log, binary) = (bench.path("calls"), troc_binary());
        format!("#!/bin/sh\necho {version} \"$@\" >> {}\nexec {} \"$@\"\n", log.display(), binary.display())
    };
    let machines = ["pc1", "pc2"].map(|name| {
        bench.write(&format!("bin/{name}/troc"), program("old"));
        detached_member(&bench, name, &first, &format!("--slots 1 {UNCONFINED}"))
    });
    bench.sh("chmod +x bin/*/troc");
    bench.write("troc", program("new"));
    bench.write("hosts", "pc1\npc2\n");
    let task = format!("echo >> {}; sleep 0.5", bench.path("starts").display());
    first.script("submit --range 1-16", &task).ok();
    wait_until("both machines work", || first.count("running") == 2);

    let before = machines.each_ref().map(Node::status);
    let printed = follow(&first, "install ");
    assert!(printed.contains("pc1") && printed.contains("pc2"), "{printed}");
    assert_eq!(bench.read("calls").matches("new node --detach").count(), 2);
    for (machine, before) in machines.iter().zip(before) {
        let after = machine.status();
        assert!(after["pid"] != before["pid"] && after["id"] == before["id"] && after["slots"] == 1);
    }
    assert_each_task_ran_once(&bench, &first, 16);
}

#[test]
fn retiring_the_first_machine_keeps_the_others_and_its_records_and_repeats_no_task() {
    let bench = Bench::new();
    let pc1 = bench.founder("pc1", &format!("--slots 1 {UNCONFINED}"));
    pc1.troc("run --name early -- true").ok();
    let [pc2, pc3] = ["pc2", "pc3"].map(|name| bench.member(name, &pc1, &format!("--slots 1 {UNCONFINED}")));
    let task = format!("echo >> {}; sleep 1", bench.path("starts").display());
    pc2.script("submit --range 1-9", &task).ok();
    wait_until("every machine works", || pc2.count("running") == 3);

    let printed = follow(&pc2, "grid remove");
    assert!(printed.contains(pc3.status()["id"].as_str().unwrap()), "{printed}");
    assert!(bench.read("usage-with-pc1.csv").contains(",early,"));
    pc1.troc("node status").fails(3, "no node is running");
    assert_eq!([&pc2, &pc3].map(|node| node.column("peers", "name")), [["pc3"], ["pc2"]]);
    assert_each_task_ran_once(&bench, &pc2, 9);
}

#[test]
fn a_leaked_token_admits_nobody_more_and_the_intruder_loses_all_that_it_has_gained() {
    let bench = Bench::new();
    let first = bench.founder("first", "");
    let second = bench.member("second", &first, "");
    bench.write("leaked", first.troc("grid invite").ok());
    let mut intruder = bench.node("intruder");
    intruder.start("--join @leaked");
    let _accomplice = bench.member("accomplice", &intruder, "");
    intruder.troc("config set --site scheduler.sharing equal").ok();

    let printed = follow(&second, "grid revoke");
    assert!(
        printed.contains("intruder") && printed.contains("scheduler.sharing = \"equal\"  # site"),
        "{printed}"
    );
    bench.node("late").troc("node --listen 127.0.0.1:0 --join @leaked").fails(2, "has been revoked");
    wait_until("only the two are left", || {
        [&first, &second].map(|node| node.column("peers", "name")) == [["second"], ["first"]]
    });
    let mut next = bench.node("next");
    next.start(&format!("--join {}", printed.lines().last().unwrap()));
}

#[test]
#[ignore = "needs user namespaces and iproute2"]
fn a_full_disk_is_traced_to_its_job_and_the_node_then_works_again() {
    if !in_own_namespaces() {
        return;
    }
    let bench = Bench::new();
    let mut node = node_on_disk(&bench, "full", 128);
    node.troc("grid create lab").ok();
    node.start("--slots 1");
    bench.random_file("reads.fastq", 70 * MIB);
    node.troc("submit --name old-sweep -i reads.fastq -- true").ok();
    node.troc("cancel old-sweep").ok();
    wait_until("the disk is full", || node.status()["disk_full"] == true);
    node.troc("submit -- echo done").ok();

    let printed = follow(&node, "troc du");
    let line = printed.lines().find(|line| line.contains("reads.fastq")).unwrap();
    assert!(line.starts_with("70.0 MiB") && line.contains("old-sweep"), "{printed}");
    assert_eq!(node.troc("results last").ok(), "done\n");
}

#[test]
#[ignore = "needs libfaketime"]
fn last_months_usage_has_that_months_jobs_alone_even_after_they_are_removed() {
    let bench = Bench::new();
    let mut node = bench.founder("first", UNCONFINED);
    let reader = bench.member("reader", &node, "--slots 0");
    for (name, months_ago) in [("before", 2), ("wanted", 1), ("after", 0)] {
        let first_noon =
            bench.sh(&format!("date -d \"$(date +%Y-%m-01) 12:00 {months_ago} months ago\" '+@%F %T'"));
        node.troc("node stop").ok();
        node.env = vec![
            ("LD_PRELOAD", faketime_library(&bench)),
            ("FAKETIME", first_noon.trim().into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
        ];
        node.start(&format!("--slots 2 {UNCONFINED}"));
        node.script(&format!("run --name {name} --range 1-2"), "sleep 1").ok();
        node.troc(&format!("jobs rm {name}")).ok();
    }
    wait_until("the reader knows the node", || reader.column("peers", "name") == ["first"]);

    let printed = follow(&reader, "last-month");
    let user = bench.sh("id -un");
    assert!(printed.lines().nth(1).unwrap().starts_with(user.trim()), "{printed}");
    let csv = bench.read("usage.csv");
    let rows = Vec::from_iter(csv.lines().map(|line| Vec::from_iter(line.split(','))));
    assert_eq!(rows.len(), 2, "{csv}");
    assert_eq!(rows[1][1..5], ["wanted", user.trim(), "lab", "2"]);
    assert!(rows[1][5].parse::<u32>().unwrap() >= 2, "{csv}");
}
