//! What a role says of all that is under it. Its size does not depend on how much that is.

use std::collections::BTreeMap;

use serde::{Deserialize, Serialize};
use troc_model::{NodeId, SiteId};

use super::{MAX_DEPTH, Tree, WORKER};
use crate::context::Context;
use crate::indices::{ASSUMED_TIME, Indices, Vitals};

/// The guests with the most slots are named. What the others hold counts as the site's own.
const MAX_GUESTS: usize = 16;

#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Summary {
    pub(super) nodes: u32,
    /// 0 for a worker.
    pub(super) height: u8,
    /// The nodes that have slots.
    pub(super) suppliers: u32,
    pub(super) slots: u32,
    pub(super) free: u32,
    /// The slots that each guest site holds.
    pub(super) guests: Vec<(SiteId, u32)>,
    /// The best node that could host an agent, and has none.
    pub(super) spare: Option<(NodeId, Vitals)>,
    /// An agent was lost lately, so that nodes may be missing.
    pub(super) is_healing: bool,
}

/// The part of a summary that a parent is told of at once.
pub(super) type Shape = (u32, u8, Option<NodeId>);

impl Summary {
    /// `host` is there unless the node is going away.
    pub(crate) fn of_node(
        (slots, free): (u32, u32),
        guests: impl Iterator<Item = (SiteId, u32)>,
        host: Option<(NodeId, Vitals)>,
    ) -> Self {
        let (suppliers, guests) = (u32::from(slots > 0), largest(guests));
        Self { nodes: 1, height: 0, suppliers, slots, free, guests, spare: host, is_healing: false }
    }

    pub(super) fn believable(mut self) -> Self {
        self.guests.truncate(MAX_GUESTS);
        self.guests.shrink_to_fit();
        let spare = self.spare.map(|(node, vitals)| (node, vitals.believable()));
        Self { height: self.height.min(MAX_DEPTH), spare, ..self }
    }

    pub(super) fn shape(&self) -> Shape {
        (self.nodes, self.height, self.spare.map(|(node, _)| node))
    }

    pub(super) fn held_by(&self, is_meant: impl Fn(SiteId) -> bool) -> u32 {
        self.guests
            .iter()
            .filter(|(site, _)| is_meant(*site))
            .map(|(_, slots)| *slots)
            .fold(0, u32::saturating_add)
    }

    pub(super) fn worth_as_host(&self, cx: &Context) -> f64 {
        self.spare.map_or(0.0, |(_, vitals)| {
            Indices { vitals, ..Indices::default() }.worth(ASSUMED_TIME, &cx.settings)
        })
    }
}

fn largest(guests: impl Iterator<Item = (SiteId, u32)>) -> Vec<(SiteId, u32)> {
    let mut sums = BTreeMap::<SiteId, u32>::new();
    for (site, slots) in guests.filter(|(_, slots)| *slots > 0) {
        sums.entry(site).and_modify(|sum| *sum = sum.saturating_add(slots)).or_insert(slots);
    }
    let mut sums = Vec::from_iter(sums);
    sums.sort_by_key(|(_, slots)| std::cmp::Reverse(*slots));
    sums.truncate(MAX_GUESTS);
    sums
}

impl Tree {
    pub(super) fn summary(&self, number: u32, cx: &Context) -> Summary {
        let Some(seat) = self.seats.get(&number).filter(|_| number != WORKER) else {
            return Summary { spare: self.own.spare.filter(|_| self.seats.len() == 1), ..self.own.clone() };
        };
        let all = || seat.children.values().map(|child| &child.summary);
        let sum = |part: fn(&Summary) -> u32| all().map(part).fold(0, u32::saturating_add);
        let hosts = all().map(|summary| (summary.worth_as_host(cx), summary.spare));
        Summary {
            nodes: sum(|summary| summary.nodes),
            height: 1 + all().map(|summary| summary.height).max().unwrap_or(0),
            suppliers: sum(|summary| summary.suppliers),
            slots: sum(|summary| summary.slots),
            free: sum(|summary| summary.free),
            guests: largest(all().flat_map(|summary| summary.guests.iter().copied())),
            spare: hosts.max_by(|(one, _), (other, _)| one.total_cmp(other)).and_then(|(_, spare)| spare),
            is_healing: cx.now < seat.healing_until || all().any(|summary| summary.is_healing),
        }
    }
}
