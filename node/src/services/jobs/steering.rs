//! Changing a job after its submission. Each change is on disk before the scheduler learns of it.

use anyhow::Result;
use rusqlite::Connection;
use troc_client::internal::api::{Retry, Update};
use troc_model::internal::Limits;
use troc_model::{JobId, RangeSet, TaskNumber};
use troc_scheduler::internal::{Event, Steering};

use super::Jobs;
use super::damage::{self, Search};
use super::loading::{Occasion, controls_of};
use crate::failure::{refuse, refused};
use crate::journal::jobs::{self, JobRecord};
use crate::journal::results;
use crate::journal::steering::{self, Reopened};

/// The tasks in some ranges, each of which is given by its first and last task.
fn chosen_tasks(job: &JobRecord, ranges: &[[TaskNumber; 2]]) -> Result<RangeSet> {
    if ranges.iter().any(|&[first, last]| first == 0 || last < first || last > job.tasks) {
        refuse!("the tasks of job {} are numbered from 1 to {}", job.id, job.tasks);
    }
    Ok(RangeSet::of_ranges(Vec::from_iter(ranges.iter().map(|&[first, last]| first..last + 1))))
}

fn refuse_if_ended(db: &Connection, id: JobId) -> Result<JobRecord> {
    let record = jobs::find(db, id)?;
    if record.has_ended() {
        refuse!(
            "job {id} has ended; `troc retry {id}` runs what has failed or was canceled, and takes new limits"
        );
    }
    Ok(record)
}

impl Jobs {
    async fn steer(&self, id: JobId, steering: Steering) {
        self.scheduler.tell(Event::JobSteered(id, steering)).await;
    }

    /// Writes a change, and gives the scheduler the controls that result. The caller must have locked `changing`.
    pub(super) async fn change_controls(
        &self,
        id: JobId,
        change: impl FnOnce(&Connection) -> Result<()> + Send + 'static,
    ) -> Result<()> {
        let record = self.journal.call(move |db| change(db).and_then(|()| jobs::find(db, id))).await?;
        self.scheduler.catch_up().await;
        if let Some(job) = self.open_jobs.context(id) {
            self.steer(id, Steering::Control(controls_of(&record, &job.header))).await;
        }
        Ok(())
    }

    pub(crate) async fn cancel(&self, id: JobId) -> Result<()> {
        let attempts = self.canceled_logs.fetch(id, None).await;
        let _changing = self.changing.write().await;
        self.journal.call_to_free_disk(move |db| steering::cancel(db, id)).await?;
        self.canceled_logs.keep(id, attempts).await;
        self.open_jobs.forget_unloaded(id);
        self.scheduler.tell(Event::JobCanceled(id)).await;
        // The job must be closed before the next change, or a retry would take it for one that is still open.
        self.scheduler.catch_up().await;
        self.open_jobs.announce_job_end();
        Ok(())
    }

    /// Cancels those of some tasks that are unfinished, and says how many they are.
    pub(crate) async fn cancel_tasks(&self, id: JobId, ranges: &[[TaskNumber; 2]]) -> Result<u64> {
        let chosen = chosen_tasks(&self.record(id).await?, ranges)?;
        let attempts = self.canceled_logs.fetch(id, Some(&chosen)).await;
        let _changing = self.changing.write().await;
        let job = self.open_jobs.context(id);
        let writing = self.journal.call({
            let job = job.clone();
            move |db| {
                let retractions = job.map(|job| job.withdrawals.write_retractions(db, id)).transpose()?;
                Ok((retractions, steering::cancel_tasks(db, id, &chosen)?))
            }
        });
        let (retractions, tasks) = writing.await?;
        let count = tasks.len();
        self.canceled_logs.keep(id, attempts).await;
        if let Some((job, retractions)) = job.zip(retractions) {
            job.on_retractions_written(retractions);
        }
        let open_jobs = self.open_jobs.clone();
        self.scheduler
            .tell_with(move || {
                open_jobs.context(id).inspect(|job| job.withdrawals.cancel(tasks.clone()));
                Event::JobSteered(id, Steering::Cancel(tasks))
            })
            .await;
        self.scheduler.catch_up().await;
        self.open_jobs.announce_results();
        Ok(count)
    }

    /// Runs again the tasks that failed or were canceled, and those whose results are damaged. Gives the job's
    /// record with those tasks queued again, before any of them has a new result, and says how many they are.
    pub(crate) async fn retry(&self, id: JobId, retry: Retry) -> Result<(JobRecord, u64)> {
        retry.limits.check().map_err(refused)?;
        let record = self.record(id).await?;
        let chosen =
            if retry.tasks.is_empty() { record.all_tasks() } else { chosen_tasks(&record, &retry.tasks)? };
        // Hashing all results may take long, so it is done only if the job has no failed or canceled task.
        let has_others = record.failed + record.canceled_tasks > 0 || record.is_canceled;
        let search = if has_others { Search::Known } else { Search::Thorough };
        let mut damaged = damage::tasks_with_damaged_files(&self.journal, &self.store, id, search).await?;
        // A job whose description cannot be read stays as it is.
        self.read_header(id).await?;

        let _changing = self.changing.write().await;
        if self.open_jobs.is_unloaded(id) {
            self.load(id, Occasion::Restart).await?;
        }
        self.steer(id, Steering::KeepOpen(true)).await;
        let (is_open, next_serial) = self
            .scheduler
            .ask(move |scheduler| (scheduler.progress(id).is_some(), scheduler.next_serial()))
            .await;
        let reopening = self.journal.call(move |db| {
            damaged.extend(results::damaged(db, id)?);
            steering::reopen(db, id, &chosen, damaged, retry.limits, next_serial)
        });
        let outcome = match reopening.await {
            Ok(reopened) => self.run_again(reopened, retry.limits, is_open).await,
            Err(error) => Err(error),
        };
        self.steer(id, Steering::KeepOpen(false)).await;
        outcome
    }

    async fn run_again(
        &self,
        Reopened { tasks, released, job }: Reopened,
        change: Limits,
        is_open: bool,
    ) -> Result<(JobRecord, u64)> {
        self.store.release(released);
        let (id, count) = (job.id, tasks.len());
        if tasks.is_empty() {
            return Ok((job, 0));
        }
        if is_open && !change.is_empty() {
            self.steer(id, Steering::Amend(tasks.clone(), change)).await;
        }
        let occasion = if is_open { Occasion::RetryWhileOpen(tasks) } else { Occasion::Retry };
        if let Err(error) = self.load(id, occasion).await {
            // The scheduler must not end the job without these tasks.
            self.scheduler.tell(Event::JobCanceled(id)).await;
            self.load_later(id, &error);
            return Err(error);
        }
        Ok((job, count))
    }

    pub(crate) async fn update(
        &self,
        id: JobId,
        Update { limits, priority, max_running }: Update,
    ) -> Result<()> {
        limits.check().map_err(refused)?;
        if max_running == Some(0) {
            refuse!("--max-running must be at least 1; `troc hold` starts no further tasks");
        }
        let _changing = self.changing.write().await;
        let tasks = self.record(id).await?.all_tasks();
        let to_amend = tasks.clone();
        self.change_controls(id, move |db| {
            refuse_if_ended(db, id)?;
            steering::set_priority_and_max_running(db, id, priority, max_running)?;
            steering::amend(db, id, &to_amend, limits)
        })
        .await?;
        if !limits.is_empty() {
            self.steer(id, Steering::Amend(tasks, limits)).await;
        }
        Ok(())
    }

    pub(crate) async fn set_held(&self, id: JobId, is_held: bool) -> Result<()> {
        let _changing = self.changing.write().await;
        self.change_controls(id, move |db| {
            if is_held {
                refuse_if_ended(db, id)?;
            }
            steering::set_held(db, id, is_held)
        })
        .await
    }

    /// Lets a job end with the tasks that it has.
    pub(crate) async fn close(&self, id: JobId) -> Result<()> {
        let _changing = self.changing.write().await;
        self.change_controls(id, move |db| steering::close(db, id)).await
    }
}
