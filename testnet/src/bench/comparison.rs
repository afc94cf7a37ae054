//! A benchmark's figures beside those of the baseline.

use std::fmt;

use super::case::Workload;
use super::report::{Figure, Metric, Report, TROC};
use crate::markdown;

/// A figure that is worse by more than this is marked.
const TOLERATED_PERCENT: f64 = 5.0;

pub(super) struct Comparison<'a> {
    pub(super) today: &'a Report,
    pub(super) before: &'a Report,
}

impl Comparison<'_> {
    /// The figures of other programs, such as xargs, say nothing about either version.
    fn is_about_troc(&self, figure: &Figure) -> bool {
        figure.program.starts_with(TROC) || matches!(self.today.workload, Workload::Simulated(_))
    }

    fn row(&self, figure: &Figure) -> Option<Vec<String>> {
        let Figure { program, metric, .. } = figure;
        let (title, digits) = metric.style();
        let before = self.before.spread(program, *metric)?;
        let today = self.today.spread(program, *metric)?;
        Some(vec![
            format!("{program}: {title}"),
            format!("{before:.digits$}"),
            format!("{today:.digits$}"),
            describe_change(*metric, before.median, today.median),
        ])
    }
}

fn describe_change(metric: Metric, before: f64, today: f64) -> String {
    let (_, digits) = metric.style();
    // The baseline's simulated figures are known only as printed.
    let in_last_digits = |value: f64| (value * 10_f64.powi(digits as i32)).round_ties_even();
    if in_last_digits(before) == in_last_digits(today) {
        return "none".into();
    }
    let percent = 100.0 * (today - before) / before.abs();
    let loss = if metric.is_better_higher() { -percent } else { percent };
    let mark = if loss > TOLERATED_PERCENT { " WORSE" } else { "" };
    format!("{percent:+.1}%{mark}")
}

impl fmt::Display for Comparison<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        if self.before.failed_runs > 0 {
            writeln!(
                f,
                "Runs of the baseline that FAILED, and are not counted: {}.\n",
                self.before.failed_runs
            )?;
        }
        let figures = self.today.runs.first().into_iter().flatten();
        let rows = figures.filter(|figure| self.is_about_troc(figure)).filter_map(|figure| self.row(figure));
        writeln!(f, "{}", markdown::table(&["", "the baseline", "this version", "change"], rows))
    }
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::bench::case::Name;
    use crate::bench::report::figures;

    #[test]
    fn a_figure_is_marked_only_if_it_is_over_five_percent_worse() {
        for (metric, before, today, expected) in [
            (Metric::Seconds, 10.0, 10.4, "+4.0%"),
            (Metric::Seconds, 10.0, 10.6, "+6.0% WORSE"),
            (Metric::Seconds, 10.0, 5.0, "-50.0%"),
            (Metric::TasksPerSecond, 1000.0, 940.0, "-6.0% WORSE"),
            (Metric::TasksPerSecond, 1000.0, 1500.0, "+50.0%"),
            (Metric::PercentSoonerStable, 0.0, -0.0001, "none"),
            (Metric::PercentSoonerStable, -1.0, -2.0, "-100.0% WORSE"),
            (Metric::OtherTasksLost, 0.0, 1.0, "+inf% WORSE"),
        ] {
            assert_eq!(describe_change(metric, before, today), expected, "{metric:?}");
        }
    }

    #[test]
    fn only_trocs_medians_are_compared() {
        let report = |rates: [f64; 3]| {
            let mut report = Report::new(Name::TaskRate, Name::TaskRate.workload());
            for rate in rates {
                let values = [(Metric::TasksPerSecond, rate)];
                report
                    .runs
                    .push(figures("xargs", &values).into_iter().chain(figures(TROC, &values)).collect());
            }
            report
        };
        let comparison = Comparison { before: &report([100.0; 3]), today: &report([10.0, 90.0, 95.0]) };
        let text = comparison.to_string().split_whitespace().collect::<Vec<_>>().join(" ");
        assert!(text.contains("| troc: tasks a second | 100 | 90 (10 to 95) | -10.0% WORSE |"), "{text}");
        assert!(!text.contains("xargs"), "{text}");
    }
}
