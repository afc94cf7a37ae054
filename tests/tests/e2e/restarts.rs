//! What a node takes from its last start, and from the command that starts it.

use std::fs;

use serde_json::json;

use crate::harness::{Bench, Node, wait_until};

const DESK: &str = "--slots 1 --name desk --profile desktop --listen 127.0.0.1:0";

/// Starts a node in the background, and gives what the command said.
fn detach(node: &Node, flags: &str) -> String {
    let ran = node.troc(&format!("node --detach {flags}"));
    assert_eq!(ran.code, Some(0), "{}", ran.stderr);
    ran.stderr
}

fn restart(node: &Node, flags: &str) -> String {
    node.troc("node stop").ok();
    detach(node, flags)
}

/// The node's name, slots and profile.
fn limits(node: &Node) -> serde_json::Value {
    let settings = &node.json("config show")["node"];
    json!([settings["name"], settings["slots"], settings["profile"]])
}

#[test]
fn a_start_without_options_takes_those_of_the_last_start_but_never_its_token() {
    let bench = Bench::new();
    let founder = bench.founder("founder", "--slots 0");
    let node = bench.node("desk");
    let token = founder.troc("grid invite").ok();
    assert!(!detach(&node, &format!("{DESK} --join {token}")).contains("last start"));
    node.troc("grid leave").ok();

    let said = restart(&node, "");
    for option in ["--slots 1", "--name desk", "--profile desktop", "--forget-options"] {
        assert!(said.contains(option), "{said}");
    }
    assert_eq!(limits(&node), json!(["desk", 1, "desktop"]));
    assert_eq!(node.json("grid list"), json!([]));

    restart(&node, &format!("--join {token}"));
    assert_eq!(limits(&node), json!(["desk", 1, "desktop"]));
    assert_eq!(node.status()["grid"], "lab");
}

#[test]
fn the_last_options_hold_for_a_stopped_node_a_foreground_one_and_one_that_a_command_starts() {
    let bench = Bench::new();
    let node = bench.node("desk");
    detach(&node, DESK);
    node.troc("node stop").ok();
    assert_eq!(limits(&node), json!(["desk", 1, "desktop"]));

    let submitted = node.troc("submit -- true");
    assert!(submitted.stderr.contains("--profile desktop"), "{}", submitted.stderr);
    assert_eq!((&node.status()["on_demand"], limits(&node)), (&json!(true), json!(["desk", 1, "desktop"])));
    node.troc("node stop").ok();

    let _foreground = node.spawn("node");
    wait_until("the node is ready", || node.troc("node status").code == Some(0));
    assert_eq!(limits(&node), json!(["desk", 1, "desktop"]));
}

#[test]
fn a_start_with_options_says_which_it_drops_and_one_that_fails_drops_none() {
    let bench = Bench::new();
    let node = bench.node("desk");
    detach(&node, DESK);
    node.troc("node --detach --slots 5").fails(3, "already running");
    node.troc("node stop").ok();
    let taken = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    node.troc(&format!("node --detach --listen {}", taken.local_addr().unwrap())).fails(3, "cannot listen");

    let said = detach(&node, "--slots 3 --name desk");
    assert!(said.contains("dropped") && said.contains("--profile desktop"), "{said}");
    assert!(!said.contains("--slots") && !said.contains("--name"), "{said}");
    assert_eq!(limits(&node), json!(["desk", 3, "none"]));

    assert!(restart(&node, "--forget-options").contains("--slots 3"));
    assert!(!restart(&node, "").contains("last start"));
    assert_eq!(limits(&node), limits(&bench.node("fresh")));
}

#[test]
fn a_later_config_set_wins_whether_or_not_the_node_runs() {
    let bench = Bench::new();
    let node = bench.node("desk");
    bench.write("room.toml", "[node]\nslots = 2\n");
    detach(&node, &format!("{DESK} --config room.toml"));
    node.troc("config set node.slots 2").ok();
    node.troc("node stop").ok();
    node.troc("config set node.profile server").ok();
    let said = detach(&node, "");
    assert!(said.contains("room.toml") && !said.contains("--slots") && !said.contains("--profile"), "{said}");
    assert_eq!(limits(&node), json!(["desk", 2, "server"]));
}

#[test]
fn options_that_can_no_longer_be_read_are_not_dropped_in_silence() {
    let bench = Bench::new();
    let node = bench.node("desk");
    bench.write("room.toml", "");
    detach(&node, "--config room.toml");
    node.troc("node stop").ok();
    fs::remove_file(bench.path("room.toml")).unwrap();
    node.troc("run -- true").fails(2, "the last start had it as --config");
    fs::write(node.home.join("state/start-options.json"), "{").unwrap();
    node.troc("node --detach").fails(3, "start-options.json");
    detach(&node, "--forget-options");
    restart(&node, "");
}

#[test]
fn a_node_that_a_command_starts_keeps_only_what_a_node_needs() {
    let bench = Bench::new();
    let node = bench.node("fresh");
    // `cat` ends only once every process has closed the pipe, which the command has as descriptor 7.
    node.shell(
        "(umask 000; trap '' USR2 QUIT; ulimit -S -t 5000; echo typed |
          API_SECRET=hunter2 https_proxy=http://u:p@127.0.0.1:1 TZ=UTC PATH=.:$PATH troc submit -- true 7>&1) | cat",
    )
    .ok();
    let process = format!("/proc/{}", node.status()["pid"]);
    let read = |name: &str| fs::read_to_string(format!("{process}/{name}")).unwrap();
    let link = |name: &str| fs::read_link(format!("{process}/{name}")).unwrap().display().to_string();

    let environment = read("environ");
    let variables: Vec<&str> = environment.split('\0').collect();
    assert!(!environment.contains("hunter2") && !environment.contains("proxy"), "{variables:?}");
    assert!(variables.contains(&"TZ=UTC"), "{variables:?}");
    assert!(variables.iter().any(|variable| variable.starts_with("PATH=/")), "{variables:?}");
    assert_eq!([link("cwd"), link("fd/0"), link("fd/1")], ["/", "/dev/null", "/dev/null"]);
    let status = read("status");
    assert!(status.contains("Umask:\t0022"), "{status}");
    // Of the first 16 signals, Rust itself ignores the 13th, SIGPIPE.
    assert!(status.lines().any(|line| line.starts_with("SigIgn") && line.ends_with("1000")), "{status}");
    assert!(!read("limits").lines().any(|line| line.contains("cpu time") && line.contains(" 5000 ")));
}

#[test]
fn a_detached_node_keeps_its_variables_but_no_descriptor() {
    let bench = Bench::new();
    let node = bench.node("manager");
    node.shell("CLOUD_KEY=for-pools troc node --detach 7>&1 | cat").ok();
    assert!(
        fs::read_to_string(format!("/proc/{}/environ", node.status()["pid"])).unwrap().contains("for-pools")
    );
}

#[test]
fn what_a_crash_leaves_in_the_home_stops_no_command() {
    let bench = Bench::new();
    let mut node = bench.node("crashed");
    node.start("");
    node.kill();
    assert!(node.home.join("run/api.sock").exists());
    fs::write(node.home.join("state/machine.json"), "").unwrap();
    node.troc("node stop").fails(3, "no node is running");
    node.troc("node status").fails(3, "no node is running");
    assert_eq!(node.troc("run -- echo back").ok(), "back\n");
}
