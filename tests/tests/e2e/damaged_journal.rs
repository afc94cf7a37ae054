//! A journal that is lost, damaged or older than the cache, and what a restart must keep.

use std::fs;
use std::path::PathBuf;

use crate::harness::{Bench, Node, Ran, UNCONFINED, repository, wait_until};

const JOURNAL: &str = "state/journal.sqlite";
const START: &str = "node --listen 127.0.0.1:0 --detach";

fn blobs(node: &Node) -> Vec<PathBuf> {
    let files = fs::read_dir(node.home.join("cache/blobs")).unwrap();
    let mut paths: Vec<_> = files.map(|file| file.unwrap().path()).collect();
    paths.sort();
    paths
}

/// Runs a script in a node's home folder.
fn in_home(bench: &Bench, node: &Node, script: &str) {
    Ran::of(bench.command("sh").current_dir(&node.home).args(["-ec", script])).ok();
}

/// Replaces some text in the journal's file by other text of the same length.
fn replace_in_journal(node: &Node, old: &str, new: &str) {
    // The log's frames have checksums, so the log is first written into the journal.
    let sql = "import sqlite3, sys; sqlite3.connect(sys.argv[1]).execute('PRAGMA wal_checkpoint(TRUNCATE)')";
    Ran::of(std::process::Command::new("python3").args(["-c", sql]).arg(node.home.join(JOURNAL))).ok();
    let mut bytes = fs::read(node.home.join(JOURNAL)).unwrap();
    let places: Vec<_> = (0..bytes.len()).filter(|&at| bytes[at..].starts_with(old.as_bytes())).collect();
    assert!(!places.is_empty());
    for at in places {
        bytes[at..at + old.len()].copy_from_slice(new.as_bytes());
    }
    fs::write(node.home.join(JOURNAL), bytes).unwrap();
}

#[test]
fn a_node_whose_journal_is_lost_or_damaged_deletes_nothing_and_both_remedies_work() {
    let bench = Bench::new();
    let node = bench.node("released");
    let released = repository().join("tests/released/0.1.0/home");
    bench.sh(&format!("cp -R '{}' '{1}'; chmod -R u+w '{1}'", released.display(), node.home.display()));
    // The saved peers and pools are not this test's.
    in_home(&bench, &node, "rm state/peers.json config.toml; cp -R state backup");
    let before = blobs(&node);
    let path = node.home.join(JOURNAL).display().to_string();
    for (fault, word) in [
        ("rm state/journal.sqlite*", "is missing"),
        ("rm state/journal.sqlite", "is missing"),
        (": > state/journal.sqlite", "is empty"),
        ("rm state/journal.sqlite-*; truncate -s 10000 state/journal.sqlite", "is damaged"),
        ("rm state/journal.sqlite-*; seq 20000 > state/journal.sqlite", "is damaged"),
    ] {
        in_home(&bench, &node, &format!("cp backup/journal.sqlite* state; {fault}"));
        let refusal = node.troc(START);
        assert!(refusal.code != Some(0), "{fault}");
        for said in [refusal.stderr, node.troc("doctor").fails(1, "")] {
            assert!(
                said.contains(&path) && said.contains(word) && said.contains("backup"),
                "{fault}: {said}"
            );
        }
        assert_eq!(blobs(&node), before, "{fault}");
    }

    in_home(&bench, &node, "mkdir aside; mv state/journal.sqlite* cache/blobs aside");
    node.troc(START).ok();
    assert_eq!(node.json("jobs"), serde_json::json!([]));
    node.troc("node stop").ok();

    let restore =
        "rm -r state/journal.sqlite* cache/blobs; mv aside/blobs cache; cp backup/journal.sqlite* state";
    in_home(&bench, &node, restore);
    node.troc(&format!("{START} --slots 0")).ok();
    assert_eq!(node.troc("results copy --keep-order").ok(), "task 1\ntask 2\n");
}

#[test]
fn an_older_journal_deletes_no_later_result_and_the_newer_one_has_them_again() {
    for fault in ["rm state/journal.sqlite*; cp older/journal.sqlite* state", "truncate -s 40 state/*-wal"] {
        let bench = Bench::new();
        let mut node = bench.node("alone");
        node.start("");
        node.troc("run -- seq 2000").ok();
        in_home(&bench, &node, "cp -R state older");
        let later = node.troc("run --name later -- seq 3000").ok();
        node.kill();
        let before = blobs(&node);
        in_home(&bench, &node, &format!("cp -R state newer; {fault}"));

        for _ in 0..2 {
            node.start("");
            node.troc("status later").fails(2, "no job");
            let findings = node.troc("doctor").stdout;
            assert!(findings.contains("journal.sqlite may lack") && findings.contains("cache prune"));
            assert_eq!(node.column("cache ls", "digest").len(), before.len());
            node.kill();
        }
        in_home(
            &bench,
            &node,
            "cp -R state lacking; rm state/journal.sqlite*; cp newer/journal.sqlite* state",
        );
        node.start("");
        assert_eq!(node.troc("results later").ok(), later);
        node.kill();

        in_home(&bench, &node, "rm state/journal.sqlite*; cp lacking/journal.sqlite* state");
        node.start("");
        assert_eq!(blobs(&node), before);
        node.troc("cache prune").ok();
        assert!(blobs(&node).len() < before.len() && !node.troc("doctor").stdout.contains("journal"));
    }
}

#[test]
fn what_a_crash_leaves_in_the_cache_is_deleted_if_the_journal_is_whole() {
    let bench = Bench::new();
    let mut node = bench.node("alone");
    node.start("");
    node.kill();
    let digest = bench.random_file("left over", 5000);
    fs::copy(bench.path("left over"), node.home.join("cache/blobs").join(digest)).unwrap();
    node.start("");
    wait_until("it is deleted", || blobs(&node).is_empty());
    assert!(!node.troc("doctor").stdout.contains("journal"));
}

#[test]
fn a_node_that_has_lost_its_credentials_says_so_and_keeps_its_results() {
    let bench = Bench::new();
    let mut node = bench.founder("founder", "");
    let printed = node.troc("run -- seq 2000").ok();
    node.kill();
    fs::remove_file(node.home.join("state/credentials.json")).unwrap();
    node.start("");
    assert_eq!(node.troc("results last").ok(), printed);
    assert!(
        fs::read_to_string(node.home.with_extension("log")).unwrap().contains("credentials.json is missing")
    );
}

#[test]
#[ignore = "needs Python"]
fn a_result_that_has_changed_inside_the_journal_is_refused_and_retry_makes_it_again() {
    let bench = Bench::new();
    let mut node = bench.node("alone");
    node.start("");
    node.script("run", "echo $((6 * 7))nd answer").ok();
    node.kill();
    replace_in_journal(&node, "42nd answer", "43rd answer");
    node.start("");
    assert_eq!(node.troc("results last").fails(1, "`troc retry "), "");
    node.troc("retry last").ok();
    assert_eq!(node.troc("results last").ok(), "42nd answer\n");
}

#[test]
#[ignore = "needs Python"]
fn a_job_that_cannot_be_loaded_is_held_with_the_reason_and_goes_on_when_it_can() {
    let bench = Bench::new();
    let mut node = bench.node("alone");
    node.start("--slots 0");
    node.troc("submit -- echo right").ok();
    node.kill();
    let journal = node.home.join(JOURNAL);
    let change_command = |from: &str, to: &str| {
        let script = "import sqlite3, sys; sqlite3.connect(sys.argv[1], isolation_level=None)\
                      .execute('UPDATE descriptions SET spec = replace(spec, ?, ?)', sys.argv[2:])";
        Ran::of(bench.command("python3").args(["-c", script]).arg(&journal).args([from, to])).ok();
    };
    change_command("right", "wrong");
    node.start("--slots 1");
    assert_eq!(node.json("status last")["state"], "queued");
    for command in ["status last", "explain last"] {
        assert!(node.troc(command).ok().contains("keeps trying: its description was damaged"));
    }
    change_command("wrong", "right");
    wait_until("it has run", || node.count("succeeded") == 1);
    assert_eq!(node.troc("results last").ok(), "right\n");
}

#[test]
fn used_retries_and_failures_towards_a_halt_last_across_a_restart() {
    let bench = Bench::new();
    let mut node = bench.node("alone");
    let flags = format!("--slots 1 {UNCONFINED}");
    node.start(&flags);
    bench.write("runs", "");
    // The fifth run is task 2's second, and the node is stopped during it.
    let script = format!(
        "cd {}; echo $1 >> runs; [ $(wc -l < runs) != 5 ] || sleep 999; exit 1",
        bench.path("").display()
    );
    node.script("submit --range 1-3 --retries 2 --halt-after 2 --max-running 1", &script).ok();
    wait_until("the fifth run has begun", || bench.read("runs").lines().count() == 5);
    node.troc("node stop").ok();
    node.start(&flags);
    node.troc("wait last").fails(1, "2 failed, 1 canceled");
    assert_eq!(bench.read("runs").replace('\n', ""), "1112222");
}
