//! How rules are scored, and what their scores decide.

use std::time::Duration;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use troc_model::rules::{Name, Rule};

use super::score::Fact;
use super::*;
use crate::internal::Settings;

/// `facts` are like `battery=45`, or `battery=45@0.5` with a quality. The rules are written as a job's are.
fn assess(require: &[&str], avoid: &[&str], facts: &str, priority: f64) -> Assessment {
    let texts = |texts: &[&str]| texts.iter().map(ToString::to_string).collect::<Vec<_>>();
    let rules = Rule::of_job(&texts(require), &texts(avoid)).unwrap();
    let fact = |name: &Name| {
        let found = facts.split(' ').find_map(|fact| fact.strip_prefix(&format!("{}=", name.key)));
        match found.map(|text| text.split_once('@').unwrap_or((text, "1"))) {
            Some((value, quality)) => {
                Fact::Known { value: value.parse().unwrap(), quality: quality.parse().unwrap() }
            }
            None if name.may_be_context() => Fact::Missing,
            None => Fact::Unset,
        }
    };
    Assessment::new(rules.iter().map(|rule| (Author::Job, rule)), &fact, priority, &Settings::default())
}

#[test]
fn a_rule_scores_by_tolerance_quality_and_what_is_missing() {
    for (rule, facts, score) in [
        ("battery < 40 ~ 10", "battery=39", 1.0),
        ("battery < 40 ~ 10", "battery=42.5", 0.75),
        ("battery < 40 ~ 10", "battery=50", 0.0),
        ("battery < 40 ~ 10", "battery=45@0.5", 0.25),
        ("battery < 40", "battery=40", 0.0),
        ("load = 2 ~ 1", "load=1.5", 0.5),
        ("free_cores >= cores / 2", "free_cores=2 cores=4", 1.0),
        ("load < 1 and battery > 50", "load=0 battery=10", 0.5),
        ("load < 1 and battery > 50", "load=0", 0.25),
        ("load < 1 and node.gpu = a100", "load=0", 0.5),
        ("node.gpu != a100", "", 1.0),
        ("node.gpu = A100", "gpu=a100", 1.0),
        ("node.cuda = '12'", "cuda=12", 1.0),
        ("presence != 5", "presence=many", 0.0),
        ("1 / load > 1", "load=0", 0.0),
    ] {
        assert_eq!(assess(&[rule], &[], facts, 0.0).rules[0].score, score, "{rule} with {facts}");
    }
}

#[test]
fn the_score_decides_between_running_forwarding_and_waiting() {
    let require = ["presence > 5 weight 3", "load < 1 weight 1"];
    let avoid = ["battery < 40 weight 2"];
    for (facts, priority, score, decision, meets_heaviest) in [
        ("presence=9 load=2 battery=90", 0.0, 0.75, Decision::Run, true),
        ("presence=0 load=0 battery=90", 0.0, 0.25, Decision::Forward, false),
        ("presence=0 load=0 battery=90", 1.0, 0.5, Decision::Run, false),
        ("presence=9 load=0 battery=10", 0.25, 0.25, Decision::Forward, false),
        ("presence=0 load=2 battery=10", 9.0, -1.0, Decision::Wait, false),
    ] {
        let found = assess(&require, &avoid, facts, priority);
        assert_eq!((found.score, found.decision, found.meets_heaviest), (score, decision, meets_heaviest));
    }
}

#[test]
fn a_hard_restriction_bars_when_all_of_it_holds_or_its_context_is_missing() {
    let decide = |facts| assess(&[], &["load > 1 and guests > 1 and battery < 40"], facts, 0.0);
    assert_eq!(decide("load=2 guests=2 battery=50").decision, Decision::Run);
    assert_eq!(decide("load=2 guests=2 battery=30").decision, Decision::Barred);
    assert!(decide("load=0 guests=0").why_not().unwrap().ends_with("cannot observe context.battery"));
    assert_eq!(assess(&[], &["node.security = weak"], "", 0.0).decision, Decision::Run);
}

#[test]
fn a_plain_number_is_not_taken_for_a_size() {
    let rule = ["node.gpu.memory >= 80"];
    for assessment in
        [assess(&rule, &[], "gpu.memory=40GiB", 0.0), assess(&[], &rule, "gpu.memory=40GiB", 0.0)]
    {
        assert!(assessment.why_not().unwrap().ends_with("node.gpu.memory without its unit"));
    }
    assert_eq!(assess(&rule, &[], "gpu.memory=96", 0.0).decision, Decision::Run);
}

#[test]
fn quality_falls_with_age() {
    let observation = Observation { value: None, period: Duration::from_secs(5) };
    let qualities = [0, 10, 20, 30, 99].map(|age| observation.quality(Duration::from_secs(age)));
    assert_eq!(qualities, [1.0, 1.0, 0.5, 0.0, 0.0]);
}

fn rules() -> impl Strategy<Value = Vec<String>> {
    let constraint = "[abc]( [-+*/] [abc1-3])? (<|<=|>|>=|=|!=) [0-4]( ~ [0-3])?";
    let rule = (prop::collection::vec(constraint, 1..4), "( weight [1-5])?");
    prop::collection::vec(rule.prop_map(|(constraints, weight)| constraints.join(" and ") + &weight), 0..3)
}

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 400,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn scores_are_bounded_and_priority_overrides_only_soft_rules(
        require in rules(),
        avoid in rules(),
        facts in "(a=[0-4](@0\\.[1-9])? )?(b=([0-4]|word|true) )?c=[0-4]\\.5",
        priority in 0.0..100.0,
    ) {
        let [require, avoid] = [&require, &avoid].map(|rules| rules.iter().map(String::as_str).collect::<Vec<_>>());
        let [new, old] = [0.0, priority].map(|priority| assess(&require, &avoid, &facts, priority));
        prop_assert!((-1.0..=1.0).contains(&new.score) && old.score >= new.score);
        prop_assert_eq!(new.decision == Decision::Barred, old.decision == Decision::Barred);
        prop_assert_eq!(new.decision == Decision::Barred, new.rules.iter().any(|rule| rule.bars));
        for rule in &new.rules {
            prop_assert!((0.0..=1.0).contains(&rule.score));
            prop_assert!(rule.missing.is_empty() || rule.score < 1.0 && rule.bars == rule.weight.is_none());
        }
    }

    #[test]
    fn a_hard_comparison_agrees_with_arithmetic(a in -9..9, b in 1..9, c in -9..9, sign in 0..6_usize) {
        let (left, right) = (a - b * 2, c);
        let holds = [left < right, left <= right, left > right, left >= right, left == right, left != right][sign];
        let rule = format!("a - b * 2 {} context.c", ["<", "<=", ">", ">=", "=", "!="][sign]);
        let facts = format!("a={a} b={b} c={c}");
        prop_assert_eq!(assess(&[&rule], &[], &facts, 0.0).decision == Decision::Run, holds);
        prop_assert_eq!(assess(&[], &[&rule], &facts, 0.0).decision == Decision::Run, !holds);
    }
}
