//! The inviter's side of joining: it issues tokens, and signs for the newcomers that present one.

use std::io;
use std::sync::Arc;
use std::time::Duration;

use tokio::io::AsyncWriteExt;
use troc_model::NodeId;

use crate::certificates::{InvitationPath, Site};
use crate::context::Context;
use crate::credentials::check_name;
use crate::peers::PeerTable;
use crate::streams::{self, Stream};
use crate::wire::{Admission, JoinAnswer, JoinRequest, SiteMembership};
use crate::{Credentials, Member, Role, Token, census};

pub(crate) fn invite(
    context: &Context,
    role: Role,
    grid: Option<&str>,
    valid_for: Duration,
) -> Result<Token, String> {
    let own = context.local.credentials();
    let target = invitation_target(&own, role, grid)?;
    // Another site is told only of relays that are in the grid that it is invited to.
    let may_name = |relay: &Member| role.is_machine() || relay.grids.iter().any(|grid| grid.0 == target);
    let addresses =
        context.peers.lock().own_addresses(|peers, relay| peers.member(relay).is_some_and(may_name));
    Ok(Token::new(&own, addresses, role, target, valid_for))
}

/// The id of the site that a machine is invited to, or of the grid that a site is invited to.
fn invitation_target(own: &Credentials, role: Role, grid: Option<&str>) -> Result<[u8; 32], String> {
    if own.rental().is_some() {
        return Err("a rented node cannot invite; ask another".into());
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
    streams::send(&mut stream, &answer).await?;
    stream.shutdown().await
}

async fn decide(context: &Context, newcomer: NodeId, request: JoinRequest) -> JoinAnswer {
    let own = context.local.credentials();
    request.invitation.check(&own)?;
    check_name("site", &request.site_name)?;
    if own.bans.cover(&InvitationPath { site: request.site, nodes: vec![newcomer] }) {
        return Err("its site has banned this node or its site".into());
    }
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
