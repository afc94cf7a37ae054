//! Two users of a shared service: their shares, and their quotas.

use serde_json::Value;

use crate::harness::{KIB, Node, wait_until};
use crate::service::{ALICE, BOB, Machine};

/// Submits tasks that run until they are canceled.
fn submit_endless(machine: &Machine, user: u32, socket: &str, flags: &str) {
    machine.troc(user, socket, &format!("submit {flags} -- sleep 600 ::: 1 2 3 4 5 6 7 8")).ok();
}

/// The names of the users Alice and Bob. A user without an entry in the machine's list of users is known by number.
fn logins() -> [String; 2] {
    [ALICE, BOB].map(|user| user.to_string())
}

/// How many tasks of Alice and of Bob are in a state, in the whole site.
fn tasks_in(state: &str, node: &Node) -> [u64; 2] {
    let jobs = node.json("jobs --site");
    logins().map(|login| {
        let own = jobs.as_array().unwrap().iter().filter(|job| job["user"] == login);
        own.map(|job| job["tasks"][state].as_u64().unwrap()).sum()
    })
}

fn wait_for_reason(machine: &Machine, user: u32, socket: &str, code: &str) -> String {
    wait_until(code, || {
        machine.troc(user, socket, "explain last --json").ok().contains(&format!("\"{code}\""))
    });
    machine.troc(user, socket, "explain last").ok()
}

/// Two services with two slots each. They take no tasks until [`share_of_bob`] resumes them.
fn drained_site(machine: &Machine) -> [Node; 2] {
    let one = machine.service("one", "--slots 2");
    one.troc("grid create lab").ok();
    let two = machine.service("two", &format!("--slots 2 --join {}", one.troc("grid invite").ok()));
    for node in [&one, &two] {
        node.troc("node drain").ok();
    }
    [one, two]
}

/// Bob's part of the slot time, until 120 tasks have ended.
fn share_of_bob(site: &[Node; 2]) -> f64 {
    for node in site {
        node.troc("node resume").ok();
    }
    wait_until("enough tasks have ended", || tasks_in("succeeded", &site[0]).iter().sum::<u64>() >= 120);
    let report = site[0].json("usage");
    let seconds = logins().map(|login| {
        let is_own = |row: &&Value| row["user"] == login;
        report["rows"].as_array().unwrap().iter().find(is_own).unwrap()["slot_seconds"].as_f64().unwrap()
    });
    let share = seconds[1] / (seconds[0] + seconds[1]);
    println!("Bob has had {:.1}% of the slot time", 100.0 * share);
    share
}

const SHORT_TASKS: &str = "--range 1-1000 -- env N={} sleep 0.2";

#[test]
#[ignore = "needs root and user namespaces"]
fn one_job_gets_half_of_the_slots_against_another_users_four() {
    let machine = Machine::new();
    let site = drained_site(&machine);
    for (user, socket) in [(ALICE, "one"), (ALICE, "one"), (ALICE, "two"), (ALICE, "two"), (BOB, "one")] {
        machine.troc(user, socket, &format!("submit {SHORT_TASKS}")).ok();
    }
    let share = share_of_bob(&site);
    assert!((0.45..=0.55).contains(&share), "{share}");
    assert!(wait_for_reason(&machine, BOB, "one", "fair_share").contains(&format!("{ALICE} has")));
}

#[test]
#[ignore = "needs root and user namespaces"]
fn under_the_administrators_limit_no_priority_starves_another_user() {
    let machine = Machine::new();
    let site = drained_site(&machine);
    site[0].troc("config set --site scheduler.max_priority_factor 3").ok();
    machine.troc(ALICE, "two", &format!("submit --priority 1000000 {SHORT_TASKS}")).ok();
    machine.troc(BOB, "one", &format!("submit {SHORT_TASKS}")).ok();
    let share = share_of_bob(&site);
    assert!((0.2..=0.55).contains(&share), "{share}");

    site[0].troc("config unset --site scheduler.max_priority_factor").ok();
    let reason = wait_for_reason(&machine, BOB, "one", "other_user_priority");
    assert!(reason.contains(&format!("tasks of {ALICE} wait with the priority 1000000")), "{reason}");
}

#[test]
#[ignore = "needs root and user namespaces"]
fn quotas_hold_a_user_and_a_partner_site_to_their_slots() {
    let machine = Machine::new();
    let node = machine.service("one", "--slots 6");
    node.troc("grid create lab").ok();
    let partner = machine.0.guest("partner", &node, "--slots 0");
    machine
        .troc(ALICE, "one", "config set --site quotas.each_user.slots 6")
        .fails(2, "only the node's own user");
    for quota in ["each_user.slots=2", &format!("users.{BOB}.slots=1"), "sites.partner.slots=1"] {
        node.troc(&format!("config set --site quotas.{quota}")).ok();
    }
    for user in [ALICE, ALICE, BOB] {
        submit_endless(&machine, user, "one", "");
    }
    partner.troc("submit -- sleep 600 ::: 1 2 3").ok();
    assert!(wait_for_reason(&machine, ALICE, "one", "quota").contains("quota of 2 slots"));
    wait_until("the partner is told", || {
        partner.troc("explain last").ok().contains("quota there, of 1 slot")
    });
    wait_until("each has its quota", || {
        (tasks_in("running", &node), partner.count("running")) == ([2, 1], 1)
    });
    assert_eq!(node.status()["running"], 4);

    submit_endless(&machine, BOB, "one", "--cpus 2");
    wait_for_reason(&machine, BOB, "one", "beyond_quota");
}

#[test]
#[ignore = "needs root and user namespaces"]
fn a_user_can_store_no_more_than_the_quota_by_inputs_data_or_results() {
    let machine = Machine::new();
    let node = machine.service("one", "--slots 1 --set quotas.each_user.stored=500KiB");
    for name in ["a", "b"] {
        machine.0.random_file(name, 300 * KIB);
    }
    machine.troc(ALICE, "one", "run --name first -i a -- true").ok();
    machine.troc(ALICE, "one", "run -i a -- true").ok();
    for words in ["run -i b -- true", "data put b"] {
        machine.troc(ALICE, "one", words).fails(2, "quota");
    }
    machine.troc(BOB, "one", "run --name his -i b -- true").ok();
    assert!(!machine.troc(ALICE, "one", "du").ok().contains("his"));
    assert_eq!(node.json("du")["users"].as_array().unwrap().len(), 2);

    machine.0.write("writer", "head -c 300000 /dev/urandom");
    machine.troc(BOB, "one", "submit -i writer --range 1-1000 -- sh writer").ok();
    assert!(wait_for_reason(&machine, BOB, "one", "quota").contains("over the quota of 500.0 KiB stored"));
    wait_until("no task runs", || tasks_in("running", &node)[1] == 0);
    let ended = tasks_in("succeeded", &node)[1];
    assert!(ended < 100, "{ended}");
    node.troc(&format!("config set quotas.users.{BOB}.stored 1GiB")).ok();
    wait_until("the job goes on", || tasks_in("succeeded", &node)[1] > ended);
}
