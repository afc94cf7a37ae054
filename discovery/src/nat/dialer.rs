//! Dialing the known addresses of a node: its own, and those at its relays.

use std::io;
use std::net::IpAddr;
use std::time::Duration;

use futures::future::{BoxFuture, FutureExt, select_ok};
use futures::stream::{self, BoxStream, StreamExt};
use libp2p::PeerId;
use tokio::sync::Semaphore;
use troc_model::NodeId;

use super::wait_until;
use crate::context::Context;
use crate::peers::{PeerTable, SharedPeerTable};
use crate::swarm::{Command, DialReply, NatCommand, SwarmHandle};
use crate::wire::Distance;
use crate::{Address, Contact, address, key, streams};

/// How long a likelier way is tried before the next way is tried too.
const HEAD_START: Duration = Duration::from_millis(300);
/// A stream stays on the connection that it was opened on, so hole punching is worth a short wait.
const HOLE_PUNCHING_TIME: Duration = Duration::from_millis(400);
/// How long a hidden node's own addresses are waited for, once its relays have failed.
const EXTRA_DIRECT_TIME: Duration = Duration::from_secs(1);
const RELAY_TIME: Duration = Duration::from_secs(10);
/// libp2p opens at most 10 circuits at once through one relay, and drops further ones.
static OPENING_CIRCUITS: Semaphore = Semaphore::const_new(8);

/// Dials through a swarm, which need not be a member's.
pub(crate) struct Dialer<'a> {
    pub(crate) peers: &'a SharedPeerTable,
    pub(crate) swarm: &'a SwarmHandle,
    pub(crate) listen: IpAddr,
}

impl<'a> Dialer<'a> {
    pub(crate) fn of(context: &'a Context) -> Self {
        Self { peers: &context.peers, swarm: &context.swarm, listen: context.local.listen.ip() }
    }

    /// Tries a node's own addresses and its relays. `introduce_to_relay` gets this node accepted by a relay.
    pub(crate) async fn dial<F>(
        &self,
        node: NodeId,
        introduce_to_relay: impl Fn(NodeId) -> F + Sync,
    ) -> io::Result<PeerId>
    where
        F: Future<Output = io::Result<()>> + Send,
    {
        let mut relayed_addresses = self.peers.lock().addresses(node);
        relayed_addresses.retain(|address| !address.is_direct());
        if relayed_addresses.is_empty() || self.listen.is_loopback() {
            return self.dial_directly(node).await;
        }

        let introduce_to_relay = &introduce_to_relay;
        let mut delay = if is_on_own_subnet(&self.peers.lock(), node) { HEAD_START } else { Duration::ZERO };
        let mut circuits: Vec<BoxFuture<'_, io::Result<PeerId>>> = Vec::new();
        for address in relayed_addresses {
            circuits.push(Box::pin(async move {
                tokio::time::sleep(delay).await;
                streams::within(RELAY_TIME, self.dial_through_relay(node, address, introduce_to_relay)).await
            }));
            delay += HEAD_START;
        }
        let mut relayed = select_ok(circuits).map(|first| first.map(|(peer, _)| peer));
        let mut direct = std::pin::pin!(self.dial_directly(node));
        // If both ways fail, the relay's error is given, because a hidden node is expected not to answer.
        let peer = tokio::select! {
            result = &mut direct => match result {
                Ok(peer) => peer,
                Err(_) => relayed.await?,
            },
            result = &mut relayed => match result {
                Ok(peer) => peer,
                Err(error) => streams::within(EXTRA_DIRECT_TIME, direct).await.map_err(|_| error)?,
            },
        };

        let is_direct = |peers: &PeerTable| {
            peers.get(node).is_some_and(|peer| peer.connectivity.direct_socket().is_some())
        };
        _ = tokio::time::timeout(HOLE_PUNCHING_TIME, wait_until(self.peers, is_direct)).await;
        Ok(peer)
    }

    /// Tries a node's own addresses.
    pub(crate) async fn dial_directly(&self, node: NodeId) -> io::Result<PeerId> {
        let peer = key::peer_id(node).ok_or_else(not_a_node)?;
        self.resolve_names_of(node).await?;
        let first_dial_tries_quic = self.peers.lock().last_dial_failed(node);
        let dial = || self.wait_for_dial(|reply| Command::Dial(peer, reply));
        let mut dialed = dial().await;
        if dialed.is_err() && !first_dial_tries_quic {
            dialed = dial().await;
        }
        // A dial takes seconds to fail, and tries only the addresses that were known when it began.
        if dialed.is_err() && self.peers.lock().entry(node).has_untried_address {
            dialed = dial().await;
        }
        dialed.map(|()| peer)
    }

    /// Connects to whichever nodes listen at an address, and gives each as it answers. A name may stand for several.
    pub(crate) fn dial_anyone(&self, address: Address) -> BoxStream<'_, Contact> {
        let sockets = async move {
            let mut sockets = address::resolve_names(self.listen, std::slice::from_ref(&address)).await;
            sockets.extend(address.socket());
            sockets.retain(|&socket| address::may_dial(self.listen, socket));
            stream::iter(sockets)
        };
        let dial = move |socket| async move {
            let by = |address| self.swarm.ask(|reply| Command::DialAnyone(address, reply));
            let id = match by(address::tcp(socket)).await {
                Some(id) => id,
                None => by(address::quic(socket)).await?,
            };
            Some(Contact { id, addresses: vec![socket.into()] })
        };
        let dials = sockets.flatten_stream().map(dial).buffer_unordered(address::MAX_ADDRESSES);
        dials.filter_map(std::future::ready).boxed()
    }

    /// Looks up the host names among a node's addresses. Fails if that leaves no socket to dial.
    async fn resolve_names_of(&self, node: NodeId) -> io::Result<()> {
        let addresses = self.peers.lock().addresses(node);
        let resolved = address::resolve_names(self.listen, &addresses).await;
        let mut peers = self.peers.lock();
        let peer = peers.entry(node);
        if !resolved.is_empty() {
            peer.connectivity.resolved_names = resolved;
        }
        if peer.sockets().next().is_none()
            && let Some(name) = addresses.iter().find(|address| address.is_direct())
        {
            return Err(io::Error::other(format!("cannot look up {name}")));
        }
        Ok(())
    }

    /// Makes sure of a connection that passes no relay, to a node that is connected already.
    pub(super) async fn dial_beside_circuit(&self, node: NodeId) -> io::Result<()> {
        let peer = key::peer_id(node).ok_or_else(not_a_node)?;
        if self.peers.lock().entry(node).connectivity.direct_socket().is_some() {
            return Ok(());
        }
        self.wait_for_dial(|reply| Command::Nat(NatCommand::DialBesideCircuit { peer, reply })).await
    }

    async fn dial_through_relay<F: Future<Output = io::Result<()>>>(
        &self,
        node: NodeId,
        address: Address,
        introduce_to_relay: &impl Fn(NodeId) -> F,
    ) -> io::Result<PeerId> {
        let peer = key::peer_id(node).ok_or_else(not_a_node)?;
        let relay = address.relay.filter(|&relay| relay != node).ok_or_else(not_a_node)?;
        if self.peers.lock().member(relay).is_none() {
            self.peers.lock().add_addresses(Contact { id: relay, addresses: vec![address.with_relay(None)] });
        }
        introduce_to_relay(relay)
            .await
            .map_err(|error| io::Error::other(format!("by its relay: {error}")))?;
        let _permit = OPENING_CIRCUITS.acquire().await;
        self.wait_for_dial(|reply| Command::Nat(NatCommand::DialThroughRelay { relay, peer, reply })).await?;
        Ok(peer)
    }

    async fn wait_for_dial(&self, command: impl FnOnce(DialReply) -> Command) -> io::Result<()> {
        match self.swarm.ask(command).await {
            Some(result) => result.map_err(io::Error::other),
            None => Err(io::Error::other("this node is stopping")),
        }
    }
}

fn is_on_own_subnet(peers: &PeerTable, node: NodeId) -> bool {
    let Some(peer) = peers.get(node) else { return false };
    peer.sockets().any(|socket| {
        peers.own_sockets.iter().any(|own| Distance::between(own.ip(), socket.ip()) == Distance::Subnet)
    })
}

fn not_a_node() -> io::Error {
    io::Error::other("that is not a node")
}
