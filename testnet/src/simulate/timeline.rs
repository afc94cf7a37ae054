//! Where a run stands as far as its scheduler knows. The scheduler's actions and its accounts must fit that.

use std::time::Duration;

use troc_model::internal::Instant;
use troc_scheduler::internal::RunControl;

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Phase {
    Staging,
    Staged,
    Running,
    Paused,
    Terminating,
    Killed,
    Ended,
    Discarded,
}

impl Phase {
    /// The phase to which a control leads, or `None` if the scheduler may not give that control now.
    pub(super) fn after(self, control: RunControl) -> Option<Self> {
        match (self, control) {
            (Self::Running, RunControl::Pause) => Some(Self::Paused),
            (Self::Paused, RunControl::Resume) | (Self::Running, RunControl::SaveCheckpoint) => {
                Some(Self::Running)
            }
            (Self::Running | Self::Paused, RunControl::Terminate) => Some(Self::Terminating),
            (Self::Running | Self::Terminating, RunControl::Kill) => Some(Self::Killed),
            _ => None,
        }
    }
}

pub(super) struct Timeline {
    phase: Phase,
    since: Instant,
    time_in_slots: Duration,
}

impl Timeline {
    pub(super) fn new(now: Instant) -> Self {
        Self { phase: Phase::Staging, since: now, time_in_slots: Duration::ZERO }
    }

    pub(super) fn phase(&self) -> Phase {
        self.phase
    }

    /// How long the run has held its slots before its current phase. That includes the time for making its
    /// folder and for collecting its result.
    pub(super) fn time_in_slots(&self) -> Duration {
        self.time_in_slots
    }

    pub(super) fn enter(&mut self, phase: Phase, now: Instant) {
        if matches!(self.phase, Phase::Running | Phase::Terminating | Phase::Killed) {
            self.time_in_slots += now - self.since;
        }
        self.phase = phase;
        self.since = now;
    }
}
