//! The experiment's tables and plots.

use anyhow::Result;
use serde::{Deserialize, Serialize};

use super::{Mechanisms, Work, variants};
use crate::experiment::bars::Bars;
use crate::experiment::document::{Document, NO_FIGURE};
use crate::provenance;
use crate::statistics::Change;

/// One seed of one case, which is a row of the CSV file.
#[derive(Serialize, Deserialize)]
pub(in crate::experiment) struct Row {
    pub(super) environment: String,
    pub(super) work: String,
    pub(super) mechanisms: String,
    pub(super) seed: u64,
    pub(super) scale: u32,
    pub(super) minutes: f64,
    pub(super) runs: u64,
    pub(super) resumed: u64,
    pub(super) checkpoints: u64,
}

/// The environments that have rows, in the order of the rows.
fn environments(rows: &[Row]) -> Vec<&str> {
    let mut names = Vec::new();
    for row in rows {
        if !names.contains(&row.environment.as_str()) {
            names.push(row.environment.as_str());
        }
    }
    names
}

/// A case's job times, in the order of the seeds.
fn minutes(rows: &[Row], environment: &str, (work, mechanisms): (Work, Mechanisms)) -> Vec<f64> {
    let (work, mechanisms) = (work.to_string(), mechanisms.to_string());
    let is_of_case =
        |row: &&Row| row.environment == environment && row.work == work && row.mechanisms == mechanisms;
    let mut seeds: Vec<&Row> = rows.iter().filter(is_of_case).collect();
    seeds.sort_by_key(|row| row.seed);
    seeds.iter().map(|row| row.minutes).collect()
}

fn conditions(rows: &[Row]) -> String {
    let seeds = rows.iter().map(|row| row.seed).max().unwrap_or(0);
    let scale = rows.first().map_or(1, |row| row.scale);
    format!("Tasks of an hour on 30 simulated nodes; the mean of {seeds} seeds, at a scale of 1 to {scale}")
}

pub(in crate::experiment) fn document(rows: &[Row]) -> Document {
    let mut document = Document::new("What each mechanism gives against nodes that leave");
    document.add_paragraph(format!(
        "{}. Each figure is the change of the time of a job of {}, and ± is its standard error. A change of less than \
         twice that may be chance. \"All\" means the four mechanisms other than heads.",
        conditions(rows),
        Work::Reference
    ));

    document.add_heading("Each mechanism alone");
    let pairs = Mechanisms::NONE.variations().map(|only| [Mechanisms::NONE, only]);
    let mut alone: Vec<_> = Mechanisms::NAMES.into_iter().zip(pairs).collect();
    alone.push(("heads", [Mechanisms::NONE, Mechanisms::NONE.with_heads()]));
    alone.push(("all", [Mechanisms::NONE, Mechanisms::ALL]));
    alone.push(("all with heads", [Mechanisms::NONE, Mechanisms::ALL.with_heads()]));
    add_changes(&mut document, rows, "added to the baseline", &alone);

    document.add_heading("Each mechanism on top of all the others");
    let pairs = Mechanisms::ALL.variations().map(|others| [others, Mechanisms::ALL]);
    let mut last: Vec<_> = Mechanisms::NAMES.into_iter().zip(pairs).collect();
    last.push(("heads", [Mechanisms::ALL, Mechanisms::ALL.with_heads()]));
    add_changes(&mut document, rows, "added to the others", &last);

    document.add_heading("Job time in minutes, and its change from the baseline");
    add_job_times(&mut document, rows);
    document
}

/// Each line has its name, and the mechanisms before and after the change.
fn add_changes(document: &mut Document, rows: &[Row], heading: &str, lines: &[(&str, [Mechanisms; 2])]) {
    let environments = environments(rows);
    let line = |&(name, pair): &(&str, [Mechanisms; 2])| {
        let cell = |environment: &&str| {
            let [before, after] =
                pair.map(|mechanisms| minutes(rows, environment, (Work::Reference, mechanisms)));
            Change::between(&before, &after).map_or(NO_FIGURE.into(), |change| change.to_string())
        };
        [name.into()].into_iter().chain(environments.iter().map(cell)).collect()
    };
    document.add_table([heading].into_iter().chain(environments.iter().copied()), lines.iter().map(line));
}

fn add_job_times(document: &mut Document, rows: &[Row]) {
    let environments = environments(rows);
    let line = |(work, mechanisms): (Work, Mechanisms)| {
        let cell = |environment: &&str| {
            let [baseline, times] = [Mechanisms::NONE, mechanisms]
                .map(|mechanisms| minutes(rows, environment, (work, mechanisms)));
            let mean = times.iter().sum::<f64>() / times.len() as f64;
            match Change::between(&baseline, &times) {
                None => NO_FIGURE.into(),
                Some(_) if mechanisms == Mechanisms::NONE => format!("{mean:.1}"),
                Some(change) => format!("{mean:.1} ({:+.0}%)", change.percent.round() + 0.0),
            }
        };
        [work.to_string(), mechanisms.to_string()].into_iter().chain(environments.iter().map(cell)).collect()
    };
    let header = ["work", "mechanisms"].into_iter().chain(environments.iter().copied());
    document.add_table(header, variants().into_iter().map(line));
}

/// Each with the end of its file's name.
pub(super) fn plots(rows: &[Row]) -> Result<[(&'static str, String); 3]> {
    let around = |end: Mechanisms| -> Vec<_> {
        let all = [Mechanisms::NONE]
            .into_iter()
            .chain(end.variations())
            .chain([Mechanisms::ALL, Mechanisms::ALL.with_heads()]);
        all.map(|mechanisms| (mechanisms.to_string(), (Work::Reference, mechanisms))).collect()
    };
    let works = [Work::Reference, Work::Full, Work::NoCheckpoints].into_iter().flat_map(|work| {
        [Mechanisms::NONE, Mechanisms::ALL]
            .map(|mechanisms| (format!("{work}: {mechanisms}"), (work, mechanisms)))
    });
    Ok([
        (".svg", plot(rows, "Job time with each mechanism alone", &around(Mechanisms::NONE))?),
        ("-without.svg", plot(rows, "Job time with each mechanism left out", &around(Mechanisms::ALL))?),
        ("-work.svg", plot(rows, "Job time by workload", &works.collect::<Vec<_>>())?),
    ])
}

fn plot(rows: &[Row], title: &str, series: &[(String, (Work, Mechanisms))]) -> Result<String> {
    let environments = environments(rows);
    let values =
        |variant| environments.iter().map(|environment| minutes(rows, environment, variant)).collect();
    let bars = Bars {
        title,
        conditions: conditions(rows),
        command: &provenance::command(),
        unit: "minutes",
        groups: environments.iter().map(ToString::to_string).collect(),
        series: series.iter().map(|(name, variant)| (name.clone(), values(*variant))).collect(),
    };
    bars.render()
}
