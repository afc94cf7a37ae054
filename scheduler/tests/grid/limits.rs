//! What a job may ask for, and why it waits.

use troc_model::internal::{Needs, Outcome};
use troc_model::units::Size;
use troc_model::{JobId, JobSpec};
use troc_scheduler::internal::{Event, Obstacle, SupplierStatus};

use crate::world::{GIB, World, ms};

fn statuses(world: &World, job: JobId) -> Vec<SupplierStatus> {
    let explanation = world.scheduler(0).explain(job, None).unwrap();
    explanation.nodes.into_iter().map(|(_, status)| status).collect()
}

#[test]
fn slots_and_memory_bound_how_many_run_at_once() {
    for (spec, seconds) in [
        (JobSpec { cpus: Some(3), ..JobSpec::default() }, 6),
        (JobSpec { memory: Some(Size(GIB)), ..JobSpec::default() }, 3),
        (JobSpec { max_running: Some(3), ..JobSpec::default() }, 4),
    ] {
        let mut world = World::new(1, &[(0, 0), (0, 8)]);
        world.submit(0, 12, spec);
        world.run_to_rest();
        assert_eq!((world.elapsed().as_secs(), world.starts.len()), (seconds, 12));
    }
}

#[test]
fn a_job_that_fits_no_node_says_why_and_holds_up_no_other() {
    let mut world = World::new(1, &[(0, 0), (0, 2), (0, 4)]);
    let large = world.submit(
        0,
        1,
        JobSpec { cpus: Some(3), memory: Some(Size(5 * GIB)), priority: 9, ..JobSpec::default() },
    );
    let small = world.submit(0, 12, JobSpec::default());
    world.run_for(ms(2200));
    assert_eq!(world.results_of(small).len(), 12);
    assert_eq!(statuses(&world, large), [SupplierStatus::FewSlots(2), SupplierStatus::LittleMemory(4 * GIB)]);
}

#[test]
fn a_wide_task_is_not_starved_by_narrow_ones() {
    for owner in [0, 2] {
        let mut world = World::new(1, &[(0, 0), (0, 4), (0, 0)]);
        world.script = Box::new(|_, task, _| (ms(700 + task * 130 % 600), crate::OK));
        world.submit(0, 1000, JobSpec::default());
        world.run_for(ms(3000));
        let wide = world.submit(owner, 1, JobSpec { cpus: Some(4), ..JobSpec::default() });
        world.run_for(ms(6000));
        assert_eq!(world.results_of(wide).len(), 1, "from node {owner}");
    }
}

#[test]
fn slots_that_a_wide_job_can_never_use_go_to_a_lower_priority() {
    let mut world = World::new(1, &[(0, 0), (0, 6)]);
    world.submit(0, 1000, JobSpec { cpus: Some(4), ..JobSpec::default() });
    world.run_for(ms(3500));
    let narrow = world.submit(0, 4, JobSpec { priority: -1, ..JobSpec::default() });
    world.run_for(ms(6000));
    assert_eq!(world.results_of(narrow).len(), 4);
}

#[test]
fn a_higher_priority_goes_first_whichever_node_of_the_site_owns_it() {
    for owner in [0, 2] {
        let mut world = World::new(1, &[(0, 0), (0, 2), (0, 0)]);
        let low = world.submit(0, 100, JobSpec::default());
        world.run_for(ms(3500));
        let high = world.submit(owner, 10, JobSpec { priority: 1, ..JobSpec::default() });
        world.run_for(ms(5700));
        assert_eq!((world.results_of(high).len(), world.results_of(low).len()), (10, 8));
    }
}

#[test]
fn a_job_halts_after_so_many_failures() {
    let mut world = World::new(1, &[(0, 1)]);
    world.script = Box::new(|_, task, _| (ms(100), Outcome::Exited((task % 2) as i32)));
    let job = world.submit(0, 100, JobSpec { halt_after: Some(3), ..JobSpec::default() });
    world.run_to_rest();
    assert_eq!((world.results_of(job).len(), &world.halted[..]), (5, &[job][..]));
}

#[test]
fn no_task_starts_while_the_failure_that_halts_its_job_is_being_stored() {
    for nodes in [&[(0, 2)][..], &[(0, 0), (0, 1), (0, 1)]] {
        let mut world = World::new(1, nodes);
        world.store_time = ms(2000);
        world.script = Box::new(|_, _, _| (ms(100), Outcome::Exited(1)));
        let spec = JobSpec { halt_after: Some(3), max_running: Some(1), ..JobSpec::default() };
        let job = world.submit(0, 100, spec);
        world.run_to_rest();
        assert_eq!((world.starts.len(), world.results_of(job).len(), &world.halted[..]), (3, 3, &[job][..]));
    }
}

#[test]
fn a_job_goes_on_to_its_halt_when_a_failure_could_not_be_stored() {
    for seed in 0..30 {
        let mut world = World::new(seed, &[(0, 1)]);
        world.loss = 0.9;
        world.script = Box::new(|_, _, _| (ms(100), Outcome::Exited(1)));
        let spec = JobSpec { halt_after: Some(3), max_running: Some(1), ..JobSpec::default() };
        let job = world.submit(0, 100, spec);
        world.run_to_rest();
        assert_eq!((world.results_of(job).len(), &world.halted[..]), (3, &[job][..]), "seed {seed}");
    }
}

#[test]
fn a_node_with_a_full_disk_takes_nothing_says_why_and_recovers() {
    let mut world = World::new(1, &[(0, 0), (0, 1)]);
    let with_disk = |disk| Event::CapacityChanged(Needs { cpus: 1, memory: GIB, disk });
    world.script = Box::new(|_, _, attempt| (ms(1000), Outcome::Exited(i32::from(attempt == 1))));
    let job = world.submit(0, 1, JobSpec::default());
    world.run_for(ms(500));
    world.handle(1, with_disk(0));
    world.run_for(ms(30_000));
    assert_eq!((world.starts.len(), statuses(&world, job)), (1, vec![SupplierStatus::DiskFull]));
    world.handle(1, with_disk(GIB));
    world.run_to_rest();
    assert_eq!(world.results_of(job)[0].outcome, crate::OK);
}

#[test]
fn verifying_waits_for_enough_sites() {
    let mut world = World::new(1, &[(0, 1), (0, 1)]);
    let job = world.submit(0, 1, JobSpec { verify: Some(2), ..JobSpec::default() });
    world.run_for(ms(5000));
    assert_eq!(world.scheduler(0).explain(job, Some(1)).unwrap().obstacles, [Obstacle::TooFewSites(2)]);
    assert!(world.starts.is_empty());
}
