//! Canceling a job that ends with its client, once no client follows its results.

use std::collections::HashMap;
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};

use parking_lot::Mutex;
use troc_model::JobId;

use super::Jobs;
use super::job_context::JobContext;

/// How long a client has to start following, after the job's submission or a start of the node.
const FIRST_PATIENCE: Duration = Duration::from_secs(60);
/// How long a client has to come back after its connection has broken.
const PATIENCE: Duration = Duration::from_secs(2);
const CHECK_INTERVAL: Duration = Duration::from_millis(250);

/// The jobs that have been followed. Each [`Following`] holds a strong reference, so those count a job's followers.
pub(super) type Followers = Arc<Mutex<HashMap<JobId, Weak<()>>>>;

/// A client follows a job for as long as this exists.
pub(crate) struct Following(#[expect(dead_code, reason = "it is only held")] Arc<()>);

impl Jobs {
    pub(crate) fn follow(&self, id: JobId) -> Following {
        let mut followers = self.followers.lock();
        followers.retain(|job, held| held.strong_count() > 0 || self.open_jobs.context(*job).is_some());
        let held = followers.get(&id).and_then(Weak::upgrade).unwrap_or_default();
        followers.insert(id, Arc::downgrade(&held));
        Following(held)
    }

    /// Starts to watch the followers of a job that the scheduler has just been told of.
    pub(super) async fn end_with_client(&self, id: JobId) {
        self.scheduler.catch_up().await;
        let Some(job) = self.open_jobs.context(id) else { return };
        self.mender.watchdog.spawn("watching a job's client", self.clone().cancel_once_deserted(id, job));
    }

    async fn cancel_once_deserted(self, id: JobId, job: Arc<JobContext>) {
        let mut last_followed = Instant::now();
        while !job.closed.is_cancelled() {
            let followers = self.followers.lock().get(&id).map(Weak::strong_count);
            if followers > Some(0) {
                last_followed = Instant::now();
            } else if last_followed.elapsed() > if followers.is_some() { PATIENCE } else { FIRST_PATIENCE } {
                tracing::info!(job = %id, "canceling a job whose client has gone");
                if let Err(error) = self.cancel(id).await {
                    tracing::warn!(job = %id, "cannot cancel a job: {error:#}");
                    last_followed = Instant::now();
                }
            }
            tokio::time::sleep(CHECK_INTERVAL).await;
        }
    }
}
