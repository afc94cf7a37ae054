//! Disks and memory that are too small for all that is asked of them. Each disk keeps 72 MiB free.

use super::run;
use crate::simulate::{Scenario, simulate};

#[test]
fn copies_give_way_on_a_disk_that_is_smaller_than_the_cache() {
    let summary = run("nodes = [{ site = 'a', slots = 0 }, { site = 'b', slots = 2, disk = '300MiB' }]
        jobs = [{ site = 'a', tasks = 30, time = '1s', files = 30, file_size = '40MiB' }]");
    assert_eq!((summary.succeeded, summary.runs, summary.fetched_bytes >> 20), (30, 30, 1200), "{summary}");
}

#[test]
fn what_a_task_has_written_is_not_counted_again_in_its_reservation() {
    let summary = run("nodes = [{ site = 'a', slots = 0 }, { site = 'b', slots = 2, disk = '1000MiB' }]
        jobs = [
            { site = 'a', tasks = 1, time = '100s', disk = '700MiB', writes = '400MiB' },
            { site = 'a', tasks = 9, time = '10s', disk = '200MiB', writes = '100MiB', start = '5s' },
        ]");
    assert!(summary.succeeded == 10 && summary.seconds < 105.0, "{summary}");
}

#[test]
fn a_task_that_outgrows_every_disk_fails_with_the_reason_and_others_find_a_way() {
    let with = |writes: &str, more_nodes: &str| {
        run(&format!(
            "nodes = [{{ site = 'a', slots = 0 }}, {{ site = 'b', slots = 3, disk = '200MiB' }}, {more_nodes}]
            jobs = [{{ site = 'a', tasks = 6, time = '5s', writes = '{writes}' }}]"
        ))
    };
    let too_large = with("400MiB", "");
    assert_eq!(too_large.failed, 6, "{too_large}");
    assert!(too_large.failures.keys().all(|reason| reason.contains("give --disk")), "{too_large}");
    assert_eq!(with("400MiB", "{ site = 'b', slots = 1, disk = '1GiB' }").succeeded, 6);
    let one_at_a_time = with("100MiB", "");
    assert!(one_at_a_time.succeeded == 6 && one_at_a_time.runs <= 9, "{one_at_a_time}");
}

#[test]
fn guests_that_outgrow_the_lent_memory_together_run_one_after_another() {
    let summary = run("nodes = [{ site = 'a', slots = 0 }, { site = 'b', slots = 4, memory = '200MiB' }]
        jobs = [{ site = 'a', tasks = 8, time = '5s', takes_memory = '150MiB' }]");
    assert!(summary.succeeded == 8 && summary.runs <= 11 && summary.seconds >= 40.0, "{summary}");
}

#[test]
fn results_wait_for_a_full_disk_at_their_owner_and_no_task_runs_twice() {
    let text = "nodes = [{ site = 'a', slots = 0, disk = '200MiB' }, { site = 'b', slots = 2 }]
        jobs = [{ site = 'a', tasks = 40, time = '3s', output_size = '3MiB' }]
        faults = { until = '2m', full_disks = { every = '5s', lasts = '20s' } }";
    let scenario = Scenario::parse(text).unwrap();
    for seed in 1..=10 {
        let summary = simulate(&scenario, seed, None).unwrap();
        assert!(summary.succeeded == 40 && summary.runs == 40 && summary.results_delayed > 0, "{summary}");
    }
}

#[test]
fn a_job_whose_results_can_never_fit_says_so_and_stops_computing() {
    let text = "patience = '5m'
        nodes = [{ site = 'a', slots = 0, disk = '200MiB' }, { site = 'b', slots = 1 }]
        jobs = [{ site = 'a', tasks = 100, time = '10s', output_size = '100MiB' }]";
    let error = format!("{:#}", simulate(&Scenario::parse(text).unwrap(), 1, None).err().unwrap());
    assert!(error.contains("1 of its 100 results"), "{error}");
    let waiting = error.split("results_awaiting_disk: [").nth(1).unwrap().split(']').next().unwrap();
    assert!((1..=3).contains(&waiting.split(", ").filter(|bytes| *bytes == "104857600").count()), "{error}");
}

#[test]
fn disks_that_fill_and_copies_that_are_damaged_cost_no_task_its_result() {
    let text = "nodes = [{ site = 'a', slots = 0 }, { site = 'a', slots = 2, disk = '150MiB' }, { site = 'b', slots = 2, disk = '150MiB' }, { site = 'b', slots = 1 }]
        jobs = [{ site = 'a', tasks = 60, time = '3s', files = 20, file_size = '9MiB', writes = '20MiB', output_size = '1MiB' }]
        faults = { until = '2m', damaged_blobs = 0.05, full_disks = { every = '4s', lasts = '10s' } }";
    let scenario = Scenario::parse(text).unwrap();
    let (mut damaged, mut waits) = (0, 0);
    for seed in 1..=20 {
        let summary = simulate(&scenario, seed, None).unwrap();
        assert_eq!(summary.succeeded, 60, "{summary}");
        damaged += summary.damaged_blobs;
        waits += summary.waits_for_disk;
    }
    assert!(damaged > 20 && waits > 20, "{damaged} damaged, {waits} waits");
}
