//! What a stranger may cost this node. A stranger is a member that shares only public grids with it.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use tokio::time::Instant;
use troc_model::units::{Size, Span};

const FEWEST_MESSAGES: u32 = 10;
/// One use counts as at most this many full buckets. Any share above 1 overdraws the bucket anyway, and the
/// cap keeps the arithmetic from overflowing.
const LARGEST_SHARE: f64 = 2.0;

/// The `[public]` settings, which hold for each stranger's node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct Limits {
    /// The most messages and new streams in a second. Further ones must wait.
    pub max_messages: u32,
    /// The most bytes in an hour, both ways together. Further ones are refused, or wait if they are relayed.
    pub max_bytes: Size,
    /// The most slots that a stranger may use at once.
    pub max_slots: u32,
    /// How long a stranger's task may keep its slots once another site wants them.
    pub max_time: Span,
}

impl Default for Limits {
    fn default() -> Self {
        Self { max_messages: 2000, max_bytes: Size::mib(20 << 10), max_slots: 64, max_time: Span::secs(3600) }
    }
}

impl Limits {
    /// Fails with the key of a setting that cannot work, and the reason.
    pub fn check(&self) -> Result<(), (&'static str, String)> {
        if self.max_messages < FEWEST_MESSAGES {
            Err(("max_messages", format!("it must be at least {FEWEST_MESSAGES}, or leases would lapse")))
        } else if self.max_bytes < Size::mib(1) {
            Err(("max_bytes", "it must be at least 1MiB, as messages count too".into()))
        } else if self.max_time < Span::secs(1) {
            Err(("max_time", "it must be at least 1s; public.max_slots = 0 keeps strangers out".into()))
        } else {
            Ok(())
        }
    }
}

/// A token bucket that refills evenly, from empty to full in one period.
#[derive(Clone, Copy, Default)]
pub(crate) struct Allowance {
    /// When the bucket will be full again. It is `None` for a bucket that was never used.
    full_at: Option<Instant>,
}

impl Allowance {
    /// The allowance that is left after using `share` of a full bucket.
    pub(crate) fn after_using(self, share: f64, period: Duration, now: Instant) -> Self {
        let full_before = self.full_at.map_or(now, |full_at| full_at.max(now));
        Self { full_at: Some(full_before + period.mul_f64(share.min(LARGEST_SHARE))) }
    }

    /// The allowance after `share` of a full bucket has been put back.
    pub(crate) fn after_refunding(self, share: f64, period: Duration) -> Self {
        Self { full_at: self.full_at.and_then(|full_at| full_at.checked_sub(period.mul_f64(share.min(1.0)))) }
    }

    /// If more has been used than the bucket held, gives how long it takes to earn the excess back.
    pub(crate) fn time_overdrawn(self, period: Duration, now: Instant) -> Option<Duration> {
        self.full_at?.checked_duration_since(now + period).filter(|excess| !excess.is_zero())
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_allowance_is_overdrawn_only_past_a_full_bucket_and_refills_with_time() {
        let period = Duration::from_secs(8);
        let now = Instant::now();
        let empty = Allowance::default().after_using(1.0, period, now);
        assert_eq!(empty.time_overdrawn(period, now), None);
        let overdrawn = empty.after_using(0.25, period, now);
        assert_eq!(overdrawn.time_overdrawn(period, now), Some(period / 4));
        assert_eq!(overdrawn.time_overdrawn(period, now + period / 4), None);
    }
}
