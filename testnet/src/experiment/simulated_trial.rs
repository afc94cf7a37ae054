//! One run of an experiment, in the simulator. The only measured figure that goes into it is the time of one task.

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use toml::{Table, Value};
use troc_model::units::Size;

use super::Setup;
use super::inputs::Inputs;
use super::limit::limit;
use super::trial::{Job, Trial};
use crate::launcher::Setting;
use crate::simulate::{Scenario, simulate};

/// The tables of a node's configuration whose settings can be given to a simulated run.
const SIMULATED_TABLES: [&str; 3] = ["scheduler", "transfer", "tree"];

impl Trial {
    /// Simulates the run, with its number as the seed. To time a task, it writes one temporary file in `folder`.
    pub(crate) fn simulate(&self, user_settings: &[Setting], folder: &Path) -> Result<Vec<Job>> {
        let setup = &self.setup;
        let scratch =
            tempfile::tempdir_in(folder).with_context(|| format!("cannot write in {}", folder.display()))?;
        let task_time = Inputs::write(scratch.path().join("inputs"), 1, setup.file_bytes)?.task_time()?;
        drop(scratch);

        let settings = [&setup.settings(self.curve), user_settings].concat();
        let scenario = scenario(setup, task_time, &settings)?.on(&self.links());
        let summary = simulate(&scenario, self.run, None)?;
        ensure!(summary.succeeded == setup.tasks * setup.jobs, "the simulated job fails:\n{summary}");

        let jobs = summary.ended_jobs.iter().zip(1..).map(|(job, number)| Job {
            time: job.time,
            // Each simulated node has a processor of its own.
            limit: limit(setup, number, task_time, setup.workers()),
            origin_bytes: job.origin_bytes,
            // The simulator does not count streams separately, so their bytes count as FTP's.
            received_bytes: [job.fetched_bytes - job.torrent_bytes, job.torrent_bytes, 0],
        });
        Ok(jobs.collect())
    }

    /// Refuses a setting that the simulator does not have, or a value that it does not take.
    pub(super) fn check_for_simulator(&self, setting: &Setting) -> Result<()> {
        let checked = scenario(&self.setup, Duration::from_secs(1), std::slice::from_ref(setting));
        // The lines before the last point into the scenario, which the user has not written.
        let cause = |error: anyhow::Error| error.to_string().lines().last().unwrap_or_default().to_owned();
        checked.map(drop).map_err(|error| anyhow!("cannot simulate --set {setting}: {}", cause(error)))
    }
}

fn scenario(setup: &Setup, task_time: Duration, settings: &[Setting]) -> Result<Scenario> {
    let mut tables = grid_and_job(setup, task_time);
    settings.iter().try_for_each(|setting| add_setting(&mut tables, setting))?;
    Scenario::parse(&tables.to_string())
}

/// The scenario, still without its settings and its links.
fn grid_and_job(setup: &Setup, task_time: Duration) -> Table {
    let Setup { files, tasks, jobs, sites, site_nodes, cache_files, .. } = *setup;
    let [file_size, cache_bytes] = [Size(setup.file_bytes), setup.cache_bytes()].map(Size::exact);
    let micros = task_time.as_micros();
    let text = format!(
        "latency = '100us'
        [[nodes]]
        site = 'origin'
        slots = 0
        [[nodes]]
        site = 'workers'
        sites = {sites}
        count = {site_nodes}
        slots = 1
        cache_files = {cache_files}
        cache_bytes = '{cache_bytes}'
        [[jobs]]
        site = 'origin'
        start = '3s'
        tasks = {tasks}
        time = '{micros}us'
        files = {files}
        file_size = '{file_size}'
        repeats = {jobs}"
    );
    text.parse().expect("it is TOML")
}

fn add_setting(scenario: &mut Table, setting: &Setting) -> Result<()> {
    let (table, key) =
        setting.key.split_once('.').filter(|(table, _)| SIMULATED_TABLES.contains(table)).with_context(
            || format!("the simulator has only the settings of {}", SIMULATED_TABLES.join(", ")),
        )?;
    // As on a node's command line, text needs no quotes.
    let value = setting.value.parse().unwrap_or_else(|_| Value::from(setting.value.as_str()));
    if let Value::Table(table) = scenario.entry(table).or_insert_with(|| Table::new().into()) {
        table.insert(key.into(), value);
    }
    Ok(())
}
