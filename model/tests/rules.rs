//! The language of rules.
#![cfg(test)]

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use troc_model::rules::{ANY_NAME, Constraint, Rule, RuleError, RuleSpec, Unit, Value};

fn parse(text: &str) -> Result<Vec<Constraint>, RuleError> {
    RuleSpec { require: vec![text.into()], ..RuleSpec::default() }
        .parse(ANY_NAME)
        .map(|rule| rule.constraints)
}

#[test]
fn a_constraint_as_people_type_it_means_the_same_as_a_clean_one() {
    for (clean, typed) in [
        (
            "context.user_idle > 10min",
            &["user_idle>600s", " Context.User_Idle\t> 10 MIN ", "user_idle > 10m"][..],
        ),
        ("context.free_memory < 512MiB", &["free_memory < 512 mib", "free_memory < 0.5GiB"]),
        ("context.free_disk < 5MB", &["free_disk < 5M"]),
        ("context.battery < 40 ~ 10", &["battery<40%~10%", "battery < 40 % ~ 10", "(battery) < 40.0 ~ 10"]),
        ("node.name = 'pc-3.lab'", &["name == pc-3.lab", "node.name = \"pc-3.lab\""]),
        ("context.mains = true", &["context.mains", "mains = Yes"]),
        ("load < 1 + (2 * 3)", &["load < 1 + 2 * 3"]),
        ("load < (8 - 2) - 1", &["load < 8-2-1"]),
        ("load < 1 and guests < 2", &["load < 1, guests < 2", "load<1&&guests<2", "load < 1 AND guests < 2"]),
    ] {
        let expected = parse(clean).unwrap();
        typed.iter().for_each(|text| assert_eq!(parse(text).as_ref(), Ok(&expected), "{text}"));
    }
}

#[test]
fn a_wrong_constraint_is_refused_with_its_column() {
    for (text, column, problem) in [
        ("", 1, "expected a value"),
        ("context.battery << 40", 18, "expected a value"),
        ("context.battery 40", 17, "expected a comparison"),
        ("context.free_memory < 512", 23, "expected a size (like 512MiB), and this is a plain number"),
        ("user_idle > 10min ~ 5", 21, "expected a duration"),
        ("load < 1,5", 9, "with a point"),
        ("load < 3 bananas", 10, "expected `and`"),
        ("load < 3x", 8, "`3x` is not a number"),
        ("load < 1 or mains", 10, "there is no `or`"),
        ("load < (1 + 2", 14, "expected `)`"),
        ("load < 1 / 0", 10, "divides by 0"),
        ("load < 1 + 1GiB", 10, "one side is a plain number"),
        ("node.arch > 'x'", 11, "only numbers have an order"),
        ("node.é = 'x", 1, "a name is"),
        ("node.x = 'é' and node.y = 'x", 27, "quote is not closed"),
        ("time_of_day > 25:00", 15, "is not a number"),
        ("contxt.load < 1", 1, "starts with `context.`"),
        ("1 < 2", 1, "two constants"),
        ("load < 1 weight 2", 10, "a key of its own"),
        (&format!("{}1", "(".repeat(400)), 18, "nested more than 16"),
    ] {
        let error = parse(text).unwrap_err();
        assert_eq!(error.place, Some((text.into(), column)), "{error}");
        assert!(error.problem.contains(problem), "{error}");
    }
    assert!(parse(&"load < 1, ".repeat(99)).unwrap_err().problem.contains("at most 500 bytes"));
    assert!(parse(&["load < 1"; 17].join(", ")).unwrap_err().problem.contains("at most 16 constraints"));
}

#[test]
fn a_jobs_rule_is_hard_unless_it_ends_in_a_weight() {
    let read =
        |text: &str| Rule::of_job(&[], &[text.into()]).map(|rules| (rules[0].to_string(), rules[0].weight));
    assert_eq!(read("presence  > 5"), Ok(("avoid presence > 5".into(), None)));
    for text in ["presence > 5 weight 3", "presence > 5, weight=3"] {
        assert_eq!(read(text), Ok(("avoid presence > 5".into(), Some(3.0))));
    }
    assert!(read("load > 5 weight 0").unwrap_err().starts_with("--avoid: column 17 of `load > 5 weight 0`"));
}

#[test]
fn a_value_is_an_amount_a_flag_or_text() {
    for (text, value) in [
        ("-3.5\n", Value::number(-3.5)),
        ("1h 30m", Value::Amount(5400.0, Unit::Seconds)),
        ("2 KiB", Value::bytes(2048)),
        ("07:30", Value::Amount(27_000.0, Unit::Clock)),
        ("No", Value::Flag(false)),
        ("NaN", Value::Text("NaN".into())),
    ] {
        assert_eq!(text.parse(), Ok(value));
    }
    assert!(["", "1\n2"].iter().all(|text| text.parse::<Value>().is_err()));
}

const WORDS: [&str; 26] = [
    "load", "context.", "node.x", "job.time", "mains", "weak", "<", ">=", "=", "!=", "~", "+", "-", "*", "/",
    "(", ")", "0", "1.5", "5min", "GiB", "22:00", "'", ",", " ", "é\u{a0}",
];

proptest! {
    #![proptest_config(ProptestConfig {
        cases: 3000,
        rng_seed: RngSeed::Fixed(1),
        failure_persistence: None,
        ..ProptestConfig::default()
    })]

    #[test]
    fn any_text_is_a_rule_or_an_error_with_a_place_in_it(
        start in prop::sample::select(&["", "load < ", "node.x = "][..]),
        words in prop::collection::vec(prop::sample::select(&WORDS[..]), 0..8),
    ) {
        let text = format!("{start}{}", words.concat());
        match (RuleSpec { require: vec![text.clone()], ..RuleSpec::default() }).parse(ANY_NAME) {
            Ok(rule) if text.contains('\'') => prop_assert!(!rule.constraints.is_empty()),
            Ok(rule) => prop_assert_eq!(parse(&rule.to_string()["require".len()..]), Ok(rule.constraints)),
            Err(error) => prop_assert!((1..=text.chars().count() + 1).contains(&error.place.unwrap().1)),
        }
    }
}
