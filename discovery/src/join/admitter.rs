//! Answering a newcomer that presents a token, and signing for it.

use std::io;
use std::sync::Arc;

use tokio::io::AsyncWriteExt;
use troc_model::internal::Capability;
use troc_model::{Digest, NodeId, codec};

use super::inviter::is_recorded;
use super::stand_in;
use crate::certificates::{InvitationPath, Site};
use crate::context::Context;
use crate::credentials::check_name;
use crate::expulsion::change_records;
use crate::peers::PeerTable;
use crate::records::{Admitted, Invitee, Unusable};
use crate::streams::{self, Stream};
use crate::wire::{Admission, JoinAnswer, JoinRequest, SiteMembership};
use crate::{Credentials, Rental, Role, census};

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
    let inviter = match stand_in::inviter_of(&request.invitation, &own) {
        Some(inviter) => stand_in::check(&request.invitation, inviter, &own).map(|()| inviter)?,
        None => request.invitation.check(&own).map(|()| context.local.id)?,
    };
    check_name("site", &request.site_name)?;
    if own.bans.cover(&InvitationPath { site: request.site, nodes: vec![newcomer] }) {
        return Err("its site has banned this node or its site".into());
    }
    check_and_record_admission(context, &own, inviter, newcomer, &request).await?;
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

/// Checks that the site's records let a newcomer in, and records its admission. `inviter` issued the token.
async fn check_and_record_admission(
    context: &Context,
    own: &Credentials,
    inviter: NodeId,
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
        records.admit(&invitation.id(inviter), &admitted)?;
        if inviter != context.local.id {
            records.note_stand_in(context.local.id, inviter, &invitee)?;
        }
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
