//! The experiment's CSV file, table and plots.

use anyhow::Result;

use super::{Case, Environment, Measured, Mechanisms, Work, variants};
use crate::experiment::bars::Bars;
use crate::markdown;

pub(super) struct Report {
    pub(super) environments: Vec<Environment>,
    /// With what each seed gave.
    pub(super) cases: Vec<(Case, Vec<Measured>)>,
    pub(super) seeds: u64,
    pub(super) scale: u32,
    pub(super) command: String,
}

impl Report {
    fn minutes(
        &self,
        environment: Environment,
        (work, mechanisms): (Work, Mechanisms),
    ) -> impl Iterator<Item = f64> {
        let cases =
            self.cases.iter().filter(move |(case, _)| *case == Case { environment, work, mechanisms });
        cases.flat_map(|(_, seeds)| seeds).map(|measured| measured.minutes)
    }

    fn mean(&self, environment: Environment, variant: (Work, Mechanisms)) -> f64 {
        self.minutes(environment, variant).sum::<f64>() / self.seeds as f64
    }

    fn conditions(&self) -> String {
        let Self { seeds, scale, .. } = self;
        format!(
            "Tasks of an hour on 30 simulated nodes; the mean of {seeds} seeds, at a scale of 1 to {scale}"
        )
    }

    pub(super) fn csv(&self) -> Result<String> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        let header = [
            "environment",
            "work",
            "mechanisms",
            "seed",
            "scale",
            "minutes",
            "runs",
            "resumed",
            "checkpoints",
        ];
        csv.write_record(header)?;
        for (Case { environment, work, mechanisms }, seeds) in &self.cases {
            for (Measured { minutes, runs, resumed, checkpoints }, seed) in seeds.iter().zip(1_u64..) {
                let (case, minutes) = (
                    [environment.to_string(), work.to_string(), mechanisms.to_string()],
                    format!("{minutes:.2}"),
                );
                csv.serialize((case, seed, self.scale, minutes, runs, resumed, checkpoints))?;
            }
        }
        Ok(String::from_utf8(csv.into_inner()?)?)
    }

    pub(super) fn markdown(&self) -> String {
        let row = |variant @ (work, mechanisms): (Work, Mechanisms)| {
            let cell = |&environment: &Environment| {
                let [mean, baseline] =
                    [variant, (work, Mechanisms::NONE)].map(|variant| self.mean(environment, variant));
                match mechanisms == Mechanisms::NONE {
                    true => format!("{mean:.1}"),
                    false => format!("{mean:.1} ({:+.0}%)", (100.0 * (mean / baseline - 1.0)).round() + 0.0),
                }
            };
            [work.to_string(), mechanisms.to_string()]
                .into_iter()
                .chain(self.environments.iter().map(cell))
                .collect()
        };
        let names: Vec<String> = self.environments.iter().map(ToString::to_string).collect();
        let header: Vec<&str> =
            ["work", "mechanisms"].into_iter().chain(names.iter().map(String::as_str)).collect();
        format!(
            "# Job time in minutes, and its change from the baseline\n\n{}.\n\n{}\n\n{}",
            self.conditions(),
            markdown::table(&header, variants().into_iter().map(row)),
            markdown::verbatim(&[&self.command]),
        )
    }

    /// Each with the end of its file's name.
    pub(super) fn plots(&self) -> Result<[(&'static str, String); 3]> {
        let around = |middle: [Mechanisms; 4]| -> Vec<_> {
            let all = [Mechanisms::NONE].into_iter().chain(middle).chain([Mechanisms::ALL]);
            all.map(|mechanisms| (mechanisms.to_string(), (Work::Reference, mechanisms))).collect()
        };
        let works = [Work::Reference, Work::Full, Work::NoCheckpoints].into_iter().flat_map(|work| {
            [Mechanisms::NONE, Mechanisms::ALL]
                .map(|mechanisms| (format!("{work}: {mechanisms}"), (work, mechanisms)))
        });
        Ok([
            (
                ".svg",
                self.plot("Job time with each mechanism alone", &around(Mechanisms::NONE.variations()))?,
            ),
            (
                "-without.svg",
                self.plot("Job time with each mechanism left out", &around(Mechanisms::ALL.variations()))?,
            ),
            ("-work.svg", self.plot("Job time by workload", &works.collect::<Vec<_>>())?),
        ])
    }

    fn plot(&self, title: &str, series: &[(String, (Work, Mechanisms))]) -> Result<String> {
        let values =
            |variant| self.environments.iter().map(|&at| self.minutes(at, variant).collect()).collect();
        let bars = Bars {
            title,
            conditions: self.conditions(),
            command: &self.command,
            unit: "minutes",
            groups: self.environments.iter().map(ToString::to_string).collect(),
            series: series.iter().map(|(name, variant)| (name.clone(), values(*variant))).collect(),
        };
        bars.render()
    }
}
