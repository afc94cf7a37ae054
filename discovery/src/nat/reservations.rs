//! Holding reservations at a few relays, while this node is hidden.

use std::collections::{HashMap, HashSet};
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::oneshot;
use tokio::time::{Instant, sleep, sleep_until, timeout};
use troc_model::{GridId, NodeId};

use super::{Dialer, requests, wait_until};
use crate::context::Context;
use crate::peers::PeerTable;
use crate::swarm::{Command, NatCommand};
use crate::{Address, channel, streams};

const RELAYS_PER_GRID: usize = 2;
const MAX_RELAYS: usize = 4;
/// This is shorter than the time for which NATs remember a silent connection.
const KEEP_ALIVE_INTERVAL: Duration = Duration::from_secs(25);
const FIRST_RETRY_PAUSE: Duration = Duration::from_secs(1);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(10);
/// A relay's failures are forgotten this long after its pause has ended.
const FAILURE_MEMORY: Duration = Duration::from_secs(60);
const FIRST_RELAY_TIME: Duration = Duration::from_secs(3);

/// Keeps a relay from being asked again too soon after its reservation ended or failed.
struct Backoff {
    pause: Duration,
    until: Instant,
}

/// Gives a node that has just started behind a NAT a moment to find a relay.
pub(crate) async fn wait_for_first_relay(context: &Context) {
    if context.local.listens_on_loopback() {
        return;
    }
    let is_reachable_somehow = |peers: &PeerTable| {
        peers.reachability.hidden_from().is_none() || !peers.reachability.relayed_addresses.is_empty()
    };
    let wait = async {
        context.local.has_tried_to_attach.cancelled().await;
        wait_until(&context.peers, is_reachable_somehow).await;
    };
    _ = timeout(FIRST_RELAY_TIME, wait).await;
}

/// If this node is hidden and could use another relay, gives how many it has in the grid where it has fewest.
pub(crate) fn too_few_relays(peers: &PeerTable, grids: &[GridId]) -> Option<usize> {
    peers.reachability.hidden_from()?;
    let relays = || peers.reachability.relayed_addresses.iter().filter_map(|address| address.relay);
    let fewest = grids.iter().map(|grid| count_in_grid(peers, relays(), grid)).min()?;
    (fewest < RELAYS_PER_GRID && relays().count() < MAX_RELAYS).then_some(fewest)
}

fn count_in_grid(peers: &PeerTable, relays: impl Iterator<Item = NodeId>, grid: &GridId) -> usize {
    relays.filter_map(|relay| peers.member(relay)).filter(|relay| relay.grids.contains(grid)).count()
}

pub(super) async fn keep_reservations(context: Arc<Context>) {
    let context = &context;
    let mut changes = context.peers.lock().reachability.watch();
    let mut reservations = FuturesUnordered::new();
    let mut relays_in_use = HashSet::new();
    let mut backoffs: HashMap<NodeId, Backoff> = HashMap::new();
    loop {
        let now = Instant::now();
        backoffs.retain(|_, backoff| now < backoff.until + FAILURE_MEMORY);
        let may_ask = |relay| backoffs.get(&relay).is_none_or(|backoff| backoff.until <= now);
        while let Some(relay) = choose_relay(context, &relays_in_use, may_ask) {
            relays_in_use.insert(relay);
            reservations.push(async move { (relay, hold_reservation(context, relay).await) });
        }
        let next_retry = backoffs.values().map(|backoff| backoff.until).filter(|&until| until > now).min();
        tokio::select! {
            _ = changes.changed() => {}
            () = sleep_until(next_retry.unwrap_or(now)), if next_retry.is_some() => {}
            Some((relay, ended)) = reservations.next() => {
                tracing::debug!(?relay, ?ended, "no reservation");
                relays_in_use.remove(&relay);
                let pause = match backoffs.get(&relay) {
                    Some(earlier) if ended.is_err() => (earlier.pause * 2).min(LONGEST_RETRY_PAUSE),
                    _ => FIRST_RETRY_PAUSE,
                };
                backoffs.insert(relay, Backoff { pause, until: Instant::now() + pause });
            }
        }
    }
}

/// Makes a reservation at a relay, and returns when the reservation has ended.
async fn hold_reservation(context: &Arc<Context>, relay: NodeId) -> io::Result<()> {
    channel::to(context, relay).until_open().await?;
    Dialer::of(context).dial_beside_circuit(relay).await?;
    let relay_address = context.peers.lock().addresses(relay).into_iter().find(Address::is_direct);
    let address = relay_address.ok_or_else(|| io::Error::other("it has no address"))?.with_relay(Some(relay));
    let (accepted, acceptance) = oneshot::channel();
    let (while_held, end_of_reservation) = oneshot::channel();
    context.swarm.send(Command::Nat(NatCommand::Reserve { relay, accepted, while_held })).await;
    // A reservation that gets no answer in time is released too, in case the relay accepts it later.
    if let Ok(answer) = timeout(streams::HANDSHAKE_TIME, acceptance).await {
        answer.map_err(|_| io::Error::other("it refused"))?;
        tracing::info!(%address, "using a relay");
        context.peers.lock().reachability.update(|own| own.relayed_addresses.push(address.clone()));
        tokio::select! {
            _ = end_of_reservation => {}
            () = wait_until(&context.peers, |peers| !is_useful_relay(peers, relay)) => {}
            () = keep_alive_until_silent(context, relay) => {}
        }
        context.peers.lock().reachability.update(|own| own.relayed_addresses.retain(|held| *held != address));
    }
    context.swarm.send(Command::Nat(NatCommand::ReleaseReservation { relay })).await;
    Ok(())
}

/// Keeps the connection to a relay open through NATs, and returns when the relay no longer answers.
async fn keep_alive_until_silent(context: &Arc<Context>, relay: NodeId) {
    loop {
        sleep(KEEP_ALIVE_INTERVAL).await;
        if requests::exchange_reports(context, relay).await.is_err() {
            return;
        }
    }
}

/// Whether this node is hidden, and a member offers to relay from outside whatever hides it. The distance is unknown
/// for a member that first reached this node through a relay, and such a member is taken to be outside.
fn is_useful_relay(peers: &PeerTable, node: NodeId) -> bool {
    let Some(hidden_from) = peers.reachability.hidden_from() else { return false };
    peers.get(node).is_some_and(|peer| {
        let is_on_this_machine = peer.last_ip.is_some_and(|ip| ip.is_loopback());
        let is_outside =
            peer.connectivity.distance().map_or(!is_on_this_machine, |distance| distance >= hidden_from);
        peer.is_member() && peer.connectivity.offers_relay && is_outside
    })
}

/// The next relay to ask, if this node needs another. A relay serves only its own grids, so a relay in the
/// grid that has the fewest goes first. Among equals, one whose last dial did not fail goes first.
fn choose_relay(
    context: &Context,
    in_use: &HashSet<NodeId>,
    may_ask: impl Fn(NodeId) -> bool,
) -> Option<NodeId> {
    let peers = context.peers.lock();
    if peers.reachability.hidden_from().is_none() || in_use.len() >= MAX_RELAYS {
        return None;
    }
    let relays_in_grid = |grid| count_in_grid(&peers, in_use.iter().copied(), grid);
    let mut candidates = Vec::new();
    for (id, peer) in peers.iter() {
        let Some(member) = peer.member() else { continue };
        if !is_useful_relay(&peers, id) || in_use.contains(&id) || !may_ask(id) {
            continue;
        }
        let fewest_relays = member.grids.iter().map(relays_in_grid).min().unwrap_or(in_use.len());
        if fewest_relays < RELAYS_PER_GRID {
            let rank = (fewest_relays, peer.last_dial_failed, fastrand::u32(..));
            candidates.push((rank, id));
        }
    }
    candidates.into_iter().min().map(|(_, id)| id)
}
