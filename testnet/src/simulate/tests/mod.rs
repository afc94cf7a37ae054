mod audits;
mod disks;
mod favours;
mod grids;
mod swarms;

use super::{Scenario, Summary, simulate};

const FAULTS: &str = include_str!("../../../scenarios/faults.toml");

const PIPELINES: &str = include_str!("../../../scenarios/pipelines.toml");

const HEADS: &str = include_str!("../../../scenarios/heads.toml");

const ADMINISTRATION: &str = include_str!("../../../scenarios/administration.toml");

fn run(text: &str) -> Summary {
    simulate(&Scenario::parse(text).unwrap(), 1, None).unwrap()
}

#[test]
fn hundreds_of_seeds_full_of_faults_violate_nothing() {
    let scenario = Scenario::parse(FAULTS).unwrap();
    let mut summaries = Vec::new();
    for seed in 1..=200 {
        let replay = format!("troc-testnet simulate testnet/scenarios/faults.toml --seed {seed} --trace");
        let summary = simulate(&scenario, seed, None).unwrap_or_else(|error| panic!("{error:#}\n{replay}"));
        assert_eq!(summary.jobs_ended, 15, "{summary}\n{replay}");
        summaries.push(summary);
    }
    let total = |figure: fn(&Summary) -> u64| summaries.iter().map(figure).sum::<u64>();
    for (what, count, least) in [
        ("pauses", total(|summary| summary.pauses), 200),
        ("runs from a checkpoint", total(|summary| summary.resumed), 200),
        ("faults", total(|summary| summary.faults), 2000),
        ("favours for checkpoints", total(|summary| summary.checkpoint_favours), 20),
        ("dissents", total(|summary| summary.dissents), 200),
        ("declined runs", total(|summary| summary.declined), 200),
        ("runs for strangers", total(|summary| summary.stranger_runs), 200),
        ("relayed MiB", total(|summary| summary.fetched_bytes - summary.origin_bytes) >> 20, 200),
        ("failed routes", total(|summary| summary.failed_routes), 50),
        ("MiB by BitTorrent", total(|summary| summary.torrent_bytes) >> 20, 20),
        ("messages in the released encoding", total(|summary| summary.released_messages), 2000),
        ("damaged blobs", total(|summary| summary.damaged_blobs), 100),
        ("waits for disk", total(|summary| summary.waits_for_disk), 100),
        ("results that waited for disk", total(|summary| summary.results_delayed), 100),
        ("upgrades", total(|summary| summary.upgrades), 50),
        ("checks of invariants", total(|summary| summary.invariant_checks), 2000),
    ] {
        assert!(count > least, "only {count} {what}");
    }
    let succeeded = total(|summary| summary.succeeded);
    let failed = total(|summary| summary.failed);
    // A broken node that is cut off from all others fails its own job's tasks.
    assert!(succeeded > 5 * failed, "{succeeded} succeeded, {failed} failed");
}

#[test]
fn pipelines_full_of_faults_read_only_what_accepted_runs_have_made() {
    let scenario = Scenario::parse(PIPELINES).unwrap();
    let mut summaries = Vec::new();
    for seed in 1..=100 {
        let replay = format!("troc-testnet simulate testnet/scenarios/pipelines.toml --seed {seed} --trace");
        let summary = simulate(&scenario, seed, None).unwrap_or_else(|error| panic!("{error:#}\n{replay}"));
        assert_eq!(summary.jobs_ended, 5, "{summary}\n{replay}");
        summaries.push(summary);
    }
    let total = |figure: fn(&Summary) -> u64| summaries.iter().map(figure).sum::<u64>();
    for (what, count, least) in [
        ("retractions", total(|summary| summary.retractions), 200),
        ("runs that made other bytes", total(|summary| summary.changed_outputs), 100),
        ("MiB of temporaries moved", total(|summary| summary.temporary_bytes_moved) >> 20, 1000),
        ("runs from a checkpoint", total(|summary| summary.resumed), 100),
        ("changes by users", total(|summary| summary.steerings), 500),
    ] {
        assert!(count > least, "only {count} {what}");
    }
    let (succeeded, failed) = (total(|summary| summary.succeeded), total(|summary| summary.failed));
    assert!(succeeded > 5 * failed, "{succeeded} succeeded, {failed} failed");
}

#[test]
fn heads_full_of_faults_give_each_task_one_result_and_each_site_its_favours() {
    let scenario = Scenario::parse(HEADS).unwrap();
    let mut assigned_through_heads = 0;
    for seed in 1..=15 {
        let replay = format!("troc-testnet simulate testnet/scenarios/heads.toml --seed {seed} --trace");
        let summary = simulate(&scenario, seed, None).unwrap_or_else(|error| panic!("{error:#}\n{replay}"));
        assert_eq!(summary.jobs_ended, 4, "{summary}\n{replay}");
        assigned_through_heads += summary.tasks_in_parcels;
    }
    assert!(assigned_through_heads > 500, "only {assigned_through_heads} runs went through heads");
}

/// In these seeds, a supplier comes back with a run that was assigned before a retraction or a retry.
#[test]
fn a_run_from_before_results_were_taken_back_gives_no_result() {
    let scenario = Scenario::parse(PIPELINES).unwrap();
    for seed in [117, 202, 385, 488, 559, 2812] {
        let summary = simulate(&scenario, seed, None).unwrap_or_else(|error| panic!("{error:#}"));
        assert_eq!(summary.jobs_ended, 5, "{summary}");
    }
}

/// The makers form a ring, in which each shares a reader with the next. None makes the same bytes twice.
#[test]
fn a_pipeline_ends_though_each_lost_temporary_comes_back_different() {
    let scenario = Scenario::parse(
        "patience = '5m'
        nodes = [{ site = 'a', slots = 0 }, { site = 'b', count = 3, slots = 1 }]
        jobs = [{ site = 'a', steps = 3, tasks = 4, time = '2s', spread = 0.9, temporary_size = '1KiB', unsteady = 1 }]
        faults = { until = '20s', churn = { every = '5s', lasts = '1s' } }",
    )
    .unwrap();
    let mut changed_outputs = 0;
    for seed in 1..=100 {
        let summary = simulate(&scenario, seed, None).unwrap_or_else(|error| panic!("{error:#}"));
        assert_eq!(summary.jobs_ended, 1, "{summary}");
        changed_outputs += summary.changed_outputs;
    }
    assert!(changed_outputs > 50, "only {changed_outputs} runs made other bytes");
}

/// At rest the simulator checks that all members have the same records, that these lack no change, and that they shut
/// out exactly the nodes that they must.
#[test]
fn removals_revocations_and_settings_reach_every_node_through_faults_and_split_no_site() {
    let scenario = Scenario::parse(ADMINISTRATION).unwrap();
    let mut summaries = Vec::new();
    for seed in 1..=50 {
        let replay =
            format!("troc-testnet simulate testnet/scenarios/administration.toml --seed {seed} --trace");
        let summary = simulate(&scenario, seed, None).unwrap_or_else(|error| panic!("{error:#}\n{replay}"));
        assert_eq!(summary.jobs_ended, 5, "{summary}\n{replay}");
        summaries.push(summary);
    }
    let total = |figure: fn(&Summary) -> u64| summaries.iter().map(figure).sum::<u64>();
    for (what, count, least) in [
        ("changes of the records", total(|summary| summary.site_changes), 500),
        ("nodes that joined", total(|summary| summary.joins), 100),
        ("nodes that were shut out", total(|summary| summary.shut_out), 100),
        ("faults", total(|summary| summary.faults), 500),
    ] {
        assert!(count > least, "only {count} {what}");
    }
}

#[test]
fn one_seed_gives_one_trace() {
    let scenario = Scenario::parse(FAULTS).unwrap();
    let trace = |seed| {
        let mut trace = Vec::new();
        simulate(&scenario, seed, Some(&mut trace)).unwrap();
        trace
    };
    let first = trace(1);
    assert!(first.len() > 100_000 && first == trace(1) && first != trace(2));
}

#[test]
fn a_job_that_cannot_end_is_a_violation() {
    let text = "patience = '1m'
        nodes = [{ site = 'a', slots = 1 }]
        jobs = [{ site = 'a', tasks = 3, time = '1s', cpus = 2 }]";
    let error = simulate(&Scenario::parse(text).unwrap(), 7, None).err().unwrap();
    let error = format!("{error:#}");
    assert!(error.starts_with("seed 7, at 61.000 s") && error.contains("0 of its 3 results"), "{error}");
}

#[test]
fn a_task_takes_its_time_divided_by_its_nodes_speed() {
    let summary = run("nodes = [{ site = 'a', slots = 2, speed = 4 }]
        jobs = [{ site = 'a', tasks = 10, time = '8s' }]");
    assert!((10.0..10.1).contains(&summary.seconds) && summary.slots_busy > 0.99, "{summary}");
}

#[test]
fn receivers_share_the_origins_link_unless_they_relay() {
    // One copy takes a second.
    let with = |transfer: &str| {
        let summary = run(&format!(
            "transfer = {{ {transfer} }}
            nodes = [{{ site = 'a', slots = 0, rate = '100mbit' }}, {{ site = 'b', count = 7, slots = 1, rate = '100mbit' }}]
            jobs = [{{ site = 'a', start = '3s', tasks = 7, time = '10s', common_size = 11955000 }}]"
        ));
        (summary.seconds - 10.0, summary.origin_bytes / 11_955_000)
    };
    let (unrelayed, chain) = (with("relay = false"), with("share = 'ftp'"));
    assert_eq!([unrelayed, chain].map(|(seconds, copies)| (seconds.round(), copies)), [(7.0, 7), (1.0, 1)]);
    // A swarm takes about half a second to get going.
    for (seconds, copies) in [with("relay = true"), with("share = 'bittorrent'")] {
        assert!((chain.0..2.5).contains(&seconds) && copies == 1, "{seconds} s, {copies} copies");
    }
}

#[test]
fn a_repeated_job_finds_its_file_only_in_a_cache() {
    let fetched = |cache_files: u32| {
        let text = format!(
            "nodes = [{{ site = 'a', slots = 0 }}, {{ site = 'b', slots = 1, cache_files = {cache_files} }}]
            jobs = [{{ site = 'a', tasks = 1, time = '1s', files = 1, file_size = '1MiB', repeats = 3 }}]"
        );
        run(&text).fetched_bytes >> 20
    };
    assert_eq!([0, 1].map(fetched), [3, 1]);
}

#[test]
fn a_repeated_job_finds_its_files_spread_over_small_caches() {
    let summary = run("nodes = [
            { site = 'a', slots = 0, rate = '100mbit' },
            { site = 'b', count = 20, slots = 1, cache_files = 1, rate = '100mbit' },
        ]
        jobs = [{ site = 'a', tasks = 20, time = '10ms', files = 20, file_size = '4MiB', repeats = 2, start = '1s' }]");
    assert_eq!(summary.origin_bytes, 20 * (4 << 20), "{summary}");
}

#[test]
fn a_broken_node_and_a_liar_cost_no_task() {
    let summary = run("nodes = [
            { site = 'honest', sites = 2, slots = 1 },
            { site = 'broken', slots = 4, broken = true },
            { site = 'liar', slots = 2, lies = true },
        ]
        jobs = [{ site = 'honest', tasks = 20, time = '1s', verify = 2 }]");
    assert!(summary.succeeded == 40 && summary.dissents > 0, "{summary}");
}

#[test]
fn the_origin_sends_each_shared_file_about_once() {
    let summary = run(include_str!("../../../scenarios/affinity.toml"));
    assert!(summary.succeeded == 48 && summary.origin_bytes < (192 << 20) * 115 / 100, "{summary}");
}

#[test]
fn slow_nodes_do_not_keep_the_origin_from_feeding_fast_ones() {
    // The origin's link needs 12.6 s for all files, and a slow node's link 4.2 s for one.
    let summary = run("nodes = [
            { site = 'a', slots = 0, rate = '200mbit' },
            { site = 'fast', count = 3, slots = 1, rate = '200mbit' },
            { site = 'slow', count = 8, slots = 1, rate = '8mbit' },
        ]
        jobs = [{ site = 'a', start = '3s', tasks = 75, time = '10ms', files = 75, file_size = '4MiB' }]");
    assert!(summary.succeeded == 75 && summary.seconds < 28.0, "{summary}");
}

#[test]
fn what_a_departure_costs_depends_on_the_mechanisms() {
    // The node leaves about 60 s into its task, and the other is not there before 100 s.
    let seconds = |departure: &str, job: &str| {
        let text = format!(
            "nodes = [
                {{ site = 'a', slots = 0 }},
                {{ site = 'a', slots = 1, departures = {{ share = 1, within = '100s', away = ['200s', '200s'], {departure} }} }},
                {{ site = 'a', slots = 1, start = '100s' }},
            ]
            jobs = [{{ site = 'a', tasks = 1, time = '400s', {job} }}]"
        );
        run(&text).seconds
    };
    let (anew, handed_over) = (seconds("softly = 1", ""), seconds("softly = 1", "checkpoints = true"));
    assert!(anew > 500.0 && handed_over < anew - 10.0, "{anew} {handed_over}");
    let from_periodic = seconds("softly = 0", "checkpoints = true, checkpoint_every = '5s'");
    assert!(
        (handed_over - 3.0..handed_over + 16.0).contains(&from_periodic),
        "{from_periodic} {handed_over}"
    );
    assert!(seconds("back = 1", "") < 402.0 && seconds("back = 1, keeps_runs = false", "") > 500.0);
}

#[test]
fn long_tasks_go_to_the_fast_and_the_steady() {
    for (other, used) in
        [("speed = 0.5", 600.0), ("departures = { share = 1, within = '9m', past = '5m' }", 600.0)]
    {
        let text = format!(
            "nodes = [{{ site = 'a', slots = 0 }}, {{ site = 'worse', count = 6, slots = 1, {other} }}, {{ site = 'better', count = 2, slots = 1 }}]
            jobs = [{{ site = 'a', tasks = 2, time = '5m', time_hint = '5m' }}]"
        );
        let summary = run(&text);
        assert_eq!((summary.sites["better"].lent.round(), summary.runs), (used, 2), "{summary}");
    }
}

#[test]
fn a_deadline_recruits_the_best_nodes_and_more_if_the_job_falls_behind() {
    let with = |job: &str| {
        run(&format!(
            "nodes = [{{ site = 'a', slots = 0 }}, {{ site = 'slow', count = 8, slots = 1 }}, {{ site = 'fast', count = 2, slots = 1, speed = 2 }}]
            jobs = [{{ site = 'a', tasks = 40, time = '10s', {job} }}]"
        ))
    };
    let easy = with("deadline = '5m'");
    assert!(easy.seconds < 300.0 && easy.sites["slow"].lent == 0.0, "{easy}");
    let misled = with("deadline = '70s', time_hint = '1s'");
    assert!(misled.seconds < 70.0 && misled.sites["slow"].lent > 0.0, "{misled}");
    assert!(with("").seconds < misled.seconds);
}
