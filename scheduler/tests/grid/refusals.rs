//! An owner does not keep assigning tasks that their supplier must refuse.

use std::time::Duration;

use troc_model::JobSpec;
use troc_model::units::Size;
use troc_scheduler::internal::Event;

use crate::OK;
use crate::world::{GIB, World, ms};

/// Runs the world, and counts the tasks that are assigned over the network meanwhile.
fn assignments_during(world: &mut World, time: Duration) -> usize {
    let end = world.now() + time;
    let mut assignments = 0;
    while world.now() < end {
        for sent in world.take_intercepted() {
            assignments += usize::from(format!("{:?}", sent.message).contains("Assign {"));
            world.transmit(sent);
        }
        world.run_for(ms(1));
    }
    assignments
}

#[test]
fn a_lease_that_crosses_a_smaller_demand_gives_no_slot_beyond_that_demand() {
    // The cancellation and the next job come at every point of the round trip that renews the lease.
    for cancel_at in (2000..2200).step_by(20) {
        for pause in (10..200).step_by(20) {
            let mut world = World::new(1, &[(0, 0), (0, 1)]);
            world.latency = ms(100);
            world.script = Box::new(|_, _, _| (ms(60_000), OK));
            let canceled = world.submit(0, 1, JobSpec::default());
            world.run_for(ms(cancel_at));
            world.handle(0, Event::JobCanceled(canceled));
            world.run_for(ms(pause));

            world.intercepted = Some(Vec::new());
            world.submit(0, 1, JobSpec::default());
            let assignments = assignments_during(&mut world, ms(1000));
            assert_eq!((assignments, world.starts.len()), (1, 2), "at {cancel_at} ms, and {pause} ms later");
        }
    }
}

/// The urgent task wins a slot by its priority, but must wait for memory. Once it is assigned, its owner has
/// no further task to ask for with that priority, so the slot goes to the rival and the task comes back.
#[test]
fn a_task_that_keeps_losing_its_slot_is_assigned_only_a_few_times_a_second_and_runs_in_the_end() {
    let large = |priority| JobSpec { memory: Some(Size(3 * GIB)), priority, ..JobSpec::default() };
    let mut world = World::new(1, &[(0, 2), (0, 0)]);
    world.latency = ms(20);
    world.script = Box::new(|_, _, _| (ms(10_000), OK));
    world.submit(1, 1, large(1));
    world.run_for(ms(500));
    world.script = Box::new(|_, _, _| (ms(1000), OK));
    world.submit(1, 100, JobSpec { priority: 1, ..JobSpec::default() });
    world.run_for(ms(500));

    let urgent = world.submit(0, 1, large(2));
    world.messages = 0;
    world.run_for(ms(8000));
    assert!(world.messages < 500, "{} messages", world.messages);
    world.run_for(ms(6000));
    assert_eq!(world.results_of(urgent).len(), 1);
}
