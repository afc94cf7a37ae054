//! `troc-testnet soak`: jobs on real nodes and real disks, under seeded faults.
//!
//! A soak runs in a lab, in [`rounds`]. In each, [`user`]s submit [`jobs`] and [`check`] the results, while
//! [`faults`] strike the [`machine`]s. Then the faults stop, the jobs must end, and the nodes are measured at a
//! [`quiet`] point. Whatever happens goes into the [`record`], from which the [`report`] is made.

mod check;
mod clock;
mod command;
mod damage;
mod disk;
mod faults;
mod growth;
mod jobs;
mod machine;
mod quiet;
mod record;
mod report;
mod rounds;
mod user;

use std::path::Path;
use std::process::ExitCode;

use anyhow::{Result, ensure};
use clap::value_parser;
use serde::{Deserialize, Serialize};
use troc_model::units::Span;

use self::faults::Fault;
use self::jobs::Mix;
use self::machine::Machine;
use self::record::{Problem, Record};
use self::report::Report;
use self::rounds::Rounds;
use crate::lab::network::Network;
use crate::lab::order::{Labs, Place, Work};
use crate::launcher::{Launcher, NodeArgs};
use crate::{interrupt, process, programs, provenance};

#[derive(clap::Args)]
pub(crate) struct Args {
    #[command(flatten)]
    plan: Plan,
    #[command(flatten)]
    node: NodeArgs,
    #[command(flatten)]
    place: Place,
}

#[derive(clap::Args, Serialize, Deserialize)]
pub(crate) struct Plan {
    /// For how long jobs are submitted and faults strike
    #[arg(long, default_value = "5m", value_name = "DURATION")]
    time: Span,
    /// Decides the jobs, their inputs and the faults
    #[arg(long, default_value_t = 1)]
    seed: u64,
    /// How many nodes, in two sites
    #[arg(long, default_value_t = 4, value_parser = value_parser!(u8).range(2..=16))]
    nodes: u8,
    /// Only these faults [default: all]
    #[arg(long, value_delimiter = ',')]
    faults: Vec<Fault>,
    /// How long jobs may take to end once the faults have stopped
    #[arg(long, default_value = "3m", value_name = "DURATION")]
    patience: Span,
    /// Report as JSON
    #[arg(long)]
    json: bool,
    /// The command line that the report quotes. Inside the lab, this program has another.
    #[arg(skip = provenance::command())]
    command: String,
}

pub(crate) fn run(args: Args) -> Result<ExitCode> {
    ensure!(rustix::process::geteuid().is_root(), "a soak mounts a disk for each node, so run it as root");
    programs::require("mkfs.ext4", "e2fsprogs")?;
    programs::require("mount", "mount")?;
    let labs = Labs::new(&args.node, &args.place)?;
    labs.open(Work::Soak(args.plan), None).map(process::exit_code)
}

impl Plan {
    /// Runs as the first process of a lab, whose mounts and processes end with it.
    pub(crate) fn run(&self, launcher: &Launcher, folder: &Path) -> Result<ExitCode> {
        disk::ensure_room(folder, self.nodes)?;
        let network = Network::build(&vec![None; self.nodes.into()])?;
        let machines = Machine::start_all(launcher, folder, &network.hosts)?;
        let mut rng = fastrand::Rng::with_seed(self.seed);
        let mix = Mix::new(folder, rng.u64(..))?;
        let record = Record::new(folder, self.seed)?;
        eprintln!("soaking {} nodes for {}, with seed {}", self.nodes, self.time, self.seed);

        let mut rounds = Rounds::new(&machines, &mix, &record, &self.faults, rng)?;
        if let Err(error) = rounds.run(self.time.0, self.patience.0) {
            ensure!(!interrupt::has_come(), "interrupted");
            record.violation(Problem::CannotGoOn, format!("{error:#}"));
        }
        let usage = rounds.into_usage();
        for growth in usage.iter().flat_map(growth::NodeUsage::excesses) {
            record.violation(Problem::Growth, growth);
        }

        let report = Report::new(&self.command, self.seed, &record, usage)?;
        if self.json {
            println!("{}", serde_json::to_string(&report)?);
        } else {
            print!("{report}");
        }
        Ok(if record.tally().violations.is_empty() { ExitCode::SUCCESS } else { ExitCode::FAILURE })
    }
}
