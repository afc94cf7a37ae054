//! Commands that some nodes, or all, cannot launch.

use std::collections::BTreeSet;

use troc_model::internal::Outcome;
use troc_model::{JobId, JobSpec};
use troc_scheduler::internal::{Event, JobPast, LoadedJob};

use crate::OK;
use crate::world::jobs::with_tasks;
use crate::world::{World, ms};

const NOT_FOUND: Outcome = Outcome::Exited(127);

/// An owner without slots, and ten suppliers of its site.
fn ten_nodes(seed: u64) -> World {
    World::new(seed, &[[(0, 0)].as_slice(), &[(0, 1); 10]].concat())
}

fn launches(world: &World, job: JobId) -> usize {
    world.starts.iter().filter(|start| start.job == job).count()
}

fn failed_tasks(world: &World, job: JobId) -> Vec<u64> {
    let results = (1..).zip(world.results_of(job));
    results.filter(|(_, result)| result.outcome != OK).map(|(task, _)| task).collect()
}

#[test]
fn a_mistyped_command_fails_after_a_few_launches_however_many_tasks_it_has() {
    for (tasks, outcome) in [(100, NOT_FOUND), (1000, Outcome::Unable("no such program".into()))] {
        let mut world = ten_nodes(1);
        let scripted = outcome.clone();
        world.script = Box::new(move |_, _, _| (ms(5), scripted.clone()));
        let job = world.submit(0, tasks, JobSpec::default());
        world.run_to_rest();
        assert_eq!(failed_tasks(&world, job).len() as u64, tasks);
        assert!(launches(&world, job) <= 30, "{}", launches(&world, job));
        assert!(world.elapsed() < ms(3000), "{:?}", world.elapsed());
        let launched: BTreeSet<u64> = world.starts.iter().map(|start| start.task).collect();
        for (task, result) in (1..).zip(world.results_of(job)) {
            assert_eq!(result.outcome == outcome, launched.contains(&task));
            assert!(result.outcome.to_string().contains(&outcome.to_string()));
        }
    }
}

#[test]
fn a_mistyped_command_fails_though_nodes_are_busy_and_others_come_and_go() {
    for seed in 0..10 {
        let mut world = ten_nodes(seed);
        world.script = Box::new(|_, _, _| (ms(3_600_000), OK));
        world.submit(1, 4, JobSpec::default());
        world.run_for(ms(1000));
        let busy: BTreeSet<usize> = world.starts.iter().map(|start| start.node).collect();
        let idle: Vec<usize> = (2..=10).filter(|node| !busy.contains(node)).collect();
        world.script = Box::new(|_, _, _| (ms(5), NOT_FOUND));
        let job = world.submit(0, 100, JobSpec::default());
        for _ in 0..16 {
            let node = world.rng.choice(&idle).copied().unwrap();
            world.run_for(ms(300));
            world.kill(node);
            world.run_for(ms(700));
            world.start(node);
        }
        assert_eq!(failed_tasks(&world, job).len(), 100);
        assert!(launches(&world, job) <= 30, "{}", launches(&world, job));
    }
}

#[test]
fn tasks_that_exit_with_127_themselves_condemn_neither_a_node_nor_the_other_tasks() {
    for (mut world, bad_tasks) in [(ten_nodes(1), 1), (ten_nodes(2), 60), (World::new(1, &[(0, 1)]), 60)] {
        world.script = Box::new(move |_, task, _| (ms(50), if task <= bad_tasks { NOT_FOUND } else { OK }));
        let job = world.submit(0, 100, JobSpec::default());
        world.run_to_rest();
        assert_eq!(failed_tasks(&world, job), Vec::from_iter(1..=bad_tasks));
        assert!(world.results_of(job).iter().all(|result| result.attempt > 0));
    }
}

#[test]
fn a_program_that_only_one_node_has_finds_it_even_if_its_first_task_there_exits_with_127() {
    for task_time in [ms(50), ms(20_000)] {
        let mut world = ten_nodes(1);
        let mut bad_task = None;
        world.script = Box::new(move |node, task, _| match node {
            7 if *bad_task.get_or_insert(task) != task => (task_time, OK),
            _ => (ms(5), NOT_FOUND),
        });
        let job = world.submit(0, 20, JobSpec::default());
        world.run_to_rest();
        assert_eq!(failed_tasks(&world, job).len(), 1);
    }
}

#[test]
fn a_retry_launches_each_task_once() {
    let mut world = ten_nodes(1);
    world.script = Box::new(|_, _, _| (ms(5), NOT_FOUND));
    let opening = world.record_job(0, with_tasks(100, JobSpec::default()));
    let job = opening.id;
    world.handle(
        0,
        Event::JobLoaded(Box::new(LoadedJob {
            past: JobPast { is_retry: true, ..JobPast::default() },
            ..opening.into()
        })),
    );
    world.run_to_rest();
    assert!(world.results_of(job).iter().all(|result| result.outcome == NOT_FOUND));
    assert!((100..=130).contains(&launches(&world, job)), "{}", launches(&world, job));
}

#[test]
fn idle_nodes_that_lack_a_program_speak_for_the_busy_ones_only_with_further_evidence() {
    let missing = Outcome::Unable("no such program".into());
    for (idle_nodes, is_program_here, outcome, is_failed) in [
        (1, None, NOT_FOUND, false),
        (4, None, NOT_FOUND, false),
        (6, None, NOT_FOUND, true),
        (1, Some(false), missing.clone(), true),
        (9, Some(true), missing.clone(), false),
        (9, Some(true), NOT_FOUND, true),
    ] {
        let mut world = ten_nodes(1);
        world.script = Box::new(|_, _, _| (ms(60_000), OK));
        world.submit(0, 10 - idle_nodes, JobSpec::default());
        world.run_for(ms(1000));
        let busy: BTreeSet<usize> = world.starts.iter().map(|start| start.node).collect();
        world.script =
            Box::new(move |node, _, _| (ms(5), if busy.contains(&node) { OK } else { outcome.clone() }));
        let opening = world.record_job(0, with_tasks(100, JobSpec::default()));
        let job = opening.id;
        world.handle(
            0,
            Event::JobLoaded(Box::new(LoadedJob {
                past: JobPast { is_program_here, ..JobPast::default() },
                ..opening.into()
            })),
        );
        world.run_to_rest();
        assert_eq!(
            failed_tasks(&world, job).len(),
            if is_failed { 100 } else { 0 },
            "{idle_nodes} {is_program_here:?}"
        );
    }
}
