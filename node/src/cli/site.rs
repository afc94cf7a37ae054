//! The commands of `troc grid` that change who is a member of the whole site.

use std::io::{self, IsTerminal, Write};

use anyhow::Result;
use troc_client::internal::Error as ClientError;
use troc_client::internal::api::{
    AllQuery, Ban, BanKind, BanRequest, InvitationInfo, MachineOrSite, RemovalRequest, RevocationRequest,
    Unreached,
};
use troc_client::internal::printable;

use super::Context;
use super::print::{self, note};
use crate::failure::refuse;

fn names(invitees: &[MachineOrSite]) -> String {
    let name = |invitee: &MachineOrSite| {
        let kind = if invitee.is_site { "the site " } else { "" };
        let standing = if invitee.excluded.is_some() { " (no longer a member)" } else { "" };
        let has_namesake = invitees.iter().any(|other| other.name == invitee.name && other.id != invitee.id);
        let id = if has_namesake { format!(" ({:.12})", invitee.id) } else { String::new() };
        format!("{kind}{}{id}{standing}", invitee.name)
    };
    print::names(&Vec::from_iter(invitees.iter().map(name)))
}

/// Says which machines have yet to get a change.
pub(super) fn note_unreached(Unreached { off, too_old }: &Unreached) {
    if !off.is_empty() {
        note!("these machines did not answer, and get the change when they are back: {}", print::names(off));
    }
    if !too_old.is_empty() {
        note!("these machines ignore the change until their troc is upgraded: {}", print::names(too_old));
    }
}

/// Asks whether to go on, if a person is there to answer.
fn ask_to_go_on(question: &str, is_confirmed: bool) -> Result<()> {
    if is_confirmed || !io::stdin().is_terminal() {
        return Ok(());
    }
    write!(io::stderr(), "{} [y/N] ", printable(question))?;
    let mut answer = String::new();
    io::stdin().read_line(&mut answer)?;
    if !["y", "yes"].contains(&answer.trim().to_lowercase().as_str()) {
        refuse!("nothing was changed");
    }
    Ok(())
}

pub(super) fn list_invitations(context: &Context, all: bool) -> Result<()> {
    let invitations = context.connect_or_restart()?.invitations(&AllQuery { all })?;
    let if_empty = if all {
        "this site has recorded no invitation"
    } else {
        "no invitation is valid; --all lists the others"
    };
    let header = ["ID", "FOR", "STATE", "INVITER", "EXPIRES", "USED", "ADMITTED"];
    context.list(&invitations, if_empty, header, |invitation| {
        let InvitationInfo { id, state, new_site, inviter, expires, uses, admitted } = invitation;
        let used =
            format!("{}{}", admitted.len(), uses.map(|most| format!(" of {most}")).unwrap_or_default());
        let kind = if *new_site { "sites" } else { "machines" };
        [
            id.clone(),
            kind.into(),
            state.to_string().replace('_', " "),
            inviter.clone(),
            expires.clone(),
            used,
            names(admitted),
        ]
    })
}

pub(super) fn revoke(context: &Context, invitation: String) -> Result<()> {
    let revoked = context.connect_or_restart()?.revoke(&RevocationRequest { invitation })?;
    let InvitationInfo { id, inviter, admitted, new_site, .. } = &revoked.invitation;
    context.report(&revoked, || {
        note!("the invitation {id}, of {}, is revoked", printable(inviter));
        if !revoked.maybe_admitted.is_empty() {
            note!(
                "it is from a troc that kept no records, and may have admitted any of these: {}",
                names(&revoked.maybe_admitted)
            );
        }
        if admitted.is_empty() && revoked.maybe_admitted.is_empty() {
            note!("it is not known to have admitted anyone");
        } else if !admitted.is_empty() {
            note!(
                "it has admitted these, which stay members until you shut them out with `troc grid ban ID`:"
            );
            let row = |invitee: &MachineOrSite| {
                [
                    invitee.name.clone(),
                    format!("{:.12}", invitee.id),
                    print::yes_or_no(invitee.excluded.is_none()),
                ]
            };
            print::table_with_header(
                [if *new_site { "SITE" } else { "MACHINE" }, "ID", "MEMBER"],
                admitted.iter().map(row),
            )?;
        }
        Ok(())
    })?;
    note_unreached(&revoked.unreached);
    if revoked.unreached.too_old.contains(inviter) {
        note!(
            "the token still works, as its inviter is too old to know of this; stop or upgrade {}",
            printable(inviter)
        );
    }
    Ok(())
}

pub(super) fn remove(context: &Context, node: String, is_confirmed: bool) -> Result<()> {
    let client = context.connect_or_restart()?;
    let plan = client.preview_removal(&RemovalRequest { node })?;
    let mut kept = if plan.kept.is_empty() {
        "It is not known to have invited any member.".into()
    } else {
        format!("These stay, which it had invited: {}.", names(&plan.kept))
    };
    if !plan.unidentified.is_empty() {
        let nodes = print::count(plan.unidentified.len() as u64, "node");
        kept +=
            &format!(" It may have invited {nodes} not seen since the upgrade from 0.1.0, which would stay.");
    }
    ask_to_go_on(&format!("{kept} Remove {} from the site for good?", plan.node.name), is_confirmed)?;
    let removal = client.remove_node(&RemovalRequest { node: plan.node.id.to_string() })?;
    context.report(&removal, || {
        let name = printable(&removal.node.name);
        if removal.kept.is_empty() && removal.unidentified.is_empty() {
            note!("{name} is removed from the site; it is not known to have invited any member");
            return Ok(());
        }
        note!("{name} is removed from the site; these stay, and its key admits nobody else:");
        let known = removal.kept.iter().map(|kept| {
            [kept.name.clone(), if kept.is_site { "site" } else { "machine" }.into(), kept.id.to_string()]
        });
        let unidentified =
            removal.unidentified.iter().map(|id| ["-".into(), "not seen since 0.1.0".into(), id.to_string()]);
        print::table_with_header(["KEPT", "KIND", "KEY"], known.chain(unidentified))
    })?;
    note_unreached(&removal.unreached);
    Ok(())
}

pub(super) fn ban(
    context: &Context,
    subject: String,
    kind: Option<BanKind>,
    is_confirmed: bool,
) -> Result<()> {
    let client = context.connect_or_restart()?;
    let request = BanRequest { subject, kind };
    match client.preview_ban(&request) {
        Ok(effect) => {
            let is_other = |cut: &MachineOrSite| cut.id != effect.ban.id && !cut.is_site;
            let cut_off =
                if effect.cut_off.is_empty() { "no known node".into() } else { names(&effect.cut_off) };
            note!("a ban of {} cuts off: {cut_off}", printable(&effect.ban.label));
            if effect.cut_off.iter().any(|cut| cut.id == effect.ban.id && !cut.is_site)
                && effect.cut_off.iter().any(is_other)
            {
                note!(
                    "`troc grid remove` retires one machine of this site, and keeps those that it had invited"
                );
            }
        }
        // The running node is older than this command, and cannot say.
        Err(ClientError::NotFound(_)) => {}
        Err(error) => return Err(error.into()),
    }
    ask_to_go_on("Ban it?", is_confirmed)?;
    list_bans(context, &client.ban(&request)?)
}

pub(super) fn list_bans(context: &Context, bans: &[Ban]) -> Result<()> {
    context.list(bans, "this site bans nobody", ["BANNED", "ID"], |ban| {
        [ban.label.clone(), format!("{:.12}", ban.id)]
    })
}
