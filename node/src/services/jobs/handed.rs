//! The jobs that were submitted on this node for another node of the site to own.

use anyhow::Result;
use troc_client::internal::api::JobStatus;
use troc_model::{JobId, NodeId};

use crate::journal::Journal;
use crate::journal::handed::{self, HandedJob, JobLocation};

#[derive(Clone)]
pub(crate) struct HandedJobs {
    journal: Journal,
}

impl HandedJobs {
    pub(crate) fn new(journal: Journal) -> Self {
        Self { journal }
    }

    /// Records that a job was handed to `owner`. That node has the job already, so a failure is only logged.
    pub(crate) async fn remember(&self, job: &JobStatus, owner: NodeId) {
        let record = HandedJob { id: job.id, name: job.name.clone(), user: job.user.clone(), owner };
        if let Err(error) = self.journal.call(move |db| handed::insert(db, &record)).await {
            tracing::warn!(job = %job.id, "handed over a job that `last` will not find: {error:#}");
        }
    }

    /// Finds a job that was submitted on this node, whether this node owns it or handed it on.
    pub(crate) async fn locate(&self, job: String, user: Option<String>) -> Result<Option<JobLocation>> {
        self.journal.call(move |db| handed::locate(db, &job, user.as_deref())).await
    }

    pub(crate) async fn forget(&self, id: JobId) -> Result<()> {
        self.journal.call(move |db| handed::remove(db, id)).await
    }
}
