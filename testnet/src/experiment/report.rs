//! An experiment's rows, summed up per point and curve.

use std::collections::{BTreeMap, BTreeSet};

use troc_model::units::Size;

use super::document::{Document, NO_FIGURE};
use super::plan::Name;
use super::{Curve, Row, Setup, runs_and_predictions};
use crate::statistics::Spread;

/// The results of one experiment. It has at least one row, and the rows' set-ups differ only in what it varies.
pub(super) struct Report {
    pub(super) name: Name,
    rows: Vec<Row>,
    /// The simulated runs, if the `rows` are from labs.
    predictions: Vec<Row>,
}

/// Averages `value` over the jobs of each run, and gives the median and the range of those averages.
fn spread(rows: &[Row], point: &Setup, curves: &[Curve], value: impl Fn(&Row) -> f64) -> Option<Spread> {
    let mut runs: BTreeMap<_, Vec<f64>> = BTreeMap::new();
    for row in rows.iter().filter(|row| row.setup == *point && curves.contains(&row.curve)) {
        runs.entry((row.curve, row.run)).or_default().push(value(row));
    }
    Spread::of(runs.values().map(|jobs| jobs.iter().sum::<f64>() / jobs.len() as f64))
}

fn points_of(rows: &[Row]) -> BTreeSet<Setup> {
    rows.iter().map(|row| row.setup).collect()
}

fn seconds_of(row: &Row) -> f64 {
    row.measured.time.as_secs_f64()
}

fn shown(spread: Option<Spread>) -> String {
    spread.map_or(NO_FIGURE.into(), |spread| format!("{spread:.2}"))
}

impl Report {
    pub(super) fn new(name: Name, all_rows: &[Row]) -> Self {
        let (rows, predictions) = runs_and_predictions(all_rows);
        Self { name, rows, predictions }
    }

    pub(super) fn points(&self) -> BTreeSet<Setup> {
        points_of(&self.rows)
    }

    pub(super) fn seconds(&self, point: &Setup, curve: Curve) -> Option<Spread> {
        spread(&self.rows, point, &[curve], seconds_of)
    }

    pub(super) fn limit_seconds(&self, point: &Setup) -> Option<f64> {
        Some(spread(&self.rows, point, &Curve::ALL, |row| row.measured.limit.as_secs_f64())?.least)
    }

    /// What the origin sends for a job, in copies of its distinct bytes.
    pub(super) fn origin_copies(&self, point: &Setup, curve: Curve) -> Option<Spread> {
        spread(&self.rows, point, &[curve], |row| {
            row.measured.origin_bytes as f64 / point.distinct_bytes() as f64
        })
    }

    pub(super) fn time_title(&self) -> &'static str {
        if self.rows[0].setup.jobs > 1 { "Mean job time" } else { "Job time" }
    }

    /// The parameters that stay fixed.
    pub(super) fn conditions(&self) -> String {
        let setup = &self.rows[0].setup;
        let Setup { tasks, jobs, sites, site_nodes, .. } = setup;
        let mut parts =
            vec![if *jobs > 1 { format!("{jobs} jobs of {tasks} tasks") } else { format!("{tasks} tasks") }];
        for (name, lead) in [(Name::Sdr, "SDR"), (Name::Size, "files of"), (Name::Cache, "caches of")] {
            parts.extend((name != self.name).then(|| format!("{lead} {}", name.label(setup))));
        }
        let simulated = if self.rows[0].is_simulated { " simulated" } else { "" };
        format!("{}, {sites} × {site_nodes}{simulated} nodes, {}", parts.join(", "), self.rows[0].links())
    }

    /// Each command, and then each machine. A resumed experiment may have several.
    pub(super) fn provenance(&self) -> Vec<&str> {
        let rows = || self.rows.iter().chain(&self.predictions);
        let commands: BTreeSet<&str> = rows().map(|row| row.command.as_str()).collect();
        let machines: BTreeSet<&str> = rows().map(|row| row.hardware.as_str()).collect();
        commands.into_iter().chain(machines).collect()
    }

    pub(super) fn document(&self) -> Document {
        let name = self.name;
        let mut document = Document::new(format!("The {name} experiment"));
        document.add_paragraph(format!("{}.", self.conditions()));
        document.add_verbatim(&self.provenance());

        document
            .add_paragraph(format!("{} in seconds, as the median and range over runs:", self.time_title()));
        self.add_curves(&mut document, &self.rows, |point, curve| shown(self.seconds(point, curve)));
        document.add_paragraph("The limit in seconds, and how the medians compare:");
        self.add_ratios(&mut document);
        document.add_paragraph(format!("Published in 2007, at full size: {}.", name.published()));
        document.add_plot(self.time_title(), format!("{name}.svg"));

        document.add_paragraph("What the origin sends for a job, in copies of its distinct bytes:");
        self.add_curves(&mut document, &self.rows, |point, curve| shown(self.origin_copies(point, curve)));
        document.add_plot("The origin's load", format!("{name}-origin.svg"));

        if !self.predictions.is_empty() {
            document
                .add_paragraph("The simulator's median time in seconds, and its error against the lab's:");
            self.add_curves(&mut document, &self.predictions, |point, curve| {
                self.prediction(point, curve).unwrap_or(NO_FIGURE.into())
            });
        }
        document
    }

    /// Adds a table with a row for each point of these `rows`, and a column for each curve.
    fn add_curves(&self, document: &mut Document, rows: &[Row], cell: impl Fn(&Setup, Curve) -> String) {
        let row = |point: &Setup| {
            [self.name.label(point)].into_iter().chain(Curve::ALL.map(|curve| cell(point, curve))).collect()
        };
        let header = [self.name.axis()].into_iter().chain(Curve::ALL.map(Curve::label));
        document.add_table(header, points_of(rows).iter().map(row));
    }

    fn add_ratios(&self, document: &mut Document) {
        let row = |point: &Setup| {
            let [ftp, bittorrent, defaults, libtorrent] =
                [Curve::Ftp, Curve::Bittorrent, Curve::Defaults, Curve::Libtorrent]
                    .map(|curve| Some(self.seconds(point, curve)?.median));
            let limit = self.limit_seconds(point);
            let ratio = |a: Option<f64>, b: Option<f64>| Some(a? / b.filter(|&b| b > 0.0)?);
            let figures = [
                limit,
                ratio(defaults, limit),
                ratio(ftp, bittorrent),
                ratio(ftp, defaults),
                ratio(libtorrent, defaults),
            ];
            let labels = [self.name.label(point), Size(point.distinct_bytes()).to_string()];
            labels.into_iter().chain(figures.map(|figure| shown(Spread::of(figure)))).collect()
        };
        let header = [
            self.name.axis(),
            "distinct bytes",
            "limit",
            "defaults ÷ limit",
            "FTP ÷ BitTorrent",
            "FTP ÷ defaults",
            "libtorrent ÷ defaults",
        ];
        document.add_table(header, self.points().iter().map(row));
    }

    /// A table's cell: the simulator's median time, and by how many percent that differs from the labs'.
    fn prediction(&self, point: &Setup, curve: Curve) -> Option<String> {
        let predicted = spread(&self.predictions, point, &[curve], seconds_of)?.median;
        let error = self
            .seconds(point, curve)
            .map(|lab| format!(" ({:+.1}%)", 100.0 * (predicted / lab.median - 1.0)));
        Some(format!("{predicted:.2}{}", error.unwrap_or_default()))
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    /// The cells of each table's row for a point, without the point's label.
    fn table_rows<'a>(text: &'a str, point: &str) -> Vec<Vec<&'a str>> {
        let lines = text.lines().filter(|line| line.starts_with(&format!("| {point} ")));
        lines.map(|line| line.trim_matches('|').split('|').skip(1).map(str::trim).collect()).collect()
    }

    #[test]
    fn simulated_runs_are_compared_with_those_of_labs_and_never_mixed_with_them() {
        let lab = Row::example(Setup::example(), Curve::Ftp, 10_000);
        let simulated = Row { is_simulated: true, ..Row::example(Setup::example(), Curve::Ftp, 9_500) };
        let only_simulated = Row { setup: Setup { files: 50, ..Setup::example() }, ..simulated.clone() };
        let text = Report::new(Name::Sdr, &[simulated.clone(), only_simulated, lab]).document().markdown();
        let [times, _, _, errors] = &table_rows(&text, "25%")[..] else { panic!("{text}") };
        assert_eq!([times, errors], [&["10.00"], &["9.50 (-5.0%)"]]);
        assert!(table_rows(&text, "50%") == [["9.50"]] && text.contains("3 × 8 nodes"), "{text}");

        let text = Report::new(Name::Sdr, &[simulated]).document().markdown();
        assert!(table_rows(&text, "25%")[0] == ["9.50"] && text.contains("3 × 8 simulated nodes"), "{text}");
    }

    #[test]
    fn the_table_has_the_median_over_runs_of_the_mean_over_jobs() {
        let setup = Setup { jobs: 2, ..Setup::example() };
        let row = |curve, run, job, millis| Row { run, job, ..Row::example(setup, curve, millis) };
        let rows = [
            row(Curve::Ftp, 1, 1, 9000),
            row(Curve::Ftp, 1, 2, 1000),
            row(Curve::Ftp, 2, 1, 11_000),
            row(Curve::Ftp, 2, 2, 3000),
            row(Curve::Defaults, 1, 1, 3000),
            row(Curve::Defaults, 1, 2, 1000),
        ];
        let text = Report::new(Name::Cache, &rows).document().markdown();
        let [times, ratios, _] = &table_rows(&text, "5 files")[..] else { panic!("{text}") };
        assert_eq!(times, &["6.00 (5.00 to 7.00)", "2.00"]);
        assert_eq!(ratios, &["23.8 MiB", "0.50", "4.00", "3.00"]);
        assert!(text.contains("\n    troc-testnet experiment sdr --sdr 1,25\n    2 cores\n"), "{text}");
    }
}
