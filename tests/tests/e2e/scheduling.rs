//! What a job may ask for, where its tasks go, and `troc explain`.

use serde_json::json;

use crate::harness::{Bench, MIB, Node, UNCONFINED, wait_until};

fn reasons(node: &Node, words: &str) -> Vec<String> {
    let explained = node.json(&format!("explain {words}"));
    explained["reasons"]
        .as_array()
        .unwrap()
        .iter()
        .map(|reason| reason["code"].as_str().unwrap().into())
        .collect()
}

#[test]
fn slots_memory_and_max_running_bound_what_runs_at_once() {
    let bench = Bench::new();
    let (owner, supplier) = bench.pair("", "--slots 6 --memory 4GiB");
    for (flags, tasks, slots) in [("--cpus 4", 1, 4), ("--memory 1GiB", 4, 4), ("--max-running 3", 3, 3)] {
        owner.script(&format!("submit {flags} --range 1-9"), "sleep 999").ok();
        wait_until("tasks run", || owner.count("running") == tasks && supplier.status()["running"] == slots);
        // The supplier has had a whole job's time to take on too much.
        owner.troc("run --priority=-1 -- true").ok();
        owner.troc("jobs rm last").ok();
        assert_eq!(owner.count("running"), tasks, "{flags}");
        owner.troc("cancel last").ok();
    }
    assert_eq!(owner.script("run --cpus 3", "echo $TROC_CPUS").ok(), "3\n");
}

#[test]
fn a_job_that_fits_nowhere_says_why_and_runs_once_a_node_fits() {
    let bench = Bench::new();
    let owner = bench.founder("owner", "--slots 0");
    owner.troc("submit --name large --cpus 2 --memory 2GiB -- true").ok();
    assert_eq!(reasons(&owner, "large"), ["no_nodes"]);
    let _narrow = bench.member("narrow", &owner, "--slots 1");
    let small = bench.member("small", &owner, "--slots 2 --memory 1GiB");
    owner.troc("run -- true").ok();
    wait_until("both have answered", || reasons(&owner, "large 1") == ["few_slots", "little_memory"]);
    let text = owner.troc("explain large").ok();
    assert!(text.contains("small: 1.0 GiB of memory, and a task needs 2.0 GiB\n  lower --memory"), "{text}");
    small.troc("config set node.memory 2GiB").ok();
    owner.troc("wait large").ok();
}

#[test]
fn a_higher_priority_goes_first() {
    let bench = Bench::new();
    let (owner, log) = (bench.founder("owner", "--slots 0"), bench.path("log").display().to_string());
    for priority in [0, 5, -5] {
        owner
            .script(
                &format!("submit --name p{priority} --priority {priority} --range 1-2"),
                &format!("echo {priority} >> {log}"),
            )
            .ok();
    }
    assert_eq!(reasons(&owner, "p0")[0], "priority");
    let _supplier = bench.member("supplier", &owner, &format!("--slots 1 {UNCONFINED}"));
    owner.troc("wait p-5").ok();
    assert_eq!(bench.read("log"), "5\n5\n0\n0\n-5\n-5\n");
}

#[test]
fn a_job_halts_after_so_many_failures_and_explain_says_so() {
    let bench = Bench::new();
    let node = bench.node("fresh");
    node.script("run --halt-after 3 --max-running 1 --range 1-100000", "exit 7")
        .fails(1, "3 failed, 99997 canceled");
    assert_eq!(reasons(&node, "last"), ["halted", "failed", "failed", "failed"]);
    assert!(node.troc("explain last 2").ok().contains("at attempt 1: exit code 7"));
    node.troc("explain last 100001").fails(2, "numbered from 1 to 100000");
}

#[test]
fn the_origin_sends_each_file_once_and_a_repeated_job_moves_nothing() {
    let bench = Bench::new();
    // In a swarm, an origin whose uplink is free would help with further copies of some pieces.
    let owner = bench.founder("owner", "--slots 0 --set transfer.share=ftp");
    let suppliers = ["a", "b", "c"].map(|name| bench.member(name, &owner, "--slots 1"));
    let sums: String =
        (1..=6).map(|n| format!("{}  f{n}\n", bench.random_file(&format!("f{n}"), MIB))).collect();
    assert_eq!(owner.troc("run -k -i f{2} --range 1-4 --range 1-6 -- sha256sum f{2}").ok(), sums.repeat(4));
    assert_eq!(owner.traffic("sent").iter().sum::<usize>(), 6 * MIB);
    assert_eq!(owner.troc("run -k -i f{} --range 1-6 -- sha256sum f{}").ok(), sums);
    assert_eq!(owner.traffic("sent").iter().sum::<usize>(), 6 * MIB);
    assert!(suppliers.iter().all(|node| node.received() > 0));
}

#[test]
fn a_straggler_gets_a_second_run() {
    let bench = Bench::new();
    let (owner, _supplier) = bench.pair("", "--slots 1");
    let _other = bench.member("other", &owner, "--slots 1");
    owner.script("run --range 1-6", "[ $1$TROC_ATTEMPT != 21 ] || sleep 999").ok();
    let attempts: Vec<_> = owner.results().iter().map(|result| result["attempt"].clone()).collect();
    assert_eq!(json!(attempts), json!([1, 2, 1, 1, 1, 1]));
}

#[test]
fn a_long_task_on_an_idle_node_runs_once() {
    let bench = Bench::new();
    let (owner, _supplier) = bench.pair("--set scheduler.lost_after=3s", "");
    assert_eq!(owner.script("run", "sleep 8; echo $TROC_ATTEMPT").ok(), "1\n");
}
