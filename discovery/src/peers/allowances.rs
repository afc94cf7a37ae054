//! Holding each stranger to the [limits](crate::Limits) on its bytes and messages.

use std::io;
use std::time::Duration;

use tokio::time::Instant;
use troc_model::NodeId;
use troc_model::internal::byte_limit;

use super::SharedPeerTable;

const SECOND: Duration = Duration::from_secs(1);
pub(super) const HOUR: Duration = Duration::from_secs(3600);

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
