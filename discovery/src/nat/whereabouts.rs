//! What two members tell each other about where they are.

use std::net::{SocketAddr, UdpSocket};

use serde::{Deserialize, Serialize};
use troc_model::NodeId;

use super::path::{Distance, Plain};
use crate::book::{Book, Contact};
use crate::handle::Shared;
use crate::swarm::Command;
use crate::{Address, address, key};

#[derive(Serialize, Deserialize)]
pub(crate) struct Whereabouts {
    pub(crate) listen: SocketAddr,
    pub(crate) addresses: Vec<Address>,
    /// Its administrator chose the addresses, so none is to be guessed.
    pub(crate) is_advertised: bool,
    pub(crate) hidden: Option<Distance>,
    pub(crate) offers_relay: bool,
    /// Its connection to the receiver.
    pub(crate) sees: Option<Plain>,
}

/// Whereabouts with their names looked up.
pub(crate) struct Resolved(Whereabouts, Vec<SocketAddr>);

impl Book {
    /// This node's addresses, with those of its relays that may be named.
    pub(crate) fn own_addresses(&self, may_name: impl Fn(&Self, NodeId) -> bool) -> Vec<Address> {
        let reach = &self.reach;
        let is_named = |address: &&Address| address.relay.is_some_and(|relay| may_name(self, relay));
        let direct = match &reach.settings.advertise[..] {
            [] => reach.learned.iter().chain(&self.own).map(|&socket| socket.into()).collect(),
            advertised => advertised.to_vec(),
        };
        address::distinct(reach.relays.iter().filter(is_named).cloned().chain(direct))
    }

    /// A node's contact, less the relays that are known to be of grids that the asker is not in.
    pub(crate) fn contact_for(&self, id: NodeId, may_name: impl Fn(&Self, NodeId) -> bool) -> Contact {
        let mut contact = self.contact(id);
        let is_secret = |relay| self.member(relay).is_some() && !may_name(self, relay);
        contact.addresses.retain(|address| !address.relay.is_some_and(is_secret));
        contact
    }

    /// Notes where a member sees this node.
    fn on_seen(&mut self, by: NodeId, Plain { remote: seen, dialed }: Plain) {
        let Some(link) = self.page(by).path.plain() else { return };
        let ip = seen.ip().to_canonical();
        let is_own = |ip| self.own.iter().any(|own| own.ip() == ip);
        let is_public = self.reach.public.is_some_and(|own| is_own(own) && own.is_ipv4() == ip.is_ipv4());
        let distance = match is_own(ip) {
            _ if link.remote.ip().is_loopback() || ip.is_loopback() => return,
            true => Distance::between(ip, link.remote.ip()),
            // No one member's word can take such a node out of service as a relay.
            false if is_public => return,
            // An interface that this node does not listen on, or a temporary IPv6 address.
            false if UdpSocket::bind((ip, 0)).is_ok() => return,
            false => Distance::Translated,
        };
        let before = self.page(by).path.sees.replace((ip, distance));
        // This node may have moved.
        let has_neared = before.is_some_and(|(_, before)| before > distance);
        let farthest = has_neared.then(|| self.pages().filter_map(|(_, page)| Some(page.path.sees?.1)).max());
        self.page(by).path.sees_port = seen.port();
        let dialed = dialed && self.page(by).path.has_inbound();
        self.reach.update(|reach| {
            reach.farthest = farthest.unwrap_or(reach.farthest);
            reach.on_seen(ip, distance);
            if dialed {
                reach.on_dialed(seen, distance);
            }
        });
    }
}

impl Shared {
    pub(crate) fn whereabouts(&self, to: NodeId, may_name: impl Fn(&Book, NodeId) -> bool) -> Whereabouts {
        let mut book = self.book.lock();
        book.page(to).path.told = book.reach.version;
        Whereabouts {
            listen: self.listen,
            addresses: book.own_addresses(may_name),
            is_advertised: !book.reach.settings.advertise.is_empty(),
            hidden: book.reach.hidden(),
            offers_relay: book.reach.offers_relay() && !self.listen.ip().is_loopback(),
            sees: book.page(to).path.plain(),
        }
    }

    pub(crate) async fn resolve(&self, whereabouts: Whereabouts) -> Resolved {
        let sockets = address::resolve_names(self.listen.ip(), &whereabouts.addresses).await;
        Resolved(whereabouts, sockets)
    }

    /// Notes where a member says that it is, and gives where it listens as seen from here.
    pub(crate) fn place(&self, book: &mut Book, node: NodeId, Resolved(said, named): Resolved) -> SocketAddr {
        let page = book.page(node);
        let is_near = page.seen_at.is_some_and(|ip| ip.is_loopback());
        let seen_at = page.seen_at.map(|ip| SocketAddr::new(ip, said.listen.port()));
        let (mut claimed, path) = (address::distinct(said.addresses), &mut page.path);
        let working = path.plain().map(|link| link.remote.ip());
        let is_own = claimed.iter().filter_map(Address::socket).any(|own| Some(own.ip()) == working);
        if let Some(Plain { remote, dialed }) = path.plain() {
            let seen = said.sees.map(|sees| Distance::between(sees.remote.ip(), remote.ip()));
            path.is_inside = dialed || seen.is_some_and(|seen| is_own && Some(seen) < said.hidden);
        }
        if let Some(guess) = seen_at.filter(|_| !said.is_advertised) {
            let relays = claimed.iter().take_while(|address| !address.is_direct()).count();
            let is_likeliest = said.listen.ip().is_unspecified() && said.hidden.is_none();
            claimed.insert(if is_likeliest { relays } else { claimed.len() }, guess.into());
        }
        let addresses = address::distinct(claimed.into_iter().filter(|own| is_near || !own.is_loopback()));
        path.resolved = named.into_iter().filter(|socket| is_near || !socket.ip().is_loopback()).collect();
        (path.hidden, path.offers_relay) = (said.hidden, said.offers_relay);
        if page.addresses != addresses {
            page.addresses = addresses;
            self.changed.notify_one();
        }
        // Of several addresses, the one that is known to work.
        let usable = page.sockets().filter(|&socket| address::may_dial(self.listen.ip(), socket));
        let has_choice = is_own || said.is_advertised || said.listen.ip().is_unspecified();
        let best = usable.min_by_key(|socket| has_choice && Some(socket.ip()) != working);
        said.sees.inspect(|&sees| book.on_seen(node, sees));
        book.reach.wake();
        best.or(seen_at).unwrap_or(said.listen)
    }

    /// Lets a member into Kademlia. One that cannot be dialed asks, but is not asked.
    /// Hole punching also learns where the member sees this node.
    pub(crate) async fn route(&self, node: NodeId) {
        let (sockets, candidates) = {
            let mut book = self.book.lock();
            let is_hidden = book.reach.hidden().is_some();
            let page = book.page(node);
            (
                page.sockets().filter(|_| page.path.is_open()).collect(),
                page.path.candidates(self.listen.port(), is_hidden),
            )
        };
        if !candidates.is_empty() {
            self.command(Command::Nat(super::Command::Candidates(candidates))).await;
        }
        if let Some(peer) = key::peer_id(node) {
            self.command(Command::Admit(peer, sockets)).await;
        }
    }
}
