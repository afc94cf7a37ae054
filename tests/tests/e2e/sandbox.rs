//! What a node lets whose tasks see and do, and `troc doctor`.

use std::net::TcpListener;

use crate::harness::{Bench, Node, wait_until};

fn findings(ran: &str) -> Vec<String> {
    let findings: serde_json::Value = serde_json::from_str(ran).unwrap();
    let line =
        |finding: &serde_json::Value| format!("{} {}", finding["check"], finding["state"]).replace('"', "");
    findings.as_array().unwrap().iter().map(line).collect()
}

fn reads(node: &Node, flags: &str, path: &str) -> bool {
    node.troc(&format!("run {flags} -- test -r {path}")).code == Some(0)
}

#[test]
#[ignore = "needs user namespaces"]
fn only_a_task_that_was_submitted_on_its_own_node_sees_the_hosts_files() {
    let bench = Bench::new();
    bench.write("secret", "");
    let secret = bench.path("secret").display().to_string();
    let (desk, worker) = bench.pair("", "--slots 1");
    let guest = bench.guest("guest", &desk, "--slots 0");
    assert!(reads(&worker, "", &secret));
    assert!(!reads(&worker, "", &worker.home.join("state/credentials.json").display().to_string()));
    assert!(
        !reads(&desk, "", &secret)
            && !reads(&desk, "--owner supplier", &secret)
            && !reads(&guest, "", &secret)
    );
}

#[test]
#[ignore = "needs user namespaces"]
fn a_job_runs_only_where_what_it_uses_is_exposed_and_names_the_nodes_left_out() {
    let bench = Bench::new();
    bench.write("env/tool", "#!/bin/sh\nsleep 0.2; echo $TROC_NODE");
    bench.sh("chmod -R a+rx env");
    let env = bench.path("env").display().to_string();
    let (owner, _bare) = bench.pair("", "--slots 1");
    let _equipped = bench.member("equipped", &owner, &format!("--slots 1 --set sandbox.expose={env}"));
    let warning = format!("supplier is left out: it lacks {env}, or does not list that in sandbox.expose");
    let ran = owner.troc(&format!("run --use env --range 1-4 -- {env}/tool"));
    assert_eq!(ran.fails(0, &warning), "equipped\n".repeat(4));
    assert!(owner.results().iter().all(|result| result["attempt"] == 1));
    owner.troc("run -- no-such-program").fails(1, "sandbox.expose");
}

#[test]
#[ignore = "needs user namespaces and curl"]
fn a_task_has_the_network_only_if_its_job_asks_and_its_node_allows() {
    let bench = Bench::new();
    let (owner, supplier) = bench.pair("", "--slots 1");
    let digest = bench.random_file("data", 10);
    owner.put("data");
    let url = owner.troc(&format!("data export {digest} --ftp-url")).ok();
    let script = format!("curl --silent --noproxy '*' {} | sha256sum", url.trim());
    owner.script("submit --name asks --network", &script).ok();
    wait_until("it says why", || {
        owner.troc("explain asks").ok().contains("supplier: it does not allow --network")
    });
    supplier.troc("config set sandbox.network true").ok();
    assert!(owner.troc("results asks").ok().starts_with(&digest));
    assert!(!owner.script("run", &script).ok().starts_with(&digest));
}

#[test]
#[ignore = "needs user namespaces and Python"]
fn a_task_over_a_limit_fails_alone_with_the_reason() {
    let bench = Bench::new();
    let (owner, _supplier) = bench.pair("", "--slots 2");
    let hog = "import sys, time; b = b'x' * (int(sys.argv[1]) << 20); time.sleep(1); print('kept')";
    let ran = owner.troc_with("run --memory 64MiB --", &["python3", "-c", hog, ":::", "1", "512"]);
    assert_eq!(ran.fails(1, "--memory"), "kept\n");
    owner.script("run --disk 1MiB", "head -c 20000000 /dev/zero > big; sleep 5").fails(1, "--disk");
    owner.script("run --time 200ms", "setsid sleep 999 & wait").fails(1, "--time");
}

#[test]
#[ignore = "needs user namespaces, in which to deny them"]
fn where_namespaces_are_denied_a_node_says_why_and_runs_no_guest() {
    let bench = Bench::new();
    let desk = bench.founder("desk", "--slots 0");
    let (guest, mut denied) = (bench.guest("guest", &desk, "--slots 0"), bench.node("denied"));
    let deny = "for kind in user mnt; do echo 0 > /proc/sys/user/max_${kind}_namespaces; done; exec \"$@\"";
    denied.wrapper = ["unshare", "--map-root-user", "sh", "-ec", deny, "sh"].map(String::from).into();
    assert!(denied.troc("doctor").fails(1, "").contains("max_user_namespaces"));

    denied.start(&format!("--slots 1 --join {}", desk.troc("grid invite").ok()));
    guest.troc("submit -- true").ok();
    assert_eq!(desk.script("run", "echo $TROC_NODE").ok(), "denied\n");
    wait_until("it says why", || guest.troc("explain last").ok().contains("denied: it takes no guests"));
    assert!(findings(&denied.troc("doctor --json").fails(1, "")).contains(&"sandbox problem".into()));
}

#[test]
fn the_doctor_finds_a_port_in_use_a_full_disk_and_wrong_settings() {
    let bench = Bench::new();
    let (node, taken) = (bench.node("node"), TcpListener::bind("127.0.0.1:0").unwrap());
    node.troc("config set sandbox.mode none").ok();
    node.troc("config set cache.max_bytes 1MiB").ok();
    assert_eq!(
        findings(&node.troc("doctor --json").ok()),
        ["node ok", "ports ok", "sandbox warning", "disk ok", "home ok"]
    );
    node.troc(&format!("config set node.listen {}", taken.local_addr().unwrap())).ok();
    node.troc("config set node.min_free_disk 1000TiB").ok();
    let found = findings(&node.troc("doctor --json").fails(1, ""));
    assert_eq!(found, ["node ok", "ports problem", "sandbox warning", "disk problem", "home ok"]);
    std::fs::write(node.home.join("config.toml"), "slots = 2").unwrap();
    assert!(node.troc("doctor").fails(1, "").contains("did you mean `node.slots`?"));
}
