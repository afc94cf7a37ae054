//! Where each step of a job stands, and what its tasks have used.

use anyhow::Result;
use troc_client::internal::api::{Counts, StepStatus};
use troc_model::{JobId, RangeSet};

use super::queries::JobQueries;
use super::views;
use crate::journal::batches::{self, BatchPlace, StepLinks};
use crate::journal::task_sets::{self, LeftOut};
use crate::journal::{jobs, usage};

impl JobQueries {
    /// A job that is no pipeline has one step, without a name.
    pub(crate) async fn steps(&self, id: JobId) -> Result<Vec<StepStatus>> {
        let asking =
            self.scheduler.ask(move |scheduler| (scheduler.running(id), scheduler.skipped_tasks(id)));
        let (runs, skipped) = asking.await;
        let running: RangeSet = runs.iter().map(|(run, ..)| run.task).collect();
        let reading = self.journal.call(move |db| {
            let (job, usage) = (jobs::find(db, id)?, usage::of_job(db, id)?);
            let canceled = LeftOut::Canceled.all(db, id)?;
            let status = |(BatchPlace { first, tasks: total }, StepLinks { name, waits_for })| {
                let count_of = |set: &RangeSet| {
                    set.within(first..first + total).map(|range| range.end - range.start).sum::<u64>()
                };
                let (ended, failed) = task_sets::count_results(db, id, first..first + total)?;
                let mut tasks = Counts {
                    succeeded: ended - failed,
                    failed,
                    canceled: count_of(&canceled),
                    ..Counts::default()
                };
                let left = total - ended - tasks.canceled;
                if job.is_canceled {
                    tasks.canceled += left;
                } else {
                    tasks.skipped = if job.has_ended() { left } else { count_of(&skipped).min(left) };
                    tasks.running = count_of(&running).min(left - tasks.skipped);
                    tasks.queued = left - tasks.skipped - tasks.running;
                }
                Ok(StepStatus {
                    name: Some(name),
                    first_task: first,
                    total,
                    tasks,
                    waits_for,
                    usage: usage.get(&first).map(views::usage_summary),
                })
            };
            let steps = batches::steps(db, id)?.into_iter().map(status).collect::<Result<Vec<_>>>()?;
            Ok((steps, usage.get(&1).map(views::usage_summary), job))
        });
        let (steps, usage, record) = reading.await?;
        if !steps.is_empty() {
            return Ok(steps);
        }
        let job = self.status_of(record).await;
        Ok(vec![StepStatus {
            name: None,
            first_task: 1,
            total: job.total,
            tasks: job.tasks,
            waits_for: Vec::new(),
            usage,
        }])
    }
}
