//! Waiting before something that has failed is tried again, and for longer after each failure.

use std::time::Duration;

use super::Date;

#[derive(Default)]
pub(super) struct Backoff {
    /// The latest failure, until the caller knows that it is over.
    pub(super) problem: Option<String>,
    /// When the present pause ends.
    pub(super) until: Date,
    pause: Duration,
}

impl Backoff {
    /// Begins a pause, which doubles from `first` to `longest` while failures go on. A failure during a
    /// pause is of a call that was made before the pause, and so does not prolong it.
    pub(super) fn fail(&mut self, now: Date, problem: String, first: Duration, longest: Duration) {
        self.problem = Some(problem);
        if now >= self.until {
            let has_failed_lately = now < self.until + longest;
            self.pause = if has_failed_lately { (2 * self.pause).min(longest).max(first) } else { first };
            self.until = now + self.pause;
        }
    }

    /// Ends the present pause. The next one is longer all the same.
    pub(super) fn end_pause(&mut self) {
        self.until = self.until.saturating_sub(self.pause);
    }
}
