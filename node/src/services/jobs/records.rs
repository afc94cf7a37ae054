//! Recording what the scheduler decides about jobs, apart from their results.
//!
//! Each write joins the journal's queue at once, so it comes before whatever is asked of the journal later. Nothing
//! waits for it, so a crash may grant a task one more run.

use anyhow::Result;
use rusqlite::Connection;
use troc_cache::Store;
use troc_model::internal::Limits;
use troc_model::{BlobRef, JobId, TaskNumber};
use troc_scheduler::internal::{AttemptCounts, PastAttempt, Retraction};

use super::open_jobs::OpenJobs;
use crate::journal::past_attempts::{self, EndedAttempt};
use crate::journal::{Journal, attempts, steering};
use crate::services::swarm::Swarm;
use crate::services::watchdog::Watchdog;

#[derive(Clone)]
pub(crate) struct Records {
    pub(crate) open_jobs: OpenJobs,
    pub(crate) journal: Journal,
    pub(crate) store: Store,
    pub(crate) swarm: Swarm,
    pub(crate) watchdog: Watchdog,
}

impl Records {
    /// `statements` give the blobs to release.
    fn write(
        &self,
        what: &'static str,
        job: JobId,
        statements: impl FnOnce(&Connection) -> Result<Vec<BlobRef>> + Send + 'static,
    ) {
        let (writing, store) = (self.journal.call(statements), self.store.clone());
        self.watchdog.spawn_to_finish(what, async move {
            match writing.await {
                Ok(released) => store.release(released),
                Err(error) => tracing::warn!(%job, "{what} has failed: {error:#}"),
            }
        });
    }

    pub(crate) fn save_counts(&self, job: JobId, task: TaskNumber, counts: AttemptCounts) {
        self.write("counting a task's attempts", job, move |db| attempts::save(db, job, task, counts));
    }

    pub(crate) fn save_attempt(&self, job: JobId, past: PastAttempt) {
        let PastAttempt { task, attempt, node, outcome, elapsed_ms, usage } = past;
        let ended = EndedAttempt {
            task,
            attempt,
            node_name: self.swarm.name_of(node),
            outcome,
            elapsed_ms,
            usage,
            logs: None,
        };
        self.write("recording an attempt", job, move |db| {
            past_attempts::insert(db, job, &ended).map(|()| Vec::new())
        });
    }

    pub(crate) fn save_limits(&self, job: JobId, task: TaskNumber, change: Limits) {
        self.write("recording a task's limits", job, move |db| {
            steering::amend(db, job, &(task..task + 1).into(), change).map(|()| Vec::new())
        });
    }

    /// Records as canceled a job of which too many tasks have failed.
    pub(crate) fn halt(&self, job: JobId) {
        tracing::info!(%job, "halted a job, as too many of its tasks have failed");
        self.write("halting a job", job, move |db| steering::cancel(db, job).map(|()| Vec::new()));
    }

    pub(crate) fn skip_rest(&self, job: JobId) {
        self.write("ending a pipeline", job, move |db| steering::skip_rest(db, job).map(|()| Vec::new()));
    }

    pub(crate) fn retract(&self, id: JobId, retraction: Retraction) {
        let Some(job) = self.open_jobs.context(id) else { return };
        job.withdrawals.retract(retraction);
        let writing = self.journal.call({
            let job = job.clone();
            move |db| job.withdrawals.write_retractions(db, id)
        });
        self.watchdog.spawn_to_finish("taking results back", async move {
            match writing.await {
                Ok(written) => job.on_retractions_written(written),
                Err(error) => tracing::warn!(job = %id, "cannot take results back yet: {error:#}"),
            }
        });
    }
}
