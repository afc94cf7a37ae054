//! Answering questions about single tasks: their states, their attempts, their logs, and when they ran.

use std::collections::{BTreeMap, BTreeSet};
use std::io::{self, Read};
use std::time::Duration;

use anyhow::Result;
use rusqlite::Connection;
use troc_client::internal::api::{
    Attempt, AttemptsQuery, Limit, Log, LogQuery, RunningTask, State, TaskStatus, TasksQuery, Timeline,
    TimelineQuery,
};
use troc_model::internal::JobPlan;
use troc_model::{JobId, NodeId, RangeSet, TaskNumber};
use troc_scheduler::internal::RunId;

use super::queries::{DEFAULT_PAGE_SIZE, JobQueries};
use super::{damage, views};
use crate::failure::unknown;
use crate::journal::jobs::JobRecord;
use crate::journal::results::{ResultRecord, Selection, SortKey};
use crate::journal::task_sets::{self, LeftOut};
use crate::journal::{jobs, now_ms, past_attempts, results};
use crate::services::live_logs::{LogKind, LogRequest};

pub(super) const TASKS_PER_PAGE: usize = 256;

/// A run that has a slot.
struct ActiveRun {
    id: RunId,
    supplier: NodeId,
    elapsed: Option<Duration>,
}

pub(super) fn check_task_number(job: &JobRecord, task: TaskNumber) -> Result<()> {
    if !(1..=job.tasks).contains(&task) {
        return Err(unknown(format!("the tasks of job {} are numbered from 1 to {}", job.id, job.tasks)));
    }
    Ok(())
}

/// The state of a task that has no result, unless it may yet get one.
pub(super) fn state_without_result(
    db: &Connection,
    job: &JobRecord,
    task: TaskNumber,
) -> Result<Option<State>> {
    Ok(if LeftOut::Skipped.until(db, job.id, task)?.is_some() {
        Some(State::Skipped)
    } else if job.is_canceled || LeftOut::Canceled.until(db, job.id, task)?.is_some() {
        Some(State::Canceled)
    } else {
        job.has_ended().then_some(State::Skipped)
    })
}

impl JobQueries {
    async fn active_runs(&self, id: JobId) -> Vec<ActiveRun> {
        let runs = self.scheduler.ask(move |scheduler| scheduler.running(id)).await;
        runs.into_iter().map(|(id, supplier, elapsed)| ActiveRun { id, supplier, elapsed }).collect()
    }

    async fn job_and_result(&self, id: JobId, task: TaskNumber) -> Result<(JobRecord, Option<ResultRecord>)> {
        let (job, result) =
            self.journal.call(move |db| Ok((jobs::find(db, id)?, results::find(db, id, task)?))).await?;
        check_task_number(&job, task)?;
        Ok((job, result))
    }

    pub(crate) async fn task(&self, id: JobId, plan: &JobPlan, task: TaskNumber) -> Result<TaskStatus> {
        let mut found = self.statuses(id, plan, vec![task]).await?;
        found
            .pop()
            .ok_or_else(|| unknown(format!("the tasks of job {id} are numbered from 1 to {}", plan.tasks())))
    }

    pub(crate) async fn tasks(
        &self,
        id: JobId,
        plan: &JobPlan,
        query: TasksQuery,
    ) -> Result<Vec<TaskStatus>> {
        let TasksQuery { after, running, failed } = query;
        let mut tasks = BTreeSet::new();
        if running {
            tasks.extend(
                self.active_runs(id).await.iter().map(|run| run.id.task).filter(|&task| task > after),
            );
        }
        if failed {
            let failures = Selection {
                order: SortKey::Task,
                after,
                limit: TASKS_PER_PAGE,
                only_failed: true,
                stop_at_gap: false,
            };
            let page = self.journal.call(move |db| results::page(db, id, failures)).await?;
            tasks.extend(page.results.iter().map(|result| result.run.task));
        }
        if !running && !failed {
            tasks.extend((after.saturating_add(1)..=plan.tasks()).take(TASKS_PER_PAGE));
        }
        self.statuses(id, plan, tasks.into_iter().take(TASKS_PER_PAGE).collect()).await
    }

    /// Leaves out the tasks that the plan does not have.
    pub(super) async fn statuses(
        &self,
        id: JobId,
        plan: &JobPlan,
        mut tasks: Vec<TaskNumber>,
    ) -> Result<Vec<TaskStatus>> {
        tasks.retain(|task| (1..=plan.tasks()).contains(task));
        // The runs are read first, so that a task which ends meanwhile does not seem to be queued.
        let mut runs =
            BTreeMap::from_iter(self.active_runs(id).await.into_iter().map(|run| (run.id.task, run)));
        let skipped = self.scheduler.ask(move |scheduler| scheduler.skipped_tasks(id)).await;
        let reading = self.journal.call(move |db| {
            let job = jobs::find(db, id)?;
            let read = |task| Ok((task, results::find(db, id, task)?, state_without_result(db, &job, task)?));
            tasks.into_iter().map(read).collect::<Result<Vec<_>>>()
        });
        let now_ms = now_ms() as u64;
        let status = |(task, result, final_state): (TaskNumber, Option<ResultRecord>, Option<State>)| {
            let running = runs.remove(&task).filter(|_| result.is_none() && final_state.is_none());
            let state = match (&result, final_state) {
                (Some(result), _) => views::ended_state(result.run.report.outcome.is_success()),
                (None, Some(state)) => state,
                _ if running.is_some() => State::Running,
                _ if skipped.contains(task) => State::Skipped,
                _ => State::Queued,
            };
            let (batch, place) = plan.locate(task);
            TaskStatus {
                task,
                state,
                values: batch.values(place),
                command: batch.argv(place),
                result: result.map(views::task_result),
                step: plan.step_of(task).map(String::from),
                running: running.map(|run| self.running_task(&run, now_ms)),
            }
        };
        Ok(reading.await?.into_iter().map(status).collect())
    }

    /// The tasks that were canceled, one by one or with their job.
    pub(crate) async fn canceled_tasks(&self, id: JobId) -> Result<RangeSet> {
        self.journal
            .call(move |db| {
                let job = jobs::find(db, id)?;
                let mut canceled = LeftOut::Canceled.all(db, id)?;
                if job.is_canceled {
                    canceled.insert_all(&task_sets::unfinished(db, id, &job.all_tasks())?);
                }
                Ok(canceled)
            })
            .await
    }

    pub(crate) async fn attempts(&self, id: JobId, query: AttemptsQuery) -> Result<Vec<Attempt>> {
        let page = self.journal.call(move |db| past_attempts::page(db, id, query.after, query.task)).await?;
        Ok(page.into_iter().map(views::attempt).collect())
    }

    fn running_task(&self, run: &ActiveRun, now_ms: u64) -> RunningTask {
        RunningTask {
            task: run.id.task,
            attempt: run.id.attempt,
            node: self.swarm.name_of(run.supplier),
            node_id: run.supplier,
            started_ms: now_ms.saturating_sub(run.elapsed.unwrap_or_default().as_millis() as u64),
        }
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
        let running = runs.iter().take(Limit::MOST as usize).map(|run| self.running_task(run, now_ms));
        let ended = timings.into_iter().map(views::ended_task).collect();
        Ok(Timeline { now_ms, ended, running: running.collect(), more })
    }

    /// Reads a task's log from its result, from its supplier while the task runs, or as it was when the task was
    /// canceled.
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
            _ => {
                let kept =
                    self.journal.call(move |db| past_attempts::log(db, id, task, log == Log::Stdout)).await?;
                let mut log =
                    io::Cursor::new(kept.filter(|(attempt, _)| is_meant(*attempt)).unwrap_or_default().1);
                log.set_position(query.offset);
                Ok(Box::new(log.take(limit)))
            }
        }
    }
}
