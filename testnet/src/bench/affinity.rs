//! The benchmark of placement: tasks that share files, in a lab and in the simulator.

use std::path::Path;
use std::time::Duration;

use anyhow::{Result, ensure};
use troc_model::units::{Size, Span};

use super::Trial;
use super::report::{Figure, Metric, TROC, figures};
use crate::experiment::{self, Setup};
use crate::launcher::Launcher;
use crate::sample;
use crate::simulate::{Scenario, simulate};

pub(super) fn run(setup: Setup, trial: &Trial, launcher: &Launcher, folder: &Path) -> Result<Vec<Figure>> {
    let probe = folder.join("probe");
    sample::write(&probe, setup.file_bytes, 0)?;
    let scenario = Scenario::parse(&scenario(&setup, experiment::task_time(&probe)?))?;
    let predicted = simulate(&scenario, 1, None)?;
    ensure!(predicted.succeeded == setup.tasks, "the simulated job fails:\n{predicted}");

    let job = experiment::Trial::with_defaults(setup, Span(trial.timeout)).run(launcher, folder)?[0];
    let (seconds, bytes) = (job.time.as_secs_f64(), setup.distinct_bytes());
    let values = |seconds: f64, origin_bytes: u64| {
        vec![
            (Metric::Seconds, seconds),
            (Metric::TimesLimit, seconds / setup.rate.time_for(bytes).as_secs_f64()),
            (Metric::OriginCopies, origin_bytes as f64 / bytes as f64),
        ]
    };
    let mut all = figures(TROC, &values(seconds, job.origin_bytes));
    let mut simulated = values(predicted.seconds, predicted.origin_bytes);
    simulated.push((Metric::PercentError, 100.0 * (predicted.seconds / seconds - 1.0)));
    all.extend(figures("simulated", &simulated));
    Ok(all)
}

/// The lab's grid and job. Nothing measured in the lab goes into it but the time of one task alone.
fn scenario(setup: &Setup, task_time: Duration) -> String {
    let Setup { files, tasks, site_nodes, rate, .. } = *setup;
    let (size, micros) = (Size(setup.file_bytes).exact(), task_time.as_micros());
    format!(
        "latency = '100us'
        nodes = [
            {{ site = 'origin', slots = 0, rate = '{rate}' }},
            {{ site = 'workers', count = {site_nodes}, slots = 1, rate = '{rate}' }},
        ]
        jobs = [
            {{ site = 'origin', start = '3s', tasks = {tasks}, time = '{micros}us', files = {files}, file_size = '{size}' }},
        ]"
    )
}
