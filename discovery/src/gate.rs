//! Kademlia for members only, and the choice of addresses for every dial.
//!
//! libp2p's pre-shared keys cannot protect QUIC, so anyone can connect. What a peer asks of
//! Kademlia is held back here until it has proved its membership, and is never answered otherwise.
//! One routing table serves all of a node's grids, so each answer is cut down to the nodes that its
//! asker may hear of.

use std::collections::HashMap;
use std::net::IpAddr;
use std::sync::Arc;
use std::task::{Context, Poll};

use libp2p::core::Endpoint;
use libp2p::core::transport::PortUse;
use libp2p::kad;
use libp2p::kad::store::{MemoryStore, RecordStore};
use libp2p::swarm::{
    ConnectionDenied, ConnectionId, FromSwarm, NetworkBehaviour, THandler, THandlerInEvent, THandlerOutEvent,
    ToSwarm,
};
use libp2p::{Multiaddr, PeerId};
use parking_lot::Mutex;

use crate::book::{Book, Page};
use crate::swarm::MAX_PROVIDERS;
use crate::{address, key};

const MAX_HELD_EVENTS: usize = 32;

type Kademlia = kad::Behaviour<MemoryStore>;
type FromHandler = THandlerOutEvent<Kademlia>;
type ToHandler = THandlerInEvent<Kademlia>;

pub(crate) struct Gate {
    pub(crate) kademlia: Kademlia,
    own: PeerId,
    book: Arc<Mutex<Book>>,
    listen: IpAddr,
    held: HashMap<PeerId, Vec<(ConnectionId, THandlerOutEvent<Kademlia>)>>,
}

impl Gate {
    pub(crate) fn new(kademlia: Kademlia, own: PeerId, book: Arc<Mutex<Book>>, listen: IpAddr) -> Self {
        Self { kademlia, own, book, listen, held: HashMap::new() }
    }

    pub(crate) fn is_member(&self, peer: PeerId) -> bool {
        key::node_id(peer).is_some_and(|node| self.book.lock().member(node).is_some())
    }

    fn censor(&self, asker: PeerId, answer: &mut ToHandler) {
        let retain = |peers: &mut Vec<kad::KadPeer>| {
            let (book, asker) = (self.book.lock(), key::node_id(asker));
            peers.retain(|peer| {
                let pair = asker.zip(key::node_id(peer.node_id));
                peer.node_id == self.own || pair.is_some_and(|(asker, node)| book.may_hear_of(asker, node))
            });
        };
        match answer {
            ToHandler::FindNodeRes { closer_peers, .. } | ToHandler::GetRecordRes { closer_peers, .. } => {
                retain(closer_peers);
            }
            ToHandler::GetProvidersRes { closer_peers, provider_peers, .. } => {
                retain(closer_peers);
                retain(provider_peers);
                let book = self.book.lock();
                let page = |peer: &kad::KadPeer| key::node_id(peer.node_id).and_then(|node| book.get(node));
                provider_peers.retain(|peer| !page(peer).is_some_and(Page::seems_dead));
            }
            _ => {}
        }
    }

    /// A full store would refuse a new provider, and go on naming ones that may be long gone.
    fn make_room(&mut self, key: &kad::RecordKey, newcomer: PeerId) {
        let (store, own) = (self.kademlia.store_mut(), self.own);
        let records = store.providers(key);
        if records.len() >= MAX_PROVIDERS && records.iter().all(|record| record.provider != newcomer) {
            let oldest =
                records.iter().filter(|record| record.provider != own).min_by_key(|record| record.expires);
            oldest.inspect(|oldest| store.remove_provider(key, &oldest.provider));
        }
    }

    /// Lets Kademlia see what a new member sent while it was being checked.
    pub(crate) fn open(&mut self, peer: PeerId) {
        for (connection, event) in self.held.remove(&peer).unwrap_or_default() {
            self.kademlia.on_connection_handler_event(peer, connection, event);
        }
    }
}

impl NetworkBehaviour for Gate {
    type ConnectionHandler = THandler<Kademlia>;
    type ToSwarm = kad::Event;

    fn handle_pending_outbound_connection(
        &mut self,
        connection: ConnectionId,
        peer: Option<PeerId>,
        given: &[Multiaddr],
        role: Endpoint,
    ) -> Result<Vec<Multiaddr>, ConnectionDenied> {
        let routed = self.kademlia.handle_pending_outbound_connection(connection, peer, given, role)?;
        let mut book = self.book.lock();
        let page = peer.and_then(key::node_id).and_then(|node| book.get_mut(node)).map(|page| {
            page.has_untried_address = false;
            &*page
        });
        // AutoNAT and hole punching dial where the peer says. A relay has vouched for a relayed one.
        let is_trusted = page.is_some_and(|page| page.member.is_some() || page.path.relay().is_some());
        if !is_trusted && !given.iter().all(address::is_circuit) {
            return Err(ConnectionDenied::new("not a member"));
        }
        let known = page.into_iter().flat_map(|page| page.sockets());
        let all = known.chain(routed.iter().filter_map(address::socket));
        let targets = address::distinct(all.filter(|&target| address::may_dial(self.listen, target)));
        // TCP costs less per byte, and tells at once when the other process has died.
        let quic = targets.iter().filter(|_| page.is_some_and(|page| page.dial_failed));
        Ok(targets.iter().copied().map(address::tcp).chain(quic.copied().map(address::quic)).collect())
    }

    fn handle_established_inbound_connection(
        &mut self,
        connection: ConnectionId,
        peer: PeerId,
        local: &Multiaddr,
        remote: &Multiaddr,
    ) -> Result<THandler<Self>, ConnectionDenied> {
        self.kademlia.handle_established_inbound_connection(connection, peer, local, remote)
    }

    fn handle_established_outbound_connection(
        &mut self,
        connection: ConnectionId,
        peer: PeerId,
        address: &Multiaddr,
        role: Endpoint,
        port_use: PortUse,
    ) -> Result<THandler<Self>, ConnectionDenied> {
        self.kademlia.handle_established_outbound_connection(connection, peer, address, role, port_use)
    }

    fn on_swarm_event(&mut self, event: FromSwarm) {
        if let FromSwarm::ConnectionClosed(closed) = event
            && closed.remaining_established == 0
        {
            self.held.remove(&closed.peer_id);
        }
        self.kademlia.on_swarm_event(event);
    }

    fn on_connection_handler_event(
        &mut self,
        peer: PeerId,
        connection: ConnectionId,
        event: THandlerOutEvent<Self>,
    ) {
        if self.is_member(peer) {
            self.open(peer);
            if let FromHandler::AddProvider { key, .. } = &event {
                self.make_room(key, peer);
            }
            return self.kademlia.on_connection_handler_event(peer, connection, event);
        }
        let held = self.held.entry(peer).or_default();
        if held.len() < MAX_HELD_EVENTS {
            held.push((connection, event));
        }
    }

    fn poll(&mut self, context: &mut Context<'_>) -> Poll<ToSwarm<kad::Event, THandlerInEvent<Self>>> {
        let mut polled = self.kademlia.poll(context);
        if let Poll::Ready(ToSwarm::NotifyHandler { peer_id, event, .. }) = &mut polled {
            self.censor(*peer_id, event);
        }
        polled
    }
}
