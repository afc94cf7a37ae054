//! The benchmarks that give one file to many nodes.

use std::collections::HashMap;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};

use super::case::{FanOut, SLOWDOWN, Twist};
use super::race::{FILE_NAME, Mishap, Outcome, Race, Start};
use super::report::{Figure, Metric, TROC, figures};
use super::{Trial, tcp};
use crate::experiment::Curve;
use crate::grid::Grid;
use crate::interrupt::{FINE, poll};
use crate::lab::network::Network;
use crate::lab::rate::Rate;
use crate::launcher::{Launcher, Setting};
use crate::node::{Progress, Role};
use crate::process::Process;

pub(super) fn run(work: FanOut, trial: &Trial, launcher: &Launcher, folder: &Path) -> Result<Vec<Figure>> {
    let nodes = usize::from(work.nodes);
    let mut links = vec![Some(work.rate); 1 + nodes];
    let mishap = match work.twist {
        Twist::KilledRelay => Some(Mishap::Kill),
        Twist::SlowNode => {
            links[1 + nodes / 2] = Some(Rate(work.rate.0 / SLOWDOWN));
            Some(Mishap::Slow(nodes / 2))
        }
        Twist::None | Twist::BittorrentOnly => None,
    };
    let network = Network::build(&links)?;
    let race = Race::new(&network.hosts, work.size, mishap, trial.timeout, folder)?;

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
    let curve = if work.twist == Twist::BittorrentOnly { Curve::Bittorrent } else { Curve::Defaults };
    all.extend(in_copies(TROC, by_troc(&race, curve.settings(), launcher, folder)?));
    for rival in &trial.rivals {
        all.extend(in_copies(rival.label(), rival.run(&race).context(rival.label())?));
    }
    Ok(all)
}

/// A job with one task per receiver. A task's line says that its node has the file.
fn by_troc(race: &Race, settings: Vec<Setting>, launcher: &Launcher, folder: &Path) -> Result<Outcome> {
    let role = |host, slots| Role { host: Some(host), slots, settings: settings.clone() };
    let roles = [role(race.origin, 0)].into_iter().chain(race.receivers.iter().map(|&host| role(host, 1)));
    let mut grid = Grid::start(launcher, folder, &[roles.collect()])?;
    let (origin, receivers) = grid.nodes.split_first_mut().expect("there is an origin");
    let ids: Vec<String> = receivers.iter().map(|node| Ok(node.status()?.id)).collect::<Result<_>>()?;

    let mut command = origin.command(&["run"]);
    command.args(["-i", FILE_NAME, "--range", &format!("1-{}", receivers.len())]);
    command.args(["--", "sh", "-c", "echo $TROC_NODE"]).current_dir(&race.source);
    let start = race.start()?;
    let mut job = Process::start("`troc run`", &mut command)?;

    let mut excused = race.slow_receiver();
    let mut arrivals: HashMap<String, Instant> = HashMap::new();
    let mut lines = 0;
    let end = poll(FINE, race.timeout, || {
        if race.mishap == Some(Mishap::Kill) && excused.is_none() && is_halfway(race, &start)? {
            let victim = middle_relay(&origin.status()?.transfers, &ids)
                .context("halfway, no node relays the file")?;
            receivers[victim].process.kill();
            excused = Some(victim);
        }
        while lines < receivers.len()
            && let Some(line) = job.next_line()?
        {
            arrivals.entry(line.text).or_insert(line.at);
            lines += 1;
        }
        let timed = receivers.iter().enumerate().filter(|(index, _)| Some(*index) != excused);
        let ends: Option<Vec<Instant>> = timed.map(|(_, node)| arrivals.get(&node.name).copied()).collect();
        if ends.is_none() && lines == receivers.len() {
            bail!("the job's {lines} tasks ran on only {} nodes, so not all have the file", arrivals.len());
        }
        Ok(ends.and_then(|ends| ends.into_iter().max()))
    })?;
    let outcome =
        start.outcome(end.ok_or_else(|| job.blame(&format!("does not end within {:?}", race.timeout)))?)?;

    ensure!(race.mishap.is_none() || excused.is_some(), "the transfer is over before a node can be killed");
    for (index, node) in receivers.iter().enumerate().filter(|(index, _)| Some(*index) != excused) {
        let received = node.status()?.transfer.received().min(start.received(index)?);
        ensure!(
            received >= race.size,
            "node {} has received only {received} of {} bytes",
            node.name,
            race.size
        );
    }
    Ok(outcome)
}

fn is_halfway(race: &Race, start: &Start) -> Result<bool> {
    // One link is enough to look at, as all receivers of a relay advance together.
    Ok(start.received(race.receivers.len() / 2)? >= race.size / 2)
}

/// Of the nodes that serve the file to another, the one halfway down the chain.
fn middle_relay(transfers: &[Progress], ids: &[String]) -> Option<usize> {
    let feeder = |transfer: &Progress| {
        Some((transfer.received, ids.iter().position(|id| transfer.from.contains(id))?))
    };
    let mut relays: Vec<(u64, usize)> = transfers.iter().filter_map(feeder).collect();
    relays.sort_unstable();
    relays.get(relays.len() / 2).map(|&(_, node)| node)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_node_to_kill_is_one_that_relays_in_the_middle_of_the_chain() {
        let ids = ["a", "b", "c", "d"].map(String::from);
        let chain = [("origin", 90), ("d", 80), ("a", 70), ("c", 60)];
        let transfers = chain.map(|(from, received)| Progress { received, from: vec![from.into()] });
        assert_eq!(middle_relay(&transfers, &ids), Some(0));
        assert_eq!(middle_relay(&transfers[..1], &ids), None);
    }
}
