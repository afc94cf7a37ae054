//! The limits on a stranger's time and bytes.

use std::time::Duration;

use troc_model::JobSpec;
use troc_model::units::{Size, Span};

use crate::OK;
use crate::world::{NodeSpec, World, ms};

const HOST: usize = 0;
const MINUTE: Duration = Duration::from_secs(60);

/// A host that gives a stranger one minute, and two other sites without slots. Each task takes `minutes`.
fn host_and_guests(slots: u32, are_strangers: [bool; 2], minutes: u32) -> World {
    let mut host = NodeSpec::new(0, slots);
    host.settings.stranger_time = Some(Span(MINUTE));
    let guests =
        [1, 2].map(|site| NodeSpec { is_stranger: are_strangers[site - 1], ..NodeSpec::new(site as u8, 0) });
    let mut world = World::of_specs(1, [host].into_iter().chain(guests));
    world.script = Box::new(move |_, _, _| (minutes * MINUTE, OK));
    world
}

#[test]
fn only_a_strangers_run_is_ended_and_only_as_many_as_another_site_needs() {
    for (is_stranger, starts) in [(true, 5), (false, 4)] {
        let mut world = host_and_guests(3, [is_stranger, true], 4);
        world.submit(1, 3, JobSpec::default());
        world.run_for(2 * MINUTE);
        assert_eq!(world.starts.len(), 3);
        world.script = Box::new(|_, _, _| (ms(1000), OK));
        let short = world.submit(2, 1, JobSpec::default());
        world.run_for(ms(5000));
        assert_eq!(world.results_of(short).len(), usize::from(is_stranger));
        world.run_to_rest();
        assert_eq!(world.starts.len(), starts);
    }
}

#[test]
fn a_stranger_keeps_its_slot_for_its_time_and_its_own_tasks_never_end_it() {
    let mut world = host_and_guests(1, [true, true], 3);
    world.submit(1, 2, JobSpec::default());
    world.run_for(3 * MINUTE + ms(10_000));
    assert_eq!(world.starts.len(), 2);
    world.submit(2, 1, JobSpec::default());
    world.run_for(ms(45_000));
    assert_eq!(world.starts.len(), 2);
    world.run_for(ms(10_000));
    assert_eq!(world.starts.len(), 3);
    assert!(matches!(&world.left_out[..], [(_, HOST, reason)] if reason.contains("--checkpoint")));
}

#[test]
fn two_strangers_whose_tasks_are_too_long_both_finish() {
    let mut world = host_and_guests(1, [true, true], 7);
    let jobs = [1, 2].map(|owner| world.submit(owner, 1, JobSpec::default()));
    world.run_for(25 * MINUTE);
    assert_eq!(jobs.map(|job| world.results_of(job).len()), [1, 1]);
}

#[test]
fn a_task_that_checkpoints_loses_no_work_to_the_limit() {
    let mut world = host_and_guests(1, [true, true], 4);
    let saving = || JobSpec { checkpoint: Some("state".into()), ..JobSpec::default() };
    let jobs = [1, 2].map(|owner| world.submit(owner, 1, saving()));
    world.run_for(8 * MINUTE + ms(30_000));
    assert_eq!(jobs.map(|job| world.results_of(job).len()), [1, 1]);
    assert!(world.starts.len() >= 4 && world.left_out.is_empty());
}

#[test]
fn a_verified_task_fails_for_the_size_of_its_result_only_if_enough_sites_name_that_size() {
    for (oversized_at, successes) in [(&[1][..], 6), (&[1, 2, 3, 4], 0)] {
        let lenders = (1..=4).map(|site| {
            let mut lender = NodeSpec::new(site, 1);
            lender.settings.stranger_bytes = Some(Size(1 << 20));
            lender
        });
        let owner = NodeSpec { is_stranger: true, ..NodeSpec::new(0, 0) };
        let mut world = World::of_specs(1, [owner].into_iter().chain(lenders));
        world.result_bytes.extend(oversized_at.iter().map(|&node| (node, u64::MAX)));
        let job = world.submit(0, 6, JobSpec { verify: Some(2), ..JobSpec::default() });
        world.run_to_rest();
        let results = world.results_of(job);
        assert_eq!(
            (results.len(), results.iter().filter(|result| result.outcome == OK).count()),
            (6, successes)
        );
        assert!(world.starts.iter().any(|start| start.node == 1) && world.starts.len() <= 6 * 3);
    }
}
