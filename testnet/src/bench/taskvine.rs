//! TaskVine: a manager on one host and a worker on each other, with no sandbox and no journal.

use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result};

use crate::lab::network::Host;
use crate::process::{PATIENCE, Process};
use crate::programs;

pub(super) const LABEL: &str = "TaskVine";
const MANAGER: &str = include_str!("taskvine_manager.py");
const PORT: &str = "9123";

pub(super) fn python(named: Option<&Path>) -> Result<PathBuf> {
    let remedy = "install conda-forge's ndcctools, and name its python with --taskvine-python";
    programs::python_with("ndcctools.taskvine", named, remedy)
}

/// How long the stages take for so many files, from when all workers are connected.
pub(super) fn time(
    python: &Path,
    hosts: &[Host],
    scripts: &[String],
    files: u64,
    limit: Duration,
    folder: &Path,
) -> Result<Duration> {
    let folder = std::path::absolute(folder)?;
    // By default, its programs report to a catalog server on the internet.
    let no_catalog = ("CATALOG_HOST", "127.0.0.1");
    let mut command = hosts[0].command(python);
    command.args(["-c", MANAGER, PORT, &(hosts.len() - 1).to_string(), &files.to_string()]).args(scripts);
    let mut manager = Process::start(LABEL, command.envs([no_catalog]).current_dir(&folder))?;
    while manager.wait_for_line(PATIENCE)?.text != "listening" {}
    let start_worker = |(index, host): (usize, &Host)| {
        let mut command = host.command(python.with_file_name("vine_worker"));
        command
            .args(["--cores=1", "--single-shot", "--workspace"])
            .arg(folder.join(format!("worker{index}")));
        Process::start(
            "vine_worker",
            command.args([&hosts[0].address().to_string(), PORT]).envs([no_catalog]),
        )
    };
    let _workers = hosts[1..].iter().enumerate().map(start_worker).collect::<Result<Vec<_>>>()?;
    let seconds = manager.finish(limit)?.pop().unwrap_or_default();
    Ok(Duration::try_from_secs_f64(seconds.parse().context("cannot read TaskVine's time")?)?)
}
