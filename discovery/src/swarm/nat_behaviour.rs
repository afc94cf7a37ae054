//! libp2p's AutoNAT, relay, hole punching and mDNS, set up for a grid.

use std::io;
use std::net::{IpAddr, Ipv4Addr};
use std::time::Duration;

use libp2p::autonat::v1 as autonat;
use libp2p::swarm::behaviour::ExternalAddrConfirmed;
use libp2p::swarm::behaviour::toggle::Toggle;
use libp2p::swarm::{FromSwarm, NetworkBehaviour};
use libp2p::{Multiaddr, PeerId, dcutr, mdns, relay};
use troc_model::NodeId;

use crate::peers::{PeerTable, SharedPeerTable};
use crate::{address, key};

const MAX_RESERVATIONS: usize = 1024;
const MAX_RESERVATIONS_PER_PEER: usize = 2;
/// A reservation is meant to end with its connection. Its expiry is sent as a date, on which two clocks
/// may disagree, so the expiry is far off.
const RESERVATION_TIME: Duration = Duration::from_secs(365 * 86_400);
const AUTONAT_TICK: Duration = Duration::from_secs(2);
const AUTONAT_TIMEOUT: Duration = Duration::from_secs(15);

/// Every part is off for a node that listens on loopback.
#[derive(NetworkBehaviour)]
pub(crate) struct NatBehaviour {
    pub(super) autonat: Toggle<autonat::Behaviour>,
    pub(super) relay: Toggle<relay::Behaviour>,
    relay_client: Toggle<relay::client::Behaviour>,
    pub(super) dcutr: Toggle<dcutr::Behaviour>,
    mdns: Toggle<mdns::tokio::Behaviour>,
}

impl NatBehaviour {
    pub(super) fn new(
        own_id: PeerId,
        peers: &SharedPeerTable,
        listen: IpAddr,
        relay_client: relay::client::Behaviour,
    ) -> io::Result<Self> {
        let is_on = !listen.is_loopback();
        let settings = peers.lock().reachability.settings.clone();
        let mut mdns = None;
        if is_on && settings.mdns {
            let enable_ipv6 = listen.is_ipv6() && !listen.is_unspecified();
            let config = mdns::Config { enable_ipv6, ..Default::default() };
            mdns = Some(mdns::tokio::Behaviour::new(config, own_id)?);
        }
        Ok(Self {
            autonat: is_on.then(|| autonat::Behaviour::new(own_id, autonat_config())).into(),
            relay: (is_on && settings.relay).then(|| relay_for_members(own_id, peers)).into(),
            relay_client: is_on.then_some(relay_client).into(),
            dcutr: is_on.then(|| dcutr::Behaviour::new(own_id)).into(),
            mdns: mdns.into(),
        })
    }
}

/// AutoNAT probes at every tick at which it has a server. So that it probes only on demand, it uses no
/// connected peer as a server by itself, and is given one server for each probe.
fn autonat_config() -> autonat::Config {
    autonat::Config {
        timeout: AUTONAT_TIMEOUT,
        boot_delay: AUTONAT_TICK,
        refresh_interval: AUTONAT_TICK,
        retry_interval: AUTONAT_TICK,
        throttle_server_period: Duration::ZERO,
        use_connected: false,
        max_peer_addresses: 1,
        only_global_ips: false,
        ..Default::default()
    }
}

fn relay_for_members(own_id: PeerId, peers: &SharedPeerTable) -> relay::Behaviour {
    let settings = peers.lock().reachability.settings.clone();
    let config = relay::Config {
        max_reservations: MAX_RESERVATIONS,
        max_reservations_per_peer: MAX_RESERVATIONS_PER_PEER,
        reservation_duration: RESERVATION_TIME,
        reservation_rate_limiters: vec![access_check(peers, may_reserve)],
        max_circuits: settings.relay_max_circuits as usize,
        max_circuits_per_peer: settings.relay_max_circuits as usize / 2,
        max_circuit_duration: settings.relay_max_time.0,
        max_circuit_bytes: settings.relay_max_bytes.0,
        circuit_src_rate_limiters: vec![access_check(peers, may_open_circuit)],
    };
    let mut relay = relay::Behaviour::new(own_id, config);
    give_placeholder_address(&mut relay);
    relay
}

/// A rate limiter is the only way in which libp2p's relay lets its user refuse a peer.
fn access_check(
    peers: &SharedPeerTable,
    is_allowed: fn(&PeerTable, NodeId) -> bool,
) -> Box<dyn relay::RateLimiter> {
    let peers = peers.clone();
    Box::new(move |peer, _: &Multiaddr, _| {
        key::node_id(peer).is_some_and(|node| is_allowed(&peers.lock(), node))
    })
}

fn may_reserve(peers: &PeerTable, node: NodeId) -> bool {
    peers.member(node).is_some() && peers.reachability.offers_relay()
}

fn may_open_circuit(peers: &PeerTable, node: NodeId) -> bool {
    peers.get(node).is_some_and(|peer| peer.is_member() || peer.connectivity.may_reach_inviter.is_some())
}

/// Makes a behaviour believe that the node has an external address. A relay is off without one, and Kademlia
/// names a provider without one only if the provider is in its routing table. Members learn the real
/// addresses from greetings, so any address will do.
pub(super) fn give_placeholder_address(behaviour: &mut impl NetworkBehaviour) {
    let addr = &address::tcp((Ipv4Addr::UNSPECIFIED, 0).into());
    behaviour.on_swarm_event(FromSwarm::ExternalAddrConfirmed(ExternalAddrConfirmed { addr }));
}
