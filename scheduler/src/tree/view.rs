//! A tree as others see it, and whether it is stable.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use troc_model::NodeId;

use super::{Tree, WORKER, own_role};
use crate::context::Context;

/// Names a role.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct RoleId {
    /// The node that has it.
    pub node: NodeId,
    /// 0 for the node's worker, and else drawn when the role was made.
    pub number: u32,
}

impl RoleId {
    /// Whether it is a leaf.
    pub fn is_worker(self) -> bool {
        self.number == WORKER
    }
}

/// A worker, an agent or a master.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[non_exhaustive]
pub struct Role {
    /// Which.
    pub id: RoleId,
    /// Only a master has none.
    pub parent: Option<RoleId>,
    /// The most children that it keeps.
    pub fanout: u32,
    /// The slots under it, as last reported.
    pub slots: u32,
    /// Those of them that are free.
    pub free: u32,
    /// Those that guests hold.
    pub guests: u32,
}

impl Tree {
    pub(crate) fn roles(&self, cx: &Context) -> Vec<Role> {
        let role = |number| {
            let (id, parent, all) = (own_role(number, cx), self.parent_of(number), self.summary(number, cx));
            Role {
                id,
                parent,
                fanout: cx.settings.tree.fanout,
                slots: all.slots,
                free: all.free,
                guests: all.held_by(|_| true),
            }
        };
        self.numbers().into_iter().map(role).collect()
    }
}

/// Given all roles of a site, the nodes that have one which is outside the largest tree, is a childless
/// agent, has an agent as its only child, or has too many children. With none, the tree is stable.
pub fn unstable_nodes(roles: &[Role]) -> BTreeSet<NodeId> {
    let mut children = BTreeMap::<Option<RoleId>, Vec<&Role>>::new();
    roles.iter().for_each(|role| children.entry(role.parent).or_default().push(role));
    let under = |parent: Option<RoleId>| children.get(&parent).map_or(&[][..], Vec::as_slice);
    let tree = |master: &&Role| {
        let (mut found, mut next) = (BTreeSet::new(), vec![master.id]);
        while let Some(id) = next.pop() {
            if found.insert(id) {
                next.extend(under(Some(id)).iter().map(|child| child.id));
            }
        }
        found
    };
    let largest = under(None).iter().map(tree).max_by_key(BTreeSet::len).unwrap_or_default();
    let is_sound = |role: &Role| match under(Some(role.id)) {
        [] => role.id.is_worker(),
        _ if role.id.is_worker() => false,
        [only] => only.id.is_worker(),
        several => several.len() <= role.fanout as usize,
    };
    roles
        .iter()
        .filter(|role| !largest.contains(&role.id) || !is_sound(role))
        .map(|role| role.id.node)
        .collect()
}
