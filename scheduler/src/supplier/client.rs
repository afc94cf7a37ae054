//! An owner, as a supplier sees it.

use std::collections::BTreeMap;
use std::time::Duration;

use troc_model::internal::Needs;
use troc_model::{JobId, SiteId};

use super::judging::Petition;
use super::run::{Run, Step};
use crate::indices::Vitals;
use crate::internal::RunId;
use crate::message::{Grant, Phase, Serial, ToOwner, Want};

/// How long a demand stands without renewal, and how long a lease may stay unused.
const LAPSE_TIME: Duration = Duration::from_secs(3);
/// An owner that has not fetched so many results gets no more slots.
const MAX_UNDELIVERED: usize = 256;

/// A run that has ended, and whose result or checkpoint is kept for its owner.
pub(super) struct Finished {
    pub(super) news: ToOwner,
    pub(super) phase: Phase,
    pub(super) sent: Duration,
    pub(super) worth: u64,
}

pub(super) struct Client {
    pub(super) site: SiteId,
    pub(super) is_stranger: bool,
    pub(super) seen: Serial,
    pub(super) heard: Duration,
    /// When the connections to it were last dropped for its silence.
    pub(super) redialed: Duration,
    pub(super) want: Want,
    pub(super) jobs: u32,
    pub(super) grant: Grant,
    /// The grant that it was last sent.
    pub(super) told: Option<Grant>,
    /// It wants more than it was granted.
    pub(super) is_short: bool,
    pub(super) unused_since: Option<Duration>,
    /// Between equals, the earliest gets a slot.
    pub(super) turn: Duration,
    pub(super) runs: BTreeMap<RunId, Run>,
    pub(super) finished: BTreeMap<RunId, Finished>,
    pub(super) petitions: BTreeMap<JobId, Petition>,
}

impl Client {
    pub(super) fn new(site: SiteId, now: Duration, turn: Duration) -> Self {
        Self {
            site,
            is_stranger: false,
            seen: Serial::default(),
            heard: now,
            redialed: now,
            want: Want::default(),
            jobs: 1,
            grant: Grant::default(),
            told: None,
            is_short: false,
            unused_since: None,
            turn,
            runs: BTreeMap::new(),
            finished: BTreeMap::new(),
            petitions: BTreeMap::new(),
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.runs.is_empty() && self.finished.is_empty()
    }

    pub(super) fn seated(&self) -> Needs {
        self.runs.values().filter(|run| run.seated.is_some()).map(|run| run.needs).sum()
    }

    /// The slots that its runs take, and that its queued ones will.
    pub(super) fn load(&self) -> u32 {
        self.runs.values().map(|run| run.needs.cpus).sum()
    }

    pub(super) fn allowance(&self) -> u32 {
        self.grant.slots + self.grant.reclaimable
    }

    /// The runs that wait for slots, to begin or to go on.
    pub(super) fn queued(&self) -> impl Iterator<Item = (RunId, &Run)> {
        self.runs
            .iter()
            .filter(|(id, run)| run.seated.is_none() && !run.is_stalled() && !id.is_prefetch())
            .map(|(&id, run)| (id, run))
    }

    /// The oldest queued run that is paused, or else that can start at once, or else the oldest.
    pub(super) fn next_in_queue(&self) -> Option<(RunId, &Run)> {
        self.queued().min_by_key(|(id, run)| (!run.is_paused(), run.step != Step::Ready, id.assigned()))
    }

    pub(super) fn is_quiet(&self, now: Duration) -> bool {
        now > self.heard + LAPSE_TIME
    }

    pub(super) fn hoards(&self, now: Duration) -> bool {
        self.unused_since.is_some_and(|since| now > since + LAPSE_TIME)
    }

    pub(super) fn takes_more(&self, now: Duration) -> bool {
        !self.is_quiet(now) && self.finished.len() < MAX_UNDELIVERED
    }

    /// The slots that it could use. An owner that is away still has its queue worked through.
    pub(super) fn usable(&self, now: Duration) -> u32 {
        let stalled: u32 = self.runs.values().filter(|run| run.is_stalled()).map(|run| run.needs.cpus).sum();
        self.load().max(if self.takes_more(now) { self.want.slots } else { 0 }) - stalled
    }

    pub(super) fn grain(&self) -> u32 {
        self.next_in_queue().map_or(self.want.grain, |(_, run)| run.needs.cpus).max(1)
    }

    pub(super) fn lease(&mut self, capacity: Needs, vitals: Vitals, now: Duration) -> ToOwner {
        let runs = self.runs.iter().map(|(&id, run)| (id, run.phase(now)));
        let runs = runs.chain(self.finished.iter().map(|(&id, finished)| (id, finished.phase))).collect();
        self.told = Some(self.grant);
        ToOwner::Lease { grant: self.grant, capacity, vitals, seen: self.seen, runs }
    }
}
