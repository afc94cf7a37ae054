//! The benchmarks of the memory that a very large job takes, in its node and in the command that collects it.

use std::fs::{self, File};
use std::io::{BufWriter, Write};
use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result};

use super::Trial;
use super::report::{Figure, Metric, TROC, figures};
use super::task_rate::{lone_node, succeeded, troc_run};
use crate::interrupt::poll;
use crate::launcher::Launcher;
use crate::process::Process;

/// Memory is read once so many tasks have succeeded, or a tenth of all.
pub(super) const TASKS_AWAITED: u64 = 20_000;
const STATUS_INTERVAL: Duration = Duration::from_millis(500);

pub(super) fn long_list(
    tasks: u64,
    trial: &Trial,
    launcher: &Launcher,
    folder: &Path,
) -> Result<Vec<Figure>> {
    let mut list = BufWriter::new(File::create(folder.join("list"))?);
    (1..=tasks).try_for_each(|number| writeln!(list, "{number}"))?;
    list.flush()?;
    measure(&["true", "{}", "::::", "list"], tasks, trial, launcher, folder)
}

pub(super) fn large_pipeline(
    tasks: u64,
    trial: &Trial,
    launcher: &Launcher,
    folder: &Path,
) -> Result<Vec<Figure>> {
    let half = tasks / 2;
    let steps = format!(
        "steps = [
            {{ name = 'make', range = '1-{half}', command = ['touch', '{{}}.made'], temporary = '{{}}.made' }},
            {{ name = 'read', range = '1-{half}', command = ['cat', '{{}}.made'], input = '{{}}.made' }},
        ]"
    );
    fs::write(folder.join("job.toml"), steps)?;
    measure(&["--file", "job.toml"], tasks, trial, launcher, folder)
}

fn measure(
    arguments: &[&str],
    tasks: u64,
    trial: &Trial,
    launcher: &Launcher,
    folder: &Path,
) -> Result<Vec<Figure>> {
    let (grid, _network) = lone_node(launcher, folder)?;
    let node = &grid.nodes[0];
    let mut run =
        Process::start("`troc run`", troc_run(launcher, node)?.args(arguments).current_dir(folder))?;
    let enough = TASKS_AWAITED.min(tasks / 10);
    let has_enough = || {
        run.ensure_running()?;
        // There is no last job until the command has submitted it.
        Ok(succeeded(node).is_ok_and(|count| count >= enough).then_some(()))
    };
    poll(STATUS_INTERVAL, trial.timeout, has_enough)?
        .with_context(|| format!("{enough} tasks do not succeed within {:?}", trial.timeout))?;
    let mib = |bytes: u64| bytes as f64 / f64::from(1 << 20);
    Ok(figures(
        TROC,
        &[
            (Metric::NodeMemoryMib, mib(node.peak_memory_bytes()?)),
            (Metric::CommandMemoryMib, mib(run.peak_memory_bytes()?)),
        ],
    ))
}
