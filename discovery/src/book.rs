//! What a node knows of other nodes.

use std::collections::{HashMap, HashSet};
use std::net::{IpAddr, SocketAddr};

use serde::{Deserialize, Serialize};
use troc_model::{GridId, NodeId, SiteId};

use crate::bans::Ancestry;
use crate::limits::{Allowance, Limits};
use crate::nat::{Path, Reach};
use crate::{Address, Rental, address};

const MAX_NODES: usize = 20_000;

/// A node that has proved its membership.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// Its key.
    pub id: NodeId,
    /// Its label.
    pub name: String,
    /// Its site.
    pub site: SiteId,
    /// Its site's label.
    pub site_name: String,
    /// The grids that it has proved and that this node is in too. Only for a node of this site can
    /// there be none.
    pub grids: Vec<GridId>,
    /// Whether it is of another site, and those grids are all public.
    pub is_stranger: bool,
    /// Who rents it, if anyone does.
    pub rental: Option<Rental>,
    /// How many tasks it runs at once.
    pub slots: u32,
    /// Where it listens, as seen from here.
    pub address: SocketAddr,
}

/// Where a node may be found. It is only a hint.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contact {
    /// The node.
    pub id: NodeId,
    /// Its addresses, the likeliest first.
    pub addresses: Vec<Address>,
}

#[derive(Default)]
pub(crate) struct Page {
    pub(crate) addresses: Vec<Address>,
    pub(crate) path: Path,
    pub(crate) member: Option<Member>,
    pub(crate) ancestry: Option<Ancestry>,
    pub(crate) messages: Allowance,
    pub(crate) bytes: Allowance,
    /// Whether it has ever proved itself a member, also before a restart.
    pub(crate) met: bool,
    /// Where its latest direct connection came from or went to.
    pub(crate) seen_at: Option<IpAddr>,
    /// The last dial failed, so the next tries QUIC as well as TCP.
    pub(crate) dial_failed: bool,
    /// A new address has been heard of since the last dial began.
    pub(crate) has_untried_address: bool,
    /// It did not answer the last census.
    pub(crate) silent: bool,
}

impl Page {
    /// A failed dial says nothing of a node that has relays.
    pub(crate) fn seems_dead(&self) -> bool {
        self.dial_failed && self.addresses.iter().all(Address::is_direct)
    }

    /// Where it can be dialed without a relay.
    pub(crate) fn sockets(&self) -> impl Iterator<Item = SocketAddr> {
        self.addresses.iter().filter_map(Address::socket).chain(self.path.resolved.iter().copied())
    }
}

#[derive(Default)]
pub(crate) struct Book {
    pages: HashMap<NodeId, Page>,
    pub(crate) limits: Limits,
    pub(crate) expelled: HashSet<NodeId>,
    /// The addresses of this node's interfaces.
    pub(crate) own: Vec<SocketAddr>,
    pub(crate) reach: Reach,
}

impl Book {
    pub(crate) fn get(&self, node: NodeId) -> Option<&Page> {
        self.pages.get(&node)
    }

    pub(crate) fn get_mut(&mut self, node: NodeId) -> Option<&mut Page> {
        self.pages.get_mut(&node)
    }

    pub(crate) fn pages(&self) -> impl Iterator<Item = (NodeId, &Page)> {
        self.pages.iter().map(|(id, page)| (*id, page))
    }

    pub(crate) fn member(&self, node: NodeId) -> Option<&Member> {
        self.get(node)?.member.as_ref()
    }

    /// Whether one member may hear of another: only if they are of one site or in one grid.
    pub(crate) fn may_hear_of(&self, asker: NodeId, node: NodeId) -> bool {
        self.member(asker).zip(self.member(node)).is_some_and(|(asker, other)| {
            asker.site == other.site || asker.grids.iter().any(|grid| other.grids.contains(grid))
        })
    }

    /// The nodes that have proved their membership since this one started.
    pub(crate) fn members(&self) -> Vec<NodeId> {
        self.pages.values().filter_map(|page| Some(page.member.as_ref()?.id)).collect()
    }

    pub(crate) fn page(&mut self, node: NodeId) -> &mut Page {
        if self.pages.len() >= MAX_NODES && !self.pages.contains_key(&node) {
            // Anyone can be a stranger, as often as they like.
            let is_stranger = |page: &Page| page.member.as_ref().is_some_and(|member| member.is_stranger);
            self.pages.retain(|_, page| page.met && !page.silent && !is_stranger(page));
        }
        self.pages.entry(node).or_default()
    }

    /// Forgets a stranger whose connection has closed.
    pub(crate) fn forget_stranger(&mut self, node: NodeId) {
        if self.pages.get(&node).is_some_and(|page| !page.met && page.addresses.is_empty()) {
            self.pages.remove(&node);
        }
    }

    /// Notes what someone else said of a node, after what is known first hand.
    pub(crate) fn hint(&mut self, contact: Contact) {
        let page = self.page(contact.id);
        let own_word = page.addresses.iter().take(address::MAX_ADDRESSES / 2).cloned();
        let addresses = address::distinct(own_word.chain(contact.addresses).chain(page.addresses.clone()));
        page.has_untried_address |= addresses.iter().any(|address| !page.addresses.contains(address));
        page.addresses = addresses;
    }

    pub(crate) fn contact(&self, id: NodeId) -> Contact {
        Contact { id, addresses: self.get(id).map(|page| page.addresses.clone()).unwrap_or_default() }
    }

    /// The members ever met, in a stable order.
    pub(crate) fn met(&self) -> Vec<Contact> {
        let mut met: Vec<_> =
            self.pages.iter().filter(|(_, page)| page.met).map(|(id, _)| self.contact(*id)).collect();
        met.sort_by_key(|contact| contact.id);
        met
    }
}
