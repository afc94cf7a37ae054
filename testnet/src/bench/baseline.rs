//! Another version's programs, which are measured beside today's.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::case::{Simulation, Workload};
use super::report::{Figure, Report};
use crate::process::Process;
use crate::programs;

/// A simulation always ends, so this only has to be longer than any number of runs takes.
const SIMULATION_TIMEOUT: Duration = Duration::from_secs(7 * 86_400);

pub(super) struct Baseline {
    pub(super) troc: PathBuf,
    testnet: PathBuf,
}

impl Baseline {
    pub(super) fn new(folder: &Path) -> Result<Self> {
        let program = |name: &str| {
            let path = std::path::absolute(folder.join(name))?;
            ensure!(
                programs::is_executable(&path),
                "there is no program at {}; give --baseline the folder `target/release` of the other version",
                path.display()
            );
            Ok(path)
        };
        Ok(Self { troc: program("troc")?, testnet: program("troc-testnet")? })
    }

    /// Has the baseline's simulator do the work of today's report, and gives its medians of the same figures.
    pub(super) fn simulate(&self, today: &Report, runs: u32) -> Result<Vec<Figure>> {
        let mut command = programs::tethered("TERM", &self.testnet);
        command.args(["bench", &today.name.to_string(), "--runs", &runs.to_string()]);
        if let Workload::Simulated(Simulation::Scale { tasks }) = today.workload {
            command.args(["--tasks", &tasks.to_string()]);
        }
        let report =
            Process::start("the baseline's troc-testnet", &mut command)?.finish(SIMULATION_TIMEOUT)?;
        let wanted = today.runs.first().context("today's version has no figures to compare")?;
        Ok(read_medians(&report, wanted))
    }
}

/// Finds figures in the lines of a printed report. Those that the report lacks are left out.
fn read_medians(report: &[String], wanted: &[Figure]) -> Vec<Figure> {
    let rows = report.iter().filter_map(|line| line.strip_prefix('|'));
    let table: Vec<Vec<&str>> = rows.map(|row| row.split('|').map(str::trim).collect()).collect();
    let read = |figure: &Figure| {
        let (title, _) = figure.metric.style();
        let column = table.first()?.iter().position(|program| *program == figure.program)?;
        let cell = table.iter().find(|row| row[0] == title)?.get(column)?;
        let value = cell.split(' ').next()?.parse().ok()?;
        Some(Figure { program: figure.program.clone(), metric: figure.metric, value })
    };
    wanted.iter().filter_map(read).collect()
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::case::Name;
    use crate::bench::report::{Metric, TROC, figures};

    #[test]
    fn the_medians_are_read_back_from_a_printed_report() {
        let run = |micros| {
            let mut run = figures(TROC, &[(Metric::PercentBusy, 99.5), (Metric::MicrosPerTask, micros)]);
            run.extend(figures("a tenth", &[(Metric::MicrosPerTask, micros / 2.0)]));
            run
        };
        let mut report = Report::new(Name::SimulatedScale, Name::SimulatedScale.workload());
        report.runs = vec![run(100.0), run(300.0), run(150.0)];
        let lines: Vec<String> = report.to_string().lines().map(String::from).collect();
        let mut wanted = run(0.0);
        wanted.extend(figures(TROC, &[(Metric::Depth, 0.0)]));

        let values: Vec<f64> = read_medians(&lines, &wanted).iter().map(|figure| figure.value).collect();
        assert_eq!(values, [99.5, 150.0, 75.0]);
    }
}
