//! Grids with strangers, with nodes that decline, with released nodes, and with crowds.

use super::{Scenario, run, simulate};

#[test]
fn tasks_run_only_on_the_nodes_that_do_not_decline_them() {
    let summary = run("nodes = [
            { site = 'a', slots = 0 },
            { site = 'weak', slots = 1, allows_network = true, paths = ['/data'], full_sandbox = false },
            { site = 'offline', slots = 1, paths = ['/data'] },
            { site = 'bare', slots = 1, allows_network = true },
            { site = 'willing', slots = 1, allows_network = true, paths = ['/data'] },
        ]
        jobs = [{ site = 'a', tasks = 10, time = '1s', network = true, uses = ['/data'] }]");
    assert!(summary.succeeded == 10 && summary.declined >= 3, "{summary}");
    assert_eq!(summary.sites["willing"].lent.round(), 10.0, "{summary}");
}

#[test]
fn a_stranger_runs_only_the_jobs_that_name_the_public_grid() {
    let stranger_runs = |job: &str| {
        let text = format!(
            "nodes = [{{ site = 'a', slots = 1 }}, {{ site = 'b', slots = 1, stranger = true }}]
            jobs = [{{ site = 'a', tasks = 2, time = '1m', {job} }}]"
        );
        run(&text).stranger_runs
    };
    assert_eq!(["", "grid = 'private'", "grid = 'public'"].map(stranger_runs), [0, 0, 1]);
}

#[test]
fn only_a_stranger_is_held_to_the_strangers_slots() {
    let minutes = |is_stranger: bool| {
        let text = format!(
            "nodes = [{{ site = 'a', slots = 0, stranger = {is_stranger} }}, {{ site = 'b', slots = 4, stranger_slots = 1 }}]
            jobs = [{{ site = 'a', tasks = 4, time = '1m', grid = 'public' }}]"
        );
        (run(&text).seconds / 60.0).round()
    };
    assert_eq!([false, true].map(minutes), [1.0, 4.0]);
}

#[test]
fn a_released_node_runs_tasks_and_is_upgraded_when_it_restarts() {
    let with = |upgrades: bool| {
        run(&format!(
            "nodes = [
                {{ site = 'a', slots = 0 }},
                {{ site = 'b', slots = 1, released = true, upgrades = {upgrades}, departures = {{ share = 1, softly = 1, back = 1, within = '10s' }} }},
            ]
            jobs = [{{ site = 'a', tasks = 60, time = '1s' }}]"
        ))
    };
    let kept = with(false);
    assert_eq!((kept.succeeded, kept.upgrades, kept.released_messages), (60, 0, kept.messages), "{kept}");
    let upgraded = with(true);
    assert_eq!((upgraded.succeeded, upgraded.upgrades), (60, 1), "{upgraded}");
    assert!((1..upgraded.messages / 2).contains(&upgraded.released_messages), "{upgraded}");
}

#[test]
fn a_late_receiver_of_a_released_owner_fetches_from_several_holders_by_torrent() {
    let summary = run("nodes = [
            { site = 'a', slots = 0, released = true },
            { site = 'b', count = 3, slots = 1 },
            { site = 'b', slots = 1, start = '20s' },
        ]
        jobs = [{ site = 'a', tasks = 4, time = '2m', common_size = '64MiB', start = '3s' }]");
    assert_eq!((summary.fetched_bytes >> 20, summary.torrent_bytes >> 20), (4 * 64, 64), "{summary}");
}

#[test]
fn a_slow_receiver_does_not_hold_back_the_others() {
    // One copy takes ten seconds, or 100 for the slow node, which is the first to ask.
    let summary = run("nodes = [
            { site = 'a', slots = 0, rate = '100mbit' },
            { site = 'b', slots = 1, rate = '10mbit' },
            { site = 'b', count = 5, slots = 1, rate = '100mbit' },
        ]
        jobs = [{ site = 'a', tasks = 6, time = '1s', common_size = 119550000, start = '5s', cancel_after = '15s' }]");
    assert_eq!(summary.succeeded, 5, "{summary}");
}

#[test]
fn crowds_deliver_every_input_through_faults() {
    let scenario = Scenario::parse(include_str!("../../../scenarios/crowds.toml")).unwrap();
    let mut failed_routes = 0;
    for seed in 1..=25 {
        let summary = simulate(&scenario, seed, None).unwrap_or_else(|error| panic!("{error:#}"));
        assert_eq!(summary.succeeded, 24, "{summary}");
        failed_routes += summary.failed_routes;
    }
    assert!(failed_routes > 50, "only {failed_routes} failed routes");
}

#[test]
fn invariants_are_checked_unless_the_scenario_turns_that_off() {
    let grid = "nodes = [{ site = 'a', slots = 1 }]\njobs = [{ site = 'a', tasks = 3, time = '1s' }]";
    assert!(run(grid).invariant_checks > 3);
    assert_eq!(run(&format!("check_invariants = false\n{grid}")).invariant_checks, 0);
}
