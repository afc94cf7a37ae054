//! The jobs that this node owns. [`Jobs`] takes, changes and forgets them, and the other types here keep
//! what their tasks leave and answer questions about them.

mod attempts;
mod checkpoints;
mod damage;
mod explain;
mod handed;
mod mending;
mod open_jobs;
mod queries;
mod reasons;
mod results;
mod served_checkpoints;
mod views;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::sync::Mutex;
use troc_cache::Store;
use troc_cache::internal::until_deleted;
use troc_client::internal::api::{JobStatus, Submission};
use troc_model::{BlobRef, Job, JobId, RangeSet};
use troc_scheduler::internal::{Event, JobPast, Opening, Workload};

pub(crate) use self::attempts::Attempts;
pub(crate) use self::checkpoints::Checkpoints;
use self::damage::Search;
pub(crate) use self::explain::explain;
pub(crate) use self::handed::HandedJobs;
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
/// A job that cannot be loaded is tried again after this time, which doubles up to `LONGEST_LOAD_DELAY`.
const FIRST_LOAD_DELAY: Duration = Duration::from_secs(1);
const LONGEST_LOAD_DELAY: Duration = Duration::from_secs(60);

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
        let store = self.store.clone();
        let (workload, readers, mut hold) = blocking(move || {
            let plan = submission.spec.into_plan().map_err(refused)?;
            let job = Job::new(plan, submission.inputs.into_iter().collect()).map_err(refused)?;
            let readers = count_readers(&store, &job, &BTreeSet::new()).map_err(refused)?;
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
        let job = PreparedJob { opening, readers, checkpoints: ServedCheckpoints::default() };
        let open_jobs = self.open_jobs.clone();
        self.scheduler.tell_with(move || Event::JobOpened(open_jobs.add(job))).await;
        Ok(views::job_status(record))
    }

    /// Gives the scheduler a job again. The scheduler may be closing the same job, as when a retry meets the
    /// job's end. The job is therefore added to the open jobs on the scheduler's own task.
    async fn reopen(&self, job: PreparedJob, past: JobPast) {
        let id = job.opening.id;
        let open_jobs = self.open_jobs.clone();
        self.scheduler.tell_with(move || Event::JobReopened(open_jobs.add(job), past)).await;
        self.scheduler.catch_up().await;
        self.mender.start_mending(id);
    }

    /// Reads a job from the journal. The caller has yet to say which tasks are to run.
    async fn load(&self, id: JobId) -> Result<PreparedJob> {
        let reading = self.journal.call(move |db| {
            let input_blobs = journal::holds::of_inputs(db, id)?;
            Ok((jobs::load(db, id)?, jobs::find(db, id)?, journal::checkpoints::of_job(db, id)?, input_blobs))
        });
        let (job, record, recorded, input_blobs) = reading.await?;
        let is_serving_already = self.open_jobs.takes_checkpoints(id);
        let service = self.clone();
        blocking(move || {
            let mut saved = BTreeMap::new();
            for (task, checkpoint) in recorded {
                if damage::is_complete(&service.store, &checkpoint.state)? {
                    saved.insert(task, checkpoint);
                }
            }
            let mut checkpoints = ServedCheckpoints::default();
            if !is_serving_already {
                checkpoints = service.checkpoints.serve(id, &job, &saved)?;
            }
            let readers = count_readers(&service.store, &job, &input_blobs)?;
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

    /// Opens the jobs that were unfinished when the node last stopped, and watches over all open jobs' inputs
    /// from now on. A job that cannot be loaded is held, and tried again.
    pub(crate) async fn resume_unfinished(&self) -> Result<()> {
        let watchdog = &self.mender.watchdog;
        watchdog.spawn_loop("watching for damaged blobs", self.mender.clone().keep_watching());
        for JobRecord { id, .. } in self.journal.call(jobs::unfinished).await? {
            if let Err(error) = self.resume(id).await {
                tracing::error!(job = %id, "cannot load a job, and will try again: {error:#}");
                self.open_jobs.note_unloaded(id, format!("{error:#}"));
                watchdog.spawn("loading a job", self.clone().resume_when_possible(id));
            }
        }
        Ok(())
    }

    async fn resume(&self, id: JobId) -> Result<()> {
        let mut job = self.load(id).await?;
        let reading = self.journal.call(move |db| {
            let record = jobs::find(db, id)?;
            Ok((jobs::tasks_left(db, id, record.tasks)?, journal::attempts::of_job(db, id)?, record))
        });
        let (tasks, attempt_counts, record) = reading.await?;
        tracing::info!(job = %id, tasks = tasks.len(), "resuming a job");
        job.opening.tasks = tasks;
        job.opening.failed = record.failed;
        job.opening.resumed = true;
        self.reopen(job, JobPast { attempt_counts, has_successes: record.succeeded > 0, is_retry: false })
            .await;
        self.open_jobs.forget_unloaded(id);
        Ok(())
    }

    async fn resume_when_possible(self, id: JobId) {
        let mut delay = FIRST_LOAD_DELAY;
        loop {
            tokio::time::sleep(delay).await;
            delay = LONGEST_LOAD_DELAY.min(delay * 2);
            let _changing = self.changing.lock().await;
            if !self.open_jobs.is_unloaded(id) {
                return;
            }
            match self.resume(id).await {
                Ok(()) => return,
                Err(error) => self.open_jobs.note_unloaded(id, format!("{error:#}")),
            }
        }
    }

    pub(crate) async fn cancel(&self, id: JobId) -> Result<()> {
        let _changing = self.changing.lock().await;
        self.journal.call(move |db| jobs::cancel(db, id)).await?;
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

/// Counts how many tasks read each blob of a job's inputs. `recorded` has the input blobs that the journal lists
/// for the job. A folder whose listing is lost is taken to have all of them, so that its files are served once
/// the listing is mended. This blocks.
fn count_readers(store: &Store, job: &Job, recorded: &BTreeSet<BlobRef>) -> Result<HashMap<BlobRef, u64>> {
    let mut readers = HashMap::new();
    for (path, tasks) in job.plan().sharing()? {
        let input = &job.inputs()[&path];
        let listed =
            damage::blobs_unless_lost(store, input).with_context(|| format!("cannot read input {path}"))?;
        let blobs =
            listed.unwrap_or_else(|| recorded.iter().copied().chain(input.content().blob()).collect());
        for blob in blobs {
            let count = readers.entry(blob).or_insert(0);
            *count = job.plan().tasks().min(*count + tasks);
        }
    }
    Ok(readers)
}
