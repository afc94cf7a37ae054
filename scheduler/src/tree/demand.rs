//! An owner's demand goes to the master, and from there to as many workers as it takes. Each of those
//! introduces itself to the owner, and all else is between the two.

use std::time::Duration;

use super::message::{Demand, Seek};
use super::{MAX_DEPTH, RoleId, Summary, ToTree, Tree, WORKER};
use crate::context::Context;
use crate::internal::Peer;
use crate::ledger::Ledger;
use crate::message::{Body, Coverage};

const MAX_SEEN: usize = 16;
/// A few bytes from a stranger set many nodes to work, and anyone can be many strangers. So a master
/// books this much time for each node that it asks for them, and lets only so much of that lie ahead.
const STRANGERS_TIME_PER_NODE: Duration = Duration::from_millis(1);
const STRANGERS_CREDIT: Duration = Duration::from_secs(2);

impl Tree {
    pub(super) fn on_seek(&mut self, from: Peer, seek: Seek, ledger: &Ledger, cx: &mut Context) {
        let demand = Demand { owner: from.node, site: from.site, is_stranger: from.is_stranger, seek };
        self.on_demand(None, demand, MAX_DEPTH, ledger, cx);
    }

    pub(super) fn on_demand(
        &mut self,
        to: Option<u32>,
        mut demand: Demand,
        hops: u8,
        ledger: &Ledger,
        cx: &mut Context,
    ) {
        let (Some(hops), round) = (hops.min(MAX_DEPTH).checked_sub(1), demand.seek.round) else { return };
        let number = match (to, self.position(WORKER, cx).map(|position| position.root.role)) {
            (Some(WORKER), _) if self.own.slots > 0 => {
                return cx.send(demand.owner, Body::Offer { round, slots: self.own.slots });
            }
            (Some(number), _) => number,
            (None, Some(root)) if root.node != cx.own.node => {
                return cx.tell_tree(root.node, ToTree::Demand { to: None, demand, hops });
            }
            (None, root) => root.map_or(WORKER, |root| root.number),
        };
        let Some(seat) = self.inner(number).filter(|seat| !seat.seen.contains(&(demand.owner, round))) else {
            return;
        };
        seat.seen.push_front((demand.owner, round));
        seat.seen.truncate(MAX_SEEN);
        if to.is_none() {
            let Some(slots) = self.admit(number, demand, cx) else { return };
            demand.seek.slots = slots;
        }
        let children = self.seats[&number].children.iter().map(|(&role, child)| (role, &child.summary));
        for (role, slots) in share_out(children.collect(), &demand, ledger, cx) {
            let demand = Demand { seek: Seek { slots, ..demand.seek }, ..demand };
            cx.tell_tree(role.node, ToTree::Demand { to: Some(role.number), demand, hops });
        }
    }

    /// Tells the owner what to expect, and gives how many slots to look for. `u32::MAX` is all, however
    /// stale the summaries are.
    fn admit(
        &mut self,
        master: u32,
        Demand { owner, is_stranger, seek, .. }: Demand,
        cx: &mut Context,
    ) -> Option<u32> {
        let all = self.summary(master, cx);
        let per_node = all.slots.div_ceil(all.suppliers.max(1)).max(1);
        let slots = seek.slots.max(seek.nodes.saturating_mul(per_node));
        let nodes = all.suppliers.min(slots / per_node);
        if is_stranger {
            if self.strangers_until > cx.now + STRANGERS_CREDIT {
                return None;
            }
            self.strangers_until =
                self.strangers_until.max(cx.now) + STRANGERS_TIME_PER_NODE * nodes.clamp(10, 100_000);
        }
        let (nodes, slots, coverage) = match slots >= all.slots {
            true if all.is_healing || !self.is_placed(cx) => (all.suppliers, u32::MAX, Coverage::Unsure),
            true => (all.suppliers, u32::MAX, Coverage::All),
            // Which nodes it will be is not known here, and they may be larger than the mean.
            false => (nodes / 2, slots, Coverage::Part),
        };
        cx.send(owner, Body::Sought { round: seek.round, nodes, coverage });
        Some(slots)
    }
}

/// Free slots come first, then those of guests that the owner's site outranks, then any. A busy node
/// deals its slots anew whenever a task ends, so it too is worth asking.
fn share_out(
    mut children: Vec<(RoleId, &Summary)>,
    demand: &Demand,
    ledger: &Ledger,
    cx: &mut Context,
) -> Vec<(RoleId, u32)> {
    let (mut left, site) = (demand.seek.slots, demand.site);
    if left == u32::MAX {
        return children.into_iter().map(|(role, _)| (role, left)).collect();
    }
    cx.rng.shuffle(&mut children);
    let outranks = |guest| site == cx.own.site || guest != site && ledger.owed(guest) <= ledger.owed(site);
    let tiers: [&dyn Fn(&Summary) -> u32; 3] =
        [&|all| all.free, &|all| all.free.saturating_add(all.held_by(outranks)), &|all| all.slots];
    let mut shares: Vec<(RoleId, u32)> = children.iter().map(|(role, _)| (*role, 0)).collect();
    for tier in tiers {
        for ((_, summary), (_, share)) in children.iter().zip(&mut shares) {
            let more = tier(summary).saturating_sub(*share).min(left);
            (*share, left) = (*share + more, left - more);
        }
    }
    shares.retain(|(_, share)| *share > 0);
    shares
}
