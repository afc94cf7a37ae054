//! Limiting and revoking invitations, and removing and banning machines.

use crate::harness::{Bench, Node, wait_until};
use crate::ports::listen_on_reserved_port;

fn peers(node: &Node) -> Vec<String> {
    node.column("peers", "name")
}

fn id_of(node: &Node) -> String {
    node.status()["id"].as_str().unwrap().into()
}

#[track_caller]
fn assert_token_is_refused(bench: &Bench, token: &str, reason: &str) {
    bench.node("refused").troc(&format!("node --listen 127.0.0.1:0 --join {token}")).fails(2, reason);
}

fn wait_until_excluded(node: &Node, reason: &str) {
    wait_until("the node knows that it is no member", || {
        node.status()["excluded"].as_str().is_some_and(|excluded| excluded.contains(reason))
    });
}

#[test]
fn a_token_admits_as_many_as_its_uses_even_across_a_restart() {
    let bench = Bench::new();
    let listen = listen_on_reserved_port();
    let mut first = bench.founder("first", &listen);
    let token = first.troc("grid invite --uses 2").ok();
    let mut members = ["one", "two"].map(|name| bench.node(name));
    members[0].start(&format!("--join {token}"));
    first.troc("node stop").ok();
    first.start(&listen);
    members[1].start(&format!("--join {token}"));
    assert_token_is_refused(&bench, &token, "as often as its --uses allows");

    assert_eq!(members[0].json("grid invitations"), serde_json::json!([]));
    let listed = members[0].troc("grid invitations --all").ok();
    assert!(listed.contains("used up") && listed.contains("2 of 2"), "{listed}");
    first.troc("grid invite --uses 0").fails(2, "--uses");
}

#[test]
fn any_node_revokes_a_token_by_its_id_and_names_whom_it_has_admitted() {
    let bench = Bench::new();
    let first = bench.founder("first", "");
    let second = bench.member("second", &first, "");
    let token = first.troc("grid invite --new-site --uses 5").ok();
    let mut partner = bench.node("partner");
    partner.start(&format!("--join {token}"));

    let invitations = second.json("grid invitations");
    let invitation =
        invitations.as_array().unwrap().iter().find(|listed| listed["new_site"] == true).unwrap();
    let revoke = format!("grid revoke {}", invitation["id"].as_str().unwrap());
    partner.troc(&revoke).fails(2, "invitation");
    partner.troc(&format!("grid revoke {token}")).fails(2, "site");
    assert!(second.troc(&revoke).ok().contains("partner"));
    assert_token_is_refused(&bench, &token, "has been revoked");
    assert_eq!(peers(&first), ["partner", "second"]);
}

#[test]
fn a_machine_that_joins_while_its_inviter_has_not_heard_of_the_revocation_is_shut_out() {
    let bench = Bench::new();
    let listen = listen_on_reserved_port();
    let mut first = bench.founder("first", &listen);
    let mut second = bench.member("second", &first, "");
    let token = first.troc("grid invite").ok();
    first.troc("node stop").ok();
    assert_eq!(second.json(&format!("grid revoke {token}"))["unreached"]["off"][0], "first");
    second.troc("node stop").ok();

    first.start(&listen);
    let mut late = bench.node("late");
    late.start(&format!("--join {token}"));
    second.start("");
    wait_until_excluded(&late, "revoked");
    wait_until("both have shut it out", || [peers(&first), peers(&second)] == [["second"], ["first"]]);
    assert_token_is_refused(&bench, &token, "has been revoked");
}

#[test]
fn removing_the_founder_keeps_those_it_invited_and_its_key_admits_nobody_else() {
    let bench = Bench::new();
    let mut founder = bench.founder("founder", "");
    let kept = bench.member("kept", &founder, "");
    let mut away = bench.member("away", &founder, "");
    let partner = bench.guest("partner", &founder, "--slots 1");
    let ids = [&kept, &away].map(id_of);
    wait_until("all know each other", || [&kept, &away].iter().all(|node| peers(node).len() == 3));
    away.troc("node stop").ok();
    founder.troc("node stop").ok();

    let listed = kept.troc("grid remove founder").ok();
    assert!(ids.iter().all(|id| listed.contains(id)) && listed.contains("partner"), "{listed}");
    away.start("--slots 0");
    wait_until("the node that was off has heard", || away.troc("peers --all").ok().contains("been removed"));

    // A thief starts the founder where it hears nothing of its removal, and has it admit another machine.
    let peers_file = founder.home.join("state/peers.json");
    let known_peers = std::fs::read(&peers_file).unwrap();
    std::fs::remove_file(&peers_file).unwrap();
    founder.start("");
    let mut smuggled = bench.member("smuggled", &founder, "");
    founder.kill();
    smuggled.kill();
    std::fs::write(smuggled.home.join("state/peers.json"), known_peers).unwrap();
    smuggled.start("");
    wait_until_excluded(&smuggled, "was not kept");
    assert_eq!([peers(&kept), peers(&away)], [["away", "partner"], ["kept", "partner"]]);

    let newcomer = bench.member("newcomer", &kept, "--slots 0");
    wait_until("the partner is still one", || peers(&newcomer).contains(&partner.name));
    kept.troc("grid remove kept").fails(2, "another");
    kept.troc("grid remove partner").fails(2, "partner");
}

#[test]
fn a_newcomer_that_has_met_no_member_yet_removes_the_founder_and_keeps_the_others() {
    let bench = Bench::new();
    let mut founder = bench.founder("founder", "");
    let mut earlier = bench.member("earlier", &founder, "");
    earlier.kill();
    let mut newcomer = bench.node("newcomer");
    newcomer.troc(&format!("grid join {}", founder.troc("grid invite").ok())).ok();
    let founder_key = id_of(&founder);
    founder.kill();

    newcomer.start("");
    let removal = newcomer.json(&format!("grid remove {founder_key}"));
    let kept = Vec::from_iter(removal["kept"].as_array().unwrap().iter().map(|machine| &machine["name"]));
    assert_eq!(kept, ["earlier", "newcomer"]);
}

#[test]
fn removing_the_founder_keeps_a_machine_that_has_been_off_since_before_there_were_records() {
    let bench = Bench::new();
    let founder = bench.founder("founder", "");
    let same_address = listen_on_reserved_port();
    let mut upgraded = bench.member("upgraded", &founder, &same_address);
    let mut away = bench.member("away", &founder, "");
    let [founder_key, away_id] = [&founder, &away].map(id_of);
    wait_until("all know each other", || [&upgraded, &away].iter().all(|node| peers(node).len() == 2));
    for node in [&away, &upgraded, &founder] {
        node.troc("node stop").ok();
    }
    // Version 0.1.0 leaves a home without these.
    std::fs::remove_file(upgraded.home.join("state/seen-peers.json")).unwrap();
    let file = upgraded.home.join("state/credentials.json");
    let mut credentials: serde_json::Value = serde_json::from_slice(&std::fs::read(&file).unwrap()).unwrap();
    credentials.as_object_mut().unwrap().remove("records").unwrap();
    std::fs::write(file, credentials.to_string()).unwrap();

    upgraded.start(&same_address);

    let removal = upgraded.json(&format!("grid remove {founder_key}"));
    assert_eq!(removal["unidentified"], serde_json::json!([away_id]));
    away.start("");
    wait_until("the machine that was off is a member", || peers(&upgraded) == ["away"]);
}

#[test]
fn those_that_a_ban_had_cut_off_stay_out_once_their_inviter_is_removed() {
    let bench = Bench::new();
    let first = bench.founder("first", "");
    let witness = bench.member("witness", &first, "");
    let stolen = bench.member("stolen", &first, "");
    let _smuggled = bench.member("smuggled", &stolen, "");
    wait_until("all know each other", || [&first, &witness].iter().all(|node| peers(node).len() == 3));
    first.troc("grid ban stolen").ok();
    wait_until("the other node has heard", || peers(&witness) == ["first"]);
    assert_eq!(witness.column("peers --all", "name"), ["first", "smuggled", "stolen"]);

    assert_eq!(first.json("grid remove stolen")["kept"], serde_json::json!([]));
    first.troc("grid unban stolen").ok();
    assert!(first.troc("peers --all").ok().contains("was not kept"));
}

#[test]
fn a_removed_machine_says_so_and_comes_back_only_with_a_new_key() {
    let bench = Bench::new();
    let first = bench.founder("first", "");
    let mut old = bench.member("old", &first, "");
    first.troc("grid remove old").ok();
    wait_until_excluded(&old, "removed");
    assert!(old.troc("doctor").stdout.contains("troc node new-identity"));

    old.troc("grid leave").ok();
    let token = first.troc("grid invite").ok();
    old.troc(&format!("grid join {token}")).fails(2, "this machine's key has been removed");
    old.troc("node stop").ok();
    old.troc("node new-identity").ok();
    old.start(&format!("--join {token}"));
    assert_eq!(peers(&first), ["old"]);
}

#[test]
fn a_ban_names_all_that_it_cuts_off_asks_at_a_terminal_and_gives_every_node_one_view() {
    let bench = Bench::new();
    let founder = bench.founder("founder", "");
    let [left, right] = ["left", "right"].map(|name| bench.member(name, &founder, ""));
    let child = bench.member("child", &left, "");
    wait_until("all know each other", || [&left, &right, &child].iter().all(|node| peers(node).len() == 3));

    let at_terminal =
        |answer: &str| left.shell(&format!("echo {answer} | script -qec 'troc grid ban founder' /dev/null"));
    let declined = at_terminal("n").stdout;
    assert!(declined.contains("cuts off: founder, right") && declined.contains("[y/N]"), "{declined}");
    assert!(declined.contains("troc grid remove") && left.json("grid ban") == serde_json::json!([]));
    at_terminal("y").ok();

    for node in [&founder, &right] {
        wait_until_excluded(node, "banned");
    }
    let all = [&founder, &left, &right, &child];
    wait_until("all have one view", || {
        all.map(peers) == [vec![], vec!["child"], vec![], vec!["left"]]
            && all.iter().all(|node| node.json("grid ban") == left.json("grid ban"))
    });
    right.troc("grid ban left").fails(2, "");
    child.troc("grid unban founder").ok();
    wait_until("the site is whole again", || all.iter().all(|node| peers(node).len() == 3));
}

#[test]
fn a_node_that_has_gone_is_still_listed_after_a_restart_with_when_it_was_seen() {
    let bench = Bench::new();
    let mut first = bench.founder("first", "");
    let mut gone = bench.member("gone", &first, "");
    assert_eq!(first.column("peers --all", "name"), ["gone"]);
    let minute_before = bench.sh("date -u -d '1 minute ago' +%FT%TZ");
    gone.kill();
    wait_until("it is no longer live", || peers(&first).is_empty());
    first.troc("node stop").ok();
    first.start("");
    assert!(first.troc("jobs --site").stderr.contains("machines that are off: gone"));
    let listed = first.json("peers --all");
    assert_eq!(listed[0]["name"], "gone");
    assert!(listed[0]["gone"]["last_seen"].as_str().unwrap() > minute_before.trim(), "{listed}");
}
