//! Nodes that run with one identity, because a home folder was copied.

use std::fs;

use serde_json::json;

use crate::harness::{Bench, Node, wait_until};
use crate::nat::Lab;
use crate::ports::listen_on_reserved_port;

const REMEDY: &str = "troc node new-identity";

fn copy_home(bench: &Bench, original: &Node, copy: &Node) {
    bench.sh(&format!("cp -a '{}' '{}'", original.home.display(), copy.home.display()));
}

fn log_of(node: &Node) -> String {
    fs::read_to_string(node.home.with_extension("log")).unwrap()
}

fn wait_until_each_names_the_other(one: &Node, other: &Node) {
    for (node, twin) in [(one, other), (other, one)] {
        wait_until("the node knows of its twin", || node.status()["twins"][0]["name"] == twin.name.as_str());
        assert!(node.troc("node status").ok().contains(REMEDY));
        assert!(node.troc("doctor").fails(1, "").contains(REMEDY));
        assert!(log_of(node).contains(REMEDY));
    }
}

#[test]
fn a_copy_and_its_original_both_say_so_and_a_new_identity_loses_nothing() {
    let bench = Bench::new();
    let flags = format!("--slots 1 {}", listen_on_reserved_port());
    let mut original = bench.founder("original", &flags);
    original.troc("run -- echo kept").ok();
    bench.random_file("data", 100_000);
    let digest = original.put("data");
    original.troc("node stop").ok();
    let mut copy = bench.node("copy");
    copy_home(&bench, &original, &copy);
    original.start(&flags);
    copy.start("--slots 1");
    wait_until_each_names_the_other(&original, &copy);

    copy.troc("node new-identity").fails(2, "troc node stop");
    copy.troc("node stop").ok();
    assert_eq!(copy.json("node new-identity")["former_id"], original.status()["id"]);
    copy.start("--slots 1");
    assert_eq!(copy.status()["site_id"], original.status()["site_id"]);
    assert_eq!(copy.troc("results last").ok(), "kept\n");
    assert!(copy.column("cache ls", "digest").contains(&digest));
    assert_eq!([original.column("peers", "name"), copy.column("peers", "name")], [["copy"], ["original"]]);
    original.troc_with("run", &["--require", "node.name = 'copy'", "--", "true"]).ok();
    assert_eq!(copy.status()["twins"], json!([]));
    wait_until("the warning ends", || original.status()["twins"] == json!([]));
}

#[test]
fn a_job_that_was_unfinished_when_the_home_was_copied_ends_at_both_nodes() {
    let bench = Bench::new();
    let flags = format!("--slots 0 {}", listen_on_reserved_port());
    let mut original = bench.founder("original", &flags);
    let digest = bench.random_file("data", 100_000);
    original.script("submit -i data --range 1-8", "echo $1 $(sha256sum < data)").ok();
    original.troc("node stop").ok();
    let mut copy = bench.node("copy");
    copy_home(&bench, &original, &copy);
    copy.troc("node new-identity").ok();
    original.start(&flags);
    copy.start("--slots 0");
    let _supplier = bench.member("supplier", &copy, "--slots 2");
    let expected: String = (1..=8).map(|task| format!("{task} {digest} -\n")).collect();
    for owner in [&original, &copy] {
        assert_eq!(owner.troc("results -k last").ok(), expected);
    }
}

#[test]
fn two_copies_of_one_image_find_each_other_through_a_member() {
    let bench = Bench::new();
    let member = bench.founder("member", "--slots 0");
    let image = bench.node("image");
    image.troc("config set node.listen 127.0.0.1:0").ok();
    image.troc(&format!("grid join {}", member.troc("grid invite").ok())).ok();
    let [mut one, mut other] = ["one", "other"].map(|name| bench.node(name));
    for copy in [&mut one, &mut other] {
        copy_home(&bench, &image, copy);
        copy.start("");
    }
    wait_until_each_names_the_other(&one, &other);
    assert_eq!(member.status()["twins"], json!([]));
}

#[test]
#[ignore = "needs user namespaces and iproute2"]
fn twins_that_cannot_dial_each_other_are_told_by_a_member() {
    const LISTEN: &str = "--listen 0.0.0.0:7400";
    let Some(lab) = Lab::new() else { return };
    let [mut member, mut original, mut copy] =
        [("member", 1), ("original", 2), ("copy", 3)].map(|(name, at)| lab.public(name, at));
    original.shell("ip route add prohibit 10.0.0.3").ok();
    copy.shell("ip route add prohibit 10.0.0.2").ok();
    member.troc("grid create lab").ok();
    member.start(LISTEN);
    original.troc(&format!("grid join {}", member.troc("grid invite").ok())).ok();
    copy_home(&lab.0, &original, &copy);
    original.start(LISTEN);
    copy.start(LISTEN);
    // An idle node would take five minutes to greet the member again.
    wait_until("the original has greeted again", || {
        original.troc("peers").ok();
        original.status()["twins"] != json!([])
    });
    wait_until_each_names_the_other(&original, &copy);
}

#[test]
fn a_node_that_restarts_on_other_ports_is_no_twin_of_itself() {
    let bench = Bench::new();
    let (owner, mut supplier) = bench.pair("", "--slots 1");
    supplier.env = vec![("TROC_LOG", "troc=info,troc_discovery::twins=debug".into())];
    for _ in 0..3 {
        supplier.kill();
        supplier.start("--slots 1");
        assert_eq!(owner.column("peers", "name"), ["supplier"]);
    }
    wait_until("it has looked at a former port", || log_of(&supplier).contains("no twin answers"));
    assert_eq!(supplier.status()["twins"], json!([]));
    assert!(!log_of(&supplier).contains(REMEDY));
}
