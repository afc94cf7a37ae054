//! Whether and when a failed download is tried again.

use std::time::Duration;

/// A download is given up if its server asks for a longer pause than this.
pub(super) const LONGEST_PAUSE: Duration = Duration::from_secs(300);
/// A download is given up after this many attempts in a row that got no further than an earlier one.
const MAX_FRUITLESS_ATTEMPTS: u32 = 5;
const MAX_ATTEMPTS: u32 = 100;

pub(super) struct Retries {
    first_pause: Duration,
    attempts: u32,
    fruitless_attempts: u32,
    most_received: u64,
}

impl Retries {
    pub(super) fn new(first_pause: Duration) -> Self {
        Self { first_pause, attempts: 0, fruitless_attempts: 0, most_received: 0 }
    }

    pub(super) fn attempts(&self) -> u32 {
        self.attempts
    }

    /// Notes an attempt that failed with so many bytes of the file in hand. Gives the pause before the next
    /// attempt, or `None` if there is to be none.
    pub(super) fn pause_after_failure(&mut self, received: u64) -> Option<Duration> {
        self.attempts += 1;
        if received > self.most_received {
            self.most_received = received;
            self.fruitless_attempts = 0;
        } else {
            self.fruitless_attempts += 1;
        }
        let goes_on = self.fruitless_attempts < MAX_FRUITLESS_ATTEMPTS && self.attempts < MAX_ATTEMPTS;
        goes_on.then(|| self.first_pause * 2_u32.pow(self.fruitless_attempts.saturating_sub(1)))
    }
}
