//! Draining another machine of the site, and settings for a whole site.

use serde_json::{Value, json};

use crate::harness::{Bench, Node, UNCONFINED, wait_until};

fn prefers(node: &Node) -> Value {
    node.json("config show")["transfer"]["prefer"].take()
}

#[test]
fn a_drain_with_finish_lets_the_running_task_end_and_starts_no_other() {
    let bench = Bench::new();
    let (owner, supplier) = bench.pair("", &format!("--slots 1 --set scheduler.pause_for=1s {UNCONFINED}"));
    let task =
        format!("cd {}; echo $1 >> starts; until [ -e go ]; do sleep 0.05; done", bench.path("").display());
    owner.script("submit --range 1-3", &task).ok();
    wait_until("a task runs", || bench.path("starts").exists());

    let mut drain = owner.spawn("node drain --finish --node supplier");
    wait_until("the supplier takes no more", || {
        owner.troc("node status --node supplier").ok().contains("lets its tasks end")
    });
    // A plain drain would have handed the task back by then.
    std::thread::sleep(std::time::Duration::from_secs(2));
    assert_eq!((drain.0.try_wait().unwrap(), owner.count("running")), (None, 1));
    bench.write("go", "");
    assert_eq!(drain.code(), Some(0));
    assert_eq!((owner.count("succeeded"), bench.read("starts")), (1, "1\n".into()));

    owner.troc("node resume --node supplier").ok();
    owner.troc("wait last").ok();
    assert_eq!(bench.read("starts"), "1\n2\n3\n");
    assert_eq!(owner.json("node status --node supplier")["id"], supplier.status()["id"]);
}

#[test]
fn nobody_undoes_a_local_drain_from_afar_or_acts_on_another_site() {
    let bench = Bench::new();
    let (first, second) = bench.pair("", "");
    let partner = bench.guest("partner", &first, "");
    second.troc("node drain").ok();
    first.troc("node drain --node supplier").ok();
    first.troc("node resume --node supplier").fails(2, "drained on its own machine");
    assert!(second.troc("node status").ok().contains("drained"));
    second.troc("node resume").ok();

    for action in ["drain", "resume", "status"] {
        partner.troc(&format!("node {action} --node owner")).fails(2, "site");
        first.troc(&format!("node {action} --node nobody")).fails(2, "nobody");
    }
    partner.troc("config set --site transfer.prefer ftp").ok();
    assert_eq!([prefers(&partner), prefers(&first)], ["ftp", "fastest"]);
}

#[test]
fn a_site_setting_reaches_nodes_that_are_off_or_join_later_and_a_machines_own_file_wins() {
    let bench = Bench::new();
    let mut first = bench.founder("first", "");
    let [own, mut off] = ["own", "off"].map(|name| bench.member(name, &first, ""));
    wait_until("all know each other", || off.column("peers", "name").len() == 2);
    own.troc("config set transfer.prefer bittorrent").ok();
    off.troc("node stop").ok();

    let changed = first.json("config set --site transfer.prefer ftp");
    assert_eq!(changed["unreached"]["off"], json!(["off"]));
    assert!(changed["not_used"]["own"].is_string(), "{changed}");
    assert_eq!([prefers(&first), prefers(&own)], ["ftp", "bittorrent"]);
    let shown = own.troc("config show").ok();
    assert!(shown.contains("prefer = \"bittorrent\"  # file, in place of the site's ftp"), "{shown}");
    assert!(
        shown.contains("name = \"own\"  # option") && shown.contains("relay = true  # default"),
        "{shown}"
    );

    first.troc("node stop").ok();
    assert_eq!(first.json("config show --sources")["sources"]["transfer.prefer"], "site");
    off.start("");
    let later = bench.member("later", &off, "");
    wait_until("the others have it", || [prefers(&off), prefers(&later)] == ["ftp"; 2]);
    own.troc("config unset transfer.prefer").ok();
    assert_eq!(prefers(&own), "ftp");

    later.troc("config unset --site transfer.prefer").ok();
    first.start("");
    wait_until("all have the default", || [&first, &own, &off, &later].map(prefers) == ["fastest"; 4]);
}

#[test]
fn no_site_setting_runs_a_command_widens_a_sandbox_or_turns_encryption_off() {
    let bench = Bench::new();
    let (first, second) = bench.pair("", "");
    for setting in ["sensors.x.command=id", "pools.p.start=id", "sandbox.mode=none", "sandbox.network=true"] {
        first.troc(&format!("config set --site {setting}")).fails(2, "cannot be set for a whole site");
    }
    first.troc("config set --site transfer.perfer ftp").fails(2, "transfer.prefer");
    first.troc("config set --site transfer.require_encryption true").ok();
    for words in ["set --site transfer.require_encryption false", "unset --site transfer.require_encryption"]
    {
        first.troc(&format!("config {words}")).fails(2, "cannot be turned off from afar");
    }
    assert_eq!(second.json("config show")["transfer"]["require_encryption"], true);
}
