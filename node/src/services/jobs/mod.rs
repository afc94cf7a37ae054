//! The jobs that this node owns. [`Jobs`] takes, changes and forgets them, and the other types here keep
//! what their tasks leave and answer questions about them.

mod batches;
mod canceled_logs;
mod checkpoints;
mod damage;
mod earlier_jobs;
mod explain;
mod followers;
mod handed;
mod job_context;
mod loading;
mod lookups;
mod made_files;
mod mending;
mod open_jobs;
mod program;
mod queries;
mod reasons;
mod records;
mod repeated_inputs;
mod result_entry;
mod results;
mod reuse_key;
mod served_checkpoints;
mod steering;
mod step_queries;
mod stored_files;
mod submission;
mod task_queries;
mod task_search;
mod task_setups;
mod user_reasons;
mod views;
mod withdrawals;
mod working_time;

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::RwLock;
use troc_cache::Store;
use troc_cache::internal::until_deleted;
use troc_client::internal::api::JobStatus;
use troc_model::JobId;
use troc_model::internal::Description;

pub(crate) use self::canceled_logs::CanceledLogs;
pub(crate) use self::checkpoints::Checkpoints;
pub(crate) use self::explain::explain;
pub(crate) use self::handed::HandedJobs;
pub(crate) use self::lookups::Lookups;
pub(crate) use self::mending::Mender;
pub(crate) use self::open_jobs::OpenJobs;
pub(crate) use self::queries::JobQueries;
pub(crate) use self::records::Records;
pub(crate) use self::repeated_inputs::RepeatedInputs;
pub(crate) use self::results::Results;
pub(crate) use self::stored_files::StoredFiles;
pub(crate) use self::task_setups::TaskSetups;
use super::scheduler_handle::SchedulerHandle;
use super::settings::Settings;
use crate::blocking::blocking;
use crate::failure::refuse;
use crate::journal::jobs::JobRecord;
use crate::journal::{self, Journal, jobs};

const EXPIRY_INTERVAL: Duration = Duration::from_secs(600);
/// A job that ends with its client is forgotten after this time at the latest, as that client has taken its results.
const KEEP_JOBS_OF_CLIENTS: Duration = Duration::from_secs(24 * 3600);

#[derive(Clone)]
pub(crate) struct Jobs {
    /// Held through each change of a job, so that the journal and the scheduler see changes in one order.
    /// Those that only add jobs or batches share it, and can therefore share a commit.
    changing: Arc<RwLock<()>>,
    followers: followers::Followers,
    open_jobs: OpenJobs,
    canceled_logs: CanceledLogs,
    mender: Mender,
    journal: Journal,
    store: Store,
    settings: Settings,
    scheduler: SchedulerHandle,
}

impl Jobs {
    pub(crate) fn new(
        open_jobs: OpenJobs,
        canceled_logs: CanceledLogs,
        mender: Mender,
        journal: Journal,
        store: Store,
        settings: Settings,
        scheduler: SchedulerHandle,
    ) -> Self {
        Self {
            changing: Arc::default(),
            followers: Arc::default(),
            open_jobs,
            canceled_logs,
            mender,
            journal,
            store,
            settings,
            scheduler,
        }
    }

    pub(crate) fn repeated_inputs(&self, id: JobId) -> Arc<RepeatedInputs> {
        self.open_jobs.context(id).map(|job| job.repeated_inputs.clone()).unwrap_or_default()
    }

    async fn record(&self, id: JobId) -> Result<JobRecord> {
        self.journal.call(move |db| jobs::find(db, id)).await
    }

    /// Reads what a job's description says of the whole job.
    async fn read_header(&self, id: JobId) -> Result<Description> {
        let encoded = self.journal.call(move |db| journal::batches::description(db, id)).await?;
        blocking(move || Ok(encoded.description()?.header())).await
    }

    /// Forgets a job that has ended, and gives its last status once its files are deleted.
    pub(crate) async fn remove(&self, id: JobId) -> Result<JobStatus> {
        let changing = self.changing.write().await;
        let record = self.record(id).await?;
        if !record.has_ended() {
            refuse!("job {id} has not ended; stop it first with `troc cancel {id}`");
        }
        self.forget(id).await?;
        drop(changing);
        until_deleted(&self.store).await;
        self.journal.keep_spare_room();
        Ok(JobStatus { left_out: self.open_jobs.left_out(id), ..views::job_status(record) })
    }

    async fn forget(&self, id: JobId) -> Result<()> {
        let released = self.journal.call_to_free_disk(move |db| jobs::remove(db, id)).await?;
        let store = self.store.clone();
        // This deletes nothing itself, but a job may have a million blobs.
        blocking(move || {
            store.release(released);
            Ok(())
        })
        .await
    }

    /// Forgets the jobs that ended longer ago than `node.keep_jobs`.
    pub(crate) async fn forget_old(&self) {
        if let Err(error) = self.try_to_forget_old().await {
            tracing::warn!("cannot forget old jobs: {error:#}");
        }
    }

    async fn try_to_forget_old(&self) -> Result<()> {
        let _changing = self.changing.write().await;
        let age = self.settings.current().node.keep_jobs.0;
        for id in self.journal.call(move |db| jobs::ended_longer_ago_than(db, age)).await? {
            self.forget(id).await?;
            tracing::info!(job = %id, "forgot a job older than node.keep_jobs");
        }
        for id in
            self.journal.call(|db| jobs::with_batches_ended_longer_ago_than(db, KEEP_JOBS_OF_CLIENTS)).await?
        {
            if self.read_header(id).await.is_ok_and(|header| header.options.ends_with_client) {
                self.forget(id).await?;
                tracing::info!(job = %id, "forgot a job that had ended with its client");
            }
        }
        Ok(())
    }

    pub(crate) async fn keep_forgetting_old(self) {
        loop {
            // The first round waits too, because the node may have been started to collect an old job.
            tokio::time::sleep(EXPIRY_INTERVAL).await;
            self.forget_old().await;
            self.journal.keep_spare_room();
        }
    }
}
