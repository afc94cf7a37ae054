//! The experiment's CSV file and tables.

use anyhow::Result;
use troc_scheduler::pool::Release;

use super::POLICIES;
use super::site::{Day, Ending};
use crate::markdown;

pub(super) type Measure = fn(&Day) -> f64;

/// Each with its name in the CSV file, its heading and its decimals.
const COLUMNS: [(&str, &str, usize, Measure); 10] = [
    ("delay_s", "delay, s", 3, |day| day.delay),
    ("deviation_s", "deviation, s", 2, |day| day.deviation),
    ("over_limit_percent", "over the limit, %", 1, |day| 100.0 * day.late_share),
    ("interrupted", "interrupted", 1, |day| day.interrupted as f64),
    ("utilisation_percent", "utilisation, %", 1, |day| 100.0 * day.utilisation),
    ("rented", "nodes rented", 1, |day| day.rented as f64),
    ("peak", "peak size", 1, |day| day.peak as f64),
    ("rent", "rent", 1, |day| day.rent),
    ("penalty", "penalty", 1, |day| day.penalty),
    ("cost", "cost", 1, Day::cost),
];
pub(super) const DELAY: (&str, Measure) = ("delay", |day| day.delay);
pub(super) const COST: (&str, Measure) = ("cost", Day::cost);
pub(super) const RENT: (&str, Measure) = ("rent", |day| day.rent);

pub(super) struct Report {
    pub(super) seeds: u64,
    /// Each with its seed.
    pub(super) days: Vec<(Ending, Release, u64, Day)>,
    pub(super) command: String,
    /// The nodes that the first day's requests would keep busy, over time.
    pub(super) offered: Vec<f64>,
}

impl Report {
    /// In the order of their seeds.
    pub(super) fn of(&self, ending: Ending, policy: Release) -> impl Iterator<Item = &Day> + Clone {
        self.days.iter().filter(move |day| (day.0, day.1) == (ending, policy)).map(|day| &day.3)
    }

    fn mean(&self, ending: Ending, policy: Release, measure: Measure) -> f64 {
        self.of(ending, policy).map(measure).sum::<f64>() / self.seeds as f64
    }

    pub(super) fn csv(&self) -> Result<String> {
        let mut csv = csv::Writer::from_writer(Vec::new());
        csv.write_record(["ending", "policy", "seed"].into_iter().chain(COLUMNS.map(|column| column.0)))?;
        for (ending, policy, seed, day) in &self.days {
            let values = COLUMNS.map(|(.., measure)| ((measure(day) * 1e4).round() / 1e4).to_string());
            csv.write_record(
                [ending.name().into(), policy.to_string(), seed.to_string()].into_iter().chain(values),
            )?;
        }
        Ok(String::from_utf8(csv.into_inner()?)?)
    }

    /// By how many percent one policy's mean is above another's, and the standard error of that.
    fn change(&self, ending: Ending, [policy, base]: [Release; 2], measure: Measure) -> (f64, f64) {
        let (pairs, count) = (self.of(ending, policy).zip(self.of(ending, base)), self.seeds as f64);
        let scale = 100.0 / self.mean(ending, base, measure);
        let changes = pairs.map(|(one, other)| scale * (measure(one) - measure(other)));
        let mean = changes.clone().sum::<f64>() / count;
        let variance = changes.map(|change| (change - mean).powi(2)).sum::<f64>() / (count - 1.0).max(1.0);
        (mean, (variance / count).sqrt())
    }

    fn comparison(&self, pair: [Release; 2], (name, measure): (&str, Measure)) -> Vec<String> {
        let cells = Ending::ALL.map(|ending| match self.change(ending, pair, measure) {
            (change, _) if self.seeds == 1 => format!("{change:+.1}%"),
            (change, error) => format!("{change:+.1}% ± {error:.1}"),
        });
        [format!("{name} of `{}` against `{}`", pair[0], pair[1])].into_iter().chain(cells).collect()
    }

    pub(super) fn markdown(&self) -> String {
        use Release::{Balanced, Cheapest, FewestTasks, LeastWork, Newest};
        let mut text = format!(
            "# Release policies over the reference day\n\nThe mean of {} seeds. Costs are in hours of one node, and the \
             peak size counts the site's own nodes. ± is a standard error.\n",
            self.seeds
        );
        let header: Vec<&str> = ["policy"].into_iter().chain(COLUMNS.map(|column| column.1)).collect();
        for ending in Ending::ALL {
            let row = |policy: Release| {
                let cells = COLUMNS
                    .map(|(.., digits, measure)| format!("{:.digits$}", self.mean(ending, policy, measure)));
                [policy.to_string()].into_iter().chain(cells).collect()
            };
            text +=
                &format!("\n## With {}\n\n{}\n", ending.name(), markdown::table(&header, POLICIES.map(row)));
        }

        let targets = [(Cheapest, COST, 2.0), (LeastWork, DELAY, 2.0), (Newest, COST, -20.0)];
        let targets = targets.map(|(base, measure, most)| {
            let is_met = self.change(Ending::Interruption, [Balanced, base], measure.1).0 <= most;
            let verdict = format!("at most {most:+}%: {}", if is_met { "met" } else { "missed" });
            [self.comparison([Balanced, base], measure), vec![verdict]].concat()
        });
        let published = [
            (FewestTasks, DELAY, "down to -18%"),
            (LeastWork, DELAY, "down to -18%"),
            (Cheapest, COST, "down to -20%"),
            (Cheapest, RENT, ""),
        ];
        let published = published.map(|(policy, measure, figure)| {
            [self.comparison([policy, Newest], measure), vec![figure.into()]].concat()
        });
        let header = |last| ["", Ending::ALL[0].name(), Ending::ALL[1].name(), last];
        text + &format!(
            "\n## Against the target\n\n{}\n\n## Against the published simulation\n\n{}\n\n{}",
            markdown::table(&header("target, with interruption"), targets),
            markdown::table(&header("published, with interruption"), published),
            markdown::verbatim(&[&self.command]),
        )
    }
}
