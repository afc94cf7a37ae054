//! Nodes behind NAT, and the kinds of address that nodes have.

use serde_json::{Value, json};

use crate::harness::{Bench, MIB, Node, wait_until};
use crate::ports::reserved_port;
use crate::recovery::in_own_namespaces;

/// Keeps a connection's port if it can, so a hole can be punched.
pub(crate) const CONE: &str = "masquerade";
pub(crate) const SYMMETRIC: &str = "masquerade random";
pub(crate) const LISTEN: &str = "--listen 0.0.0.0:7400";

/// A switch that stands for the Internet. Machine `N` is 10.0.0.N on it, or 192.168.N.2 behind a
/// router that is.
pub(crate) struct Lab(pub(crate) Bench);

impl Lab {
    /// There is none in the run that only starts the test again in namespaces.
    pub(crate) fn new() -> Option<Self> {
        let bench = in_own_namespaces().then(Bench::new)?;
        bench.sh("mount -t tmpfs lab /run; ip link add switch up type bridge");
        Some(Self(bench))
    }

    fn inside(&self, namespace: &str, script: &str) -> String {
        self.0.sh(&format!("nsenter --net=/run/netns/{namespace} sh -e <<'END'\n{script}\nEND"))
    }

    fn plug(&self, namespace: &str, number: u8) {
        self.0.sh(&format!(
            "ip netns add {namespace}
            ip link add port{number} up master switch type veth peer name wan netns {namespace}"
        ));
        let addresses =
            format!("ip addr add 10.0.0.{number}/24 dev wan; ip addr add fd00::{number}/64 dev wan nodad");
        self.inside(namespace, &format!("ip link set lo up; ip link set wan up; {addresses}"));
    }

    /// Cuts a machine or its router off, so that nothing tells others that it has gone.
    pub(crate) fn unplug(&self, number: u8) {
        self.0.sh(&format!("ip link set port{number} nomaster"));
    }

    fn node(&self, name: &str) -> Node {
        let mut node = self.0.node(name);
        node.wrapper = vec!["nsenter".into(), format!("--net=/run/netns/{name}")];
        node
    }

    pub(crate) fn public(&self, name: &str, number: u8) -> Node {
        self.plug(name, number);
        self.node(name)
    }

    pub(crate) fn behind(&self, nat: &str, name: &str, number: u8) -> Node {
        let router = &format!("{name}-router");
        self.plug(router, number);
        self.0.sh(&format!(
            "ip netns add {name}; ip link add lan netns {router} type veth peer name lan netns {name}"
        ));
        self.inside(
            router,
            &format!(
                "ip addr add 192.168.{number}.1/24 dev lan; ip link set lan up
                echo 1 > /proc/sys/net/ipv4/ip_forward
                nft 'add table nat; add chain nat out {{ type nat hook postrouting priority 100; }}'
                nft add rule nat out oifname wan {nat}"
            ),
        );
        self.firewall(router);
        self.inside(
            name,
            &format!(
                "ip link set lo up; ip addr add 192.168.{number}.2/24 dev lan; ip link set lan up
                ip route add default via 192.168.{number}.1"
            ),
        );
        self.node(name)
    }

    /// Drops what nobody asked for, and counts attempts at the FTP and BitTorrent ports.
    fn firewall(&self, namespace: &str) {
        self.inside(
            namespace,
            "nft 'add table wall; add chain wall in { type filter hook input priority 0; policy drop; }'
            nft add rule wall in ct state established,related accept
            nft add rule wall in tcp dport 7401-7419 counter",
        );
    }

    fn assert_data_ports_untried(&self, firewall: &str) {
        let rules = self.inside(firewall, "nft list table wall");
        assert!(rules.contains("counter packets 0 "), "{rules}");
    }

    /// The reachable node, which runs no tasks.
    fn hub(&self, flags: &str) -> Node {
        let mut hub = self.public("hub", 1);
        hub.troc("grid create lab").ok();
        hub.start(&format!("{LISTEN} --slots 0 {flags}"));
        hub
    }

    fn bytes_into_hub(&self) -> usize {
        let links: Value = serde_json::from_str(&self.0.sh("ip -json -stats link show port1")).unwrap();
        links[0]["stats64"]["tx"]["bytes"].as_u64().unwrap() as usize
    }
}

fn join(mut node: Node, inviter: &Node, flags: &str) -> Node {
    node.start(&format!("{LISTEN} --join {} {flags}", inviter.troc("grid invite").ok()));
    node
}

fn wait_for_relay(node: &Node) {
    wait_until("it has a relay", || node.status()["relays"][0]["name"] == "hub");
}

pub(crate) fn peer(node: &Node, name: &str) -> Option<Value> {
    node.json("peers").as_array().unwrap().iter().find(|peer| peer["name"] == name).cloned()
}

/// Has another node turn an input into an output of the same size.
fn run_job(bench: &Bench, owner: &Node, supplier: &str, size: usize) {
    run_job_with("", bench, owner, supplier, size);
}

pub(crate) fn run_job_with(options: &str, bench: &Bench, owner: &Node, supplier: &str, size: usize) {
    let name = &owner.name;
    bench.random_file(name, size);
    let script = format!("(tail -c +2 {name}; head -c 1 {name}) >");
    owner.script(&format!("run {options} -i {name} -o {name}.out"), &format!("{script} {name}.out")).ok();
    bench.sh(&format!("{script} expected; cmp expected {name}.out"));
    assert_eq!(owner.results()[0]["node"], supplier);
}

/// Two nodes behind NATs work for each other. Gives the relay between them at the end.
fn trade(lab: &Lab, hub: &Node, nat: &str) -> Value {
    let mut a = join(lab.behind(nat, "a", 2), hub, "--slots 0");
    let mut b = join(lab.behind(nat, "b", 3), &a, "--slots 1");
    assert_eq!(hub.column("peers", "name"), ["a", "b"]);
    run_job(&lab.0, &a, "b", 50 * MIB);
    wait_until("the probe fails", || a.status()["reachability"] == "behind_nat");
    let status = a.troc("node status").ok();
    assert!(status.contains("behind NAT") && status.contains("hub at 10.0.0.1:7400"), "{status}");
    assert_eq!(hub.status()["reachability"], "reachable");

    for (node, slots) in [(&mut b, 0), (&mut a, 1)] {
        node.kill();
        node.start(&format!("{LISTEN} --slots {slots}"));
        wait_for_relay(node);
    }
    run_job(&lab.0, &b, "a", 50 * MIB);
    assert_eq!(hub.traffic("sent"), [0; 3]);
    ["a-router", "b-router"].into_iter().for_each(|router| lab.assert_data_ports_untried(router));
    let relay = peer(&a, "b").unwrap()["relay"].clone();
    assert_eq!(peer(&b, "a").unwrap()["relay"], relay);
    assert_eq!(a.troc("peers").ok().contains("relayed by hub"), relay == "hub");
    relay
}

#[test]
#[ignore = "needs user namespaces, iproute2 and nftables"]
fn nodes_behind_two_nats_punch_a_hole_and_work_for_each_other() {
    let Some(lab) = Lab::new() else { return };
    let hub = lab.hub("");
    assert_eq!(trade(&lab, &hub, CONE), Value::Null);
    assert!(lab.bytes_into_hub() < 50 * MIB, "{} bytes passed the relay", lab.bytes_into_hub());
    wait_until("the circuits are given back", || hub.status()["relaying"]["circuits"] == 0);
}

#[test]
#[ignore = "needs user namespaces, iproute2 and nftables"]
fn nodes_behind_nats_that_allow_no_hole_work_for_each_other_through_a_relay() {
    let Some(lab) = Lab::new() else { return };
    let hub = lab.hub("");
    assert_eq!(trade(&lab, &hub, SYMMETRIC), "hub");
    assert!(lab.bytes_into_hub() > 200 * MIB);
}

#[test]
#[ignore = "needs user namespaces, iproute2 and nftables"]
fn a_relay_keeps_to_its_limits_and_transfers_resume_when_it_cuts_them() {
    let Some(lab) = Lab::new() else { return };
    let hub = lab.hub("--set network.relay_max_bytes=1MiB --set network.relay_max_circuits=1");
    let a = join(lab.behind(SYMMETRIC, "a", 2), &hub, "--slots 0");
    let b = join(lab.behind(SYMMETRIC, "b", 3), &hub, "--slots 1");
    [&a, &b].into_iter().for_each(wait_for_relay);
    run_job(&lab.0, &a, "b", 6 * MIB);
    assert!(hub.status()["relaying"]["cut"].as_u64() >= Some(10), "{}", hub.status());

    assert_eq!(peer(&a, "b").unwrap()["relay"], "hub");
    let c = join(lab.behind(SYMMETRIC, "c", 4), &hub, "--slots 0");
    assert_eq!(c.column("peers", "name"), ["hub"]);
    let relaying = &hub.status()["relaying"];
    assert!(relaying["circuits"] == 1 && relaying["refused"].as_u64() >= Some(2), "{relaying}");
}

#[test]
#[ignore = "needs user namespaces, iproute2 and nftables"]
fn a_relay_passes_no_expired_token_ends_old_circuits_and_is_found_again_after_a_restart() {
    let Some(lab) = Lab::new() else { return };
    let mut hub = lab.hub("--set network.relay_max_time=10s");
    let a = join(lab.behind(SYMMETRIC, "a", 2), &hub, "");
    let (expired, stranger) = (a.troc("grid invite --expires 1ms").ok(), lab.public("stranger", 3));
    stranger.troc(&format!("node {LISTEN} --join {expired}")).fails(2, "expired");
    assert_eq!(hub.status()["relaying"]["circuits"], 0);

    let b = join(lab.behind(SYMMETRIC, "b", 4), &hub, "");
    wait_for_relay(&b);
    // The earlier node has not heard of the later one, and must look for it.
    let digest = lab.0.random_file("data", MIB);
    b.put("data");
    a.troc(&format!("data get {digest} -o copy")).ok();
    assert_eq!(peer(&b, "a").unwrap()["relay"], "hub");
    wait_until("its time is up", || hub.status()["relaying"]["cut"] != 0);

    hub.kill();
    wait_until("the relay is missed", || a.status()["relays"] == json!([]));
    hub.start(LISTEN);
    wait_for_relay(&a);
    hub.kill();
    hub.start(&format!("{LISTEN} --set network.relay=false"));
    wait_until("they meet again", || peer(&hub, "a").is_some());
    assert_eq!(a.status()["relays"], json!([]));
}

#[test]
#[ignore = "needs user namespaces, iproute2 and nftables"]
fn a_swarm_and_a_chain_of_receivers_pass_through_nodes_behind_nat() {
    let Some(lab) = Lab::new() else { return };
    let hub = lab.hub("--set transfer.max_upload_rate=2MiB");
    let machines = [lab.behind(CONE, "a", 2), lab.behind(SYMMETRIC, "b", 3), lab.behind(CONE, "c", 4)];
    let nodes = machines.map(|node| join(node, &hub, "--slots 1"));
    nodes.iter().for_each(wait_for_relay);
    // A swarm counts as BitTorrent, whatever carries it. A chain behind NAT counts as streams.
    for (share, protocol) in [("heuristic", 1), ("ftp", 2)] {
        hub.troc(&format!("config set transfer.share {share}")).ok();
        let digest = lab.0.random_file(share, 8 * MIB);
        assert_eq!(hub.put(share), digest);
        let fetches =
            nodes.each_ref().map(|node| node.spawn(&format!("data get {digest} -o {share}-{}", node.name)));
        for (mut fetch, node) in fetches.into_iter().zip(&nodes) {
            assert_eq!((fetch.code(), &lab.0.digest(&format!("{share}-{}", node.name))), (Some(0), &digest));
            lab.assert_data_ports_untried(&format!("{}-router", node.name));
        }
        let passed_on: usize = nodes.iter().map(|node| node.traffic("sent")[protocol]).sum();
        assert!(passed_on >= 8 * MIB, "{share}: {passed_on}");
    }
}

#[test]
#[ignore = "needs user namespaces, iproute2 and nftables"]
fn a_hidden_node_needs_no_relay_for_a_neighbour_or_for_a_reachable_node() {
    let Some(lab) = Lab::new() else { return };
    let hub = lab.hub("");
    let a = join(lab.behind(SYMMETRIC, "a", 2), &hub, "");
    let mut neighbour = lab.0.node("neighbour");
    neighbour.wrapper = a.wrapper.clone();
    neighbour.start(&format!("--listen 0.0.0.0:7500 --join {}", a.troc("grid invite").ok()));
    wait_for_relay(&neighbour);
    let digest = lab.0.random_file("data", MIB);
    a.put("data");
    neighbour.troc(&format!("data get {digest} -o copy")).ok();
    assert_eq!(neighbour.traffic("received"), [MIB, 0, 0]);

    let open = join(lab.public("open", 3), &hub, "--set network.relay=false");
    wait_until("it is dialed back", || peer(&open, "a").is_some_and(|a| a["relay"].is_null()));
}

#[test]
#[ignore = "needs user namespaces, iproute2 and nftables"]
fn a_probe_finds_a_forwarded_port_and_a_firewall() {
    let Some(lab) = Lab::new() else { return };
    let (hub, forwarded, walled) = (lab.hub(""), lab.behind(CONE, "forwarded", 2), lab.public("walled", 3));
    lab.inside(
        "forwarded-router",
        "nft 'add chain nat in { type nat hook prerouting priority -100; }'
        nft add rule nat in iifname wan tcp dport 7400-7419 dnat to 192.168.2.2",
    );
    lab.firewall("walled");
    let (forwarded, walled) = (join(forwarded, &hub, ""), join(walled, &hub, ""));
    wait_until("the port is found", || {
        let status = forwarded.status();
        status["reachability"] == "reachable" && status["relays"] == json!([])
    });
    assert_eq!(forwarded.status()["addresses"][0], "10.0.0.2:7400");
    wait_until("it has a relay", || walled.status()["relays"] != json!([]));
    assert_eq!(walled.status()["reachability"], "behind_nat");

    let digest = lab.0.random_file("data", MIB);
    forwarded.put("data");
    walled.troc(&format!("data get {digest} -o copy")).ok();
    assert_eq!(walled.traffic("received"), [MIB, 0, 0]);
}

#[test]
#[ignore = "needs user namespaces and iproute2"]
fn names_and_both_ip_versions_work_with_no_resolv_conf() {
    let Some(lab) = Lab::new() else { return };
    let (mut hub, mut six, four) = (lab.public("hub", 1), lab.public("six", 2), lab.public("four", 3));
    lab.0.sh("mount -t tmpfs empty /etc; echo 'hosts: files' > /etc/nsswitch.conf
        printf '%s\\n' 'fd00::1 six.hub.test' '10.0.0.1 four.hub.test' 'fd00::2 six.test' > /etc/hosts");
    lab.inside("six", "ip addr del 10.0.0.2/24 dev wan");
    lab.inside("four", "ip addr del fd00::3/64 dev wan");
    hub.troc("grid create lab").ok();
    hub.start("--listen [::]:7400 --set network.advertise=six.hub.test:7400,four.hub.test:7400");
    six.start(&format!("--listen six.test:7400 --join {}", hub.troc("grid invite").ok()));
    let digest = lab.0.random_file("data", MIB);
    hub.put("data");
    for (node, address) in [(six, "[fd00::1]:7400"), (join(four, &hub, ""), "10.0.0.1:7400")] {
        assert_eq!(peer(&node, "hub").unwrap()["address"], address);
        node.troc(&format!("data get {digest} -o {}", node.name)).ok();
        assert_eq!(node.traffic("received"), [MIB, 0, 0]);
    }
}

#[test]
#[ignore = "needs user namespaces and iproute2"]
fn mdns_is_off_by_default_and_finds_only_members() {
    const MDNS: &str = "--set network.mdns=true";
    let Some(lab) = Lab::new() else { return };
    let mut hub = lab.hub("");
    let (mut member, mut stranger) = (join(lab.public("member", 2), &hub, ""), lab.public("stranger", 3));
    stranger.troc("grid create lab").ok();
    stranger.start(&format!("{LISTEN} {MDNS}"));
    let uses_mdns = |name| lab.inside(name, "ss -uln").contains(":5353");
    wait_until("the stranger listens", || uses_mdns("stranger"));
    assert!(!uses_mdns("hub"));

    // On new ports, neither knows where the other is.
    hub.kill();
    member.kill();
    hub.start(&format!("--listen 0.0.0.0:7500 {MDNS}"));
    member.start("--listen 0.0.0.0:7600");
    assert_eq!(member.json("peers"), json!([]));
    member.kill();
    member.start(&format!("--listen 0.0.0.0:7600 {MDNS}"));
    wait_until("they meet", || hub.column("peers", "name") == ["member"]);
    assert_eq!((member.column("peers", "name"), stranger.json("peers")), (vec!["hub".into()], json!([])));

    stranger.kill();
    stranger.start(MDNS);
    assert!(!uses_mdns("stranger"), "a node on loopback uses mDNS");
}

#[test]
#[ignore = "needs user namespaces and iproute2"]
fn a_job_runs_over_ipv6_and_its_input_goes_by_ftp() {
    let Some(Lab(bench)) = Lab::new() else { return };
    let (owner, supplier) = bench.pair("--listen [::1]:0", "--listen [::1]:0");
    run_job(&bench, &owner, "supplier", MIB);
    assert_eq!(supplier.traffic("received"), [MIB, 0, 0]);
    assert_eq!(peer(&supplier, "owner").unwrap()["address"], owner.status()["listen"]);
}

#[test]
fn an_advertised_name_goes_into_tokens_and_saved_contacts() {
    let bench = Bench::new();
    let address = format!("localhost:{}", reserved_port());
    let flags = format!("--listen {address} --set network.advertise={address}");
    let (mut owner, mut supplier) = bench.pair(&flags, "");
    assert_eq!(owner.status()["addresses"], json!([address]));
    let saved = || std::fs::read_to_string(supplier.home.join("state/peers.json")).unwrap();
    assert_eq!(serde_json::from_str::<Value>(&saved()).unwrap()[0]["addresses"], json!([address]));
    supplier.kill();
    supplier.start("");
    assert_eq!(supplier.column("peers", "name"), ["owner"]);
    run_job(&bench, &owner, "supplier", MIB);
    assert_eq!(supplier.traffic("received"), [MIB, 0, 0]);

    let token = owner.troc("grid invite").ok();
    owner.kill();
    supplier.kill();
    let late = bench.node("late").troc(&format!("node --listen 127.0.0.1:0 --join {token}"));
    late.fails(3, &format!("cannot reach any node that the token names ({address}, "));
}

#[test]
fn wrong_network_settings_are_refused_with_the_cause() {
    let bench = Bench::new();
    for (setting, message) in [
        ("advertise=example.org", "is not an address"),
        ("advertise=0.0.0.0:7400", "nobody can dial 0.0.0.0:7400"),
        ("relay_max_circuits=0", "network.relay turns relaying off"),
        ("relay_max_bytes=0", "at least 1 MiB"),
        ("relay_max_time=1s", "from 10 seconds"),
    ] {
        bench
            .node("node")
            .troc(&format!("node --listen 127.0.0.1:0 --set network.{setting}"))
            .fails(2, message);
    }
}
