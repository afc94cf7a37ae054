//! The tasks of one job whose runs no longer count, because the tasks were canceled or their results taken back.
//!
//! A result or a checkpoint may be on its way to the journal at that moment. It notes [`Withdrawals::count`] when it
//! sets out, and is dropped if its task has been withdrawn since.

use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use rusqlite::Connection;
use troc_model::{BlobRef, JobId, RangeSet, TaskNumber};
use troc_scheduler::internal::Retraction;

use crate::journal::made;

pub(super) struct Withdrawals(Mutex<State>);

struct State {
    withdrawn: Vec<RangeSet>,
    /// The retractions that are not known to be on disk, each with its number among those of the job.
    unwritten: Vec<(u64, Arc<Retraction>)>,
    last_ordinal: u64,
}

/// What a transaction has written of a job's retractions.
pub(super) struct WrittenRetractions {
    last_ordinal: u64,
    pub(super) released: Vec<BlobRef>,
}

impl Withdrawals {
    /// `retractions` is how many the journal has for the job.
    pub(super) fn new(retractions: u64) -> Self {
        Self(Mutex::new(State { withdrawn: Vec::new(), unwritten: Vec::new(), last_ordinal: retractions }))
    }

    pub(super) fn count(&self) -> usize {
        self.0.lock().withdrawn.len()
    }

    pub(super) fn has_since(&self, count: usize, task: TaskNumber) -> bool {
        self.0.lock().withdrawn[count..].iter().any(|tasks| tasks.contains(task))
    }

    pub(super) fn cancel(&self, tasks: RangeSet) {
        self.0.lock().withdrawn.push(tasks);
    }

    pub(super) fn retract(&self, retraction: Retraction) {
        let state = &mut *self.0.lock();
        state.withdrawn.push(retraction.tasks.clone());
        state.last_ordinal += 1;
        state.unwritten.push((state.last_ordinal, Arc::new(retraction)));
    }

    /// Each transaction that adds to the job must call this first, as an earlier write may have failed.
    pub(super) fn write_retractions(&self, db: &Connection, job: JobId) -> Result<WrittenRetractions> {
        let unwritten = self.0.lock().unwritten.clone();
        let mut written = WrittenRetractions { last_ordinal: 0, released: Vec::new() };
        for (ordinal, retraction) in unwritten {
            written.released.append(&mut made::retract(db, job, ordinal, &retraction)?);
            written.last_ordinal = ordinal;
        }
        Ok(written)
    }

    pub(super) fn on_committed(&self, written: &WrittenRetractions) {
        self.0.lock().unwritten.retain(|(ordinal, _)| *ordinal > written.last_ordinal);
    }
}
