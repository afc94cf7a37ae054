//! Queues, and where tasks with large inputs go.

use std::collections::BTreeSet;

use troc_model::JobSpec;

use crate::OK;
use crate::world::{World, ms};

fn eight_suppliers() -> World {
    World::new(1, &[[(0, 0)].as_slice(), &[(0, 1); 8]].concat())
}

#[test]
fn short_tasks_wait_for_the_node_that_has_their_input() {
    let fetches = |affinity| {
        let mut world = eight_suppliers();
        world.configure(0, |settings| {
            settings.affinity = affinity;
            settings.grouping = affinity;
        });
        world.script = Box::new(|_, _, _| (ms(20), OK));
        world.submit_with_files(0, 160, 40, JobSpec::default());
        world.run_to_rest();
        world.fetches.len()
    };
    let (with, without) = (fetches(true), fetches(false));
    assert!(with <= 50 && without >= 120, "{with} and {without} fetches of 40 files");
}

#[test]
fn long_tasks_do_not_wait_for_the_node_that_has_their_input() {
    let mut world = eight_suppliers();
    world.script = Box::new(|_, _, _| (ms(10_000), OK));
    world.submit_with_files(0, 32, 3, JobSpec::default());
    world.run_to_rest();
    assert!(world.elapsed() < ms(43_000), "{:?}", world.elapsed());
}

#[test]
fn tasks_that_share_an_input_start_together_unless_grouping_is_off() {
    for (grouping, files_begun) in [(true, 2), (false, 8)] {
        let mut world = eight_suppliers();
        world.configure(0, |settings| {
            settings.grouping = grouping;
            settings.admission = 0;
        });
        world.submit_with_files(0, 48, 12, JobSpec::default());
        world.run_for(ms(900));
        let files: BTreeSet<_> = world.fetches.iter().map(|fetch| fetch.blob).collect();
        assert_eq!((world.fetches.len(), files.len()), (8, files_begun));
    }
}

#[test]
fn the_origin_sends_a_few_files_at_a_time_and_is_never_idle() {
    let mut world = eight_suppliers();
    world.script = Box::new(|_, _, _| (ms(20), OK));
    world.submit_with_files(0, 20, 20, JobSpec::default());
    world.run_to_rest();
    assert!(world.fetches.windows(5).all(|five| five[4].time >= five[0].time + ms(1000)));
    assert!(world.elapsed() < ms(5300), "{:?}", world.elapsed());
}

#[test]
fn a_repeated_job_goes_to_where_its_inputs_are_even_after_its_owner_restarts() {
    let mut world = eight_suppliers();
    world.submit_with_files(0, 8, 8, JobSpec::default());
    world.run_to_rest();
    let before = world.fetches.len();
    world.start(0);
    // A node takes jobs only once it has its place in the tree.
    while !world.scheduler(0).is_placed() {
        world.run_for(ms(10));
    }
    world.submit_with_files(0, 8, 8, JobSpec::default());
    world.run_to_rest();
    assert_eq!(world.fetches.len(), before);
}

#[test]
fn the_next_input_arrives_while_a_task_computes() {
    let mut world = World::new(1, &[(0, 0), (0, 1)]);
    world.submit_with_files(0, 20, 20, JobSpec::default());
    world.run_to_rest();
    assert!(world.elapsed() < ms(22_500), "{:?}", world.elapsed());
}

#[test]
fn a_queued_task_is_taken_back_for_an_idle_node_and_runs_once() {
    let mut world = World::new(1, &[(0, 0), (0, 1), (0, 1)]);
    world.configure(0, |settings| settings.second_runs = false);
    world.script = Box::new(|_, task, _| (ms(if task == 5 { 60_000 } else { 100 }), OK));
    let job = world.submit(0, 60, JobSpec::default());
    world.run_for(ms(7000));
    assert_eq!((world.results_of(job).len(), world.starts.len()), (59, 60));
}

#[test]
fn a_straggler_gets_a_second_run_and_the_first_result_wins() {
    let mut world = World::new(1, &[(0, 0), (0, 1), (0, 1)]);
    world.script = Box::new(|node, _, _| (ms(if node == 1 { 500_000 } else { 1000 }), OK));
    let job = world.submit(0, 4, JobSpec::default());
    world.run_to_rest();
    assert!(
        world.results_of(job).iter().all(|result| result.node == 2) && world.elapsed() < ms(10_000),
        "{:?}",
        world.elapsed()
    );
    assert_eq!(world.starts.len(), 5);
}

#[test]
fn idle_nodes_fetch_what_waiting_tasks_will_need() {
    for (share, fetched) in [(0.0, 1), (0.5, 4)] {
        let mut world = eight_suppliers();
        world.configure(0, |settings| settings.idle_replication = share);
        world.script = Box::new(|_, _, _| (ms(10_000), OK));
        world.submit_with_files(0, 4, 4, JobSpec { max_running: Some(1), ..JobSpec::default() });
        world.run_for(ms(9000));
        assert_eq!(world.fetches.len(), fetched);
        world.run_to_rest();
        assert_eq!((world.starts.len(), world.fetches.len()), (4, 4));
    }
}
