//! The benchmark of commands on a job of very many tasks, while it runs.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::Deserialize;

use super::Trial;
use super::report::{Figure, Metric, TROC, figures};
use crate::grid::Grid;
use crate::interrupt::poll;
use crate::lab::network::Network;
use crate::launcher::Launcher;
use crate::node::Role;

/// The job is canceled once so many tasks have ended, or a tenth of all.
const ENDED_TASKS: u64 = 2000;
const STATUS_INTERVAL: Duration = Duration::from_millis(250);

/// The part of `troc status --json` that is read.
#[derive(Deserialize)]
struct Status {
    total: u64,
    tasks: Counts,
}

#[derive(Deserialize)]
struct Counts {
    succeeded: u64,
    canceled: u64,
}

pub(super) fn run(tasks: u64, trial: &Trial, launcher: &Launcher, folder: &Path) -> Result<Vec<Figure>> {
    let network = Network::build(&[None])?;
    let role = Role { host: Some(network.hosts[0]), slots: 2, settings: Vec::new() };
    let grid = Grid::start(launcher, folder, &[vec![role]])?;
    let node = &grid.nodes[0];
    let timed = |words: &[&str]| -> Result<(String, f64)> {
        let started = Instant::now();
        Ok((node.ask(words)?, started.elapsed().as_secs_f64()))
    };
    let mut status_seconds: f64 = 0.0;
    let mut status = || -> Result<Status> {
        let (text, seconds) = timed(&["status", "last", "--json"])?;
        status_seconds = status_seconds.max(seconds);
        serde_json::from_str(&text).context("cannot read what `troc status` prints")
    };

    let mut submit = node.command(&["submit"]);
    submit.args(["--range", &format!("1-{tasks}"), "--", "echo", "{}"]).current_dir(folder);
    let started = Instant::now();
    crate::process::output("`troc submit`", &mut submit)?;
    let submit_seconds = started.elapsed().as_secs_f64();

    let enough = ENDED_TASKS.min(tasks / 10);
    poll(STATUS_INTERVAL, trial.timeout, || Ok((status()?.tasks.succeeded >= enough).then_some(())))?
        .with_context(|| format!("{enough} tasks do not succeed within {:?}", trial.timeout))?;
    let (_, cancel_seconds) = timed(&["cancel", "last"])?;
    let Status { total, tasks: Counts { succeeded, canceled } } = status()?;
    ensure!(
        total == tasks && canceled > 0 && succeeded + canceled == tasks,
        "of {total} tasks, {succeeded} have succeeded and {canceled} are canceled"
    );
    let values = [
        (Metric::SubmitSeconds, submit_seconds),
        (Metric::StatusSeconds, status_seconds),
        (Metric::CancelSeconds, cancel_seconds),
        (Metric::NodeMemoryMib, node.peak_memory_bytes()? as f64 / f64::from(1 << 20)),
    ];
    Ok(figures(TROC, &values))
}
