//! The checkpoints of this node's jobs: fetching them, recording them, and serving them to the next run.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use anyhow::{Context, Result};
use troc_cache::{Hold, Restorer, Store};
use troc_model::internal::Task;
use troc_model::{BlobRef, Checkpoint, Input, Job, JobId, NodeId, TaskNumber};
use troc_scheduler::internal::{Event, RunId, Workload};
use troc_transfer::DataManager;

use super::damage::blobs_to_serve;
use super::open_jobs::{JobContext, OpenJobs};
use super::served_checkpoints::{ServedCheckpoint, ServedCheckpoints};
use crate::blocking::blocking;
use crate::journal::{Journal, checkpoints};
use crate::services::scheduler_handle::SchedulerHandle;
use crate::services::share_ids;
use crate::services::watchdog::Watchdog;

#[derive(Clone)]
pub(crate) struct Checkpoints {
    pub(crate) own_id: NodeId,
    pub(crate) open_jobs: OpenJobs,
    pub(crate) journal: Journal,
    pub(crate) store: Store,
    pub(crate) transfers: DataManager,
    pub(crate) scheduler: SchedulerHandle,
    pub(crate) watchdog: Watchdog,
}

impl Checkpoints {
    /// Makes a share for each checkpoint, from which the task's next run fetches both the checkpoint and
    /// the task's inputs. `input_blobs` stands in for a folder whose listing is lost. This blocks.
    pub(super) fn serve(
        &self,
        id: JobId,
        job: &Job,
        input_blobs: &BTreeSet<BlobRef>,
        checkpoints: &BTreeMap<TaskNumber, Checkpoint>,
    ) -> Result<ServedCheckpoints> {
        let mut served = ServedCheckpoints::default();
        let mut restorer = Restorer::new(&self.store);
        for (&task, checkpoint) in checkpoints {
            let hold = self.store.hold(restorer.blobs(&checkpoint.state)?);
            let mut blobs = hold.blobs().clone();
            for input in Task::of(job, task).shipped() {
                blobs.extend(blobs_to_serve(&self.store, input, input_blobs)?);
            }
            let share_id = share_ids::of_resumption(id, task, checkpoint);
            let share = self.transfers.share(share_id, blobs.into_iter().map(|blob| (blob, 1)).collect());
            served.push(task, ServedCheckpoint { share_id, share, _hold: hold });
        }
        Ok(served)
    }

    /// Starts to fetch and record a checkpoint. The scheduler is told how that ends,
    /// unless the job is closed.
    pub(crate) fn store(&self, supplier: NodeId, run: RunId, checkpoint: Checkpoint) {
        if let Some(job) = self.open_jobs.context(run.job) {
            let storing = self.clone().fetch_and_record(supplier, run, checkpoint, job);
            self.watchdog.spawn("storing a checkpoint", storing);
        }
    }

    async fn fetch_and_record(self, supplier: NodeId, run: RunId, checkpoint: Checkpoint, job: JobContext) {
        let recorded =
            match job.closed.run_until_cancelled(self.fetch(supplier, run, &checkpoint.state)).await {
                None => return,
                Some(Ok(hold)) => self.record(run, &checkpoint, job.workload, hold).await,
                Some(Err(error)) => Err(error),
            };
        let is_stored = recorded.unwrap_or_else(|error| {
            tracing::warn!(job = %run.job, task = run.task, "cannot keep a checkpoint: {error:#}");
            false
        });
        self.scheduler.tell(Event::CheckpointStored(run, is_stored.then_some(checkpoint))).await;
    }

    async fn fetch(&self, supplier: NodeId, run: RunId, state: &Input) -> Result<Hold> {
        let blob = state.content().blob().context("it is no blob")?;
        if supplier == self.own_id {
            return Ok(self.store.hold([blob]));
        }
        let tree = matches!(state, Input::Folder { .. }).then(|| state.content().clone());
        let share_id = share_ids::of_saved_checkpoint(self.own_id, run, state);
        Ok(self.transfers.collect(vec![blob], tree, supplier, share_id).await?)
    }

    /// Records a checkpoint, and serves it. Gives false if the task has its result or the job has ended.
    async fn record(
        &self,
        run: RunId,
        checkpoint: &Checkpoint,
        workload: Arc<Workload>,
        mut hold: Hold,
    ) -> Result<bool> {
        let RunId { job, task, .. } = run;
        let service = self.clone();
        let to_serve = checkpoint.clone();
        let (served, mut hold) = blocking(move || {
            for blob in Restorer::new(&service.store).blobs(&to_serve.state)? {
                hold.add(blob);
            }
            service.store.flush(hold.blobs())?;
            Ok((
                service.serve(job, workload.job(), &BTreeSet::new(), &BTreeMap::from([(task, to_serve)]))?,
                hold,
            ))
        })
        .await?;

        let blobs = Vec::from_iter(hold.blobs().iter().copied());
        let to_record = checkpoint.clone();
        let recording =
            self.journal.call(move |db| Ok((checkpoints::replace(db, job, task, to_record, &blobs)?, blobs)));
        let (Some(released), blobs) = recording.await? else { return Ok(false) };
        hold.persist(&blobs);
        // The previous checkpoint is still served, and so still held. This release therefore deletes no file.
        self.store.release(released);
        self.open_jobs.serve_checkpoints(job, served);
        Ok(true)
    }
}
