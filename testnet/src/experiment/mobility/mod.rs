//! `troc-testnet experiment mobility`: how long a job takes on simulated nodes that come and go.

mod case;
mod report;

use anyhow::Result;
use clap::value_parser;

use self::case::Measured;
pub(crate) use self::case::{Case, Environment, Mechanisms, Work};
use self::report::Row;
pub(super) use self::report::document;
use super::simulated_output::Output;

#[derive(clap::Args)]
pub(super) struct Args {
    /// How many seeds to run for each case, from 1
    #[arg(long, default_value_t = 30, value_parser = value_parser!(u64).range(1..=10_000))]
    seeds: u64,
    /// Divide the tasks' and the nodes' times by this, which runs so much faster. Results are multiplied by it
    #[arg(long, default_value_t = 10, value_parser = value_parser!(u32).range(1..=60))]
    scale: u32,
    /// The environments to simulate
    #[arg(long, value_delimiter = ',', default_value = "stable,slightly-dynamic,dynamic,mobile")]
    environments: Vec<Environment>,
    #[command(flatten)]
    output: Output,
}

/// The rows of the table of job times. Every workload is run with no mechanism and with all four. The reference
/// workload is also run with each mechanism alone, with each left out, and with heads added to none and to all.
fn variants() -> Vec<(Work, Mechanisms)> {
    let ends = [Mechanisms::NONE, Mechanisms::ALL];
    let reference = [
        &ends[..1],
        &Mechanisms::NONE.variations(),
        &Mechanisms::ALL.variations(),
        &ends[1..],
        &ends.map(Mechanisms::with_heads),
    ]
    .concat();
    let others = [Work::Full, Work::NoCheckpoints].into_iter().flat_map(|work| ends.map(|end| (work, end)));
    reference.into_iter().map(|mechanisms| (Work::Reference, mechanisms)).chain(others).collect()
}

pub(super) fn run(args: &Args) -> Result<()> {
    args.output.prepare("mobility")?;
    let mut environments = args.environments.clone();
    environments.sort_by_key(|&environment| environment as usize);
    environments.dedup();
    let mut rows = Vec::new();
    for &environment in &environments {
        for (work, mechanisms) in variants() {
            eprintln!("{environment}, {work}, {mechanisms}");
            for seed in 1..=args.seeds {
                let Measured { minutes, runs, resumed, checkpoints } =
                    Case { environment, work, mechanisms }.run(seed, args.scale)?;
                rows.push(Row {
                    environment: environment.to_string(),
                    work: work.to_string(),
                    mechanisms: mechanisms.to_string(),
                    seed,
                    scale: args.scale,
                    minutes: (minutes * 100.0).round() / 100.0,
                    runs,
                    resumed,
                    checkpoints,
                });
            }
        }
    }
    args.output.save("mobility", &rows, document(&rows), report::plots(&rows)?)
}
