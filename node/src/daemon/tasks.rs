//! Answering for single tasks: where they stand, when they ran, and what they printed.

use std::io::{self, Read};
use std::sync::Arc;

use anyhow::Result;
use troc_model::{JobId, Plan, TaskNumber};

use super::{Node, blocking};
use crate::api::{
    JobStatus, Limit, Log, LogQuery, RunningTask, State, TaskResult, TaskStatus, Timeline, TimelineQuery,
};
use crate::failure::unknown;
use crate::journal::{jobs, now_ms, results};

impl Node {
    pub(crate) async fn plan(&self, id: JobId) -> Result<Plan> {
        let spec = self.journal.call(move |db| jobs::spec(db, id)).await?;
        blocking(|| Ok(Plan::new(spec)?)).await
    }

    async fn result(&self, id: JobId, task: TaskNumber) -> Result<(JobStatus, Option<TaskResult>)> {
        let (job, result) =
            self.journal.call(move |db| Ok((jobs::find(db, id)?, results::find(db, id, task)?))).await?;
        match (1..=job.total).contains(&task) {
            true => Ok((job, result)),
            false => Err(unknown(format!("the tasks of job {id} are numbered from 1 to {}", job.total))),
        }
    }

    pub(crate) async fn task(&self, id: JobId, plan: &Plan, task: TaskNumber) -> Result<TaskStatus> {
        let is_running = self.engine.lock().scheduler.running(id).iter().any(|(run, ..)| run.task == task);
        let (job, result) = self.result(id, task).await?;
        let state = match &result {
            Some(result) => State::of(&result.report),
            None if plan.skipped().contains(task) => State::Skipped,
            None if job.state.has_ended() => State::Canceled,
            None if is_running => State::Running,
            None => State::Queued,
        };
        Ok(TaskStatus { task, state, values: plan.values(task), command: plan.argv(task), result })
    }

    pub(crate) async fn timeline(
        &self,
        id: JobId,
        TimelineQuery { after, limit }: TimelineQuery,
    ) -> Result<Timeline> {
        let (runs, now_ms) = (self.engine.lock().scheduler.running(id), now_ms() as u64);
        let limit = Limit::or(limit, 1000);
        let mut ended = self.journal.call(move |db| results::ended(db, id, after, limit)).await?;
        let more = ended.len() > limit;
        ended.truncate(limit);
        ended.sort_by_key(|task| task.seq);
        let running = runs.into_iter().take(Limit::MOST as usize).map(|(run, node_id, time)| RunningTask {
            task: run.task,
            attempt: run.attempt,
            node: self.names(node_id).0,
            node_id,
            started_ms: now_ms.saturating_sub(time.unwrap_or_default().as_millis() as u64),
        });
        Ok(Timeline { now_ms, ended, running: running.collect(), more })
    }

    pub(crate) async fn log(
        self: &Arc<Self>,
        id: JobId,
        task: TaskNumber,
        log: Log,
        query: LogQuery,
    ) -> Result<Box<dyn Read + Send>> {
        let is_meant = |attempt| query.attempt.is_none_or(|meant| meant == attempt);
        let runs = self.engine.lock().scheduler.running(id);
        let run = runs.into_iter().find(|(run, ..)| run.task == task && is_meant(run.attempt));
        Ok(match (self.result(id, task).await?.1, run) {
            (Some(TaskResult { attempt, report, .. }), _) if is_meant(attempt) => {
                let content = if log == Log::Stdout { &report.stdout } else { &report.stderr };
                Box::new(self.store.read(content, query.offset)?.take(query.limit.unwrap_or(u64::MAX)))
            }
            (None, Some((run, supplier, _))) => {
                Box::new(io::Cursor::new(self.live_log((run, supplier), log, query).await?))
            }
            _ => Box::new(io::empty()),
        })
    }
}
