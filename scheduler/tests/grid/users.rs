//! Sharing a site between its users, and holding users and other sites to their quotas.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use troc_model::internal::{Build, GPUS, JobOptions, Stock};
use troc_model::units::{Size, Span};
use troc_model::{JobId, JobSpec};
use troc_scheduler::internal::{Consumer, Event, Quota, QuotaLimit, Settings, SupplierStatus, UserObstacle};

use crate::OK;
use crate::world::jobs::{with_files, with_tasks};
use crate::world::{NodeSpec, World, ms};

const ENDLESS: u64 = 1_000_000;

/// One site, whose nodes 0 and 1 have no slots. Its tasks take from half a second to one and a half.
fn site_with(slots: &[u32], change: impl Fn(&mut Settings)) -> World {
    let mut settings = Settings::default();
    change(&mut settings);
    let spec = |&slots| NodeSpec { settings: settings.clone(), ..NodeSpec::new(0, slots) };
    let mut world = World::of_specs(1, [0, 0].iter().chain(slots).map(spec));
    world.script = Box::new(|_, task, _| (ms(500 + task * 7919 % 1000), OK));
    world
}

fn submit(world: &mut World, user: &str, owner: usize, spec: JobSpec) -> JobId {
    world.submit_as(user, owner, with_tasks(ENDLESS, spec), JobOptions::default())
}

fn with_priority(priority: i32) -> JobSpec {
    JobSpec { priority, ..JobSpec::default() }
}

/// Runs the world, and gives the part of the tasks started meanwhile that were a job's.
fn share_during(world: &mut World, job: JobId, time: Duration) -> f64 {
    let before = world.starts.len();
    world.run_for(time);
    let starts = &world.starts[before..];
    starts.iter().filter(|start| start.job == job).count() as f64 / starts.len() as f64
}

/// How many of some jobs' tasks have started and have no result.
fn running(world: &World, jobs: &[JobId]) -> usize {
    let starts = world.starts.iter().filter(|start| jobs.contains(&start.job));
    starts.filter(|start| !world.results.contains_key(&(start.job, start.task))).count()
}

/// Runs the world, and gives the most tasks of some jobs that ran at once.
fn most_running_during(world: &mut World, jobs: &[JobId], seconds: u32) -> usize {
    let sample = |_| {
        world.run_for(ms(100));
        running(world, jobs)
    };
    (0..seconds * 10).map(sample).max().unwrap()
}

fn user_obstacle(world: &World, owner: usize, job: JobId) -> Option<UserObstacle> {
    world.scheduler(owner).explain(job, None).unwrap().user_obstacle
}

#[test]
fn one_job_gets_as_much_as_another_users_four_on_whichever_nodes_they_were_submitted() {
    for owners_of_four in [[0; 4], [1; 4], [0, 1, 2, 3]] {
        let mut world = site_with(&[4, 3, 1], |_| {});
        let four = owners_of_four.map(|owner| submit(&mut world, "ann", owner, JobSpec::default()));
        let one = submit(&mut world, "bob", 0, JobSpec::default());
        let share = share_during(&mut world, one, ms(60_000));
        assert!((0.45..=0.55).contains(&share), "{share} against jobs on {owners_of_four:?}");
        let done = four.map(|job| world.results_of(job).len());
        let mean = done.iter().sum::<usize>() / 4;
        assert!(done.iter().all(|count| count.abs_diff(mean) <= mean / 4), "{done:?} on {owners_of_four:?}");
        let obstacle = user_obstacle(&world, 0, one);
        assert!(
            matches!(&obstacle, Some(UserObstacle::Shares { others, .. }) if others[0].0 == "ann"),
            "{obstacle:?}"
        );
    }
}

#[test]
fn two_users_of_one_owner_leave_a_third_of_small_nodes_to_the_user_of_another() {
    for slots in [&[1, 1][..], &[1, 2, 1], &[1; 6]] {
        let mut world = site_with(slots, |_| {});
        let [.., alone] = [("ann", 0), ("bob", 0), ("cy", 1)]
            .map(|(user, owner)| submit(&mut world, user, owner, JobSpec::default()));
        let share = share_during(&mut world, alone, ms(120_000));
        assert!((0.28..=0.38).contains(&share), "{share} of {slots:?}");
    }
}

#[test]
fn a_user_who_has_had_the_site_gets_less_for_a_while_and_then_half() {
    for owner_of_newcomer in [0, 1] {
        let mut world = site_with(&[8, 8], |settings| settings.usage_half_life = Span::secs(30));
        let early = submit(&mut world, "ann", 0, JobSpec::default());
        world.run_for(ms(30_000));
        submit(&mut world, "bob", owner_of_newcomer, JobSpec::default());
        world.run_for(ms(4000));
        let at_first = share_during(&mut world, early, ms(8000));
        world.run_for(ms(90_000));
        let later = share_during(&mut world, early, ms(20_000));
        assert!(
            (0.2..0.43).contains(&at_first) && (0.45..=0.55).contains(&later),
            "{at_first}, then {later}"
        );
    }
}

#[test]
fn a_higher_priority_takes_the_site_and_the_other_user_is_told_whose_it_is() {
    for owner_of_urgent in [0, 1] {
        let mut world = site_with(&[4, 4], |_| {});
        let plain = submit(&mut world, "bob", 0, JobSpec::default());
        submit(&mut world, "ann", owner_of_urgent, with_priority(1_000_000));
        world.run_for(ms(6000));
        assert_eq!(share_during(&mut world, plain, ms(10_000)), 0.0);
        let behind = UserObstacle::Priority { user: "ann".into(), priority: 1_000_000 };
        assert_eq!(user_obstacle(&world, 0, plain), Some(behind));
    }
}

#[test]
fn under_a_limit_no_priority_gains_more_than_its_factor_but_still_orders_a_users_own_jobs() {
    for owner_of_urgent in [0, 1] {
        let mut world = site_with(&[4, 4, 4], |settings| settings.max_priority_factor = 3.0);
        let plain = submit(&mut world, "bob", 0, JobSpec::default());
        submit(&mut world, "ann", owner_of_urgent, with_priority(i32::MAX));
        let her_other = submit(&mut world, "ann", owner_of_urgent, with_priority(5));
        world.run_for(ms(6000));
        let done_before = world.results_of(her_other).len();
        let share = share_during(&mut world, plain, ms(60_000));
        assert!((0.2..=0.3).contains(&share), "{share} against node {owner_of_urgent}");
        assert_eq!(world.results_of(her_other).len(), done_before);
    }
}

#[test]
fn a_node_of_the_first_release_is_shared_between_the_users_of_an_owner_too() {
    let old = NodeSpec { build: Build::FIRST, ..NodeSpec::new(0, 8) };
    let mut world = World::of_specs(1, [NodeSpec::new(0, 0), old]);
    for _ in 0..4 {
        submit(&mut world, "ann", 0, JobSpec::default());
    }
    let one = submit(&mut world, "bob", 0, JobSpec::default());
    let share = share_during(&mut world, one, ms(60_000));
    assert!((0.45..=0.55).contains(&share), "{share}");
}

#[test]
fn a_users_jobs_together_keep_to_the_quota_of_slots_and_others_have_the_rest() {
    let mut world = site_with(&[4, 4], |settings| {
        settings.quotas.each_user.slots = Some(6);
        settings.quotas.users.insert("ann".into(), Quota { slots: Some(3), ..Quota::default() });
    });
    world.store_time = ms(0);
    let hers = [(); 2].map(|()| submit(&mut world, "Ann", 0, JobSpec::default()));
    assert_eq!(most_running_during(&mut world, &hers, 10), 3);
    assert_eq!(user_obstacle(&world, 0, hers[0]), Some(UserObstacle::Quota(QuotaLimit::Slots(3))));
    let his = submit(&mut world, "bob", 0, JobSpec::default());
    world.run_for(ms(3000));
    assert!((5..=6).contains(&most_running_during(&mut world, &[his], 10)));

    let wide = submit(&mut world, "Ann", 0, JobSpec { cpus: Some(4), ..JobSpec::default() });
    world.run_for(ms(3000));
    assert_eq!(user_obstacle(&world, 0, wide), Some(UserObstacle::TaskBeyondQuota(QuotaLimit::Slots(3))));
    world.configure(0, |settings| settings.quotas = Default::default());
    world.run_until("the wide job runs", |world| !world.results_of(wide).is_empty());
}

#[test]
fn a_quota_counts_what_the_user_runs_through_another_node() {
    let mut world = site_with(&[8], |settings| settings.quotas.each_user.slots = Some(3));
    world.script = Box::new(|_, _, _| (ms(600_000), OK));
    let first = submit(&mut world, "ann", 0, JobSpec::default());
    world.run_for(ms(3000));
    let second = submit(&mut world, "ann", 1, JobSpec::default());
    assert_eq!(most_running_during(&mut world, &[first, second], 20), 3);
    assert_eq!(
        user_obstacle(&world, 1, second),
        Some(UserObstacle::QuotaUsedElsewhere(QuotaLimit::Slots(3)))
    );
    world.handle(0, Event::JobCanceled(first));
    assert_eq!(most_running_during(&mut world, &[second], 20), 3);
}

fn node_with_gpus(site: u8, settings: Settings) -> NodeSpec {
    let stocks = [(GPUS.into(), Stock { total: 4, for_guests: 4 })].into();
    NodeSpec { stocks, settings, ..NodeSpec::new(site, 8) }
}

fn submit_with_gpu(world: &mut World) -> JobId {
    let options = JobOptions { resources: [(GPUS.into(), 1)].into(), ..JobOptions::default() };
    world.submit_as("ann", 0, with_tasks(ENDLESS, JobSpec::default()), options)
}

#[test]
fn a_quota_of_gpus_leaves_the_users_other_tasks_free() {
    let mut settings = Settings::default();
    settings.quotas.each_user.gpus = Some(2);
    let mut world = World::of_specs(1, [node_with_gpus(0, settings)]);
    world.store_time = ms(0);
    let with_gpus = submit_with_gpu(&mut world);
    let plain = submit(&mut world, "ann", 0, JobSpec::default());
    assert_eq!(most_running_during(&mut world, &[with_gpus], 10), 2);
    assert!(world.results_of(plain).len() >= 50);
    assert_eq!(user_obstacle(&world, 0, with_gpus), Some(UserObstacle::Quota(QuotaLimit::Gpus(2))));
}

#[test]
fn a_user_who_stores_too_much_starts_nothing_until_there_is_room_again() {
    let mut world = site_with(&[2], |settings| settings.quotas.each_user.stored = Some(Size(1000)));
    world.handle(0, Event::UsersOverStorageQuota(["ann".into()].into()));
    let [hers, his] = ["ann", "bob"].map(|user| submit(&mut world, user, 0, JobSpec::default()));
    assert_eq!(share_during(&mut world, his, ms(5000)), 1.0);
    assert_eq!(user_obstacle(&world, 0, hers), Some(UserObstacle::Quota(QuotaLimit::Stored(1000))));
    world.handle(0, Event::UsersOverStorageQuota([].into()));
    assert!(share_during(&mut world, hers, ms(10_000)) > 0.3);
}

#[test]
fn at_most_one_queued_task_for_each_slot_starts_once_a_user_stores_too_much() {
    let mut world = site_with(&[2], |settings| settings.quotas.each_user.stored = Some(Size(1000)));
    world.script = Box::new(|_, _, _| (ms(100), OK));
    world.latency = ms(0);
    submit(&mut world, "ann", 0, JobSpec::default());
    world.run_for(ms(5050));
    let before = world.starts.len();
    world.handle(0, Event::UsersOverStorageQuota(["ann".into()].into()));
    world.run_for(ms(5000));
    assert!(before > 50, "{before}");
    assert!(world.starts.len() <= before + 2, "{} more than {before}", world.starts.len() - before);
}

/// Two owners of one site without slots, and node 2 of another site, which has this quota for them.
fn guests_with_quota(quota: Quota) -> World {
    let mut settings = Settings::default();
    settings.quotas.each_site = quota;
    let mut world =
        World::of_specs(1, [NodeSpec::new(0, 0), NodeSpec::new(0, 0), node_with_gpus(1, settings)]);
    world.script = Box::new(|_, task, _| (ms(500 + task * 7919 % 1000), OK));
    (world.store_time, world.latency) = (ms(0), ms(0));
    world
}

fn status_of_host(world: &World, job: JobId) -> SupplierStatus {
    let mut statuses = world.scheduler(0).explain(job, None).unwrap().nodes.into_iter();
    statuses.find(|(node, _)| *node == world.peer(2).node).unwrap().1
}

#[test]
fn the_owners_of_another_site_together_keep_to_its_quota_of_slots() {
    let mut world = guests_with_quota(Quota { slots: Some(3), ..Quota::default() });
    let jobs = [0, 1].map(|owner| submit(&mut world, "ann", owner, JobSpec::default()));
    assert_eq!(most_running_during(&mut world, &jobs, 20), 3);
    assert!(jobs.iter().all(|&job| world.results_of(job).len() >= 15));
    let waiting = submit(&mut world, "ann", 0, with_priority(-1));
    world.run_for(ms(3000));
    assert_eq!(status_of_host(&world, waiting), SupplierStatus::SiteQuota(QuotaLimit::Slots(3)));
}

#[test]
fn another_site_keeps_to_its_quota_of_gpus() {
    let mut world = guests_with_quota(Quota { gpus: Some(1), ..Quota::default() });
    let job = submit_with_gpu(&mut world);
    assert_eq!(most_running_during(&mut world, &[job], 10), 1);
    assert!(world.results_of(job).len() >= 7);
}

#[test]
fn another_site_has_only_as_many_inputs_at_a_node_as_its_quota_stores() {
    let submit_with_inputs = |world: &mut World| {
        world.submit_as("ann", 0, with_files(12, 12, JobSpec::default()), JobOptions::default())
    };
    // Each input has 16 MiB.
    let mut world = guests_with_quota(Quota { stored: Some(Size(40 << 20)), ..Quota::default() });
    world.fetch_time = ms(10);
    let job = submit_with_inputs(&mut world);
    assert_eq!(most_running_during(&mut world, &[job], 60), 2);
    assert_eq!(world.results_of(job).iter().filter(|result| result.outcome == OK).count(), 12);

    let mut world = guests_with_quota(Quota { stored: Some(Size(1 << 20)), ..Quota::default() });
    let job = submit_with_inputs(&mut world);
    world.run_for(ms(10_000));
    let status = status_of_host(&world, job);
    assert!(matches!(&status, SupplierStatus::Declines(reason) if reason.contains("quota")), "{status:?}");
    assert!(world.starts.is_empty());
}

#[test]
fn owner_and_host_each_record_a_run_once_even_if_it_is_canceled() {
    let mut world = World::new(1, &[(0, 0), (1, 4)]);
    world.script = Box::new(|_, task, _| (ms(if task == 1 { 3000 } else { 600_000 }), OK));
    let job = world.submit(0, 2, JobSpec { cpus: Some(2), ..JobSpec::default() });
    world.run_for(ms(20_000));
    world.handle(0, Event::JobCanceled(job));
    world.run_to_rest();
    for (recorder, consumer) in [(0, Consumer::Job(job)), (1, Consumer::Guest(world.peer(0).site))] {
        let uses =
            Vec::from_iter(world.uses.iter().filter(|(node, _)| *node == recorder).map(|(_, used)| used));
        assert!(uses.iter().all(|used| (used.consumer, used.slots) == (consumer, 2)), "{uses:?}");
        let seconds = Vec::from_iter(uses.iter().map(|used| used.time.as_secs()));
        assert!(matches!(seconds[..], [3, 17..=20]), "{seconds:?} at node {recorder}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 24,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn under_a_limit_every_user_gets_a_part_whatever_the_jobs_and_their_priorities(
        slots in prop::collection::vec(1..5u32, 1..4),
        jobs in prop::collection::vec((0..3usize, 0..2usize, prop::sample::select(&[-9, 0, 1, i32::MAX])), 2..7),
    ) {
        let mut world = site_with(&slots, |settings| settings.max_priority_factor = 2.0);
        let mut jobs_by_user = [const { Vec::new() }; 3];
        for (user, owner, priority) in jobs {
            jobs_by_user[user].push(submit(&mut world, ["ann", "bob", "cy"][user], owner, with_priority(priority)));
        }
        world.run_for(ms(60_000));
        for jobs in jobs_by_user.iter().filter(|jobs| !jobs.is_empty()) {
            let done: usize = jobs.iter().map(|&job| world.results_of(job).len()).sum();
            // The least share, against two users with the highest priority, is a fifth.
            prop_assert!(done * 7 >= world.results.len(), "{done} of {}", world.results.len());
        }
    }
}
