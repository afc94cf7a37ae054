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

    /// Takes off the clock a time, just past, in which the task stood still without being paused.
    pub(super) fn leave_out(&mut self, time: Duration) {
        if let Some(since) = &mut self.running_since {
            *since = Instant::now().min(*since + time);
        }
    }

    pub(super) fn resume(&mut self) {
        self.earlier = self.elapsed();
        self.running_since = Some(Instant::now());
    }
}
