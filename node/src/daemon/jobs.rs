//! The jobs that this node owns: taking them, steering them, and answering for them.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use tokio::time::{Instant, timeout_at};
use troc_cache::{Hold, Restorer};
use troc_model::{BlobRef, Job, JobId, Plan, RangeSet};
use troc_scheduler::{Event, Opening, Workload};

use super::checkpoints::Served;
use super::{Node, blocking};
use crate::api::{Counts, JobStatus, JobsQuery, ResultsPage, ResultsQuery, State, Submission};
use crate::failure::{refuse, refused};
use crate::journal::{checkpoints, jobs, results};

/// How long an answer is held for a client that waits. It then shows the progress, and asks again.
const HOLD_TIME: Duration = Duration::from_millis(250);

impl Node {
    pub(crate) async fn submit(
        self: &Arc<Self>,
        Submission { spec, inputs }: Submission,
        user: String,
        is_from_here: bool,
    ) -> Result<JobStatus> {
        let node = self.clone();
        let (job, uses, mut hold) = blocking(move || {
            let job =
                Job::new(Plan::new(spec).map_err(refused)?, inputs.into_iter().collect()).map_err(refused)?;
            let uses = node.uses(&job).map_err(refused)?;
            let hold = node.hold_uploaded(uses.keys().copied())?;
            Ok((Arc::new(Workload::new(job)), uses, hold))
        })
        .await?;
        let id = JobId(std::array::from_fn(|_| fastrand::u8(..)));
        let (stored, blobs) = (job.clone(), Vec::from_iter(hold.blobs().iter().copied()));
        let _changing = self.changing.lock().await;
        let (status, blobs) = self
            .journal
            .call(move |db| {
                jobs::insert(db, id, stored.job(), (&user, is_from_here), &blobs)?;
                Ok((jobs::find(db, id)?, blobs))
            })
            .await?;
        hold.persist(&blobs);
        tracing::info!(job = %id, tasks = status.total, "took a job");
        let tasks = job.job().plan().skipped().gaps(1..status.total + 1);
        self.open_job(Opening { is_from_here, ..Opening::new(id, job, tasks) }, uses, Served::default());
        Ok(status)
    }

    /// Owns blobs that a client says it has uploaded, and makes them durable. This blocks.
    pub(super) fn hold_uploaded(&self, blobs: impl IntoIterator<Item = BlobRef>) -> Result<Hold> {
        let hold = self.store.hold(blobs);
        if let Some(blob) =
            hold.blobs().iter().find(|&&blob| !self.store.levels(|levels| levels.contains(blob)))
        {
            refuse!("blob {} was not uploaded over this connection", blob.digest);
        }
        self.store.flush(hold.blobs()).context("cannot write to the cache")?;
        Ok(hold)
    }

    /// How many tasks read each blob of a job's inputs. This blocks.
    fn uses(&self, job: &Job) -> Result<HashMap<BlobRef, u64>> {
        let (mut uses, mut restorer) = (HashMap::new(), Restorer::new(&self.store));
        for (path, tasks) in job.plan().sharing()? {
            for blob in
                restorer.blobs(&job.inputs()[&path]).with_context(|| format!("cannot read input {path}"))?
            {
                let count = uses.entry(blob).or_insert(0);
                *count = job.plan().tasks().min(*count + tasks);
            }
        }
        Ok(uses)
    }

    /// The opening has no tasks yet.
    async fn load(self: &Arc<Self>, id: JobId) -> Result<(Opening, HashMap<BlobRef, u64>, Served)> {
        let loaded = self.journal.call(move |db| {
            Ok((
                jobs::load(db, id)?,
                jobs::is_from_here(db, id)?,
                jobs::age(db, id)?,
                checkpoints::of_job(db, id)?,
            ))
        });
        let (node, (job, is_from_here, age, checkpoints)) = (self.clone(), loaded.await?);
        // Those of a job that is open are served already.
        let is_open = self.engine.lock().checkpoints_of(id).is_some();
        blocking(move || {
            let served = node.serve_checkpoints((id, &job), checkpoints.iter().filter(|_| !is_open))?;
            let (uses, workload) = (node.uses(&job)?, Arc::new(Workload::new(job)));
            Ok((
                Opening { is_from_here, age, checkpoints, ..Opening::new(id, workload, RangeSet::default()) },
                uses,
                served,
            ))
        })
        .await
    }

    /// Takes up the jobs that the last run of the node left. One that cannot be read is canceled.
    pub(super) async fn resume_jobs(self: &Arc<Self>) -> Result<()> {
        for JobStatus { id, total, tasks: Counts { failed, .. }, .. } in self.journal.call(jobs::open).await?
        {
            match self.load(id).await {
                Ok((opening, uses, served)) => {
                    let tasks =
                        self.journal.call(move |db| jobs::tasks_without_result(db, id, total)).await?;
                    tracing::info!(job = %id, tasks = tasks.len(), "resuming a job");
                    self.open_job(Opening { tasks, failed, resumed: true, ..opening }, uses, served);
                }
                Err(error) => {
                    tracing::error!(job = %id, "canceled a job that cannot be resumed: {error:#}");
                    self.journal.call(move |db| jobs::cancel(db, id)).await?;
                }
            }
        }
        Ok(())
    }

    /// Adds what only the scheduler knows.
    pub(crate) fn with_progress(&self, mut job: JobStatus) -> JobStatus {
        let engine = self.engine.lock();
        job.left_out = engine.left_out(job.id);
        if let Some(progress) = engine.scheduler.progress(job.id) {
            job.tasks.running = progress.running.min(job.tasks.queued);
            job.tasks.queued -= job.tasks.running;
            job.lacks_nodes = job.tasks.queued > 0 && !progress.has_supplier;
            if job.tasks.running > 0 {
                job.state = State::Running;
            }
        }
        job
    }

    pub(crate) async fn jobs(&self, user: Option<String>, query: JobsQuery) -> Result<Vec<JobStatus>> {
        let listed = self.journal.call(move |db| jobs::list(db, user.as_deref(), query)).await?;
        Ok(listed.into_iter().map(|job| self.with_progress(job)).collect())
    }

    pub(crate) async fn job(&self, id: JobId) -> Result<JobStatus> {
        Ok(self.with_progress(self.journal.call(move |db| jobs::find(db, id)).await?))
    }

    pub(crate) async fn wait_for_job(&self, id: JobId) -> Result<JobStatus> {
        let closed = self.job_closed.notified();
        if !self.job(id).await?.state.has_ended() {
            _ = tokio::time::timeout(HOLD_TIME, closed).await;
        }
        self.job(id).await
    }

    pub(crate) async fn results(&self, id: JobId, query: ResultsQuery) -> Result<ResultsPage> {
        let deadline = Instant::now() + HOLD_TIME;
        loop {
            let stored = self.result_stored.notified();
            let page = self.journal.call(move |db| results::page(db, id, query)).await?;
            let is_news = !query.wait || !page.results.is_empty() || page.job.state.has_ended();
            if is_news || timeout_at(deadline, stored).await.is_err() || Instant::now() > deadline {
                return Ok(ResultsPage { job: self.with_progress(page.job), ..page });
            }
        }
    }

    pub(crate) async fn cancel(self: &Arc<Self>, id: JobId) -> Result<JobStatus> {
        let _changing = self.changing.lock().await;
        self.journal.call(move |db| jobs::cancel(db, id)).await?;
        self.handle(Event::Canceled(id));
        self.job(id).await
    }

    pub(super) async fn halt(self: Arc<Self>, id: JobId) {
        tracing::info!(job = %id, "halted a job, as too many of its tasks have failed");
        if let Err(error) = self.journal.call(move |db| jobs::cancel(db, id)).await {
            tracing::warn!(job = %id, "{error:#}");
        }
        self.job_closed.notify_waiters();
        self.result_stored.notify_waiters();
    }

    pub(crate) async fn retry(self: &Arc<Self>, id: JobId) -> Result<JobStatus> {
        let _changing = self.changing.lock().await;
        let (opening, uses, served) = self.load(id).await?;
        let (tasks, blobs): (RangeSet, _) = self.journal.call(move |db| jobs::reopen(db, id)).await?;
        self.store.release(blobs);
        if !tasks.is_empty() {
            self.open_job(Opening { tasks, ..opening }, uses, served);
        }
        self.job(id).await
    }

    pub(crate) async fn remove_job(&self, id: JobId) -> Result<JobStatus> {
        let _changing = self.changing.lock().await;
        let job = self.job(id).await?;
        if !job.state.has_ended() {
            refuse!("job {0} has not ended; stop it first with `troc cancel {0}`", job.id);
        }
        self.forget(job.id).await?;
        Ok(job)
    }

    async fn forget(&self, id: JobId) -> Result<()> {
        let (store, blobs) = (self.store.clone(), self.journal.call(move |db| jobs::remove(db, id)).await?);
        blocking(move || {
            store.release(blobs);
            Ok(())
        })
        .await
    }

    /// Forgets the jobs that ended longer ago than `node.keep_jobs`.
    pub(crate) async fn expire_jobs(&self) {
        let _changing = self.changing.lock().await;
        let age = self.config.read().node.keep_jobs.0;
        let expired = async {
            for id in self.journal.call(move |db| jobs::ended_before(db, age)).await? {
                self.forget(id).await?;
                tracing::info!(job = %id, "forgot a job older than node.keep_jobs");
            }
            anyhow::Ok(())
        };
        if let Err(error) = expired.await {
            tracing::warn!("cannot forget old jobs: {error:#}");
        }
    }
}
