//! The part of the swarm's task that serves circuits, reservations and probes.

use std::collections::{HashMap, VecDeque};
use std::convert::Infallible;
use std::io;
use std::net::{Ipv4Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use libp2p::autonat::v1 as autonat;
use libp2p::core::ConnectedPoint;
use libp2p::core::transport::{ListenerId, PortUse};
use libp2p::multiaddr::Protocol;
use libp2p::swarm::behaviour::{ConnectionClosed, NewExternalAddrCandidate};
use libp2p::swarm::dial_opts::{DialOpts, PeerCondition};
use libp2p::swarm::{ConnectionId, FromSwarm, NetworkBehaviour, SwarmEvent};
use libp2p::{Multiaddr, PeerId, mdns, relay};
use parking_lot::Mutex;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use troc_model::NodeId;

use super::behaviour::{BehaviourEvent, give_placeholder_address};
use super::path::{Distance, Link, Plain};
use crate::book::{Book, Contact};
use crate::swarm::{self, Swarm};
use crate::{Address, address, key};

/// How long streams may go on over a circuit after a direct connection has replaced it.
const RETIREMENT_TIME: Duration = Duration::from_secs(5);

type Reply = oneshot::Sender<Result<(), String>>;

/// A relay or a witness must be connected already.
pub(crate) enum Command {
    Circuit {
        relay: NodeId,
        peer: PeerId,
        reply: Reply,
    },
    /// `open` is dropped when the reservation ends, and `reply` too if it is refused.
    Reserve {
        relay: NodeId,
        reply: oneshot::Sender<()>,
        open: oneshot::Sender<Infallible>,
    },
    Release(NodeId),
    /// Closes the connections to a node that were made before a time.
    CloseBefore(NodeId, Instant),
    /// The reply says whether the witness could dial that port, and is dropped if it did not try.
    Probe {
        witness: PeerId,
        port: u16,
        reply: oneshot::Sender<bool>,
    },
    /// Where a connection from this node's port may appear to come from.
    Candidates(Vec<Multiaddr>),
}

struct Reservation {
    relay: NodeId,
    reply: Option<oneshot::Sender<()>>,
    _open: oneshot::Sender<Infallible>,
}

pub(crate) struct Traversal {
    book: Arc<Mutex<Book>>,
    /// Told of each node that mDNS finds. The greeting decides whether it is a member.
    found: mpsc::Sender<NodeId>,
    established: HashMap<ConnectionId, Instant>,
    circuits: HashMap<ConnectionId, Reply>,
    reservations: HashMap<ListenerId, Reservation>,
    probe: Option<(PeerId, oneshot::Sender<bool>)>,
    retiring: VecDeque<(Instant, ConnectionId)>,
}

impl Traversal {
    pub(crate) fn new(book: Arc<Mutex<Book>>, found: mpsc::Sender<NodeId>) -> Self {
        let (established, circuits, reservations) = Default::default();
        Self { book, found, established, circuits, reservations, probe: None, retiring: VecDeque::new() }
    }

    pub(crate) fn deadline(&self) -> Option<Instant> {
        self.retiring.front().map(|(deadline, _)| *deadline)
    }

    pub(crate) fn on_deadline(&mut self, swarm: &mut Swarm) {
        if let Some((_, circuit)) = self.retiring.pop_front() {
            swarm.close_connection(circuit);
        }
    }

    /// Whether to dial from the listening port, so that a member sees what a NAT makes of that port.
    pub(crate) fn shows_port(&self, peer: PeerId) -> bool {
        let is_private = |socket: SocketAddr| socket.is_ipv6() || !address::is_public(socket.ip());
        let book = self.book.lock();
        let page = key::node_id(peer).and_then(|node| book.get(node)).filter(|page| !page.dial_failed);
        page.is_some_and(|page| {
            let is_beyond = page.path.sees.is_some_and(|sees| sees.1 == Distance::Translated);
            let is_public = || page.sockets().any(|socket| !is_private(socket));
            page.addresses.iter().all(Address::is_direct)
                && (is_beyond || book.own.iter().copied().all(is_private) && is_public())
        })
    }

    fn circuit_at(&self, relay: NodeId) -> Option<Multiaddr> {
        let socket = self.book.lock().get(relay)?.path.direct()?;
        Some(address::tcp(socket).with(Protocol::P2p(key::peer_id(relay)?)).with(Protocol::P2pCircuit))
    }

    pub(crate) fn on_command(&mut self, swarm: &mut Swarm, command: Command) {
        match command {
            Command::Circuit { peer, reply, .. } if swarm.is_connected(&peer) => _ = reply.send(Ok(())),
            Command::Circuit { relay, peer, reply } => {
                let addresses = self.circuit_at(relay).into_iter().collect();
                let dial =
                    DialOpts::peer_id(peer).addresses(addresses).condition(PeerCondition::Always).build();
                let id = dial.connection_id();
                match swarm.dial(dial) {
                    Ok(()) => _ = self.circuits.insert(id, reply),
                    Err(_) => _ = reply.send(Err("its relay has gone".into())),
                }
            }
            Command::Reserve { relay, reply, open } => {
                if let Some(Ok(listener)) = self.circuit_at(relay).map(|address| swarm.listen_on(address)) {
                    self.reservations
                        .insert(listener, Reservation { relay, reply: Some(reply), _open: open });
                }
            }
            // Removing the listener instead would panic libp2p if the relay's answer came afterwards.
            Command::Release(relay) => {
                let is_held = self.reservations.values().any(|reservation| reservation.relay == relay);
                if let Some(peer) = key::peer_id(relay).filter(|_| is_held) {
                    _ = swarm.disconnect_peer_id(peer);
                }
            }
            Command::CloseBefore(node, time) => {
                let links = self.book.lock().page(node).path.links.clone();
                for (id, _) in links {
                    if self.established.get(&id).is_some_and(|&established| established < time) {
                        swarm.close_connection(id);
                    }
                }
            }
            Command::Probe { witness, port, reply } => {
                let Some(autonat) = swarm.behaviour_mut().nat.autonat.as_mut() else { return };
                if let Some((earlier, _)) = self.probe.replace((witness, reply)) {
                    autonat.remove_server(&earlier);
                }
                // The witness puts in the IP address that it sees.
                autonat.probe_address(address::tcp((Ipv4Addr::UNSPECIFIED, port).into()));
                autonat.add_server(witness, None);
            }
            Command::Candidates(candidates) => {
                let Some(dcutr) = swarm.behaviour_mut().nat.dcutr.as_mut() else { return };
                for addr in &candidates {
                    dcutr.on_swarm_event(FromSwarm::NewExternalAddrCandidate(NewExternalAddrCandidate {
                        addr,
                    }));
                }
            }
        }
    }

    pub(crate) fn on_event(&mut self, swarm: &mut Swarm, event: &SwarmEvent<swarm::BehaviourEvent>) {
        match event {
            SwarmEvent::ConnectionEstablished { peer_id, connection_id, endpoint, .. } => {
                self.established.insert(*connection_id, Instant::now());
                self.on_connected(swarm, *peer_id, *connection_id, endpoint);
                _ = self.circuits.remove(connection_id).map(|reply| reply.send(Ok(())));
            }
            SwarmEvent::ConnectionClosed { peer_id, connection_id, .. } => {
                self.established.remove(connection_id);
                if let Some(node) = key::node_id(*peer_id) {
                    self.book.lock().page(node).path.links.retain(|(id, _)| id != connection_id);
                }
            }
            SwarmEvent::OutgoingConnectionError { connection_id, .. } => {
                if let Some(reply) = self.circuits.remove(connection_id) {
                    _ = reply.send(Err("its relay is full, or has lost touch with it".into()));
                }
            }
            SwarmEvent::ListenerClosed { listener_id, .. } => _ = self.reservations.remove(listener_id),
            // Kademlia would put it in provider records, for members of any grid to see.
            SwarmEvent::ExternalAddrConfirmed { address } => {
                swarm.remove_external_address(address);
                // A witness may have named the placeholder itself.
                give_placeholder_address(&mut swarm.behaviour_mut().gate.kademlia);
                if let Some(relay) = swarm.behaviour_mut().nat.relay.as_mut() {
                    give_placeholder_address(relay);
                }
            }
            SwarmEvent::Behaviour(swarm::BehaviourEvent::Nat(event)) => match event {
                BehaviourEvent::Autonat(autonat::Event::OutboundProbe(event)) => self.on_probe(swarm, event),
                BehaviourEvent::Relay(event) => self.on_relay(swarm, event),
                BehaviourEvent::Client(relay::client::Event::ReservationReqAccepted {
                    relay_peer_id,
                    ..
                }) => {
                    let relay = key::node_id(*relay_peer_id);
                    for reservation in self.reservations.values_mut().filter(|held| Some(held.relay) == relay)
                    {
                        _ = reservation.reply.take().map(|reply| reply.send(()));
                    }
                }
                BehaviourEvent::Dcutr(event) => tracing::debug!(?event, "hole punching ended"),
                BehaviourEvent::Mdns(mdns::Event::Discovered(found)) => self.on_found(found),
                _ => {}
            },
            _ => {}
        }
    }

    fn on_connected(&mut self, swarm: &mut Swarm, peer: PeerId, id: ConnectionId, endpoint: &ConnectedPoint) {
        let Some(node) = key::node_id(peer) else { return };
        let mut book = self.book.lock();
        let (ConnectedPoint::Dialer { address: way, .. } | ConnectedPoint::Listener { local_addr: way, .. }) =
            endpoint;
        let relay = address::is_circuit(way).then(|| self.relay_of(&book, way)).flatten();
        let path = &mut book.page(node).path;
        let link = match address::socket(endpoint.get_remote_address()) {
            Some(remote) if path.relay().is_some() => Link::Punched(remote),
            Some(remote) => {
                let is_tcp = way.iter().any(|part| matches!(part, Protocol::Tcp(_)));
                let is_own_port = matches!(endpoint, ConnectedPoint::Dialer { port_use: PortUse::Reuse, .. });
                path.showed_port = is_own_port && is_tcp;
                Link::Plain(Plain { remote, dialed: endpoint.is_dialer() && is_tcp })
            }
            None => Link::Relayed(relay.unwrap_or(node)),
        };
        path.links.push((id, link));
        if path.direct().is_none() || path.relay().is_none() {
            return;
        }
        for &(connection_id, _) in path.links.iter().filter(|(_, link)| matches!(link, Link::Relayed(_))) {
            // libp2p-stream opens a stream on any connection that it knows of.
            swarm.behaviour_mut().streams.on_swarm_event(FromSwarm::ConnectionClosed(ConnectionClosed {
                peer_id: peer,
                connection_id,
                endpoint,
                cause: None,
                remaining_established: 1,
            }));
            self.retiring.push_back((Instant::now() + RETIREMENT_TIME, connection_id));
        }
        book.reach.wake();
    }

    /// An inbound circuit names only the socket of its relay, if that dialed this node.
    fn relay_of(&self, book: &Book, circuit: &Multiaddr) -> Option<NodeId> {
        let outer: Multiaddr = circuit.iter().take_while(|part| *part != Protocol::P2pCircuit).collect();
        if let Some(Protocol::P2p(relay)) = outer.iter().last() {
            return key::node_id(relay);
        }
        let ip = address::socket(&outer)?.ip();
        let mut relays = self.reservations.values().map(|reservation| reservation.relay);
        relays.find(|&relay| book.get(relay).is_some_and(|page| page.seen_at == Some(ip)))
    }

    fn on_probe(&mut self, swarm: &mut Swarm, event: &autonat::OutboundProbeEvent) {
        use autonat::{OutboundProbeError, OutboundProbeEvent, ResponseError};
        let (witness, verdict) = match event {
            OutboundProbeEvent::Request { peer, .. } => {
                if let Some(autonat) = swarm.behaviour_mut().nat.autonat.as_mut() {
                    autonat.remove_server(peer);
                }
                return;
            }
            OutboundProbeEvent::Response { peer, .. } => (Some(*peer), Some(true)),
            OutboundProbeEvent::Error { peer, error, .. } => (
                *peer,
                matches!(error, OutboundProbeError::Response(ResponseError::DialError)).then_some(false),
            ),
        };
        if let Some(((_, reply), verdict)) =
            self.probe.take_if(|(asked, _)| Some(*asked) == witness).zip(verdict)
        {
            _ = reply.send(verdict);
        }
    }

    fn on_relay(&mut self, swarm: &mut Swarm, event: &relay::Event) {
        let mut book = self.book.lock();
        match event {
            relay::Event::CircuitReqAccepted { src_peer_id, dst_peer_id } => {
                book.reach.relaying.circuits += 1;
                // libp2p lets a relay judge only the source beforehand.
                let is_allowed =
                    key::node_id(*src_peer_id).zip(key::node_id(*dst_peer_id)).is_some_and(|(from, to)| {
                        book.page(from).path.invited_by.take() == Some(to) || book.member(from).is_some()
                    });
                drop(book);
                if !is_allowed {
                    _ = swarm.disconnect_peer_id(*src_peer_id);
                }
            }
            relay::Event::CircuitReqDenied { status: relay::StatusCode::ResourceLimitExceeded, .. } => {
                book.reach.relaying.refused += 1;
            }
            relay::Event::CircuitClosed { error, .. } => {
                let relaying = &mut book.reach.relaying;
                relaying.circuits = relaying.circuits.saturating_sub(1);
                // libp2p tells the limit on bytes from other errors only by its text.
                relaying.cut += u64::from(error.as_ref().is_some_and(|error| {
                    error.kind() == io::ErrorKind::TimedOut || error.to_string().contains("circuit bytes")
                }));
            }
            _ => {}
        }
    }

    fn on_found(&mut self, found: &[(PeerId, Multiaddr)]) {
        let mut book = self.book.lock();
        for (peer, address) in found {
            if let Some((id, socket)) = key::node_id(*peer).zip(address::socket(address)) {
                book.hint(Contact { id, addresses: vec![socket.into()] });
                _ = self.found.try_send(id);
            }
        }
    }
}
