//! The part of the swarm's task that serves circuits, reservations and probes.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::time::Duration;

use libp2p::autonat::v1::{self as autonat, OutboundProbeError, OutboundProbeEvent, ResponseError};
use libp2p::core::ConnectedPoint;
use libp2p::core::transport::{ListenerId, PortUse};
use libp2p::multiaddr::Protocol;
use libp2p::swarm::behaviour::{ConnectionClosed, NewExternalAddrCandidate};
use libp2p::swarm::dial_opts::{DialOpts, PeerCondition};
use libp2p::swarm::{ConnectionId, FromSwarm, NetworkBehaviour, SwarmEvent};
use libp2p::{Multiaddr, PeerId, mdns, relay};
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use troc_model::NodeId;

use super::handle::{DialReply, NatCommand};
use super::nat_behaviour::{NatBehaviourEvent, give_placeholder_address};
use super::setup::{BehaviourEvent, Swarm};
use crate::peers::{Connection, ConnectionKind, PeerTable, SharedPeerTable};
use crate::wire::{Distance, PlainConnection};
use crate::{Address, Contact, address, key};

/// How long streams may go on over a circuit after a direct connection has replaced it.
const REPLACED_CIRCUIT_TIME: Duration = Duration::from_secs(5);

struct Reservation {
    relay: NodeId,
    /// Tells the holder that the relay has accepted. It is `None` afterwards.
    accepted: Option<oneshot::Sender<()>>,
    /// Dropping this tells the holder that the reservation has ended.
    _while_held: oneshot::Sender<Infallible>,
}

struct Probe {
    witness: PeerId,
    reply: oneshot::Sender<bool>,
}

struct ReplacedCircuit {
    connection: ConnectionId,
    close_at: Instant,
}

pub(super) struct NatDriver {
    peers: SharedPeerTable,
    /// Each node that mDNS finds is sent here. The greeting then decides whether the node is a member.
    found_nodes: mpsc::Sender<NodeId>,
    established_at: HashMap<ConnectionId, Instant>,
    awaited_dials: HashMap<ConnectionId, DialReply>,
    reservations: HashMap<ListenerId, Reservation>,
    /// When this node, as a relay, last accepted a reservation of each connected peer.
    reserved_here_at: HashMap<NodeId, Instant>,
    probe: Option<Probe>,
    /// The oldest is first.
    replaced_circuits: VecDeque<ReplacedCircuit>,
}

impl NatDriver {
    pub(super) fn new(peers: SharedPeerTable, found_nodes: mpsc::Sender<NodeId>) -> Self {
        Self {
            peers,
            found_nodes,
            established_at: HashMap::new(),
            awaited_dials: HashMap::new(),
            reservations: HashMap::new(),
            reserved_here_at: HashMap::new(),
            probe: None,
            replaced_circuits: VecDeque::new(),
        }
    }

    /// When [`Self::close_oldest_replaced_circuit`] is next due.
    pub(super) fn next_circuit_deadline(&self) -> Option<Instant> {
        self.replaced_circuits.front().map(|circuit| circuit.close_at)
    }

    pub(super) fn close_oldest_replaced_circuit(&mut self, swarm: &mut Swarm) {
        if let Some(circuit) = self.replaced_circuits.pop_front() {
            swarm.close_connection(circuit.connection);
        }
    }

    /// A peer outside this node's NAT is dialed from the listening port. That peer then sees which port the
    /// NAT maps it to, which hole punching needs to know.
    pub(super) fn should_dial_from_listening_port(&self, peer: PeerId) -> bool {
        let peers = self.peers.lock();
        let Some(entry) = key::node_id(peer).and_then(|node| peers.get(node)) else { return false };
        if entry.last_dial_failed || !entry.addresses.iter().all(Address::is_direct) {
            return false;
        }
        if entry.connectivity.distance() == Some(Distance::Translated) {
            return true;
        }
        let is_public_ipv4 = |socket: SocketAddr| socket.is_ipv4() && address::is_public(socket.ip());
        !peers.own_sockets.iter().copied().any(is_public_ipv4) && entry.sockets().any(is_public_ipv4)
    }

    /// The address of circuits through a relay, if this node has a direct connection to the relay.
    fn circuit_address(&self, relay: NodeId) -> Option<Multiaddr> {
        let socket = self.peers.lock().get(relay)?.connectivity.direct_socket()?;
        Some(address::tcp(socket).with(Protocol::P2p(key::peer_id(relay)?)).with(Protocol::P2pCircuit))
    }

    pub(super) fn on_command(&mut self, swarm: &mut Swarm, command: NatCommand) {
        match command {
            NatCommand::DialThroughRelay { relay, peer, reply } => {
                self.dial_through_relay(swarm, relay, peer, reply);
            }
            NatCommand::DialBesideCircuit { peer, reply } => {
                let options = DialOpts::peer_id(peer).condition(PeerCondition::Always).allocate_new_port();
                self.dial(swarm, options.build(), reply);
            }
            NatCommand::Reserve { relay, accepted, while_held } => {
                if let Some(address) = self.circuit_address(relay)
                    && let Ok(listener) = swarm.listen_on(address)
                {
                    let reservation =
                        Reservation { relay, accepted: Some(accepted), _while_held: while_held };
                    self.reservations.insert(listener, reservation);
                }
            }
            NatCommand::ReleaseReservation { relay } => {
                // Removing the listener instead would panic libp2p if the relay's answer came afterwards.
                if self.reservations.values().any(|reservation| reservation.relay == relay)
                    && let Some(peer) = key::peer_id(relay)
                {
                    _ = swarm.disconnect_peer_id(peer);
                }
            }
            NatCommand::CloseOlderConnections { node, than } => {
                self.close_older_connections(swarm, node, than)
            }
            NatCommand::Probe { witness, port, reply } => {
                let Some(autonat) = swarm.behaviour_mut().nat.autonat.as_mut() else { return };
                if let Some(earlier) = self.probe.replace(Probe { witness, reply }) {
                    autonat.remove_server(&earlier.witness);
                }
                // The witness puts in the IP address that it sees.
                autonat.probe_address(address::tcp((Ipv4Addr::UNSPECIFIED, port).into()));
                autonat.add_server(witness, None);
            }
            NatCommand::AddHolePunchingCandidates(candidates) => {
                let Some(dcutr) = swarm.behaviour_mut().nat.dcutr.as_mut() else { return };
                for addr in &candidates {
                    let candidate = NewExternalAddrCandidate { addr };
                    dcutr.on_swarm_event(FromSwarm::NewExternalAddrCandidate(candidate));
                }
            }
        }
    }

    fn close_older_connections(&self, swarm: &mut Swarm, node: NodeId, than: Instant) {
        let connections = self.peers.lock().entry(node).connectivity.connections.clone();
        for Connection { id, .. } in connections {
            if self.established_at.get(&id).is_some_and(|&established| established < than) {
                swarm.close_connection(id);
            }
        }
    }

    fn dial_through_relay(&mut self, swarm: &mut Swarm, relay: NodeId, peer: PeerId, reply: DialReply) {
        if swarm.is_connected(&peer) {
            _ = reply.send(Ok(()));
            return;
        }
        let addresses = self.circuit_address(relay).into_iter().collect();
        let options = DialOpts::peer_id(peer).addresses(addresses).condition(PeerCondition::Always).build();
        self.dial(swarm, options, reply);
    }

    fn dial(&mut self, swarm: &mut Swarm, options: DialOpts, reply: DialReply) {
        let connection = options.connection_id();
        if swarm.dial(options).is_ok() {
            self.awaited_dials.insert(connection, reply);
        } else {
            _ = reply.send(Err("its relay has gone".into()));
        }
    }

    pub(super) fn on_event(&mut self, swarm: &mut Swarm, event: &SwarmEvent<BehaviourEvent>) {
        match event {
            SwarmEvent::ConnectionEstablished { peer_id, connection_id, endpoint, .. } => {
                self.established_at.insert(*connection_id, Instant::now());
                self.on_connected(swarm, *peer_id, *connection_id, endpoint);
                if let Some(reply) = self.awaited_dials.remove(connection_id) {
                    _ = reply.send(Ok(()));
                }
            }
            SwarmEvent::ConnectionClosed { peer_id, connection_id, num_established, .. } => {
                self.established_at.remove(connection_id);
                if let Some(node) = key::node_id(*peer_id) {
                    let mut peers = self.peers.lock();
                    peers.entry(node).connectivity.connections.retain(|open| open.id != *connection_id);
                    if *num_established == 0 {
                        self.reserved_here_at.remove(&node);
                    }
                }
            }
            SwarmEvent::OutgoingConnectionError { connection_id, .. } => {
                if let Some(reply) = self.awaited_dials.remove(connection_id) {
                    _ = reply.send(Err("its relay is full, or has lost touch with it".into()));
                }
            }
            SwarmEvent::ListenerClosed { listener_id, .. } => {
                self.reservations.remove(listener_id);
            }
            SwarmEvent::ExternalAddrConfirmed { address } => {
                // Kademlia would put the address in provider records, for members of any grid to see.
                swarm.remove_external_address(address);
                // The address that was just removed may have been the placeholder, if a witness named that.
                give_placeholder_address(&mut swarm.behaviour_mut().kademlia.inner);
                if let Some(relay) = swarm.behaviour_mut().nat.relay.as_mut() {
                    give_placeholder_address(relay);
                }
            }
            SwarmEvent::Behaviour(BehaviourEvent::Nat(event)) => self.on_nat_event(swarm, event),
            _ => {}
        }
    }

    fn on_nat_event(&mut self, swarm: &mut Swarm, event: &NatBehaviourEvent) {
        match event {
            NatBehaviourEvent::Autonat(autonat::Event::OutboundProbe(event)) => {
                self.on_probe_event(swarm, event)
            }
            NatBehaviourEvent::Relay(event) => self.on_relay_event(swarm, event),
            NatBehaviourEvent::RelayClient(relay::client::Event::ReservationReqAccepted {
                relay_peer_id,
                ..
            }) => {
                let relay = key::node_id(*relay_peer_id);
                for reservation in self.reservations.values_mut() {
                    if Some(reservation.relay) == relay
                        && let Some(accepted) = reservation.accepted.take()
                    {
                        _ = accepted.send(());
                    }
                }
            }
            NatBehaviourEvent::Dcutr(event) => tracing::debug!(?event, "hole punching ended"),
            NatBehaviourEvent::Mdns(mdns::Event::Discovered(found)) => self.on_found_by_mdns(found),
            _ => {}
        }
    }

    /// Records a new connection. A peer's circuits are phased out once it also has a direct connection.
    fn on_connected(&mut self, swarm: &mut Swarm, peer: PeerId, id: ConnectionId, endpoint: &ConnectedPoint) {
        let Some(node) = key::node_id(peer) else { return };
        // This address shows the transport, and the relay if there is one.
        let dialed_address = match endpoint {
            ConnectedPoint::Dialer { address, .. } => address,
            ConnectedPoint::Listener { local_addr, .. } => local_addr,
        };
        let mut peers = self.peers.lock();
        let relay = self.relay_of_circuit(&peers, dialed_address);
        let connectivity = &mut peers.entry(node).connectivity;
        let kind = match address::socket(endpoint.get_remote_address()) {
            Some(remote) if connectivity.relay().is_some() => ConnectionKind::Punched { remote },
            Some(remote) => {
                let is_tcp = dialed_address.iter().any(|part| matches!(part, Protocol::Tcp(_)));
                let reuses_port = matches!(endpoint, ConnectedPoint::Dialer { port_use: PortUse::Reuse, .. });
                connectivity.dialed_from_listening_port = reuses_port && is_tcp;
                ConnectionKind::Plain(PlainConnection {
                    remote,
                    is_outbound_tcp: endpoint.is_dialer() && is_tcp,
                })
            }
            // If the relay cannot be told from the address, the peer's own id stands in for it.
            None => ConnectionKind::Relayed { relay: relay.unwrap_or(node) },
        };
        connectivity.connections.push(Connection { id, kind });
        if connectivity.direct_socket().is_none() || connectivity.relay().is_none() {
            return;
        }
        for connection in &connectivity.connections {
            if !matches!(connection.kind, ConnectionKind::Relayed { .. }) {
                continue;
            }
            // libp2p-stream opens a stream on any connection that it knows of, so it is told now that the
            // circuit has closed.
            swarm.behaviour_mut().streams.on_swarm_event(FromSwarm::ConnectionClosed(ConnectionClosed {
                peer_id: peer,
                connection_id: connection.id,
                endpoint,
                cause: None,
                remaining_established: 1,
            }));
            let close_at = Instant::now() + REPLACED_CIRCUIT_TIME;
            self.replaced_circuits.push_back(ReplacedCircuit { connection: connection.id, close_at });
        }
        peers.reachability.wake_watchers();
    }

    /// The relay that an address passes through, if it is a circuit's.
    fn relay_of_circuit(&self, peers: &PeerTable, circuit: &Multiaddr) -> Option<NodeId> {
        if !address::is_circuit(circuit) {
            return None;
        }
        let to_relay: Multiaddr = circuit.iter().take_while(|part| *part != Protocol::P2pCircuit).collect();
        if let Some(Protocol::P2p(relay)) = to_relay.iter().last() {
            return key::node_id(relay);
        }
        // If the relay dialed this node, an inbound circuit names only the relay's socket.
        let ip = address::socket(&to_relay)?.ip();
        let mut relays = self.reservations.values().map(|reservation| reservation.relay);
        relays.find(|&relay| peers.get(relay).is_some_and(|peer| peer.last_ip == Some(ip)))
    }

    fn on_probe_event(&mut self, swarm: &mut Swarm, event: &OutboundProbeEvent) {
        match event {
            OutboundProbeEvent::Request { peer, .. } => {
                // AutoNAT would otherwise ask the same witness again at its next tick.
                if let Some(autonat) = swarm.behaviour_mut().nat.autonat.as_mut() {
                    autonat.remove_server(peer);
                }
            }
            OutboundProbeEvent::Response { peer, .. } => {
                if let Some(probe) = self.probe.take_if(|probe| probe.witness == *peer) {
                    _ = probe.reply.send(true);
                }
            }
            OutboundProbeEvent::Error { peer, error, .. } => {
                let has_tried = matches!(error, OutboundProbeError::Response(ResponseError::DialError));
                if let Some(probe) = self.probe.take_if(|probe| Some(probe.witness) == *peer)
                    && has_tried
                {
                    _ = probe.reply.send(false);
                }
            }
        }
    }

    fn on_relay_event(&mut self, swarm: &mut Swarm, event: &relay::Event) {
        match event {
            // A node reserves anew only once it has lost its connection, as when its address has changed. The relay may
            // never notice that by itself. It would send circuits down the dead connection, and count that connection's
            // reservation against the node's limit.
            relay::Event::ReservationReqAccepted { src_peer_id, renewed: false } => {
                if let Some(node) = key::node_id(*src_peer_id)
                    && let Some(earlier) = self.reserved_here_at.insert(node, Instant::now())
                {
                    self.close_older_connections(swarm, node, earlier);
                }
            }
            relay::Event::CircuitReqAccepted { src_peer_id, dst_peer_id } => {
                self.peers.lock().reachability.relaying.circuits += 1;
                // Before a circuit opens, libp2p lets a relay judge only its source.
                if !self.take_permission_for_circuit(*src_peer_id, *dst_peer_id) {
                    _ = swarm.disconnect_peer_id(*src_peer_id);
                }
            }
            relay::Event::CircuitReqDenied { status: relay::StatusCode::ResourceLimitExceeded, .. } => {
                self.peers.lock().reachability.relaying.refused += 1;
            }
            relay::Event::CircuitClosed { error, .. } => {
                let relaying = &mut self.peers.lock().reachability.relaying;
                relaying.circuits = relaying.circuits.saturating_sub(1);
                if error.as_ref().is_some_and(is_circuit_limit) {
                    relaying.cut += 1;
                }
            }
            _ => {}
        }
    }

    /// A member may open any circuit. A newcomer may open one to its inviter, which uses up its permission.
    fn take_permission_for_circuit(&self, source: PeerId, destination: PeerId) -> bool {
        let Some(source) = key::node_id(source) else { return false };
        let Some(destination) = key::node_id(destination) else { return false };
        let mut peers = self.peers.lock();
        let source = peers.entry(source);
        let inviter = source.connectivity.may_reach_inviter.take();
        inviter == Some(destination) || source.is_member()
    }

    fn on_found_by_mdns(&mut self, found: &[(PeerId, Multiaddr)]) {
        let mut peers = self.peers.lock();
        for (peer, address) in found {
            if let Some(id) = key::node_id(*peer)
                && let Some(socket) = address::socket(address)
            {
                peers.add_addresses(Contact { id, addresses: vec![socket.into()] });
                _ = self.found_nodes.try_send(id);
            }
        }
    }
}

/// Whether a circuit ended at its limit on time or on bytes. Only the error's text marks the latter.
fn is_circuit_limit(error: &io::Error) -> bool {
    error.kind() == io::ErrorKind::TimedOut || error.to_string().contains("circuit bytes")
}
