//! troc in a race: a job with one task per receiver. A task's line says that its node has the file.

use std::collections::HashMap;
use std::path::Path;
use std::time::Instant;

use anyhow::{Context, Result, bail, ensure};

use super::race::{FILE_NAME, Mishap, Outcome, Race, Start};
use crate::grid::{Grid, roles_by_site};
use crate::interrupt::{FINE, poll};
use crate::launcher::{Launcher, Setting};
use crate::node::{Node, Progress, Role};
use crate::process::Process;
use crate::sample::Kind;
use crate::topology::Topology;

pub(super) struct Entrant<'a> {
    pub(super) launcher: &'a Launcher,
    pub(super) settings: Vec<Setting>,
    /// If a topology is given here, each of its sites is a troc site. Otherwise all nodes are of one site.
    pub(super) declared_sites: Option<&'a Topology>,
}

impl Entrant<'_> {
    /// Starts a grid with its homes in `folder`, and times the job.
    pub(super) fn run(&self, race: &Race, folder: &Path) -> Result<Outcome> {
        let role = |host, slots| Role { host: Some(host), slots, settings: self.settings.clone() };
        let roles =
            [role(race.origin, 0)].into_iter().chain(race.receivers.iter().map(|&host| role(host, 1)));
        let mut grid = Grid::start(self.launcher, folder, &roles_by_site(roles, self.declared_sites))?;
        grid.nodes.sort_by_key(|node| node.host.map(|host| host.address()));
        let (origin, receivers) = grid.nodes.split_first_mut().expect("there is an origin");
        let ids: Vec<String> = receivers.iter().map(|node| Ok(node.status()?.id)).collect::<Result<_>>()?;
        let mut command = origin.command(&["run"]);
        command.args(["-i", FILE_NAME, "--range", &format!("1-{}", receivers.len())]);
        command.args(["--", "sh", "-c", "echo $TROC_NODE"]).current_dir(&race.source);

        let start = race.start()?;
        let mut job = Process::start("`troc run`", &mut command)?;
        let mut excused = Vec::from_iter(race.slow_receiver());
        let mut arrivals: HashMap<String, Instant> = HashMap::new();
        let mut lines = 0;
        let end = poll(FINE, race.timeout, || {
            if race.mishap.is_some() && excused.is_empty() && is_halfway(race, &start)? {
                excused = victims(race, origin, &ids)?;
                excused.iter().for_each(|&victim| receivers[victim].process.kill());
            }
            while lines < receivers.len()
                && let Some(line) = job.next_line()?
            {
                arrivals.entry(line.text).or_insert(line.at);
                lines += 1;
            }
            let timed = receivers.iter().enumerate().filter(|(index, _)| !excused.contains(index));
            let ends: Option<Vec<Instant>> =
                timed.map(|(_, node)| arrivals.get(&node.name).copied()).collect();
            if ends.is_none() && lines == receivers.len() {
                bail!(
                    "the job's {lines} tasks ran on only {} nodes, so not all have the file",
                    arrivals.len()
                );
            }
            Ok(ends.and_then(|ends| ends.into_iter().max()))
        })?;
        let outcome = start
            .outcome(end.ok_or_else(|| job.blame(&format!("does not end within {:?}", race.timeout)))?)?;
        ensure!(
            race.mishap.is_none() || !excused.is_empty(),
            "the transfer is over before a node can be killed"
        );

        for (index, node) in receivers.iter().enumerate().filter(|(index, _)| !excused.contains(index)) {
            let counted = node.status()?.transfer.received();
            // A file that compresses takes fewer bytes on the link.
            let received =
                if race.kind == Kind::Noise { counted.min(start.received(index)?) } else { counted };
            ensure!(
                received >= race.size,
                "node {} has received only {received} of {} bytes",
                node.name,
                race.size
            );
        }
        Ok(outcome)
    }
}

/// Whether one receiver has half of the file. In every built-in topology, the last receiver is among the slowest.
fn is_halfway(race: &Race, start: &Start) -> Result<bool> {
    Ok(start.received(race.receivers.len() - 1)? >= race.size / 2)
}

fn victims(race: &Race, origin: &Node, ids: &[String]) -> Result<Vec<usize>> {
    if race.mishap == Some(Mishap::KillQuarter) {
        return Ok((1..ids.len()).step_by(4).collect());
    }
    Ok(vec![middle_relay(&origin.status()?.transfers, ids).context("halfway, no node relays the file")?])
}

/// Of the nodes that serve the file to another, one whose receiver is as far as most.
fn middle_relay(transfers: &[Progress], ids: &[String]) -> Option<usize> {
    let feeder = |transfer: &Progress| {
        Some((transfer.received, ids.iter().position(|id| transfer.from.contains(id))?))
    };
    let mut relays: Vec<(u64, usize)> = transfers.iter().filter_map(feeder).collect();
    relays.sort_unstable();
    relays.get(relays.len() / 2).map(|&(_, node)| node)
}
