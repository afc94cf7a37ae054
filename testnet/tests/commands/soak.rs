//! `soak`.

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use rustix::process::Signal;
use serde_json::Value;

use crate::terminal::{Terminal, eventually, troc};

#[test]
#[ignore = "needs the troc binary, root and loop devices"]
fn a_short_soak_checks_results_under_faults_and_leaves_nothing_behind() {
    let terminal = Terminal::new();
    let report: Value =
        serde_json::from_str(&terminal.run("soak --time 12s --nodes 3 --json", &[]).success()).unwrap();
    assert_eq!(report["violations"], Value::Array(Vec::new()));
    assert!(report["tasks_checked"].as_u64().unwrap() > 0, "{report}");
    assert!(!report["faults"].as_object().unwrap().is_empty(), "{report}");
    for figure in ["memory_bytes", "descriptors", "threads", "processes", "disk_bytes"] {
        assert!(report["nodes"][0]["late"][figure].as_u64().unwrap() > 0, "{report}");
    }
    assert!(terminal.is_clean());
    eventually("the loop devices are free", || terminal.disks() == 0);
}

#[test]
#[ignore = "needs the troc binary, root and loop devices"]
fn a_soak_fails_and_keeps_its_logs_if_troc_returns_a_wrong_result() {
    let terminal = Terminal::new();
    let liar = terminal.work.path().join("liar");
    let script = format!(
        "#!/bin/sh\n[ \"$1\" = results ] || exec '{troc}' \"$@\"\n\
         '{troc}' \"$@\"; status=$?; echo invented >>collected/2.out; exit $status\n",
        troc = troc().display()
    );
    fs::write(&liar, script).unwrap();
    fs::set_permissions(&liar, fs::Permissions::from_mode(0o755)).unwrap();

    let ended = terminal.run("soak --time 2s --nodes 2 --seed 7 --faults freeze-node --troc liar", &[]);
    assert_eq!(ended.code, Some(1), "{}", ended.stderr);
    let violations: Vec<&str> = ended.stderr.lines().filter(|line| line.contains("VIOLATION")).collect();
    assert!(!violations.is_empty(), "{}", ended.stderr);
    for line in violations {
        assert!(["wrong result", "task 2,", "invented"].iter().all(|part| line.contains(part)), "{line}");
    }
    let logs = ended.stdout.lines().find_map(|line| line.strip_prefix("Seed 7 fails. The logs are in "));
    let logs = Path::new(logs.unwrap().strip_suffix('.').unwrap());
    assert!(fs::read_to_string(logs.join("soak.log")).unwrap().contains("invented"));
    assert!(fs::read_to_string(logs.join("n1.log")).unwrap().contains("ready"));
    fs::remove_dir_all(logs).unwrap();
    assert!(terminal.is_clean());
}

#[test]
#[ignore = "needs the troc binary, root and loop devices"]
fn an_interrupted_soak_leaves_no_node_disk_or_file() {
    let terminal = Terminal::new();
    let soak = terminal.start_quietly("soak --time 1h --nodes 2");
    eventually("the nodes run on their disks", || terminal.nodes() == 2 && terminal.disks() == 2);
    assert_eq!(soak.stop(Signal::INT).code(), Some(130));
    eventually("the soak is gone", || terminal.is_clean() && terminal.disks() == 0);
}
