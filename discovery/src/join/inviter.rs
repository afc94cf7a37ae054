//! Issuing a token, and choosing the other members that it names.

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
use crate::records::IssuedInvitation;
use crate::token::Invitation;
use crate::wire::Distance;
use crate::{Address, Credentials, Member, Role, Token, streams};

/// The most members that a token names beside its inviter.
const MAX_OTHER_MEMBERS: usize = 4;
/// So many members are asked at once whether they are alive, and the first that answer are named.
const MEMBERS_ASKED: usize = 12;
const ANSWER_TIME: Duration = Duration::from_secs(1);

/// Makes a token that names only this node.
pub(crate) fn invite(
    context: &Context,
    role: Role,
    grid: Option<&str>,
    valid_for: Duration,
    uses: Option<u32>,
) -> Result<Token, String> {
    let own = context.local.credentials();
    let target = invitation_target(&own, role, grid)?;
    // Another site is told only of relays that are in the grid that it is invited to.
    let may_name = |relay: &Member| role.is_machine() || relay.grids.iter().any(|grid| grid.0 == target);
    let addresses =
        context.peers.lock().own_addresses(|peers, relay| peers.member(relay).is_some_and(may_name));
    let token = context.local.change_credentials(|own| {
        let token = Token::new(own, addresses, role, target, valid_for, uses);
        if token.invitation.is_public(own) && uses.is_some() {
            return Err("a public grid admits any site, so its token takes no --uses".to_string());
        }
        if is_recorded(context, &token.invitation, own) {
            let (id, terms) = token.id_and_terms();
            own.records
                .add_invitation(&id, &IssuedInvitation { uses, ..terms })
                .map_err(|full| full.to_string())?;
        }
        Ok(token)
    })?;
    context.local.needs_saving.notify_one();
    Ok(token)
}

/// Whether the site's records list an invitation and whom it admits. They leave out the invitations for rented nodes
/// and for public grids, which could fill the records.
pub(super) fn is_recorded(context: &Context, invitation: &Invitation, own: &Credentials) -> bool {
    context.local.build.has(Capability::SiteRecords)
        && !invitation.is_public(own)
        && !matches!(invitation.role, Role::Rented { .. })
}

/// The id of the site that a machine is invited to, or of the grid that a site is invited to.
fn invitation_target(own: &Credentials, role: Role, grid: Option<&str>) -> Result<[u8; 32], String> {
    if own.rental().is_some() {
        return Err("a rented node cannot invite; ask another".into());
    }
    if let Some(exclusion) = own.own_exclusion() {
        return Err(format!("this node can invite nobody: {exclusion}"));
    }
    if role.is_machine() && grid.is_some() {
        return Err("a machine gets all of this node's grids; `--grid` goes with `--new-site`".into());
    }
    if role.is_machine() && own.is_in_a_grid() {
        return Ok(own.site().0);
    }
    let pass = own.grid(grid)?;
    if !pass.may_invite_sites() {
        let remedy = "ask the founding site, or one invited with `--may-invite`";
        return Err(format!("this site may not invite others; {remedy}"));
    }
    Ok(pass.grid().0)
}

/// Adds to a public token the addresses of its grid, and some members that can be dialed. `given` replaces the
/// addresses that this node has kept for the grid, unless it is empty.
pub(crate) async fn add_public_entrances(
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
        token.add_member(context.local.id, address);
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

/// Names in a token the first of the candidates with which `exchange` succeeds.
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

/// Says who could not use a token, if its bearers may well be unable to reach any node that it names.
pub(crate) fn warning_about(context: &Context, token: &Token) -> Option<String> {
    let endpoints = token.endpoints();
    let listed = Vec::from_iter(endpoints.iter().map(Address::to_string)).join(", ");
    if endpoints.iter().all(Address::is_loopback) {
        return Some(format!(
            "this token names only {listed}, so it works only on this machine; for others, start the node with \
             --listen 0.0.0.0:7400"
        ));
    }
    let peers = context.peers.lock();
    let remedy = format!(
        "forward TCP and UDP port {} to this machine and set network.advertise to the outside address, or print \
         the token at a member that can be dialed",
        context.local.listen.port()
    );
    let is_dialable = |id| peers.get(id).is_none_or(|peer| peer.connectivity.hidden_from.is_none());
    let names_way_in = token.addresses.iter().filter_map(|address| address.relay).any(is_dialable);
    if peers.reachability.hidden_from().is_some() && !names_way_in {
        return Some(format!(
            "this node is behind a NAT or firewall and has no relay, so this token works only inside its network; \
             {remedy}"
        ));
    }
    // Private addresses are enough within a site, and where members already meet across a NAT.
    let spans_nat = peers.reachability.farthest_member == Some(Distance::Translated)
        || peers.iter().any(|(_, peer)| peer.connectivity.hidden_from == Some(Distance::Translated));
    let is_too_private =
        !token.invitation.role.is_machine() && !spans_nat && !endpoints.iter().any(Address::may_be_public);
    is_too_private.then(|| {
        format!("this token names only private addresses ({listed}), so it works only inside this network; {remedy}")
    })
}
