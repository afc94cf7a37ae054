//! A run, as its supplier sees it.

use std::time::Duration;

use troc_model::internal::Needs;
use troc_model::{Checkpoint, Checkpointing};

use crate::message::Phase;

/// No owner is believed that a task has run for longer, or gets its checkpoints more often.
const LONGEST_WORK: Duration = Duration::from_secs(100 * 366 * 86_400);
const LEAST_SAVE_INTERVAL: Duration = Duration::from_secs(1);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum Step {
    Staging,
    Ready,
    /// Since then, as if it had never been paused.
    Running(Duration),
    /// It has given up its slots, and is handed back at `until` unless it has them again.
    Paused {
        ran: Duration,
        until: Duration,
    },
    /// It has been asked to end, and is killed at `until` unless that has been done.
    Leaving {
        ran: Duration,
        until: Option<Duration>,
    },
}

/// Where the saving of a running task's checkpoint stands.
pub(super) enum Saving {
    /// It is due once the task has run for so long.
    Due(Duration),
    /// It is being copied, after so much work.
    Taking(Duration),
    /// The owner was last told of it then, and has yet to say that it is done with it.
    Offered(Checkpoint, Duration),
}

pub(super) struct Run {
    /// Nothing, if it only fetches ahead.
    pub(super) needs: Needs,
    pub(super) step: Step,
    /// Since when it has had its slots. Until then it is queued.
    pub(super) seated: Option<Duration>,
    /// A hard rule or a drain keeps it paused.
    pub(super) is_barred: bool,
    pub(super) checkpoints: bool,
    /// The work in the checkpoint that it starts from.
    pub(super) base: Duration,
    /// With how often that is done.
    pub(super) saving: Option<(Duration, Saving)>,
}

impl Run {
    pub(super) fn new(needs: Needs, checkpointing: Option<&Checkpointing>) -> Self {
        let from = checkpointing.and_then(|terms| terms.from.as_ref());
        let every =
            checkpointing.and_then(|terms| Some(terms.every?.clamp(LEAST_SAVE_INTERVAL, LONGEST_WORK)));
        Self {
            needs,
            step: Step::Staging,
            seated: None,
            is_barred: false,
            checkpoints: checkpointing.is_some(),
            base: from.map_or(Duration::ZERO, |checkpoint| checkpoint.work.min(LONGEST_WORK)),
            saving: every.map(|every| (every, Saving::Due(every))),
        }
    }

    pub(super) fn has_started(&self) -> bool {
        !matches!(self.step, Step::Staging | Step::Ready)
    }

    pub(super) fn is_paused(&self) -> bool {
        matches!(self.step, Step::Paused { .. })
    }

    pub(super) fn is_leaving(&self) -> bool {
        matches!(self.step, Step::Leaving { .. })
    }

    /// Whether it could not use a slot.
    pub(super) fn is_stalled(&self) -> bool {
        self.is_barred || self.is_leaving()
    }

    /// What it takes of the node now. A process keeps its memory and disk without a seat.
    pub(super) fn taken(&self) -> Needs {
        match self.seated {
            Some(_) => self.needs,
            None if self.has_started() => Needs { cpus: 0, ..self.needs },
            None => Needs::default(),
        }
    }

    pub(super) fn elapsed(&self, now: Duration) -> Duration {
        match self.step {
            Step::Staging | Step::Ready => Duration::ZERO,
            Step::Running(since) => now - since,
            Step::Paused { ran, .. } | Step::Leaving { ran, .. } => ran,
        }
    }

    /// In slot-milliseconds.
    pub(super) fn work(&self, now: Duration) -> u64 {
        self.elapsed(now).as_millis() as u64 * u64::from(self.needs.cpus)
    }

    /// How long its task has run, here and before.
    pub(super) fn progress(&self, now: Duration) -> Duration {
        self.base + self.elapsed(now)
    }

    pub(super) fn phase(&self, now: Duration) -> Phase {
        match self.step {
            Step::Staging => Phase::Staging,
            Step::Ready => Phase::Ready,
            Step::Running(_) => Phase::Running(self.progress(now)),
            Step::Paused { .. } => Phase::Paused(self.progress(now)),
            Step::Leaving { .. } => Phase::Leaving(self.progress(now)),
        }
    }
}
