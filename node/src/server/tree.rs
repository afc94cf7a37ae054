//! The site's tree, as its live nodes tell of their roles.

use axum::Json;
use axum::extract::State;
use troc_scheduler::{Role, RoleId, unstable_nodes};

use super::{Shared, forward};
use crate::api::{RoleKind, TreeRow};
use crate::caller::Caller;

pub(super) async fn own_roles(State(node): Shared) -> Json<Vec<Role>> {
    Json(node.roles())
}

fn name(RoleId { node, number }: RoleId) -> String {
    format!("{node:.16}-{number:x}")
}

pub(super) async fn whole_tree(State(node): Shared, caller: Caller) -> Json<Vec<TreeRow>> {
    let answers = forward::ask_site::<Vec<Role>>(&node, &caller, "/roles").await;
    let of_member = |(member, roles): (troc_discovery::Member, anyhow::Result<Vec<Role>>)| {
        roles.into_iter().flatten().filter(move |role| role.id.node == member.id)
    };
    let roles: Vec<Role> = answers.into_iter().flat_map(of_member).chain(node.roles()).collect();
    let unstable = unstable_nodes(&roles);
    let row = |Role { id, parent, slots, free, guests, .. }: Role| TreeRow {
        id: name(id),
        role: match parent {
            _ if id.is_worker() => RoleKind::Worker,
            Some(_) => RoleKind::Agent,
            None => RoleKind::Master,
        },
        node: node.names(id.node).0,
        node_id: id.node,
        parent: parent.map(name),
        slots,
        free,
        guests,
        stable: !unstable.contains(&id.node),
    };
    let mut rows: Vec<TreeRow> = roles.into_iter().map(row).collect();
    rows.sort_by(|a, b| (a.role as u8, &a.node, &a.id).cmp(&(b.role as u8, &b.node, &b.id)));
    Json(rows)
}
