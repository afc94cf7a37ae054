//! How this node is connected to another, and what lies between them.

use std::net::{IpAddr, SocketAddr};

use libp2p::Multiaddr;
use libp2p::swarm::ConnectionId;
use serde::{Deserialize, Serialize};
use troc_model::NodeId;

use crate::address;

/// A node that can be dialed from one distance is taken to be open to the nearer ones too.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub(crate) enum Distance {
    Subnet,
    Routed,
    /// The other end sees an address that is not the node's own.
    Translated,
}

impl Distance {
    /// Netmasks are not known here, so the usual ones are assumed.
    pub(super) fn between(one: IpAddr, other: IpAddr) -> Self {
        match (one, other) {
            (IpAddr::V4(one), IpAddr::V4(other)) if one.octets()[..3] == other.octets()[..3] => Self::Subnet,
            (IpAddr::V6(one), IpAddr::V6(other)) if one.octets()[..8] == other.octets()[..8] => Self::Subnet,
            _ => Self::Routed,
        }
    }
}

/// One connection.
#[derive(Clone, Copy)]
pub(super) enum Link {
    Plain(Plain),
    /// It is direct, but proves nothing about either end's ports.
    Punched(SocketAddr),
    Relayed(NodeId),
}

#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub(crate) struct Plain {
    pub(crate) remote: SocketAddr,
    /// Whether this end opened it, by TCP. UDP may pass a NAT on the strength of earlier packets.
    pub(crate) dialed: bool,
}

#[derive(Default)]
pub(crate) struct Path {
    pub(super) links: Vec<(ConnectionId, Link)>,
    /// What the names among its addresses last stood for.
    pub(crate) resolved: Vec<SocketAddr>,
    /// Where it sees this node, and how far away that makes it.
    pub(super) sees: Option<(IpAddr, Distance)>,
    pub(super) sees_port: u16,
    /// Whether the latest plain connection left from this node's listening port.
    pub(super) showed_port: bool,
    /// The distance from which it says that it cannot be dialed.
    pub(super) hidden: Option<Distance>,
    /// Whether a plain connection has shown that this node is nearer to it than that.
    pub(super) is_inside: bool,
    pub(super) offers_relay: bool,
    /// The version of this node's whereabouts that it was last told.
    pub(super) told: u64,
    /// For a stranger with a token: the member to which it may have one circuit.
    pub(super) invited_by: Option<NodeId>,
}

impl Path {
    pub(super) fn plain(&self) -> Option<Plain> {
        let plain = self.links.iter().filter_map(|(_, link)| match link {
            Link::Plain(plain) => Some(*plain),
            _ => None,
        });
        plain.max_by_key(|plain| plain.dialed)
    }

    pub(super) fn has_inbound(&self) -> bool {
        self.links.iter().any(|(_, link)| matches!(link, Link::Plain(Plain { dialed: false, .. })))
    }

    /// The other end of a connection that passes no relay.
    pub(super) fn direct(&self) -> Option<SocketAddr> {
        self.links.iter().find_map(|(_, link)| match link {
            Link::Plain(Plain { remote, .. }) | Link::Punched(remote) => Some(*remote),
            Link::Relayed(_) => None,
        })
    }

    pub(crate) fn relay(&self) -> Option<NodeId> {
        self.links.iter().find_map(|(_, link)| match link {
            Link::Relayed(relay) => Some(*relay),
            _ => None,
        })
    }

    /// Where a hole to this node may be punched, going by where the other sees it. Most NATs keep
    /// the port if they can.
    pub(super) fn candidates(&self, port: u16, is_hidden: bool) -> Vec<Multiaddr> {
        let Some((ip, _)) = self.sees.filter(|sees| !is_hidden || sees.1 > Distance::Subnet) else {
            return Vec::new();
        };
        let tcp_port = if self.showed_port { self.sees_port } else { port };
        vec![address::tcp((ip, tcp_port).into()), address::quic((ip, port).into())]
    }

    /// Whether its ports are worth dialing from here.
    pub(super) fn is_open(&self) -> bool {
        (self.hidden.is_none() || self.is_inside) && (self.direct().is_some() || self.relay().is_none())
    }
}
