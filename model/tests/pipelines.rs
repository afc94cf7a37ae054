//! Which task of a pipeline waits for which, and how the limits of tasks change.

#![expect(clippy::unwrap_used, reason = "a test's helper may panic")]

use std::collections::BTreeSet;

use proptest::prelude::*;
use proptest::test_runner::RngSeed;
use troc_model::internal::{Amendments, Description, Graph, JobPlan, Limits, Step};
use troc_model::{JobError, JobSpec, Plan, Text};

/// A step of one task, all of whose inputs are made by other tasks.
fn step(index: usize, inputs: &[&str], outputs: &[&str]) -> Plan {
    let texts = |paths: &[&str]| Vec::from_iter(paths.iter().map(|&path| Text::from(path)));
    let spec = JobSpec {
        command: vec!["true".into()],
        inputs: texts(inputs),
        outputs: texts(outputs),
        ..JobSpec::default()
    };
    let mut description = Description::from(spec);
    description.options.step =
        Some(Step { name: format!("step{index}"), made_inputs: texts(inputs), ..Step::default() });
    description.into_plan().unwrap()
}

/// The makers of a task that reads `input`, after one task for each of the `outputs`.
fn makers_of(input: &str, outputs: &[&str]) -> Result<Vec<u64>, JobError> {
    let makers = outputs.iter().enumerate().map(|(index, output)| step(index, &[], &[output]));
    let plan: JobPlan = makers.chain([step(outputs.len(), &[input], &[])]).collect();
    Ok(Graph::new(&plan)?.makers_of(plan.tasks()).iter().map(|maker| maker.task()).collect())
}

#[test]
fn an_input_matches_the_outputs_that_are_it_hold_it_or_lie_in_it() {
    let outputs = ["a.bam", "./b.bam", "a.bam.bai", "out/x/1", "out/y", "parts/*.csv", ".hidden.bam"];
    for (input, makers) in [
        ("a.bam", &[1][..]),
        ("b.bam", &[2]),
        ("*.bam", &[1, 2]),
        ("a.bam*", &[1, 3]),
        ("out", &[4, 5]),
        ("out/y/inner", &[5]),
        ("out/**/1", &[4, 5]),
        ("parts/7.csv", &[6]),
        ("parts/", &[6]),
    ] {
        assert_eq!(makers_of(input, &outputs).unwrap(), makers, "{input}");
    }
    for input in ["a.ba", "outer", "parts/7.tsv", "*.cram"] {
        assert!(makers_of(input, &outputs).unwrap_err().to_string().contains("neither exists"), "{input}");
    }
}

proptest! {
    #![proptest_config(ProptestConfig { cases: 64, rng_seed: RngSeed::Fixed(1), failure_persistence: None, ..ProptestConfig::default() })]

    #[test]
    fn a_path_has_the_makers_that_comparing_it_with_each_output_finds(
        outputs in prop::collection::btree_set("[ab]{1,2}(/[ab.-]?[ab]){0,2}", 1..8),
        input in "[ab]{1,2}(/[ab.-]?[ab]){0,2}",
    ) {
        let holds = |outer: &str, inner: &str| format!("{inner}/").starts_with(&format!("{outer}/"));
        let apart = Vec::from_iter(outputs.iter().map(String::as_str).filter(|path| !outputs.iter().any(|other| other != path && holds(other, path))));
        let expected: BTreeSet<u64> = (1..).zip(&apart).filter(|(_, path)| holds(path, &input) || holds(&input, path)).map(|(task, _)| task).collect();
        prop_assert_eq!(BTreeSet::from_iter(makers_of(&input, &apart).unwrap_or_default()), expected);
    }

    #[test]
    fn a_tasks_limits_are_those_of_the_last_change_that_covers_it(
        changes in prop::collection::vec((1..20u64, 1..10u64, 1..4u32), 0..8),
    ) {
        let mut amendments = Amendments::default();
        for &(first, count, cpus) in &changes {
            amendments.add(first..first + count, Limits { cpus: Some(cpus), ..Limits::default() });
        }
        let split = amendments.split(1..30).into_iter().flat_map(|(tasks, change)| tasks.map(move |task| (task, change.cpus)));
        let last_change = |task| changes.iter().rfind(|&&(first, count, _)| (first..first + count).contains(&task)).map(|change| change.2);
        prop_assert_eq!(Vec::from_iter(split), Vec::from_iter((1..30).map(|task| (task, last_change(task)))));
    }
}
