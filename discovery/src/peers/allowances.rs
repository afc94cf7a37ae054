//! Holding each stranger to the [limits](crate::Limits) on its bytes and messages, and counting relayed bytes.

use std::io;
use std::time::Duration;

use tokio::time::Instant;
use troc_model::NodeId;
use troc_model::internal::byte_limit;

use super::{PeerTable, SharedPeerTable};

const SECOND: Duration = Duration::from_secs(1);
const HOUR: Duration = Duration::from_secs(3600);
/// Relayed bytes leave this share of a stranger's allowance unused, for its messages to the relay itself.
const SHARE_KEPT_FROM_RELAYING: f64 = 1.0 / 16.0;

/// Charges bytes that a node has both received and sent, and gives the time before which no more should move.
pub type RateLimit = Box<dyn Fn(usize) -> Option<Instant> + Send>;

/// What passes through this node as a relay.
#[derive(Default)]
pub(crate) struct RelayTraffic {
    pub(crate) bytes: u64,
    pub(crate) rate_limit: Option<RateLimit>,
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
        Some(now + with_reserve.time_overdrawn(HOUR, now)?)
    }
}

/// Counts bytes that are to move to or from a member. Fails if the member is a stranger that would pass its
/// limit. The stranger may be shown the error, so the error names this node by `own_name`.
pub(crate) fn spend_bytes(
    peers: &SharedPeerTable,
    node: NodeId,
    bytes: u64,
    own_name: &str,
) -> io::Result<()> {
    let mut peers = peers.lock();
    let limit = peers.limits.max_bytes;
    let Some(stranger) = peers.get_mut(node).filter(|peer| peer.is_stranger()) else { return Ok(()) };
    let now = Instant::now();
    let allowance = stranger.byte_allowance.after_using(bytes as f64 / limit.0 as f64, HOUR, now);
    if allowance.time_overdrawn(HOUR, now).is_some() {
        return Err(io::Error::other(byte_limit::refusal(bytes, limit, own_name)));
    }
    stranger.byte_allowance = allowance;
    Ok(())
}

/// Takes back bytes that were spent, and did not move.
pub(crate) fn refund_bytes(peers: &SharedPeerTable, node: NodeId, bytes: u64) {
    let mut peers = peers.lock();
    let share = bytes as f64 / peers.limits.max_bytes.0 as f64;
    if let Some(peer) = peers.get_mut(node) {
        peer.byte_allowance = peer.byte_allowance.after_refunding(share, HOUR);
    }
}

/// Counts a message or a new stream from a member. Waits if the member is a stranger that is past its limit.
pub(crate) async fn wait_for_message_allowance(peers: &SharedPeerTable, node: NodeId) {
    if let Some(wait) = spend_message(peers, node) {
        tokio::time::sleep(wait).await;
    }
}

/// Counts a message, and gives how long it must wait.
fn spend_message(peers: &SharedPeerTable, node: NodeId) -> Option<Duration> {
    let mut peers = peers.lock();
    let share = 1.0 / f64::from(peers.limits.max_messages);
    let stranger = peers.get_mut(node).filter(|peer| peer.is_stranger())?;
    let now = Instant::now();
    stranger.message_allowance = stranger.message_allowance.after_using(share, SECOND, now);
    stranger.message_allowance.time_overdrawn(SECOND, now)
}
