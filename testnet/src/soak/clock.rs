//! The time limits of one round, which all its threads share.

use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::time::{Duration, Instant};

use anyhow::Result;

use crate::interrupt::{COARSE, poll};

/// A round starts with a *storm*, in which jobs are submitted and faults strike.
pub(super) struct RoundClock {
    storm_ends: Instant,
    patience: Duration,
    faults_ended: OnceLock<Instant>,
    is_abandoned: AtomicBool,
}

impl RoundClock {
    pub(super) fn start(storm: Duration, patience: Duration) -> Self {
        let storm_ends = Instant::now() + storm;
        Self { storm_ends, patience, faults_ended: OnceLock::new(), is_abandoned: AtomicBool::new(false) }
    }

    pub(super) fn is_stormy(&self) -> bool {
        Instant::now() < self.storm_ends && !self.is_abandoned()
    }

    /// Sleeps for this long, or until the storm ends.
    pub(super) fn pause(&self, length: Duration) -> Result<()> {
        poll(COARSE, length, || Ok((!self.is_stormy()).then_some(()))).map(drop)
    }

    /// Notes that the last fault is undone. Only the first call counts.
    pub(super) fn note_end_of_faults(&self) {
        self.faults_ended.get_or_init(Instant::now);
    }

    /// True once nobody should wait for a job any longer.
    pub(super) fn is_overdue(&self) -> bool {
        self.is_abandoned() || self.faults_ended.get().is_some_and(|end| end.elapsed() > self.patience)
    }

    /// Ends the round early, because one of its threads has failed.
    pub(super) fn abandon(&self) {
        self.is_abandoned.store(true, Relaxed);
    }

    pub(super) fn is_abandoned(&self) -> bool {
        self.is_abandoned.load(Relaxed)
    }
}
