//! Answering questions about this node's jobs and their results. Nothing here changes a job.

use std::collections::BTreeSet;
use std::io::Read;
use std::time::Duration;

use anyhow::Result;
use tokio::time::{Instant, timeout_at};
use troc_cache::Restorer;
use troc_cache::Store;
use troc_cache::internal::is_lost_blob;
use troc_client::internal::api::{
    Age, Dissenter, JobFilter, JobStatus, JobsQuery, Limit, ListedBatch, Order, ResultsPage, ResultsQuery,
    State,
};
use troc_model::EntryKind;
use troc_model::Tree;
use troc_model::internal::{Description, JobPlan};
use troc_model::{BlobRef, Content, Digest, Input, JobId, TaskNumber, Text};
use troc_scheduler::internal::Progress;

use super::batches::plan_of;
use super::damage::{self, Search};
use super::open_jobs::OpenJobs;
use super::views;
use crate::blocking::blocking;
use crate::failure::{refuse, unknown};
use crate::journal::jobs::JobRecord;
use crate::journal::results::{Dissent, SortKey};
use crate::journal::{Journal, batches, holds, jobs, results};
use crate::services::live_logs::LiveLogs;
use crate::services::scheduler_handle::SchedulerHandle;
use crate::services::swarm::Swarm;

/// How long an answer is delayed for a client that waits for news. The client then shows the progress,
/// and asks again.
const MAX_WAIT: Duration = Duration::from_millis(250);
pub(super) const DEFAULT_PAGE_SIZE: u32 = 1000;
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
            search: query.search,
            stage: query.state.map(|state| match state {
                JobFilter::Unfinished => jobs::Stage::Unfinished,
                JobFilter::Succeeded => jobs::Stage::Succeeded,
                JobFilter::Failed => jobs::Stage::Failed,
                JobFilter::Canceled => jobs::Stage::Canceled,
            }),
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

    pub(crate) async fn dissenters(&self, id: JobId) -> Result<Vec<Dissenter>> {
        let dissents = self.journal.call(move |db| results::dissents(db, id)).await?;
        Ok(dissents
            .into_iter()
            .map(|Dissent { node, tasks, first_task }| Dissenter { node, tasks, first_task })
            .collect())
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
        job.held = self.open_jobs.why_held(job.id).or(job.held);
        if let Some(progress) = progress {
            let skipped = progress.skipped.min(job.tasks.queued);
            job.tasks.skipped += skipped;
            job.tasks.queued -= skipped;
            job.tasks.running = progress.running.min(job.tasks.queued);
            job.tasks.queued -= job.tasks.running;
            job.nodes_setting_up = progress.nodes_setting_up;
            job.lacks_nodes = job.held.is_none() && job.tasks.queued > 0 && !progress.has_supplier;
            if progress.awaits_disk {
                job.held.get_or_insert(format!(
                    "its results wait for room on its owner's disk; see `troc explain {}`",
                    job.id
                ));
            }
            job.held = job.held.or_else(|| self.open_jobs.why_result_waits(job.id));
            if job.tasks.running > 0 {
                job.state = State::Running;
            }
        }
        job
    }

    /// The description of a plain job. Its long lists stay blobs `with_options`, and are otherwise put in its sweep.
    pub(crate) async fn description(&self, id: JobId, with_options: bool) -> Result<Description> {
        let (job, encoded) =
            self.journal.call(move |db| Ok((jobs::find(db, id)?, batches::description(db, id)?))).await?;
        if job.has_batches {
            refuse!(
                "job {id} is open or has steps, which needs a newer troc; its batches are at /v1/jobs/{id}/batches"
            );
        }
        let store = self.store.clone();
        blocking(move || {
            let description = encoded.description()?;
            Ok(match (with_options, description.options.lists.is_empty()) {
                (true, _) => description,
                (false, true) => description.spec.into(),
                (false, false) => plan_of(&store, description)?.to_spec().into(),
            })
        })
        .await
    }

    /// The snapshots of a job's inputs. This fails for a job that is open or has steps.
    pub(crate) async fn inputs(&self, id: JobId) -> Result<Vec<(Text, Input)>> {
        let (job, encoded) =
            self.journal.call(move |db| Ok((jobs::find(db, id)?, batches::description(db, id)?))).await?;
        if job.has_batches {
            refuse!("job {id} is open or has steps, so each of its batches has its own inputs");
        }
        blocking(move || encoded.inputs()).await
    }

    /// The next few batches after a task.
    pub(crate) async fn batches(&self, id: JobId, after: TaskNumber) -> Result<Vec<ListedBatch>> {
        let page = self.journal.call(move |db| batches::page(db, &jobs::find(db, id)?, after)).await?;
        blocking(|| {
            page.into_iter()
                .map(|(first_task, batch)| Ok(ListedBatch { first_task, spec: batch.description()? }))
                .collect()
        })
        .await
    }

    /// Finds one of these blobs that is not among the inputs of a user's jobs.
    pub(crate) async fn find_foreign_blob(
        &self,
        user: String,
        blobs: Vec<BlobRef>,
    ) -> Result<Option<BlobRef>> {
        self.journal
            .call(move |db| {
                for blob in blobs {
                    if !holds::is_input_of(db, &user, blob)? {
                        return Ok(Some(blob));
                    }
                }
                Ok(None)
            })
            .await
    }

    /// Adds the job's batches that `plan` does not have yet.
    pub(crate) async fn complete_plan(&self, id: JobId, mut plan: JobPlan) -> Result<JobPlan> {
        while plan.as_plain().is_none() {
            let page = self.batches(id, plan.tasks()).await?;
            if page.is_empty() {
                break;
            }
            let store = self.store.clone();
            plan = blocking(move || {
                for batch in page {
                    plan.push(plan_of(&store, batch.spec)?);
                }
                Ok(plan)
            })
            .await?;
        }
        Ok(plan)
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

    /// The content of a task's first output if that is a file, given the encoded tree of its outputs.
    pub(crate) async fn answer_in(&self, outputs: Option<&Content>) -> Result<Option<Content>> {
        let tree = match outputs.cloned() {
            None => return Ok(None),
            Some(Content::Inline(encoded)) => Tree::decode(&encoded)?,
            Some(stored) => {
                let store = self.store.clone();
                blocking(move || Ok(Restorer::new(&store).tree(&stored)?)).await?
            }
        };
        Ok(tree.entries().iter().find_map(|entry| match &entry.kind {
            EntryKind::File(_, content) if entry.path[..] == *b"0" => Some(content.clone()),
            _ => None,
        }))
    }

    pub(super) async fn read_unless_lost(
        &self,
        content: Content,
        offset: u64,
    ) -> Result<Option<Box<dyn Read + Send>>> {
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
}
