//! What this node has learned about whether others can dial it.

use std::net::{IpAddr, SocketAddr};

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use tokio::sync::watch;

use crate::wire::Distance;
use crate::{Address, NetworkSettings, address};

/// Whether members can dial a node.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Reachability {
    /// One of the farthest members has dialed the node.
    Reachable,
    /// A member could not dial the node, because of a NAT or a firewall.
    BehindNat,
    /// No member has tried to dial the node, or all members are on loopback.
    Unknown,
}

/// What a node does as a relay.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Relaying {
    /// The circuits that the node carries now.
    pub circuits: u32,
    /// The circuits that the node has refused since it started: to nodes that are not members, or for want
    /// of room.
    pub refused: u64,
    /// The circuits that the node has ended because they reached the limit on bytes or on time.
    pub cut: u64,
}

#[derive(Default)]
pub(crate) struct OwnReachability {
    pub(crate) settings: NetworkSettings,
    pub(crate) farthest_member: Option<Distance>,
    /// The greatest distance from which this node has been dialed.
    dialed_from: Option<Distance>,
    /// The distance from which a probe last failed.
    probe_failed_from: Option<Distance>,
    /// The socket outside this node's NAT at which the node was dialed.
    pub(crate) forwarded_socket: Option<SocketAddr>,
    /// A public address of this node's own interfaces, at which it was dialed from another subnet.
    pub(crate) proven_public_ip: Option<IpAddr>,
    /// This node's addresses at the relays where it has a reservation.
    pub(crate) relayed_addresses: Vec<Address>,
    /// Goes up whenever members must be sent a new address report.
    pub(crate) report_version: u64,
    pub(crate) relaying: Relaying,
    changes: watch::Sender<()>,
}

/// The parts of an address report that can change while the node runs, and that members must hear of.
#[derive(PartialEq)]
struct Reported {
    hidden_from: Option<Distance>,
    forwarded_socket: Option<SocketAddr>,
    relayed_addresses: Vec<Address>,
}

impl OwnReachability {
    pub(crate) fn was_dialed_from_farthest(&self) -> bool {
        self.dialed_from >= self.farthest_member
    }

    /// The distance from which this node needs a relay. A node behind a NAT assumes that it needs one,
    /// without waiting for a probe to fail.
    pub(crate) fn hidden_from(&self) -> Option<Distance> {
        if self.was_dialed_from_farthest() {
            return None;
        }
        let is_behind_nat =
            self.farthest_member == Some(Distance::Translated) && self.settings.advertise.is_empty();
        self.probe_failed_from.or(is_behind_nat.then_some(Distance::Translated))
    }

    pub(crate) fn offers_relay(&self) -> bool {
        self.settings.relay && self.hidden_from().is_none()
    }

    pub(crate) fn summary(&self) -> Reachability {
        match self.farthest_member {
            Some(_) if self.was_dialed_from_farthest() => Reachability::Reachable,
            Some(_) if self.probe_failed_from.is_some() => Reachability::BehindNat,
            _ => Reachability::Unknown,
        }
    }

    /// Makes a change, raises the report's version if members must hear of it, and wakes the watchers.
    pub(crate) fn update(&mut self, change: impl FnOnce(&mut Self)) {
        let before = self.reported();
        change(self);
        if self.reported() != before {
            self.report_version += 1;
        }
        self.wake_watchers();
    }

    fn reported(&self) -> Reported {
        Reported {
            hidden_from: self.hidden_from(),
            forwarded_socket: self.forwarded_socket,
            relayed_addresses: self.relayed_addresses.clone(),
        }
    }

    /// The receiver is woken when this node's reachability, or the way to a peer, may have changed.
    pub(crate) fn watch(&self) -> watch::Receiver<()> {
        self.changes.subscribe()
    }

    pub(crate) fn wake_watchers(&self) {
        self.changes.send_replace(());
    }

    /// Notes that a member at some distance sees this node at an IP address.
    pub(crate) fn on_observed(&mut self, ip: IpAddr, distance: Distance) {
        self.farthest_member = self.farthest_member.max(Some(distance));
        if distance == Distance::Translated && self.forwarded_socket.is_some_and(|socket| socket.ip() != ip) {
            // The NAT has a new address, where the port may not be forwarded.
            self.forwarded_socket = None;
            self.dialed_from = Some(Distance::Routed);
        }
    }

    /// Notes that a member at some distance has dialed this node at a socket.
    pub(crate) fn on_dialed(&mut self, socket: SocketAddr, distance: Distance) {
        self.dialed_from = self.dialed_from.max(Some(distance));
        self.probe_failed_from = self.probe_failed_from.filter(|&failed_from| failed_from > distance);
        if distance == Distance::Routed && address::is_public(socket.ip()) {
            self.proven_public_ip = Some(socket.ip());
        }
        if distance == Distance::Translated && self.settings.advertise.is_empty() {
            self.forwarded_socket = Some(socket);
        }
    }

    pub(crate) fn on_probe_failed(&mut self, distance: Distance) {
        self.probe_failed_from = Some(distance);
        self.forwarded_socket = None;
        self.dialed_from = self.dialed_from.filter(|&dialed_from| dialed_from < distance);
    }
}

#[cfg(test)]
mod tests {
    use super::Distance::{Routed, Subnet, Translated};
    use super::Reachability::{BehindNat, Reachable, Unknown};
    use super::*;

    fn state(own: &OwnReachability) -> (Reachability, Option<Distance>, u64) {
        (own.summary(), own.hidden_from(), own.report_version)
    }

    #[test]
    fn a_neighbour_proves_nothing_about_members_farther_away() {
        let mut own = OwnReachability::default();
        let socket = SocketAddr::from(([10, 0, 0, 1], 7400));
        assert_eq!(state(&own), (Unknown, None, 0));
        own.update(|own| own.on_observed(socket.ip(), Subnet));
        own.update(|own| own.on_dialed(socket, Subnet));
        assert_eq!(state(&own), (Reachable, None, 0));
        own.update(|own| own.on_observed(socket.ip(), Routed));
        assert_eq!(state(&own), (Unknown, None, 0));
        own.update(|own| own.on_probe_failed(Routed));
        own.update(|own| own.on_dialed(socket, Subnet));
        assert_eq!(state(&own), (BehindNat, Some(Routed), 1));
    }

    #[test]
    fn a_forwarded_port_is_learned_and_doubted_when_the_nat_moves() {
        let mut own = OwnReachability::default();
        let outside = SocketAddr::from(([192, 0, 2, 1], 7400));
        own.update(|own| own.on_observed(outside.ip(), Translated));
        assert_eq!(state(&own), (Unknown, Some(Translated), 1));
        own.update(|own| own.on_dialed(outside, Translated));
        assert_eq!(state(&own), (Reachable, None, 2));
        assert_eq!(own.forwarded_socket, Some(outside));
        own.update(|own| own.on_observed([192, 0, 2, 2].into(), Translated));
        assert_eq!(state(&own), (Unknown, Some(Translated), 3));
        assert_eq!(own.forwarded_socket, None);
    }
}
