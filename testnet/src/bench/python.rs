//! The benchmarks of troc's Python package: empty calls, and a grid search over a large array.

use std::fs;
use std::io::Write;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use troc_model::units::Size;

use super::Trial;
use super::report::{Figure, Metric, TROC, figures};
use super::task_rate::SLOTS;
use crate::grid::Grid;
use crate::lab::network::{Host, Network};
use crate::lab::rate::Rate;
use crate::launcher::Launcher;
use crate::node::Role;
use crate::process::Process;
use crate::{programs, sample};

const CALLS_SCRIPT: &str = include_str!("python_calls.py");
const SEARCH_SCRIPT: &str = include_str!("python_search.py");
const SCRIPT_NAME: &str = "bench.py";
const DASK_PORT: u16 = 8786;

/// A Python that has troc's package, and the other programs that are to run beside it.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct Pythons {
    pub(super) program: PathBuf,
    pub(super) has_dask: bool,
    pub(super) has_parsl: bool,
}

impl Pythons {
    pub(super) fn find(
        named: Option<&Path>,
        searches: bool,
        has_dask: bool,
        has_parsl: bool,
    ) -> Result<Self> {
        let modules =
            [("troc", true), ("sklearn", searches), ("distributed", has_dask), ("parsl", has_parsl)];
        let needed =
            Vec::from_iter(modules.into_iter().filter_map(|(module, is_needed)| is_needed.then_some(module)));
        let remedy = "install those in a venv and name its python with --python, or leave Dask and Parsl out with --alone";
        Ok(Self { program: programs::python_with(&needed.join(", "), named, remedy)?, has_dask, has_parsl })
    }

    /// Runs Python on a host, with one thread for numerical work, as a slot has.
    fn command(&self, host: Host, folder: &Path) -> Command {
        let mut command = host.command(&self.program);
        // Parsl starts programs of its environment by their names.
        let mut path = self.program.with_file_name("").into_os_string();
        path.push(":");
        path.push(programs::search_path());
        command.current_dir(folder).env("PATH", path).env("OMP_NUM_THREADS", "1");
        command
    }
}

/// What all contestants of one run share. Each has a folder of its own.
struct Contest<'a> {
    pythons: &'a Pythons,
    network: Network,
    launcher: &'a Launcher,
    folder: PathBuf,
    timeout: Duration,
    script: &'static str,
}

impl<'a> Contest<'a> {
    fn new(
        script: &'static str,
        links: &[Option<Rate>],
        trial: &'a Trial,
        launcher: &'a Launcher,
        folder: &Path,
    ) -> Result<Self> {
        let pythons = trial.pythons.as_ref().context("it needs a Python")?;
        let (network, folder) = (Network::build(links)?, std::path::absolute(folder)?);
        Ok(Self { pythons, network, launcher, folder, timeout: trial.timeout, script })
    }

    /// The command that runs the script for one kind of workers, on the first host.
    fn client(&self, kind: &str) -> Result<Command> {
        let folder = self.folder.join(kind);
        fs::create_dir(&folder)?;
        fs::write(folder.join(SCRIPT_NAME), self.script)?;
        let mut command = self.pythons.command(self.network.hosts[0], &folder);
        command.args([SCRIPT_NAME, kind]);
        Ok(command)
    }

    /// Starts a node on each host, of which the first has no slots, and gives the client that uses the first.
    fn troc(&self, slots: u32) -> Result<(Grid, Command)> {
        let role = |(index, &host)| Role {
            host: Some(host),
            slots: if index == 0 { 0 } else { slots },
            settings: Vec::new(),
        };
        let site = self.network.hosts.iter().enumerate().map(role).collect();
        let grid = Grid::start(self.launcher, &self.folder, &[site])?;
        grid.ensure_sandboxed()?;
        let mut client = self.client("troc")?;
        client
            .env("TROC_HOME", std::path::absolute(&grid.nodes[0].home)?)
            .env("TROC_BINARY", &self.launcher.troc);
        Ok((grid, client))
    }

    /// Gives the calls a second, and the milliseconds of a round trip.
    fn time_calls(&self, label: &str, mut client: Command, calls: u64) -> Result<(f64, f64)> {
        sample::settle(&self.folder)?;
        client.args([SLOTS.to_string(), calls.to_string()]);
        let line = Process::start(label, &mut client)?.finish(self.timeout)?.pop().unwrap_or_default();
        let (rate, round_trip) =
            line.split_once(' ').with_context(|| format!("cannot read the figures of {label}"))?;
        Ok((rate.parse()?, round_trip.parse()?))
    }

    fn dask_address(&self) -> String {
        format!("tcp://{}:{DASK_PORT}", self.network.hosts[0].address())
    }

    /// Starts Dask's scheduler on the first host, and a worker on each other.
    fn start_dask(&self) -> Result<Vec<Process>> {
        let start = |(index, &host): (usize, &Host)| {
            let mut command = self.pythons.command(host, &self.folder);
            if index == 0 {
                command.args(["-m", "dask", "scheduler", "--port", &DASK_PORT.to_string()]);
            } else {
                command.args([
                    "-m",
                    "dask",
                    "worker",
                    &self.dask_address(),
                    "--nthreads=1",
                    "--no-nanny",
                    "--memory-limit=0",
                ]);
            }
            command
                .args(["--no-dashboard", "--host", &host.address().to_string()])
                .env("TMPDIR", &self.folder);
            Process::start("Dask", &mut command)
        };
        self.network.hosts.iter().enumerate().map(start).collect()
    }

    fn time_search(&self, label: &str, mut client: Command, size: Size) -> Result<Search> {
        let workers = self.network.hosts.len() - 1;
        client.args([workers.to_string(), size.0.to_string(), self.dask_address()]);
        let mut client = Process::start(label, &mut client)?;
        let mut next_stage = || -> Result<(String, Instant, u64)> {
            let line = client.wait_for_line(self.timeout)?.text;
            let (reached_at, sent) = (Instant::now(), self.network.hosts[0].wire()?.sent);
            sample::settle(&self.folder)?;
            client.stdin().as_mut().context("it has no stdin")?.write_all(b"\n")?;
            Ok((line, reached_at, sent))
        };
        let (_, started_at, sent_at_start) = next_stage()?;
        let (_, warm_at, sent_when_warm) = next_stage()?;
        let (seconds, _, sent_at_end) = next_stage()?;
        client.finish(self.timeout)?;
        Ok(Search {
            warming: warm_at - started_at,
            warming_bytes: sent_when_warm - sent_at_start,
            seconds: seconds.parse().with_context(|| format!("cannot read the time of {label}"))?,
            copies: (sent_at_end - sent_when_warm) as f64 / size.0 as f64,
        })
    }
}

struct Search {
    /// The time until each worker has imported scikit-learn, and what the origin has sent for that.
    warming: Duration,
    warming_bytes: u64,
    seconds: f64,
    copies: f64,
}

pub(super) fn calls(calls: u64, trial: &Trial, launcher: &Launcher, folder: &Path) -> Result<Vec<Figure>> {
    let contest = Contest::new(CALLS_SCRIPT, &[None; 2], trial, launcher, folder)?;
    let (grid, client) = contest.troc(SLOTS)?;
    let (rate, round_trip) = contest.time_calls(TROC, client, calls)?;
    drop(grid);
    let values =
        |rate, round_trip| vec![(Metric::CallsPerSecond, rate), (Metric::RoundTripMilliseconds, round_trip)];
    let (mut own, mut of_others) = (values(rate, round_trip), Vec::new());
    let others = [
        ("ProcessPoolExecutor", "processes", Metric::TimesProcessPool, true),
        ("Parsl", "parsl", Metric::TimesParsl, contest.pythons.has_parsl),
        ("Dask distributed", "dask", Metric::TimesDask, contest.pythons.has_dask),
    ];
    for (label, kind, ratio, _) in others.into_iter().filter(|(.., is_wanted)| *is_wanted) {
        let (other_rate, other_round_trip) = contest.time_calls(label, contest.client(kind)?, calls)?;
        own.push((ratio, rate / other_rate));
        own.extend((kind == "dask").then_some((Metric::TimesFasterThanDask, other_round_trip / round_trip)));
        of_others.extend(figures(label, &values(other_rate, other_round_trip)));
    }
    Ok(figures(TROC, &own).into_iter().chain(of_others).collect())
}

pub(super) fn search(
    size: Size,
    nodes: u8,
    rate: Rate,
    trial: &Trial,
    launcher: &Launcher,
    folder: &Path,
) -> Result<Vec<Figure>> {
    let contest =
        Contest::new(SEARCH_SCRIPT, &vec![Some(rate); 1 + usize::from(nodes)], trial, launcher, folder)?;
    let (grid, client) = contest.troc(1)?;
    let of_troc = contest.time_search(TROC, client, size)?;
    drop(grid);
    let values =
        |search: &Search| vec![(Metric::Seconds, search.seconds), (Metric::OriginCopies, search.copies)];
    let mut own = values(&of_troc);
    own.push((Metric::WarmingSeconds, of_troc.warming.as_secs_f64()));
    own.push((Metric::WarmingMib, of_troc.warming_bytes as f64 / f64::from(1 << 20)));
    let mut all = figures(TROC, &own);
    if contest.pythons.has_dask {
        let mut best_seconds = f64::INFINITY;
        for (label, kind) in [("Dask", "dask"), ("Dask, with scatter", "dask-scatter")] {
            let _cluster = contest.start_dask()?;
            let search = contest.time_search(label, contest.client(kind)?, size)?;
            best_seconds = best_seconds.min(search.seconds);
            all.extend(figures(label, &values(&search)));
        }
        all.extend(figures(TROC, &[(Metric::TimesFasterThanDask, best_seconds / of_troc.seconds)]));
    }
    Ok(all)
}
