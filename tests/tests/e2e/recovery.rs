//! Nodes that are killed, cut off, short of disk, or wrong about the date.

use std::process::Command;
use std::time::Duration;

use rustix::process::Signal;

use crate::favours::account;
use crate::harness::{Bench, KIB, Node, Ran, UNCONFINED, is_running, wait_until};

/// Runs the calling test again in namespaces of its own, where the network is loopback alone. It
/// says whether this is that run.
pub(crate) fn in_own_namespaces() -> bool {
    if std::env::var_os("TROC_TEST_IN_NAMESPACES").is_some() {
        Ran::of(Command::new("ip").args(["link", "set", "lo", "up"])).ok();
        return true;
    }
    let mut again = Command::new("unshare");
    // A user namespace would leave root no other user to run tasks as.
    again.args((!rustix::process::geteuid().is_root()).then_some("--map-root-user"));
    again.args(["--net", "--mount"]).arg(std::env::current_exe().unwrap());
    again.args(["--exact", "--include-ignored", std::thread::current().name().unwrap()]);
    assert!(Ran::of(again.env("TROC_TEST_IN_NAMESPACES", "1")).ok().contains("1 passed"));
    false
}

/// The library that gives a process another date.
pub(crate) fn faketime_library(bench: &Bench) -> String {
    bench.sh("ls /usr/lib/*/faketime/libfaketimeMT.so.1").trim().into()
}

/// Each task's result is one favour, worth no more than the task took.
fn assert_each_favour_counts_once(owner: &Node, sites: &[&str]) {
    for site in sites {
        let results = owner.results().into_iter().filter(|result| result["node"] == *site);
        let times: Vec<f64> = results.map(|result| result["elapsed_ms"].as_f64().unwrap() / 1000.0).collect();
        let (worked, received) = (times.iter().sum::<f64>(), account(owner, site)[0]);
        assert!(
            (worked - received).abs() < 0.1,
            "{site} worked {worked} s in {} tasks, for {received}",
            times.len()
        );
    }
}

#[test]
fn a_supplier_works_on_while_its_owner_is_down_and_nothing_runs_twice() {
    let bench = Bench::new();
    let (mut owner, supplier) = bench.pair("", &format!("--slots 2 {UNCONFINED}"));
    let (log, gate) = (bench.path("log").display().to_string(), bench.path("gate").display().to_string());
    bench.write("log", "");
    let script = format!("echo $1 >> {log}; until [ $1 = 1 -o -e {gate} ]; do sleep 0.05; done; echo $1");
    owner.script("submit --range 1-5", &script).ok();
    wait_until("the last is queued", || owner.troc("explain last 5").ok().contains("queued at supplier"));
    owner.kill();
    bench.write("gate", "");
    wait_until("the queue is worked through", || {
        bench.read("log").len() == 10 && supplier.status()["running"] == 0
    });
    owner.start("--slots 0");
    assert_eq!((owner.troc("results -k last").ok(), bench.read("log").len()), ("1\n2\n3\n4\n5\n".into(), 10));
}

#[test]
#[ignore = "guests need user namespaces"]
fn stopping_a_node_just_as_tasks_end_gives_one_result_and_one_favour_each() {
    let bench = Bench::new();
    let owner = bench.founder("owner", "--slots 0");
    let mut supplier = bench.guest("supplier", &owner, "--slots 2");
    owner.script("submit --range 1-12", "sleep 0.3; echo $1; exec sleep 0.1000$1").ok();
    for (task, signal) in [("2", Signal::TERM), ("6", Signal::KILL), ("10", Signal::TERM)] {
        let has_ended = || owner.troc(&format!("logs last {task}")).code == Some(0);
        wait_until("a task is about to end", || is_running(&format!("0.1000{task}")) || has_ended());
        supplier.process.as_ref().unwrap().signal(signal);
        supplier.process.as_mut().unwrap().code();
        supplier.start("--slots 2");
    }
    assert_eq!(
        owner.troc("results -k last").ok(),
        (1..=12).map(|task| format!("{task}\n")).collect::<String>()
    );
    assert_each_favour_counts_once(&owner, &["supplier"]);
    assert!(account(&supplier, "lab")[1] <= account(&owner, "supplier")[0] + 0.25 * 12.0);
}

#[test]
#[ignore = "needs user namespaces, iproute2 and nftables"]
fn through_random_kills_and_cuts_every_task_gets_one_right_result_and_one_favour() {
    if !in_own_namespaces() {
        return;
    }
    const TASKS: usize = 150;
    let bench = Bench::new();
    let flags = |index: usize| {
        format!(
            "--listen 127.0.0.1:{} --slots {} --set scheduler.lost_after=3s",
            7400 + 100 * index,
            index.min(1) * 2
        )
    };
    let owner = bench.founder("owner", &flags(0));
    let (a, b) = (bench.guest("a", &owner, &flags(1)), bench.guest("b", &owner, &flags(2)));
    let digest = bench.random_file("data", 300 * KIB);
    let script = "sleep 0.3; echo {} $(sha256sum < data); yes {} | head -c 20000 > out/{}";
    owner.script(&format!("submit -i data -o out/{{}} --range 1-{TASKS}"), script).ok();

    let (mut nodes, mut rng) = ([owner, a, b], fastrand::Rng::with_seed(1));
    for round in 0..9 {
        std::thread::sleep(Duration::from_millis(rng.u64(200..1500)));
        if round % 3 == 2 {
            // Longer than lost_after every other time. Clients use Unix sockets, which stay open.
            bench.sh("nft 'add table inet cut; add chain inet cut in { type filter hook input priority 0; policy drop; }'");
            std::thread::sleep(Duration::from_millis(if round % 2 == 0 { 4500 } else { 1500 }));
            bench.sh("nft delete table inet cut");
        } else {
            let index = if round % 3 == 0 { 0 } else { rng.usize(1..3) };
            nodes[index].kill();
            std::thread::sleep(Duration::from_millis(rng.u64(..1000)));
            nodes[index].start(&flags(index));
        }
    }
    assert!(nodes[0].count("succeeded") > 0, "nothing ran during the faults");
    let expected: String = (1..=TASKS).map(|task| format!("{task} {digest} -\n")).collect();
    assert_eq!(nodes[0].troc("results -k last").ok(), expected);
    (1..=TASKS).for_each(|task| {
        assert_eq!(bench.read(&format!("out/{task}")), format!("{task}\n").repeat(10_000)[..20_000])
    });
    assert_each_favour_counts_once(&nodes[0], &["a", "b"]);
}

#[test]
#[ignore = "needs user namespaces and iproute2"]
fn a_node_whose_disk_is_full_takes_no_task_says_why_and_recovers() {
    if !in_own_namespaces() {
        return;
    }
    let bench = Bench::new();
    let (owner, mut supplier) = (bench.founder("owner", "--slots 0"), bench.node("supplier"));
    let home = supplier.home.display().to_string();
    bench.sh(&format!("mkdir {home}; mount -t tmpfs -o size=80m small {home}"));
    supplier.start(&format!("--join {}", owner.troc("grid invite").ok()));
    let digest = bench.random_file("data", 900 * KIB);
    bench.sh(&format!("cat /dev/zero > {home}/filler || true"));

    owner.troc("submit -i data --range 1-3 -- env N={} sha256sum data").ok();
    wait_until("it says why", || owner.troc("explain last").ok().contains("supplier: its disk is full"));
    assert_eq!((&supplier.status()["disk_full"], owner.count("queued")), (&true.into(), 3));
    bench.sh(&format!("rm {home}/filler"));
    assert_eq!(owner.troc("results last").ok(), format!("{digest}  data\n").repeat(3));
}

#[test]
#[ignore = "needs user namespaces and libfaketime"]
fn moving_the_date_a_month_ahead_and_back_affects_no_lease_and_no_favour() {
    let bench = Bench::new();
    let library = faketime_library(&bench);
    bench.write("offset", "+0");
    let mut owner = bench.founder("owner", "--slots 0");
    let mut supplier = bench.guest("supplier", &owner, "");
    for (node, flags) in
        [(&mut owner, "--slots 0 --set scheduler.lost_after=3s"), (&mut supplier, "--slots 2")]
    {
        node.kill();
        node.env = vec![
            ("LD_PRELOAD", library.clone()),
            ("FAKETIME_TIMESTAMP_FILE", bench.path("offset").display().to_string()),
            ("FAKETIME_CACHE_DURATION", "1".into()),
            ("FAKETIME_DONT_FAKE_MONOTONIC", "1".into()),
        ];
        node.start(flags);
    }
    owner.script("submit --name long --range 1-24", "sleep 0.5").ok();
    for offset in ["+31d", "+0"] {
        let (before, today) = (
            owner.count("succeeded"),
            bench.sh(&format!("date -u -d '{} days' +%F", offset.trim_end_matches('d'))),
        );
        bench.write("offset", offset);
        wait_until("the date has moved", || {
            let submitted = owner.json("submit --site-only -- true")["submitted"].to_string();
            ["cancel last", "jobs rm last"].iter().for_each(|words| _ = owner.troc(words).ok());
            submitted.contains(today.trim())
        });
        wait_until("tasks go on", || owner.count("succeeded") > before + 3 || owner.count("queued") == 0);
    }
    owner.troc("wait long").ok();
    assert!(owner.results().iter().all(|result| result["attempt"] == 1));
    assert_each_favour_counts_once(&owner, &["supplier"]);
}
