//! Finding the live members, on demand. Each member that is asked names its Kademlia neighbours, as far as
//! the asker shares a site or a grid with them, and those are asked in turn.

use std::collections::HashSet;
use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::io::AsyncWriteExt;
use troc_model::NodeId;

use crate::context::Context;
use crate::peers::PeerTable;
use crate::streams::{self, Stream};
use crate::wire::{self, Neighbour};
use crate::{Member, channel};

const ANSWER_TIME: Duration = Duration::from_secs(3);
/// The time given to a node that missed the last census. It can be short, as a node that comes back greets
/// members, which clears its miss.
const ANSWER_TIME_AFTER_MISS: Duration = Duration::from_millis(300);
const ASKED_AT_ONCE: usize = 64;
const MAX_NEIGHBOURS: usize = 512;
const MAX_ASKED: usize = 20_000;

/// Calls `found` for each other live member, as it answers.
pub(crate) async fn take(context: &Arc<Context>, mut found: impl FnMut(Member)) {
    let own_id = context.local.id;
    let mut waiting: Vec<NodeId> = context.peers.lock().contacts().iter().map(|contact| contact.id).collect();
    let mut seen: HashSet<NodeId> = waiting.iter().copied().chain([own_id]).collect();
    let mut asking = FuturesUnordered::new();
    loop {
        let room = ASKED_AT_ONCE - asking.len();
        for node in waiting.drain(waiting.len().saturating_sub(room)..) {
            asking.push(ask(context, node));
        }
        let Some(answer) = asking.next().await else { return };
        let Ok((member, neighbours)) = answer else { continue };
        found(member);
        for neighbour in neighbours.into_iter().take(MAX_NEIGHBOURS) {
            if neighbour.id == own_id {
                continue;
            }
            if seen.len() < MAX_ASKED && seen.insert(neighbour.id) {
                waiting.push(neighbour.id);
            }
            context.peers.lock().add_addresses(neighbour.into());
        }
    }
}

/// Asks a node for its neighbours, and notes whether it answered.
async fn ask(context: &Arc<Context>, node: NodeId) -> io::Result<(Member, Vec<Neighbour>)> {
    let missed_last_census = context.peers.lock().entry(node).missed_census;
    let time_limit = if missed_last_census { ANSWER_TIME_AFTER_MISS } else { ANSWER_TIME };
    let exchange = async {
        let (member, mut stream) = channel::open_stream(context, node, wire::CENSUS).await?;
        io::Result::Ok((member, context.undecodable.receive(node, &mut stream).await?))
    };
    let answer = streams::within(time_limit, exchange).await;
    if let Err(error) = &answer {
        tracing::debug!(?node, %error, "no answer to a census");
    }
    let mut peers = context.peers.lock();
    if answer.is_ok() {
        peers.note_heard_from(node);
    }
    let peer = peers.entry(node);
    peer.missed_census = answer.is_err();
    // Rented nodes come and go without end, so one that misses two censuses is no longer asked.
    if peer.member().is_some_and(|member| member.rental.is_some()) {
        peer.is_contact = !(missed_last_census && peer.missed_census);
    }
    answer
}

pub(crate) async fn answer(context: Arc<Context>, asker: NodeId, mut stream: Stream) -> io::Result<()> {
    let neighbours = neighbours(&context, |peers, node| peers.may_know_of(asker, node)).await;
    streams::send(&mut stream, &neighbours).await?;
    stream.shutdown().await
}

/// The members that this node is connected to or has in its routing table, if `may_name` allows them.
pub(crate) async fn neighbours(
    context: &Context,
    may_name: impl Fn(&PeerTable, NodeId) -> bool,
) -> Vec<Neighbour> {
    let nodes = context.swarm.neighbours().await;
    let peers = context.peers.lock();
    let named = nodes.into_iter().filter(|&node| may_name(&peers, node)).take(MAX_NEIGHBOURS);
    named.map(|id| Neighbour { id, addresses: peers.addresses_to_share(id, &may_name) }).collect()
}
