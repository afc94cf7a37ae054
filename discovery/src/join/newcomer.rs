//! The newcomer's side of joining: it makes its request, and checks the certificates that it gets.

use std::net::IpAddr;

use super::presenting::{Answered, JoinError, present};
use crate::bans::Bans;
use crate::credentials::MAX_GRID_ADDRESSES;
use crate::wire::{Admission, JoinRequest, SiteMembership};
use crate::{Address, Contact, Credentials, Pass, Token};

/// Presents a token to the nodes that it names, until one admits this node. Gives the new credentials and some members,
/// of which the last is the one that has admitted this node.
///
/// `listen` is where this node will listen. A new site is named `site_name`, or else `node_name`.
pub async fn join(
    own: &Credentials,
    token: &Token,
    listen: IpAddr,
    site_name: Option<&str>,
    node_name: &str,
) -> Result<(Credentials, Vec<Contact>), JoinError> {
    let request = make_request(own, token, site_name, node_name).map_err(JoinError::Refused)?;
    let Answered { by, admission, records } = present(own, token, listen, &request).await?;
    let Admission { site, passes, neighbours } = admission;

    let mut joined = own.clone();
    if let Some(SiteMembership { node_chain, site_secret }) = site
        && token.invitation.moves_to_another_site(own)
    {
        joined.node_chain = node_chain;
        joined.site_secret = site_secret;
        joined.bans = Bans::default();
        joined.records = records;
    }
    if let Some(grid) = passes.first().filter(|_| token.invitation.is_marked_public()).map(Pass::grid) {
        let names = Vec::from_iter(token.grid_addresses().filter(Address::is_name).take(MAX_GRID_ADDRESSES));
        joined.grid_addresses.extend((!names.is_empty()).then_some((grid, names)));
    }
    for pass in passes {
        joined.enter_grid(pass).map_err(JoinError::Refused)?;
    }
    if let Err(reason) = joined.check() {
        return Err(JoinError::Refused(format!("this node would not be a member: {reason}")));
    }

    let mut contacts: Vec<Contact> = neighbours.into_iter().map(Contact::from).collect();
    contacts.retain(|contact| contact.id != own.node_key.node_id());
    contacts.push(by);
    Ok((joined, contacts))
}

fn make_request(
    own: &Credentials,
    token: &Token,
    site_name: Option<&str>,
    node_name: &str,
) -> Result<JoinRequest, String> {
    own.check_may_choose_grids()?;
    if token.invitation.moves_to_another_site(own) && own.is_in_a_grid() {
        return Err(format!(
            "this token adds a machine to another site, and this node is already in the site `{}`; \
             get a token with `--new-site`, or first leave every grid with `troc grid leave`",
            own.site_name()
        ));
    }
    if site_name.is_some() && token.invitation.role.is_machine() {
        let hint = "this token adds a machine to the inviter's site; for `--site`, get one with `--new-site`";
        return Err(hint.into());
    }
    let site_name = own.site_name_for_new_grid(site_name, node_name)?.into();
    Ok(JoinRequest { invitation: token.invitation.clone(), site: own.site(), site_name })
}
