//! How this node is connected to one peer, and what lies between the two.

use std::net::{IpAddr, SocketAddr};

use libp2p::Multiaddr;
use libp2p::swarm::ConnectionId;
use troc_model::NodeId;

use crate::address;
use crate::wire::{Distance, PlainConnection};

#[derive(Clone, Copy)]
pub(crate) struct Connection {
    pub(crate) id: ConnectionId,
    pub(crate) kind: ConnectionKind,
}

#[derive(Clone, Copy)]
pub(crate) enum ConnectionKind {
    Plain(PlainConnection),
    /// Made by hole punching. It passes no relay, but proves nothing about either node's ports.
    Punched {
        remote: SocketAddr,
    },
    Relayed {
        relay: NodeId,
    },
}

/// Where a peer sees this node.
#[derive(Clone, Copy)]
pub(crate) struct Observation {
    pub(crate) ip: IpAddr,
    pub(crate) port: u16,
    /// How far away the peer must be to see that address.
    pub(crate) distance: Distance,
}

#[derive(Default)]
pub(crate) struct Connectivity {
    pub(crate) connections: Vec<Connection>,
    /// The sockets that the host names among the peer's addresses last stood for.
    pub(crate) resolved_names: Vec<SocketAddr>,
    pub(crate) observation: Option<Observation>,
    /// Whether the latest plain connection left by TCP from this node's listening port.
    pub(crate) dialed_from_listening_port: bool,
    /// The distance from which the peer says that it cannot be dialed.
    pub(crate) hidden_from: Option<Distance>,
    /// Whether a plain connection has shown that this node is nearer to the peer than `hidden_from`.
    pub(crate) is_near_enough_to_dial: bool,
    pub(crate) offers_relay: bool,
    /// When the peer, as a relay, last said that this node is past its limit on a stranger's bytes.
    pub(crate) last_limit_notice: Option<tokio::time::Instant>,
    /// The version of this node's address report that the peer was last sent.
    pub(crate) sent_report_version: u64,
    /// Set for a newcomer with a good token: the inviter, to which this node will relay one circuit.
    pub(crate) may_reach_inviter: Option<NodeId>,
}

impl Connectivity {
    fn plain_connections(&self) -> impl Iterator<Item = PlainConnection> {
        self.connections.iter().filter_map(|connection| match connection.kind {
            ConnectionKind::Plain(plain) => Some(plain),
            _ => None,
        })
    }

    /// A plain connection, and if possible one that this node opened by TCP.
    pub(crate) fn plain_connection(&self) -> Option<PlainConnection> {
        self.plain_connections().max_by_key(|plain| plain.is_outbound_tcp)
    }

    /// Whether there is a plain connection that this node did not itself open by TCP.
    pub(crate) fn may_have_been_dialed(&self) -> bool {
        self.plain_connections().any(|plain| !plain.is_outbound_tcp)
    }

    /// The peer's end of a connection that passes no relay.
    pub(crate) fn direct_socket(&self) -> Option<SocketAddr> {
        self.connections.iter().find_map(|connection| match connection.kind {
            ConnectionKind::Plain(PlainConnection { remote, .. }) | ConnectionKind::Punched { remote } => {
                Some(remote)
            }
            ConnectionKind::Relayed { .. } => None,
        })
    }

    /// The relay of a relayed connection, if there is such a connection.
    pub(crate) fn relay(&self) -> Option<NodeId> {
        self.connections.iter().find_map(|connection| match connection.kind {
            ConnectionKind::Relayed { relay } => Some(relay),
            _ => None,
        })
    }

    /// How far away the peer is, going by where it sees this node.
    pub(crate) fn distance(&self) -> Option<Distance> {
        Some(self.observation?.distance)
    }

    /// Where others may punch a hole to this node, going by where the peer sees it. Most NATs keep a
    /// connection's port if they can, so the listening port is the best guess when none was observed.
    pub(crate) fn hole_punching_candidates(&self, listening_port: u16, is_hidden: bool) -> Vec<Multiaddr> {
        let Some(observation) = self.observation else { return Vec::new() };
        if is_hidden && observation.distance == Distance::Subnet {
            return Vec::new();
        }
        let tcp_port = if self.dialed_from_listening_port { observation.port } else { listening_port };
        vec![
            address::tcp(SocketAddr::new(observation.ip, tcp_port)),
            address::quic(SocketAddr::new(observation.ip, listening_port)),
        ]
    }

    /// Whether the peer's own ports are worth dialing from here.
    pub(crate) fn is_worth_dialing(&self) -> bool {
        let is_hidden_from_here = self.hidden_from.is_some() && !self.is_near_enough_to_dial;
        let is_only_relayed = self.relay().is_some() && self.direct_socket().is_none();
        !is_hidden_from_here && !is_only_relayed
    }
}
