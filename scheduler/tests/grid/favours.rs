//! Guests, the ledger, and verification.

use troc_model::internal::Build;
use troc_model::{JobSpec, SiteId};
use troc_scheduler::internal::{Favours, Preemption, Sharing};

use crate::OK;
use crate::world::{NodeSpec, World, ms};

fn account(world: &World, node: usize, site: u8) -> Favours {
    let found = world.scheduler(node).ledger().find(|(other, _)| *other == SiteId([site; 32]));
    found.map(|(_, favours)| favours).unwrap_or_default()
}

#[test]
fn debt_grows_by_what_was_received_and_shrinks_to_zero_at_every_node_of_the_site() {
    let mut world = World::new(1, &[(0, 0), (0, 2), (1, 2)]);
    world.cut.insert(1);
    world.submit(0, 10, JobSpec::default());
    world.run_to_rest();
    world.start(1);
    world.cut.clear();
    world.run_for(ms(2000));
    assert_eq!([0, 1].map(|node| account(&world, node, 1).owed()), [10_000; 2]);
    assert_eq!(account(&world, 2, 0), Favours { received: 0, repaid: 0, supplied: 10_000 });

    world.submit(2, 60, JobSpec::default());
    world.run_to_rest();
    world.run_for(ms(2000));
    assert_eq!(
        [0, 1].map(|node| account(&world, node, 1)),
        [Favours { received: 10_000, repaid: 10_000, supplied: 30_000 }; 2]
    );
}

#[test]
fn a_slow_supplier_earns_no_more_for_the_same_work() {
    let mut world = World::new(1, &[(0, 1), (1, 1)]);
    world.configure(0, |settings| settings.second_runs = false);
    world.script = Box::new(|node, _, _| (ms(if node == 1 { 5000 } else { 1000 }), OK));
    let job = world.submit(0, 60, JobSpec::default());
    world.run_to_rest();
    let there = world.results_of(job).iter().filter(|result| result.node == 1).count() as u64;
    assert!(there > 5 && account(&world, 0, 1).received == there * 1000);
}

/// Site 0 owes site 1 three times what it owes site 2, and nothing to sites 3 and 4. All four then
/// want its slots. Returns each one's share in percent.
fn shares(slots: u32, sharing: Sharing) -> Vec<usize> {
    let mut world = World::new(1, &[(0, 0), (1, 3), (2, 1), (3, 0), (4, 0), (0, slots)]);
    world.kill(5);
    world.script = Box::new(|_, _, _| (ms(100_000), OK));
    world.submit(0, 20, JobSpec::default());
    world.run_to_rest();
    world.start(5);
    world.configure(5, |settings| {
        settings.sharing = sharing;
        settings.donate_to = vec![SiteId([3; 32])];
    });
    world.run_for(ms(2000));
    world.script =
        Box::new(|node, task, _| (ms(if node == 5 { 90 + task % 3 * 10 } else { 10_000_000 }), OK));
    let jobs = [1, 2, 3, 4].map(|owner| world.submit(owner, 100_000, JobSpec::default()));
    world.run_for(ms(30_000));
    let all = (300 * slots) as f64;
    jobs.map(|job| (world.results_of(job).len() as f64 * 100.0 / all).round() as usize).into()
}

#[test]
fn contended_slots_go_by_the_sharing_policy() {
    for slots in [1, 4] {
        for (sharing, expected) in [
            (Sharing::Favours, [67, 23, 5, 5]),
            (Sharing::Equal, [25; 4]),
            (Sharing::Donate, [0, 0, 100, 0]),
            (Sharing::None, [0; 4]),
        ] {
            let shares = shares(slots, sharing);
            assert!(
                shares.iter().zip(expected).all(|(share, expected)| share.abs_diff(expected) <= 4),
                "{sharing:?}: {shares:?}"
            );
        }
    }
}

#[test]
fn a_sites_own_job_preempts_only_as_many_guests_as_it_needs() {
    // A guest goes on after a pause that is shorter than it has run.
    for (preemption, time, done, reruns) in
        [(Preemption::Limited, 1000, 2, 0), (Preemption::Limited, 9000, 2, 2), (Preemption::None, 1000, 0, 0)]
    {
        let mut world = World::new(1, &[(0, 0), (0, 2), (0, 2), (0, 2), (1, 0)]);
        for node in 1..4 {
            world.configure(node, |settings| settings.preemption = preemption);
        }
        world.script = Box::new(|_, _, _| (ms(60_000), OK));
        world.configure(4, |settings| settings.second_runs = false);
        let guest = world.submit(4, 6, JobSpec::default());
        world.run_for(ms(5000));
        world.script = Box::new(move |_, _, _| (ms(time), OK));
        let own = world.submit(0, 2, JobSpec::default());
        world.run_for(ms(time + 500));
        assert_eq!(world.results_of(own).len(), done);
        world.run_to_rest();
        assert_eq!(
            world
                .results_of(guest)
                .iter()
                .filter(|result| result.attempt == 2 && result.outcome == OK)
                .count(),
            reruns
        );
    }
}

#[test]
fn nobody_is_preempted_while_a_slot_is_free() {
    let mut world = World::new(1, &[(0, 1), (1, 0), (0, 1)]);
    world.script = Box::new(|_, _, _| (ms(60_000), OK));
    world.submit(1, 1, JobSpec::default());
    world.run_for(ms(5000));
    world.submit(0, 1, JobSpec::default());
    world.run_to_rest();
    assert_eq!(world.starts.len(), 2);
}

#[test]
fn a_disagreement_is_settled_by_a_further_run_and_earns_the_odd_site_nothing() {
    let mut world = World::new(1, &[(0, 0), (1, 2), (2, 2), (3, 2)]);
    world.liars.insert(1);
    let job = world.submit(0, 30, JobSpec { verify: Some(2), ..JobSpec::default() });
    world.run_to_rest();
    let results = world.results_of(job);
    assert!(results.len() == 30 && results.iter().all(|result| result.outcome == OK && result.node != 1));
    let outvoted = results.iter().filter(|result| result.dissenters == [1]).count();
    assert!(outvoted > 0 && world.starts.len() <= 60 + outvoted);
    assert_eq!([1, 2, 3].map(|site| account(&world, 0, site).received), [0, 30_000, 30_000]);
    assert_eq!([1, 2, 3].map(|node| account(&world, node, 0).supplied), [0, 30_000, 30_000]);
}

#[test]
fn a_disagreement_that_no_site_is_left_to_settle_fails_the_task() {
    let mut world = World::new(1, &[(0, 1), (1, 1)]);
    world.liars.insert(1);
    let job = world.submit(0, 1, JobSpec { verify: Some(2), ..JobSpec::default() });
    world.run_to_rest();
    assert!(world.results_of(job)[0].outcome.to_string().starts_with("the results of 2 sites disagree"));
    assert_eq!((account(&world, 0, 1).received, account(&world, 1, 0).supplied), (0, 0));
}

#[test]
fn a_supplier_of_the_first_release_still_counts_each_of_its_votes_once() {
    let released = |site| NodeSpec { build: Build::FIRST, ..NodeSpec::new(site, 1) };
    let mut world = World::of_specs(1, [NodeSpec::new(0, 0), released(1), released(2)]);
    world.submit(0, 5, JobSpec { verify: Some(2), ..JobSpec::default() });
    world.run_to_rest();
    assert_eq!([1, 2].map(|node| account(&world, node, 0).supplied), [5000, 5000]);
}
