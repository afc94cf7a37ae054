//! What a node has learned about being dialed. This does no IO.

use std::net::{IpAddr, SocketAddr};

use tokio::sync::watch;

use super::Relaying;
use super::path::Distance;
use crate::{Address, NetworkSettings, Reachability, address};

#[derive(Default)]
pub(crate) struct Reach {
    pub(crate) settings: NetworkSettings,
    /// How far away the farthest member is.
    pub(super) farthest: Option<Distance>,
    /// The farthest from which this node was dialed.
    proved: Option<Distance>,
    /// From where a probe last failed.
    failed: Option<Distance>,
    /// The address outside its NAT at which it was dialed.
    pub(super) learned: Option<SocketAddr>,
    /// A public address of its own interfaces, at which it was dialed from another subnet.
    pub(super) public: Option<IpAddr>,
    /// Its addresses at the relays where it has a reservation.
    pub(super) relays: Vec<Address>,
    /// Goes up whenever members must be told anew.
    pub(super) version: u64,
    pub(super) relaying: Relaying,
    pub(super) changed: watch::Sender<()>,
}

impl Reach {
    pub(super) fn is_proved(&self) -> bool {
        self.proved >= self.farthest
    }

    /// The distance from which it needs a relay. Behind a NAT it does not wait for a probe to fail.
    pub(super) fn hidden(&self) -> Option<Distance> {
        let farthest = self.farthest.filter(|_| !self.is_proved())?;
        let is_translated = farthest == Distance::Translated && self.settings.advertise.is_empty();
        self.failed.or(is_translated.then_some(farthest))
    }

    pub(super) fn offers_relay(&self) -> bool {
        self.settings.relay && self.hidden().is_none()
    }

    pub(super) fn reachability(&self) -> Reachability {
        match self.farthest {
            Some(_) if self.is_proved() => Reachability::Reachable,
            Some(_) if self.failed.is_some() => Reachability::BehindNat,
            _ => Reachability::Unknown,
        }
    }

    /// Makes a change, and wakes those who act on it.
    pub(super) fn update(&mut self, change: impl FnOnce(&mut Self)) {
        let news = |reach: &Self| (reach.hidden(), reach.learned, reach.relays.clone());
        let before = news(self);
        change(self);
        self.version += u64::from(news(self) != before);
        self.wake();
    }

    pub(super) fn wake(&self) {
        self.changed.send_replace(());
    }

    pub(super) fn on_seen(&mut self, ip: IpAddr, distance: Distance) {
        self.farthest = self.farthest.max(Some(distance));
        if distance == Distance::Translated && self.learned.is_some_and(|learned| learned.ip() != ip) {
            // The NAT has a new address, where the port may not be forwarded.
            (self.learned, self.proved) = (None, Some(Distance::Routed));
        }
    }

    pub(super) fn on_dialed(&mut self, at: SocketAddr, distance: Distance) {
        self.proved = self.proved.max(Some(distance));
        self.failed = self.failed.filter(|&failed| failed > distance);
        if distance == Distance::Routed && address::is_public(at.ip()) {
            self.public = Some(at.ip());
        }
        if distance == Distance::Translated && self.settings.advertise.is_empty() {
            self.learned = Some(at);
        }
    }

    pub(super) fn on_probe_failed(&mut self, distance: Distance) {
        (self.failed, self.learned) = (Some(distance), None);
        self.proved = self.proved.filter(|&proved| proved < distance);
    }
}

#[cfg(test)]
mod tests {
    use super::Distance::{Routed, Subnet, Translated};
    use super::Reachability::{BehindNat, Reachable, Unknown};
    use super::*;

    fn state(reach: &Reach) -> (Reachability, Option<Distance>, u64) {
        (reach.reachability(), reach.hidden(), reach.version)
    }

    #[test]
    fn a_neighbour_proves_nothing_about_members_farther_away() {
        let (mut reach, own) = (Reach::default(), SocketAddr::from(([10, 0, 0, 1], 7400)));
        assert_eq!(state(&reach), (Unknown, None, 0));
        reach.update(|reach| reach.on_seen(own.ip(), Subnet));
        reach.update(|reach| reach.on_dialed(own, Subnet));
        assert_eq!(state(&reach), (Reachable, None, 0));
        reach.update(|reach| reach.on_seen(own.ip(), Routed));
        assert_eq!(state(&reach), (Unknown, None, 0));
        reach.update(|reach| reach.on_probe_failed(Routed));
        reach.update(|reach| reach.on_dialed(own, Subnet));
        assert_eq!(state(&reach), (BehindNat, Some(Routed), 1));
    }

    #[test]
    fn a_forwarded_port_is_learned_and_doubted_when_the_nat_moves() {
        let (mut reach, outside) = (Reach::default(), SocketAddr::from(([192, 0, 2, 1], 7400)));
        reach.update(|reach| reach.on_seen(outside.ip(), Translated));
        assert_eq!(state(&reach), (Unknown, Some(Translated), 1));
        reach.update(|reach| reach.on_dialed(outside, Translated));
        assert_eq!((state(&reach), reach.learned), ((Reachable, None, 2), Some(outside)));
        reach.update(|reach| reach.on_seen([192, 0, 2, 2].into(), Translated));
        assert_eq!((state(&reach), reach.learned), ((Unknown, Some(Translated), 3), None));
    }
}
