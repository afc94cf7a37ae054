//! What a receiver asks of a crowd, and the route that it gets.

use serde::{Deserialize, Serialize};
use troc_model::{NodeId, SiteId};

use crate::{Offer, Prefer, Protocol};

/// What a receiver can and would like to do.
#[derive(Clone, Copy, Debug, Serialize, Deserialize)]
pub struct Wishes {
    pub(crate) prefer: Prefer,
    /// Whether the receiver takes FTP from other nodes than the origin.
    pub(crate) relay: bool,
    pub(crate) can_torrent: bool,
}

/// A node that asks a crowd where to fetch the blob from.
pub struct Receiver {
    pub(crate) node: NodeId,
    pub(crate) site: SiteId,
    pub(crate) wishes: Wishes,
    pub(crate) offer: Offer,
    pub(crate) received: u64,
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
    /// By BitTorrent, from nodes that have the whole blob.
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
