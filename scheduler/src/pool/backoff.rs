//! Leaving alone what has failed, for longer each time.

use std::time::Duration;

#[derive(Default)]
pub(super) struct Backoff {
    pub(super) problem: Option<String>,
    pub(super) until: Duration,
    pause: Duration,
}

impl Backoff {
    /// Failures during a pause are of calls made before it, so they do not prolong it.
    pub(super) fn fail(&mut self, now: Duration, problem: String, first: Duration, longest: Duration) {
        self.problem = Some(problem);
        if now >= self.until {
            let is_recent = now < self.until + longest;
            self.pause = if is_recent { (2 * self.pause).min(longest).max(first) } else { first };
            self.until = now + self.pause;
        }
    }

    /// Ends this pause. The next is longer all the same.
    pub(super) fn hasten(&mut self) {
        self.until = self.until.saturating_sub(self.pause);
    }
}
