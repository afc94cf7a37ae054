//! Shutting out the members that new bans or records exclude.

use crate::bans::Bans;
use crate::context::Context;
use crate::key;
use crate::records::SiteRecords;
use crate::swarm::Command;
use troc_model::{Digest, NodeId};

/// Signs a ban of a node or a site, or the lifting of such a ban, and acts on it.
pub(crate) async fn issue_ban(
    context: &Context,
    id: Digest,
    label: String,
    is_in_force: bool,
) -> Result<(), String> {
    context.local.change_credentials(|own| own.issue_ban(id, label, is_in_force))?;
    expel_excluded(context).await;
    context.local.announce_new_credentials();
    Ok(())
}

/// Takes over the bans of another node of this site.
pub(crate) async fn learn_bans(context: &Context, bans: Bans) {
    let mut has_learned = false;
    for ban in bans.0 {
        if !context.local.credentials().bans.would_change_with(&ban) {
            continue;
        }
        match context.local.change_credentials(|own| own.add_ban(ban)) {
            Ok(()) => has_learned = true,
            Err(reason) => tracing::debug!(reason, "ignored a ban"),
        }
    }
    if has_learned {
        expel_excluded(context).await;
        context.local.announce_new_credentials();
    }
}

/// Changes the site's records, has them saved, and acts on them.
pub(crate) async fn change_records<T>(context: &Context, change: impl FnOnce(&mut SiteRecords) -> T) -> T {
    let (result, has_changed) = context.local.change_credentials(|own| {
        let before = own.records.checksum();
        (change(&mut own.records), own.records.checksum() != before)
    });
    if has_changed {
        expel_excluded(context).await;
        context.local.needs_saving.notify_one();
    }
    result
}

async fn expel_excluded(context: &Context) {
    for node in reconsider_members(context) {
        tracing::info!(?node, "a node is no longer a member");
        context.channels.remove(node);
        if let Some(peer) = key::peer_id(node) {
            context.swarm.send(Command::Expel(peer)).await;
        }
    }
}

/// Works out anew which grids each member shares with this node. Gives the nodes that are no longer members.
fn reconsider_members(context: &Context) -> Vec<NodeId> {
    let mut peers = context.peers.lock();
    let own = context.local.credentials();
    let is_excluded_itself = own.own_exclusion().is_some();
    let mut expelled = Vec::new();
    for node in peers.member_ids() {
        let peer = peers.entry(node);
        let Some(membership) = &mut peer.membership else { continue };
        match own.remaining_grids(&membership.ancestry) {
            // The member stays a contact, so that this node finds its site again if a ban is lifted.
            _ if is_excluded_itself => {}
            Some(grids) => {
                membership.member.is_stranger = own.is_stranger(membership.member.site, &grids);
                membership.member.grids = grids;
                continue;
            }
            None => peer.is_contact = false,
        }
        peer.membership_before_expulsion = peer.membership.take().map(Box::new);
        expelled.push(node);
    }
    peers.expelled.extend(&expelled);
    expelled
}
