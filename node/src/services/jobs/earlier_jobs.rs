//! Holding a job until those that it comes after have succeeded.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use troc_model::JobId;
use troc_scheduler::internal::Event;

use super::Jobs;
use super::job_context::JobContext;
use crate::journal::{jobs, steering};

/// The pause after the journal could not be read or written.
const RETRY_DELAY: Duration = Duration::from_secs(1);

impl Jobs {
    /// Starts to watch the earlier jobs of a job that the scheduler has just been told of.
    pub(super) async fn await_earlier_jobs(&self, id: JobId) {
        self.scheduler.catch_up().await;
        let Some(job) = self.open_jobs.context(id) else { return };
        self.mender
            .watchdog
            .spawn("waiting for earlier jobs", self.clone().keep_watching_earlier_jobs(id, job));
    }

    async fn keep_watching_earlier_jobs(self, id: JobId, job: Arc<JobContext>) {
        while !job.closed.is_cancelled() {
            let job_end = self.open_jobs.next_job_end();
            match self.decide_by_earlier_jobs(id, &job).await {
                Ok(true) => return,
                Ok(false) => job_end.await,
                Err(error) => {
                    tracing::warn!(job = %id, "cannot look at the jobs that it comes after: {error:#}");
                    tokio::time::sleep(RETRY_DELAY).await;
                }
            }
        }
    }

    /// Starts the job if all earlier jobs have succeeded, and skips it if one has ended otherwise. Says whether it has
    /// done either. An earlier job that has been forgotten counts as one that has succeeded.
    async fn decide_by_earlier_jobs(&self, id: JobId, job: &JobContext) -> Result<bool> {
        let ids = job.header.options.after_jobs.clone();
        let reading = self
            .journal
            .call(move |db| ids.into_iter().map(|id| jobs::find_if_kept(db, id)).collect::<Result<Vec<_>>>());
        let awaited =
            Vec::from_iter(reading.await?.into_iter().flatten().filter(|earlier| !earlier.has_succeeded()));
        if !awaited.is_empty() && !awaited.iter().any(|earlier| earlier.has_ended()) {
            return Ok(false);
        }
        let _changing = self.changing.write().await;
        if job.closed.is_cancelled() {
            return Ok(true);
        }
        if awaited.is_empty() {
            self.change_controls(id, move |db| steering::stop_awaiting_jobs(db, id)).await?;
        } else {
            self.journal.call(move |db| steering::skip_rest(db, id)).await?;
            self.scheduler.tell(Event::JobCanceled(id)).await;
            self.scheduler.catch_up().await;
        }
        Ok(true)
    }
}
