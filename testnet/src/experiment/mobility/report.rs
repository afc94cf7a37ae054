//! The experiment's CSV file, table and plots.

use anyhow::Result;
use plotters::prelude::*;

use super::{Case, Environment, Measured, Mechanisms, Work, variants};
use crate::experiment::plot::{FONT, GREY, page};
use crate::markdown;

/// They stay apart for the colour-blind.
const COLOURS: [RGBColor; 6] = [
    RGBColor(150, 150, 150),
    RGBColor(230, 159, 0),
    RGBColor(86, 180, 233),
    RGBColor(204, 121, 167),
    RGBColor(213, 94, 0),
    RGBColor(0, 158, 115),
];
/// The part of an environment's width that its bars take.
const GROUP_WIDTH: f64 = 0.8;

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

    /// A bar is the mean, and its line spans the seeds.
    fn plot(&self, title: &str, series: &[(String, (Work, Mechanisms))]) -> Result<String> {
        let all = series
            .iter()
            .flat_map(|(_, variant)| self.environments.iter().flat_map(|&at| self.minutes(at, *variant)));
        let (highest, count) = (all.fold(0.0, f64::max), self.environments.len());
        page(title, [self.command.as_str()], |area| {
            // The legend needs room above the bars.
            let mut chart = ChartBuilder::on(area)
                .caption(self.conditions(), (FONT, 15))
                .margin(12)
                .x_label_area_size(28)
                .y_label_area_size(60)
                .build_cartesian_2d(-0.5..count as f64 - 0.5, 0.0..highest * 1.3)?;
            let label =
                |x: &f64| self.environments.get(x.round() as usize).filter(|_| (x - x.round()).abs() < 1e-6);
            chart
                .configure_mesh()
                .disable_x_mesh()
                .max_light_lines(0)
                .bold_line_style(BLACK.mix(0.1))
                .x_labels(count + 1)
                .x_label_formatter(&|x| label(x).map(ToString::to_string).unwrap_or_default())
                .y_label_formatter(&|y| format!("{y:.0}"))
                .y_desc("minutes")
                .label_style((FONT, 15))
                .draw()?;
            let width = GROUP_WIDTH / series.len() as f64;
            for (place, ((name, variant), colour)) in series.iter().zip(COLOURS).enumerate() {
                let left = |group: usize| group as f64 - GROUP_WIDTH / 2.0 + place as f64 * width;
                let groups = self.environments.iter().enumerate().map(|(group, &at)| (left(group), at));
                let bar = |(x, at)| {
                    Rectangle::new([(x, 0.0), (x + 0.9 * width, self.mean(at, *variant))], colour.filled())
                };
                chart
                    .draw_series(groups.clone().map(bar))?
                    .label(name)
                    .legend(move |(x, y)| Rectangle::new([(x, y - 5), (x + 16, y + 5)], colour.filled()));
                chart.draw_series(groups.map(|(x, at): (f64, Environment)| {
                    let ends = [f64::min, f64::max]
                        .map(|pick| self.minutes(at, *variant).reduce(pick).unwrap_or(0.0));
                    PathElement::new(ends.map(|y| (x + 0.45 * width, y)), GREY)
                }))?;
            }
            let mut legend = chart.configure_series_labels();
            legend
                .position(SeriesLabelPosition::UpperLeft)
                .label_font((FONT, 14))
                .background_style(WHITE.mix(0.8));
            Ok(legend.draw()?)
        })
    }
}
