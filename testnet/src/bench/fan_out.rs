//! The benchmarks that give one file to many nodes on equal links, against one bare copy.

use std::path::Path;

use anyhow::{Context, Result};

use super::case::{FanOut, SLOWDOWN, Twist};
use super::race::{Mishap, Outcome, Race};
use super::report::{Figure, Metric, TROC, figures};
use super::troc_race::Entrant;
use super::{Trial, tcp};
use crate::lab::network::Network;
use crate::lab::rate::Rate;
use crate::launcher::Launcher;
use crate::sample::Kind;

pub(super) fn run(work: FanOut, trial: &Trial, launcher: &Launcher, folder: &Path) -> Result<Vec<Figure>> {
    let nodes = usize::from(work.nodes);
    let mut links = vec![Some(work.rate); 1 + nodes];
    let mishap = match work.twist {
        Twist::KilledRelay => Some(Mishap::Kill),
        Twist::SlowNode => {
            links[1 + nodes / 2] = Some(Rate(work.rate.0 / SLOWDOWN));
            Some(Mishap::Slow(nodes / 2))
        }
        Twist::None | Twist::Fastq => None,
    };
    let network = Network::build(&links)?;
    let kind = if work.twist == Twist::Fastq { Kind::Fastq } else { Kind::Noise };
    let race = Race::new(&network, kind, work.size, mishap, trial.timeout, folder)?;

    let copy = tcp::copy(&race)?;
    let in_copies = |program, outcome: Outcome| {
        let values = [
            (Metric::Seconds, outcome.time.as_secs_f64()),
            (Metric::Copies, outcome.time.div_duration_f64(copy.time)),
            (Metric::OriginCopies, outcome.origin_bytes as f64 / copy.origin_bytes as f64),
        ];
        figures(program, &values)
    };
    let mut all = figures("one copy", &[(Metric::Seconds, copy.time.as_secs_f64())]);
    let entrant = Entrant { launcher, settings: Vec::new(), declared_sites: None };
    all.extend(in_copies(TROC, entrant.run(&race, folder)?));
    for rival in &trial.rivals {
        all.extend(in_copies(rival.label(), rival.run(&race).context(rival.label())?));
    }
    Ok(all)
}
