//! Nodes on a machine whose cgroups, keyboard and logind are files of the test, in a mount namespace.

use std::fs;
use std::os::unix::fs::PermissionsExt;

use serde_json::Value;

use crate::harness::{Bench, Node, UNCONFINED, wait_until};

/// A node each of whose processes starts in a mount namespace of its own, after this script.
fn node_after(bench: &Bench, script: &str) -> Node {
    let mut node = bench.node("a");
    let script = format!("{script}\nexec \"$@\"");
    node.wrapper =
        ["unshare", "--map-root-user", "--mount", "sh", "-ec", &script, "sh"].map(String::from).into();
    node
}

fn context(node: &Node, name: &str) -> Value {
    let status = node.status();
    status["context"].as_array().unwrap().iter().find(|entry| entry["name"] == name).unwrap()["value"].clone()
}

/// The files limit the node to one core and 200 MiB, of which 50 are in use.
fn assert_cgroups_are_heeded(memberships: &str, mounts: &str, files: &[(&str, &str)]) {
    let bench = Bench::new();
    bench.write("memberships", memberships);
    bench.write("mounts", mounts);
    for (name, text) in files {
        bench.write(&format!("cgroups/{name}"), text);
    }
    let script = "mount -n --bind cgroups /sys/fs/cgroup
        mount -n --bind memberships /proc/$$/cgroup
        mount -n --bind mounts /proc/$$/mountinfo";
    let mut node = node_after(&bench, script);
    node.start(UNCONFINED);
    let settings = node.json("config show");
    assert_eq!((&settings["node"]["memory"], &settings["node"]["slots"]), (&"150MiB".into(), &1.into()));
    wait_until("the free memory is read", || context(&node, "free_memory").is_string());
    assert_eq!(context(&node, "free_memory").as_str().unwrap().replace(' ', "").replace(".0", ""), "150MiB");
    wait_until("the load is read", || context(&node, "load").is_string());
    assert!(context(&node, "load").as_str().is_none_or(|load| load.parse::<f64>().unwrap() <= 1.0));
}

#[test]
#[ignore = "needs namespaces"]
fn a_node_heeds_the_limits_of_an_enclosing_cgroup_of_version_2() {
    let files = [
        ("cgroup.controllers", "cpu memory"),
        ("job/memory.max", "209715200"),
        ("job/memory.current", "52428800"),
        ("job/cpu.max", "100000 100000"),
        ("job/step/cgroup.controllers", "cpu memory"),
        ("job/step/memory.max", "max"),
        ("job/step/cpu.max", "max 100000"),
    ];
    assert_cgroups_are_heeded("0::/job/step\n", "1 2 0:3 / /sys/fs/cgroup rw - cgroup2 cgroup2 rw\n", &files);
}

#[test]
#[ignore = "needs namespaces"]
fn a_node_heeds_the_limits_of_an_enclosing_cgroup_of_version_1() {
    let mounts = "1 2 0:3 / /sys/fs/cgroup/memory rw - cgroup cgroup rw,memory\n\
                  1 2 0:4 / /sys/fs/cgroup/cpu rw - cgroup cgroup rw,cpu,cpuacct\n";
    let files = [
        ("memory/job/memory.limit_in_bytes", "209715200"),
        ("memory/job/memory.usage_in_bytes", "52428800"),
        ("memory/job/step/memory.limit_in_bytes", "9223372036854771712"),
        ("cpu/job/cpu.cfs_quota_us", "100000"),
        ("cpu/job/cpu.cfs_period_us", "100000"),
        ("cpu/job/step/cpu.cfs_quota_us", "-1"),
    ];
    assert_cgroups_are_heeded("4:memory:/job/step\n3:cpu,cpuacct:/job/step\n", mounts, &files);
}

#[test]
#[ignore = "needs taskset"]
fn a_node_that_may_use_one_core_has_one_slot_and_at_most_that_load() {
    let bench = Bench::new();
    let mut node = bench.node("a");
    let core = rustix::thread::sched_getcpu().to_string();
    node.wrapper = vec!["taskset".into(), "--cpu-list".into(), core];
    node.start(UNCONFINED);
    assert_eq!(node.status()["slots"], 1);
    wait_until("the load is read", || {
        context(&node, "load").as_str().is_some_and(|load| {
            assert!(load.parse::<f64>().unwrap() <= 1.0, "{load}");
            true
        })
    });
}

#[test]
#[ignore = "needs namespaces"]
fn a_desktop_that_never_reports_idleness_lends_while_it_is_locked_and_the_doctor_explains() {
    let bench = Bench::new();
    bench.write("class/input/event999/device/capabilities/ev", "120013");
    bench.write("bin/loginctl", format!("#!/bin/sh\ncat {}/$1", bench.path("").display()));
    fs::set_permissions(bench.path("bin/loginctl"), fs::Permissions::from_mode(0o755)).unwrap();
    bench.write("show-seat", "ActiveSession=2\nIdleHint=no\nIdleSinceHintMonotonic=0\n");
    bench.write("show-session", "Class=user\nLockedHint=no\n");
    bench.write("node.toml", "[[rules]]\nrequire = ['context.user_idle > 1s']\nhard = true");
    // The machine's own terminals are hidden, as someone may be typing in them.
    let script = "mount -n --bind class /sys/class; mount -n -t tmpfs none /dev/pts; PATH=$PWD/bin:$PATH";
    let mut node = node_after(&bench, script);
    node.troc("grid create lab").ok();
    node.start(&format!("{UNCONFINED} --config node.toml"));
    let finding = || {
        let findings: Value = serde_json::from_str(&node.troc("doctor --json").stdout).unwrap();
        findings.as_array().unwrap().iter().find(|finding| finding["check"] == "desktop").unwrap().clone()
    };
    let warning = finding();
    assert!(warning["state"] == "warning" && warning["detail"].to_string().contains("IdleHint"), "{warning}");

    let owner = bench.member("owner", &node, "--slots 0");
    owner.troc("submit -- true").ok();
    wait_until("the rule holds the task back", || owner.troc("explain last").ok().contains("user_idle"));
    bench.write("show-session", "Class=user\nLockedHint=yes\n");
    wait_until("the task has run", || owner.count("succeeded") == 1);
    assert_eq!(finding()["state"], "ok");

    bench.write("show-seat", "");
    assert_eq!(finding()["state"], "problem");
}
