//! `troc-testnet`: local grids, network labs, experiments and benchmarks of real `troc` processes.

mod bench;
mod experiment;
mod family;
mod grid;
mod interrupt;
mod lab;
mod launcher;
mod libtorrent;
mod markdown;
mod node;
mod process;
mod programs;
mod provenance;
mod sample;
mod simulate;
mod soak;
mod statistics;
mod topology;
mod tune;
mod up;
mod usage;

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use signal_hook::consts::{SIGINT, SIGTERM};

/// Local grids, network labs, experiments and benchmarks for troc
#[derive(Parser)]
#[command(version)]
enum Cli {
    /// Run a grid on loopback until Ctrl-C
    Up(up::Args),
    /// Run a command in a grid whose nodes have their own hosts and shaped links
    Lab(lab::shell::Args),
    /// Compare ways of moving files, or of coping with nodes that leave, and plot the result
    Experiment(experiment::Args),
    /// Suggest transfer thresholds from the CSV files of experiments
    Tune(tune::Args),
    /// Measure transfers, scheduling and the cost of a task against their targets
    Bench(bench::Args),
    /// Run the real scheduler on a scenario in virtual time, and check what must hold
    Simulate(simulate::Args),
    /// Run jobs on real nodes under kills, freezes, full disks and damaged files, and check every result
    Soak(soak::Args),
    #[command(hide = true)]
    KeepLab { order: String },
    #[command(hide = true)]
    InLab { order: String, folder: PathBuf },
}

fn run(cli: Cli) -> anyhow::Result<ExitCode> {
    interrupt::watch(&[SIGINT, SIGTERM])?;
    match cli {
        Cli::Up(args) => up::run(args),
        Cli::Lab(args) => lab::shell::run(args),
        Cli::Experiment(args) => experiment::run(args),
        Cli::Tune(args) => tune::run(args),
        Cli::Bench(args) => bench::run(args),
        Cli::Simulate(args) => simulate::run(args),
        Cli::Soak(args) => soak::run(args),
        Cli::KeepLab { order } => lab::keeper::keep(&order),
        Cli::InLab { order, folder } => lab::order::carry_out(&order, &folder),
    }
}

fn main() -> ExitCode {
    match run(Cli::parse()) {
        Ok(code) => code,
        Err(_) if interrupt::has_come() => ExitCode::from(130),
        Err(error) => {
            eprintln!("error: {error:#}");
            ExitCode::from(2)
        }
    }
}
