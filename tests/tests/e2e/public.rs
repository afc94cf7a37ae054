//! Public grids, what strangers may cost, and bans.

use rustix::process::Signal;
use serde_json::json;

use crate::harness::{Bench, KIB, MIB, Node, wait_until};

pub(crate) fn public_founder(bench: &Bench, flags: &str) -> Node {
    let mut node = bench.node("founder");
    node.troc("grid create commons --public").ok();
    node.start(flags);
    node
}

#[test]
#[ignore = "guests need user namespaces"]
fn any_site_joins_a_public_grid_and_a_job_goes_there_only_if_it_names_it() {
    let bench = Bench::new();
    let mut founder = public_founder(&bench, "--slots 0");
    let (mut first, token) = (bench.node("first"), founder.troc("grid invite --new-site --expires 1ms").ok());
    first.start(&format!("--slots 0 --join {token}"));
    let _second = bench.guest("second", &first, "--slots 1");
    assert_eq!(first.json("grid list")[0]["public"], json!(true));
    founder.kill();

    first.troc("submit --name private -- true").ok();
    assert_eq!(first.script("run --grid commons", "echo $TROC_NODE").ok(), "second\n");
    assert!(first.troc("explain private").ok().contains("second: only in a public grid\n  name that grid"));
    assert_eq!(first.json("status private")["state"], "queued");
}

#[test]
fn a_token_for_a_machine_stays_a_secret_that_expires_in_a_public_grid() {
    let bench = Bench::new();
    let (founder, node) = (public_founder(&bench, ""), bench.node("late"));
    let token = founder.troc("grid invite --expires 1ms").ok();
    node.troc("config set node.listen 127.0.0.1:0").ok();
    node.troc(&format!("grid join {token}")).fails(2, "expired");
}

#[test]
#[ignore = "guests need user namespaces"]
fn a_stranger_gets_only_so_many_slots_and_bytes() {
    let bench = Bench::new();
    let host = public_founder(&bench, "--slots 4 --set public.max_slots=2 --set public.max_bytes=1MiB");
    let stranger = bench.guest("stranger", &host, "--slots 0");
    stranger.script("submit --grid commons --range 1-4", "sleep 999").ok();
    wait_until("two run", || stranger.count("running") == 2);
    host.troc("run -- true").ok();
    assert_eq!(stranger.count("running"), 2);
    stranger.troc("cancel last").ok();

    let small = bench.random_file("small", 100 * KIB);
    assert!(stranger.troc("run --grid commons -i small -- sha256sum small").ok().starts_with(&small));
    bench.random_file("large", 2 * MIB);
    stranger.troc("run --grid commons -i large -- true").fails(1, "raise public.max_bytes");
    assert!(stranger.troc("explain last").ok().contains("give each task less in -i and -o"));
    let published = host.put("large --grid");
    stranger.troc(&format!("data get {published} -o copy")).fails(1, "raise public.max_bytes");
    host.troc("config set public.max_bytes 1GiB").ok();
    stranger.troc(&format!("data get {published} -o copy")).ok();
}

#[test]
#[ignore = "guests need user namespaces"]
fn a_ban_spreads_through_its_site_and_covers_those_that_the_banned_invited() {
    let bench = Bench::new();
    let (mut desk, worker) = bench.pair("", "--slots 1");
    let mut rogue = bench.node("rogue");
    rogue.start(&format!("--slots 0 --join {}", desk.troc("grid invite --new-site --may-invite").ok()));
    let friend = bench.guest("friend", &rogue, "--slots 0");
    let _honest = bench.guest("honest", &desk, "--slots 0");
    friend.script("submit", "sleep 999").ok();
    wait_until("its task runs", || worker.status()["running"] == 1);

    desk.troc("grid ban nobody").fails(2, "no known node or other site");
    assert_eq!(desk.column("grid ban rogue", "label"), ["the site rogue"]);
    wait_until("the task is stopped", || worker.status()["running"] == 0);
    desk.kill();
    desk.start("--slots 0");
    assert_eq!(desk.column("peers", "name"), ["honest", "supplier"]);
    assert_eq!(worker.column("peers", "name"), ["honest", "owner"]);
    assert_eq!(rogue.column("peers", "name"), ["friend", "honest"]);

    friend.troc("cancel last").ok();
    assert_eq!(worker.json("grid unban rogue"), json!([]));
    wait_until("the desk has heard", || desk.json("grid ban") == json!([]));
    assert_eq!(friend.script("run", "echo $TROC_NODE").ok(), "supplier\n");
}

#[test]
fn a_lost_machine_is_banned_with_what_it_invites_and_an_ambiguous_name_is_refused() {
    let bench = Bench::new();
    let (mut lost, kept) = bench.pair("", "");
    let mut twin = bench.node("twin");
    twin.name = "owner".into();
    twin.start(&format!("--join {}", kept.troc("grid invite").ok()));
    kept.troc("grid ban owner").fails(2, "`owner` is ambiguous");
    let id = |node: &Node| node.status()["id"].as_str().unwrap().to_string();
    kept.troc(&format!("grid ban {}", id(&kept))).fails(2, "cannot ban itself");
    let lost_id = id(&lost);
    lost.kill();
    kept.troc(&format!("grid ban {}", &lost_id[..8])).ok();
    wait_until("the other has heard", || twin.json("grid ban") != json!([]));

    // A machine that has heard of its ban admits nobody, so the others are silent while it admits the thief.
    let signal_others = |signal| [&kept, &twin].map(|node| node.process.as_ref().unwrap().signal(signal));
    signal_others(Signal::STOP);
    lost.start("--slots 0");
    let thief = bench.member("thief", &lost, "");
    assert_eq!(thief.column("peers", "id"), [lost_id]);
    signal_others(Signal::CONT);

    wait_until("the lost machine has met the others", || lost.troc("node status").ok().contains("banned"));
    assert!(thief.column("peers", "id").iter().all(|peer| *peer == id(&lost)));
    assert_eq!(kept.column("peers", "id"), [id(&twin)]);
}
