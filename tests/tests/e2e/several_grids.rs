//! A site in more than one grid.

use std::collections::BTreeSet;

use serde_json::json;

use crate::harness::{Bench, KIB, MIB, Node, wait_until};

/// Three sites. `b` shares the grid `lab` with `a`, and the grid `club` with `c`.
fn bridged(bench: &Bench) -> [Node; 3] {
    let a = bench.founder("a", "--slots 1");
    let b = bench.guest("b", &a, "--slots 0");
    b.troc("grid create club").ok();
    let mut c = bench.node("c");
    c.start(&format!("--slots 1 --join {}", b.troc("grid invite --new-site --grid club").ok()));
    [a, b, c]
}

#[test]
fn two_grids_of_one_site_get_nothing_of_each_other() {
    let bench = Bench::new();
    let [a, b, c] = bridged(&bench);
    assert_eq!((&b.status()["grid"], &b.status()["grids"]), (&json!("lab"), &json!(["lab", "club"])));
    assert_eq!(b.column("peers", "name"), ["a", "c"]);
    for (node, grid) in [(&a, "lab"), (&c, "club")] {
        assert_eq!(node.column("peers", "name"), ["b"]);
        assert_eq!(node.json("peers")[0]["grids"], json!([grid]));
        assert_eq!(node.column("grid list", "name"), [grid]);
    }

    let (of_a, of_b) = (bench.random_file("of-a", 50 * KIB), bench.random_file("of-b", 50 * KIB));
    a.put("of-a --grid");
    b.troc("data put of-b --grid").fails(2, "several grids");
    b.put("of-b --grid club");
    b.troc(&format!("data get {of_a} -o copy-of-a")).ok();
    c.troc(&format!("data get {of_b} -o copy-of-b")).ok();
    assert_eq!((bench.digest("copy-of-a"), bench.digest("copy-of-b")), (of_a.clone(), of_b.clone()));
    for (node, digest) in [(&c, of_a), (&a, of_b)] {
        assert_eq!(node.troc(&format!("data find {digest} --json")).fails(1, ""), "[]\n");
        node.troc(&format!("data get {digest} -o stolen")).fails(1, "no live node holds");
    }
    assert_eq!(a.script("run --range 1-4", "sleep 0.2; echo $TROC_NODE").ok(), "a\n".repeat(4));
}

#[test]
#[ignore = "guests need user namespaces"]
fn a_job_runs_in_every_grid_of_its_site_until_one_is_left() {
    let bench = Bench::new();
    let [a, b, c] = bridged(&bench);
    let digest = bench.random_file("data", 2 * MIB);
    let lines = b.script("run -i data --range 1-8", "sleep 0.5; echo $TROC_NODE $(sha256sum < data)").ok();
    let lines: BTreeSet<String> = lines.lines().map(Into::into).collect();
    assert_eq!(lines, ["a", "c"].map(|node| format!("{node} {digest} -")).into());
    assert_eq!((a.traffic("sent"), c.traffic("sent")), ([0; 3], [0; 3]));

    b.troc("grid leave").fails(2, "several grids");
    b.troc("grid invite --new-site").fails(2, "several grids");
    b.troc("grid leave choir").fails(2, "not in `choir`");
    b.troc("grid create club").fails(2, "already in a grid `club`");
    b.troc("grid create choir --site other").fails(2, "this site is named `b`");
    b.troc(&format!("grid join {}", a.troc("grid invite").ok())).fails(2, "already in the site `b`");
    b.troc("grid leave lab").ok();
    assert_eq!((a.json("peers"), b.column("peers", "name")), (json!([]), vec!["c".into()]));
    assert_eq!(b.script("run --range 1-4", "echo $TROC_NODE").ok(), "c\n".repeat(4));
}

#[test]
#[ignore = "guests need user namespaces"]
fn a_grid_that_any_machine_joins_spreads_through_its_site() {
    let bench = Bench::new();
    let first = bench.founder("first", "--slots 0");
    let (second, mut away) =
        (bench.member("second", &first, "--slots 0"), bench.member("away", &first, "--slots 0"));
    away.kill();
    let mut host = bench.node("host");
    host.troc("grid create club").ok();
    host.start("--slots 1");
    let is_in_both = |node: &Node| node.column("grid list", "name") == ["club", "lab"];

    second.troc(&format!("grid join {}", host.troc("grid invite --new-site").ok())).ok();
    wait_until("the running machine has the grid", || is_in_both(&first));
    assert_eq!(first.script("run", "echo $TROC_NODE").ok(), "host\n");
    away.start("--slots 0");
    wait_until("the restarted machine has it", || is_in_both(&away));
    let late = bench.member("late", &first, "--slots 0");
    assert!(is_in_both(&late));
    wait_until("the host sees all four", || host.column("peers", "site") == ["lab"; 4]);

    late.troc("grid leave club").ok();
    assert_eq!(late.column("peers", "name"), ["away", "first", "second"]);
    assert_eq!(late.status()["grids"], json!(["lab"]));
    late.troc(&format!("grid join {}", first.troc("grid invite").ok())).ok();
    assert!(is_in_both(&late));
}
