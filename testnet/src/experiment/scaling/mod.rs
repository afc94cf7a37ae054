//! `troc-testnet experiment scaling`: a day of requests against the node's own pool, for each release policy.

mod day;
mod plot;
mod report;
mod site;

use anyhow::{Result, ensure};
use clap::value_parser;
use troc_scheduler::pool::Release;

use self::report::Report;
use self::site::{Ending, SAMPLE_TIME, Site};
use super::simulated_output::Output;
use crate::{interrupt, provenance};

const POLICIES: [Release; 6] = [
    Release::Newest,
    Release::Oldest,
    Release::FewestTasks,
    Release::LeastWork,
    Release::Cheapest,
    Release::Balanced,
];

#[derive(clap::Args)]
pub(super) struct Args {
    /// How many days to simulate for each case, with seeds from 1
    #[arg(long, default_value_t = 20, value_parser = value_parser!(u64).range(1..=1000))]
    seeds: u64,
    #[command(flatten)]
    output: Output,
}

pub(super) fn run(args: &Args) -> Result<()> {
    args.output.prepare("scaling")?;
    let offered = day::offered(&day::requests(1), SAMPLE_TIME as f64);
    let mut report = Report { seeds: args.seeds, days: Vec::new(), offered, command: provenance::command() };
    for seed in 1..=args.seeds {
        eprintln!("day {seed} of {}", args.seeds);
        let requests = day::requests(seed);
        for ending in Ending::ALL {
            for policy in POLICIES {
                ensure!(!interrupt::has_come(), "interrupted");
                report.days.push((ending, policy, seed, Site::new(&requests, policy, ending).run()));
            }
        }
    }
    args.output.save("scaling", report.csv()?, &report.markdown(), plot::all(&report)?)
}
