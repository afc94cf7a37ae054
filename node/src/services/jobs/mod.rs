//! The jobs that this node owns. [`Jobs`] takes, changes and forgets them, and the other types here keep
//! what their tasks leave and answer questions about them.

mod attempts;
mod checkpoints;
mod damage;
mod explain;
mod handed;
mod loading;
mod mending;
mod open_jobs;
mod program;
mod queries;
mod reasons;
mod results;
mod served_checkpoints;
mod views;

use std::collections::BTreeSet;
use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;
use tokio::sync::Mutex;
use troc_cache::Store;
use troc_cache::internal::until_deleted;
use troc_client::internal::api::{JobStatus, Submission};
use troc_model::{Job, JobId};
use troc_scheduler::internal::{Event, JobPast, Opening, Workload};

pub(crate) use self::attempts::Attempts;
pub(crate) use self::checkpoints::Checkpoints;
use self::damage::Search;
pub(crate) use self::explain::explain;
pub(crate) use self::handed::HandedJobs;
use self::loading::count_readers;
pub(crate) use self::mending::Mender;
pub(crate) use self::open_jobs::OpenJobs;
use self::open_jobs::PreparedJob;
pub(crate) use self::queries::JobQueries;
pub(crate) use self::results::Results;
use self::served_checkpoints::ServedCheckpoints;
use super::data::hold_uploaded;
use super::scheduler_handle::SchedulerHandle;
use super::settings::Settings;
use crate::blocking::blocking;
use crate::failure::{refuse, refused};
use crate::journal::jobs::{JobRecord, Submitter};
use crate::journal::{self, Journal, jobs};

const EXPIRY_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub(crate) struct Jobs {
    /// Held through each change of a job, so that the journal and the scheduler see changes in one order.
    changing: Arc<Mutex<()>>,
    open_jobs: OpenJobs,
    checkpoints: Checkpoints,
    mender: Mender,
    journal: Journal,
    store: Store,
    settings: Settings,
    scheduler: SchedulerHandle,
}

impl Jobs {
    pub(crate) fn new(
        open_jobs: OpenJobs,
        checkpoints: Checkpoints,
        mender: Mender,
        journal: Journal,
        store: Store,
        settings: Settings,
        scheduler: SchedulerHandle,
    ) -> Self {
        Self { changing: Arc::default(), open_jobs, checkpoints, mender, journal, store, settings, scheduler }
    }

    /// Records a job, and has its tasks run.
    pub(crate) async fn submit(&self, submission: Submission, submitter: Submitter) -> Result<JobStatus> {
        self.journal.check_file_exists()?;
        let store = self.store.clone();
        let (workload, readers, mut hold, is_program_here) = blocking(move || {
            let plan = submission.spec.into_plan().map_err(refused)?;
            let job = Job::new(plan, submission.inputs.into_iter().collect()).map_err(refused)?;
            let readers = count_readers(&store, &job, &BTreeSet::new()).map_err(refused)?;
            let hold = hold_uploaded(&store, readers.keys().copied())?;
            let is_program_here = program::is_here(&job);
            Ok((Arc::new(Workload::new(job)), readers, hold, is_program_here))
        })
        .await?;

        let id = JobId(std::array::from_fn(|_| fastrand::u8(..)));
        let to_record = workload.clone();
        let blobs = Vec::from_iter(hold.blobs().iter().copied());
        let _changing = self.changing.lock().await;
        let recording = self.journal.call(move |db| {
            jobs::insert(db, id, to_record.job(), &submitter, &blobs)?;
            Ok((jobs::find(db, id)?, blobs))
        });
        let (record, blobs) = recording.await?;
        hold.persist(&blobs);
        tracing::info!(job = %id, tasks = record.tasks, "took a job");

        let tasks = workload.job().plan().skipped().gaps(1..record.tasks + 1);
        let is_from_here = record.submitter.is_from_here;
        let opening = Opening { is_from_here, ..Opening::new(id, workload, tasks) };
        let job =
            PreparedJob { opening, readers, checkpoints: ServedCheckpoints::default(), is_program_here };
        let open_jobs = self.open_jobs.clone();
        let past = JobPast { is_program_here, ..JobPast::default() };
        self.scheduler.tell_with(move || Event::JobOpenedWith(open_jobs.add(job), past)).await;
        Ok(views::job_status(record))
    }

    pub(crate) async fn cancel(&self, id: JobId) -> Result<()> {
        let _changing = self.changing.lock().await;
        self.journal.call_to_free_disk(move |db| jobs::cancel(db, id)).await?;
        self.open_jobs.forget_unloaded(id);
        self.scheduler.tell(Event::JobCanceled(id)).await;
        // The job must be closed before the next change. A retry that found it still open would assume that
        // its checkpoints are being served, and would not serve them again.
        self.scheduler.catch_up().await;
        Ok(())
    }

    /// Runs again the tasks that failed or were canceled, and those whose results are damaged. Gives the job's
    /// record with those tasks queued again, before any of them has a new result.
    pub(crate) async fn retry(&self, id: JobId) -> Result<JobRecord> {
        let record = self.journal.call(move |db| jobs::find(db, id)).await?;
        // Hashing all results may take long, so it is done only if the job has no failed or canceled task.
        let search = if record.failed > 0 || record.is_canceled { Search::Known } else { Search::Thorough };
        let mut damaged = damage::tasks_with_damaged_files(&self.journal, &self.store, id, search).await?;

        let _changing = self.changing.lock().await;
        if self.open_jobs.is_unloaded(id) {
            self.resume(id).await?;
        }
        let mut job = self.load(id).await?;
        let reopening = self.journal.call(move |db| {
            damaged.extend(journal::results::damaged(db, id)?);
            jobs::reopen(db, id, damaged)
        });
        let reopened = reopening.await?;
        self.store.release(reopened.released);
        if !reopened.tasks.is_empty() {
            job.opening.tasks = reopened.tasks;
            let past = JobPast { has_successes: record.succeeded > 0, is_retry: true, ..JobPast::default() };
            self.reopen(job, past).await;
        }
        Ok(reopened.job)
    }

    /// Forgets a job that has ended, and gives its last status once its files are deleted.
    pub(crate) async fn remove(&self, id: JobId) -> Result<JobStatus> {
        let changing = self.changing.lock().await;
        let record = self.journal.call(move |db| jobs::find(db, id)).await?;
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
        let _changing = self.changing.lock().await;
        let age = self.settings.current().node.keep_jobs.0;
        for id in self.journal.call(move |db| jobs::ended_longer_ago_than(db, age)).await? {
            self.forget(id).await?;
            tracing::info!(job = %id, "forgot a job older than node.keep_jobs");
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
