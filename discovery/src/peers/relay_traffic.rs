//! Counting the bytes that this node relays, against its rate limits and each stranger's allowance.

use std::collections::HashSet;

use tokio::time::Instant;
use troc_model::NodeId;

use super::PeerTable;
use super::allowances::HOUR;

/// Relayed bytes leave this share of a stranger's allowance unused, for its messages to the relay itself.
const SHARE_KEPT_FROM_RELAYING: f64 = 1.0 / 16.0;

/// Charges bytes that a node has both received and sent, and gives the time before which no more should move.
pub type RateLimit = Box<dyn Fn(usize) -> Option<Instant> + Send>;

/// What passes through this node as a relay.
#[derive(Default)]
pub(crate) struct RelayTraffic {
    pub(crate) bytes: u64,
    pub(crate) rate_limit: Option<RateLimit>,
    /// The strangers whose circuits have been slowed for their limit, and that have not been told since.
    pub(crate) slowed_strangers: HashSet<NodeId>,
}

impl RelayTraffic {
    /// Counts relayed bytes, and gives the time before which no more should move.
    pub(crate) fn add(&mut self, bytes: usize) -> Option<Instant> {
        self.bytes += bytes as u64;
        self.rate_limit.as_ref()?(bytes)
    }
}

impl PeerTable {
    /// Counts bytes that were relayed to or from a member. If that is a stranger near its limit, gives the time before
    /// which no more should move.
    pub(crate) fn spend_relayed_bytes(&mut self, node: NodeId, bytes: usize) -> Option<Instant> {
        let share = bytes as f64 / self.limits.max_bytes.0 as f64;
        let stranger = self.get_mut(node).filter(|peer| peer.is_stranger())?;
        let now = Instant::now();
        stranger.byte_allowance = stranger.byte_allowance.after_using(share, HOUR, now);
        let with_reserve = stranger.byte_allowance.after_using(SHARE_KEPT_FROM_RELAYING, HOUR, now);
        let until = now + with_reserve.time_overdrawn(HOUR, now)?;
        if self.relay_traffic.slowed_strangers.insert(node) {
            self.reachability.wake_watchers();
        }
        Some(until)
    }
}
