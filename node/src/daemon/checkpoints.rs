//! The checkpoints of this node's jobs: fetching them, recording them, and serving them to the next run.

use std::collections::{BTreeSet, HashMap};
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio_util::sync::CancellationToken;
use troc_cache::{Hold, Restorer};
use troc_model::{Checkpoint, Input, Job, JobId, NodeId, TaskNumber};
use troc_scheduler::{Event, RunId, Workload};
use troc_transfer::{Share, ShareId};

use super::steering::offer_share;
use super::{Node, blocking};
use crate::journal::checkpoints;

/// A run may still be staging the one before the last.
const SERVED_PER_TASK: usize = 2;

/// Names the share from which a run that starts from a checkpoint fetches that, and its inputs with it.
pub(super) fn resumption_share(job: JobId, task: TaskNumber, checkpoint: &Checkpoint) -> ShareId {
    ShareId::of(&(job, task, checkpoint.work))
}

/// Those of one job. Dropping any blocks.
#[derive(Default)]
pub(super) struct Served(HashMap<TaskNumber, Vec<(ShareId, Share, Hold)>>);

impl Served {
    pub(super) fn admit(&self, run: RunId, checkpoint: &Checkpoint, node: NodeId) {
        let id = resumption_share(run.job, run.task, checkpoint);
        let served = self.0.get(&run.task).into_iter().flatten().find(|(served, ..)| *served == id);
        served.inspect(|(_, share, _)| share.set_reader(node, true));
    }

    pub(super) fn dismiss(&self, node: NodeId) {
        self.0.values().flatten().for_each(|(_, share, _)| share.set_reader(node, false));
    }

    /// Gives what that displaces.
    pub(super) fn add(&mut self, newer: Self) -> Self {
        let mut displaced = Self::default();
        for (task, mut new) in newer.0 {
            let served = self.0.entry(task).or_default();
            served.append(&mut new);
            displaced.0.insert(task, served.drain(..served.len().saturating_sub(SERVED_PER_TASK)).collect());
        }
        displaced
    }

    pub(super) fn take(&mut self, task: TaskNumber) -> Self {
        Self(self.0.remove_entry(&task).into_iter().collect())
    }

    pub(super) fn free(self) {
        if !self.0.is_empty() {
            tokio::task::spawn_blocking(|| drop(self));
        }
    }
}

impl Node {
    /// This blocks.
    pub(super) fn serve_checkpoints<'a>(
        &self,
        (id, job): (JobId, &Job),
        checkpoints: impl IntoIterator<Item = (&'a TaskNumber, &'a Checkpoint)>,
    ) -> Result<Served> {
        let (mut served, mut restorer) = (Served::default(), Restorer::new(&self.store));
        for (&task, checkpoint) in checkpoints {
            let hold = self.store.hold(restorer.blobs(&checkpoint.state)?);
            let mut blobs: BTreeSet<_> = hold.blobs().clone();
            for input in job.task(task).shipped() {
                blobs.append(&mut restorer.blobs(input)?);
            }
            let name = resumption_share(id, task, checkpoint);
            let share = self.data.share(name, blobs.into_iter().map(|blob| (blob, 1)).collect());
            served.0.insert(task, vec![(name, share, hold)]);
        }
        Ok(served)
    }

    pub(super) async fn keep_checkpoint(
        self: Arc<Self>,
        (supplier, run): (NodeId, RunId),
        checkpoint: Checkpoint,
        workload: Arc<Workload>,
        closed: CancellationToken,
    ) {
        let fetch = self.fetch_checkpoint(supplier, run, &checkpoint.state);
        let Some(hold) = closed.run_until_cancelled(fetch).await else { return };
        let kept = async { self.record_checkpoint(run, checkpoint.clone(), workload, hold?).await }.await;
        if let Err(error) = &kept {
            tracing::warn!(job = %run.job, task = run.task, "cannot keep a checkpoint: {error:#}");
        }
        self.handle(Event::Kept(run, kept.is_ok_and(|is_kept| is_kept).then_some(checkpoint)));
    }

    async fn fetch_checkpoint(&self, supplier: NodeId, run: RunId, state: &Input) -> Result<Hold> {
        let blob = state.content().blob().context("it is no blob")?;
        if supplier == self.grid.id {
            return Ok(self.store.hold([blob]));
        }
        let tree = matches!(state, Input::Folder { .. }).then(|| state.content().clone());
        Ok(self.data.collect(vec![blob], tree, supplier, offer_share(self.grid.id, run, state)).await?)
    }

    /// Says whether the task still had a use for it.
    async fn record_checkpoint(
        self: &Arc<Self>,
        RunId { job, task, .. }: RunId,
        checkpoint: Checkpoint,
        workload: Arc<Workload>,
        mut hold: Hold,
    ) -> Result<bool> {
        let node = self.clone();
        let (served, mut hold, checkpoint) = blocking(move || {
            Restorer::new(&node.store).blobs(&checkpoint.state)?.into_iter().for_each(|blob| hold.add(blob));
            node.store.flush(hold.blobs())?;
            Ok((node.serve_checkpoints((job, workload.job()), [(&task, &checkpoint)])?, hold, checkpoint))
        })
        .await?;
        let blobs = Vec::from_iter(hold.blobs().iter().copied());
        let recorded = self
            .journal
            .call(move |db| Ok((checkpoints::replace(db, job, task, &checkpoint, &blobs)?, blobs)));
        let (Some(released), blobs) = recorded.await? else { return Ok(false) };
        hold.persist(&blobs);
        // What this frees is still served, so no file is removed here.
        self.store.release(released);
        if let Some(open) = self.engine.lock().checkpoints_of(job) {
            open.add(served).free();
        }
        Ok(true)
    }
}
