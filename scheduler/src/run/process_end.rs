//! What the end of a task's processes says of its result, and of the state that it left.

use std::time::Duration;

use troc_model::internal::{Exits, Outcome, SigtermReaction};

/// How long to wait for the node's own stop signal, when a task or its keeper has evidently had one.
pub(super) const WAIT_AFTER_SIGNAL: Duration = Duration::from_secs(2);
/// If a task may well have reacted to a stop signal, its result waits for as long as the task ran, up to this.
const LONGEST_WAIT_IF_LIKELY: Duration = Duration::from_secs(1);
/// If a task is unlikely to have hidden a stop signal, its result waits for the time that the task ran divided
/// by this, up to [`LONGEST_WAIT_IF_UNLIKELY`].
const DIVISOR_IF_UNLIKELY: u32 = 25;
const LONGEST_WAIT_IF_UNLIKELY: Duration = Duration::from_millis(500);
/// A shorter wait would slow short tasks down, and catch next to nothing.
const SHORTEST_WAIT_IF_UNLIKELY: Duration = Duration::from_millis(10);

/// How a task's processes came to be gone. The *keeper* is the node's process that watches them.
#[derive(Clone, Debug)]
pub enum ProcessEnd {
    /// The task ended without being asked to, as far as its keeper knows.
    Unasked {
        /// How the task's first process ended.
        outcome: Outcome,
        /// How long it ran.
        elapsed: Duration,
        /// What `SIGTERM` would have done to it.
        reaction: SigtermReaction,
        /// How all its processes ended.
        exits: Exits,
    },
    /// [`Signal::Terminate`](super::Signal::Terminate) reached the task, so its exit says nothing of its work.
    Terminated(Exits),
    /// The keeper got a stop signal from outside, so the task may have got it too.
    KeeperSignaled(Exits),
    /// The node could not see the task through, for this reason.
    Lost(String),
}

/// How long a result is held back, to see whether the node gets a stop signal.
///
/// Whoever signals a node and all its processes may reach a task first, and the task may then exit in any
/// way. Nothing tells that from its true end, except that the node's own signal follows. The run keeps its
/// slots meanwhile, so the wait is only as long as there is cause for doubt.
pub(super) fn wait_for_stop_signal(
    outcome: &Outcome,
    elapsed: Duration,
    reaction: SigtermReaction,
    can_checkpoint: bool,
) -> Duration {
    let wait_if_unlikely = (elapsed / DIVISOR_IF_UNLIKELY).min(LONGEST_WAIT_IF_UNLIKELY);
    if matches!(outcome, Outcome::Failed(_) | Outcome::Unable(_)) {
        Duration::ZERO
    } else if outcome.is_by_stop_or_kill() {
        WAIT_AFTER_SIGNAL
    } else if can_checkpoint || reaction == SigtermReaction::Traps || !outcome.is_success() {
        elapsed.min(LONGEST_WAIT_IF_LIKELY)
    } else if reaction == SigtermReaction::Unknown && wait_if_unlikely >= SHORTEST_WAIT_IF_UNLIKELY {
        wait_if_unlikely
    } else {
        Duration::ZERO
    }
}

/// Whether the state that a stopped task left should replace its earlier checkpoint.
pub(super) fn is_state_worth_keeping(exits: Exits, has_periodic_checkpoint: bool) -> bool {
    match exits {
        Exits::Orderly => true,
        // The signal may have cut a write short. But without periodic checkpoints, a task that does not
        // handle the signal has no other way to keep its work.
        Exits::DiedOfStopSignal => !has_periodic_checkpoint,
        Exits::Broken => false,
    }
}
