//! What the rest of a node may know about reachability.

use std::net::IpAddr;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troc_model::NodeId;

use crate::{Address, Discovery};

const SETTLE_TIME: Duration = Duration::from_secs(3);

/// Whether members can dial a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reachability {
    /// One of the farthest did.
    Reachable,
    /// One tried and could not, because of a NAT or a firewall.
    BehindNat,
    /// None has tried, or all are on loopback.
    Unknown,
}

/// What a node does as a relay.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Relaying {
    /// The circuits that it carries now.
    pub circuits: u32,
    /// The circuits that it has refused since it started: to strangers, or for want of room.
    pub refused: u64,
    /// The circuits that it has ended for their bytes or their time.
    pub cut: u64,
}

impl Discovery {
    /// Whether members can dial this node.
    pub fn reachability(&self) -> Reachability {
        self.0.book.lock().reach.reachability()
    }

    /// The addresses that it tells members: those at its relays first, and loopback last.
    pub fn addresses(&self) -> Vec<Address> {
        self.0.book.lock().own_addresses(|_, _| true)
    }

    /// The likeliest IP address for its data ports.
    pub fn ip(&self) -> Option<IpAddr> {
        let told = self.addresses().iter().find_map(Address::socket);
        told.or_else(|| self.0.book.lock().own.first().copied()).map(|socket| socket.ip())
    }

    /// The relays at which it has a reservation, and where they listen.
    pub fn relays(&self) -> Vec<(NodeId, Address)> {
        let relay = |address: &Address| Some((address.relay?, address.with_relay(None)));
        self.0.book.lock().reach.relays.iter().filter_map(relay).collect()
    }

    /// What it does as a relay.
    pub fn relaying(&self) -> Relaying {
        self.0.book.lock().reach.relaying
    }

    /// The relay through which a node is connected, unless it is also connected directly.
    pub fn relay_to(&self, node: NodeId) -> Option<NodeId> {
        self.0.book.lock().get(node).filter(|page| page.path.direct().is_none())?.path.relay()
    }

    /// Whether a member's own ports are worth dialing from here.
    pub fn can_dial(&self, node: NodeId) -> bool {
        self.0.book.lock().get(node).is_some_and(|page| page.path.is_open())
    }

    /// Gives a node that has just started behind a NAT a moment to find a relay.
    pub async fn settled(&self) {
        let lacks_relay = || {
            let reach = &self.0.book.lock().reach;
            reach.hidden().is_some() && reach.relays.is_empty()
        };
        let settle = async {
            self.attached().await;
            let mut changes = self.0.changes();
            while lacks_relay() && changes.changed().await.is_ok() {}
        };
        if !self.0.listen.ip().is_loopback() {
            _ = tokio::time::timeout(SETTLE_TIME, settle).await;
        }
    }
}
