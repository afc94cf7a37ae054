//! The jobs that this node owns. [`Jobs`] takes, changes and forgets them, and the other types here keep
//! what their tasks leave and answer questions about them.

mod checkpoints;
mod explain;
mod handed;
mod open_jobs;
mod queries;
mod reasons;
mod results;
mod served_checkpoints;
mod views;

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::Mutex;
use troc_cache::{Restorer, Store};
use troc_client::internal::api::{JobStatus, Submission};
use troc_model::{BlobRef, Job, JobId, RangeSet};
use troc_scheduler::internal::{Event, Opening, Workload};

pub(crate) use self::checkpoints::Checkpoints;
pub(crate) use self::explain::explain;
pub(crate) use self::handed::HandedJobs;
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
use crate::journal::jobs::Submitter;
use crate::journal::{self, Journal, jobs};

const EXPIRY_INTERVAL: Duration = Duration::from_secs(600);

#[derive(Clone)]
pub(crate) struct Jobs {
    /// Held through each change of a job, so that the journal and the scheduler see changes in one order.
    changing: Arc<Mutex<()>>,
    open_jobs: OpenJobs,
    checkpoints: Checkpoints,
    journal: Journal,
    store: Store,
    settings: Settings,
    scheduler: SchedulerHandle,
}

impl Jobs {
    pub(crate) fn new(
        open_jobs: OpenJobs,
        checkpoints: Checkpoints,
        journal: Journal,
        store: Store,
        settings: Settings,
        scheduler: SchedulerHandle,
    ) -> Self {
        Self { changing: Arc::default(), open_jobs, checkpoints, journal, store, settings, scheduler }
    }

    /// Records a job, and has its tasks run.
    pub(crate) async fn submit(&self, submission: Submission, submitter: Submitter) -> Result<JobStatus> {
        let store = self.store.clone();
        let (workload, readers, mut hold) = blocking(move || {
            let plan = submission.spec.into_plan().map_err(refused)?;
            let job = Job::new(plan, submission.inputs.into_iter().collect()).map_err(refused)?;
            let readers = count_readers(&store, &job).map_err(refused)?;
            let hold = hold_uploaded(&store, readers.keys().copied())?;
            Ok((Arc::new(Workload::new(job)), readers, hold))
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
        self.open(PreparedJob { opening, readers, checkpoints: ServedCheckpoints::default() }).await;
        Ok(views::job_status(record))
    }

    /// Gives the scheduler a job. The scheduler may be closing the same job, as when a retry meets the
    /// job's end. The job is therefore added to the open jobs on the scheduler's own task.
    async fn open(&self, job: PreparedJob) {
        let open_jobs = self.open_jobs.clone();
        self.scheduler.tell_with(move || Event::JobOpened(open_jobs.add(job))).await;
    }

    /// Reads a job from the journal. The caller has yet to say which tasks are to run.
    async fn load(&self, id: JobId) -> Result<PreparedJob> {
        let reading = self.journal.call(move |db| {
            Ok((jobs::load(db, id)?, jobs::find(db, id)?, journal::checkpoints::of_job(db, id)?))
        });
        let (job, record, saved) = reading.await?;
        let is_serving_already = self.open_jobs.takes_checkpoints(id);
        let service = self.clone();
        blocking(move || {
            let mut checkpoints = ServedCheckpoints::default();
            if !is_serving_already {
                checkpoints = service.checkpoints.serve(id, &job, &saved)?;
            }
            let readers = count_readers(&service.store, &job)?;
            let opening = Opening {
                is_from_here: record.submitter.is_from_here,
                age: record.age(),
                checkpoints: saved,
                ..Opening::new(id, Arc::new(Workload::new(job)), RangeSet::default())
            };
            Ok(PreparedJob { opening, readers, checkpoints })
        })
        .await
    }

    /// Opens the jobs that were unfinished when the node last stopped. A job that cannot be read is canceled.
    pub(crate) async fn resume_unfinished(&self) -> Result<()> {
        for record in self.journal.call(jobs::unfinished).await? {
            let id = record.id;
            match self.load(id).await {
                Ok(mut job) => {
                    job.opening.tasks =
                        self.journal.call(move |db| jobs::tasks_left(db, id, record.tasks)).await?;
                    job.opening.failed = record.failed;
                    job.opening.resumed = true;
                    tracing::info!(job = %id, tasks = job.opening.tasks.len(), "resuming a job");
                    self.open(job).await;
                }
                Err(error) => {
                    tracing::error!(job = %id, "canceled a job that cannot be resumed: {error:#}");
                    self.journal.call(move |db| jobs::cancel(db, id)).await?;
                }
            }
        }
        Ok(())
    }

    pub(crate) async fn cancel(&self, id: JobId) -> Result<()> {
        let _changing = self.changing.lock().await;
        self.journal.call(move |db| jobs::cancel(db, id)).await?;
        self.scheduler.tell(Event::JobCanceled(id)).await;
        // The job must be closed before the next change. A retry that found it still open would assume that
        // its checkpoints are being served, and would not serve them again.
        self.scheduler.catch_up().await;
        Ok(())
    }

    /// Runs again the tasks that failed or were canceled.
    pub(crate) async fn retry(&self, id: JobId) -> Result<()> {
        let _changing = self.changing.lock().await;
        let mut job = self.load(id).await?;
        let reopened = self.journal.call(move |db| jobs::reopen(db, id)).await?;
        self.store.release(reopened.released);
        if !reopened.tasks.is_empty() {
            job.opening.tasks = reopened.tasks;
            self.open(job).await;
        }
        Ok(())
    }

    /// Forgets a job that has ended, and gives its last status.
    pub(crate) async fn remove(&self, id: JobId) -> Result<JobStatus> {
        let _changing = self.changing.lock().await;
        let record = self.journal.call(move |db| jobs::find(db, id)).await?;
        if !record.has_ended() {
            refuse!("job {id} has not ended; stop it first with `troc cancel {id}`");
        }
        self.forget(id).await?;
        Ok(JobStatus { left_out: self.open_jobs.left_out(id), ..views::job_status(record) })
    }

    async fn forget(&self, id: JobId) -> Result<()> {
        let released = self.journal.call(move |db| jobs::remove(db, id)).await?;
        let store = self.store.clone();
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
        }
    }
}

/// Counts how many tasks read each blob of a job's inputs. This blocks.
fn count_readers(store: &Store, job: &Job) -> Result<HashMap<BlobRef, u64>> {
    let mut readers = HashMap::new();
    let mut restorer = Restorer::new(store);
    for (path, tasks) in job.plan().sharing()? {
        let blobs =
            restorer.blobs(&job.inputs()[&path]).with_context(|| format!("cannot read input {path}"))?;
        for blob in blobs {
            let count = readers.entry(blob).or_insert(0);
            *count = job.plan().tasks().min(*count + tasks);
        }
    }
    Ok(readers)
}
