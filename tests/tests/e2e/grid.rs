//! Membership, and work across nodes.

use std::collections::BTreeSet;
use std::fs;

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Bench, KIB, MIB, wait_until};

const QUICK_LOSS: &str = "--set scheduler.lost_after=3s";

#[test]
fn a_grid_joined_in_a_chain_outlives_its_first_node() {
    let bench = Bench::new();
    let mut first = bench.founder("first", "--slots 1");
    let second = bench.member("second", &first, "--slots 1");
    let third = bench.member("third", &second, "--slots 1");
    let fourth = bench.member("fourth", &third, "--slots 0");
    assert_eq!(fourth.column("peers", "name"), ["first", "second", "third"]);
    first.kill();
    wait_until("it has dropped out", || fourth.column("peers", "name") == ["second", "third"]);
    let peer = &fourth.json("peers")[0];
    assert_eq!(
        (&peer["id"], &peer["site"], &peer["slots"]),
        (&second.status()["id"], &json!("lab"), &json!(1))
    );

    let digests: Vec<_> = (1..=8).map(|n| bench.random_file(&format!("in/{n}"), 50 * KIB)).collect();
    fourth.script("run -i in/{} -o {}.sum --range 1-8", "sleep 0.3; sha256sum < in/{} > {}.sum").ok();
    for (index, digest) in digests.iter().enumerate() {
        assert_eq!(bench.read(&format!("{}.sum", index + 1)), format!("{digest}  -\n"));
    }
    let nodes: BTreeSet<_> = fourth.results().iter().map(|result| result["node"].to_string()).collect();
    assert_eq!(nodes, ["\"second\"".into(), "\"third\"".into()].into());
}

#[test]
fn a_node_without_an_invitation_gets_no_peer_no_blob_and_no_slot() {
    let bench = Bench::new();
    bench.random_file("secret", 50 * KIB);
    let (founder, _supplier) = bench.pair("", "--slots 2");
    let digest = founder.put("secret --grid lab");
    // It knows the members' ids and addresses, and its own grid has the same name.
    let (mut outsider, known) = (bench.node("outsider"), founder.home.join("state/peers.json"));
    outsider.troc("grid create lab").ok();
    wait_until("the founder has saved its peers", || {
        fs::read_to_string(&known).unwrap().contains("127.0.0.1")
    });
    let mut contacts: Vec<serde_json::Value> = serde_json::from_slice(&fs::read(known).unwrap()).unwrap();
    let status = founder.status();
    contacts.push(json!({ "id": status["id"], "addresses": [status["listen"]] }));
    fs::write(outsider.home.join("state/peers.json"), json!(contacts).to_string()).unwrap();
    outsider.start("--slots 0");

    outsider.troc("submit -- true").ok();
    assert_eq!(outsider.json("peers"), json!([]));
    outsider.troc(&format!("data get {digest} -o stolen")).fails(1, "no live node holds");
    founder.troc("run -- true").ok();
    let job = outsider.json("status last");
    assert_eq!((&job["state"], &job["lacks_nodes"]), (&json!("queued"), &json!(true)));
    assert_eq!((bench.tree("").len(), founder.column("peers", "name")), (2, vec!["supplier".into()]));
}

#[test]
fn a_lost_nodes_task_runs_again_elsewhere() {
    let bench = Bench::new();
    let (owner, mut supplier) = bench.pair(QUICK_LOSS, "");
    owner.script("submit", "[ $TROC_NODE != supplier ] || sleep 60; echo $TROC_NODE $TROC_ATTEMPT").ok();
    wait_until("the task runs", || supplier.status()["running"] == 1);
    supplier.kill();
    let _spare = bench.member("spare", &owner, "");
    assert_eq!(owner.troc("results last").ok(), "spare 2\n");
}

#[test]
fn a_node_killed_while_returning_an_output_leaves_no_truncated_file() {
    let bench = Bench::new();
    bench.random_file("data", 4 * MIB);
    let (owner, mut supplier) = bench.pair(QUICK_LOSS, "--set transfer.max_upload_rate=1MiB");
    let mut run = owner.spawn("run -i data -o data.gz -- gzip -1 -k data");
    wait_until("two fifths have arrived", || owner.received() > 4 * MIB * 2 / 5);
    supplier.kill();
    assert_eq!(bench.tree("").len(), 2);
    let _spare = bench.member("spare", &owner, "");
    assert_eq!(run.code(), Some(0));
    bench.sh("gunzip < data.gz | cmp - data");
    assert_eq!(owner.results()[0]["node"], "spare");
}

#[test]
fn a_node_that_lacks_the_program_costs_no_task_and_no_retry() {
    let bench = Bench::new();
    let (owner, _supplier) = bench.pair("", "--slots 1");
    let _broken = bench.member("broken", &owner, "--slots 4");
    let names = owner.script(
        "run --range 1-12",
        "[ $TROC_NODE != broken ] || no-such-program; ok=$?; echo $TROC_NODE; exit $ok",
    );
    assert_eq!(names.ok(), "supplier\n".repeat(12));
}

#[test]
fn a_restart_needs_no_token_and_sigterm_stops_a_node_cleanly() {
    let bench = Bench::new();
    let (owner, mut supplier) = bench.pair("", "");
    let process = supplier.process.as_mut().unwrap();
    process.signal(Signal::TERM);
    assert_eq!(process.code(), Some(0));
    supplier.start("");
    assert_eq!(owner.script("run", "echo $TROC_NODE").ok(), "supplier\n");
}

#[test]
fn a_running_node_can_create_join_and_leave_a_grid() {
    let bench = Bench::new();
    let [mut founder, mut other] = ["founder", "other"].map(|name| bench.node(name));
    founder.start("--slots 0");
    other.start("--slots 1");
    founder.troc("grid invite").fails(2, "in no grid");
    founder.troc("grid create lab --site physics").ok();
    bench.write("token", format!("\u{feff}{}\r\n", founder.troc("grid invite --new-site").ok().trim()));
    other.troc("grid join @token --site biology").ok();
    assert_eq!(other.column("grid list", "name"), ["lab"]);
    wait_until("the founder has met the new site", || founder.column("peers", "site") == ["biology"]);
    other.troc("grid invite --new-site").fails(2, "may not invite");

    founder.troc("submit --name private --site-only -- true").ok();
    assert_eq!(founder.script("run", "echo $TROC_NODE").ok(), "other\n");
    assert_eq!(founder.json("status private")["state"], "queued");
    other.troc("grid leave").ok();
    assert_eq!(
        (other.json("grid list"), other.json("peers"), founder.json("peers")),
        (json!([]), json!([]), json!([]))
    );
    other.troc("run -- true").ok();
}
