//! A home folder that version 0.1.0 made opens whole. `tests/upgrade/make_home.py` says what is in it.

use std::fs;
use std::path::{Path, PathBuf};

use serde_json::{Value, json};

use crate::harness::{Bench, Node, repository, wait_until};

fn fixture(name: &str) -> PathBuf {
    repository().join("tests/released/0.1.0").join(name)
}

fn read_json(path: &Path) -> Value {
    serde_json::from_slice(&fs::read(path).unwrap()).unwrap()
}

fn copy_home(bench: &Bench, folder: &str, name: &str) -> Node {
    let node = bench.node(name);
    let source = fixture(folder);
    bench.sh(&format!("cp -R '{}' '{1}'; chmod -R u+w '{1}'", source.display(), node.home.display()));
    node
}

/// Today's binary on a copy of the released home, and another node of its site that has only its keys.
struct Reopened {
    keeper: Node,
    mate: Node,
    /// What the released binary said of the home before it stopped.
    recorded: Value,
    bench: Bench,
}

impl Reopened {
    fn start(keepers_flags: &str) -> Self {
        let bench = Bench::new();
        let mut mate = copy_home(&bench, "mate", "mate");
        mate.start("--slots 0");
        let mut keeper = copy_home(&bench, "home", "keeper");

        // The saved ports may be any program's by now, so every saved peer gets the mate's address.
        let path = keeper.home.join("state/peers.json");
        let mut peers = read_json(&path);
        let address = mate.status()["listen"].clone();
        for peer in peers.as_array_mut().unwrap() {
            peer["addresses"].as_array_mut().unwrap().fill(address.clone());
        }
        fs::write(path, peers.to_string()).unwrap();

        keeper.start(keepers_flags);
        Self { keeper, mate, recorded: read_json(&fixture("recorded.json")), bench }
    }
}

/// Later versions may add fields, but must keep every released one with its value.
#[track_caller]
fn assert_includes(today: &Value, released: &Value, place: &str) {
    match (today, released) {
        (Value::Object(today), Value::Object(released)) => {
            for (key, value) in released {
                let found = today.get(key).unwrap_or_else(|| panic!("{place} has lost {key}"));
                assert_includes(found, value, &format!("{place}.{key}"));
            }
        }
        (Value::Array(today), Value::Array(released)) if today.len() == released.len() => {
            for (found, value) in today.iter().zip(released) {
                assert_includes(found, value, place);
            }
        }
        _ => assert_eq!(today, released, "{place}"),
    }
}

#[test]
fn finished_jobs_keep_their_descriptions_results_and_outputs() {
    let Reopened { keeper, recorded, bench, .. } = &Reopened::start("--slots 0");
    assert_eq!(keeper.column("jobs", "name"), ["broken", "canceled", "copy", "unfinished"]);
    for (route, answer) in recorded["routes"].as_object().unwrap() {
        // An explanation's wording may change, and a timeline has the present time.
        if !route.ends_with("/explain") && !route.ends_with("/timeline") {
            assert_includes(&keeper.get(route), answer, route);
        }
    }

    assert_eq!(keeper.troc("results copy --keep-order").ok(), "task 1\ntask 2\n");
    for task in [1, 2] {
        assert_eq!(bench.read(&format!("out/{task}/reversed")), bench.sh("seq 1500 | tac"));
        assert_eq!(fs::read_link(bench.path(&format!("out/{task}/link"))).unwrap(), Path::new("reversed"));
    }
    keeper.troc("results broken").fails(1, "oops");
    assert!(keeper.troc("explain broken 1").ok().contains("exit code 3"));
    assert!(keeper.troc("explain broken 2").ok().contains("absent"));
}

#[test]
fn the_results_from_before_the_upgrade_count_as_usage_on_their_dates() {
    let Reopened { keeper, .. } = &Reopened::start("--slots 0");
    let day = &keeper.json("status copy")["submitted"].as_str().unwrap()[..10].to_string();
    let report = keeper.json(&format!("usage --by job --since {day}T00:00:00Z"));
    let copy = report["rows"].as_array().unwrap().iter().find(|row| row["job_name"] == "copy").unwrap();
    assert_eq!(copy["runs"], 2);
    assert_eq!(
        keeper.json(&format!("usage --since 2020-01-01 --until {day}T00:00:00Z"))["rows"][0],
        Value::Null
    );
}

#[test]
fn an_unfinished_job_goes_on_from_its_checkpoint_and_keeps_its_earlier_result() {
    let Reopened { keeper, .. } = &Reopened::start("");
    wait_until("the job has ended", || keeper.json("status unfinished")["state"] == "succeeded");
    assert_eq!(
        keeper.troc("results unfinished --keep-order").ok(),
        "task 1 has 0 lines\ntask 2 has 2000 lines\ntask 3 has 0 lines\n"
    );
}

#[test]
fn the_journal_is_backed_up_whole_before_it_is_migrated() {
    let mut reopened = Reopened::start("");
    let keeper = &mut reopened.keeper;
    keeper.troc("wait unfinished").ok();
    keeper.kill();

    let state = keeper.home.join("state");
    for name in ["journal.sqlite", "journal.sqlite-wal", "journal.sqlite-shm"] {
        fs::remove_file(state.join(name)).unwrap();
    }
    fs::rename(state.join("journal.format-1.sqlite"), state.join("journal.sqlite")).unwrap();
    keeper.start("--slots 0");
    // The released node left this job only in the write-ahead log.
    let tasks = &keeper.json("status unfinished")["tasks"];
    assert_eq!((&tasks["succeeded"], &tasks["queued"]), (&json!(1), &json!(2)));
    assert_eq!(keeper.json("status copy")["state"], "succeeded");
}

#[test]
fn the_node_keeps_its_identity_peers_bans_and_ledger() {
    let Reopened { keeper, mate, recorded, .. } = &Reopened::start("--slots 0");
    assert_includes(&keeper.status(), &recorded["identity"], "node status");
    for command in ["grid list", "grid ban", "ledger"] {
        assert_includes(&keeper.json(command), &recorded["commands"][command], command);
    }
    assert_eq!(keeper.column("grid ban", "label"), ["the site west"]);
    assert_eq!(keeper.column("ledger", "site"), ["south"]);
    wait_until("the keeper has dialed the mate", || mate.column("peers", "name") == ["keeper"]);
}

#[test]
fn the_node_keeps_its_settings_site_rules_token_and_attendance() {
    let mut reopened = Reopened::start("");
    let keeper = &mut reopened.keeper;
    assert_eq!(keeper.json("config show")["transfer"]["small"], "7MiB");
    let status = keeper.status();
    assert_eq!(status["properties"]["room"], "basement");
    let rules = status["rules_per_job"].to_string();
    assert!(rules.contains("job.name = unwanted") && rules.contains("job.name = barred"), "{rules}");
    let token = fs::read_to_string(fixture("home/state/dashboard-token")).unwrap();
    assert_eq!(keeper.json("dashboard")["token"], token.trim());

    // A node saves its attendance when it stops, and adds to what it read at its start.
    fs::remove_file(keeper.home.join("state/attendance.json")).unwrap();
    keeper.troc("node stop").ok();
    assert_eq!(keeper.process.as_mut().unwrap().code(), Some(0));
    let seconds = |home: &Path| read_json(&home.join("state/attendance.json"))["seconds"].as_f64().unwrap();
    assert!(seconds(&keeper.home) >= seconds(&fixture("home")));
}

#[test]
fn pools_keep_their_bills_decisions_and_nodes() {
    let Reopened { keeper, recorded, .. } = &Reopened::start("--slots 0");
    let pools = keeper.json("pool status");
    let pool = |name: &str| pools.as_array().unwrap().iter().find(|pool| pool["name"] == name).unwrap();
    assert_eq!(pool("extra")["cost"], 2.5);
    assert_includes(&pool("extra")["decisions"], &recorded["pools"]["extra"]["decisions"], "decisions");
    for field in ["name", "requested"] {
        assert_eq!(
            pool("stuck")["nodes"][0][field],
            recorded["pools"]["stuck"]["nodes"][0][field].as_str().unwrap()
        );
    }
}

#[test]
fn published_data_and_cached_copies_are_still_served() {
    let Reopened { keeper, mate, recorded, bench } = &Reopened::start("--slots 0");
    let cached = keeper.json("cache ls");
    for blob in recorded["commands"]["cache ls"].as_array().unwrap() {
        let found = cached.as_array().unwrap().iter().find(|found| found["digest"] == blob["digest"]);
        assert_includes(found.unwrap_or(&Value::Null), blob, "cache ls");
    }

    for (name, path, lines) in
        [("folder", "folder/numbers", 1700), ("file", "file", 1800), ("fetched", "fetched", 1900)]
    {
        let digest = recorded["digests"][name].as_str().unwrap();
        wait_until("the mate finds a holder", || {
            mate.troc(&format!("data find {digest}")).stdout.contains("keeper")
        });
        mate.troc(&format!("data get {digest} -o {name}")).ok();
        assert_eq!(bench.read(path), bench.sh(&format!("seq {lines}")));
    }
}
