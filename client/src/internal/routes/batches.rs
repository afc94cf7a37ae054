//! The routes for a job's batches and steps.

use serde::de::DeserializeOwned;
use troc_model::internal::{Description, JobPlan};
use troc_model::{JobId, Plan};

use super::jobs::job_path;
use super::of_newer_node;
use crate::internal::api::{
    AddedBatch, Addition, BatchesQuery, Dissenter, JobStatus, ListedBatch, SpecQuery, StepStatus,
};
use crate::internal::client::query_string;
use crate::internal::{Client, Error, Result};

impl Client {
    /// Gets a job's description, checked and ready to be expanded into tasks.
    pub fn plan(&self, job: &JobStatus) -> Result<JobPlan> {
        let mut plan = JobPlan::default();
        if job.has_batches {
            self.complete_plan(job, &mut plan)?;
        } else {
            let description = self.get(&format!(
                "{}/spec{}",
                job_path(job.id),
                query_string(&SpecQuery { options: true })?
            ))?;
            plan.push(self.plan_of_batch(job.id, description)?);
        }
        Ok(plan)
    }

    /// Adds to the plan of an open job the batches that the job has gained.
    pub fn complete_plan(&self, job: &JobStatus, plan: &mut JobPlan) -> Result<()> {
        while plan.tasks() < job.total {
            let query = query_string(&BatchesQuery { after: plan.tasks() })?;
            let page: Vec<ListedBatch> = self.get(&format!("{}/batches{query}", job_path(job.id)))?;
            if page.is_empty() {
                return Err(Error::Node(format!(
                    "job {} has no batch for task {}",
                    job.id,
                    plan.tasks() + 1
                )));
            }
            for batch in page {
                plan.push(self.plan_of_batch(job.id, batch.spec)?);
            }
        }
        Ok(())
    }

    fn plan_of_batch(&self, job: JobId, mut description: Description) -> Result<Plan> {
        description.load_lists(|blob| {
            let mut bytes = Vec::new();
            self.download_job_blob(job, blob.digest, &mut bytes).map(|()| bytes)
        })?;
        description.into_plan().map_err(|error| Error::Node(error.to_string()))
    }

    /// Adds batches whose inputs are uploaded already. An interrupt does not end this request.
    pub fn add_batches(&self, job: JobId, addition: &Addition) -> Result<Vec<AddedBatch>> {
        of_newer_node(self.post_uninterrupted(&format!("{}/batches", job_path(job)), addition))
    }

    /// Lets an open job end with the tasks that it has.
    pub fn close(&self, job: JobId) -> Result<JobStatus> {
        of_newer_node(self.post(&format!("{}/close", job_path(job)), &()))
    }

    /// Lists a job's steps, with what their tasks have used. A node of the first release lists none.
    pub fn steps(&self, job: JobId) -> Result<Vec<StepStatus>> {
        self.list_or_nothing(&format!("{}/steps", job_path(job)))
    }

    /// Lists the nodes that were outvoted in a job. A node of the first release lists none.
    pub fn dissenters(&self, job: JobId) -> Result<Vec<Dissenter>> {
        self.list_or_nothing(&format!("{}/dissenters", job_path(job)))
    }

    fn list_or_nothing<T: DeserializeOwned>(&self, path: &str) -> Result<Vec<T>> {
        match self.get(path) {
            Err(Error::NotFound(_)) => Ok(Vec::new()),
            list => list,
        }
    }
}
