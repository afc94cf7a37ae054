//! One file from the first host to all the others: the rules that every program runs under.

use std::fs;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};
use tempfile::TempDir;
use troc_model::Digest;
use troc_model::units::Size;

use crate::interrupt::{FINE, poll};
use crate::lab::network::{Host, Network};
use crate::process::Process;
use crate::sample::{self, Kind};

pub(super) const FILE_NAME: &str = "payload";

/// What befalls some receivers, which are then not timed.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Mishap {
    /// This receiver has a slower link.
    Slow(usize),
    /// A receiver is killed when half of the file has arrived.
    Kill,
    /// Every fourth receiver is killed then.
    KillQuarter,
}

pub(super) struct Race<'a> {
    pub(super) origin: Host,
    pub(super) receivers: &'a [Host],
    network: &'a Network,
    pub(super) kind: Kind,
    pub(super) size: u64,
    pub(super) mishap: Option<Mishap>,
    pub(super) timeout: Duration,
    /// It holds only the file.
    pub(super) source: PathBuf,
    digest: Digest,
    folder: &'a Path,
}

#[derive(Clone, Copy)]
pub(super) struct Outcome {
    /// Until the last timed receiver has the file.
    pub(super) time: Duration,
    /// What the origin's link has carried away by then.
    pub(super) origin_bytes: u64,
    /// The most that has entered any one site by then, if there are sites.
    pub(super) most_site_bytes: Option<u64>,
}

/// The clock and the links' counters at the start.
pub(super) struct Start<'a> {
    network: &'a Network,
    site_bytes: Vec<u64>,
    at: Instant,
    origin: Host,
    origin_sent: u64,
    received: Vec<(Host, u64)>,
}

impl Start<'_> {
    /// How much has crossed a receiver's link since.
    pub(super) fn received(&self, receiver: usize) -> Result<u64> {
        let (host, before) = self.received[receiver];
        Ok(host.wire()?.received - before)
    }

    pub(super) fn outcome(&self, end: Instant) -> Result<Outcome> {
        let since_start = self
            .network
            .bytes_into_sites()?
            .into_iter()
            .zip(&self.site_bytes)
            .map(|(now, before)| now - before);
        let origin_bytes = self.origin.wire()?.sent - self.origin_sent;
        Ok(Outcome { time: end - self.at, origin_bytes, most_site_bytes: since_start.max() })
    }
}

impl<'a> Race<'a> {
    pub(super) fn new(
        network: &'a Network,
        kind: Kind,
        size: Size,
        mishap: Option<Mishap>,
        timeout: Duration,
        folder: &'a Path,
    ) -> Result<Self> {
        let source = folder.join("source");
        fs::create_dir(&source)?;
        let digest = kind.write(&source.join(FILE_NAME), size.0)?;
        Ok(Self {
            origin: network.hosts[0],
            receivers: &network.hosts[1..],
            network,
            kind,
            size: size.0,
            mishap,
            timeout,
            source,
            digest,
            folder,
        })
    }

    /// A folder for one program's files, which goes when its turn is over.
    pub(super) fn scratch(&self) -> Result<TempDir> {
        Ok(tempfile::tempdir_in(self.folder)?)
    }

    pub(super) fn verify(&self, copy: &Path) -> Result<()> {
        sample::verify(copy, self.digest)
    }

    pub(super) fn start(&self) -> Result<Start<'a>> {
        sample::settle(self.folder)?;
        let received =
            self.receivers.iter().map(|&host| Ok((host, host.wire()?.received))).collect::<Result<_>>()?;
        Ok(Start {
            network: self.network,
            site_bytes: self.network.bytes_into_sites()?,
            origin: self.origin,
            origin_sent: self.origin.wire()?.sent,
            received,
            at: Instant::now(),
        })
    }

    pub(super) fn slow_receiver(&self) -> Option<usize> {
        match self.mishap {
            Some(Mishap::Slow(receiver)) => Some(receiver),
            _ => None,
        }
    }

    /// Times one process per receiver, each of which prints a line once it has the file. Then lets
    /// them end, and checks each one's `copy`.
    pub(super) fn time(
        &self,
        start: &Start,
        mut fetchers: Vec<Process>,
        copy: impl Fn(usize) -> PathBuf,
    ) -> Result<Outcome> {
        let mut victim = (self.mishap == Some(Mishap::Kill)).then_some(fetchers.len() / 2);
        let timed: Vec<usize> =
            (0..fetchers.len()).filter(|&index| Some(index) != victim.or(self.slow_receiver())).collect();
        let mut ends = vec![None; fetchers.len()];
        let end = poll(FINE, self.timeout, || {
            if let Some(index) = victim
                && start.received(index)? >= self.size / 2
            {
                fetchers[index].kill();
                victim = None;
            }
            for &index in &timed {
                if ends[index].is_none() {
                    ends[index] = fetchers[index].next_line()?.map(|line| line.at);
                }
            }
            Ok(timed.iter().try_fold(start.at, |last, &index| Some(last.max(ends[index]?))))
        })?;
        let outcome =
            start.outcome(end.with_context(|| format!("it does not finish within {:?}", self.timeout))?)?;
        ensure!(victim.is_none(), "the others finish before the receiver to kill has half of the file");
        fetchers.iter_mut().for_each(|fetcher| *fetcher.stdin() = None);
        for index in timed {
            fetchers[index].finish(self.timeout)?;
            self.verify(&copy(index))?;
        }
        Ok(outcome)
    }
}
