//! The small requests by which nodes find each other behind NAT.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use libp2p::kad::KBucketKey;
use libp2p::{PeerId, StreamProtocol};
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::io::AsyncWriteExt;
use troc_model::NodeId;

use super::Whereabouts;
use crate::book::{Book, Contact};
use crate::handle::Shared;
use crate::streams::{self, Stream};
use crate::token::Invitation;
use crate::{Address, Token, key};

pub(crate) const PROTOCOL: StreamProtocol = StreamProtocol::new("/troc/reach/1");
const ASKED_FOR_A_NODE: usize = 4;
const FIND_TIME: Duration = Duration::from_secs(2);

#[derive(Serialize, Deserialize)]
pub(crate) enum Request {
    /// The answer is the other's whereabouts.
    Tell(Whereabouts),
    /// The answer is that node's addresses.
    Find(NodeId),
    /// From a stranger to a relay, for one circuit to the inviter. The invitation is blinded, so
    /// that the relay cannot use it. The answer is the inviter's.
    Knock(NodeId, Invitation),
    /// From a relay to the inviter. The answer says whether the blinded invitation is good.
    Vouch(Invitation),
}

/// Asks a relay for a circuit to the node that issued a token, and gives that node's verdict.
pub(crate) async fn knock(
    control: &libp2p_stream::Control,
    relay: PeerId,
    token: &Token,
) -> io::Result<Result<(), String>> {
    let mut stream = streams::open(control, relay, PROTOCOL).await?;
    streams::send(&mut stream, &Request::Knock(token.inviter, token.invitation.blinded())).await?;
    streams::receive(&mut stream).await.map_err(|_| io::Error::other("its relay has lost touch with it"))
}

impl Shared {
    async fn request<T: DeserializeOwned>(
        self: &Arc<Self>,
        node: NodeId,
        request: &Request,
    ) -> io::Result<T> {
        let (_, mut stream) = self.open(node, PROTOCOL).await?;
        streams::send(&mut stream, request).await?;
        streams::receive(&mut stream).await
    }

    fn whereabouts_for(&self, node: NodeId) -> Whereabouts {
        self.whereabouts(node, |book, relay| book.may_hear_of(node, relay))
    }

    /// Exchanges whereabouts with a member.
    pub(super) async fn tell(self: &Arc<Self>, node: NodeId) -> io::Result<()> {
        self.channel(node).member().await?;
        let answer = self.request(node, &Request::Tell(self.whereabouts_for(node))).await?;
        self.hear(node, answer).await;
        Ok(())
    }

    async fn hear(&self, node: NodeId, whereabouts: Whereabouts) {
        let resolved = self.resolve(whereabouts).await;
        {
            let mut book = self.book.lock();
            let address = self.place(&mut book, node, resolved);
            if let Some(member) = &mut book.page(node).member {
                member.address = address;
            }
        }
        self.route(node).await;
    }

    /// Looks for a node that Kademlia does not route to. It has greeted those nearest to its id, and
    /// a lookup leaves this node connected to them.
    pub(super) async fn find(self: &Arc<Self>, node: NodeId) {
        let position = |node| key::peer_id(node).map(KBucketKey::from);
        let Some(target) = position(node) else { return };
        let mut connected: Vec<NodeId> = {
            let book = self.book.lock();
            book.pages().filter(|(_, page)| page.path.direct().is_some()).map(|(id, _)| id).collect()
        };
        connected.sort_by_cached_key(|&other| position(other).map(|other| other.distance(&target)));
        connected.truncate(ASKED_FOR_A_NODE);
        let ask = |other| async move {
            let request = Request::Find(node);
            if let Ok(addresses) = streams::within(FIND_TIME, self.request(other, &request)).await {
                self.book.lock().hint(Contact { id: node, addresses });
            }
        };
        futures::future::join_all(connected.into_iter().map(ask)).await;
    }

    pub(crate) async fn answer_reach(self: Arc<Self>, asker: NodeId, mut stream: Stream) -> io::Result<()> {
        match streams::receive(&mut stream).await? {
            Request::Knock(inviter, invitation) => {
                streams::send(&mut stream, &self.answer_knock(asker, inviter, invitation).await?).await?;
            }
            _ if self.member(asker).is_none() => return Err(io::Error::other("not a member")),
            Request::Tell(whereabouts) => {
                self.hear(asker, whereabouts).await;
                streams::send(&mut stream, &self.whereabouts_for(asker)).await?;
            }
            Request::Find(node) => streams::send(&mut stream, &self.addresses_for(asker, node)).await?,
            Request::Vouch(invitation) => {
                streams::send(&mut stream, &invitation.check_blinded(&self.credentials())).await?;
            }
        }
        stream.shutdown().await
    }

    fn addresses_for(&self, asker: NodeId, node: NodeId) -> Vec<Address> {
        let (book, may_name) = (self.book.lock(), |book: &Book, node| book.may_hear_of(asker, node));
        if may_name(&book, node) { book.contact_for(node, may_name).addresses } else { Vec::new() }
    }

    async fn answer_knock(
        self: &Arc<Self>,
        stranger: NodeId,
        inviter: NodeId,
        invitation: Invitation,
    ) -> io::Result<Result<(), String>> {
        let is_served = |book: &Book| {
            let page = book.get(inviter).filter(|page| page.member.is_some() && page.path.direct().is_some());
            page.is_some_and(|page| page.addresses.iter().any(|address| address.relay == Some(self.id())))
        };
        if !is_served(&self.book.lock()) {
            return Err(io::Error::other("this node does not relay for the inviter"));
        }
        let verdict: Result<(), String> = self.request(inviter, &Request::Vouch(invitation)).await?;
        self.book.lock().page(stranger).path.invited_by = verdict.is_ok().then_some(inviter);
        Ok(verdict)
    }
}
