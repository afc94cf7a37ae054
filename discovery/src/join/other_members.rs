//! Choosing the members that a token names beside its inviter.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use troc_model::NodeId;
use troc_model::internal::Capability;

use super::stand_in;
use crate::context::Context;
use crate::credentials::MAX_GRID_ADDRESSES;
use crate::expulsion::change_records;
use crate::nat::requests::exchange_reports;
use crate::peers::{Membership, Peer};
use crate::record_exchange::compare_with;
use crate::{Address, Token, streams};

/// The most members that a token names beside its inviter.
const MAX_OTHER_MEMBERS: usize = 4;
/// So many members are asked at once whether they are alive, and the first that answer are named.
const MEMBERS_ASKED: usize = 12;
const ANSWER_TIME: Duration = Duration::from_secs(1);

/// Adds to a public token the addresses of its grid, and some members that can be dialed. `given` replaces the
/// addresses that this node has kept for the grid, unless it is empty.
pub(crate) async fn add_grid_addresses_and_members(
    context: &Arc<Context>,
    token: &mut Token,
    given: Vec<Address>,
) -> Result<(), String> {
    if given.len() > MAX_GRID_ADDRESSES {
        return Err(format!("a token takes --address at most {MAX_GRID_ADDRESSES} times"));
    }
    given.iter().try_for_each(Address::check_dialable)?;
    let own = context.local.credentials();
    let Some(grid) = token.invitation.own_pass(&own).map(|pass| pass.grid()) else { return Ok(()) };
    if !given.is_empty() {
        context.local.change_credentials(|own| own.grid_addresses.insert(grid, given));
    }
    for address in context.local.credentials().grid_addresses.get(&grid).into_iter().flatten() {
        token.add_grid_address(address);
    }

    let can_admit = |peer: &Peer, known: &Membership| {
        known.member.grids.contains(&grid) && peer.connectivity.hidden_from.is_none()
    };
    add_live_members(context, token, candidates(context, can_admit), exchange_reports).await;
    Ok(())
}

/// Adds to a private token some machines that can [stand in](super::stand_in) for this node. Each has the site's
/// record of the token by the time that this returns.
pub(crate) async fn add_stand_ins(context: &Arc<Context>, token: &mut Token) {
    let own = context.local.credentials();
    let can_stand_in = |_: &Peer, known: &Membership| {
        known.member.site == own.site()
            && known.ancestry.path.nodes.contains(&context.local.id)
            && known.build.has(Capability::SiteRecords)
    };
    let candidates = candidates(context, can_stand_in);
    let (id, signature) = (token.invitation.id(context.local.id), stand_in::sign(&token.invitation, &own));
    if !candidates.is_empty()
        && change_records(context, |records| records.allow_stand_ins(&id, &signature)).await.is_ok()
    {
        add_live_members(context, token, candidates, compare_with).await;
    }
}

/// A few members that pass a test. Those that can be dialed come first, and among them those that are connected.
fn candidates(context: &Context, is_suitable: impl Fn(&Peer, &Membership) -> bool) -> Vec<NodeId> {
    let peers = context.peers.lock();
    let mut ranked = Vec::new();
    for (id, peer) in peers.iter() {
        if peer
            .membership
            .as_ref()
            .is_some_and(|known| known.member.rental.is_none() && is_suitable(peer, known))
        {
            let is_hidden = peer.connectivity.hidden_from.is_some();
            let is_unconnected = peer.connectivity.connections.is_empty();
            ranked.push(((is_hidden, is_unconnected, peer.seems_dead(), fastrand::u32(..)), id));
        }
    }
    ranked.sort();
    ranked.into_iter().take(MEMBERS_ASKED).map(|(_, id)| id).collect()
}

/// Adds to a token the first few candidates with which `exchange` succeeds.
async fn add_live_members(
    context: &Arc<Context>,
    token: &mut Token,
    candidates: Vec<NodeId>,
    exchange: impl AsyncFn(&Arc<Context>, NodeId) -> std::io::Result<()>,
) {
    let ask = async |node| {
        streams::within(ANSWER_TIME, exchange(context, node)).await.ok()?;
        Some((node, address_for_newcomers(context.peers.lock().get(node)?)?))
    };
    let answers: FuturesUnordered<_> = candidates.into_iter().map(ask).collect();
    let live: Vec<_> = answers.filter_map(std::future::ready).take(MAX_OTHER_MEMBERS).collect().await;
    for (node, address) in live {
        token.add_member(node, &address);
    }
}

/// The one address of a member at which a newcomer is likeliest to reach it.
fn address_for_newcomers(peer: &Peer) -> Option<Address> {
    let direct = || peer.addresses.iter().filter(|address| address.is_direct());
    let best = direct()
        .find(|address| address.is_name())
        .or_else(|| direct().find(|address| address.may_be_public()));
    best.cloned().or_else(|| Some(peer.member()?.address.into()))
}
