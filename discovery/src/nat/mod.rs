//! Reaching nodes that can only dial out.
//!
//! Members tell each other where they see each other when they greet. A node that cannot be dialed
//! from as far away as its farthest member is *hidden*. A hidden node keeps a reservation at a few relays,
//! and names them among its addresses. Other nodes open a circuit through such a relay, over which the two
//! try to punch a hole. On a plain LAN the greetings settle all this, with at most one AutoNAT probe.
//!
//! This module and `channel` need each other. A channel needs a connection, and a connection through a
//! relay needs a channel to that relay.

mod connect;
mod dialer;
pub(crate) mod limit_notices;
mod probes;
pub(crate) mod reports;
pub(crate) mod requests;
mod reservations;

use std::sync::Arc;

pub(crate) use connect::connect;
pub(crate) use dialer::Dialer;
pub(crate) use reservations::{too_few_relays, wait_for_first_relay};

use crate::context::Context;
use crate::peers::{PeerTable, SharedPeerTable};

/// Starts the loops that keep this node reachable, and that of a relay. A node that listens on loopback needs none.
pub(crate) fn spawn_loops(context: &Arc<Context>) {
    if context.local.listens_on_loopback() {
        return;
    }
    context.tasks.spawn_loop("probes this node's port", probes::keep_probing(context.clone()));
    context.tasks.spawn_loop("keeps this node's relays", reservations::keep_reservations(context.clone()));
    context
        .tasks
        .spawn_loop("reports this node's addresses", requests::keep_reports_current(context.clone()));
    let notices = limit_notices::keep_telling_slowed_strangers(context.clone());
    context.tasks.spawn_loop("tells strangers of this relay's limit", notices);
}

/// Waits until a condition holds. It is checked whenever the reachability of this node, or the way to a
/// peer, may have changed.
pub(crate) async fn wait_until(peers: &SharedPeerTable, condition: impl Fn(&PeerTable) -> bool) {
    let mut changes = peers.lock().reachability.watch();
    while !condition(&peers.lock()) {
        if changes.changed().await.is_err() {
            return;
        }
    }
}
