//! Sites that trade.

use serde_json::json;

use crate::harness::{Bench, Node, is_running, wait_until};

/// What a node's ledger says of a site: received, supplied and owed.
pub(crate) fn account(node: &Node, site: &str) -> [f64; 3] {
    let ledger = node.json("ledger");
    let line = ledger.as_array().unwrap().iter().find(|line| line["site"] == site);
    ["received", "supplied", "owed"].map(|field| line.map_or(0.0, |line| line[field].as_f64().unwrap()))
}

fn done(node: &Node) -> u64 {
    node.count("succeeded")
}

#[test]
#[ignore = "guests need user namespaces"]
fn the_site_that_supplied_earlier_is_served_ahead_of_a_free_rider() {
    let bench = Bench::new();
    let mut desk = bench.founder("desk", "--slots 0");
    let mut giver = bench.guest("giver", &desk, "--slots 8");
    let rider = bench.guest("rider", &desk, "--slots 0");
    desk.script("run --range 1-8", "sleep 3").ok();
    let [received, _, owed] = account(&desk, "giver");
    assert!(received >= 24.0 && owed == received, "{received} {owed}");
    wait_until("the giver has counted them all", || account(&giver, "lab")[1] >= 24.0);

    // The ledger outlives a restart, and reaches a node of the site that joins later.
    desk.kill();
    desk.start("--slots 0");
    giver.troc("node stop").ok();
    giver.start("--slots 0");
    let worker = bench.member("worker", &desk, "--slots 1 --set scheduler.sharing=none");
    wait_until("the worker knows of the debt", || account(&worker, "giver")[2] == owed);
    for guest in [&rider, &giver] {
        guest.script("submit --range 1-1000", "sleep 0.1").ok();
        wait_until("it is refused", || {
            guest.troc("explain last").ok().contains("worker: closed to this site")
        });
    }
    worker.troc("config set scheduler.sharing favours").ok();
    wait_until("the giver is being served", || done(&giver) > 0);
    let head_start = done(&rider);
    wait_until("fifty tasks have run", || done(&giver) >= 50);
    assert!(done(&rider) - head_start <= 12, "{}", done(&rider) - head_start);
    wait_until("the desk sees the debt shrink", || account(&desk, "giver")[2] < owed - 4.0);
    assert_eq!(account(&desk, "rider")[2], 0.0);
}

#[test]
#[ignore = "guests need user namespaces"]
fn a_sites_own_job_takes_back_only_the_slots_that_it_needs() {
    let bench = Bench::new();
    let (desk, worker) = bench.pair("", "--slots 3");
    let guest = bench.guest("guest", &desk, "--slots 0");
    guest.script("submit --range 1-3", "sleep 7711$1$TROC_ATTEMPT").ok();
    let at_attempt =
        |attempt: u32| (1..=3).filter(|task| is_running(&format!("7711{task}{attempt}"))).count();
    wait_until("the guest has every slot", || at_attempt(1) == 3);
    desk.troc("run -- true").ok();
    wait_until("the preempted task goes on", || worker.status()["running"] == 3);
    desk.troc("submit -- sleep 600").ok();
    wait_until("it is handed back", || at_attempt(1) < 3);
    desk.troc("cancel last").ok();
    wait_until("the preempted task runs again", || at_attempt(2) == 1);
    assert_eq!((at_attempt(1), guest.count("running"), guest.count("failed")), (2, 3, 0));

    worker.troc("config set scheduler.preemption none").ok();
    desk.troc("submit -- true").ok();
    wait_until("it waits", || {
        desk.troc("explain last").ok().contains("supplier: busy with other nodes' jobs")
    });
    guest.troc("cancel last").ok();
    desk.troc("wait last").ok();
}

#[test]
#[ignore = "guests need user namespaces"]
fn a_donor_serves_only_the_sites_that_it_lists() {
    let bench = Bench::new();
    let donor = bench.founder("donor", "--slots 1 --set scheduler.sharing=donate");
    let [listed, other] = ["listed", "other"].map(|name| bench.guest(name, &donor, "--slots 0"));
    donor.troc("config set scheduler.donate_to nobody").fails(2, "no live site is named `nobody`");
    donor.troc("config set scheduler.donate_to listed").ok();
    assert_eq!(donor.json("config show")["scheduler"]["donate_to"][0], listed.status()["site_id"]);
    other.troc("submit -- true").ok();
    listed.troc("run -- true").ok();
    wait_until("it is refused", || other.troc("explain last").ok().contains("donor: closed to this site"));
}

#[test]
#[ignore = "guests need user namespaces"]
fn a_site_that_lies_is_outvoted_reported_and_earns_nothing() {
    let bench = Bench::new();
    let owner = bench.founder("owner", "--slots 0");
    let [liar, b] = ["liar", "b"].map(|name| bench.guest(name, &owner, "--slots 1"));
    let script = "sleep 0.1; date +%N >&2; [ $TROC_NODE = liar ] && echo wrong > out$1 || echo right > out$1";
    owner
        .script("run --verify 2 -o out{} --range 1-1", &script.replace("$1", "{}"))
        .fails(1, "the results of 2 sites disagree");
    assert!(!bench.path("out1").exists());

    let _third = bench.guest("c", &owner, "--slots 1");
    let ran = owner.script("run --verify 2 -o out{} --range 1-9", &script.replace("$1", "{}"));
    ran.fails(0, "got another result on liar of the site liar, which was outvoted");
    (1..=9).for_each(|task| assert_eq!(bench.read(&format!("out{task}")), "right\n"));
    assert_eq!(account(&owner, "liar"), [0.0; 3]);
    assert!(account(&owner, "b")[0] >= 0.9 && account(&owner, "c")[0] >= 0.9);
    wait_until("an honest site has counted its votes", || account(&b, "lab")[1] >= 0.9);
    assert_eq!(account(&liar, "lab"), [0.0; 3]);
    let outvoted = owner.results().iter().filter(|result| result["dissenters"] != json!([])).count();
    let dissenter = &owner.json("status last")["dissenters"][0];
    assert_eq!(
        (&dissenter["node"], &dissenter["tasks"]),
        (&json!("liar of the site liar"), &json!(outvoted))
    );
    assert!(owner.troc("status last").ok().contains("liar of the site liar, on "));
}
