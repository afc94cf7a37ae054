//! Opening a job from the journal, after a start of the node or for a retry.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use troc_cache::Store;
use troc_model::{BlobRef, Job, JobId, RangeSet};
use troc_scheduler::internal::{Event, JobPast, Opening, Workload};

use super::mending::Wanted;
use super::open_jobs::PreparedJob;
use super::served_checkpoints::ServedCheckpoints;
use super::{Jobs, damage, program};
use crate::blocking::blocking;
use crate::journal::jobs::JobRecord;
use crate::journal::{self, jobs};

/// A job that cannot be loaded is tried again after this time, which doubles up to `LONGEST_LOAD_DELAY`.
const FIRST_LOAD_DELAY: Duration = Duration::from_secs(1);
const LONGEST_LOAD_DELAY: Duration = Duration::from_secs(60);

impl Jobs {
    /// Gives the scheduler a job again. The scheduler may be closing the same job, as when a retry meets the
    /// job's end. The job is therefore added to the open jobs on the scheduler's own task.
    pub(super) async fn reopen(&self, job: PreparedJob, past: JobPast) {
        let id = job.opening.id;
        let past = JobPast { is_program_here: job.is_program_here, ..past };
        let open_jobs = self.open_jobs.clone();
        self.scheduler.tell_with(move || Event::JobOpenedWith(open_jobs.add(job), past)).await;
        self.scheduler.catch_up().await;
        self.mender.start_mending(id, Wanted::AllMissing);
    }

    /// Reads a job from the journal. The caller has yet to say which tasks are to run.
    pub(super) async fn load(&self, id: JobId) -> Result<PreparedJob> {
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
                checkpoints = service.checkpoints.serve(id, &job, &input_blobs, &saved)?;
            }
            let readers = count_readers(&service.store, &job, &input_blobs)?;
            let is_program_here = program::is_here(&job);
            let opening = Opening {
                is_from_here: record.submitter.is_from_here,
                age: record.age(),
                checkpoints: saved,
                ..Opening::new(id, Arc::new(Workload::new(job)), RangeSet::default())
            };
            Ok(PreparedJob { opening, readers, checkpoints, is_program_here })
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

    pub(super) async fn resume(&self, id: JobId) -> Result<()> {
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
        self.reopen(
            job,
            JobPast { attempt_counts, has_successes: record.succeeded > 0, ..JobPast::default() },
        )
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
}

/// Counts how many tasks read each blob of a job's inputs. `input_blobs` stands in for a folder whose listing is
/// lost. This blocks.
pub(super) fn count_readers(
    store: &Store,
    job: &Job,
    input_blobs: &BTreeSet<BlobRef>,
) -> Result<HashMap<BlobRef, u64>> {
    let mut readers = HashMap::new();
    for (path, tasks) in job.plan().sharing()? {
        let blobs = damage::blobs_to_serve(store, &job.inputs()[&path], input_blobs);
        for blob in blobs.with_context(|| format!("cannot read input {path}"))? {
            let count = readers.entry(blob).or_insert(0);
            *count = job.plan().tasks().min(*count + tasks);
        }
    }
    Ok(readers)
}
