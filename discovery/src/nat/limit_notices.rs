//! Telling a stranger that this node, as a relay, has slowed its circuits for the limit on its bytes.
//!
//! A slowed circuit can be too slow even for messages. Its ends would then miss each other, and not know why.

use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use troc_model::NodeId;
use troc_model::internal::Capability;

use super::wait_until;
use crate::context::Context;
use crate::peers::PeerTable;
use crate::wire::{self, NatRequest};
use crate::{channel, streams};

const PAUSE_BETWEEN_NOTICES: Duration = Duration::from_secs(10);
/// A stranger goes by a notice for this long.
const NOTICE_LIFETIME: Duration = Duration::from_secs(120);

pub(super) async fn keep_telling_slowed_strangers(context: Arc<Context>) {
    loop {
        wait_until(&context.peers, |peers| !peers.relay_traffic.slowed_strangers.is_empty()).await;
        let slowed = std::mem::take(&mut context.peers.lock().relay_traffic.slowed_strangers);
        let notices =
            slowed.into_iter().map(|node| streams::within(PAUSE_BETWEEN_NOTICES, tell(&context, node)));
        tokio::join!(futures::future::join_all(notices), tokio::time::sleep(PAUSE_BETWEEN_NOTICES));
    }
}

async fn tell(context: &Arc<Context>, stranger: NodeId) -> std::io::Result<()> {
    let build = context.peers.lock().build_of(stranger);
    if build.is_some_and(|build| build.has(Capability::RelayNotices)) {
        let (_, mut stream) = channel::open_stream(context, stranger, wire::NAT).await?;
        streams::send(&mut stream, &NatRequest::NoteLimitReached).await?;
        stream.shutdown().await?;
    }
    Ok(())
}

/// The relays whose notices to this node still hold.
pub(crate) fn recent_senders(peers: &PeerTable) -> Vec<NodeId> {
    let senders = peers.iter().filter(|(_, peer)| {
        peer.connectivity.last_limit_notice.is_some_and(|at| at.elapsed() < NOTICE_LIFETIME)
    });
    senders.map(|(id, _)| id).collect()
}
