//! Owners in a site that has more nodes than they need.

use std::collections::BTreeSet;

use troc_model::JobSpec;
use troc_model::internal::Outcome;
use troc_scheduler::internal::TreeSettings;

use crate::world::{World, ms};

fn large() -> World {
    let mut world = World::of_one_site(1, 200, TreeSettings::default().fanout);
    world.latency = ms(1);
    world.settle_tree(20, "at first");
    world
}

#[test]
fn a_small_job_hears_from_few_nodes_and_a_large_one_uses_all() {
    let mut world = large();
    let small = world.submit(0, 3, JobSpec::default());
    world.run_for(ms(500));
    let known = world.scheduler(0).explain(small, Some(1)).unwrap();
    assert_eq!(known.runs.len(), 1);
    let wide = world.submit(1, 1, JobSpec { cpus: Some(2), ..JobSpec::default() });
    world.run_for(ms(100));
    assert!((32..=70).contains(&world.scheduler(1).explain(wide, None).unwrap().nodes.len()));
    world.run_for(ms(5000));
    assert_eq!(world.scheduler(1).explain(wide, None).unwrap().nodes.len(), 200);

    let large = world.submit(2, 200, JobSpec::default());
    world.run_for(ms(1500));
    assert_eq!(world.results_of(large).iter().map(|stored| stored.node).collect::<BTreeSet<_>>().len(), 200);
}

#[test]
fn a_task_finds_the_one_node_that_can_launch_it() {
    let mut world = large();
    world.script = Box::new(|node, _, _| (ms(5), Outcome::Exited(if node == 137 { 0 } else { 127 })));
    let job = world.submit(0, 1, JobSpec::default());
    world.run_to_rest();
    assert_eq!(
        (world.results_of(job)[0].node, &world.results_of(job)[0].outcome),
        (137, &Outcome::Exited(0))
    );
}
