//! Taking up new bans, and shutting out the members that they cover.

use troc_model::{Digest, NodeId};

use crate::bans::{Bans, SignedBan};
use crate::context::Context;
use crate::key;
use crate::swarm::Command;

/// Signs a ban of a node or a site, or the lifting of such a ban, and acts on it.
pub(crate) async fn issue_ban(
    context: &Context,
    id: Digest,
    label: String,
    is_in_force: bool,
) -> Result<(), String> {
    let own = context.local.credentials();
    let ban = SignedBan::new(&own, id, label, own.bans.next_version(id), is_in_force);
    context.local.change_credentials(|own| own.add_ban(ban))?;
    enforce_bans(context).await;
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
        enforce_bans(context).await;
    }
}

async fn enforce_bans(context: &Context) {
    for node in apply_bans_to_members(context) {
        tracing::info!(?node, "shut out a banned node");
        context.channels.remove(node);
        if let Some(peer) = key::peer_id(node) {
            context.swarm.send(Command::Expel(peer)).await;
        }
    }
    context.local.announce_new_credentials();
}

/// Works out anew which grids each member shares with this node. Gives the nodes that are no longer members.
fn apply_bans_to_members(context: &Context) -> Vec<NodeId> {
    let own = context.local.credentials();
    let mut peers = context.peers.lock();
    let mut expelled = Vec::new();
    for node in peers.member_ids() {
        let peer = peers.entry(node);
        let Some(membership) = &mut peer.membership else { continue };
        match own.grids_not_banned(&membership.ancestry) {
            Some(grids) => {
                membership.member.is_stranger = own.is_stranger(membership.member.site, &grids);
                membership.member.grids = grids;
            }
            None => {
                peer.forget_membership();
                expelled.push(node);
            }
        }
    }
    peers.expelled.extend(&expelled);
    expelled
}
