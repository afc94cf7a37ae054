//! Each audit can fail. The machines decide under one scenario, and the audit then judges by another.

use std::time::Duration;

use troc_model::internal::{Build, Capabilities, Instant};

use crate::simulate::Scenario;
use crate::simulate::world::World;

/// An owner without slots, whose job has two tasks of a minute, and a supplier with two slots at another
/// site. The job's input takes ten seconds to arrive.
fn two_sites(supplier: &str, job: &str) -> Scenario {
    let text = format!(
        "nodes = [{{ site = 'a', slots = 0, rate = '8mbit' }}, {{ site = 'b', slots = 2, {supplier} }}]
        jobs = [{{ site = 'a', tasks = 2, time = '1m', common_size = '10MB', {job} }}]"
    );
    Scenario::parse(&text).unwrap()
}

fn world_at(scenario: &Scenario, seconds: u64) -> World<'_> {
    let mut world = World::new(scenario, 1, None);
    world.plan_scenario().unwrap();
    world.run_until(Instant::at(Duration::from_secs(seconds))).unwrap();
    world
}

/// Runs `first` for five seconds, and gives the violation that follows when `second` takes its place.
fn violation(first: &Scenario, second: &Scenario) -> String {
    world_at(first, 5).run_to_end().unwrap();
    let mut world = world_at(first, 5);
    for (node, table) in world.nodes.iter_mut().zip(&second.nodes) {
        node.kind = table.get_ref();
    }
    for job in world.jobs.values_mut() {
        job.kind = second.jobs[0].get_ref();
    }
    world.run_to_end().unwrap_err().to_string()
}

#[test]
fn a_run_that_its_node_should_have_declined_is_a_violation() {
    for (before, after, job, words) in [
        ("", "full_sandbox = false", "", "without a full sandbox"),
        ("allows_network = true", "", "network = true", "does not allow the network"),
        ("paths = ['/data']", "", "uses = ['/data']", "does not offer /data"),
    ] {
        let violation = violation(&two_sites(before, job), &two_sites(after, job));
        assert!(violation.contains(words), "{violation}");
    }
}

#[test]
fn a_strangers_second_slot_is_a_violation_where_one_is_allowed() {
    let allowing =
        |slots: u32| two_sites(&format!("stranger = true, stranger_slots = {slots}"), "grid = 'public'");
    assert_eq!(violation(&allowing(2), &allowing(1)), "the stranger n0 holds 2 slots of n1, which allows 1");
}

#[test]
fn a_job_that_reaches_a_node_from_which_it_is_kept_is_a_violation() {
    let one_at_a_time = |job: &str| two_sites("stranger = true", &format!("max_running = 1, {job}"));
    for (job, words) in [
        ("", "names no public grid"),
        ("grid = 'private'", "names no public grid"),
        ("grid = 'public', site_only = true", "is kept to its site"),
    ] {
        let violation = violation(&one_at_a_time("grid = 'public'"), &one_at_a_time(job));
        assert!(violation.contains(words), "{violation}");
    }
}

#[test]
fn the_users_own_trust_for_a_job_from_elsewhere_is_a_violation() {
    let text = "nodes = [{ site = 'a', slots = 1 }]
        jobs = [{ site = 'a', tasks = 2, time = '6s', from_elsewhere = false }]";
    let from_elsewhere = Scenario::parse(&text.replace("false", "true")).unwrap();
    world_at(&from_elsewhere, 5).run_to_end().unwrap();

    let from_here = Scenario::parse(text).unwrap();
    let mut world = world_at(&from_here, 5);
    let key = *world.nodes[0].memory.runs.keys().next().unwrap();
    world.check_sandbox(0, key).unwrap();
    world.jobs.get_mut(&key.id.job).unwrap().kind = from_elsewhere.jobs[0].get_ref();
    assert!(world.check_sandbox(0, key).unwrap_err().to_string().contains("submitted elsewhere"));
}

#[test]
fn a_task_on_a_node_that_does_not_understand_it_is_a_violation() {
    let scenario = two_sites("", "checkpoints = true");
    let mut world = world_at(&scenario, 5);
    let key = *world.nodes[1].memory.runs.keys().next().unwrap();
    world.check_sandbox(1, key).unwrap();
    world.nodes[1].peer.build = Build { capabilities: Capabilities::default(), ..Build::FIRST };
    assert!(world.check_sandbox(1, key).unwrap_err().to_string().contains("does not understand"));
}

#[test]
fn a_guest_that_computes_while_the_user_is_there_is_a_violation() {
    let scenario = two_sites("", "");
    let mut world = world_at(&scenario, 5);
    // The scenario has no visits, so the node has no rule that would keep guests away.
    world.nodes[1].visited_until = Instant::at(Duration::MAX);
    assert!(world.run_to_end().unwrap_err().to_string().contains("while its user is there"));
}

#[test]
fn an_owner_gets_a_checkpoint_only_while_it_is_offered() {
    // The first checkpoint is made after about 40 s, and takes the owner 20 s to fetch.
    let scenario = two_sites("", "checkpoints = true, checkpoint_every = '30s', checkpoint_size = '20MB'");
    let stored = |is_withdrawn: bool| {
        let mut world = world_at(&scenario, 50);
        for run in world.nodes[1].memory.runs.values_mut().filter(|_| is_withdrawn) {
            run.offers.withdraw_checkpoints();
        }
        world.run_until(Instant::at(Duration::from_secs(68))).unwrap();
        world.summary.checkpoints
    };
    assert_eq!([false, true].map(stored), [2, 0]);
}

#[test]
fn an_owner_gets_a_result_only_while_it_is_offered() {
    // The tasks end after about 70 s, and each result takes the owner 20 s to fetch.
    let scenario = two_sites("", "output_size = '20MB'");
    let runs = |is_withdrawn: bool| {
        let mut world = world_at(&scenario, 80);
        for run in world.nodes[1].memory.runs.values_mut().filter(|_| is_withdrawn) {
            run.offers.is_result_offered = false;
        }
        world.run_to_end().unwrap();
        world.summary.runs
    };
    assert_eq!([false, true].map(runs), [2, 4]);
}
