//! The inviter's side of joining: it issues tokens, and signs for the newcomers that present one.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use troc_model::internal::Capability;
use troc_model::{Digest, NodeId, codec};

use crate::certificates::{InvitationPath, Site};
use crate::context::Context;
use crate::credentials::check_name;
use crate::expulsion::change_records;
use crate::peers::PeerTable;
use crate::records::{Admitted, Invitee, IssuedInvitation, Unusable};
use crate::streams::{self, Stream};
use crate::token::Invitation;
use crate::wire::{Admission, JoinAnswer, JoinRequest, SiteMembership};
use crate::{Credentials, Member, Rental, Role, Token, census};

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
fn is_recorded(context: &Context, invitation: &Invitation, own: &Credentials) -> bool {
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

pub(crate) async fn answer(context: Arc<Context>, node: NodeId, mut stream: Stream) -> io::Result<()> {
    let request = context.undecodable.receive(node, &mut stream).await?;
    let answer = decide(&context, node, request).await;
    match &answer {
        Ok(_) => tracing::info!(?node, "admitted a node to the grid"),
        Err(reason) => tracing::debug!(?node, reason, "refused an invitation"),
    }
    let mut messages = Vec::new();
    streams::put_message(&mut messages, &codec::encode(&answer));
    // Without the records, a newcomer would trust removed machines, and a removal that it made would keep nobody.
    let admits_machine = answer.is_ok_and(|admission| admission.site.is_some());
    if admits_machine && context.local.build.has(Capability::SiteRecords) {
        streams::put_message(&mut messages, &codec::encode(&context.local.credentials().records));
    }
    stream.write_all(&messages).await?;
    stream.shutdown().await
}

async fn decide(context: &Context, newcomer: NodeId, request: JoinRequest) -> JoinAnswer {
    let own = context.local.credentials();
    request.invitation.check(&own)?;
    check_name("site", &request.site_name)?;
    if own.bans.cover(&InvitationPath { site: request.site, nodes: vec![newcomer] }) {
        return Err("its site has banned this node or its site".into());
    }
    check_and_record_admission(context, &own, newcomer, &request).await?;
    match request.invitation.role {
        Role::Machine => Ok(admit_machine(context, &own, newcomer, None).await),
        Role::Rented { ticket } => Ok(admit_machine(context, &own, newcomer, Some(ticket)).await),
        Role::Site { may_invite } => {
            let own_pass = request.invitation.own_pass(&own).ok_or("it has left that grid since")?;
            let site = Site { id: request.site, name: request.site_name, may_invite };
            let pass = own_pass.extended(site, &own.node_chain, &own.node_key);
            let grid = pass.grid();
            let is_in_grid = |peers: &PeerTable, node| {
                peers.member(node).is_some_and(|member| member.grids.contains(&grid))
            };
            let neighbours = census::neighbours(context, is_in_grid).await;
            Ok(Admission { site: None, passes: vec![pass], neighbours })
        }
    }
}

/// Checks that the site's records let a newcomer in, and records its admission.
async fn check_and_record_admission(
    context: &Context,
    own: &Credentials,
    newcomer: NodeId,
    request: &JoinRequest,
) -> Result<(), String> {
    let JoinRequest { invitation, site, site_name } = request;
    if own.own_exclusion().is_some() {
        return Err("it is no longer a member of its site; get a token from another node".into());
    }
    if let Role::Rented { ticket } = invitation.role
        && own.records.is_given_back(Rental { manager: context.local.id, ticket })
    {
        return Err("its pool has given back the node for which this token was made".into());
    }
    if !is_recorded(context, invitation, own) {
        return Ok(());
    }
    let is_site = !invitation.role.is_machine();
    let id = Digest(if is_site { site.0 } else { newcomer.0 });
    if own.records.is_removed(id) {
        return Err("this machine's key has been removed from the site; stop the node, run \
                    `troc node new-identity`, and join again"
            .into());
    }
    // A machine that joins gives its own name as that of its site.
    let admitted = Admitted { id, name: site_name.clone() };
    let invitee = Invitee { id, is_site, name: site_name.clone() };
    let admitting = change_records(context, |records| {
        records.admit(&invitation.id(context.local.id), &admitted)?;
        Ok(records.note_invitee(Digest(context.local.id.0), &invitee)?)
    });
    admitting.await.map_err(|unusable: Unusable| unusable.to_string())
}

async fn admit_machine(
    context: &Context,
    own: &Credentials,
    newcomer: NodeId,
    rental_ticket: Option<u64>,
) -> Admission {
    let node_chain = own.node_chain.extended(newcomer, rental_ticket, &own.node_key);
    Admission {
        site: Some(SiteMembership { node_chain, site_secret: own.site_secret }),
        passes: own.passes.clone(),
        neighbours: census::neighbours(context, |_, _| true).await,
    }
}
