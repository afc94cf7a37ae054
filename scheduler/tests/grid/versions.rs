//! Grids in which some nodes run a program that is too old for a job, or for their site's rules.

use std::time::Duration;

use troc_model::internal::{Build, Capabilities, Capability, Version};
use troc_model::rules::RuleSpec;
use troc_model::{JobId, JobSpec};
use troc_scheduler::internal::{Event, Obstacle, SiteRules, SupplierStatus, TICK};

use crate::OK;
use crate::world::{NodeSpec, World, ms};

const OWNER: usize = 0;
const OLD: usize = 1;
const NEW: usize = 2;

/// A program that understands everything but jobs with rules.
const WITHOUT_JOB_RULES: Build = Build {
    version: Version { major: 0, minor: 1, patch: 7 },
    capabilities: Build::CURRENT.capabilities.without(Capabilities::of(&[Capability::JobRules])),
};
const TOO_OLD_FOR_JOB: SupplierStatus =
    SupplierStatus::TooOld(WITHOUT_JOB_RULES.version, Capability::JobRules);
const TOO_OLD_FOR_SITE: SupplierStatus =
    SupplierStatus::TooOld(Build::FIRST.version, Capability::UnreadableSiteRules);

/// An owner without slots in site 0, an old node with two slots in site 1, and a current node.
fn mixed_world(old_build: Build, current: NodeSpec) -> World {
    World::of_specs(1, [NodeSpec::new(0, 0), NodeSpec { build: old_build, ..NodeSpec::new(1, 2) }, current])
}

fn job_with_rule() -> JobSpec {
    JobSpec { require: vec!["guests < 100".into()], ..JobSpec::default() }
}

/// A rule in a language that only a later version has.
fn unreadable_rule(is_hard: bool) -> RuleSpec {
    let require = vec!["node.gpu in [a100, h100]".into()];
    RuleSpec { require, hard: is_hard, weight: (!is_hard).then_some(1.0), ..RuleSpec::default() }
}

fn status_of_old(world: &World, job: JobId) -> Option<SupplierStatus> {
    let statuses = world.scheduler(OWNER).explain(job, None)?.nodes;
    statuses.into_iter().find(|(node, _)| *node == world.peer(OLD).node).map(|(_, status)| status)
}

fn starts_on(world: &World, node: usize) -> usize {
    world.starts.iter().filter(|start| start.node == node).count()
}

/// Runs the world, and returns the text of each message from the owner to the old node. No site rules reach
/// the old node, as the first release would ignore those that it cannot read.
fn run_and_overhear(world: &mut World, time: Duration) -> Vec<String> {
    let end = world.now() + time;
    let mut overheard = Vec::new();
    world.intercepted.get_or_insert_default();
    loop {
        for sent in world.take_intercepted() {
            if sent.to == world.peer(OLD).node {
                let text = format!("{:?}", sent.message);
                if text.contains("body: SiteRules") {
                    continue;
                }
                if sent.from == OWNER {
                    overheard.push(text);
                }
            }
            world.transmit(sent);
        }
        if !world.take_step(end) {
            break;
        }
    }
    world.run_for(end - world.now());
    overheard
}

/// Has a node state its site's rules. What it sends waits for [`run_and_overhear`].
fn state_rules(world: &mut World, node: usize, version: u64, rules: Vec<RuleSpec>) {
    world.intercepted.get_or_insert_default();
    world.handle(node, Event::SiteRulesStated(SiteRules { version, rules }));
}

#[test]
fn the_first_release_runs_jobs_with_all_of_its_own_options() {
    let mut world = mixed_world(Build::FIRST, NodeSpec::new(2, 0));
    let job = world.submit(OWNER, 4, JobSpec { checkpoint: Some("state".into()), ..job_with_rule() });
    world.run_to_rest();
    assert_eq!((world.results_of(job).len(), starts_on(&world, OLD)), (4, 4));
    assert_eq!(world.left_out, []);
}

#[test]
fn a_node_too_old_for_a_job_is_sent_nothing_of_it_and_is_asked_for_no_slot() {
    let mut world = mixed_world(WITHOUT_JOB_RULES, NodeSpec::new(2, 1));
    world.configure(OWNER, |settings| settings.idle_replication = 1.0);
    // The last task straggles, so that it could use a second run.
    world.script = Box::new(|_, task, _| (if task == 8 { ms(30_000) } else { ms(1000) }, OK));
    let job = world.submit_with_files(OWNER, 8, 8, job_with_rule());
    let mut overheard = run_and_overhear(&mut world, ms(3000));
    assert_eq!(status_of_old(&world, job), Some(TOO_OLD_FOR_JOB));
    overheard.extend(run_and_overhear(&mut world, ms(60_000)));

    assert_eq!((world.results_of(job).len(), starts_on(&world, NEW)), (8, 8));
    overheard.retain(|message| message.contains("body: Supplier("));
    assert!(overheard.len() > 10, "{overheard:?}");
    for message in overheard {
        assert!(message.contains("Demand { want: Want { slots: 0,"), "{message}");
    }
    let reason = "its troc 0.1.7 does not understand --require and --avoid; upgrade it";
    assert_eq!(world.left_out, [(job, OLD, reason.to_owned())]);
}

#[test]
fn a_node_too_old_for_one_job_runs_another() {
    let mut world = mixed_world(WITHOUT_JOB_RULES, NodeSpec::new(2, 0));
    let with_rule = world.submit(OWNER, 4, JobSpec { priority: 1, ..job_with_rule() });
    let plain = world.submit(OWNER, 4, JobSpec::default());
    world.run_until("the plain job ends", |world| world.results_of(plain).len() == 4);
    assert!(world.starts.iter().all(|start| start.job == plain));
    assert!(!world.scheduler(OWNER).progress(with_rule).unwrap().has_supplier);
}

#[test]
fn a_node_too_old_for_a_job_does_not_count_towards_its_quorum() {
    let mut world = mixed_world(WITHOUT_JOB_RULES, NodeSpec::new(2, 1));
    let job = world.submit(OWNER, 2, JobSpec { verify: Some(2), ..job_with_rule() });
    world.run_for(ms(20_000));
    assert_eq!(world.scheduler(OWNER).explain(job, None).unwrap().obstacles, [Obstacle::TooFewSites(2)]);
    assert!(world.starts.is_empty());

    world.restart_as(OLD, Build::CURRENT);
    world.run_to_rest();
    assert_eq!((starts_on(&world, OLD), starts_on(&world, NEW)), (2, 2));
}

#[test]
fn an_upgrade_is_noticed_within_seconds_however_long_the_job_has_waited() {
    let mut world = mixed_world(WITHOUT_JOB_RULES, NodeSpec::new(2, 0));
    let job = world.submit(OWNER, 2, job_with_rule());
    world.run_for(ms(300_000));
    assert!(world.starts.is_empty());
    world.restart_as(OLD, Build::CURRENT);
    world.run_for(3 * TICK);
    assert_eq!(world.results_of(job).len(), 2);
    assert_eq!(world.left_out.len(), 1);
}

#[test]
fn a_hard_site_rule_takes_runs_from_the_first_release_within_a_tick_and_costs_them_nothing() {
    // The current node has no slots. It states the site's rules, and tells the owner what they require.
    let mut world = mixed_world(Build::FIRST, NodeSpec::new(1, 0));
    world.script = Box::new(|_, _, _| (ms(60_000), OK));
    let job = world.submit(OWNER, 3, JobSpec::default());
    // A task fails once it has been lost ten times.
    for round in 1..=12 {
        run_and_overhear(&mut world, 3 * TICK);
        assert_eq!(world.scheduler(OLD).slots_in_use(), 2, "round {round}");

        state_rules(&mut world, NEW, 2 * round, vec![unreadable_rule(true)]);
        world.handle(OWNER, Event::StatusRequested(world.peer(NEW).node));
        run_and_overhear(&mut world, TICK + ms(100));
        assert_eq!(world.scheduler(OLD).slots_in_use(), 0, "round {round}");
        assert_eq!(status_of_old(&world, job), Some(TOO_OLD_FOR_SITE));
        let starts = world.starts.len();
        run_and_overhear(&mut world, 5 * TICK);
        assert_eq!(world.starts.len(), starts);

        state_rules(&mut world, NEW, 2 * round + 1, Vec::new());
        world.handle(OWNER, Event::StatusRequested(world.peer(NEW).node));
    }
    run_and_overhear(&mut world, ms(130_000));
    let results = world.results_of(job);
    assert!(results.len() == 3 && results.iter().all(|result| result.outcome == OK), "{results:?}");
    let reason = "its troc 0.1.0 does not understand its site's rules; upgrade it";
    assert_eq!(world.left_out, [(job, OLD, reason.to_owned())]);
}

#[test]
fn only_a_hard_rule_of_the_owners_own_site_keeps_tasks_from_the_first_release() {
    for is_hard in [false, true] {
        let old = NodeSpec { build: Build::FIRST, ..NodeSpec::new(0, 2) };
        let mut world = World::of_specs(1, [NodeSpec::new(0, 0), old]);
        state_rules(&mut world, OWNER, 1, vec![unreadable_rule(is_hard)]);
        let job = world.submit(OWNER, 2, JobSpec::default());
        run_and_overhear(&mut world, ms(10_000));
        assert_eq!(starts_on(&world, OLD), if is_hard { 0 } else { 2 });
        assert_eq!(status_of_old(&world, job), is_hard.then_some(TOO_OLD_FOR_SITE));
    }
}

#[test]
fn a_restarted_owner_adopts_no_run_from_a_node_that_its_sites_rules_bar() {
    let old = NodeSpec { build: Build::FIRST, ..NodeSpec::new(0, 2) };
    let mut world = World::of_specs(1, [NodeSpec::new(0, 0), old]);
    world.script = Box::new(|_, _, _| (ms(60_000), OK));
    let job = world.submit(OWNER, 2, JobSpec::default());
    world.run_until("both tasks run", |world| world.starts.len() == 2);
    world.start(OWNER);
    state_rules(&mut world, OWNER, 1, vec![unreadable_rule(true)]);
    for _ in 0..100 {
        run_and_overhear(&mut world, ms(100));
        assert_eq!(world.scheduler(OWNER).running(job), []);
    }
    assert_eq!(world.scheduler(OLD).slots_in_use(), 0);
}
