//! Issuing a token.

use std::time::Duration;

use troc_model::internal::Capability;

use crate::context::Context;
use crate::records::IssuedInvitation;
use crate::token::Invitation;
use crate::{Credentials, Member, Role, Token};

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
