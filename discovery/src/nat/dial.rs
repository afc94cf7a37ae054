//! Connecting to a node: directly, or through one of its relays.

use std::io;
use std::net::IpAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::future::{BoxFuture, FutureExt, select_ok};
use libp2p::PeerId;
use parking_lot::Mutex;
use tokio::sync::{Semaphore, mpsc, oneshot};
use troc_model::NodeId;

use super::path::Distance;
use crate::book::{Book, Contact};
use crate::handle::Shared;
use crate::swarm::Command;
use crate::{Address, address, key, streams};

/// How long a likelier way is tried alone.
const HEAD_START: Duration = Duration::from_millis(300);
/// Streams stay on the connection that they were opened on, so a hole is worth a short wait.
const PUNCH_WAIT: Duration = Duration::from_millis(400);
/// How long a hidden node's own addresses are waited for, once its relays have failed.
const LAST_CHANCE: Duration = Duration::from_secs(1);
const RELAY_TIME: Duration = Duration::from_secs(10);
/// libp2p drops all past 10 that are being opened at one relay.
static OPENING_CIRCUITS: Semaphore = Semaphore::const_new(8);

/// Dials through a swarm, which need not be a member's.
pub(crate) struct Dialer<'a> {
    pub(crate) book: &'a Mutex<Book>,
    pub(crate) commands: &'a mpsc::Sender<Command>,
    pub(crate) listen: IpAddr,
}

impl Dialer<'_> {
    async fn ask(
        &self,
        command: impl FnOnce(oneshot::Sender<Result<(), String>>) -> Command,
    ) -> io::Result<()> {
        let (reply, answer) = oneshot::channel();
        _ = self.commands.send(command(reply)).await;
        answer.await.unwrap_or_else(|_| Err("this node is stopping".into())).map_err(io::Error::other)
    }

    pub(crate) async fn directly(&self, node: NodeId) -> io::Result<PeerId> {
        let peer = key::peer_id(node).ok_or_else(|| io::Error::other("that is not a node"))?;
        let addresses = self.book.lock().contact(node).addresses;
        let resolved = address::resolve_names(self.listen, &addresses).await;
        let tries_quic = {
            let mut book = self.book.lock();
            let page = book.page(node);
            if !resolved.is_empty() {
                page.path.resolved = resolved;
            }
            if page.sockets().next().is_none()
                && let Some(name) = addresses.iter().find(|address| address.is_direct())
            {
                return Err(io::Error::other(format!("cannot look up {name}")));
            }
            page.dial_failed
        };
        let dial = || self.ask(|reply| Command::Dial(peer, reply));
        let mut dialed = dial().await;
        if dialed.is_err() && !tries_quic {
            dialed = dial().await;
        }
        // A dial takes seconds to fail, and tries only the addresses that were known when it began.
        if dialed.is_err() && self.book.lock().page(node).has_untried_address {
            dialed = dial().await;
        }
        dialed.map(|()| peer)
    }

    /// Tries a node's own addresses and its relays. `enter` gets this node accepted by a relay.
    pub(crate) async fn any_way<F>(
        &self,
        node: NodeId,
        enter: impl Fn(NodeId) -> F + Sync,
    ) -> io::Result<PeerId>
    where
        F: Future<Output = io::Result<()>> + Send,
    {
        let (mut relays, is_near) = {
            let book = self.book.lock();
            let mut sockets = book.get(node).into_iter().flat_map(|page| page.sockets());
            let is_near = sockets.any(|socket| {
                book.own.iter().any(|own| Distance::between(own.ip(), socket.ip()) == Distance::Subnet)
            });
            (book.contact(node).addresses, is_near)
        };
        relays.retain(|address| !address.is_direct() && !self.listen.is_loopback());
        if relays.is_empty() {
            return self.directly(node).await;
        }
        let enter = &enter;
        let circuits = (u32::from(is_near)..).zip(relays).map(|(turn, address)| -> BoxFuture<'_, _> {
            Box::pin(async move {
                tokio::time::sleep(HEAD_START * turn).await;
                streams::within(RELAY_TIME, self.through(node, address, enter)).await
            })
        });
        let circuits: Vec<_> = circuits.collect();
        let mut relayed = select_ok(circuits).map(|result| result.map(|(peer, _)| peer));
        let mut direct = std::pin::pin!(self.directly(node));
        // Why the relay failed says more than that a hidden node does not answer.
        let peer = tokio::select! {
            result = &mut direct => match result {
                Ok(peer) => peer,
                Err(_) => relayed.await?,
            },
            result = &mut relayed => match result {
                Ok(peer) => peer,
                Err(error) => streams::within(LAST_CHANCE, direct).await.map_err(|_| error)?,
            },
        };
        let mut changes = self.book.lock().reach.changed.subscribe();
        let is_direct = || self.book.lock().page(node).path.direct().is_some();
        let punched = async { while !is_direct() && changes.changed().await.is_ok() {} };
        _ = tokio::time::timeout(PUNCH_WAIT, punched).await;
        Ok(peer)
    }

    async fn through<F: Future<Output = io::Result<()>>>(
        &self,
        node: NodeId,
        address: Address,
        enter: &impl Fn(NodeId) -> F,
    ) -> io::Result<PeerId> {
        let (peer, relay) = key::peer_id(node)
            .zip(address.relay.filter(|&relay| relay != node))
            .ok_or_else(|| io::Error::other("that is not a node"))?;
        if self.book.lock().member(relay).is_none() {
            self.book.lock().hint(Contact { id: relay, addresses: vec![address.with_relay(None)] });
        }
        enter(relay).await.map_err(|error| io::Error::other(format!("by its relay: {error}")))?;
        let _permit = OPENING_CIRCUITS.acquire().await;
        self.ask(|reply| Command::Nat(super::Command::Circuit { relay, peer, reply })).await.map(|()| peer)
    }
}

impl Shared {
    pub(crate) async fn connect(self: &Arc<Self>, node: NodeId) -> io::Result<PeerId> {
        let peer = key::peer_id(node).filter(|_| node != self.id());
        let peer = peer.ok_or_else(|| io::Error::other("that is not another node"))?;
        let is_unknown = || {
            let mut book = self.book.lock();
            let page = book.page(node);
            page.addresses.is_empty() && page.seen_at.is_none()
        };
        if !self.book.lock().page(node).path.links.is_empty() {
            return Ok(peer);
        }
        let (was_unknown, is_alone) = (is_unknown(), self.listen.ip().is_loopback());
        if was_unknown {
            self.locate(node).await;
            if is_unknown() && !is_alone {
                self.find(node).await;
            }
        }
        let dialer = Dialer { book: &self.book, commands: &self.commands, listen: self.listen.ip() };
        let dial =
            || dialer.any_way(node, |relay| self.channel(relay).member().map(|member| member.map(drop)));
        let tried = self.book.lock().contact(node).addresses;
        let Err(error) = dial().await else { return Ok(peer) };
        // It may have moved to other relays, or have got its first since it was heard of.
        let has_relays = tried.iter().any(|address| !address.is_direct());
        let is_hidden = self.book.lock().page(node).path.hidden.is_some();
        let is_hearsay = !self.book.lock().page(node).met;
        if was_unknown || is_alone || !(has_relays || is_hidden || is_hearsay) {
            return Err(error);
        }
        self.locate(node).await;
        self.find(node).await;
        let found = self.book.lock().contact(node).addresses;
        if found.iter().all(|address| tried.contains(address)) { Err(error) } else { dial().await }
    }
}
