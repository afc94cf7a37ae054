//! Who may become a neighbour in a torrent.
//!
//! A tracker tells a swarm's key only to the nodes that may have the blob, and the torrent's id follows from
//! the key. So a receiver whose own claim is a share admits any node that names the id, without asking the
//! share's owner. Any other receiver checks the asker against its own claim. A node that had the blob before
//! knows no key, and checks the asker's claim as it does for FTP.

use std::io;
use std::sync::Arc;

use troc_cache::internal::open_unchecked;
use troc_model::{BlobRef, NodeId};

use super::frames::Frame;
use super::lanes::LinkEnd;
use super::torrent::Torrent;
use crate::access::{Claim, refusal};
use crate::attempts::MAX_DOWNLOADS;
use crate::manager::Inner;
use crate::mesh::{Layout, LinkId, Message, PieceSet, TorrentId};
use crate::network::Peer;

/// Each of the link's two nodes has only so many downloads at once.
const MAX_TORRENTS_PER_LINK: usize = 2 * MAX_DOWNLOADS;

impl Inner {
    /// Asks a node to become a neighbour, and tells the tracker if there is no link to it.
    pub(super) async fn meet(self: Arc<Self>, node: NodeId, id: TorrentId, blob: BlobRef, claim: Claim) {
        let is_liar = self
            .hub
            .change(|state, _| state.torrent(id))
            .is_some_and(|torrent| torrent.has_been_lied_to_by(node));
        let linked = if is_liar {
            Err(io::Error::other("it has sent a wrong piece"))
        } else {
            self.link_to(node).await
        };
        let link = linked.inspect_err(|error| tracing::debug!(?node, %error, "cannot make a link")).ok();
        self.hub.change(|state, now| {
            if state.neighbours(id).any(|(neighbour, _)| neighbour == node) {
                return;
            }
            match link.and_then(|link| Some((link, state.links.get_mut(&link)?))) {
                Some((link_id, link)) => {
                    link.opening.insert(id);
                    link.used_at = now;
                    state.send(link_id, (Some(id), Frame::Open(blob, claim)), now);
                }
                None => state.report(id, node, None),
            }
        });
    }

    async fn admit(
        &self,
        peer: Peer,
        link: LinkId,
        id: TorrentId,
        blob: BlobRef,
        claim: Claim,
    ) -> io::Result<()> {
        let known = self.hub.change(|state, _| state.torrent(id));
        let seed =
            match known.as_ref().and_then(|torrent| torrent.arrival.as_ref()).map(|arrival| arrival.claim) {
                Some(Claim::Share { .. }) => None,
                Some(own_claim) => self.check(peer, blob, own_claim).await.map(|_| None)?,
                None if self.holds(blob, self.check(peer, blob, claim).await?) => {
                    let layout = Layout::of(blob.size).ok_or_else(refusal)?;
                    Some(Torrent { blob, layout, file: open_unchecked(&self.store, blob)?, arrival: None })
                }
                None => return Err(refusal()),
            };
        let is_met = self.hub.change(|state, now| {
            if state.mesh.torrents_over(link) >= MAX_TORRENTS_PER_LINK {
                return false;
            }
            if let Some(seed) = seed.filter(|_| state.torrent(id).is_none())
                && state.make_room_for_seed(now)
            {
                let have = PieceSet::full(seed.layout);
                state.add_torrent(id, Arc::new(seed), have, now);
            }
            state
                .torrent(id)
                .is_some_and(|torrent| torrent.blob == blob && !torrent.has_been_lied_to_by(peer.node))
                && state.mesh.meet(link, id)
        });
        if is_met { Ok(()) } else { Err(io::Error::other("there is no room for it")) }
    }
}

impl LinkEnd {
    /// Answers an `Open`. Checking the asker's right may need another node's answer, so it runs in a task of
    /// its own and does not hold up the link.
    pub(super) fn on_open(&self, id: TorrentId, blob: BlobRef, claim: Claim) {
        let (inner, peer, link) = (self.inner.clone(), self.peer, self.link);
        let refuse = move |inner: &Inner| {
            inner.hub.change(|state, now| state.send(link, (Some(id), Frame::Message(Message::Leave)), now));
        };
        let Ok(permit) = inner.contact(peer.node).requests.clone().try_acquire_owned() else {
            return refuse(&inner);
        };
        tokio::spawn(async move {
            if let Err(error) = inner.admit(peer, link, id, blob, claim).await {
                tracing::debug!(node = ?peer.node, %error, "refused a neighbour");
                refuse(&inner);
            }
            drop(permit);
        });
    }

    /// Passes a message to the mesh. If it is the answer to an `Open`, the sender first becomes a neighbour.
    pub(super) fn on_message(&self, id: TorrentId, message: Message) {
        self.inner.hub.change(|state, now| {
            let is_welcome = matches!(message, Message::Bitfield(_));
            let is_answer = (is_welcome || message == Message::Leave)
                && state.links.get_mut(&self.link).is_some_and(|link| link.opening.remove(&id));
            if is_answer && !(is_welcome && state.mesh.meet(self.link, id)) {
                state.report(id, self.peer.node, None);
                if is_welcome {
                    state.send(self.link, (Some(id), Frame::Message(Message::Leave)), now);
                }
            }
            state.mesh.on_message(self.link, id, message, now);
        });
    }
}
