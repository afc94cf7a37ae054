//! The benchmark of a single task, and of the node once it is idle again.

use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};

use super::report::{Figure, Metric, TROC, figures};
use super::task_rate::{SLOTS, troc_run, xargs};
use super::{Trial, stopwatch};
use crate::grid::Grid;
use crate::interrupt::{COARSE, poll};
use crate::lab::network::Network;
use crate::launcher::Launcher;
use crate::node::Role;
use crate::sample;
use crate::statistics::Spread;
use crate::usage::Usage;

pub(super) const CALLS: usize = 101;
const WARMING_CALLS: usize = 5;
/// Processor time is counted in hundredths of a second, which are 0.05% of this.
pub(super) const IDLE_TIME: Duration = Duration::from_secs(20);

pub(super) fn run(trial: &Trial, launcher: &Launcher, folder: &Path) -> Result<Vec<Figure>> {
    let network = Network::build(&[None])?;
    let role = Role { host: Some(network.hosts[0]), slots: SLOTS, settings: Vec::new() };
    let mut grid = Grid::start(launcher, folder, &[vec![role]])?;
    sample::settle(folder)?;
    let median_ms = |name: &str, command: &mut Command| -> Result<f64> {
        let call = |_| Ok(1e3 * stopwatch::time(name, command, trial.timeout, folder)?.as_secs_f64());
        let times: Vec<f64> = (0..WARMING_CALLS + CALLS).map(call).collect::<Result<_>>()?;
        Ok(Spread::of(times.into_iter().skip(WARMING_CALLS)).context("nothing was timed")?.median)
    };
    let xargs = median_ms("xargs", &mut xargs(1, folder)?)?;
    let mut all = figures("xargs", &[(Metric::Milliseconds, xargs)]);
    let troc = median_ms("`troc run`", troc_run(launcher, &grid.nodes[0])?.args(["--", "true"]))?;

    let node = grid.nodes[0].process.id();
    let (before, started) = (Usage::of_family(node)?, Instant::now());
    poll(COARSE, IDLE_TIME, || grid.ensure_running().map(|()| None::<()>))?;
    let after = Usage::of_family(node)?;
    let busy = after.processor.checked_sub(before.processor).context("a process has left the node's care")?;
    let values = [
        (Metric::Milliseconds, troc),
        (Metric::TimesXargs, troc / xargs),
        (Metric::IdleProcesses, after.processes as f64),
        (Metric::IdleMemoryMib, after.resident_bytes as f64 / f64::from(1 << 20)),
        (Metric::IdlePercentOfCore, 100.0 * busy.div_duration_f64(started.elapsed())),
    ];
    all.extend(figures(TROC, &values));
    Ok(all)
}
