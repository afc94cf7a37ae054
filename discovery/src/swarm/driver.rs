//! The task that owns the swarm: it carries out commands, and records the swarm's events.

use std::collections::{HashMap, VecDeque};
use std::time::Duration;

use futures::StreamExt;
use libp2p::core::ConnectedPoint;
use libp2p::kad::{self, RecordKey};
use libp2p::swarm::dial_opts::DialOpts;
use libp2p::swarm::{ConnectionId, DialError, SwarmEvent};
use libp2p::{Multiaddr, PeerId};
use tokio::sync::{mpsc, oneshot};
use tokio::time::{Instant, MissedTickBehavior};
use troc_model::NodeId;

use super::handle::{Command, DialReply, SwarmHandle};
use super::kademlia::{Kademlia, REFRESH_INTERVAL};
use super::nat_driver::NatDriver;
use super::setup::{BehaviourEvent, Swarm};
use crate::peers::SharedPeerTable;
use crate::{Contact, address, key};

const MAX_QUEUED_COMMANDS: usize = 256;
/// How long a connection may last without a proof of membership.
const TIME_TO_PROVE_MEMBERSHIP: Duration = Duration::from_secs(15);
const MAX_PROOFS_AWAITED: usize = 1024;
/// How often expired provider records are dropped.
const SWEEP_EVERY: Duration = Duration::from_secs(60);

/// Who waits for a Kademlia query.
enum QueryWaiter {
    /// A waiter that is told when the query has ended.
    End(oneshot::Sender<()>),
    /// The same for a query that is ended as soon as this peer is connected.
    Connection(PeerId, oneshot::Sender<()>),
    /// A waiter that is sent each provider that the query finds.
    Providers(mpsc::Sender<NodeId>),
}

/// A new peer is disconnected if it is not a member by the deadline.
struct AwaitedProof {
    peer: PeerId,
    deadline: Instant,
}

pub(crate) struct Driver {
    swarm: Swarm,
    peers: SharedPeerTable,
    commands: mpsc::Receiver<Command>,
    found_nodes: mpsc::Sender<NodeId>,
    dials: HashMap<PeerId, Vec<DialReply>>,
    dials_of_anyone: HashMap<ConnectionId, oneshot::Sender<NodeId>>,
    queries: HashMap<kad::QueryId, QueryWaiter>,
    /// The earliest deadline is first.
    awaited_proofs: VecDeque<AwaitedProof>,
    nat: NatDriver,
    started: Instant,
}

impl Driver {
    /// `found_nodes` is sent each node that the swarm has dialed or has found by mDNS, for greeting.
    pub(crate) fn new(
        swarm: Swarm,
        peers: SharedPeerTable,
        found_nodes: mpsc::Sender<NodeId>,
    ) -> (Self, SwarmHandle) {
        let (command_sender, commands) = mpsc::channel(MAX_QUEUED_COMMANDS);
        let handle =
            SwarmHandle { commands: command_sender, streams: swarm.behaviour().streams.new_control() };
        let driver = Self {
            nat: NatDriver::new(peers.clone(), found_nodes.clone()),
            swarm,
            peers,
            commands,
            found_nodes,
            dials: HashMap::new(),
            dials_of_anyone: HashMap::new(),
            queries: HashMap::new(),
            awaited_proofs: VecDeque::new(),
            started: Instant::now(),
        };
        (driver, handle)
    }

    /// Runs until the first of the node's own addresses is known.
    pub(crate) async fn run_until_listening(&mut self) {
        while self.peers.lock().own_sockets.is_empty() {
            let event = self.swarm.select_next_some().await;
            self.on_event(event);
        }
    }

    pub(crate) async fn run(mut self) {
        let mut sweeps = tokio::time::interval(SWEEP_EVERY);
        sweeps.set_missed_tick_behavior(MissedTickBehavior::Delay);
        loop {
            let proof_deadline = self.awaited_proofs.front().map(|awaited| awaited.deadline);
            let circuit_deadline = self.nat.next_circuit_deadline();
            tokio::select! {
                command = self.commands.recv() => match command {
                    Some(command) => self.on_command(command),
                    None => return,
                },
                event = self.swarm.select_next_some() => self.on_event(event),
                _ = sweeps.tick() => self.kademlia().store_mut().sweep(std::time::Instant::now()),
                () = until(proof_deadline) => self.end_oldest_wait_for_proof(),
                () = until(circuit_deadline) => self.nat.close_oldest_replaced_circuit(&mut self.swarm),
            }
        }
    }

    fn kademlia(&mut self) -> &mut Kademlia {
        &mut self.swarm.behaviour_mut().kademlia.inner
    }

    fn disconnect(&mut self, peer: PeerId) {
        // This fails only if the peer is not connected.
        _ = self.swarm.disconnect_peer_id(peer);
    }

    fn end_oldest_wait_for_proof(&mut self) {
        if let Some(AwaitedProof { peer, .. }) = self.awaited_proofs.pop_front()
            && !self.swarm.behaviour().kademlia.is_member(peer)
        {
            self.disconnect(peer);
        }
    }

    fn on_command(&mut self, command: Command) {
        match command {
            Command::Dial(peer, reply) => self.dial(peer, reply),
            Command::DialAnyone(address, reply) => {
                let options = DialOpts::unknown_peer_id().address(address).allocate_new_port().build();
                let connection = options.connection_id();
                if self.swarm.dial(options).is_ok() {
                    self.dials_of_anyone.insert(connection, reply);
                }
            }
            Command::AdmitToKademlia(peer, sockets) => {
                if sockets.is_empty() {
                    self.kademlia().remove_peer(&peer);
                }
                for socket in sockets {
                    self.kademlia().add_address(&peer, address::tcp(socket));
                }
                self.swarm.behaviour_mut().kademlia.release_held_events(peer);
            }
            Command::Expel(peer) => {
                self.kademlia().remove_peer(&peer);
                self.disconnect(peer);
            }
            Command::Disconnect(peer) => self.disconnect(peer),
            Command::Nat(command) => self.nat.on_command(&mut self.swarm, command),
            Command::FindNearest(peer, reply) => {
                let query = self.kademlia().get_closest_peers(peer);
                self.queries.insert(query, QueryWaiter::End(reply));
            }
            Command::Locate(peer, reply) => {
                let query = self.kademlia().get_closest_peers(peer);
                self.queries.insert(query, QueryWaiter::Connection(peer, reply));
            }
            Command::ListNeighbours(reply) => {
                _ = reply.send(self.neighbours());
            }
            Command::StartProviding(key, reply) => {
                match self.kademlia().start_providing(RecordKey::new(&key.0)) {
                    Ok(query) => {
                        self.queries.insert(query, QueryWaiter::End(reply));
                    }
                    Err(error) => tracing::warn!(%error, "cannot announce a blob"),
                }
            }
            Command::VisitNearest(key, reply) => {
                let query = self.kademlia().get_closest_peers(key.0.to_vec());
                self.queries.insert(query, QueryWaiter::End(reply));
            }
            Command::StopProviding(key) => self.kademlia().stop_providing(&RecordKey::new(&key.0)),
            Command::FindProviders(key, found) => {
                let query = self.kademlia().get_providers(RecordKey::new(&key.0));
                self.queries.insert(query, QueryWaiter::Providers(found));
            }
        }
    }

    fn dial(&mut self, peer: PeerId, reply: DialReply) {
        if self.swarm.is_connected(&peer) {
            _ = reply.send(Ok(()));
            return;
        }
        let mut options = DialOpts::peer_id(peer);
        if !self.nat.should_dial_from_listening_port(peer) {
            // Two nodes that dial each other at once from their listening ports would collide.
            options = options.allocate_new_port();
        }
        match self.swarm.dial(options.build()) {
            // The condition is false if a dial is under way, and the reply then waits for that dial.
            Ok(()) | Err(DialError::DialPeerConditionFalse(_)) => {
                self.dials.entry(peer).or_default().push(reply)
            }
            Err(error) => {
                _ = reply.send(Err(describe_dial_error(&error).into()));
            }
        }
    }

    fn answer_dials(&mut self, peer: PeerId, result: Result<(), &str>) {
        for reply in self.dials.remove(&peer).unwrap_or_default() {
            _ = reply.send(result.map_err(String::from));
        }
    }

    fn neighbours(&mut self) -> Vec<NodeId> {
        let mut peers: Vec<PeerId> = self.swarm.connected_peers().copied().collect();
        for bucket in self.kademlia().kbuckets() {
            peers.extend(bucket.iter().map(|entry| *entry.node.key.preimage()));
        }
        peers.sort();
        peers.dedup();
        peers.retain(|&peer| self.swarm.behaviour().kademlia.is_member(peer));
        peers.into_iter().filter_map(key::node_id).collect()
    }

    fn on_event(&mut self, event: SwarmEvent<BehaviourEvent>) {
        self.nat.on_event(&mut self.swarm, &event);
        match event {
            SwarmEvent::NewListenAddr { address, .. } => self.add_own_address(&address),
            SwarmEvent::ExpiredListenAddr { address, .. } => {
                self.peers.lock().own_sockets.retain(|own| Some(*own) != address::socket(&address));
            }
            SwarmEvent::ConnectionEstablished { peer_id, connection_id, endpoint, .. } => {
                self.on_connected(peer_id, &endpoint);
                if let Some((reply, node)) =
                    self.dials_of_anyone.remove(&connection_id).zip(key::node_id(peer_id))
                {
                    _ = reply.send(node);
                }
            }
            SwarmEvent::ConnectionClosed { peer_id, num_established: 0, .. } => {
                if let Some(node) = key::node_id(peer_id) {
                    self.peers.lock().remove_if_unknown(node);
                }
            }
            SwarmEvent::OutgoingConnectionError { peer_id, connection_id, error } => {
                self.dials_of_anyone.remove(&connection_id);
                if let Some(peer) = peer_id {
                    self.on_dial_failed(peer, &error);
                }
            }
            SwarmEvent::Behaviour(BehaviourEvent::Kademlia(kad::Event::OutboundQueryProgressed {
                id,
                result,
                step,
                ..
            })) => {
                self.on_query_result(id, result);
                if step.last
                    && let Some(QueryWaiter::End(reply) | QueryWaiter::Connection(_, reply)) =
                        self.queries.remove(&id)
                {
                    _ = reply.send(());
                }
            }
            _ => {}
        }
    }

    fn add_own_address(&mut self, address: &Multiaddr) {
        let Some(socket) = address::socket(address) else { return };
        let own_sockets = &mut self.peers.lock().own_sockets;
        if !address::is_link_local(socket.ip()) && !own_sockets.contains(&socket) {
            own_sockets.push(socket);
            own_sockets.sort_by_key(|socket| socket.ip().is_loopback());
        }
    }

    fn on_connected(&mut self, peer: PeerId, endpoint: &ConnectedPoint) {
        if let Some(node) = key::node_id(peer) {
            let mut peers = self.peers.lock();
            let entry = peers.entry(node);
            if let Some(remote) = address::socket(endpoint.get_remote_address()) {
                entry.last_ip = Some(remote.ip());
            }
            entry.last_dial_failed = false;
            if endpoint.is_dialer() {
                _ = self.found_nodes.try_send(node);
            }
        }
        self.answer_dials(peer, Ok(()));
        let is_for_peer =
            |waiter: &QueryWaiter| matches!(waiter, QueryWaiter::Connection(sought, _) if *sought == peer);
        let lookups = self.queries.iter().filter(|(_, waiter)| is_for_peer(waiter));
        for query in Vec::from_iter(lookups.map(|(&query, _)| query)) {
            self.end_query(query);
        }
        if self.awaited_proofs.len() >= MAX_PROOFS_AWAITED {
            self.end_oldest_wait_for_proof();
        }
        let deadline = Instant::now() + TIME_TO_PROVE_MEMBERSHIP;
        self.awaited_proofs.push_back(AwaitedProof { peer, deadline });
    }

    fn on_dial_failed(&mut self, peer: PeerId, error: &DialError) {
        tracing::debug!(%peer, %error, "dial failed");
        if !self.swarm.is_connected(&peer) {
            if let Some(node) = key::node_id(peer) {
                self.peers.lock().entry(node).last_dial_failed = true;
            }
            // Dead nodes would slow every lookup. A node that returns is admitted again when it greets.
            self.kademlia().remove_peer(&peer);
        }
        self.answer_dials(peer, Err(describe_dial_error(error)));
    }

    fn end_query(&mut self, query: kad::QueryId) {
        if let Some(mut query) = self.kademlia().query_mut(&query) {
            query.finish();
        }
    }

    fn on_query_result(&mut self, query: kad::QueryId, result: kad::QueryResult) {
        match result {
            kad::QueryResult::GetClosestPeers(Ok(kad::GetClosestPeersOk { peers, .. })) => {
                for found in peers {
                    let Some(id) = key::node_id(found.peer_id) else { continue };
                    let addresses = found.addrs.iter().filter_map(address::socket).map(Into::into).collect();
                    self.peers.lock().add_addresses(Contact { id, addresses });
                }
            }
            kad::QueryResult::GetProviders(Ok(kad::GetProvidersOk::FoundProviders { providers, .. })) => {
                let Some(QueryWaiter::Providers(found)) = self.queries.get(&query) else { return };
                for node in providers.into_iter().filter_map(key::node_id) {
                    _ = found.try_send(node);
                }
            }
            // libp2p has a starting node look up its own id, and then one id for each bucket, which dials most members
            // of a grid of hundreds. Only the first lookup is needed, as the members that greet this node fill the
            // rest.
            kad::QueryResult::Bootstrap(_) if self.started.elapsed() < REFRESH_INTERVAL => {
                self.end_query(query)
            }
            _ => {}
        }
    }
}

/// Waits until a deadline, or for ever if there is none.
async fn until(deadline: Option<Instant>) {
    match deadline {
        Some(deadline) => tokio::time::sleep_until(deadline).await,
        None => std::future::pending().await,
    }
}

fn describe_dial_error(error: &DialError) -> &'static str {
    match error {
        DialError::NoAddresses => "none of its addresses can be dialed from here",
        DialError::WrongPeerId { .. } => "another node answers at its address",
        _ => "it does not answer",
    }
}
