//! GPUs, as the example of a counted resource. The world checks at each start that a run has cards of its own, and
//! that a guest has none of those which are for the site only.

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use troc_model::internal::{Build, GPUS, JobOptions, Stock};
use troc_model::{JobId, JobSpec};
use troc_scheduler::internal::{Preemption, Settings, SupplierStatus};

use crate::world::{NodeSpec, World, ms};
use crate::{OK, run_through_faults};

fn node_with_gpus(site: u8, slots: u32, total: u32, for_guests: u32) -> NodeSpec {
    NodeSpec { stocks: [(GPUS.into(), Stock { total, for_guests })].into(), ..NodeSpec::new(site, slots) }
}

fn submit(world: &mut World, owner: usize, tasks: u64, gpus: u32) -> JobId {
    world.submit_with_options(
        owner,
        tasks,
        JobOptions { resources: [(GPUS.into(), gpus)].into(), ..JobOptions::default() },
    )
}

fn done(world: &World, job: JobId) -> usize {
    world.results_of(job).len()
}

#[test]
fn every_card_works_and_the_other_slots_serve_other_tasks() {
    let old = NodeSpec { build: Build::FIRST, ..NodeSpec::new(0, 1) };
    let mut world =
        World::of_specs(1, [NodeSpec::new(0, 0), node_with_gpus(0, 4, 2, 0), NodeSpec::new(0, 1), old]);
    let with_gpus = submit(&mut world, 0, 20, 1);
    let plain = world.submit(0, 40, JobSpec::default());
    world.run_for(ms(11_200));
    assert_eq!((done(&world, with_gpus), done(&world, plain)), (20, 40));
    assert!(world.results_of(with_gpus).iter().all(|result| result.node == 1));
}

#[test]
fn a_node_with_too_few_cards_for_an_owner_is_named() {
    let mut world = World::of_specs(1, [NodeSpec::new(0, 0), node_with_gpus(1, 4, 4, 1)]);
    let job = submit(&mut world, 0, 1, 2);
    world.run_for(ms(5000));
    let statuses = world.scheduler(0).explain(job, None).unwrap().nodes;
    let few = SupplierStatus::FewResources { name: GPUS.into(), has: 1, needed: 2 };
    assert!(world.starts.is_empty() && statuses.contains(&(world.peer(1).node, few)), "{statuses:?}");
}

#[test]
fn owners_take_turns_with_one_card() {
    let mut world =
        World::of_specs(1, [NodeSpec::new(0, 0), NodeSpec::new(0, 0), node_with_gpus(0, 4, 1, 0)]);
    let jobs = [0, 1].map(|owner| submit(&mut world, owner, 100, 1));
    world.run_for(ms(21_000));
    let counts = jobs.map(|job| done(&world, job));
    assert!(counts[0].abs_diff(counts[1]) <= 2 && counts[0] + counts[1] >= 20, "{counts:?}");
}

#[test]
fn tasks_that_need_one_card_do_not_starve_one_that_needs_all() {
    for second_owner in [0, 1] {
        let mut world =
            World::of_specs(1, [NodeSpec::new(0, 0), NodeSpec::new(0, 0), node_with_gpus(0, 8, 4, 0)]);
        world.script = Box::new(|_, task, _| (ms(500 + task * 7919 % 1000), OK));
        submit(&mut world, 0, 1000, 1);
        world.run_for(ms(3000));
        let wide = submit(&mut world, second_owner, 1, 4);
        world.run_for(ms(5000));
        assert_eq!(done(&world, wide), 1, "owner {second_owner}");
    }
}

#[test]
fn a_guest_gives_up_its_card_to_the_site_unless_preemption_is_off() {
    for (preemption, expected) in [(Settings::default().preemption, 1), (Preemption::None, 0)] {
        let mut world =
            World::of_specs(1, [NodeSpec::new(1, 0), NodeSpec::new(0, 0), node_with_gpus(0, 4, 1, 1)]);
        world.configure(2, |settings| settings.preemption = preemption);
        world.script = Box::new(|_, _, _| (ms(20_000), OK));
        let guests = submit(&mut world, 0, 1, 1);
        world.run_for(ms(2000));
        let own = submit(&mut world, 1, 1, 1);
        world.run_for(ms(23_000));
        assert_eq!((done(&world, own), done(&world, guests)), (expected, 1 - expected));
        world.run_to_rest();
        assert_eq!((done(&world, own), done(&world, guests)), (1, 1));
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 200,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn whatever_the_faults_no_card_is_shared_and_every_task_has_its_result(
        seed: u64,
        loss in 0.0..0.3,
        nodes in prop::collection::vec((0..2u8, 1..5u32, 0..4u32, 0..4u32), 1..4),
        needs in prop::collection::vec(1..=3u32, 3),
    ) {
        let chosen = nodes.iter().map(|&(site, slots, total, guests)| node_with_gpus(site, slots, total, guests.min(total)));
        let specs: Vec<_> = [NodeSpec::new(1, 0), node_with_gpus(0, 3, 3, 3)].into_iter().chain(chosen).collect();
        let mut world = World::of_specs(seed, specs.clone());
        world.loss = loss;
        world.script = Box::new(|_, task, _| (ms(task * 7919 % 3000), OK));
        let mut jobs: Vec<_> = needs.iter().enumerate().map(|(owner, &gpus)| submit(&mut world, owner, 10, gpus)).collect();
        jobs.push(world.submit(1, 10, JobSpec::default()));
        run_through_faults(&mut world, specs.len());
        for job in jobs {
            prop_assert_eq!(world.results_of(job).iter().filter(|result| result.outcome == OK).count(), 10);
        }
    }
}
