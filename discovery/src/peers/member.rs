//! Other nodes, as the crate's user sees them.

use std::net::SocketAddr;

use serde::{Deserialize, Serialize};
use troc_model::{GridId, NodeId, SiteId};

use crate::wire::Neighbour;
use crate::{Address, Rental};

/// A node that has proved its membership.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Member {
    /// The member's public key.
    pub id: NodeId,
    /// The member's label.
    pub name: String,
    /// The member's site.
    pub site: SiteId,
    /// The label of the member's site.
    pub site_name: String,
    /// The grids that the member shares with this node. The list can be empty only for a node of this site.
    pub grids: Vec<GridId>,
    /// Whether the member is of another site, and shares only public grids with this node.
    pub is_stranger: bool,
    /// Who rents the member, if anyone does.
    pub rental: Option<Rental>,
    /// How many tasks the member runs at once.
    pub slots: u32,
    /// Where the member listens, as seen from here.
    pub address: SocketAddr,
}

/// Where a node may be found. The addresses are only hints.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Contact {
    /// The node.
    pub id: NodeId,
    /// The node's addresses, the likeliest first.
    pub addresses: Vec<Address>,
}

impl From<Neighbour> for Contact {
    fn from(neighbour: Neighbour) -> Self {
        Self { id: neighbour.id, addresses: neighbour.addresses }
    }
}
