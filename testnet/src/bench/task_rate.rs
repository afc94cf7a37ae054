//! The benchmark of many tasks that do nothing.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::Duration;

use anyhow::{Context, Result, ensure};

use super::report::{Figure, Metric, TROC, figures};
use super::{Trial, hyperqueue, stopwatch};
use crate::grid::Grid;
use crate::lab::network::Network;
use crate::launcher::{Launcher, Setting};
use crate::node::{Node, Role};
use crate::sample;

pub(super) const SLOTS: u32 = 2;
/// The size of the job that comes before the timed one.
pub(super) const WARMING_TASKS: u64 = 50;

/// A node's own user gets a more open sandbox than this submitter does.
pub(super) const FROM_ANOTHER_NODE: &str = "troc, from another node";
pub(super) const NO_SANDBOX: &str = "troc, no sandbox";

pub(super) fn run(tasks: u64, trial: &Trial, launcher: &Launcher, folder: &Path) -> Result<Vec<Figure>> {
    let network = Network::build(&[None; 5])?;
    let rate = |time: Duration| tasks as f64 / time.as_secs_f64();
    let xargs = stopwatch::time("xargs", &mut xargs(tasks, folder)?, trial.timeout, folder)?;
    let values = |time: Duration| {
        vec![
            (Metric::Seconds, time.as_secs_f64()),
            (Metric::TasksPerSecond, rate(time)),
            (Metric::PercentOfXargs, 100.0 * xargs.div_duration_f64(time)),
        ]
    };
    let mut all = figures("xargs", &values(xargs));

    let time_rival = |python| hyperqueue::time(python, network.hosts[0], tasks, trial.timeout, folder);
    let rival = trial.hyperqueue_python.as_deref().map(time_rival).transpose()?;
    all.extend(rival.into_iter().flat_map(|time| figures(hyperqueue::LABEL, &values(time))));

    let role = |host: usize, slots| Role { host: Some(network.hosts[host]), slots, settings: Vec::new() };
    let unsandboxed = Role { settings: vec![Setting::new("sandbox.mode", "none")], ..role(4, SLOTS) };
    for (label, name, site) in [
        (TROC, "own-node", vec![role(1, SLOTS)]),
        (FROM_ANOTHER_NODE, "another-node", vec![role(2, 0), role(3, SLOTS)]),
        (NO_SANDBOX, "no-sandbox", vec![unsandboxed]),
    ] {
        let time = time_site(site, tasks, trial, launcher, &folder.join(name)).context(label)?;
        let mut values = values(time);
        values.extend(rival.map(|rival| (Metric::TimesHyperqueue, rival.div_duration_f64(time))));
        all.extend(figures(label, &values));
    }
    Ok(all)
}

/// It must run in `folder`.
pub(super) fn xargs(tasks: u64, folder: &Path) -> Result<Command> {
    fs::write(
        folder.join("numbers"),
        (1..=tasks).map(|number| number.to_string() + "\n").collect::<String>(),
    )?;
    let mut command = Command::new("xargs");
    // Given one argument, GNU's `true` loads the locale.
    command.args(["-a", "numbers", &format!("-P{SLOTS}"), "-n1", "true"]).env("LC_ALL", "C");
    Ok(command)
}

/// A node's socket is a file, so this need not pay for entering the node's host.
pub(super) fn troc_run(launcher: &Launcher, node: &Node) -> Result<Command> {
    let mut command = Command::new(&launcher.troc);
    command.args(["run", "--home"]).arg(std::path::absolute(&node.home)?);
    Ok(command)
}

/// The job is submitted at the site's first node.
fn time_site(
    site: Vec<Role>,
    tasks: u64,
    trial: &Trial,
    launcher: &Launcher,
    folder: &Path,
) -> Result<Duration> {
    fs::create_dir(folder)?;
    let has_defaults = site.iter().all(|role| role.settings.is_empty());
    let grid = Grid::start(launcher, folder, &[site])?;
    has_defaults.then(|| grid.ensure_sandboxed()).transpose()?;
    let node = &grid.nodes[0];
    let time_job = |tasks: u64| {
        let mut run = troc_run(launcher, node)?;
        run.args(["--range", &format!("1-{tasks}"), "--", "true", "{}"]);
        stopwatch::time("`troc run`", &mut run, trial.timeout, folder)
    };
    time_job(WARMING_TASKS)?;
    sample::settle(folder)?;
    let time = time_job(tasks)?;
    let succeeded = succeeded(node)?;
    ensure!(succeeded == tasks, "of {tasks} tasks, {succeeded} have succeeded");
    Ok(time)
}

/// A grid of one node with [`SLOTS`] slots, on a network that must outlive it.
pub(super) fn lone_node(launcher: &Launcher, folder: &Path) -> Result<(Grid, Network)> {
    let network = Network::build(&[None])?;
    let role = Role { host: Some(network.hosts[0]), slots: SLOTS, settings: Vec::new() };
    Ok((Grid::start(launcher, folder, &[vec![role]])?, network))
}

/// How many tasks of a node's last job have succeeded.
pub(super) fn succeeded(node: &Node) -> Result<u64> {
    let status: serde_json::Value = node.ask_json(&["status", "last", "--json"])?;
    status["tasks"]["succeeded"].as_u64().context("cannot read what `troc status` prints")
}
