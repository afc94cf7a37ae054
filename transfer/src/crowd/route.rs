//! What a receiver asks of a crowd, and the directions that it gets.

use serde::{Deserialize, Serialize};
use troc_model::{NodeId, SiteId};

use crate::{Offer, Prefer, Protocol};

/// What a receiver can and would like to do.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Wishes {
    pub(crate) prefer: Prefer,
    /// Whether the receiver takes FTP from other nodes than the origin.
    pub(crate) relay: bool,
    /// Whether the receiver takes BitTorrent from librqbit, which is not encrypted.
    pub(crate) can_torrent: bool,
}

/// What a receiver adds to its wishes if it can take part in a swarm.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct SwarmWish {
    /// Whether an earlier swarm has left it pieces past its first gap, which FTP would send again.
    pub has_scattered_pieces: bool,
    /// Whether it is in a swarm with other receivers. Those are likely to want its next blob too.
    pub has_company: bool,
}

/// A node that asks a crowd where to fetch the blob from.
pub struct Receiver {
    pub(crate) node: NodeId,
    pub(crate) site: SiteId,
    pub(crate) wishes: Wishes,
    pub(crate) swarm_wish: Option<SwarmWish>,
    pub(crate) offer: Offer,
    /// Whether a swarm may take the place of an FTP relay, although BitTorrent is not offered.
    pub(crate) may_swarm_without_offer: bool,
    pub(crate) received: u64,
}

/// What a tracker tells a receiver. Only a receiver with a [`SwarmWish`] is told of a swarm.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Direction {
    /// Says only that the tracker is still there.
    Continue,
    /// Fetch by this route from now on.
    Take(Route),
    /// No source is left, and the receiver is out of the crowd.
    NoSource,
    /// Fetch from the blob's swarm from now on. On the wire, the swarm's description follows.
    EnterSwarm,
    /// Become a neighbour of this member of the swarm.
    Meet(NodeId),
    /// Stop being its neighbour.
    Part(NodeId),
}

/// Where to fetch from. Any route by FTP may use a stream instead.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Route {
    /// Counts the routes that one receiver has been given.
    pub serial: u32,
    /// One node, or with BitTorrent up to four.
    pub sources: Vec<NodeId>,
    /// How the bytes move.
    pub way: Way,
}

/// How the bytes of a route move.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Way {
    /// By FTP, from a node that has the blob or is still receiving it.
    Ftp,
    /// By librqbit's BitTorrent, from nodes that have the whole blob. Only released nodes ask for it.
    Torrent,
    /// By a stream, because FTP is not offered and BitTorrent did not work.
    Stream,
}

impl Way {
    pub(crate) fn protocol(self) -> Protocol {
        match self {
            Self::Ftp => Protocol::Ftp,
            Self::Torrent => Protocol::Bittorrent,
            Self::Stream => Protocol::Stream,
        }
    }
}
