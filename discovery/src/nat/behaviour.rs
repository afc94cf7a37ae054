//! libp2p's AutoNAT, relay, hole punching and mDNS, set up for a grid.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::sync::Arc;
use std::time::Duration;

use libp2p::autonat::v1 as autonat;
use libp2p::swarm::behaviour::ExternalAddrConfirmed;
use libp2p::swarm::behaviour::toggle::Toggle;
use libp2p::swarm::{FromSwarm, NetworkBehaviour};
use libp2p::{Multiaddr, PeerId, dcutr, mdns, relay};
use parking_lot::Mutex;
use troc_model::NodeId;

use crate::book::Book;
use crate::{address, key};

const MAX_RESERVATIONS: usize = 1024;

/// All of it is off for a node that listens on loopback.
#[derive(NetworkBehaviour)]
pub(crate) struct Behaviour {
    pub(super) autonat: Toggle<autonat::Behaviour>,
    pub(super) relay: Toggle<relay::Behaviour>,
    client: Toggle<relay::client::Behaviour>,
    pub(super) dcutr: Toggle<dcutr::Behaviour>,
    mdns: Toggle<mdns::tokio::Behaviour>,
}

impl Behaviour {
    pub(crate) fn new(
        own: PeerId,
        book: &Arc<Mutex<Book>>,
        listen: IpAddr,
        client: relay::client::Behaviour,
    ) -> io::Result<Self> {
        let (is_on, settings) = (!listen.is_loopback(), book.lock().reach.settings.clone());
        let enable_ipv6 = listen.is_ipv6() && !listen.is_unspecified();
        let mdns = || mdns::tokio::Behaviour::new(mdns::Config { enable_ipv6, ..Default::default() }, own);
        Ok(Self {
            autonat: is_on.then(|| autonat::Behaviour::new(own, autonat_config())).into(),
            relay: (is_on && settings.relay).then(|| relay_for_members(own, book)).into(),
            client: is_on.then_some(client).into(),
            dcutr: is_on.then(|| dcutr::Behaviour::new(own)).into(),
            mdns: (is_on && settings.mdns).then(mdns).transpose()?.into(),
        })
    }
}

/// AutoNAT probes at every tick at which it has a server, so it is given one for each probe.
fn autonat_config() -> autonat::Config {
    const TICK: Duration = Duration::from_secs(2);
    autonat::Config {
        timeout: Duration::from_secs(15),
        boot_delay: TICK,
        refresh_interval: TICK,
        retry_interval: TICK,
        throttle_server_period: Duration::ZERO,
        use_connected: false,
        max_peer_addresses: 1,
        only_global_ips: false,
        ..Default::default()
    }
}

fn relay_for_members(own: PeerId, book: &Arc<Mutex<Book>>) -> relay::Behaviour {
    let only = |allows: fn(&Book, NodeId) -> bool| -> Vec<Box<dyn relay::RateLimiter>> {
        let book = book.clone();
        vec![Box::new(move |peer, _: &Multiaddr, _| {
            key::node_id(peer).is_some_and(|id| allows(&book.lock(), id))
        })]
    };
    let settings = book.lock().reach.settings.clone();
    let config = relay::Config {
        max_reservations: MAX_RESERVATIONS,
        max_reservations_per_peer: 2,
        // It ends with its connection. The expiry is sent as a date, which clocks may disagree on.
        reservation_duration: Duration::from_secs(365 * 86_400),
        reservation_rate_limiters: only(|book, node| {
            book.member(node).is_some() && book.reach.offers_relay()
        }),
        max_circuits: settings.relay_max_circuits as usize,
        max_circuits_per_peer: settings.relay_max_circuits as usize / 2,
        max_circuit_duration: settings.relay_max_time.0,
        max_circuit_bytes: settings.relay_max_bytes.0,
        circuit_src_rate_limiters: only(|book, node| {
            book.get(node).is_some_and(|page| page.member.is_some() || page.path.invited_by.is_some())
        }),
    };
    let mut relay = relay::Behaviour::new(own, config);
    give_placeholder_address(&mut relay);
    relay
}

/// A relay is off without an external address, and Kademlia names a provider that has none only if
/// that is in its routing table. Members learn the real ones elsewhere, so any will do.
pub(crate) fn give_placeholder_address(behaviour: &mut impl NetworkBehaviour) {
    let addr = &address::tcp((Ipv4Addr::UNSPECIFIED, 0).into());
    behaviour.on_swarm_event(FromSwarm::ExternalAddrConfirmed(ExternalAddrConfirmed { addr }));
}
