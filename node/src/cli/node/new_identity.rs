//! `troc node new-identity`: making the copy of a node's home a node of its own.

use anyhow::Result;
use serde::Serialize;
use troc_discovery::Contact;
use troc_model::NodeId;

use crate::cli::Context;
use crate::failure::{refuse, refused};
use crate::membership::Membership;

#[derive(Serialize)]
struct NewIdentity {
    id: NodeId,
    former_id: NodeId,
}

pub(super) fn run(context: &Context) -> Result<()> {
    let home = &context.home;
    if context.try_connect()?.is_some() {
        refuse!("a running node cannot change its identity; stop it first with `troc node stop`");
    }
    if home.saved_credentials()?.is_none() {
        refuse!("{} has no identity yet; a node makes one at its first start", home.root().display());
    }
    let lock = home.lock()?;
    let Membership { credentials: former, mut contacts } = Membership::load(home, &lock)?;
    let credentials = troc_discovery::internal::with_new_key(&former).map_err(refused)?;
    let identity =
        NewIdentity { id: credentials.node_key().node_id(), former_id: former.node_key().node_id() };
    // The original may be the only other member, and a node does not list itself among its contacts.
    let addresses = home.former_sockets().into_iter().map(Into::into).collect();
    contacts.push(Contact { id: identity.former_id, addresses });
    Membership { credentials, contacts }.save(home, &lock)?;
    let done = format!(
        "this node's id is now {:.12}, and it keeps its grids, jobs and data; \
         start it with `troc node --detach`",
        identity.id
    );
    context.confirm(&identity, done)
}
