//! When a receiver tells its tracker how much it has. This does no IO.

use std::time::Duration;

use troc_model::internal::Instant;

/// A node that another node waits for says something this often.
pub(crate) const HEARTBEAT: Duration = Duration::from_millis(500);
/// How often a receiver checks whether a report is due.
pub const REPORT_EVERY: Duration = Duration::from_millis(100);

/// The last report that a receiver sent to its tracker.
#[derive(Clone, Copy)]
pub struct LastReport {
    sent_at: Instant,
    received: u64,
}

impl LastReport {
    /// The state of a receiver that has just joined a crowd.
    pub fn new(now: Instant) -> Self {
        Self { sent_at: now, received: 0 }
    }

    /// True if the receiver must report now, because it has more bytes or would miss its heartbeat.
    /// The report then counts as sent.
    pub fn renew_if_due(&mut self, received: u64, now: Instant) -> bool {
        let is_due = received != self.received || now + REPORT_EVERY >= self.sent_at + HEARTBEAT;
        if is_due {
            *self = Self { sent_at: now, received };
        }
        is_due
    }
}
