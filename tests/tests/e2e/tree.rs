//! The tree of a site.

use std::collections::{BTreeMap, BTreeSet};

use serde_json::Value;

use crate::harness::{Bench, Node, UNCONFINED, wait_until};
use crate::nat::Lab;

const FANOUT: usize = 3;
const FLAGS: &str = "--set tree.fanout=3 --set scheduler.lost_after=5s --slots 1";

/// Judged from the rows alone.
fn is_stable(rows: &[Value], nodes: usize) -> bool {
    let mut children = BTreeMap::<Option<&str>, Vec<&Value>>::new();
    rows.iter().for_each(|row| children.entry(row["parent"].as_str()).or_default().push(row));
    let (mut waiting, mut reached) = (children.get(&None).cloned().unwrap_or_default(), Vec::new());
    let has_one_master = waiting.len() == 1 && waiting[0]["role"] == "master";
    while let Some(row) = waiting.pop() {
        let below = children.get(&row["id"].as_str()).cloned().unwrap_or_default();
        let is_sound = match &below[..] {
            [] => row["role"] == "worker",
            [only] => only["role"] == "worker",
            several => several.len() <= FANOUT,
        };
        reached.extend(is_sound.then_some(row));
        waiting.extend(below);
    }
    let workers = rows.iter().filter(|row| row["role"] == "worker");
    has_one_master && reached.len() == rows.len() && workers.count() == nodes
}

fn stable_tree(node: &Node, nodes: usize) -> Vec<Value> {
    let mut rows = Vec::new();
    wait_until("the tree is stable", || {
        rows = node.json("tree").as_array().unwrap().clone();
        is_stable(&rows, nodes)
    });
    assert!(rows.iter().all(|row| row["stable"] == true));
    rows
}

fn master(rows: &[Value]) -> String {
    rows.iter().find(|row| row["role"] == "master").unwrap()["node"].as_str().unwrap().into()
}

/// Has a task run on so many nodes at once.
fn fill(bench: &Bench, owner: &Node, nodes: usize) {
    let marks = bench.path(&format!("marks{}", fastrand::u64(..)));
    let script = format!(
        "mkdir -p {0}; touch {0}/$TROC_NODE; until [ $(ls {0} | wc -l) = {nodes} ]; do sleep 0.1; done",
        marks.display()
    );
    owner.script(&format!("run --time 80s --range 1-{nodes}"), &script).ok();
}

#[test]
fn a_lone_node_is_its_own_master() {
    let bench = Bench::new();
    let mut node = bench.node("a");
    node.start("--slots 2");
    assert_eq!(node.troc("tree").ok(), "master on a: 2 of 2 slots free\n└─ a: 2 of 2 slots free\n");
    node.troc("config set tree.fanout 2").fails(2, "from 3 to 64");
}

#[test]
fn a_tree_heals_when_its_master_is_killed_and_only_the_killed_lose_their_tasks() {
    let (bench, flags) = (Bench::new(), format!("{FLAGS} {UNCONFINED}"));
    let mut nodes = vec![bench.founder("n0", &flags)];
    for number in 1..10 {
        nodes.push(bench.member(&format!("n{number}"), &nodes[number / 2], &flags));
    }
    let rows = stable_tree(&nodes[0], 10);
    let hosts: Vec<_> =
        rows.iter().filter(|row| row["role"] != "worker").map(|row| row["node"].to_string()).collect();
    assert_eq!(hosts.len(), BTreeSet::from_iter(&hosts).len(), "{rows:?}");

    let (first, agent) = (master(&rows), rows.iter().find(|row| row["role"] == "agent").unwrap());
    let (killed, mut nodes): (Vec<Node>, Vec<Node>) =
        nodes.into_iter().partition(|node| node.name == first || agent["node"] == *node.name);
    let script =
        format!("touch {0}$TROC_TASK; until [ -e {0}go ]; do sleep 0.1; done", bench.path("at").display());
    nodes[0].script("submit --name long --range 1-10", &script).ok();
    wait_until("every node has a task", || (1..=10).all(|task| bench.path(&format!("at{task}")).exists()));
    wait_until("the master knows", || nodes[0].json("tree")[0]["free"] == 0);
    drop(killed);
    let rows = stable_tree(&nodes[0], 8);
    bench.write("atgo", "");
    nodes[0].troc("wait long").ok();
    assert_eq!(nodes[0].results().iter().filter(|result| result["attempt"] != 1).count(), 2);

    // An owner that knows no supplier finds them all, also after the new master has left in good order.
    nodes.remove(nodes.iter().position(|node| node.name == master(&rows)).unwrap()).troc("node stop").ok();
    fill(&bench, &nodes[6], 7);
    stable_tree(&nodes[6], 7);
}

#[test]
fn each_site_has_a_tree_of_its_own() {
    let bench = Bench::new();
    let (first, _second) = bench.pair(FLAGS.trim_end_matches(" --slots 1"), FLAGS);
    let other = bench.guest("other", &first, FLAGS);
    let _its_second = bench.member("another", &other, FLAGS);
    for (node, names) in [(&first, ["owner", "supplier"]), (&other, ["another", "other"])] {
        assert!(stable_tree(node, 2).iter().all(|row| names.contains(&row["node"].as_str().unwrap())));
    }
}

#[test]
#[ignore = "needs user namespaces and iproute2"]
fn each_half_of_a_split_site_works_and_they_become_one_again() {
    let Some(lab) = Lab::new() else { return };
    let (bench, flags) = (&lab.0, format!("--listen 0.0.0.0:7400 {FLAGS} {UNCONFINED}"));
    let mut nodes: Vec<Node> = (1..=6).map(|number| lab.public(&format!("n{number}"), number)).collect();
    nodes[0].troc("grid create lab").ok();
    nodes[0].start(&flags);
    let token = nodes[0].troc("grid invite").ok();
    nodes[1..].iter_mut().for_each(|node| node.start(&format!("{flags} --join {token}")));
    stable_tree(&nodes[0], 6);
    bench.sh("ip link add apart up type bridge; for n in 2 4 6; do ip link set port$n master apart; done");
    for side in &nodes[..2] {
        fill(bench, side, 3);
        stable_tree(side, 3);
    }
    bench.sh("for n in 2 4 6; do ip link set port$n master switch; done");
    stable_tree(&nodes[0], 6);
    fill(bench, &nodes[1], 6);
}
