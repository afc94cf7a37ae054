//! How often a receiver tries to fetch a blob, and what it asks for each time. This does no IO.

use std::collections::BTreeSet;

use troc_model::BlobRef;

use crate::Policy;
use crate::crowd::Wishes;

/// How many blobs a node downloads at once.
pub const MAX_DOWNLOADS: usize = 16;
/// How often a blob is tried again, beyond once with each holder.
const RETRIES: usize = 2;
/// An attempt that gets this much further is not counted, as a relay may end any number of circuits.
const HEADWAY_BYTES: u64 = 256 << 10;

/// How many of a task's or a folder's blobs are fetched at once. Each blob takes a while to start and to end, so
/// small ones must overlap more to keep a link full.
pub fn downloads_at_once(blobs: &BTreeSet<BlobRef>) -> usize {
    const BYTES_AT_ONCE: u64 = 24 << 20;
    let bytes = blobs.iter().fold(1, |sum: u64, blob| sum.saturating_add(blob.size));
    (BYTES_AT_ONCE * blobs.len() as u64 / bytes).clamp(4, 12) as usize
}

/// The attempts that a receiver has left for one blob.
#[derive(Clone, Copy)]
pub struct Attempts {
    left: usize,
    /// The most bytes that any attempt so far has reached.
    furthest: u64,
}

impl Attempts {
    /// The attempts at a blob for which the receiver knows this many holders.
    pub fn new(holders: usize) -> Self {
        Self { left: if holders == 0 { 0 } else { holders + RETRIES }, furthest: 0 }
    }

    /// True if the receiver must give up.
    pub fn are_used_up(&self) -> bool {
        self.left == 0
    }

    /// What the next attempt asks of the tracker. The last attempt trusts no relay and no torrent.
    pub fn wishes(&self, policy: &Policy, can_torrent: bool) -> Wishes {
        let is_last = self.left <= 1;
        Wishes {
            prefer: policy.prefer,
            relay: policy.relay && !is_last,
            can_torrent: can_torrent && !is_last,
        }
    }

    /// Whether the next attempt may enter a swarm. The last attempt trusts none.
    pub fn may_swarm(&self) -> bool {
        self.left > 1
    }

    /// The most bytes that any failed attempt has reached.
    pub(crate) fn most_received(&self) -> u64 {
        self.furthest
    }

    /// Counts an attempt that failed and left `received` bytes for the next one to go on from.
    pub fn count_failure(&mut self, received: u64) {
        if received < self.furthest + HEADWAY_BYTES {
            self.left = self.left.saturating_sub(1);
        }
        self.furthest = self.furthest.max(received);
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_attempts_without_headway_count_and_the_last_one_goes_to_the_origin() {
        let mut attempts = Attempts::new(1);
        let mut relays = Vec::new();
        for received in [0, HEADWAY_BYTES, 2 * HEADWAY_BYTES, 2 * HEADWAY_BYTES + 1, 0] {
            assert!(!attempts.are_used_up());
            relays.push(attempts.wishes(&Policy::default(), true).relay);
            attempts.count_failure(received);
        }
        assert!(attempts.are_used_up());
        assert_eq!(attempts.most_received(), 2 * HEADWAY_BYTES + 1);
        assert_eq!(relays, [true, true, true, true, false]);
        assert!(Attempts::new(0).are_used_up());
    }
}
