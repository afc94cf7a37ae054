//! Warning of a token whose bearers may be unable to reach any node that it names.

use crate::context::Context;
use crate::wire::Distance;
use crate::{Address, Token};

/// Gives the gravest warning about a token that this node has just issued, if there is any.
pub(crate) async fn warning_about(context: &Context, token: &Token) -> Option<String> {
    match about_reach(context, token) {
        None => about_unknown_name(context, token).await.or_else(|| about_lifetime(token)),
        warning => warning,
    }
}

fn about_reach(context: &Context, token: &Token) -> Option<String> {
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

/// A node on loopback looks up no name, and so has no such warning.
async fn about_unknown_name(context: &Context, token: &Token) -> Option<String> {
    let names = token.grid_addresses().filter(|name| name.is_name() && !context.local.listens_on_loopback());
    for name in names {
        if name.resolve().await.is_empty() {
            return Some(format!(
                "this token names {name}, which does not resolve here; if that is mistyped, give --address again"
            ));
        }
    }
    None
}

fn about_lifetime(token: &Token) -> Option<String> {
    let names_only_inviter = token.addresses.iter().all(Address::is_direct);
    (token.invitation.is_marked_public() && names_only_inviter).then(|| {
        "this token names no other member, so it works only while this node runs; print another once members that \
         can be dialed have joined, or give a DNS name with --address"
            .into()
    })
}
