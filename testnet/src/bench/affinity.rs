//! The benchmark of placement: tasks that share files, in a lab and in the simulator.

use std::path::Path;

use anyhow::Result;
use troc_model::units::Span;

use super::Trial;
use super::report::{Figure, Metric, TROC, figures};
use crate::experiment::{self, Setup};
use crate::launcher::Launcher;

pub(super) fn run(setup: Setup, trial: &Trial, launcher: &Launcher, folder: &Path) -> Result<Vec<Figure>> {
    let trial = experiment::Trial::with_defaults(setup, Span(trial.timeout));
    let predicted = trial.simulate(&[], folder)?[0];
    let job = trial.run(launcher, folder)?[0];
    let (seconds, bytes) = (job.time.as_secs_f64(), setup.distinct_bytes());
    let values = |seconds: f64, origin_bytes: u64| {
        vec![
            (Metric::Seconds, seconds),
            (Metric::TimesLimit, seconds / setup.rate.time_for(bytes).as_secs_f64()),
            (Metric::OriginCopies, origin_bytes as f64 / bytes as f64),
        ]
    };
    let mut all = figures(TROC, &values(seconds, job.origin_bytes));
    let predicted_seconds = predicted.time.as_secs_f64();
    let mut simulated = values(predicted_seconds, predicted.origin_bytes);
    simulated.push((Metric::PercentError, 100.0 * (predicted_seconds / seconds - 1.0)));
    all.extend(figures("simulated", &simulated));
    Ok(all)
}
