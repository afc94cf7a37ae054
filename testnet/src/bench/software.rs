//! The benchmarks of software that travels with a job, and of a job with many inputs.

use std::collections::BTreeSet;
use std::ffi::OsStr;
use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use serde::{Deserialize, Serialize};

use super::folder::Folder;
use super::report::{Figure, Metric, TROC, figures};
use super::task_rate::{SLOTS, WARMING_TASKS, troc_run};
use super::{Trial, stopwatch};
use crate::grid::Grid;
use crate::lab::network::Network;
use crate::lab::rate::Rate;
use crate::launcher::Launcher;
use crate::node::Role;
use crate::process::Process;
use crate::statistics::Spread;
use crate::{process, programs, sample};

pub(super) const FILE_BYTES: u64 = 1 << 10;
const WITHOUT_SOFTWARE: &str = "troc, no software";
pub(super) const WITH_ENVIRONMENT: &str = "troc, a venv";
pub(super) const WITH_IMAGE: &str = "troc, an image";
const WITH_FOLDER: &str = "troc, -i of a folder";
const SINGLE_TASKS: usize = 5;
const MIB: f64 = (1 << 20) as f64;

/// The real software that a benchmark ships.
#[derive(Clone, Serialize, Deserialize)]
pub(super) struct RealSoftware {
    /// An environment with Python and pip.
    environment: PathBuf,
    /// A small package that the environment lacks.
    wheel: PathBuf,
}

impl RealSoftware {
    pub(super) fn at(environment: &Path, wheel: &Path) -> Result<Self> {
        let find =
            |path: &Path| path.canonicalize().with_context(|| format!("cannot read {}", path.display()));
        Ok(Self { environment: find(environment)?, wheel: find(wheel)? })
    }
}

/// A submitter without slots, and suppliers on the other hosts.
fn start_site(network: &Network, slots: u32, launcher: &Launcher, folder: &Path) -> Result<Grid> {
    let role = |(index, &host)| Role {
        host: Some(host),
        slots: if index == 0 { 0 } else { slots },
        settings: Vec::new(),
    };
    let grid = Grid::start(launcher, folder, &[network.hosts.iter().enumerate().map(role).collect()])?;
    grid.ensure_sandboxed()?;
    Ok(grid)
}

/// Many tasks of `true`, without software and with each kind of it.
pub(super) fn rate(
    tasks: u64,
    files: u32,
    trial: &Trial,
    launcher: &Launcher,
    folder: &Path,
) -> Result<Vec<Figure>> {
    process::output(
        "`python3 -m venv`",
        Command::new("python3").args(["-m", "venv", "--without-pip"]).arg(folder.join("venv")),
    )?;
    for filled in ["venv/share", "image/usr/share", "data"] {
        Folder::write(&folder.join(filled), files, FILE_BYTES)?;
    }
    install_true(&folder.join("image"))?;
    let network = Network::build(&[None; 2])?;
    let grid = start_site(&network, SLOTS, launcher, folder)?;
    let time_job = |options: &[&str], tasks: u64| {
        let mut run = troc_run(launcher, &grid.nodes[0])?;
        // A task in an image inherits no locale, and loading one is much of the work of `true`.
        run.env("LC_ALL", "C").args(options).args(["--range", &format!("1-{tasks}"), "--", "true", "{}"]);
        stopwatch::time("`troc run`", &mut run, trial.timeout, folder)
    };
    let venv = folder.join("venv").display().to_string();
    let kinds: [(&str, &[&str]); 4] = [
        (WITHOUT_SOFTWARE, &[]),
        (WITH_ENVIRONMENT, &["--software", &venv]),
        (WITH_IMAGE, &["--image", "image"]),
        (WITH_FOLDER, &["-i", "data"]),
    ];
    for (_, options) in kinds {
        time_job(options, WARMING_TASKS)?;
    }
    sample::settle(folder)?;
    let mut all = Vec::new();
    let mut plain_time = Duration::ZERO;
    for (label, options) in kinds {
        let time = time_job(options, tasks)?;
        if label == WITHOUT_SOFTWARE {
            plain_time = time;
        }
        let singles =
            (0..SINGLE_TASKS).map(|_| Ok(time_job(options, 1)?.as_secs_f64())).collect::<Result<Vec<_>>>()?;
        let values = [
            (Metric::TasksPerSecond, tasks as f64 / time.as_secs_f64()),
            (Metric::PercentOfPlainRate, 100.0 * plain_time.div_duration_f64(time)),
            (Metric::OneTaskSeconds, Spread::of(singles).context("nothing was timed")?.median),
        ];
        all.extend(figures(label, &values));
    }
    Ok(all)
}

/// Copies `true` and the libraries that it loads to their paths under a root.
fn install_true(root: &Path) -> Result<()> {
    let program = programs::find("true").into_iter().next().context("there is no `true` on PATH")?;
    let listed = process::output("`ldd`", Command::new("ldd").arg(&program))?;
    let libraries =
        listed.split_whitespace().filter_map(|word| Some((Path::new(word), word.strip_prefix('/')?)));
    for (file, place) in libraries.chain([(&*program, "usr/bin/true")]) {
        let copy = root.join(place);
        fs::create_dir_all(copy.parent().unwrap_or(root))?;
        fs::copy(file, copy)?;
    }
    Ok(())
}

/// A real environment to nodes that lack it, and again after a package has been installed in it.
pub(super) fn fan_out(
    nodes: u8,
    rate: Rate,
    trial: &Trial,
    launcher: &Launcher,
    folder: &Path,
) -> Result<Vec<Figure>> {
    let RealSoftware { environment, wheel } =
        trial.software.as_ref().context("give --environment and --wheel")?;
    let copy = folder.join("environment");
    process::output("`cp`", Command::new("cp").arg("--archive").arg(environment.join(".")).arg(&copy))?;
    let pip = |arguments: &[&OsStr]| {
        let mut command = Command::new(copy.join("bin/python"));
        process::output("pip", command.args(["-m", "pip", "--disable-pip-version-check"]).args(arguments))
    };
    // At its first use pip compiles its own modules, which are no part of the package.
    let install = ["install", "--no-index", "--no-deps", "--force-reinstall"].map(OsStr::new);
    pip(
        &[&install[..], &["--target".as_ref(), folder.join("trial").as_os_str(), wheel.as_os_str()]].concat()
    )?;
    let listed = process::output("`du`", Command::new("du").args(["--summarize", "--bytes"]).arg(&copy))?;
    let bytes: u64 = listed.split_whitespace().next().unwrap_or_default().parse()?;

    let network = Network::build(&vec![Some(rate); 1 + usize::from(nodes)])?;
    let grid = start_site(&network, 1, launcher, folder)?;
    let receivers = &grid.nodes[1..];
    let received =
        || receivers.iter().map(|node| Ok(node.status()?.transfer.received())).collect::<Result<Vec<u64>>>();
    sample::settle(folder)?;
    let time = time_until_each_runs(&grid, &copy, trial.timeout)?;
    let (sent, before) = (network.hosts[0].wire()?.sent, received()?);
    pip(&[&install[..], &[wheel.as_os_str()]].concat())?;
    time_until_each_runs(&grid, &copy, trial.timeout)?;
    let most_received =
        received()?.iter().zip(&before).map(|(after, before)| after - before).max().unwrap_or(0);
    let values = [
        (Metric::EnvironmentMib, bytes as f64 / MIB),
        (Metric::Seconds, time.as_secs_f64()),
        (Metric::UncompressedCopies, time.div_duration_f64(rate.time_for(bytes))),
        (Metric::OriginMib, sent as f64 / MIB),
        (Metric::UpdateMib, most_received as f64 / MIB),
        (Metric::UpdateMibBeyondPackage, (most_received as f64 - 2.0 * wheel.metadata()?.len() as f64) / MIB),
    ];
    Ok(figures(TROC, &values))
}

/// The time from the start of `troc run` until the environment's Python has printed a line on every supplier.
fn time_until_each_runs(grid: &Grid, environment: &Path, limit: Duration) -> Result<Duration> {
    let (origin, receivers) = grid.nodes.split_first().context("there is an origin")?;
    // A task goes on after its line, so that its node takes no other node's task.
    let script = "import os, time; print(os.environ['TROC_NODE'], flush=True); time.sleep(3600)";
    let mut submit = origin.command(&["submit"]);
    submit.arg("--software").arg(environment).args([
        "--range",
        &format!("1-{}", receivers.len()),
        "--",
        "python",
        "-c",
        script,
    ]);
    let started = Instant::now();
    let job = process::output("`troc submit`", &mut submit)?;
    let mut logs = Process::start("`troc logs`", &mut origin.command(&["logs", &job, "--follow"]))?;
    let lines = receivers.iter().map(|_| logs.wait_for_line(limit)).collect::<Result<Vec<_>>>()?;
    origin.ask(&["cancel", &job])?;
    let names: BTreeSet<_> = lines.iter().map(|line| line.text.split_whitespace().next_back()).collect();
    ensure!(names.len() == receivers.len(), "the job's tasks ran on only {} nodes", names.len());
    Ok(lines.iter().map(|line| line.at - started).max().unwrap_or_default())
}

/// Submits a job with an input for each task, and then submits it again.
pub(super) fn many_inputs(
    files: u32,
    trial: &Trial,
    launcher: &Launcher,
    folder: &Path,
) -> Result<Vec<Figure>> {
    let inputs = Folder::write(&folder.join("inputs"), files, FILE_BYTES)?;
    fs::write(
        folder.join("list"),
        inputs.paths().map(|path| format!("inputs/{}\n", path.display())).collect::<String>(),
    )?;
    let network = Network::build(&[None; 2])?;
    let grid = start_site(&network, SLOTS, launcher, folder)?;
    sample::settle(folder)?;
    let time_submission = || {
        let mut submit = grid.nodes[0].command(&["submit"]);
        submit.args(["-i", "{}", "--", "cat", "{}", "::::", "list"]);
        let time = stopwatch::time("`troc submit`", &mut submit, trial.timeout, folder)?;
        grid.nodes[0].ask(&["cancel", "last"])?;
        anyhow::Ok(time.as_secs_f64())
    };
    Ok(figures(
        TROC,
        &[
            (Metric::FirstSubmitSeconds, time_submission()?),
            (Metric::RepeatedSubmitSeconds, time_submission()?),
        ],
    ))
}
