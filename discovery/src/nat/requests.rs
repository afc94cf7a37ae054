//! Sending and answering the small requests by which nodes find each other behind NAT.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use libp2p::kad::KBucketKey;
use serde::de::DeserializeOwned;
use tokio::io::AsyncWriteExt;
use tokio::time::Instant;
use troc_model::NodeId;

use super::reports;
use crate::context::Context;
use crate::peers::PeerTable;
use crate::streams::{self, Stream};
use crate::token::Invitation;
use crate::wire::{self, AddressReport, InvitationVerdict, NatRequest};
use crate::{Address, Contact, channel, key};

const MEMBERS_ASKED_FOR_ADDRESSES: usize = 4;
const ADDRESS_SEARCH_TIME: Duration = Duration::from_secs(2);
const REPORTS_AT_ONCE: usize = 32;

async fn ask<T: DeserializeOwned>(
    context: &Arc<Context>,
    node: NodeId,
    request: &NatRequest,
) -> io::Result<T> {
    let (_, mut stream) = channel::open_stream(context, node, wire::NAT).await?;
    streams::send(&mut stream, request).await?;
    context.undecodable.receive(node, &mut stream).await
}

/// Sends a member this node's address report, and records the member's.
pub(crate) async fn exchange_reports(context: &Arc<Context>, node: NodeId) -> io::Result<()> {
    channel::to(context, node).until_open().await?;
    let answer = ask(context, node, &NatRequest::ExchangeReports(report_for_member(context, node))).await?;
    record_member_report(context, node, answer).await;
    Ok(())
}

/// Sends every member a new address report whenever this node's addresses have changed.
pub(super) async fn keep_reports_current(context: Arc<Context>) {
    let mut changes = context.peers.lock().reachability.watch();
    let mut exchanges = FuturesUnordered::new();
    loop {
        let room = REPORTS_AT_ONCE - exchanges.len();
        let members = take_members_with_old_report(&mut context.peers.lock(), room);
        for node in members {
            exchanges.push(exchange_reports(&context, node));
        }
        tokio::select! {
            _ = changes.changed() => {}
            Some(_) = exchanges.next() => {}
        }
    }
}

/// Picks members that lack the current report, the connected ones first, and notes them as having it.
/// A member that then misses the report asks others when it next fails to dial this node.
fn take_members_with_old_report(peers: &mut PeerTable, most: usize) -> Vec<NodeId> {
    let version = peers.reachability.report_version;
    // A node whose report has never changed is spared a walk through the table.
    if version == 0 {
        return Vec::new();
    }
    let mut members: Vec<_> = peers
        .iter()
        .filter(|(_, peer)| peer.is_member() && peer.connectivity.sent_report_version != version)
        .collect();
    members.sort_by_key(|(id, peer)| (peer.connectivity.connections.is_empty(), *id));
    let members: Vec<NodeId> = members.into_iter().take(most).map(|(id, _)| id).collect();
    for &node in &members {
        peers.entry(node).connectivity.sent_report_version = version;
    }
    members
}

fn report_for_member(context: &Context, member: NodeId) -> AddressReport {
    reports::own_report(context, member, |peers, relay| peers.may_know_of(member, relay))
}

async fn record_member_report(context: &Context, node: NodeId, report: AddressReport) {
    let report = reports::resolve_names(context, report).await;
    {
        let mut peers = context.peers.lock();
        let address = reports::record(&context.local, &mut peers, node, report);
        if let Some(membership) = &mut peers.entry(node).membership {
            membership.member.address = address;
        }
    }
    reports::update_routing(context, node).await;
}

/// Looks for a hidden node, to which Kademlia does not route. The hidden node has greeted the members
/// nearest to its id, and an earlier search for that id has left this node connected to those members.
pub(super) async fn ask_members_for_addresses(context: &Arc<Context>, node: NodeId) {
    let nearest = nearest_connected(&context.peers.lock(), node);
    let ask_member = |member| async move {
        let request = NatRequest::FindAddresses(node);
        if let Ok(addresses) = streams::within(ADDRESS_SEARCH_TIME, ask(context, member, &request)).await {
            context.peers.lock().add_addresses(Contact { id: node, addresses });
        }
    };
    futures::future::join_all(nearest.into_iter().map(ask_member)).await;
}

/// The few directly connected peers whose ids are nearest to a node's, by Kademlia's measure.
fn nearest_connected(peers: &PeerTable, node: NodeId) -> Vec<NodeId> {
    let position = |node| key::peer_id(node).map(KBucketKey::from);
    let Some(target) = position(node) else { return Vec::new() };
    let connected = peers.iter().filter(|(_, peer)| peer.connectivity.direct_socket().is_some());
    let mut connected: Vec<NodeId> = connected.map(|(id, _)| id).collect();
    connected.sort_by_cached_key(|&other| position(other).map(|other| other.distance(&target)));
    connected.truncate(MEMBERS_ASKED_FOR_ADDRESSES);
    connected
}

/// Answers one request. A node that is not a member may ask only for a circuit to its inviter.
pub(crate) async fn answer(context: Arc<Context>, asker: NodeId, mut stream: Stream) -> io::Result<()> {
    let request = context.undecodable.receive(asker, &mut stream).await?;
    let is_member = context.peers.lock().member(asker).is_some();
    match request {
        NatRequest::AllowCircuitToInviter { inviter, invitation } => {
            let verdict = allow_circuit_to_inviter(&context, asker, inviter, invitation).await?;
            streams::send(&mut stream, &verdict).await?;
        }
        _ if !is_member => return Err(io::Error::other("not a member")),
        NatRequest::ExchangeReports(report) => {
            record_member_report(&context, asker, report).await;
            streams::send(&mut stream, &report_for_member(&context, asker)).await?;
        }
        NatRequest::FindAddresses(node) => {
            let addresses = addresses_visible_to(&context.peers.lock(), asker, node);
            streams::send(&mut stream, &addresses).await?;
        }
        NatRequest::CheckInvitation(invitation) => {
            let verdict: InvitationVerdict = invitation.check_blinded(&context.local.credentials());
            streams::send(&mut stream, &verdict).await?;
        }
        NatRequest::NoteLimitReached => {
            context.peers.lock().entry(asker).connectivity.last_limit_notice = Some(Instant::now());
        }
    }
    stream.shutdown().await
}

fn addresses_visible_to(peers: &PeerTable, asker: NodeId, node: NodeId) -> Vec<Address> {
    if !peers.may_know_of(asker, node) {
        return Vec::new();
    }
    peers.addresses_to_share(node, |peers, relay| peers.may_know_of(asker, relay))
}

/// Asks an inviter about a newcomer's blinded invitation. If it is good, the newcomer may open one circuit.
async fn allow_circuit_to_inviter(
    context: &Arc<Context>,
    newcomer: NodeId,
    inviter: NodeId,
    invitation: Invitation,
) -> io::Result<InvitationVerdict> {
    if !is_relay_for(context, inviter) {
        return Err(io::Error::other("this node does not relay for the inviter"));
    }
    let verdict: InvitationVerdict = ask(context, inviter, &NatRequest::CheckInvitation(invitation)).await?;
    context.peers.lock().entry(newcomer).connectivity.may_reach_inviter = verdict.is_ok().then_some(inviter);
    Ok(verdict)
}

/// Whether a member is directly connected, and names this node as one of its relays.
fn is_relay_for(context: &Context, node: NodeId) -> bool {
    context.peers.lock().get(node).is_some_and(|peer| {
        peer.is_member()
            && peer.connectivity.direct_socket().is_some()
            && peer.addresses.iter().any(|address| address.relay == Some(context.local.id))
    })
}
