//! What a node does to stay reachable: it probes, holds reservations, and tells members of changes.

use std::collections::{HashMap, HashSet};
use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::{oneshot, watch};
use tokio::time::{Instant, sleep, timeout};
use troc_model::NodeId;

use super::path::Distance;
use crate::book::Book;
use crate::handle::Shared;
use crate::swarm::Command;
use crate::{Address, key, streams};

/// On a LAN some member soon dials this node, which saves the probe.
const PROBE_DELAY: Duration = Duration::from_secs(3);
const PROBE_TIME: Duration = Duration::from_secs(20);
/// A verdict is checked soon, as a busy node can miss a dial, and then ever more rarely.
const FIRST_RECHECK: Duration = Duration::from_secs(15);
const LONGEST_RECHECK: Duration = Duration::from_secs(600);
const RELAYS_PER_GRID: usize = 2;
const MAX_RELAYS: usize = 4;
/// Shorter than NATs remember a silent connection.
const KEEP_ALIVE: Duration = Duration::from_secs(25);
const FIRST_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_PAUSE: Duration = Duration::from_secs(30);
const TOLD_AT_ONCE: usize = 32;

impl Shared {
    pub(crate) fn stay_reachable(self: &Arc<Self>) {
        if !self.listen.ip().is_loopback() {
            self.spawn(self.clone().keep_probing());
            self.spawn(self.clone().keep_relays());
            self.spawn(self.clone().keep_telling());
        }
    }

    pub(super) fn changes(&self) -> watch::Receiver<()> {
        self.book.lock().reach.changed.subscribe()
    }

    async fn keep_telling(self: Arc<Self>) {
        let (mut changes, mut telling) = (self.changes(), FuturesUnordered::new());
        let tell = |node| self.tell(node);
        loop {
            if self.book.lock().reach.version > 0 {
                let mut book = self.book.lock();
                let version = book.reach.version;
                let behind =
                    book.pages().filter(|(_, page)| page.member.is_some() && page.path.told != version);
                let mut behind: Vec<_> = behind.map(|(id, page)| (page.path.links.is_empty(), id)).collect();
                behind.sort();
                for (_, node) in behind.into_iter().take(TOLD_AT_ONCE - telling.len()) {
                    // One that misses it asks around when it next fails to dial this node.
                    book.page(node).path.told = version;
                    telling.push(tell(node));
                }
            }
            tokio::select! {
                _ = changes.changed() => {}
                Some(_) = telling.next() => {}
            }
        }
    }

    async fn keep_probing(self: Arc<Self>) {
        let (mut changes, mut pause, mut recheck) = (self.changes(), FIRST_PAUSE, FIRST_RECHECK);
        // A forwarded port may be closed again.
        let wanted = || {
            let reach = &self.book.lock().reach;
            reach.farthest.filter(|_| !reach.is_proved() || reach.learned.is_some())
        };
        loop {
            let Some(distance) = wanted() else {
                _ = changes.changed().await;
                continue;
            };
            if distance != Distance::Translated {
                sleep(PROBE_DELAY).await;
            }
            if wanted() != Some(distance) {
                continue;
            }
            if self.probe(distance).await.is_none() {
                sleep(pause).await;
                pause = (pause * 2).min(LONGEST_RECHECK);
                continue;
            }
            pause = FIRST_PAUSE;
            let learned = || self.book.lock().reach.learned;
            let before = (wanted(), learned());
            let moved = async { while (wanted(), learned()) == before && changes.changed().await.is_ok() {} };
            recheck = match timeout(recheck, moved).await {
                Ok(()) => FIRST_RECHECK,
                Err(_) => (recheck * 2).min(LONGEST_RECHECK),
            };
            sleep(FIRST_PAUSE).await;
        }
    }

    /// Has a member at some distance dial this node. It gives nothing if there was no verdict.
    async fn probe(self: &Arc<Self>, distance: Distance) -> Option<()> {
        let (witness, ip, port) = {
            let book = self.book.lock();
            let witnesses = book.pages().filter_map(|(id, page)| {
                let (ip, _) = page.path.sees.filter(|sees| sees.1 == distance && page.member.is_some())?;
                Some((page.path.plain().is_some(), fastrand::u32(..), id, ip))
            });
            let (.., witness, ip) = witnesses.max()?;
            (witness, ip, book.reach.settings.advertise.first().map_or(self.listen.port(), Address::port))
        };
        self.channel(witness).member().await.ok()?;
        self.book.lock().page(witness).path.plain()?;
        let witness = key::peer_id(witness)?;
        let verdict = self.ask_swarm(|reply| Command::Nat(super::Command::Probe { witness, port, reply }));
        let was_dialed = timeout(PROBE_TIME, verdict).await.ok()??;
        tracing::debug!(?distance, was_dialed, "probed this node's port");
        self.book.lock().reach.update(|reach| match was_dialed {
            true => reach.on_dialed(SocketAddr::new(ip, port), distance),
            false => reach.on_probe_failed(distance),
        });
        Some(())
    }

    async fn keep_relays(self: Arc<Self>) {
        let (mut changes, mut holding) = (self.changes(), FuturesUnordered::new());
        let mut held = HashSet::new();
        // When each relay that failed may be tried again, and how long it had to wait.
        let mut resting: HashMap<NodeId, (Instant, Duration)> = HashMap::new();
        let shared = &self;
        loop {
            let now = Instant::now();
            resting.retain(|_, (until, _)| now < *until + 2 * LONGEST_PAUSE);
            let is_rested = |node| resting.get(&node).is_none_or(|(until, _)| *until <= now);
            let choose = |held: &HashSet<NodeId>| next_relay(&self.book.lock(), held, is_rested);
            while let Some(relay) = choose(&held) {
                held.insert(relay);
                holding.push(async move { (relay, shared.hold(relay).await) });
            }
            let next = resting.values().map(|(until, _)| *until).filter(|&until| until > now).min();
            tokio::select! {
                _ = changes.changed() => {}
                () = tokio::time::sleep_until(next.unwrap_or(now)), if next.is_some() => {}
                Some((relay, ended)) = holding.next() => {
                    tracing::debug!(?relay, ?ended, "no reservation");
                    held.remove(&relay);
                    let failed = resting.get(&relay).filter(|_| ended.is_err());
                    let pause = failed.map_or(FIRST_PAUSE, |(_, pause)| (*pause * 2).min(LONGEST_PAUSE));
                    resting.insert(relay, (Instant::now() + pause, pause));
                }
            }
        }
    }

    /// Returns when a member no longer answers.
    async fn keep_alive(self: &Arc<Self>, node: NodeId) {
        loop {
            sleep(KEEP_ALIVE).await;
            if self.tell(node).await.is_err() {
                return;
            }
        }
    }

    /// Makes a reservation, and returns when it has ended.
    async fn hold(self: &Arc<Self>, relay: NodeId) -> io::Result<()> {
        self.channel(relay).member().await?;
        let place = self.book.lock().contact(relay).addresses.into_iter().find(Address::is_direct);
        let address = place.ok_or_else(|| io::Error::other("it has no address"))?.with_relay(Some(relay));
        let ((reply, accepted), (open, closed)) = (oneshot::channel(), oneshot::channel());
        self.command(Command::Nat(super::Command::Reserve { relay, reply, open })).await;
        match timeout(streams::HANDSHAKE_TIME, accepted).await {
            Ok(Ok(())) => {
                tracing::info!(%address, "using a relay");
                self.book.lock().reach.update(|reach| reach.relays.push(address.clone()));
                let (mut changes, is_wanted) = (self.changes(), || serves(&self.book.lock(), relay));
                tokio::select! {
                    _ = closed => {}
                    () = async { while is_wanted() && changes.changed().await.is_ok() {} } => {}
                    () = self.keep_alive(relay) => {}
                }
                self.book.lock().reach.update(|reach| reach.relays.retain(|other| *other != address));
            }
            Ok(Err(_)) => return Err(io::Error::other("it refused")),
            Err(_) => {}
        }
        self.command(Command::Nat(super::Command::Release(relay))).await;
        Ok(())
    }
}

/// Whether a member would relay, from beyond whatever hides this node.
fn serves(book: &Book, node: NodeId) -> bool {
    book.reach.hidden().zip(book.get(node)).is_some_and(|(hidden, page)| {
        page.member.is_some() && page.path.offers_relay && page.path.sees.is_some_and(|sees| sees.1 >= hidden)
    })
}

/// A relay serves only its own grids, so the grid that has the fewest goes first.
fn next_relay(book: &Book, held: &HashSet<NodeId>, is_rested: impl Fn(NodeId) -> bool) -> Option<NodeId> {
    book.reach.hidden().filter(|_| held.len() < MAX_RELAYS)?;
    let cover =
        |grid| held.iter().filter_map(|&id| book.member(id)).filter(|m| m.grids.contains(grid)).count();
    let candidates = book.pages().filter(|&(id, _)| serves(book, id) && !held.contains(&id) && is_rested(id));
    let ranked = candidates.filter_map(|(id, page)| {
        let fewest = page.member.as_ref()?.grids.iter().map(cover).min().unwrap_or(held.len());
        (fewest < RELAYS_PER_GRID).then(|| (fewest, page.dial_failed, fastrand::u32(..), id))
    });
    ranked.min().map(|(.., id)| id)
}
