//! A run that has started: pausing it, asking it to end, and offering its checkpoints to its owner.

use std::io;
use std::sync::Arc;

use anyhow::Result;
use parking_lot::Mutex;
use tokio::sync::mpsc;
use troc_cache::{Hold, HoldingSink};
use troc_model::{Input, NodeId};
use troc_runner::{SavedCopy, Workspace};
use troc_scheduler::internal::{Event, RunControl, RunId};
use troc_transfer::Share;

use super::RunContext;
use crate::blocking::blocking;
use crate::services::share_ids;

/// What a run's owner may fetch, for as long as a clone of this lives.
#[derive(Clone)]
pub(super) struct Offers {
    pub(super) owner: NodeId,
    pub(super) run: RunId,
    kept: Arc<Mutex<Vec<(Share, Hold)>>>,
}

impl Offers {
    pub(super) fn new(owner: NodeId, run: RunId) -> Self {
        Self { owner, run, kept: Arc::default() }
    }
}

impl RunContext {
    /// Carries out a run's cues, and returns when it is to be killed. Its checkpoint is the output at `place`.
    pub(super) async fn steer(
        self: &Arc<Self>,
        workspace: &Workspace,
        place: usize,
        offers: &Offers,
        mut cues: mpsc::UnboundedReceiver<RunControl>,
    ) {
        while let Some(cue) = cues.recv().await {
            tracing::debug!(job = %offers.run.job, task = offers.run.task, ?cue, "steering a run");
            match cue {
                RunControl::Pause => workspace.cue(troc_runner::Cue::Pause).await,
                RunControl::Resume => workspace.cue(troc_runner::Cue::Resume).await,
                RunControl::Terminate => workspace.cue(troc_runner::Cue::Terminate).await,
                RunControl::Kill => return,
                RunControl::SaveCheckpoint => {
                    // It stands still for the copy, so that its files are all of one moment.
                    workspace.cue(troc_runner::Cue::Pause).await;
                    let folder = workspace.clone();
                    let copy = blocking(move || Ok(folder.save(place))).await;
                    workspace.cue(troc_runner::Cue::Resume).await;
                    let (context, offers) = (self.clone(), offers.clone());
                    self.watchdog.spawn_blocking("saving a checkpoint", move || {
                        let earlier = std::mem::take(&mut *offers.kept.lock());
                        drop(earlier);
                        let state = copy.ok().and_then(|copy| context.offer(copy, &offers));
                        context.scheduler.blocking_tell(Event::CheckpointSaved(
                            offers.owner,
                            offers.run,
                            state,
                        ));
                    });
                }
            }
        }
    }

    /// Stores the copy of a checkpoint, if there is one. This blocks.
    pub(super) fn offer(&self, copy: io::Result<Option<SavedCopy>>, offers: &Offers) -> Option<Input> {
        let (Offers { owner, run, .. }, mut hold) = (offers, self.store.hold([]));
        let stored = || -> Result<Option<Input>> {
            Ok(copy?
                .map(|copy| troc_cache::snapshot(copy.path(), &mut HoldingSink(&mut hold)))
                .transpose()?)
        };
        let warn = |error: &_| tracing::warn!(job = %run.job, task = run.task, "cannot save a checkpoint: {error:#}");
        let state = stored().inspect_err(warn).ok()??;
        let share = self.transfers.share(
            share_ids::of_saved_checkpoint(*owner, *run, &state),
            hold.blobs().iter().map(|&blob| (blob, 1)).collect(),
        );
        share.set_reader(*owner, true);
        offers.kept.lock().push((share, hold));
        Some(state)
    }
}
