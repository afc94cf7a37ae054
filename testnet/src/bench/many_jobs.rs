//! The benchmark of many small submissions.

use std::fs;
use std::path::Path;
use std::process::Command;

use anyhow::Result;

use super::report::{Figure, Metric, TROC, figures};
use super::task_rate::SLOTS;
use super::{Trial, stopwatch};
use crate::grid::Grid;
use crate::lab::network::Network;
use crate::launcher::Launcher;
use crate::node::Role;

pub(super) fn run(jobs: u64, trial: &Trial, launcher: &Launcher, folder: &Path) -> Result<Vec<Figure>> {
    let network = Network::build(&[None; 2])?;
    let cpu_ms_per_job = |host: usize, jobs: u64| -> Result<f64> {
        let folder = folder.join(jobs.to_string());
        fs::create_dir(&folder)?;
        let grid = Grid::start(
            launcher,
            &folder,
            &[vec![Role { host: Some(network.hosts[host]), slots: SLOTS, settings: Vec::new() }]],
        )?;
        let node = &grid.nodes[0];
        let before = node.cpu_time()?;
        for _ in 0..jobs {
            let mut submit = Command::new(&launcher.troc);
            submit.args(["submit", "--home"]).arg(std::path::absolute(&node.home)?).args(["sleep", "1000"]);
            stopwatch::time("`troc submit`", &mut submit, trial.timeout, &folder)?;
        }
        Ok((node.cpu_time()? - before).as_secs_f64() * 1000.0 / jobs as f64)
    };
    let (of_tenth, of_all) = (cpu_ms_per_job(0, jobs / 10)?, cpu_ms_per_job(1, jobs)?);
    Ok(figures(TROC, &[(Metric::CpuMillisecondsPerJob, of_all), (Metric::TimesTenth, of_all / of_tenth)]))
}
