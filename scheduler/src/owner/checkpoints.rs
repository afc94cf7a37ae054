//! Keeping the furthest checkpoint of each task, for its next run.

use std::time::Duration;

use troc_model::{Checkpoint, Content, NodeId};

use super::Owner;
use crate::context::Context;
use crate::internal::{Action, RunId};
use crate::message::ToSupplier;

/// The checkpoints of one run that are on their way to the owner.
#[derive(Default)]
pub(super) struct Handover {
    /// The work in the one that is being fetched.
    fetching: Option<Duration>,
    next: Option<Checkpoint>,
    /// The run has ended, and its task waits again once these are here.
    is_last: bool,
}

impl Owner {
    pub(super) fn on_saved(
        &mut self,
        node: NodeId,
        id: RunId,
        checkpoint: Checkpoint,
        is_last: bool,
        cx: &mut Context,
    ) {
        let backlog = self.jobs.get_mut(&id.job).filter(|_| !id.is_prefetch());
        let run = backlog.and_then(|backlog| backlog.runs.get_mut(&id));
        let Some(run) = run.filter(|run| run.supplier.node == node && !run.is_storing()) else { return };
        let Handover { fetching, next, .. } = &mut run.handover;
        if *fetching != Some(checkpoint.work) {
            *next = Some(checkpoint);
        }
        run.handover.is_last |= is_last;
        self.fetch_next(id, cx);
    }

    /// There is no checkpoint if it could not be fetched.
    pub(crate) fn on_kept(&mut self, id: RunId, checkpoint: Option<Checkpoint>, cx: &mut Context) {
        let Some(backlog) = self.jobs.get_mut(&id.job) else { return };
        if let Some(checkpoint) = checkpoint
            && (backlog.waits(id.task) || backlog.runs_of(id.task).next().is_some())
        {
            backlog.histories.entry(id.task).or_default().on_checkpoint(checkpoint);
        }
        if let Some(run) = backlog.runs.get_mut(&id).filter(|run| !run.is_storing()) {
            run.handover.fetching = None;
            self.fetch_next(id, cx);
        }
    }

    fn fetch_next(&mut self, id: RunId, cx: &mut Context) {
        let Some(backlog) = self.jobs.get_mut(&id.job) else { return };
        let is_wanted = backlog.request.checkpoints;
        let Some(run) = backlog.runs.get_mut(&id).filter(|run| run.handover.fetching.is_none()) else {
            return;
        };
        let kept = backlog.histories.get(&id.task).and_then(|history| history.checkpoint.as_ref());
        let (node, offered) = (run.supplier.node, run.handover.next.take());
        let believed =
            offered.clone().map(|offer| Checkpoint { work: run.believable(offer.work, cx.now), ..offer });
        let is_news = |Checkpoint { state, work }: &Checkpoint| {
            // Only a blob is sure to fit in the message that assigns the next run.
            matches!(state.content(), Content::Blob(_))
                && kept.is_none_or(|kept| *work > kept.work && state.content() != kept.state.content())
        };
        match believed.filter(|checkpoint| is_wanted && is_news(checkpoint)) {
            Some(checkpoint) => {
                run.handover.fetching = offered.map(|offer| offer.work);
                cx.act(Action::StoreCheckpoint(node, id, checkpoint));
            }
            None if run.handover.is_last => {
                self.roster.release(node, id, false, cx);
                self.take_back(node, vec![id], None, cx);
            }
            None => cx.tell_supplier(node, ToSupplier::Taken { run: id }),
        }
    }
}
