//! One run of an experiment, inside its lab.

use std::fs;
use std::path::Path;
use std::process::Command;
use std::time::{Duration, Instant};

use anyhow::{Result, bail, ensure};
use serde::{Deserialize, Serialize};
use troc_model::units::{Size, Span};

use super::limit::limit;
use super::{Curve, Setup, Thresholds};
use crate::grid::Grid;
use crate::lab::network::{Host, Network};
use crate::launcher::{Launcher, Setting};
use crate::node::Role;
use crate::process::Process;
use crate::topology::Topology;
use crate::{provenance, sample};

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Trial {
    pub(super) setup: Setup,
    /// Without a topology, all links are equal.
    pub(super) topology: Option<Topology>,
    pub(super) curve: Curve,
    pub(super) run: u64,
    pub(super) timeout: Option<Span>,
}

/// What was measured of one job.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct Job {
    /// From the start of `troc run` to its end.
    pub(crate) time: Duration,
    pub(crate) limit: Duration,
    /// All that the origin's link carried away.
    pub(crate) origin_bytes: u64,
    /// What the other nodes received by FTP, by BitTorrent and by streams.
    pub(crate) received_bytes: [u64; 3],
}

struct Input {
    name: String,
    sha1: String,
}

impl Trial {
    pub(crate) fn with_defaults(setup: Setup, timeout: Span) -> Self {
        Self { setup, topology: None, curve: Curve::Defaults, run: 1, timeout: Some(timeout) }
    }

    pub(crate) fn run(&self, launcher: &Launcher, folder: &Path) -> Result<Vec<Job>> {
        let setup = &self.setup;
        let input_folder = folder.join("inputs");
        let inputs = self.write_inputs(&input_folder)?;
        let task_time = task_time(&input_folder.join(&inputs[0].name))?;
        let tasks: Vec<&Input> = setup.deal().map(|file| &inputs[file]).collect();

        let equal_links = || Topology::flat(vec![Some(setup.rate); 1 + setup.workers() as usize]);
        let topology = self.topology.clone().unwrap_or_else(equal_links);
        let network = Network::of(&topology)?;
        let mut grid = Grid::start(launcher, folder, &self.sites(&network.hosts))?;
        grid.ensure_sandboxed()?;
        sample::settle(folder)?;
        let slowest = (1..topology.nodes.len()).filter_map(|node| topology.path_rate(0, node)).min();
        let worst = slowest.unwrap_or(setup.rate).time_for(setup.tasks * setup.file_bytes);
        let timeout = self.timeout.map_or(Duration::from_secs(300) + 3 * worst, |timeout| timeout.0);

        let mut measure = |number| {
            let mut command = grid.nodes[0].command(&["run"]);
            command.args(["-k", "-i", "{}", "--", "sha1sum", "{}", ":::"]);
            command.args(tasks.iter().map(|input| &input.name)).current_dir(&input_folder);
            let (received, sent) = (received_bytes(&grid)?, network.hosts[0].wire()?.sent);

            let started = Instant::now();
            let lines = Process::start("`troc run`", &mut command)?.finish(timeout)?;
            let (time, origin_bytes) = (started.elapsed(), network.hosts[0].wire()?.sent - sent);

            grid.ensure_running()?;
            verify(&lines, &tasks)?;
            let total = received_bytes(&grid)?;
            let received_bytes = std::array::from_fn(|protocol| total[protocol] - received[protocol]);
            Ok(Job {
                time,
                limit: limit(setup, number, task_time, provenance::cores()),
                origin_bytes,
                received_bytes,
            })
        };
        (1..=setup.jobs).map(&mut measure).collect()
    }

    fn write_inputs(&self, folder: &Path) -> Result<Vec<Input>> {
        fs::create_dir(folder)?;
        let write = |seed| {
            let name = format!("f{seed}");
            Ok(Input {
                sha1: sample::write_with_sha1(&folder.join(&name), self.setup.file_bytes, seed)?,
                name,
            })
        };
        (0..self.setup.files).map(write).collect()
    }

    /// The origin is a site of its own, with no slot.
    fn sites(&self, hosts: &[Host]) -> Vec<Vec<Role>> {
        let mut settings = self.curve.settings();
        settings.extend(Thresholds::reference(self.setup.scale).settings());
        // Caches are limited in files, so the limit in bytes is put out of the way.
        let room = Size((2 * self.setup.distinct_bytes()).max(1 << 30));
        settings.push(Setting::new("cache.max_bytes", room.exact()));
        let origin = Role { host: Some(hosts[0]), slots: 0, settings: settings.clone() };

        settings.push(Setting::new("cache.max_files", self.setup.cache_files));
        let worker = |&host| Role { host: Some(host), slots: 1, settings: settings.clone() };
        let sites =
            hosts[1..].chunks(self.setup.site_nodes as usize).map(|site| site.iter().map(worker).collect());
        std::iter::once(vec![origin]).chain(sites).collect()
    }
}

/// How long one task takes with the machine to itself, at best.
pub(crate) fn task_time(input: &Path) -> Result<Duration> {
    (0..3).try_fold(Duration::MAX, |best, _| {
        let started = Instant::now();
        ensure!(Command::new("sha1sum").arg(input).output()?.status.success(), "`sha1sum` fails");
        Ok(best.min(started.elapsed()))
    })
}

fn received_bytes(grid: &Grid) -> Result<[u64; 3]> {
    grid.nodes[1..].iter().try_fold([0; 3], |[ftp, bittorrent, stream], node| {
        let own = node.status()?.transfer;
        Ok([ftp + own.ftp.received, bittorrent + own.bittorrent.received, stream + own.stream.received])
    })
}

fn verify(lines: &[String], tasks: &[&Input]) -> Result<()> {
    ensure!(lines.len() == tasks.len(), "{} tasks print {} lines", tasks.len(), lines.len());
    for ((line, Input { name, sha1 }), number) in lines.iter().zip(tasks).zip(1..) {
        if *line != format!("{sha1}  {name}") {
            bail!("task {number} prints `{line}`, but the SHA-1 of {name} is {sha1}");
        }
    }
    Ok(())
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_missing_or_wrong_sha1_fails_the_run() {
        let inputs =
            [("f0", "aa"), ("f1", "bb")].map(|(name, sha1)| Input { name: name.into(), sha1: sha1.into() });
        let check = |output: &str| {
            let lines: Vec<String> = output.lines().map(String::from).collect();
            verify(&lines, &[&inputs[0], &inputs[1]]).map_err(|error| error.to_string())
        };
        assert_eq!(check("aa  f0\nbb  f1"), Ok(()));
        assert_eq!(check("aa  f0").unwrap_err(), "2 tasks print 1 lines");
        assert!(check("aa  f0\naa  f1").unwrap_err().starts_with("task 2 prints"));
    }
}
