//! Where the tasks of a job with software go.

use troc_model::internal::{Build, JobOptions, Software};

use crate::world::{NodeSpec, World, ms};

fn with_software() -> JobOptions {
    JobOptions {
        software: Software { bundles: vec!["--software env".into()], ..Software::default() },
        ..JobOptions::default()
    }
}

#[test]
fn a_later_job_prefers_the_node_that_has_its_software() {
    for holder in 1..=4 {
        let mut world = World::new(1, &[(0, 0), (0, 1), (0, 1), (0, 1), (0, 1)]);
        world.cut.extend((1..=4).filter(|&node| node != holder));
        world.submit_with_options(0, 1, with_software());
        world.run_to_rest();
        world.cut.clear();
        world.run_for(ms(60_000));
        let job = world.submit_with_options(0, 1, with_software());
        world.run_to_rest();
        assert_eq!((world.results_of(job)[0].node, world.fetches.len()), (holder, 1));
    }
}

#[test]
fn a_node_of_the_first_release_gets_no_task_with_software() {
    let old = NodeSpec { build: Build::FIRST, ..NodeSpec::new(0, 8) };
    let mut world = World::of_specs(1, [NodeSpec::new(0, 0), old, NodeSpec::new(0, 1)]);
    let job = world.submit_with_options(0, 5, with_software());
    world.run_to_rest();
    assert!(world.results_of(job).len() == 5 && world.starts.iter().all(|start| start.node == 2));
}
