//! Grids and tokens that outlive the nodes that made them.

use serde_json::json;

use crate::harness::{Bench, MIB, Node, wait_until};
use crate::nat::{CONE, LISTEN, Lab, SYMMETRIC, peer, run_job_with};
use crate::public::public_founder;

const NAME: &str = "grid.test";

fn found_commons(lab: &Lab, flags: &str) -> Node {
    let mut founder = lab.public("founder", 1);
    founder.troc("grid create commons --public").ok();
    founder.start(&format!("{LISTEN} --slots 0 {flags}"));
    founder
}

fn joined(mut node: Node, token: &str, slots: u32) -> Node {
    node.start(&format!("{LISTEN} --join {token} --slots {slots}"));
    node
}

fn wait_for_relays(node: &Node, expected: &[&str]) {
    wait_until(&format!("{} has the relays {expected:?}", node.name), || {
        let status = node.status();
        let mut names =
            Vec::from_iter(status["relays"].as_array().unwrap().iter().map(|relay| relay["name"].as_str()));
        names.sort();
        names == Vec::from_iter(expected.iter().copied().map(Some))
    });
}

/// Runs a job whose tasks are long enough to need every one of these nodes.
fn assert_runs_on(owner: &Node, suppliers: &[&str]) {
    owner.script("submit --grid commons --range 1-1000", "sleep 0.3").ok();
    wait_until("every node has given a result", || {
        let tasks = owner.troc("tasks last").ok();
        suppliers.iter().all(|name| tasks.lines().any(|row| row.contains("succeeded") && row.contains(name)))
    });
    owner.troc("cancel last").ok();
}

#[test]
#[ignore = "needs user namespaces, iproute2 and nftables"]
fn a_job_and_the_published_token_outlast_the_founder_behind_nats_of_both_kinds() {
    let Some(lab) = Lab::new() else { return };
    let mut founder = found_commons(&lab, "");
    let first_token = founder.troc("grid invite --new-site").ok();
    let owner = joined(lab.behind(CONE, "owner", 2), &first_token, 0);
    let cone = joined(lab.behind(CONE, "cone", 3), &first_token, 1);
    let symmetric = joined(lab.behind(SYMMETRIC, "symmetric", 4), &first_token, 1);
    let hidden = [&owner, &cone, &symmetric];
    hidden.iter().for_each(|node| wait_for_relays(node, &["founder"]));
    assert!(peer(&founder, "cone").unwrap()["address"].as_str().unwrap().starts_with("10.0.0.3:"));
    assert_eq!(peer(&owner, "symmetric").unwrap()["address"], "10.0.0.1:7400");
    founder.troc("grid invite --new-site").fails(0, "works only while this node runs");

    let _later = joined(lab.public("later", 5), &first_token, 0);
    hidden.iter().for_each(|node| wait_for_relays(node, &["founder", "later"]));
    let published = founder.troc("grid invite --new-site").ok();
    owner.script("submit --grid commons --range 1-16", "sleep 1").ok();
    wait_until("the job is under way", || owner.count("succeeded") > 0);
    lab.unplug(1);
    founder.kill();
    owner.troc("wait last").ok();

    let newcomer = joined(lab.behind(SYMMETRIC, "newcomer", 6), &published, 0);
    assert_runs_on(&newcomer, &["cone", "symmetric"]);
    hidden.iter().for_each(|node| wait_for_relays(node, &["later"]));
}

#[test]
#[ignore = "needs user namespaces, iproute2 and nftables"]
fn a_dns_name_leads_newcomers_and_returning_members_to_a_grid_with_none_of_its_first_members() {
    let Some(lab) = Lab::new() else { return };
    let point_name_at = |numbers: &[u8]| {
        lab.0.write(
            "hosts",
            String::from_iter(numbers.iter().map(|number| format!("10.0.0.{number} {NAME}\n"))),
        );
    };
    point_name_at(&[1]);
    lab.0.sh("mount --bind hosts /etc/hosts");
    let mut founder = found_commons(&lab, "");
    let published = founder.troc(&format!("grid invite --new-site --address {NAME}")).ok();
    let mut old = joined(lab.behind(CONE, "old", 2), &published, 1);
    let mut sleeper = joined(lab.behind(SYMMETRIC, "sleeper", 3), &published, 1);
    sleeper.kill();

    let _heir = joined(lab.public("heir", 4), &published, 0);
    wait_for_relays(&old, &["founder", "heir"]);
    founder.kill();
    // One of the name's addresses is still that of the dead founder.
    point_name_at(&[1, 4]);
    let _cone = joined(lab.behind(CONE, "cone", 5), &published, 1);
    let _symmetric = joined(lab.behind(SYMMETRIC, "symmetric", 6), &published, 1);
    old.kill();

    let newcomer = joined(lab.behind(CONE, "newcomer", 7), &published, 0);
    assert_runs_on(&newcomer, &["cone", "symmetric"]);
    sleeper.start(LISTEN);
    wait_for_relays(&sleeper, &["heir"]);
}

#[test]
#[ignore = "needs user namespaces, iproute2 and nftables"]
fn a_node_that_nobody_could_reach_warns_of_its_token_and_its_doctor_names_the_true_cause() {
    let Some(lab) = Lab::new() else { return };
    let mut alone = lab.behind(CONE, "alone", 2);
    alone.troc("grid create commons --public").ok();
    alone.start(LISTEN);
    alone.troc("grid invite --new-site").fails(0, "only private addresses (192.168.2.2:7400");
    lab.0.write("hosts", format!("10.0.0.2 {NAME}\n"));
    lab.0.sh("mount --bind hosts /etc/hosts");
    alone
        .troc("grid invite --new-site --address typo.test")
        .fails(0, "typo.test:7400, which does not resolve");
    assert_eq!(alone.troc(&format!("grid invite --new-site --address {NAME}")).stderr, "");
    alone.troc("grid invite --new-site --expires 1h").fails(0, "--expires has no effect");
    assert_eq!(alone.troc("grid invite").stderr, "");

    let mut founder = found_commons(&lab, "--set network.relay=false");
    let hidden = joined(lab.behind(CONE, "hidden", 3), &founder.troc("grid invite --new-site").ok(), 0);
    wait_until("the probe fails", || hidden.status()["reachability"] == "behind_nat");
    hidden.troc("grid invite").fails(0, "behind a NAT or firewall and has no relay");
    assert_eq!(hidden.troc("grid invite --new-site").stderr, "", "the token names the founder");
    assert!(hidden.troc("doctor").stdout.contains("founder has network.relay off"));

    founder.kill();
    let advice = hidden.troc("doctor").stdout;
    assert!(advice.contains("keeps looking") && !advice.contains("network.relay"), "{advice}");
    hidden.troc("grid invite --new-site").fails(0, "behind a NAT or firewall and has no relay");
}

#[test]
#[ignore = "needs user namespaces, iproute2 and nftables"]
fn relayed_bytes_are_counted_and_keep_to_the_rate_limits_and_to_max_bytes() {
    let Some(lab) = Lab::new() else { return };
    let founder = found_commons(&lab, "");
    let token = founder.troc("grid invite --new-site").ok();
    let owner = joined(lab.behind(SYMMETRIC, "owner", 2), &token, 0);
    let supplier = joined(lab.behind(SYMMETRIC, "supplier", 3), &token, 1);
    [&owner, &supplier].iter().for_each(|node| wait_for_relays(node, &["founder"]));
    let relayed = || founder.status()["relaying"]["bytes"].as_u64().unwrap() as usize;
    for limit in ["transfer.max_upload_rate", "transfer.max_download_rate"] {
        founder.troc(&format!("config set {limit} 1MiB")).ok();
        let (before, began) = (relayed(), std::time::Instant::now());
        run_job_with("--grid commons --overwrite", &lab.0, &owner, "supplier", 2 * MIB + limit.len());
        // A busy machine can only make this slower.
        assert!(began.elapsed().as_secs_f64() > 3.9 && relayed() > before + 4 * MIB, "{limit}");
        founder.troc(&format!("config unset {limit}")).ok();
    }
    assert!(founder.troc("node status").ok().contains("MiB passed on"));

    founder.troc("config set public.max_bytes 4MiB").ok();
    let before = relayed();
    lab.0.random_file("large", 20 * MIB);
    owner.troc("submit --grid commons -i large -- true").ok();
    wait_until("most of the allowance is used", || relayed() > before + 3 * MIB);
    wait_until("the owner misses the supplier", || !owner.troc("explain last").ok().contains("at work"));
    assert!(relayed() < before + 4 * MIB && owner.count("succeeded") == 0);
    let explained = owner.troc("explain last").ok();
    assert!(explained.contains("used up its public.max_bytes at the relay founder"), "{explained}");
}

#[test]
fn a_public_token_admits_to_its_own_grid_only_whoever_answers_at_its_address() {
    let bench = Bench::new();
    let other_grid = bench.founder("other", "");
    let mut founder = public_founder(&bench, "");
    let address = other_grid.status()["listen"].as_str().unwrap().replace("127.0.0.1", "localhost");
    founder.troc("grid invite --new-site").fails(0, "works only on this machine");
    founder.troc("grid invite --new-site --address 0.0.0.0").fails(2, "nobody can dial 0.0.0.0:7400");
    founder.troc("grid invite --new-site --address [::]").fails(2, "nobody can dial [::]:7400");
    other_grid.troc("grid invite --new-site --address a.test").fails(2, "only the token of a public grid");
    let token = founder.troc(&format!("grid invite --new-site --address {address}")).ok();
    founder.kill();
    let newcomer = bench.node("newcomer");
    newcomer.troc(&format!("node --listen 127.0.0.1:0 --join {token}")).fails(2, "did not issue this token");
    assert_eq!(newcomer.json("grid list"), json!([]));
}

#[test]
fn a_private_token_works_through_a_machine_that_joined_through_its_inviter_on_the_same_terms() {
    let bench = Bench::new();
    let (mut inviter, stand_in) = bench.pair("", "");
    let tokens = ["", "--new-site", "--uses 1", "--expires 1ms", ""];
    let [machine, site, limited, expired, revoked] =
        tokens.map(|terms| inviter.troc(&format!("grid invite {terms}")).ok());
    inviter.troc(&format!("grid revoke {revoked}")).ok();
    inviter.kill();

    let refused =
        |token: &str| bench.node("refused").troc(&format!("node --listen 127.0.0.1:0 --join {token}"));
    refused(&limited).fails(3, "cannot reach any node that the token names");
    refused(&expired).fails(2, "expired");
    refused(&revoked).fails(2, "revoked");
    let _admitted = [("machine", &machine), ("site", &site)].map(|(name, token)| {
        let mut node = bench.node(name);
        node.start(&format!("--join {token}"));
        node
    });
    wait_until("they have greeted it", || stand_in.column("peers", "name") == ["machine", "site"]);
    assert_eq!(stand_in.column("peers", "site"), ["lab", "site"]);
    let invitations = stand_in.json("grid invitations");
    let admitted =
        invitations.as_array().unwrap().iter().flat_map(|listed| listed["admitted"].as_array().unwrap());
    assert_eq!(admitted.count(), 3, "{invitations}");

    // The ban spares the branch of the machine that issues it, but not those that the inviter's tokens let in there.
    stand_in.troc("grid ban owner --yes").ok();
    assert_eq!(stand_in.json("peers"), json!([]));
    refused(&machine).fails(2, "no longer a member");
}
