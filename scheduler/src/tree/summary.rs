//! What a role reports of all the nodes under it. The size of that does not depend on their number.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use troc_model::{NodeId, SiteId};

use super::{MAX_DEPTH, Tree, WORKER};
use crate::context::Context;
use crate::indices::{ASSUMED_TASK_TIME, Indices, ReportedIndices};

/// A summary names only this many guest sites, those with the most slots. The slots of other guests
/// count as the site's own.
const MAX_GUESTS: usize = 16;

/// The nodes and slots under a role. This type is sent as it is, so the order and the types of its
/// fields never change.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(super) nodes: u32,
    /// How many levels there are under the role. A worker has none.
    pub(super) height: u8,
    /// How many of the nodes have slots.
    pub(super) suppliers: u32,
    pub(super) slots: u32,
    /// How many of the slots are free.
    pub(super) free: u32,
    /// The slots that each guest site holds.
    pub(super) guests: Vec<(SiteId, u32)>,
    /// The best node that could host an agent, and hosts none yet.
    pub(super) best_host: Option<(NodeId, ReportedIndices)>,
    /// Whether an agent was lost lately, so that nodes may be missing.
    pub(super) is_healing: bool,
}

/// The part of a summary whose change a parent is told of at once.
#[derive(Clone, Copy, PartialEq)]
pub(super) struct Shape {
    nodes: u32,
    height: u8,
    best_host: Option<NodeId>,
}

impl Summary {
    /// The summary of one node. `as_host` describes the node, unless it is going away and can host no agent.
    pub(crate) fn of_node(
        slots: u32,
        free: u32,
        guests: impl Iterator<Item = (SiteId, u32)>,
        as_host: Option<(NodeId, ReportedIndices)>,
    ) -> Self {
        Self {
            nodes: 1,
            height: 0,
            suppliers: u32::from(slots > 0),
            slots,
            free,
            guests: largest_guests(guests),
            best_host: as_host,
            is_healing: false,
        }
    }

    /// Cuts what a peer has sent down to what an honest one could send.
    pub(super) fn clamped(mut self) -> Self {
        self.guests.truncate(MAX_GUESTS);
        self.guests.shrink_to_fit();
        let best_host = self.best_host.map(|(node, reported)| (node, reported.clamped()));
        Self { height: self.height.min(MAX_DEPTH), best_host, ..self }
    }

    pub(super) fn shape(&self) -> Shape {
        Shape { nodes: self.nodes, height: self.height, best_host: self.best_host.map(|(node, _)| node) }
    }

    /// How many slots the guest sites hold that `includes` accepts.
    pub(super) fn slots_held_by(&self, includes: impl Fn(SiteId) -> bool) -> u32 {
        let guests = self.guests.iter().filter(|(site, _)| includes(*site));
        guests.map(|(_, slots)| *slots).fold(0, u32::saturating_add)
    }

    pub(super) fn worth_of_best_host(&self, cx: &Context) -> f64 {
        let Some((_, reported)) = self.best_host else { return 0.0 };
        Indices { reported, ..Indices::default() }.worth(ASSUMED_TASK_TIME, &cx.settings)
    }
}

/// Sums the slots of each guest site, and keeps the sites that have most.
fn largest_guests(guests: impl Iterator<Item = (SiteId, u32)>) -> Vec<(SiteId, u32)> {
    let mut sums = BTreeMap::<SiteId, u32>::new();
    for (site, slots) in guests.filter(|(_, slots)| *slots > 0) {
        let sum = sums.entry(site).or_default();
        *sum = sum.saturating_add(slots);
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, slots)| std::cmp::Reverse(*slots));
    sums.truncate(MAX_GUESTS);
    sums
}

impl Tree {
    /// The summary of all that is under one of this node's roles.
    pub(super) fn summary(&self, number: u32, cx: &Context) -> Summary {
        let Some(role) = self.roles.get(&number).filter(|_| number != WORKER) else {
            let has_only_worker = self.roles.len() == 1;
            let best_host = self.own_summary.best_host.filter(|_| has_only_worker);
            return Summary { best_host, ..self.own_summary.clone() };
        };
        let children = || role.children.values().map(|child| &child.summary);
        let sum = |field: fn(&Summary) -> u32| children().map(field).fold(0, u32::saturating_add);
        let hosts = children().map(|summary| (summary.worth_of_best_host(cx), summary.best_host));
        Summary {
            nodes: sum(|summary| summary.nodes),
            height: 1 + children().map(|summary| summary.height).max().unwrap_or(0),
            suppliers: sum(|summary| summary.suppliers),
            slots: sum(|summary| summary.slots),
            free: sum(|summary| summary.free),
            guests: largest_guests(children().flat_map(|summary| summary.guests.iter().copied())),
            best_host: hosts.max_by(|(one, _), (other, _)| one.total_cmp(other)).and_then(|(_, host)| host),
            is_healing: cx.now() < role.healing_until || children().any(|summary| summary.is_healing),
        }
    }
}
