//! The one task that owns the libp2p swarm. It never waits for anyone.

use std::collections::{HashMap, VecDeque};
use std::io;
use std::net::{IpAddr, Ipv4Addr, Ipv6Addr, SocketAddr};
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use libp2p::connection_limits::{self, ConnectionLimits};
use libp2p::core::upgrade::Version;
use libp2p::kad::{self, store::MemoryStore, store::MemoryStoreConfig};
use libp2p::swarm::dial_opts::DialOpts;
use libp2p::swarm::{DialError, NetworkBehaviour, SwarmEvent};
use libp2p::{PeerId, Transport, noise, tcp, yamux};
use parking_lot::Mutex;
use rustix::net::sockopt::set_tcp_user_timeout;
use tokio::sync::{mpsc, oneshot};
use tokio::time::Instant;
use troc_model::{Digest, NodeId};

use crate::book::{Book, Contact};
use crate::gate::Gate;
use crate::{Key, address, key, nat};

const DIAL_TIMEOUT: Duration = Duration::from_secs(5);
/// A connection that was cut for longer is closed. TCP would be as slow to notice the mending as the cut was long.
const UNACKNOWLEDGED_TIME: Duration = Duration::from_secs(10);
/// How long a connection may last without a proof of membership.
const STRANGER_TIME: Duration = Duration::from_secs(15);
const MAX_STRANGERS: usize = 1024;
/// Two nodes may have dialed each other at once, by TCP, by QUIC and through relays.
const MAX_CONNECTIONS_PER_PEER: u32 = 8;
const MAX_HANDSHAKES: u32 = 1024;
pub(crate) const MAX_PROVIDERS: usize = 64;

#[derive(NetworkBehaviour)]
pub(crate) struct Behaviour {
    limits: connection_limits::Behaviour,
    pub(crate) gate: Gate,
    pub(crate) streams: libp2p_stream::Behaviour,
    pub(crate) nat: nat::Behaviour,
}

pub(crate) type Swarm = libp2p::Swarm<Behaviour>;

pub(crate) fn build(key: &Key, book: Arc<Mutex<Book>>, listen: IpAddr) -> io::Result<Swarm> {
    let peer = key.to_libp2p().public().to_peer_id();
    let mut config = kad::Config::new(crate::streams::KADEMLIA);
    config.set_kbucket_inserts(kad::BucketInserts::Manual).set_query_timeout(Duration::from_secs(10));
    // A record should not long outlive the cached copy that it is about.
    config.set_provider_record_ttl(Some(Duration::from_secs(3600)));
    config.set_provider_publication_interval(Some(Duration::from_secs(1500)));
    // The defaults, 1,024 keys in all and 20 providers a key, drop new records silently.
    let limits = MemoryStoreConfig {
        max_records: 0,
        max_value_bytes: 0,
        max_providers_per_key: MAX_PROVIDERS,
        max_provided_keys: 100_000,
    };
    let mut kademlia = kad::Behaviour::with_config(peer, MemoryStore::with_config(peer, limits), config);
    kademlia.set_mode(Some(kad::Mode::Server));
    nat::give_placeholder_address(&mut kademlia);
    let gate = Gate::new(kademlia, peer, book.clone(), listen);
    let connections = ConnectionLimits::default()
        .with_max_established_per_peer(Some(MAX_CONNECTIONS_PER_PEER))
        .with_max_pending_incoming(Some(MAX_HANDSHAKES));
    let tcp = tcp::tokio::Transport::new(tcp::Config::default().nodelay(true))
        // An async closure here crashes incremental builds with Rust 1.95.
        .and_then(|stream, _| {
            let limited = set_tcp_user_timeout(&stream.0, UNACKNOWLEDGED_TIME.as_millis() as u32);
            std::future::ready(limited.map(|()| stream))
        })
        .upgrade(Version::V1Lazy)
        .authenticate(noise::Config::new(&key.to_libp2p()).map_err(io::Error::other)?)
        .multiplex(yamux::Config::default());
    let builder = libp2p::SwarmBuilder::with_existing_identity(key.to_libp2p())
        .with_tokio()
        .with_quic()
        .with_other_transport(|_| tcp)
        .map_err(io::Error::other)?
        .with_relay_client(noise::Config::new, yamux::Config::default)
        .map_err(io::Error::other)?
        .with_behaviour(|_, client| {
            let nat = nat::Behaviour::new(peer, &book, listen, client)?;
            Ok(Behaviour {
                limits: connection_limits::Behaviour::new(connections),
                gate,
                streams: libp2p_stream::Behaviour::new(),
                nat,
            })
        })
        .map_err(io::Error::other)?;
    Ok(builder
        .with_swarm_config(|config| config.with_idle_connection_timeout(Duration::from_secs(30)))
        .with_connection_timeout(DIAL_TIMEOUT)
        .build())
}

/// Listens on TCP and QUIC, and gives the address with its port chosen.
pub(crate) fn listen(swarm: &mut Swarm, wanted: SocketAddr) -> io::Result<SocketAddr> {
    let mut attempt = || {
        // libp2p would share a TCP port with another node, so a plain socket tests it first.
        let address = std::net::TcpListener::bind(wanted)?.local_addr()?;
        std::net::UdpSocket::bind(address)?;
        // libp2p's IPv6 sockets take no IPv4, unlike the data ports.
        let ipv4 =
            (address.ip() == Ipv6Addr::UNSPECIFIED).then(|| (Ipv4Addr::UNSPECIFIED, address.port()).into());
        for listener in ipv4.into_iter().chain([address]).flat_map(|at| [address::quic(at), address::tcp(at)])
        {
            swarm.listen_on(listener).map_err(|error| io::Error::other(format!("{error:?}")))?;
        }
        Ok(address)
    };
    // A free TCP port may be a busy UDP port.
    let retries = if wanted.port() == 0 { 20 } else { 0 };
    (0..retries).find_map(|_| attempt().ok()).map_or_else(attempt, Ok)
}

pub(crate) enum Command {
    Dial(PeerId, oneshot::Sender<Result<(), String>>),
    /// With no addresses, it is taken out of the routing table.
    Admit(PeerId, Vec<SocketAddr>),
    Expel(PeerId),
    Disconnect(PeerId),
    Nat(nat::Command),
    /// Asks Kademlia for the nodes nearest to one, and notes their addresses.
    Locate(PeerId, oneshot::Sender<()>),
    Neighbours(oneshot::Sender<Vec<NodeId>>),
    Provide(Digest, oneshot::Sender<()>),
    Withdraw(Digest),
    /// Providers are sent as they are found.
    Providers(Digest, mpsc::Sender<NodeId>),
}

enum Query {
    Wait(oneshot::Sender<()>),
    Providers(mpsc::Sender<NodeId>),
}

pub(crate) struct Driver {
    swarm: Swarm,
    book: Arc<Mutex<Book>>,
    /// Told of each node that this one has connected to, so that it can be greeted.
    dialed: mpsc::Sender<NodeId>,
    dials: HashMap<PeerId, Vec<oneshot::Sender<Result<(), String>>>>,
    queries: HashMap<kad::QueryId, Query>,
    strangers: VecDeque<(Instant, PeerId)>,
    nat: nat::Traversal,
}

impl Driver {
    pub(crate) fn new(swarm: Swarm, book: Arc<Mutex<Book>>, dialed: mpsc::Sender<NodeId>) -> Self {
        Self {
            nat: nat::Traversal::new(book.clone(), dialed.clone()),
            swarm,
            book,
            dialed,
            dials: HashMap::new(),
            queries: HashMap::new(),
            strangers: VecDeque::new(),
        }
    }

    /// Runs until the first of the node's own addresses is known.
    pub(crate) async fn until_listening(&mut self) {
        while self.book.lock().own.is_empty() {
            let event = self.swarm.select_next_some().await;
            self.on_event(event);
        }
    }

    pub(crate) async fn run(mut self, mut commands: mpsc::Receiver<Command>) {
        loop {
            let deadline = self.strangers.front().map(|(deadline, _)| *deadline);
            let retirement = self.nat.deadline();
            tokio::select! {
                command = commands.recv() => match command {
                    Some(command) => self.on_command(command),
                    None => return,
                },
                event = self.swarm.select_next_some() => self.on_event(event),
                () = tokio::time::sleep_until(deadline.unwrap_or_else(Instant::now)), if deadline.is_some() => {
                    self.drop_oldest_stranger();
                }
                () = tokio::time::sleep_until(retirement.unwrap_or_else(Instant::now)), if retirement.is_some() => {
                    self.nat.on_deadline(&mut self.swarm);
                }
            }
        }
    }

    fn kademlia(&mut self) -> &mut kad::Behaviour<MemoryStore> {
        &mut self.swarm.behaviour_mut().gate.kademlia
    }

    fn drop_oldest_stranger(&mut self) {
        if let Some((_, peer)) = self.strangers.pop_front()
            && !self.swarm.behaviour().gate.is_member(peer)
        {
            _ = self.swarm.disconnect_peer_id(peer);
        }
    }

    fn on_command(&mut self, command: Command) {
        match command {
            Command::Dial(peer, reply) if self.swarm.is_connected(&peer) => _ = reply.send(Ok(())),
            // From the listening port, two nodes that dial each other at once would collide.
            Command::Dial(peer, reply) => {
                let dial = DialOpts::peer_id(peer);
                let dial = if self.nat.shows_port(peer) { dial } else { dial.allocate_new_port() };
                match self.swarm.dial(dial.build()) {
                    Ok(()) | Err(DialError::DialPeerConditionFalse(_)) => {
                        self.dials.entry(peer).or_default().push(reply)
                    }
                    Err(error) => _ = reply.send(Err(explain(&error))),
                }
            }
            Command::Nat(command) => self.nat.on_command(&mut self.swarm, command),
            Command::Admit(peer, addresses) => {
                if addresses.is_empty() {
                    self.kademlia().remove_peer(&peer);
                }
                for address in addresses {
                    self.kademlia().add_address(&peer, address::tcp(address));
                }
                self.swarm.behaviour_mut().gate.open(peer);
            }
            Command::Expel(peer) => {
                self.kademlia().remove_peer(&peer);
                _ = self.swarm.disconnect_peer_id(peer);
            }
            Command::Disconnect(peer) => _ = self.swarm.disconnect_peer_id(peer),
            Command::Locate(peer, reply) => {
                let query = self.kademlia().get_closest_peers(peer);
                self.queries.insert(query, Query::Wait(reply));
            }
            Command::Neighbours(reply) => {
                let mut peers: Vec<PeerId> = self.swarm.connected_peers().copied().collect();
                for bucket in self.kademlia().kbuckets() {
                    peers.extend(bucket.iter().map(|entry| *entry.node.key.preimage()));
                }
                peers.sort();
                peers.dedup();
                peers.retain(|&peer| self.swarm.behaviour().gate.is_member(peer));
                _ = reply.send(peers.into_iter().filter_map(key::node_id).collect());
            }
            Command::Provide(key, reply) => {
                match self.kademlia().start_providing(kad::RecordKey::new(&key.0)) {
                    Ok(query) => _ = self.queries.insert(query, Query::Wait(reply)),
                    Err(error) => tracing::warn!(%error, "cannot announce a blob"),
                }
            }
            Command::Withdraw(key) => self.kademlia().stop_providing(&kad::RecordKey::new(&key.0)),
            Command::Providers(key, found) => {
                let query = self.kademlia().get_providers(kad::RecordKey::new(&key.0));
                self.queries.insert(query, Query::Providers(found));
            }
        }
    }

    fn on_event(&mut self, event: SwarmEvent<BehaviourEvent>) {
        self.nat.on_event(&mut self.swarm, &event);
        match event {
            SwarmEvent::NewListenAddr { address, .. } => {
                let own = &mut self.book.lock().own;
                let usable = address::socket(&address).filter(|socket| !address::is_link_local(socket.ip()));
                own.extend(usable.filter(|address| !own.contains(address)));
                own.sort_by_key(|address| address.ip().is_loopback());
            }
            SwarmEvent::ExpiredListenAddr { address, .. } => {
                self.book.lock().own.retain(|own| Some(*own) != address::socket(&address));
            }
            SwarmEvent::ConnectionEstablished { peer_id, endpoint, .. } => {
                self.on_connected(peer_id, &endpoint)
            }
            SwarmEvent::ConnectionClosed { peer_id, num_established: 0, .. } => {
                key::node_id(peer_id).inspect(|&node| self.book.lock().forget_stranger(node));
            }
            SwarmEvent::OutgoingConnectionError { peer_id: Some(peer), error, .. } => {
                tracing::debug!(%peer, %error, "dial failed");
                if !self.swarm.is_connected(&peer) {
                    key::node_id(peer).inspect(|&node| self.book.lock().page(node).dial_failed = true);
                    // Dead nodes would slow every lookup. One that returns is admitted again.
                    self.kademlia().remove_peer(&peer);
                }
                for reply in self.dials.remove(&peer).unwrap_or_default() {
                    _ = reply.send(Err(explain(&error)));
                }
            }
            SwarmEvent::Behaviour(BehaviourEvent::Gate(kad::Event::OutboundQueryProgressed {
                id,
                result,
                step,
                ..
            })) => {
                self.on_progress(id, result);
                if step.last
                    && let Some(Query::Wait(reply)) = self.queries.remove(&id)
                {
                    _ = reply.send(());
                }
            }
            _ => {}
        }
    }

    fn on_connected(&mut self, peer: PeerId, endpoint: &libp2p::core::ConnectedPoint) {
        if let Some(node) = key::node_id(peer) {
            let mut book = self.book.lock();
            let page = book.page(node);
            let remote = address::socket(endpoint.get_remote_address());
            page.seen_at = remote.map(|address| address.ip()).or(page.seen_at);
            page.dial_failed = false;
            if endpoint.is_dialer() {
                _ = self.dialed.try_send(node);
            }
        }
        for reply in self.dials.remove(&peer).unwrap_or_default() {
            _ = reply.send(Ok(()));
        }
        if self.strangers.len() >= MAX_STRANGERS {
            self.drop_oldest_stranger();
        }
        self.strangers.push_back((Instant::now() + STRANGER_TIME, peer));
    }

    fn on_progress(&mut self, query: kad::QueryId, result: kad::QueryResult) {
        match (result, self.queries.get(&query)) {
            (kad::QueryResult::GetClosestPeers(Ok(kad::GetClosestPeersOk { peers, .. })), _) => {
                for found in peers {
                    let addresses = found.addrs.iter().filter_map(address::socket).map(Into::into).collect();
                    if let Some(id) = key::node_id(found.peer_id) {
                        self.book.lock().hint(Contact { id, addresses });
                    }
                }
            }
            (
                kad::QueryResult::GetProviders(Ok(kad::GetProvidersOk::FoundProviders { providers, .. })),
                Some(Query::Providers(found)),
            ) => providers.into_iter().filter_map(key::node_id).for_each(|node| _ = found.try_send(node)),
            _ => {}
        }
    }
}

fn explain(error: &DialError) -> String {
    match error {
        DialError::NoAddresses => "none of its addresses can be dialed from here".into(),
        DialError::WrongPeerId { .. } => "another node answers at its address".into(),
        _ => "it does not answer".into(),
    }
}
