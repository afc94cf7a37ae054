//! `troc-testnet experiment`: one parameter varied, for several ways of moving files.

mod bars;
mod document;
mod folder_report;
mod html;
mod inputs;
mod libtorrent_workers;
mod limit;
pub(crate) mod mobility;
mod plan;
mod plot;
mod record;
mod report;
mod scaling;
mod setup;
mod simulated_output;
mod simulated_trial;
mod stabilise;
mod trial;
mod troc_workers;

use std::fs;
use std::num::NonZeroUsize;
use std::path::{Path, PathBuf};
use std::process::ExitCode;
use std::sync::{Mutex, mpsc};

use anyhow::{Context, Result, ensure};
use troc_model::units::Span;

use self::plan::{Name, Parameters};
pub(crate) use self::record::{Row, read, runs_and_predictions};
use self::report::Report;
pub(crate) use self::setup::{Curve, Setup, Thresholds};
use self::trial::Job;
pub(crate) use self::trial::Trial;
use crate::lab::order::{Labs, Place, Work};
use crate::launcher::{NodeArgs, Setting};
use crate::{interrupt, libtorrent, provenance};

#[derive(clap::Args)]
#[command(
    args_conflicts_with_subcommands = true,
    subcommand_negates_reqs = true,
    disable_help_subcommand = true
)]
pub(crate) struct Args {
    #[command(subcommand)]
    subcommand: Option<Subcommand>,
    #[arg(required = true)]
    name: Option<Name>,
    #[command(flatten)]
    parameters: Parameters,
    /// The curves to measure
    #[arg(long, value_delimiter = ',', default_value = "ftp,bittorrent,defaults")]
    curves: Vec<Curve>,
    /// How often to measure each point, each time in a new lab
    #[arg(long, default_value_t = 1, value_parser = clap::value_parser!(u64).range(1..=1000))]
    runs: u64,
    /// Run in the simulator, and not in labs. With --resume, the table also gets the simulator's error against
    /// the labs' runs that are already there
    #[arg(long, conflicts_with = "timeout")]
    simulate: bool,
    /// How many labs or simulations to run at once
    #[arg(long, default_value = "1")]
    parallel: NonZeroUsize,
    /// The longest that a job may take [default: 5 minutes, plus 3 times what the origin needs to
    /// send every task its own copy]
    #[arg(long)]
    timeout: Option<Span>,
    /// The folder for the CSV file, the plots and the table
    #[arg(long, default_value = "results")]
    out: PathBuf,
    /// Keep the runs that are already there, and measure only the others
    #[arg(long, conflicts_with = "overwrite")]
    resume: bool,
    /// Replace the runs that are already there
    #[arg(long)]
    overwrite: bool,
    #[command(flatten)]
    node: NodeArgs,
    #[command(flatten)]
    place: Place,
}

#[derive(clap::Subcommand)]
enum Subcommand {
    /// Simulate nodes that leave and come back, with each mechanism against that on and off
    Mobility(mobility::Args),
    /// Simulate a day of requests at a site that rents nodes, with each release policy
    Scaling(scaling::Args),
    /// Simulate a site whose nodes are killed and added, and count those that are not in a stable tree
    Stabilise(stabilise::Args),
    /// Write one HTML file with all plots and tables of a folder of results
    Report(folder_report::Args),
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    if let Some(subcommand) = &args.subcommand {
        match subcommand {
            Subcommand::Mobility(args) => mobility::run(args)?,
            Subcommand::Scaling(args) => scaling::run(args)?,
            Subcommand::Stabilise(args) => stabilise::run(args)?,
            Subcommand::Report(args) => folder_report::run(args)?,
        }
        return Ok(ExitCode::SUCCESS);
    }
    let mut trials = args.trials()?;
    if args.simulate {
        args.node.set.iter().try_for_each(|setting| trials[0].check_for_simulator(setting))?;
    }
    let mut rows = args.earlier_rows(&trials)?;
    trials.retain(|trial| !rows.iter().any(|row| row.is_simulated == args.simulate && is_of(row, trial)));
    let labs = args.labs()?;
    fs::create_dir_all(&args.out).with_context(|| format!("cannot make {}", args.out.display()))?;
    tempfile::tempfile_in(&args.out).with_context(|| format!("cannot write in {}", args.out.display()))?;
    provenance::warn_of_debug_build();
    eprintln!("{} runs to measure, {} at a time", trials.len(), args.parallel);

    let mut failures = 0;
    let (waiting, (sender, answers)) = (Mutex::new(trials.iter()), mpsc::channel());
    std::thread::scope(|scope| {
        for sender in vec![sender; args.parallel.get().min(trials.len())] {
            let next = || waiting.lock().ok()?.next().filter(|_| !interrupt::has_come());
            let measure = |trial: &Trial| match &labs {
                Some(labs) => labs.measure::<Vec<Job>>(Work::Experiment(trial.clone())),
                None => trial.simulate(&args.node.set, &args.place.dir),
            };
            scope.spawn(move || std::iter::from_fn(next).try_for_each(|t| sender.send((t, measure(t)))));
        }
        for (done, (trial, answer)) in answers.into_iter().enumerate() {
            let point = args.name().label(&trial.setup);
            let title = format!("[{}/{}] {point}, {}", done + 1, trials.len(), trial.curve.label());
            match answer {
                Ok(jobs) => {
                    let times: Vec<_> = jobs.iter().map(|job| format!("{:.1?}", job.time)).collect();
                    eprintln!("{title}: {}", times.join(", "));
                    rows.extend(jobs.iter().zip(1..).map(|(job, number)| args.row(trial, number, job)));
                    rows.sort_by_key(|row| (row.is_simulated, row.setup, row.curve, row.run, row.job));
                    save(args.name(), &rows, &args.out)?;
                }
                Err(error) if interrupt::has_come() => return Err(error),
                Err(error) => {
                    eprintln!("{title} failed: {error:#}");
                    failures += 1;
                }
            }
        }
        Ok(())
    })?;
    ensure!(!interrupt::has_come(), "interrupted");

    if !rows.is_empty() {
        print!("{}", save(args.name(), &rows, &args.out)?);
    }
    if failures > 0 {
        eprintln!("error: {failures} of {} runs failed; --resume measures only those again", trials.len());
    }
    Ok(ExitCode::from(u8::from(failures > 0)))
}

fn is_of(row: &Row, trial: &Trial) -> bool {
    (row.setup, row.curve, row.run) == (trial.setup, trial.curve, trial.run)
}

impl Args {
    fn name(&self) -> Name {
        self.name.expect("it is required without a subcommand")
    }

    /// Checks that the curves can be measured, and gives the labs to do so in. With `--simulate` there are none.
    fn labs(&self) -> Result<Option<Labs>> {
        if self.curves.contains(&Curve::Libtorrent) {
            ensure!(!self.simulate, "the simulator runs only troc; leave libtorrent out of --curves");
            libtorrent::python()?;
        }
        (!self.simulate).then(|| Labs::new(&self.node, &self.place)).transpose()
    }

    fn trials(&self) -> Result<Vec<Trial>> {
        let setups = self.parameters.setups(self.name())?;
        let mut trials = Vec::new();
        for run in 1..=self.runs {
            for curve in Curve::ALL.into_iter().filter(|curve| self.curves.contains(curve)) {
                let trial = |&setup| {
                    let topology = self
                        .parameters
                        .topology
                        .as_ref()
                        .map(|topology| topology.resized(1 + Setup::workers(&setup) as usize));
                    Trial { setup, topology, curve, run, timeout: self.timeout }
                };
                trials.extend(setups.iter().map(trial));
            }
        }
        Ok(trials)
    }

    fn settings(&self) -> String {
        self.node.set.iter().map(Setting::to_string).collect::<Vec<_>>().join(" ")
    }

    fn topology_name(&self) -> String {
        self.parameters.topology.as_ref().map(|topology| topology.name.clone()).unwrap_or_default()
    }

    fn earlier_rows(&self, trials: &[Trial]) -> Result<Vec<Row>> {
        let path = self.out.join(format!("{}.csv", self.name()));
        if self.overwrite || !path.exists() {
            return Ok(Vec::new());
        }
        ensure!(self.resume, "{} exists; add --resume or --overwrite, or give another --out", path.display());
        let rows = read(&path)?;
        let setups = Vec::from_iter(trials.chunk_by(|a, b| a.setup == b.setup).map(|same| same[0].setup));
        for row in &rows {
            // The parameter that the experiment varies may have any value.
            let differences_from = |&setup: &Setup| {
                let setup = self.name().align(setup, &row.setup);
                row.differences(&Row {
                    setup,
                    settings: self.settings(),
                    topology: self.topology_name(),
                    ..row.clone()
                })
            };
            let fewest = setups.iter().map(differences_from).min_by_key(Vec::len).unwrap_or_default();
            ensure!(
                fewest.is_empty(),
                "{} has runs with other parameters, from: {}\n{}",
                path.display(),
                row.command,
                fewest.join("\n")
            );
        }
        Ok(rows)
    }

    fn row(&self, trial: &Trial, number: u64, job: &Job) -> Row {
        Row {
            setup: trial.setup,
            curve: trial.curve,
            run: trial.run,
            job: number,
            measured: *job,
            is_simulated: self.simulate,
            topology: self.topology_name(),
            settings: self.settings(),
            command: provenance::command(),
            hardware: provenance::hardware(),
        }
    }
}

/// Writes every file anew, each by a rename, so that an interruption leaves whole ones. Gives the table.
fn save(name: Name, rows: &[Row], folder: &Path) -> Result<String> {
    let write = |suffix: &str, bytes: &[u8]| {
        let path = folder.join(format!("{name}{suffix}"));
        let draft = path.with_extension("partial");
        let written = fs::write(&draft, bytes).and_then(|()| fs::rename(&draft, &path));
        written.with_context(|| format!("cannot write {}", path.display()))
    };
    write(".csv", &record::to_csv(rows)?)?;
    let report = Report::new(name, rows);
    write(".svg", plot::times(&report)?.as_bytes())?;
    write("-origin.svg", plot::origin_load(&report)?.as_bytes())?;
    let table = report.document().markdown();
    write(".md", table.as_bytes())?;
    Ok(table)
}
