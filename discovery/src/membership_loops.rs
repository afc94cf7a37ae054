//! The loops that keep this node known to the members of its grids.

use std::sync::Arc;
use std::time::Duration;

use futures::StreamExt;
use futures::stream::FuturesUnordered;
use tokio::sync::mpsc;
use troc_model::NodeId;

use crate::context::Context;
use crate::{Contact, channel};

/// How many contacts are greeted when the node looks for a grid.
const CONTACTS_TO_TRY: usize = 32;
const GREETINGS_AT_ONCE: usize = 64;
const FIRST_RETRY_PAUSE: Duration = Duration::from_millis(250);
const LONGEST_RETRY_PAUSE: Duration = Duration::from_secs(10);
const PAUSE_WHILE_ATTACHED: Duration = Duration::from_secs(300);

/// `found_nodes` gives each node that the swarm has dialed, or has found by mDNS.
pub(crate) fn spawn(context: &Arc<Context>, found_nodes: mpsc::Receiver<NodeId>) {
    let tasks = &context.tasks;
    tasks.spawn_loop("redials known members", stay_attached(context.clone()));
    tasks.spawn_loop("tells members of new grids and bans", greet_again_after_changes(context.clone()));
    tasks.spawn_loop("greets new peers", greet_found_nodes(context.clone(), found_nodes));
}

/// Greets up to [`CONTACTS_TO_TRY`] of the contacts that came with a new grid, and then finds this node's
/// neighbours there. The contacts are taken from the end of the list, where the inviter is.
pub(crate) async fn greet_new_contacts(context: &Arc<Context>, mut contacts: Vec<Contact>) {
    let mut greetings = Vec::new();
    for contact in contacts.split_off(contacts.len().saturating_sub(CONTACTS_TO_TRY)) {
        greetings.push(channel::connect_and_greet(context, contact.id));
        context.peers.lock().add_contact(contact);
    }
    context.tasks.until_stopped(futures::future::join_all(greetings)).await;
    context.swarm.find_nearest(context.local.id).await;
}

async fn greet_found_nodes(context: Arc<Context>, mut found_nodes: mpsc::Receiver<NodeId>) {
    while let Some(node) = found_nodes.recv().await {
        channel::to(&context, node);
    }
}

/// Greets the members again whenever this node has entered a grid or has a new ban. The members of the
/// grid then know this node, and the nodes of this site take over the grid or the ban.
async fn greet_again_after_changes(context: Arc<Context>) {
    let context = &context;
    loop {
        context.local.needs_to_greet_again.notified().await;
        let members = context.peers.lock().member_ids();
        let greet = |node| async move {
            // A member that misses this greeting learns the same from the next one.
            _ = channel::connect_and_greet(context, node).await;
        };
        futures::stream::iter(members).for_each_concurrent(GREETINGS_AT_ONCE, greet).await;
        context.swarm.find_nearest(context.local.id).await;
    }
}

/// Redials the node's contacts for ever, so that no member is special. Once a contact answers, Kademlia
/// introduces this node to the members nearest to it.
async fn stay_attached(context: Arc<Context>) {
    let mut retry_pause = FIRST_RETRY_PAUSE;
    loop {
        let mut contacts = context.peers.lock().contacts();
        fastrand::shuffle(&mut contacts);
        contacts.truncate(CONTACTS_TO_TRY);
        let is_attached = any_answers(&context, &contacts).await;
        if is_attached {
            context.swarm.find_nearest(context.local.id).await;
        }
        context.local.has_tried_to_attach.cancel();
        let pause = if is_attached || contacts.is_empty() { PAUSE_WHILE_ATTACHED } else { retry_pause };
        tokio::time::sleep(pause).await;
        retry_pause = (retry_pause * 2).min(LONGEST_RETRY_PAUSE);
    }
}

/// Opens a channel to each contact, and waits until one is open or all have failed.
async fn any_answers(context: &Arc<Context>, contacts: &[Contact]) -> bool {
    let mut greetings: FuturesUnordered<_> =
        contacts.iter().map(|contact| channel::to(context, contact.id).until_open()).collect();
    while let Some(greeting) = greetings.next().await {
        if greeting.is_ok() {
            return true;
        }
    }
    false
}
