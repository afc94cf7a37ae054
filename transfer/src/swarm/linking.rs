//! Making a link to another node, at both ends.

use std::io;
use std::sync::Arc;
use std::time::{Duration, Instant};

use serde::{Deserialize, Serialize};
use troc_model::{Digest, NodeId};

use super::door::{Ticket, knock};
use super::lanes::Lanes;
use crate::manager::{Inner, WALLED_TIME};
use crate::mesh::LinkId;
use crate::meter::unless_stalled;
use crate::network::{Duplex, Peer};
use crate::paced::paced;
use crate::wire::{Request, Wire};

/// A port gets this long to take a connection, beside the time that asking for the tickets took.
const CONNECT_TIME: Duration = Duration::from_millis(1200);
/// How long a node has to open its lanes.
const TICKET_TIME: Duration = Duration::from_secs(30);

/// The answer to [`Request::Link`].
#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Invitation {
    /// The port and the digest of its certificate, unless the node does not listen.
    door: Option<(u16, Digest)>,
    for_messages: Ticket,
    for_pieces: Ticket,
}

impl Inner {
    /// The link to a node, which is made if there is none.
    pub(super) async fn link_to(self: &Arc<Self>, node: NodeId) -> io::Result<LinkId> {
        let contact = self.contact(node);
        let _turn = contact.linking.lock().await;
        let existing = self.hub.change(|state, _| {
            state.links.iter().filter(|(_, link)| link.node == node).map(|(&id, _)| id).max()
        });
        if let Some(link) = existing {
            return Ok(link);
        }
        let (peer, mut wire) = self.open_wire(node).await?;
        if !self.network.knows_swarms(node) {
            return Err(io::Error::other("its version knows no swarms"));
        }
        let started = Instant::now();
        let invitation: Invitation = wire.request(&Request::Link).await?;
        let connect_time = CONNECT_TIME + started.elapsed();
        let (messages, pieces) = tokio::try_join!(
            self.open_lane(peer, invitation.door, invitation.for_messages, false, connect_time),
            self.open_lane(peer, invitation.door, invitation.for_pieces, true, connect_time),
        )?;
        self.add_link(peer, Lanes { messages, pieces })
    }

    async fn open_lane(
        &self,
        peer: Peer,
        door: Option<(u16, Digest)>,
        ticket: Ticket,
        is_paced: bool,
        connect_time: Duration,
    ) -> io::Result<Box<dyn Duplex>> {
        if let Some((ip, (port, certificate))) = peer.ip.zip(door)
            && !self.walled.contains(peer.node)
        {
            match knock((ip, port).into(), certificate, ticket, connect_time).await {
                Ok(lane) => return Ok(lane),
                Err(error) => {
                    tracing::info!(node = ?peer.node, %error, "cannot reach a node's port for swarms; using a libp2p stream");
                    self.walled.add(peer.node, WALLED_TIME);
                }
            }
        }
        let (_, mut wire) = self.open_wire(peer.node).await?;
        wire.send(&Request::Lane { ticket, is_paced }).await?;
        Ok(self.lane_over(wire, peer.node, is_paced))
    }

    pub(crate) fn lane_over(&self, wire: Wire, node: NodeId, is_paced: bool) -> Box<dyn Duplex> {
        if is_paced { paced(wire, self.contact(node).pace.clone()) } else { wire.into_stream() }
    }

    /// Answers [`Request::Link`], and waits for the lanes.
    pub(crate) async fn accept_link(self: &Arc<Self>, peer: Peer, wire: &mut Wire) -> io::Result<()> {
        let ((for_messages, messages), (for_pieces, pieces)) =
            (self.door.expect_lane(), self.door.expect_lane());
        wire.answer(async { Ok(Invitation { door: self.door.open(), for_messages, for_pieces }) }).await?;
        let both = async { tokio::try_join!(messages, pieces).map_err(io::Error::other) };
        let (messages, pieces) = unless_stalled(TICKET_TIME, both).await?;
        self.add_link(peer, Lanes { messages, pieces }).map(drop)
    }
}
