//! `up` and `lab`.

use std::process::Command;

use rustix::process::Signal;

use crate::terminal::{Terminal, eventually, troc};

#[test]
#[ignore = "needs the troc binary"]
fn up_gives_a_grid_that_runs_a_job_and_stops_cleanly() {
    for signal in [Signal::INT, Signal::TERM] {
        let terminal = Terminal::new();
        let (up, export) = terminal.start("up --nodes 3", &[]);
        assert_eq!(terminal.nodes(), 3);
        let script = format!("{export}; \"$0\" run -k -- echo ::: a b c && \"$0\" peers --json");
        let output = Command::new("sh").args(["-c", &script]).arg(troc()).output().unwrap();
        let peers = output.stdout.strip_prefix(b"a\nb\nc\n").unwrap_or_else(|| panic!("{output:?}"));
        assert_eq!(serde_json::from_slice::<Vec<serde_json::Value>>(peers).unwrap().len(), 2);
        assert!(up.stop(signal).success());
        assert!(terminal.is_clean());
    }
}

#[test]
#[ignore = "needs the troc binary"]
fn the_nodes_end_when_up_is_killed() {
    let terminal = Terminal::new();
    let (up, _) = terminal.start("up --nodes 2", &[]);
    assert_eq!(terminal.nodes(), 2);
    up.stop(Signal::KILL);
    eventually("the nodes end", || terminal.nodes() == 0);
}

#[test]
#[ignore = "needs the troc binary and network namespaces"]
fn a_lab_is_shaped_and_closed_and_gives_the_commands_status() {
    let terminal = Terminal::new();
    let script = "ip route; ip -6 route; tc qdisc show dev eth0; nsenter -t 1 -n tc qdisc show dev port0; \
                  troc run -- sh -c 'echo $TROC_NODE'; exit 7";
    let ended = terminal.run("lab --nodes 2 --first-slots 0 --rate 25mbit -- sh -c", &[script]);
    assert_eq!(ended.code, Some(7), "{}", ended.stderr);
    let [route, uplink, downlink, node] = ended.stdout.lines().collect::<Vec<_>>()[..] else {
        panic!("{}", ended.stdout);
    };
    assert!(route.starts_with("10.77.0.0/24 dev eth0"), "{route}");
    for link in [uplink, downlink] {
        assert!(link.contains("tbf") && link.contains("rate 25Mbit"), "{link}");
    }
    assert_eq!(node, "n1");
    assert!(terminal.is_clean());
}

#[test]
#[ignore = "needs the troc binary, network namespaces, tap devices and curl"]
fn a_topology_gives_each_direction_its_rate_and_a_site_its_delay() {
    let terminal = Terminal::new();
    let topology = tempfile::NamedTempFile::new().unwrap();
    let text = "nodes = [{ up = '10mbit', down = '30mbit' }, { site = 'far' }]\nsites.far = { rate = '20mbit', delay = '50ms' }";
    std::fs::write(&topology, text).unwrap();
    let script = "tc qdisc show dev eth0; for device in port0 trunk0; do nsenter -t 1 -n tc qdisc show dev $device; done; \
                  curl --silent --noproxy '*' --write-out '%{time_connect}\\n' ftp://10.77.0.2:7401/; \
                  troc run -- sh -c 'echo $TROC_NODE'";
    let line = format!("lab --topology {} --first-slots 0 -- sh -c", topology.path().display());
    let stdout = terminal.run(&line, &[script]).success();
    let [uplink, downlink, site_link, connect_seconds, node] = stdout.lines().collect::<Vec<_>>()[..] else {
        panic!("{stdout}")
    };
    assert!(
        uplink.contains("rate 10Mbit")
            && downlink.contains("rate 30Mbit")
            && site_link.contains("rate 20Mbit"),
        "{stdout}"
    );
    // A slow machine only adds to the round trip.
    assert!(connect_seconds.parse::<f64>().unwrap() >= 0.1 && node == "n1", "{stdout}");
    assert!(terminal.is_clean());
}

#[test]
#[ignore = "needs the troc binary and network namespaces"]
fn a_lab_leaves_nothing_behind_however_it_is_stopped() {
    for signal in [Signal::INT, Signal::TERM, Signal::KILL] {
        let terminal = Terminal::new();
        let (lab, _) = terminal.start("lab --nodes 2 -- sh -c", &["echo inside; sleep 600"]);
        assert_eq!(terminal.nodes(), 2);
        assert!(!lab.stop(signal).success());
        eventually("the lab is gone", || terminal.is_clean());
    }
}
