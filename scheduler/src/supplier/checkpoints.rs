//! When a running task's checkpoint is saved, and offered to its owner.

use std::time::Duration;

use troc_model::internal::Instant;
use troc_model::{Checkpoint, Input, NodeId};

use super::RESEND_TIME;
use crate::context::Context;
use crate::internal::{Action, RunControl, RunId};
use crate::message::ToOwner;

/// The checkpoints of a run whose job has `--checkpoint-every`.
///
/// The next checkpoint waits until the owner has taken the last. So a slow link carries fewer of them,
/// and none is replaced while it is being fetched.
pub(super) struct PeriodicSaving {
    interval: Duration,
    state: State,
}

/// Each duration is how long the task has run, in this run and up to the checkpoint that it started from.
enum State {
    /// The next checkpoint is due once the task has run for this long.
    Due(Duration),
    /// A checkpoint is being copied, which holds this much work.
    Copying(Duration),
    /// The owner has yet to say that it has taken this checkpoint.
    Offered { checkpoint: Checkpoint, last_sent: Instant },
}

impl PeriodicSaving {
    /// `earlier_work` is the work in the checkpoint that the run starts from.
    pub(super) fn new(interval: Duration, earlier_work: Duration) -> Self {
        Self { interval, state: State::Due(earlier_work + interval) }
    }

    /// Asks for a checkpoint that is due, or repeats an offer. `progress` is none unless the task is running.
    pub(super) fn on_tick(
        &mut self,
        owner: NodeId,
        run: RunId,
        progress: Option<Duration>,
        cx: &mut Context,
    ) {
        match (&mut self.state, progress) {
            (State::Due(due), Some(progress)) if progress >= *due => {
                self.state = State::Copying(progress);
                cx.act(Action::ControlRun(owner, run, RunControl::SaveCheckpoint));
            }
            (State::Offered { checkpoint, last_sent }, _) if cx.now() >= *last_sent + RESEND_TIME => {
                *last_sent = cx.now();
                cx.tell_owner(owner, ToOwner::Saved { run, checkpoint: checkpoint.clone(), is_last: false });
            }
            _ => {}
        }
    }

    /// `saved` is none if the task had written no checkpoint yet.
    pub(super) fn on_saved(&mut self, owner: NodeId, run: RunId, saved: Option<Input>, cx: &mut Context) {
        let State::Copying(work) = self.state else { return };
        let Some(state) = saved else {
            self.state = State::Due(work + self.interval);
            return;
        };
        let checkpoint = Checkpoint { state, work };
        cx.tell_owner(owner, ToOwner::Saved { run, checkpoint: checkpoint.clone(), is_last: false });
        self.state = State::Offered { checkpoint, last_sent: cx.now() };
    }

    pub(super) fn on_taken(&mut self) {
        if let State::Offered { checkpoint, .. } = &self.state {
            self.state = State::Due(checkpoint.work + self.interval);
        }
    }
}
