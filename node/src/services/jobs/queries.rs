//! Answering questions about this node's jobs and their tasks. Nothing here changes a job.

use std::collections::BTreeSet;
use std::io::{self, Read};
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, timeout_at};
use troc_cache::Store;
use troc_cache::internal::is_lost_blob;
use troc_client::internal::api::{
    Age, JobStatus, JobsQuery, Limit, Log, LogQuery, Order, ResultsPage, ResultsQuery, RunningTask, State,
    TaskStatus, Timeline, TimelineQuery,
};
use troc_model::internal::Description;
use troc_model::{BlobRef, Content, Digest, JobId, NodeId, Plan, TaskNumber};
use troc_scheduler::internal::{Progress, RunId};

use super::damage::{self, Search};
use super::open_jobs::OpenJobs;
use super::views;
use crate::blocking::blocking;
use crate::failure::unknown;
use crate::journal::jobs::JobRecord;
use crate::journal::results::{ResultRecord, SortKey};
use crate::journal::{Journal, holds, jobs, now_ms, results};
use crate::services::live_logs::{LiveLogs, LogKind, LogRequest};
use crate::services::scheduler_handle::SchedulerHandle;
use crate::services::swarm::Swarm;

/// How long an answer is delayed for a client that waits for news. The client then shows the progress,
/// and asks again.
const MAX_WAIT: Duration = Duration::from_millis(250);
const DEFAULT_PAGE_SIZE: u32 = 1000;
const MAX_RESULTS_PER_PAGE: u32 = 256;

#[derive(Clone)]
pub(crate) struct JobQueries {
    pub(crate) open_jobs: OpenJobs,
    pub(crate) journal: Journal,
    pub(crate) store: Store,
    pub(crate) live_logs: LiveLogs,
    pub(crate) swarm: Swarm,
    pub(crate) scheduler: SchedulerHandle,
}

/// A run that has a slot.
struct ActiveRun {
    id: RunId,
    supplier: NodeId,
    elapsed: Option<Duration>,
}

impl JobQueries {
    /// Finds one of this node's own jobs by its id, its name or `last`. A `user` leaves out everyone else's.
    pub(crate) async fn resolve(&self, job: String, user: Option<String>) -> Result<JobId> {
        self.journal.call(move |db| jobs::resolve(db, &job, user.as_deref())).await
    }

    /// A `user` leaves out everyone else's jobs.
    pub(crate) async fn list(&self, user: Option<String>, query: JobsQuery) -> Result<Vec<JobStatus>> {
        let selection = jobs::Selection {
            user,
            newest_first: query.order == Age::Newest,
            after: query.after,
            limit: Limit::or(query.limit, DEFAULT_PAGE_SIZE),
        };
        let records = self.journal.call(move |db| jobs::list(db, &selection)).await?;
        Ok(self.statuses_of(records).await)
    }

    pub(crate) async fn unfinished(&self) -> Result<Vec<JobStatus>> {
        let records = self.journal.call(jobs::unfinished).await?;
        Ok(self.statuses_of(records).await)
    }

    pub(crate) async fn status(&self, id: JobId) -> Result<JobStatus> {
        let record = self.journal.call(move |db| jobs::find(db, id)).await?;
        Ok(self.status_of(record).await)
    }

    /// Gives a job's status once the job has ended, or after a moment.
    pub(crate) async fn wait_for_status(&self, id: JobId) -> Result<JobStatus> {
        let job_end = self.open_jobs.next_job_end();
        let record = self.journal.call(move |db| jobs::find(db, id)).await?;
        if record.has_ended() {
            return Ok(self.status_of(record).await);
        }
        _ = tokio::time::timeout(MAX_WAIT, job_end).await;
        self.status(id).await
    }

    pub(crate) async fn status_of(&self, record: JobRecord) -> JobStatus {
        let id = record.id;
        // A job that has ended has no task that runs or waits.
        let progress = if record.has_ended() {
            None
        } else {
            self.scheduler.ask(move |scheduler| scheduler.progress(id)).await
        };
        self.combine(record, progress)
    }

    /// The input blobs of one user's jobs, or of all jobs.
    pub(crate) async fn input_blobs(&self, user: Option<String>) -> Result<BTreeSet<BlobRef>> {
        self.journal.call(move |db| holds::of_inputs_by(db, user)).await
    }

    async fn statuses_of(&self, records: Vec<JobRecord>) -> Vec<JobStatus> {
        let ids: Vec<JobId> = records.iter().map(|record| record.id).collect();
        let progress: Vec<Option<Progress>> = self
            .scheduler
            .ask(move |scheduler| ids.into_iter().map(|id| scheduler.progress(id)).collect())
            .await;
        records.into_iter().zip(progress).map(|(record, progress)| self.combine(record, progress)).collect()
    }

    /// Adds to a job's record what only the scheduler knows.
    fn combine(&self, record: JobRecord, progress: Option<Progress>) -> JobStatus {
        let mut job = views::job_status(record);
        job.left_out = self.open_jobs.left_out(job.id);
        job.held = self.open_jobs.why_held(job.id);
        if let Some(progress) = progress {
            job.tasks.running = progress.running.min(job.tasks.queued);
            job.tasks.queued -= job.tasks.running;
            job.nodes_setting_up = progress.nodes_setting_up;
            job.lacks_nodes = job.tasks.queued > 0 && !progress.has_supplier;
            if progress.awaits_disk {
                job.held.get_or_insert(format!(
                    "its results wait for room on its owner's disk; see `troc explain {}`",
                    job.id
                ));
            }
            if job.tasks.running > 0 {
                job.state = State::Running;
            }
        }
        job
    }

    pub(crate) async fn description(&self, id: JobId) -> Result<Description> {
        self.journal.call(move |db| jobs::description(db, id)).await
    }

    pub(crate) async fn plan(&self, id: JobId) -> Result<Plan> {
        let description = self.description(id).await?;
        blocking(|| Ok(description.into_plan()?)).await
    }

    /// Reads a blob of a job's inputs, results or checkpoints, and gives its size.
    pub(crate) async fn blob(&self, id: JobId, digest: Digest) -> Result<(Box<dyn Read + Send>, u64)> {
        let found = self.journal.call(move |db| holds::find(db, id, digest)).await?;
        let (blob, task) = found.ok_or_else(|| unknown(format!("job {id} has no blob {digest}")))?;
        match (self.read_unless_lost(Content::Blob(blob), 0).await?, task) {
            (Some(reader), _) => Ok((reader, blob.size)),
            (None, Some(task)) => Err(damage::damaged_result(id, task)),
            (None, None) => Err(damage::damaged_input(blob)),
        }
    }

    async fn read_unless_lost(&self, content: Content, offset: u64) -> Result<Option<Box<dyn Read + Send>>> {
        let store = self.store.clone();
        blocking(move || match store.read(&content, offset) {
            Err(error) if is_lost_blob(&error) => Ok(None),
            reader => Ok(Some(reader?)),
        })
        .await
    }

    /// Fails if any log or output of a job is damaged.
    pub(crate) async fn check_results(&self, id: JobId) -> Result<()> {
        let damaged =
            damage::tasks_with_damaged_files(&self.journal, &self.store, id, Search::Thorough).await?;
        damaged.first().map_or(Ok(()), |&task| Err(damage::damaged_result(id, task)))
    }

    pub(crate) async fn results(&self, id: JobId, query: ResultsQuery) -> Result<ResultsPage> {
        let selection = results::Selection {
            order: if query.order == Order::Task { SortKey::Task } else { SortKey::Seq },
            after: query.after,
            limit: Limit::or(query.limit, MAX_RESULTS_PER_PAGE).min(MAX_RESULTS_PER_PAGE as usize),
            only_failed: query.failed,
            stop_at_gap: query.wait,
        };
        let deadline = Instant::now() + MAX_WAIT;
        let page = loop {
            let new_results = self.open_jobs.next_results();
            let page = self.journal.call(move |db| results::page(db, id, selection)).await?;
            let should_wait = query.wait && page.results.is_empty() && !page.job.has_ended();
            // The results of other jobs end the wait too, and may do so again and again.
            if !should_wait || timeout_at(deadline, new_results).await.is_err() || Instant::now() > deadline {
                break page;
            }
        };
        Ok(ResultsPage {
            job: self.status_of(page.job).await,
            more: page.results.len() == selection.limit,
            results: page.results.into_iter().map(views::task_result).collect(),
        })
    }

    async fn active_runs(&self, id: JobId) -> Vec<ActiveRun> {
        let runs = self.scheduler.ask(move |scheduler| scheduler.running(id)).await;
        runs.into_iter().map(|(id, supplier, elapsed)| ActiveRun { id, supplier, elapsed }).collect()
    }

    async fn job_and_result(&self, id: JobId, task: TaskNumber) -> Result<(JobRecord, Option<ResultRecord>)> {
        let (job, result) =
            self.journal.call(move |db| Ok((jobs::find(db, id)?, results::find(db, id, task)?))).await?;
        if !(1..=job.tasks).contains(&task) {
            return Err(unknown(format!("the tasks of job {id} are numbered from 1 to {}", job.tasks)));
        }
        Ok((job, result))
    }

    pub(crate) async fn task(&self, id: JobId, plan: &Plan, task: TaskNumber) -> Result<TaskStatus> {
        // The runs are read first, so that a task which ends meanwhile does not seem to be queued.
        let is_running = self.active_runs(id).await.iter().any(|run| run.id.task == task);
        let (job, result) = self.job_and_result(id, task).await?;
        let state = match &result {
            Some(result) => views::ended_state(result.run.report.outcome.is_success()),
            None if plan.skipped().contains(task) => State::Skipped,
            None if job.has_ended() => State::Canceled,
            None if is_running => State::Running,
            None => State::Queued,
        };
        let result = result.map(views::task_result);
        Ok(TaskStatus { task, state, values: plan.values(task), command: plan.argv(task), result })
    }

    pub(crate) async fn timeline(&self, id: JobId, query: TimelineQuery) -> Result<Timeline> {
        let runs = self.active_runs(id).await;
        let now_ms = now_ms() as u64;
        let limit = Limit::or(query.limit, DEFAULT_PAGE_SIZE);
        // Reading one more than the limit shows whether there are more.
        let mut timings =
            self.journal.call(move |db| results::timings(db, id, query.after, limit + 1)).await?;
        let more = timings.len() > limit;
        timings.truncate(limit);
        timings.sort_by_key(|timing| timing.seq);
        let running = runs.into_iter().take(Limit::MOST as usize).map(|run| RunningTask {
            task: run.id.task,
            attempt: run.id.attempt,
            node: self.swarm.name_of(run.supplier),
            node_id: run.supplier,
            started_ms: now_ms.saturating_sub(run.elapsed.unwrap_or_default().as_millis() as u64),
        });
        let ended = timings.into_iter().map(views::ended_task).collect();
        Ok(Timeline { now_ms, ended, running: running.collect(), more })
    }

    /// Reads a task's log from its result, or from its supplier while the task runs.
    pub(crate) async fn log(
        &self,
        id: JobId,
        task: TaskNumber,
        log: Log,
        query: LogQuery,
    ) -> Result<Box<dyn Read + Send>> {
        let is_meant = |attempt| query.attempt.is_none_or(|meant| meant == attempt);
        let limit = query.limit.unwrap_or(u64::MAX);
        let runs = self.active_runs(id).await;
        let run = runs.into_iter().find(|run| run.id.task == task && is_meant(run.id.attempt));
        let (_, result) = self.job_and_result(id, task).await?;
        match (result, run) {
            (Some(result), _) if is_meant(result.run.attempt) => {
                let report = result.run.report;
                let content = if log == Log::Stdout { report.stdout } else { report.stderr };
                let reader = self.read_unless_lost(content, query.offset).await?;
                Ok(Box::new(reader.ok_or_else(|| damage::damaged_result(id, task))?.take(limit)))
            }
            (None, Some(run)) => {
                let log = if log == Log::Stdout { LogKind::Stdout } else { LogKind::Stderr };
                let request = LogRequest { run: run.id, log, offset: query.offset, limit };
                Ok(Box::new(io::Cursor::new(self.live_logs.fetch(run.supplier, request).await?)))
            }
            _ => Ok(Box::new(io::empty())),
        }
    }
}
