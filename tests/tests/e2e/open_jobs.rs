//! Jobs that take further tasks until they are closed.

use serde_json::{Value, json};

use crate::harness::Bench;

#[test]
fn an_open_job_runs_what_is_added_once_each_and_survives_a_restart() {
    let bench = Bench::new();
    let mut node = bench.founder("node", "");
    let id = node.troc("submit --open --key pool --env WHO=job").ok();
    assert_eq!(node.troc("submit --open --key pool --env WHO=job").ok(), id);
    bench.write("input", "file\n");
    assert_eq!(node.troc("add last --key one echo ::: a b").ok(), "1-2\n");
    assert_eq!(node.troc("add last -i input cat input").ok(), "3\n");
    node.kill();
    node.start("");
    assert_eq!(node.troc("add last --key one echo ::: a b").ok(), "1-2\n");
    node.troc("add last --key one echo ::: c").fails(2, "not the same");
    node.troc("add last --priority 2 true").fails(2, "for a whole job");
    assert_eq!(node.troc("add last --memory 64MiB printenv WHO").ok(), "4\n");
    assert_eq!(node.json("status last")["open"], true);
    for _ in 0..2 {
        node.troc("close last").ok();
    }
    assert_eq!(node.troc("results last -k").ok(), "a\nb\nfile\njob\n");
    node.troc("add last true").fails(2, "is closed");
    assert_eq!(node.troc("add last --key one echo ::: a b").ok(), "1-2\n");
    node.troc("results last --results out").ok();
    assert!(bench.read("out/tasks.csv").starts_with("task,step,command,values,state,"));
}

#[test]
fn tasks_are_added_to_another_nodes_job_while_its_results_are_collected() {
    let bench = Bench::new();
    let (laptop, _server) = bench.pair("", "");
    bench.random_file("input", 100_000);
    let script = "troc submit --open --owner supplier; troc results last > printed & \
                  troc add last -i input -o copy cp input copy; troc add last echo late; troc close last; wait $!";
    laptop.shell(script).ok();
    assert_eq!((bench.digest("copy"), bench.read("printed")), (bench.digest("input"), "late\n".into()));
}

#[test]
fn a_blob_is_uploaded_over_one_connection_and_named_over_another_and_results_are_streamed() {
    let bench = Bench::new();
    let node = bench.founder("node", "");
    node.troc("submit --open").ok();
    let blob: Value = serde_json::from_slice(&node.api("POST", "/v1/blobs", "uploaded").1).unwrap();
    let input =
        json!({ "file": { "content": { "blob": blob }, "stamp": { "mode": 0o644, "modified_ns": 0 } } });
    let batch = json!({ "spec": { "command": ["cat", "in"], "inputs": ["in"] }, "inputs": [["in", input]] });
    let (status, answer) =
        node.api("POST", "/v1/jobs/last/batches", &json!({ "batches": [batch, batch] }).to_string());
    assert_eq!(status, 200, "{}", String::from_utf8_lossy(&answer));
    node.troc("close last").ok();
    let lines = String::from_utf8(node.api("GET", "/v1/jobs/last/results/stream", "").1).unwrap();
    assert_eq!(lines.matches(r#""inline":"uploaded""#).count(), 2, "{lines}");
}

#[test]
fn a_long_list_travels_as_a_blob_and_reads_back() {
    let bench = Bench::new();
    let mut node = bench.founder("node", "--slots 0");
    node.shell("seq 100000 > list; troc submit echo :::: list").ok();
    node.kill();
    node.start("--slots 1");
    node.troc("cancel last 1-99999").ok();
    assert!(node.troc("results last").stdout.ends_with("100000\n"));
    assert_eq!(node.get("/jobs/last/spec")["sweep"][0]["values"][99_999], "100000");
}
