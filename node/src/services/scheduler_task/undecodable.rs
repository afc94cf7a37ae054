//! Counting the messages that cannot be decoded, and warning of them without flooding the log.

use std::collections::HashMap;
use std::fmt::Display;
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::Duration;

use troc_discovery::Member;
use troc_model::NodeId;
use troc_model::internal::{Build, Instant};

use crate::services::clock::now;

/// The least time between two warnings about one peer.
const WARNING_INTERVAL: Duration = Duration::from_secs(60);
/// The most peers that are warned of within one `WARNING_INTERVAL`.
const MAX_WARNED_PEERS: usize = 16;

pub(super) struct UndecodableMessages {
    count: Arc<AtomicU64>,
    last_warnings: HashMap<NodeId, Instant>,
}

impl UndecodableMessages {
    pub(super) fn new(count: Arc<AtomicU64>) -> Self {
        Self { count, last_warnings: HashMap::new() }
    }

    pub(super) fn report(&mut self, sender: &Member, build: Build, error: impl Display) {
        if self.count_and_decide_to_warn(sender.id, now()) {
            tracing::warn!(
                "cannot decode a message from {} of the site {}, which runs troc {}: {error}; \
                 this node runs troc {}, so upgrade the older of the two",
                sender.name,
                sender.site_name,
                build.version,
                Build::CURRENT.version,
            );
        }
    }

    fn count_and_decide_to_warn(&mut self, sender: NodeId, now: Instant) -> bool {
        self.count.fetch_add(1, Ordering::Relaxed);
        self.last_warnings.retain(|_, warned| now - *warned < WARNING_INTERVAL);
        if self.last_warnings.contains_key(&sender) || self.last_warnings.len() >= MAX_WARNED_PEERS {
            return false;
        }
        self.last_warnings.insert(sender, now);
        true
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_message_is_counted_and_each_peer_is_warned_of_once_a_minute() {
        let mut messages = UndecodableMessages::new(Arc::default());
        let mut warns = |peer: u8, seconds: u64| {
            messages.count_and_decide_to_warn(NodeId([peer; 32]), Instant::at(Duration::from_secs(seconds)))
        };
        assert_eq!([warns(1, 0), warns(1, 59), warns(2, 59), warns(1, 60)], [true, false, true, true]);
        assert_eq!(messages.count.load(Ordering::Relaxed), 4);
    }

    #[test]
    fn many_peers_cannot_flood_the_log() {
        let mut messages = UndecodableMessages::new(Arc::default());
        let peers = (0..=u8::MAX).map(|peer| NodeId([peer; 32]));
        let warnings = peers.filter(|&peer| messages.count_and_decide_to_warn(peer, Instant::ORIGIN)).count();
        assert_eq!(warnings, MAX_WARNED_PEERS);
    }
}
