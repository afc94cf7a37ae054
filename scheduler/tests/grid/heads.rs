//! Owners that deal with their suppliers through heads.

use std::collections::BTreeSet;

use troc_model::internal::Build;
use troc_model::units::Size;
use troc_model::{JobId, JobSpec, SiteId};
use troc_scheduler::internal::{Controls, Event, Gauges, Service, Sharing, Steering};

use crate::OK;
use crate::world::{NodeSpec, World, ms};

const OWNER: usize = 0;
const FAR_NODES: usize = 6;
/// The far node with the best index.
const BEST: usize = 3;

/// An owner without slots, and a site of nodes with 2 slots that is 80 ms away. Tasks take 200 ms.
fn with_far_site(change: impl Fn(usize, &mut NodeSpec)) -> World {
    let specs = (0..=FAR_NODES).map(|index| {
        let mut spec = if index == OWNER { NodeSpec::new(0, 0) } else { NodeSpec::new(1, 2) };
        change(index, &mut spec);
        spec
    });
    let mut world = World::of_specs(1, specs);
    world.latency_between_sites = ms(40);
    world.script = Box::new(|_, _, _| (ms(200), OK));
    let gauges = Gauges { speed: 2.0, free_memory: u64::MAX, free_disk: u64::MAX, battery: 1.0 };
    world.handle(BEST, Event::MachineMeasured(gauges));
    world
}

fn far_site() -> World {
    with_far_site(|_, _| {})
}

/// Submits a job, and runs until a head places its tasks.
fn submit_and_await_head(world: &mut World, tasks: u64) -> JobId {
    let job = world.submit(OWNER, tasks, JobSpec::default());
    world.run_until("there is a head", |world| world.scheduler(OWNER).heads().len() == 1);
    world.run_for(ms(1000));
    job
}

fn nodes_with_results(world: &World, job: JobId) -> BTreeSet<usize> {
    world.results_of(job).iter().map(|stored| stored.node).collect()
}

fn received_from(world: &World, site: u8) -> u64 {
    let found = world.scheduler(OWNER).ledger().find(|(other, _)| *other == SiteId([site; 32]));
    found.map_or(0, |(_, favours)| favours.received)
}

#[test]
fn a_far_site_works_through_its_best_node_with_a_fraction_of_the_messages_and_runs_each_task_once() {
    let messages_of_owner = |has_heads: bool| {
        let mut world = with_far_site(|_, spec| spec.settings.heads = has_heads);
        let job = world.submit(OWNER, 3000, JobSpec::default());
        world.run_for(ms(5000));
        world.messages_between.clear();
        world.run_for(ms(20_000));
        let with_owner = world.messages_between.iter().filter(|((from, to), _)| [from, to].contains(&&OWNER));
        let with_owner = Vec::from_iter(with_owner.map(|(&(from, to), &count)| (from.max(to), count)));
        world.run_to_rest();
        assert_eq!((world.results_of(job).len(), world.starts.len()), (3000, 3000));
        assert_eq!(received_from(&world, 1), 3000 * 200);
        assert!(world.elapsed() < ms(52_000), "{:?}", world.elapsed());
        with_owner
    };
    let total = |counts: &[(usize, u64)]| counts.iter().map(|(_, count)| count).sum::<u64>();
    let (with, without) = (messages_of_owner(true), messages_of_owner(false));
    assert!(5 * total(&with) < total(&without), "{with:?} against {without:?}");
    // A search for further suppliers is still answered by each node.
    assert!(with.iter().all(|&(node, count)| (node == BEST) == (count > 100)), "{with:?}");
}

#[test]
fn a_head_fills_slots_that_take_no_queue_without_a_round_trip_to_the_owner() {
    let seconds = |has_heads: bool| {
        let mut world = with_far_site(|index, spec| {
            spec.settings.heads = has_heads;
            // A supplier lets a site with this quota queue nothing.
            if index != OWNER {
                spec.settings.quotas.each_site.stored = Some(Size::mib(1024));
            }
        });
        world.submit(OWNER, 1800, JobSpec::default());
        world.run_to_rest();
        world.elapsed().as_secs_f64()
    };
    let (with, without) = (seconds(true), seconds(false));
    assert!(with < 33.0 && without > 41.0, "{with} s against {without} s");
}

#[test]
fn near_suppliers_long_tasks_strangers_and_old_nodes_get_no_head() {
    let mut near = far_site();
    near.latency_between_sites = ms(1);
    let mut with_long_tasks = far_site();
    with_long_tasks.script = Box::new(|_, _, _| (ms(5000), OK));
    let of_strangers = with_far_site(|index, spec| spec.is_stranger = index == OWNER);
    let old = with_far_site(|index, spec| spec.build = if index > 2 { Build::FIRST } else { spec.build });
    for (what, mut world) in [("near", near), ("long", with_long_tasks), ("old", old)] {
        let job = world.submit(OWNER, 1000, JobSpec::default());
        for _ in 0..120 {
            world.run_for(ms(100));
            assert_eq!(world.scheduler(OWNER).heads().len(), 0, "{what}");
        }
        assert_eq!(nodes_with_results(&world, job).len(), FAR_NODES, "{what}");
    }

    // Here only the suppliers take the owner for a stranger, so it does appoint a head. That head refuses.
    let mut world = of_strangers;
    let job = submit_and_await_head(&mut world, 600);
    world.run_until("the head is given up", |world| world.scheduler(OWNER).heads().is_empty());
    assert!(world.results_of(job).len() < 500, "the head has lasted as long as the job");
    world.run_to_rest();
    assert_eq!(world.results_of(job).len(), 600);
}

#[test]
fn a_head_places_nothing_on_a_member_that_takes_no_guests() {
    let mut world = with_far_site(|index, spec| {
        if index == BEST {
            spec.settings.sharing = Sharing::None;
        }
    });
    let job = submit_and_await_head(&mut world, 600);
    world.run_to_rest();
    assert_eq!(world.results_of(job).len(), 600);
    assert!(world.starts.iter().all(|start| start.node != BEST));
}

#[test]
fn the_range_of_a_group_that_stops_taking_tasks_goes_to_another_group() {
    let specs = (0..=8).map(|index| NodeSpec::new(index.min(1) + index / 5, 2 * u32::from(index > 0)));
    let mut world = World::of_specs(1, specs);
    world.latency_between_sites = ms(40);
    world.script = Box::new(|_, _, _| (ms(50), OK));
    let job = world.submit(OWNER, 3000, JobSpec::default());
    world.run_until("there are two heads", |world| world.scheduler(OWNER).heads().len() == 2);
    world.run_for(ms(2000));
    for node in 1..=4 {
        world.handle(node, Event::ServiceChanged(Service::Drained));
    }
    world.run_until("the job has ended", |world| world.results_of(job).len() == 3000);
}

#[test]
fn members_stop_the_runs_of_an_owner_that_only_their_head_knows_to_be_expelled() {
    let mut world = far_site();
    world.configure(OWNER, |settings| settings.heads_above = 2);
    world.script = Box::new(|_, _, _| (ms(20_000), OK));
    let job = submit_and_await_head(&mut world, 2 * FAR_NODES as u64);
    assert_eq!(world.starts.len(), 2 * FAR_NODES);
    let supplies =
        |world: &World| (1..=FAR_NODES).filter(|&node| world.scheduler(node).slots_in_use() > 0).count();
    assert_eq!(supplies(&world), FAR_NODES);
    let owner = world.peer(OWNER).node;
    world.kill(OWNER);
    world.handle(BEST, Event::MemberExpelled(owner));
    world.run_for(ms(1000));
    assert_eq!(supplies(&world), 0);
    assert!(world.results_of(job).is_empty());
}

#[test]
fn when_a_head_dies_only_its_own_runs_are_repeated_and_another_takes_over() {
    let mut world = far_site();
    let job = submit_and_await_head(&mut world, 2000);
    world.kill(BEST);
    world.run_until("the head is given up", |world| world.scheduler(OWNER).heads().is_empty());
    world.run_until("there is a new head", |world| world.scheduler(OWNER).heads().len() == 1);
    world.run_to_rest();
    assert_eq!(world.results_of(job).len(), 2000);
    // The tasks whose placement the owner had yet to hear of run again too. That is at most one for each slot.
    assert!(world.starts.len() <= 2000 + 2 * FAR_NODES, "{} runs", world.starts.len());
    assert_eq!(received_from(&world, 1), 2000 * 200);
}

#[test]
fn a_head_that_is_cut_off_from_its_owner_stops_placing_and_changes_nothing_when_it_is_back() {
    let mut world = far_site();
    let job = submit_and_await_head(&mut world, 2000);
    world.broken_links.extend([(OWNER, BEST), (BEST, OWNER)]);
    world.run_for(ms(6000));
    let starts_before = world.starts.len();
    world.run_for(ms(2000));
    assert!(world.starts[starts_before..].iter().all(|start| start.node != BEST));
    assert!(world.starts.len() > starts_before + 50, "the other members do not work on");
    world.broken_links.clear();
    world.run_to_rest();
    assert_eq!(world.results_of(job).len(), 2000);
    assert_eq!(received_from(&world, 1), 2000 * 200);
}

#[test]
fn a_member_that_its_head_cannot_reach_works_for_the_owner_directly() {
    let mut world = far_site();
    world.broken_links.extend([(1, BEST), (BEST, 1)]);
    let job = submit_and_await_head(&mut world, 2000);
    world.run_to_rest();
    let on_member = world.results_of(job).iter().filter(|stored| stored.node == 1).count();
    assert!(on_member > 200, "{on_member} results");
    assert!(world.results_of(job).iter().all(|stored| stored.attempt == 1));
}

#[test]
fn a_dead_member_is_given_up_as_soon_as_a_direct_supplier() {
    let seconds_until_repeated = |has_heads: bool| {
        let mut world = World::new(1, &[(0, 0), (0, 1), (0, 1), (0, 1), (0, 1), (0, 1)]);
        world.configure(OWNER, |settings| (settings.heads, settings.heads_above) = (has_heads, 2));
        world.script = Box::new(|_, _, _| (ms(100_000), OK));
        world.submit(OWNER, 4, JobSpec::default());
        world.run_for(ms(5500));
        assert_eq!(world.scheduler(OWNER).heads().len(), usize::from(has_heads));
        // Among equals, the last node is the head.
        let victim = world.starts.iter().map(|start| start.node).min().unwrap();
        world.kill(victim);
        let killed_at = world.elapsed();
        world.run_until("the task runs again", |world| world.starts.len() == 5);
        (world.elapsed() - killed_at).as_secs_f64()
    };
    let (with, without) = (seconds_until_repeated(true), seconds_until_repeated(false));
    assert!(with <= without + 1.1, "{with} s against {without} s");
}

#[test]
fn a_range_is_taken_back_when_its_job_is_held_or_loses_tasks_or_must_make_way() {
    let mut world = far_site();
    let job = submit_and_await_head(&mut world, 3000);
    let steer = |world: &mut World, steering| {
        world.handle(OWNER, Event::JobSteered(job, steering));
        world.run_for(ms(500));
        let starts_before = world.starts.len();
        world.run_for(ms(4000));
        Vec::from_iter(world.starts[starts_before..].iter().map(|start| start.task))
    };
    let started = steer(&mut world, Steering::Control(Controls { is_held: true, ..Controls::default() }));
    assert!(started.is_empty(), "{started:?}");
    assert!(steer(&mut world, Steering::Control(Controls::default())).len() > 200);
    let started = steer(&mut world, Steering::Cancel((1..1500).into()));
    assert!(started.len() > 200 && started.iter().all(|&task| task >= 1500), "{started:?}");

    let urgent = world.submit(OWNER, 12, JobSpec { priority: 5, ..JobSpec::default() });
    world.run_for(ms(1500));
    assert_eq!(world.results_of(urgent).len(), 12);
    world.run_to_rest();
    let tasks = BTreeSet::from_iter(world.starts.iter().map(|start| (start.job, start.task)));
    assert_eq!(tasks.len(), world.starts.len(), "a task has run twice");
}

#[test]
fn an_owner_that_restarts_finds_the_runs_of_members() {
    let mut world = World::of_one_site(1, 40, 4);
    world.settle_tree(20, "at first");
    world.run_for(ms(2000));
    world.configure(OWNER, |settings| settings.heads_above = 8);
    world.script = Box::new(|_, _, _| (ms(30_000), OK));
    let job = world.submit(OWNER, 40, JobSpec::default());
    world.run_for(ms(3000));
    assert_eq!((world.scheduler(OWNER).heads().len(), world.starts.len()), (1, 40));
    world.start(OWNER);
    world.run_to_rest();
    // Only the task on the owner's own slot is lost.
    assert_eq!((world.results_of(job).len(), world.starts.len()), (40, 41));
}

#[test]
fn in_a_large_site_only_agents_and_heads_talk_to_the_owner_until_it_has_no_job() {
    let mut world = World::of_one_site(1, 150, 16);
    world.settle_tree(20, "at first");
    world.run_for(ms(2000));
    world.configure(OWNER, |settings| settings.heads_above = 100);
    world.messages_between.clear();
    let job = world.submit(OWNER, 600, JobSpec::default());
    world.run_for(ms(1500));
    assert_eq!(world.scheduler(OWNER).heads().len(), 2);
    world.run_to_rest();
    assert_eq!((nodes_with_results(&world, job).len(), world.starts.len()), (150, 600));
    let senders = world.messages_between.keys().filter(|(_, to)| *to == OWNER).count();
    assert!(senders < 50, "{senders} nodes have talked to the owner");
    world.run_for(ms(3000));
    assert_eq!(world.scheduler(OWNER).heads().len(), 0);
}

#[test]
fn the_members_of_one_head_count_as_one_site_for_verification() {
    let mut world = World::new(1, &[(0, 0), (1, 1), (1, 1), (1, 1), (2, 1), (2, 1), (2, 1), (3, 1)]);
    world.configure(OWNER, |settings| settings.heads_above = 2);
    world.liars.extend([1, 2, 3]);
    let job = world.submit(OWNER, 30, JobSpec { verify: Some(2), ..JobSpec::default() });
    world.run_for(ms(3000));
    assert_eq!(world.scheduler(OWNER).heads().len(), 2);
    world.run_to_rest();
    assert_eq!(world.results_of(job).len(), 30);
    assert!(nodes_with_results(&world, job).iter().all(|&node| node > 3));
    assert_eq!((received_from(&world, 1), received_from(&world, 2)), (0, 30_000));
}
