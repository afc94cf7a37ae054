//! The routes that show a job's tasks and change the job.

use troc_model::internal::JobPlan;
use troc_model::{JobId, RangeSet, TaskNumber};

use super::jobs::job_path;
use super::of_newer_node;
use crate::internal::api::{
    Attempt, AttemptsQuery, ChangedTasks, ChosenTasks, JobStatus, Retry, TaskSetup, TaskStatus, TasksQuery,
    Update,
};
use crate::internal::client::query_string;
use crate::internal::{Client, Error, Result};

impl Client {
    /// Gets one page of a job's tasks.
    pub fn tasks(&self, job: JobId, query: TasksQuery) -> Result<Vec<TaskStatus>> {
        of_newer_node(self.get(&format!("{}/tasks{}", job_path(job), query_string(&query)?)))
    }

    /// Lists the runs of a job, or of one task, that gave no result. A node of the first release lists none.
    pub fn attempts(&self, job: JobId, task: Option<TaskNumber>) -> Result<Vec<Attempt>> {
        let mut all: Vec<Attempt> = Vec::new();
        loop {
            let query = AttemptsQuery { after: all.last().map_or(0, |last| last.seq), task };
            match self.get::<Vec<Attempt>>(&format!("{}/attempts{}", job_path(job), query_string(&query)?)) {
                Ok(page) if !page.is_empty() => all.extend(page),
                Ok(_) | Err(Error::NotFound(_)) => return Ok(all),
                Err(error) => return Err(error),
            }
        }
    }

    /// Gets all that a task's sandbox is made of.
    pub fn task_setup(&self, job: JobId, task: TaskNumber) -> Result<TaskSetup> {
        of_newer_node(self.get(&format!("{}/tasks/{task}/setup", job_path(job))))
    }

    /// Stops some of a job's tasks.
    pub fn cancel_tasks(&self, job: JobId, chosen: &ChosenTasks) -> Result<ChangedTasks> {
        of_newer_node(self.post(&format!("{}/cancel-tasks", job_path(job)), chosen))
    }

    /// A set that has the canceled tasks of an ended job, and none of the skipped ones.
    pub fn canceled_tasks(&self, job: &JobStatus, plan: &JobPlan) -> Result<RangeSet> {
        if let Some(plain) = plan.as_plain() {
            return Ok(if job.tasks.canceled > 0 {
                plain.skipped().gaps(1..job.total + 1)
            } else {
                RangeSet::default()
            });
        }
        let canceled: ChosenTasks = self.get(&format!("{}/canceled", job_path(job.id)))?;
        Ok(RangeSet::of_ranges(Vec::from_iter(canceled.tasks.iter().map(|&[first, last]| first..last + 1))))
    }

    /// Runs again some of the tasks that failed or were canceled, perhaps with other limits.
    pub fn retry_tasks(&self, job: JobId, retry: &Retry) -> Result<ChangedTasks> {
        of_newer_node(self.post(&format!("{}/retry-tasks", job_path(job)), retry))
    }

    /// Changes a job that has not ended.
    pub fn update(&self, job: JobId, update: &Update) -> Result<JobStatus> {
        of_newer_node(self.post(&format!("{}/update", job_path(job)), update))
    }

    /// Keeps a job's tasks from starting, or lets them start again.
    pub fn set_held(&self, job: JobId, is_held: bool) -> Result<JobStatus> {
        of_newer_node(
            self.post(&format!("{}/{}", job_path(job), if is_held { "hold" } else { "release" }), &()),
        )
    }
}
