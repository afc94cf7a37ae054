//! Measures how long a task has run, not counting its pauses.

use std::time::{Duration, Instant};

pub(super) struct RunClock {
    /// When the task last started or resumed. `None` while the task is paused.
    running_since: Option<Instant>,
    /// How long the task had run by the time that it was last paused or resumed.
    earlier: Duration,
}

impl RunClock {
    pub(super) fn start() -> Self {
        Self { running_since: Some(Instant::now()), earlier: Duration::ZERO }
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.earlier + self.running_since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// Returns when the task will have run for `limit`, or `None` while the task is paused.
    pub(super) fn deadline(&self, limit: Duration) -> Option<Instant> {
        self.running_since?.checked_add(limit.saturating_sub(self.earlier))
    }

    pub(super) fn is_paused(&self) -> bool {
        self.running_since.is_none()
    }

    pub(super) fn pause(&mut self) {
        self.earlier = self.elapsed();
        self.running_since = None;
    }

    pub(super) fn resume(&mut self) {
        self.earlier = self.elapsed();
        self.running_since = Some(Instant::now());
    }
}
