//! The routes for jobs and their tasks. Each `job` parameter takes a job's id, its name, or `last`.

use std::fmt::Display;
use std::io::Write;

use troc_model::{Digest, Input, NodeId, TaskNumber, Text};

use super::all_pages;
use crate::internal::api::{
    Age, ExplainQuery, Explained, JobStatus, JobsQuery, Limit, Log, LogQuery, Owner, ResultsPage,
    ResultsQuery, SiteJob, StatusQuery, Submission, TaskStatus, Timeline, TimelineQuery,
};
use crate::internal::client::{query_string, url_encode};
use crate::internal::{Client, Result};

pub(super) fn job_path(job: impl Display) -> String {
    format!("/v1/jobs/{}", url_encode(job))
}

impl Client {
    /// Submits a job whose inputs are uploaded already. An interrupt does not end this request, so that the
    /// caller always learns the id of a job that exists.
    pub fn create_job(&self, submission: &Submission) -> Result<JobStatus> {
        self.post_uninterrupted("/v1/jobs", submission)
    }

    /// Finds the node of this site that has this name or id. Gives `None` if that is the client's own node.
    pub fn find_owner(&self, name: &str) -> Result<Option<Owner>> {
        self.get(&format!("/v1/owners/{}", url_encode(name)))
    }

    /// Passes this client's uploads on to another node of the site.
    pub fn send_uploads_to(&self, owner: NodeId) -> Result<()> {
        self.post(&format!("/v1/owners/{owner}/blobs"), &())
    }

    /// Like [`create_job`](Self::create_job), but another node of the site becomes the job's owner.
    pub fn create_job_at(&self, owner: NodeId, submission: &Submission) -> Result<JobStatus> {
        self.post_uninterrupted(&format!("/v1/owners/{owner}/jobs"), submission)
    }

    /// Lists one page of the node's jobs.
    pub fn jobs(&self, query: JobsQuery) -> Result<Vec<JobStatus>> {
        self.get(&format!("/v1/jobs{}", query_string(&query)?))
    }

    /// Lists all of the node's jobs, the oldest first.
    pub fn all_jobs(&self) -> Result<Vec<JobStatus>> {
        all_pages(|last: Option<&JobStatus>| {
            self.jobs(JobsQuery {
                order: Age::Oldest,
                after: last.map(|job| job.seq),
                limit: Some(Limit::LARGEST),
                ..JobsQuery::default()
            })
        })
    }

    /// Gets the snapshots of a job's inputs, by their paths. The job must not be open or have steps.
    pub fn job_inputs(&self, job: impl Display) -> Result<Vec<(Text, Input)>> {
        self.get(&format!("{}/inputs", job_path(job)))
    }

    /// Lists the latest jobs of each live node of the site.
    pub fn site_jobs(&self) -> Result<Vec<SiteJob>> {
        self.get("/v1/site/jobs")
    }

    /// Gets a job's status.
    pub fn job(&self, job: impl Display) -> Result<JobStatus> {
        self.get(&job_path(job))
    }

    /// Gets a job's status after a moment, or as soon as the job ends.
    pub fn job_after_waiting(&self, job: impl Display) -> Result<JobStatus> {
        self.get(&format!("{}{}", job_path(job), query_string(&StatusQuery { wait: true })?))
    }

    /// Forgets a job that has ended.
    pub fn remove_job(&self, job: impl Display) -> Result<JobStatus> {
        self.delete(&job_path(job))
    }

    /// Stops a job's tasks.
    pub fn cancel(&self, job: impl Display) -> Result<JobStatus> {
        self.post(&format!("{}/cancel", job_path(job)), &())
    }

    /// Stops a job's tasks, and is not itself ended by an interrupt. Use this to clean up after an interrupt.
    pub fn cancel_uninterrupted(&self, job: impl Display) -> Result<JobStatus> {
        self.post_uninterrupted(&format!("{}/cancel", job_path(job)), &())
    }

    /// Runs again the tasks of a job that failed or were canceled.
    pub fn retry(&self, job: impl Display) -> Result<JobStatus> {
        self.post(&format!("{}/retry", job_path(job)), &())
    }

    /// Gets the reasons why a job, or one of its tasks, waits or has failed.
    pub fn explain(&self, job: impl Display, task: Option<TaskNumber>) -> Result<Explained> {
        self.get(&format!("{}/explain{}", job_path(job), query_string(&ExplainQuery { task })?))
    }

    /// Gets one page of a job's results.
    pub fn results(&self, job: impl Display, query: ResultsQuery) -> Result<ResultsPage> {
        self.get(&format!("{}/results{}", job_path(job), query_string(&query)?))
    }

    /// Lists when and where a job's tasks ran, and where they run now.
    pub fn timeline(&self, job: impl Display, query: TimelineQuery) -> Result<Timeline> {
        self.get(&format!("{}/timeline{}", job_path(job), query_string(&query)?))
    }

    /// Gets a task's status.
    pub fn task(&self, job: impl Display, task: TaskNumber) -> Result<TaskStatus> {
        self.get(&format!("{}/tasks/{task}", job_path(job)))
    }

    /// Writes what a task has printed so far.
    pub fn download_log(
        &self,
        job: impl Display,
        task: TaskNumber,
        log: Log,
        query: LogQuery,
        out: &mut dyn Write,
    ) -> Result<()> {
        self.get_into(&format!("{}/tasks/{task}/{log}{}", job_path(job), query_string(&query)?), out)
    }

    /// Writes a blob of a job's inputs or results. It comes from the job's owner, which may be another node.
    pub fn download_job_blob(&self, job: impl Display, digest: Digest, out: &mut dyn Write) -> Result<()> {
        self.get_into(&format!("{}/blobs/{digest}", job_path(job)), out)
    }

    /// Writes all of a job's results as a tar file.
    pub fn download_archive(&self, job: impl Display, out: &mut dyn Write) -> Result<()> {
        self.get_into(&format!("{}/archive", job_path(job)), out)
    }
}
