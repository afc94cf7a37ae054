//! Owners and suppliers that go quiet and come back.

use troc_model::JobSpec;
use troc_model::internal::Outcome;
use troc_scheduler::internal::Event;

use crate::OK;
use crate::world::{World, ms};

#[test]
fn a_supplier_works_through_its_queue_while_its_owner_is_down_and_nothing_runs_twice() {
    for stops_cleanly in [false, true] {
        let mut world = World::new(1, &[(0, 0), (0, 1), (1, 1)]);
        let job = world.submit(0, 30, JobSpec::default());
        world.run_for(ms(2500));
        let before = world.starts.len();
        if stops_cleanly {
            world.handle(0, Event::Stopping);
        }
        world.kill(0);
        world.run_for(ms(60_000));
        assert_eq!(world.starts.len(), before + 4);
        world.start(0);
        world.run_to_rest();
        assert_eq!((world.results_of(job).len(), world.starts.len()), (30, 30));
    }
}

#[test]
fn when_a_lost_supplier_returns_the_run_that_is_further_along_is_kept() {
    let mut world = World::new(1, &[(0, 0), (0, 1), (0, 1)]);
    world.script = Box::new(|_, _, _| (ms(60_000), OK));
    let job = world.submit(0, 1, JobSpec::default());
    world.run_for(ms(1000));
    let first = world.starts[0].node;
    world.cut.insert(first);
    world.run_for(ms(30_000));
    world.cut.clear();
    world.run_for(ms(5000));
    assert_eq!((world.starts.len(), world.scheduler(3 - first).slots_in_use()), (2, 0));
    world.run_to_rest();
    assert!(world.results_of(job)[0].node == first && world.elapsed() < ms(61_000));
}

#[test]
fn an_owner_that_restarts_again_and_again_grants_no_more_retries() {
    let mut world = World::new(1, &[(0, 0), (0, 1)]);
    world.script = Box::new(|_, _, _| (ms(5000), Outcome::Exited(1)));
    let job = world.submit(0, 1, JobSpec { retries: 3, ..JobSpec::default() });
    for _ in 0..10 {
        world.run_for(ms(7000));
        world.start(0);
    }
    assert_eq!((world.starts.len(), world.results_of(job)[0].attempt), (4, 4));
}

#[test]
fn the_losses_of_a_task_add_up_across_restarts_of_its_owner() {
    let mut world = World::new(1, &[(0, 0), (0, 1)]);
    world.script = Box::new(|_, _, _| (ms(600_000), OK));
    let job = world.submit(0, 1, JobSpec::default());
    for _ in 0..10 {
        for node in [1, 0] {
            world.run_for(ms(20_000));
            world.start(node);
        }
    }
    assert!(world.results_of(job)[0].outcome.to_string().starts_with("it was lost 10 times"));
}
