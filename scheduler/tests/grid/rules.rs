//! Nodes whose rules decide what they run, and when.

use std::time::Duration;

use troc_model::JobSpec;
use troc_model::rules::{ANY_NAME, RuleSpec};
use troc_model::units::Span;
use troc_scheduler::internal::{Decision, Event, Observation, Rulebook, Service, SiteRules, SupplierStatus};

use crate::OK;
use crate::world::runs::Start;
use crate::world::{World, ms};

fn hard(text: &str) -> RuleSpec {
    RuleSpec { require: vec![text.into()], hard: true, ..RuleSpec::default() }
}

fn restriction(text: &str, weight: f64) -> RuleSpec {
    RuleSpec { restrict: vec![text.into()], weight: Some(weight), ..RuleSpec::default() }
}

fn pairs(text: &str) -> impl Iterator<Item = (&str, &str)> {
    text.split_whitespace().filter_map(|pair| pair.split_once('='))
}

impl World {
    /// `properties` and `context` are like `cores=4 security=weak`.
    fn set_rules(&mut self, node: usize, rules: &[RuleSpec], properties: &str, context: &str) {
        let book = Rulebook {
            rules: rules.iter().map(|rule| rule.parse(ANY_NAME).unwrap()).collect(),
            properties: pairs(properties).map(|(key, value)| (key.into(), value.parse().unwrap())).collect(),
            sensors: pairs(context).map(|(name, _)| name.into()).collect(),
        };
        self.handle(node, Event::RulebookChanged(book.into()));
        self.observe(node, context);
    }

    /// A value of `-` is missing.
    fn observe(&mut self, node: usize, context: &str) {
        for (name, value) in pairs(context) {
            let value = (value != "-").then(|| value.parse().unwrap());
            self.handle(
                node,
                Event::SensorRead(name.into(), Observation { value, period: Duration::from_secs(3600) }),
            );
        }
    }
}

#[test]
fn a_task_goes_past_the_server_and_the_laptop_to_the_kiosk() {
    for seed in 1..=5 {
        let mut world = World::new(seed, &[(0, 0), (1, 2), (1, 2), (1, 2)]);
        let half_free = RuleSpec { require: vec!["free_cores >= cores / 2".into()], ..RuleSpec::default() };
        let hot = restriction("free_cores < 2 and temperature > 50 ~ 5", 2.0);
        let rules = vec![half_free, hot, restriction("battery < 40 ~ 10", 2.0)];
        world.handle(1, Event::SiteRulesStated(SiteRules { version: 1, rules }));
        world.set_rules(
            1,
            &[],
            "cores=4 security=weak",
            "free_memory=256MiB load=4 temperature=48 battery=- presence=0",
        );
        world.set_rules(
            2,
            &[],
            "cores=2 security=strong",
            "free_memory=2GiB load=0 temperature=40 battery=90",
        );
        world.set_rules(
            3,
            &[],
            "cores=2 security=medium",
            "free_memory=625MiB load=0 temperature=40 battery=- presence=10",
        );
        world.run_for(ms(100));
        let spec = JobSpec {
            require: vec!["presence > 5 weight 3".into()],
            avoid: ["free_memory < 512MiB weight 1", "node.security = weak weight 1"]
                .map(String::from)
                .into(),
            ..JobSpec::default()
        };
        let job = world.submit(0, 1, spec);
        world.run_for(ms(500));
        let assessments = world.scheduler(0).explain(job, None).unwrap().assessments;
        let found: Vec<_> =
            assessments.iter().map(|(_, found)| (found.decision, (found.score * 100.0).round())).collect();
        assert_eq!(found, [(Decision::Forward, -60.0), (Decision::Forward, 25.0), (Decision::Run, 100.0)]);
        world.run_to_rest();
        assert_eq!(world.starts, [Start { node: 3, job, task: 1 }]);
    }
}

#[test]
fn a_forwarded_task_prefers_a_node_that_meets_its_heaviest_rule() {
    for best in 2..5 {
        let mut world = World::new(1, &[(0, 0), (0, 1), (0, 1), (0, 1), (0, 1)]);
        for node in 2..5 {
            world.set_rules(node, &[], if node == best { "a=1" } else { "b=1 c=1" }, "");
        }
        let require =
            ["node.a = 1 weight 4", "node.b = 1 weight 2", "node.c = 1 weight 2"].map(String::from).into();
        let job = world.submit(0, 1, JobSpec { require, ..JobSpec::default() });
        world.run_to_rest();
        assert_eq!(world.starts, [Start { node: best, job, task: 1 }]);
    }
}

#[test]
fn waiting_overrides_a_soft_restriction_sooner_for_the_own_site_and_never_a_hard_rule() {
    let started = |site, rule: RuleSpec| {
        let mut world = World::new(1, &[(site, 0), (0, 1)]);
        world.configure(1, |settings| settings.ageing = Span::secs(100));
        world.set_rules(1, &[rule], "", "battery=10");
        world.submit(0, 1, JobSpec { priority: 1000, ..JobSpec::default() });
        (1..200).find(|_| {
            world.run_for(ms(1000));
            !world.starts.is_empty()
        })
    };
    let low = restriction("battery < 40", 1.0);
    assert_eq!(
        [started(0, low.clone()), started(1, low), started(0, hard("battery > 40"))],
        [Some(26), Some(51), None]
    );
}

#[test]
fn a_task_is_paused_at_once_and_goes_on_or_moves_as_its_user_leaves_or_stays() {
    for (visit, node, attempt, end) in [(10_000, 1, 1, 70_000), (40_000, 2, 2, 95_000)] {
        let mut world = World::new(1, &[(0, 0), (0, 1), (0, 1)]);
        world.script = Box::new(|_, _, _| (ms(60_000), OK));
        world.set_rules(1, &[hard("user_idle > 5min")], "", "user_idle=1h");
        world.handle(2, Event::ServiceChanged(Service::Drained));
        let job = world.submit(0, 1, JobSpec::default());
        world.run_for(ms(5000));
        world.handle(2, Event::ServiceChanged(Service::Open));
        world.observe(1, "user_idle=0s");
        assert_eq!((world.scheduler(1).paused(), world.scheduler(1).slots_in_use()), (1, 0));
        world.run_for(ms(visit));
        world.observe(1, "user_idle=1h");
        world.run_to_rest();
        assert_eq!((world.results_of(job)[0].node, world.results_of(job)[0].attempt), (node, attempt));
        assert!((ms(end)..ms(end + 1200)).contains(&world.elapsed()), "{:?}", world.elapsed());
    }
}

#[test]
fn a_nodes_rules_spare_only_what_was_submitted_on_it() {
    let mut world = World::new(1, &[(0, 0), (0, 1)]);
    world.set_rules(1, &[hard("context.user_idle > 5min")], "", "user_idle=-");
    let [other, own] = [0, 1].map(|owner| world.submit(owner, 3, JobSpec::default()));
    world.run_for(ms(10_000));
    assert_eq!([world.results_of(other).len(), world.results_of(own).len()], [0, 3]);
    let SupplierStatus::BarredByRules(reason) =
        world.scheduler(0).explain(other, None).unwrap().nodes[0].1.clone()
    else {
        panic!()
    };
    assert!(reason.ends_with("cannot observe context.user_idle"), "{reason}");
    assert!(!world.scheduler(0).progress(other).unwrap().has_supplier);
}

#[test]
fn a_rule_on_what_tasks_take_stops_no_more_of_them_than_it_must() {
    let mut world = World::new(1, &[(1, 0), (0, 4)]);
    world.script = Box::new(|_, _, _| (ms(20_000), OK));
    world.set_rules(1, &[hard("guests < 3"), hard("free_cores >= 1")], "cores=4", "load=0");
    world.submit(0, 6, JobSpec::default());
    world.run_for(ms(5000));
    assert_eq!((world.scheduler(1).slots_in_use(), world.scheduler(1).paused()), (3, 0));
    world.observe(1, "load=2");
    assert_eq!((world.scheduler(1).slots_in_use(), world.scheduler(1).paused()), (2, 1));
    world.observe(1, "load=0");
    world.run_to_rest();
    assert!(world.starts.len() == 6 && world.elapsed() < ms(40_500), "{:?}", world.elapsed());
}

#[test]
fn site_rules_reach_a_node_that_was_away_and_no_other_site() {
    let mut world = World::new(1, &[(0, 1), (0, 1), (0, 1), (1, 1)]);
    world.run_for(ms(100));
    let counts = |world: &World| [0, 1, 2, 3].map(|node| world.scheduler(node).assessment().rules.len());
    world.cut.insert(2);
    world.handle(0, Event::SiteRulesStated(SiteRules { version: 7, rules: vec![hard("guests < 1")] }));
    world.run_for(ms(11_000));
    assert_eq!(counts(&world), [1, 1, 0, 0]);
    world.cut.clear();
    world.run_for(ms(11_000));
    assert_eq!(counts(&world), [1, 1, 1, 0]);
    world.handle(2, Event::SiteRulesStated(SiteRules { version: 8, rules: Vec::new() }));
    world.run_for(ms(100));
    assert_eq!(counts(&world), [0; 4]);
}

/// A rule in a language that only a later version has.
const UNREADABLE: &str = "node.gpu in [a100, h100]";

#[test]
fn a_hard_site_rule_that_a_node_cannot_read_pauses_and_bars_all_but_its_own_tasks_and_is_named() {
    let mut world = World::new(1, &[(0, 0), (0, 2), (1, 0)]);
    world.script = Box::new(|_, _, _| (ms(5000), OK));
    let guest = world.submit(2, 3, JobSpec { max_running: Some(1), ..JobSpec::default() });
    world.run_until("a guest runs", |world| world.starts.len() == 1);
    let rules = SiteRules { version: 7, rules: vec![hard("guests < 9"), hard(UNREADABLE)] };
    world.handle(0, Event::SiteRulesStated(rules.clone()));
    world.run_until("the guest is paused", |world| world.scheduler(1).paused() == 1);
    assert_eq!(world.saved_site_rules(1), Some(&rules));

    world.start(1);
    world.run_until("the node is placed", |world| world.scheduler(1).is_placed());
    let [of_site, own] = [0, 1].map(|owner| world.submit(owner, 3, JobSpec::default()));
    world.run_for(ms(60_000));
    assert_eq!([guest, of_site, own].map(|job| world.results_of(job).len()), [0, 0, 3]);
    let reason = world.scheduler(1).unavailable().unwrap();
    for part in [UNREADABLE, "cannot read it", "upgrading the node mends that"] {
        assert!(reason.contains(part), "{reason}");
    }
    let statuses = world.scheduler(2).explain(guest, None).unwrap().nodes;
    assert_eq!(statuses, [(world.peer(1).node, SupplierStatus::BarredByRules(reason.into()))]);

    world.handle(0, Event::SiteRulesStated(SiteRules { version: 8, rules: vec![hard("guests < 9")] }));
    world.run_to_rest();
    assert_eq!([guest, of_site].map(|job| world.results_of(job).len()), [3, 3]);
}

#[test]
fn a_soft_site_rule_that_a_node_cannot_read_is_passed_on_and_skipped_while_the_others_apply() {
    let mut world = World::new(1, &[(0, 0), (0, 4), (0, 0), (1, 0)]);
    world.script = Box::new(|_, _, _| (ms(60_000), OK));
    let rules = SiteRules { version: 7, rules: vec![restriction(UNREADABLE, 5.0), hard("guests < 2")] };
    world.handle(2, Event::SiteRulesStated(rules.clone()));
    world.run_until("all have the rules", |world| {
        [0, 1].map(|node| world.saved_site_rules(node)) == [Some(&rules); 2]
    });
    world.submit(3, 4, JobSpec::default());
    world.run_for(ms(10_000));
    assert_eq!(world.starts.len(), 2);
}

#[test]
fn site_rules_that_are_too_many_to_keep_still_bar_tasks_on_every_node() {
    let mut world = World::new(1, &[(0, 1), (0, 1), (1, 0)]);
    let mut rules = vec![restriction("guests > 9", 1.0); 1000];
    rules.push(hard("guests < 9"));
    world.handle(0, Event::SiteRulesStated(SiteRules { version: 7, rules }));
    world.run_until("the rules are passed on", |world| world.saved_site_rules(1).is_some());
    assert!(world.saved_site_rules(1).unwrap().rules.len() < 100);
    world.submit(2, 4, JobSpec::default());
    world.run_for(ms(30_000));
    assert!(world.starts.is_empty());
}
