//! `troc-testnet bench`: transfers, scheduling and the cost of a task against their targets.

mod affinity;
mod baseline;
mod borrowed;
mod case;
mod comparison;
mod fan_out;
mod folder;
mod ftp;
mod get;
mod heads;
mod hyperqueue;
mod large_grid;
mod large_job;
mod libtorrent;
mod many_jobs;
mod memory;
mod one_task;
mod open_job;
mod pipelines;
mod python;
mod race;
mod report;
mod simulated;
mod software;
mod spread;
mod stopwatch;
mod task_rate;
mod taskvine;
mod tcp;
mod tree;
mod troc_race;

use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::time::Duration;

use anyhow::{Result, bail, ensure};
use clap::ValueEnum;
use serde::{Deserialize, Serialize};
use troc_model::units::Span;

use self::baseline::Baseline;
use self::case::{Changes, Name, Workload};
use self::comparison::Comparison;
use self::python::Pythons;
use self::report::{Figure, Report};
use self::software::RealSoftware;
use crate::lab::order::{Labs, Place, Work};
use crate::launcher::{Launcher, NodeArgs};
use crate::{interrupt, provenance};

#[derive(clap::Args)]
pub(crate) struct Args {
    /// The benchmarks to run [default: all, but software-fan-out only with --environment]
    #[arg(value_name = "NAME")]
    names: Vec<Name>,
    /// How often to run each, each time in a new lab or with the next seed
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u32).range(1..))]
    runs: u32,
    /// The other programs to run beside troc
    #[arg(long, value_delimiter = ',', default_value = "ftp,libtorrent,hyperqueue,taskvine,dask,parsl")]
    against: Vec<Against>,
    /// Run no other program beside troc
    #[arg(long, conflicts_with = "against")]
    alone: bool,
    /// The Python that has the hyperqueue package [default: the first python3 on PATH that does]
    #[arg(long, value_name = "PATH", env = "TROC_HYPERQUEUE_PYTHON")]
    hyperqueue_python: Option<PathBuf>,
    /// The Python of a conda environment that has ndcctools [default: the first python3 on PATH that does]
    #[arg(long, value_name = "PATH", env = "TROC_TASKVINE_PYTHON")]
    taskvine_python: Option<PathBuf>,
    /// The Python that has troc, scikit-learn, Dask distributed and Parsl [default: the first python3 on PATH that
    /// does]
    #[arg(long, value_name = "PATH", env = "TROC_PYTHON")]
    python: Option<PathBuf>,
    /// A conda environment with Python and pip, for software-fan-out, which works on a copy
    #[arg(long, value_name = "FOLDER", requires = "wheel")]
    environment: Option<PathBuf>,
    /// A small package for software-fan-out to install
    #[arg(long, value_name = "FILE", requires = "environment")]
    wheel: Option<PathBuf>,
    /// Also measure the troc and troc-testnet in this folder, and show what has changed since
    #[arg(long, value_name = "FOLDER")]
    baseline: Option<PathBuf>,
    /// The longest that any one transfer or job may take
    #[arg(long, default_value = "15m")]
    timeout: Span,
    #[command(flatten)]
    changes: Changes,
    #[command(flatten)]
    node: NodeArgs,
    #[command(flatten)]
    place: Place,
}

#[derive(Clone, Copy, PartialEq, Eq, ValueEnum)]
enum Against {
    /// vsftpd at the origin, and curl on every other host
    Ftp,
    /// libtorrent on every host, each knowing all the others
    Libtorrent,
    /// A HyperQueue server with one worker, for task-rate
    Hyperqueue,
    /// A TaskVine manager with a worker on every other host, for three-stages
    Taskvine,
    /// Dask distributed, for python-calls and python-search
    Dask,
    /// Parsl's high-throughput executor, for python-calls
    Parsl,
}

/// Another program that moves a file.
#[derive(Clone, Copy, Serialize, Deserialize)]
enum Rival {
    Ftp,
    Libtorrent,
}

fn or_leave_out(error: anyhow::Error) -> anyhow::Error {
    anyhow::anyhow!("{error}, or leave it out with --against or --alone")
}

impl Rival {
    fn label(self) -> &'static str {
        ["plain FTP", "libtorrent"][self as usize]
    }

    fn require(self) -> Result<()> {
        match self {
            Self::Ftp => ftp::require(),
            Self::Libtorrent => crate::libtorrent::python().map(drop),
        }
        .map_err(or_leave_out)
    }

    fn run(self, race: &race::Race) -> Result<race::Outcome> {
        match self {
            Self::Ftp => ftp::run(race),
            Self::Libtorrent => libtorrent::run(race),
        }
    }
}

/// One run of one benchmark.
#[derive(Serialize, Deserialize)]
pub(crate) struct Trial {
    workload: Workload,
    rivals: Vec<Rival>,
    /// Without it, HyperQueue is left out.
    hyperqueue_python: Option<PathBuf>,
    /// Without it, TaskVine is left out.
    taskvine_python: Option<PathBuf>,
    pythons: Option<Pythons>,
    software: Option<RealSoftware>,
    timeout: Duration,
}

impl Trial {
    /// Runs it inside its lab.
    pub(crate) fn run(&self, launcher: &Launcher, folder: &Path) -> Result<Vec<Figure>> {
        match self.workload {
            Workload::FanOut(work) => fan_out::run(work, self, launcher, folder),
            Workload::Spread(ref work) => spread::run(work, self, launcher, folder),
            Workload::GetFile { size } => get::file(size, self, launcher, folder),
            Workload::GetFolder { files, size } => get::folder(files, size, self, launcher, folder),
            Workload::Affinity(setup) => affinity::run(setup, self, launcher, folder),
            Workload::LargeJob { tasks } => large_job::run(tasks, self, launcher, folder),
            Workload::TaskRate { tasks } => task_rate::run(tasks, self, launcher, folder),
            Workload::OneTask => one_task::run(self, launcher, folder),
            Workload::SoftwareRate { tasks, files } => software::rate(tasks, files, self, launcher, folder),
            Workload::SoftwareFanOut { nodes, rate } => {
                software::fan_out(nodes, rate, self, launcher, folder)
            }
            Workload::ManyInputs { files } => software::many_inputs(files, self, launcher, folder),
            Workload::OpenJob { tasks } => open_job::run(tasks, self, launcher, folder),
            Workload::Chain { tasks } => pipelines::chain(tasks, self, launcher, folder),
            Workload::ThreeStages { size, nodes, rate } => {
                pipelines::three_stages(size, nodes, rate, self, launcher, folder)
            }
            Workload::LongList { tasks } => memory::long_list(tasks, self, launcher, folder),
            Workload::LargePipeline { tasks } => memory::large_pipeline(tasks, self, launcher, folder),
            Workload::ManyJobs { jobs } => many_jobs::run(jobs, self, launcher, folder),
            Workload::PythonCalls { calls } => python::calls(calls, self, launcher, folder),
            Workload::PythonSearch { size, nodes, rate } => {
                python::search(size, nodes, rate, self, launcher, folder)
            }
            Workload::Pause => borrowed::pause(self, launcher, folder),
            Workload::Drain => borrowed::drain(self, launcher, folder),
            Workload::TreeKills => tree::kills(self, launcher, folder),
            Workload::TreeSplit => tree::split(self, launcher, folder),
            Workload::LargeGrid { nodes } => large_grid::run(nodes.into(), self, launcher, folder),
            Workload::FarSite { tasks } => heads::far_site(tasks, self, launcher, folder),
            Workload::Simulated(_) => bail!("a simulation needs no lab"),
        }
    }
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    let software = match (&args.environment, &args.wheel) {
        (Some(environment), Some(wheel)) => Some(RealSoftware::at(environment, wheel)?),
        _ => None,
    };
    let can_run = |name: &Name| *name != Name::SoftwareFanOut || software.is_some();
    let all: Vec<Name> = Name::value_variants().iter().copied().filter(can_run).collect();
    let names = if args.names.is_empty() { &all } else { &args.names };
    ensure!(names.iter().all(can_run), "software-fan-out needs --environment and --wheel");
    let is_wanted = |program| !args.alone && args.against.contains(&program);
    let rivals = [(Against::Ftp, Rival::Ftp), (Against::Libtorrent, Rival::Libtorrent)];
    let rivals: Vec<Rival> =
        rivals.into_iter().filter_map(|(name, rival)| is_wanted(name).then_some(rival)).collect();
    let workloads: Vec<Workload> =
        names.iter().map(|name| args.changes.apply(name.workload())).collect::<Result<_>>()?;
    if workloads.iter().any(|workload| matches!(workload, Workload::FanOut(_) | Workload::GetFile { .. })) {
        rivals.iter().try_for_each(|rival| rival.require())?;
    }
    if is_wanted(Against::Libtorrent)
        && workloads.iter().any(|workload| matches!(workload, Workload::Spread(_)))
    {
        Rival::Libtorrent.require()?;
    }
    let hyperqueue_python = (is_wanted(Against::Hyperqueue) && names.contains(&Name::TaskRate))
        .then(|| hyperqueue::python(args.hyperqueue_python.as_deref()).map_err(or_leave_out))
        .transpose()?;
    let taskvine_python = (is_wanted(Against::Taskvine) && names.contains(&Name::ThreeStages))
        .then(|| taskvine::python(args.taskvine_python.as_deref()).map_err(or_leave_out))
        .transpose()?;
    let (calls, searches) = (names.contains(&Name::PythonCalls), names.contains(&Name::PythonSearch));
    let find_pythons = || {
        Pythons::find(
            args.python.as_deref(),
            searches,
            is_wanted(Against::Dask),
            calls && is_wanted(Against::Parsl),
        )
    };
    let pythons = (calls || searches).then(find_pythons).transpose()?;
    let needs_labs = workloads.iter().any(|workload| !matches!(workload, Workload::Simulated(_)));
    let labs = needs_labs.then(|| Labs::new(&args.node, &args.place)).transpose()?;
    let baseline = args.baseline.as_deref().map(Baseline::new).transpose()?;
    provenance::warn_of_debug_build();
    println!("{}", crate::markdown::verbatim(&[&provenance::command(), &provenance::hardware()]));

    let session = Session {
        runs: args.runs,
        timeout: args.timeout.0,
        rivals,
        hyperqueue_python,
        taskvine_python,
        pythons,
        software,
        labs,
        baseline,
    };
    let mut has_failed = false;
    for (&name, workload) in names.iter().zip(workloads) {
        let mut today = Report::new(name, workload.clone());
        let mut before = Report::new(name, workload);
        session.measure(&mut today, &mut before)?;
        has_failed |= today.failed_runs > 0 || before.failed_runs > 0;
        println!("{today}");
        if session.baseline.is_some() {
            println!("{}", Comparison { today: &today, before: &before });
        }
    }
    Ok(ExitCode::from(u8::from(has_failed)))
}

/// What all the benchmarks of one command share.
struct Session {
    runs: u32,
    timeout: Duration,
    rivals: Vec<Rival>,
    hyperqueue_python: Option<PathBuf>,
    taskvine_python: Option<PathBuf>,
    pythons: Option<Pythons>,
    software: Option<RealSoftware>,
    /// `None` if every benchmark is simulated.
    labs: Option<Labs>,
    baseline: Option<Baseline>,
}

impl Session {
    /// Runs one benchmark. The baseline's figures, if there is one, go into `before`.
    fn measure(&self, today: &mut Report, before: &mut Report) -> Result<()> {
        let (name, workload) = (today.name, &today.workload.clone());
        if let Workload::Simulated(simulation) = workload {
            for run in 1..=self.runs {
                eprintln!("{name}, run {run} of {}: {workload}", self.runs);
                record(today, simulated::run(simulation, run.into()))?;
            }
            if let Some(baseline) = &self.baseline {
                eprintln!("{name}, the baseline's runs");
                record(before, baseline.simulate(today, self.runs))?;
            }
            return Ok(());
        }

        let labs = self.labs.as_ref().expect("there are labs for such work");
        let alone = || Trial {
            workload: workload.clone(),
            rivals: Vec::new(),
            hyperqueue_python: None,
            taskvine_python: None,
            pythons: self.pythons.clone().map(|pythons| Pythons {
                has_dask: false,
                has_parsl: false,
                ..pythons
            }),
            software: self.software.clone(),
            timeout: self.timeout,
        };
        for run in 1..=self.runs {
            eprintln!("{name}, run {run} of {}: {workload}", self.runs);
            let trial = Trial {
                rivals: self.rivals.clone(),
                hyperqueue_python: self.hyperqueue_python.clone(),
                taskvine_python: self.taskvine_python.clone(),
                pythons: self.pythons.clone(),
                ..alone()
            };
            record(today, labs.measure(Work::Bench(trial)))?;
            // The two versions take turns, so that a change in the machine's speed affects both.
            if let Some(baseline) = &self.baseline {
                eprintln!("{name}, the baseline's run {run} of {}", self.runs);
                record(before, labs.with_troc(&baseline.troc).measure(Work::Bench(alone())))?;
            }
        }
        Ok(())
    }
}

/// Adds a run to a report. Only an interruption is an error.
fn record(report: &mut Report, measured: Result<Vec<Figure>>) -> Result<()> {
    match measured {
        Ok(figures) => report.runs.push(figures),
        Err(error) if interrupt::has_come() => return Err(error),
        Err(error) => {
            eprintln!("error: {} failed: {error:#}", report.name);
            report.failed_runs += 1;
        }
    }
    Ok(())
}
