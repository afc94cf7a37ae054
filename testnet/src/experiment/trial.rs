//! One run of an experiment, and how it is measured in a lab.

use std::path::Path;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use troc_model::units::Span;

use super::inputs::Inputs;
use super::libtorrent_workers::LibtorrentWorkers;
use super::limit::limit;
use super::troc_workers::TrocWorkers;
use super::{Curve, Setup};
use crate::lab::network::Network;
use crate::launcher::Launcher;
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
    /// From the job's submission until its last task's output has come.
    pub(crate) time: Duration,
    pub(crate) limit: Duration,
    /// The bytes that the origin sent. In a lab they are read from its link, and so include headers.
    pub(crate) origin_bytes: u64,
    /// What the other nodes received by FTP, by BitTorrent and by streams.
    pub(crate) received_bytes: [u64; 3],
}

/// What runs an experiment's jobs on the hosts of a lab.
enum Workers<'a> {
    Troc(TrocWorkers<'a>),
    Libtorrent(LibtorrentWorkers<'a>),
}

impl Workers<'_> {
    /// Gives the line that each task has printed, in the order of the tasks.
    fn run_job(&mut self, timeout: Duration) -> Result<Vec<String>> {
        match self {
            Self::Troc(workers) => workers.run_job(timeout),
            Self::Libtorrent(workers) => workers.run_job(timeout),
        }
    }

    /// What the workers have received so far by FTP, by BitTorrent and by streams.
    fn received_bytes(&self) -> Result<[u64; 3]> {
        match self {
            Self::Troc(workers) => workers.received_bytes(),
            Self::Libtorrent(workers) => Ok([0, workers.received_bytes(), 0]),
        }
    }
}

impl Trial {
    pub(crate) fn with_defaults(setup: Setup, timeout: Span) -> Self {
        Self { setup, topology: None, curve: Curve::Defaults, run: 1, timeout: Some(timeout) }
    }

    pub(super) fn links(&self) -> Topology {
        let equal_links = || Topology::flat(vec![Some(self.setup.rate); 1 + self.setup.workers() as usize]);
        self.topology.clone().unwrap_or_else(equal_links)
    }

    pub(crate) fn run(&self, launcher: &Launcher, folder: &Path) -> Result<Vec<Job>> {
        let setup = &self.setup;
        let inputs = Inputs::write(folder.join("inputs"), setup.files, setup.file_bytes)?;
        let task_time = inputs.task_time()?;

        let topology = self.links();
        let slowest = (1..topology.nodes.len()).filter_map(|node| topology.path_rate(0, node)).min();
        let worst = slowest.unwrap_or(setup.rate).time_for(setup.tasks * setup.file_bytes);
        let timeout = self.timeout.map_or(Duration::from_secs(300) + 3 * worst, |timeout| timeout.0);
        let network = Network::of(&topology)?;
        let hosts = &network.hosts;
        let mut workers = match self.curve {
            Curve::Libtorrent => {
                Workers::Libtorrent(LibtorrentWorkers::start(setup, &inputs, hosts, folder)?)
            }
            curve => Workers::Troc(TrocWorkers::start(setup, curve, &inputs, hosts, launcher, folder)?),
        };
        sample::settle(folder)?;

        let mut measure = |number| {
            let (received, sent) = (workers.received_bytes()?, hosts[0].wire()?.sent);
            let started = Instant::now();
            let lines = workers.run_job(timeout)?;
            let (time, origin_bytes) = (started.elapsed(), hosts[0].wire()?.sent - sent);

            inputs.verify(&lines, setup)?;
            let total = workers.received_bytes()?;
            Ok(Job {
                time,
                limit: limit(setup, number, task_time, provenance::cores()),
                origin_bytes,
                received_bytes: std::array::from_fn(|protocol| total[protocol] - received[protocol]),
            })
        };
        (1..=setup.jobs).map(&mut measure).collect()
    }
}
