//! A soak's figures, as Markdown or JSON.

use std::fmt;
use std::path::PathBuf;

use anyhow::Result;
use serde::Serialize;
use troc_model::units::Span;

use super::growth::{MIN_SAMPLES, NodeUsage, RESOURCES};
use super::record::{Problem, Record, Tally};
use crate::usage::Usage;
use crate::{markdown, provenance};

#[derive(Serialize)]
pub(super) struct Report {
    command: String,
    hardware: String,
    seed: u64,
    seconds: u64,
    /// The processor time of everything in the lab, the direct runs included.
    processor_seconds: u64,
    #[serde(flatten)]
    tally: Tally,
    nodes: Vec<NodeUsage>,
    /// Where the logs are kept, if there is a violation.
    logs: Option<PathBuf>,
}

impl Report {
    pub(super) fn new(command: &str, seed: u64, record: &Record, nodes: Vec<NodeUsage>) -> Result<Self> {
        let tally = record.tally().clone();
        Ok(Self {
            command: command.into(),
            hardware: provenance::hardware(),
            seed,
            seconds: record.elapsed().as_secs(),
            processor_seconds: Usage::of_family(std::process::id())?.processor.as_secs(),
            logs: if tally.violations.is_empty() { None } else { Some(record.keep_logs()?) },
            tally,
            nodes,
        })
    }

    fn work_table(&self) -> String {
        let tally = &self.tally;
        let rows = [
            row("time", Span::secs(self.seconds)),
            row("processor time", Span::secs(self.processor_seconds)),
            row("jobs", tally.jobs),
            row("tasks checked", tally.tasks_checked),
            row("of those, guests", tally.guest_tasks),
            row("of those, run more than once", tally.repeated_tasks),
            row("tasks reported as damaged at their owner", tally.tasks_reported_damaged),
            row("faults", tally.faults.values().sum::<u64>()),
        ];
        markdown::table(&["figure", "value"], rows)
    }

    fn violation_table(&self) -> String {
        let count = |problem| self.tally.violations.iter().filter(|found| found.problem == problem).count();
        markdown::table(
            &["violation", "count"],
            Problem::ALL.map(|problem| row(problem.name(), count(problem))),
        )
    }

    fn usage_table(&self) -> String {
        let header: Vec<&str> =
            ["node"].into_iter().chain(RESOURCES.iter().map(|resource| resource.name)).collect();
        let row = |usage: &NodeUsage| {
            let note = if usage.is_never_restarted { ", never restarted" } else { "" };
            let mut cells = vec![format!("{}{note}", usage.node)];
            cells.extend(RESOURCES.iter().map(|resource| resource.change(usage)));
            cells
        };
        markdown::table(&header, self.nodes.iter().map(row))
    }
}

fn row(name: &str, value: impl ToString) -> Vec<String> {
    vec![name.into(), value.to_string()]
}

impl fmt::Display for Report {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", markdown::verbatim(&[&self.command, &self.hardware]))?;
        writeln!(f, "{}\n", self.work_table())?;
        let faults = self.tally.faults.iter().map(|(fault, count)| row(fault, count));
        writeln!(f, "{}\n", markdown::table(&["fault", "count"], faults))?;
        writeln!(f, "{}\n", self.violation_table())?;
        let points = self.nodes.first().map_or(0, |usage| usage.samples.len());
        writeln!(
            f,
            "Quiet points: {points}. These are the medians of the first third of them, and of the last."
        )?;
        if points < MIN_SAMPLES {
            writeln!(f, "Growth is not judged, because that takes {MIN_SAMPLES} quiet points.")?;
        }
        writeln!(f, "\n{}\n", self.usage_table())?;
        match &self.logs {
            Some(logs) => writeln!(f, "Seed {} fails. The logs are in {}.", self.seed, logs.display()),
            None => writeln!(f, "Seed {} passes.", self.seed),
        }
    }
}
