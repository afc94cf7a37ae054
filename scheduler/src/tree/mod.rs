//! The tree in which a site's nodes arrange themselves, and by which owners find their slots.
//!
//! A role names its parent, and that is the truth. A parent's list of children only mirrors their
//! reports, so whatever is wrong in it fades. `upkeep` has those reports, `shape` and `election` keep each
//! agent's children in bounds, `merging` makes one tree of several, and `demand` is what it is all for.

mod demand;
mod election;
mod hints;
mod merging;
mod message;
mod shape;
mod summary;
#[cfg(test)]
mod tests;
mod upkeep;
mod view;

use std::collections::btree_map::Entry;
use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::time::Duration;

use serde::{Deserialize, Serialize};
use troc_model::NodeId;

use self::hints::Hints;
use self::message::{Claim, Position};
pub(crate) use self::message::{Seek, ToTree};
pub(crate) use self::summary::Summary;
pub use self::view::{Role, RoleId, unstable_nodes};
use crate::context::Context;
use crate::indices::Indices;
use crate::internal::{Action, Peer};
use crate::ledger::Ledger;

/// The number of each node's worker among its roles.
const WORKER: u32 = 0;
/// A neighbour that is silent for so long is lost.
const PATIENCE: Duration = Duration::from_secs(4);
/// A role that finds itself deeper is in a cycle. No message is passed on more often.
const MAX_DEPTH: u8 = 32;
/// For so long after a loss, nodes may be missing from the tree that will come back.
const HEALING_TIME: Duration = Duration::from_secs(10);

/// The `[tree]` settings.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default, deny_unknown_fields)]
#[non_exhaustive]
pub struct TreeSettings {
    /// The most children that an agent or master on this node keeps.
    pub fanout: u32,
}

impl Default for TreeSettings {
    fn default() -> Self {
        Self { fanout: 16 }
    }
}

impl TreeSettings {
    /// Finds a setting that cannot work, and gives its key.
    pub fn check(&self) -> Result<(), (&'static str, String)> {
        // With 2, every agent is always full, and each newcomer would split them all and add a level.
        (3..=64).contains(&self.fanout).then_some(()).ok_or(("fanout", "it must be from 3 to 64".into()))
    }
}

/// What a node keeps of one of its roles.
#[derive(Default)]
struct Seat {
    /// Only a master has none.
    up: Option<Uplink>,
    children: BTreeMap<RoleId, Child>,
    /// As a master, its [`Claim`].
    rank: u8,
    index: u16,
    healing_until: Duration,
    /// Whom it last asked to take it in, and when.
    joining: Option<(Claim, Duration)>,
    /// The latest demands that it has passed on, each by its owner and round.
    seen: VecDeque<(NodeId, u64)>,
}

struct Uplink {
    parent: RoleId,
    /// The parent's.
    position: Position,
    heard: Duration,
    /// What it last reported of the tree's shape, and when it last did so out of turn.
    told: (Option<summary::Shape>, Option<Duration>),
    asked: Option<Duration>,
    link: Indices,
}

impl Uplink {
    fn new(parent: RoleId, position: Position, now: Duration) -> Self {
        Self { parent, position, heard: now, told: (None, None), asked: None, link: Indices::default() }
    }
}

struct Child {
    summary: Summary,
    round_trip: Option<Duration>,
    heard: Duration,
    /// It has not reported yet, and may turn into so many children.
    expected: Option<u32>,
}

impl Child {
    fn expected(summary: Summary, seats: u32, now: Duration) -> Self {
        Self { summary: summary.believable(), round_trip: None, heard: now, expected: Some(seats) }
    }
}

/// It has no role until its first tick.
#[derive(Default)]
pub(crate) struct Tree {
    /// The worker, and any agent or master, by number.
    seats: BTreeMap<u32, Seat>,
    /// This node alone.
    own: Summary,
    hints: Hints,
    /// Until when the work for strangers' demands is booked.
    strangers_until: Duration,
    is_announced: bool,
    has_left: bool,
    /// The nodes that have become parents, for the ledger to be compared with.
    pub(crate) met: Vec<NodeId>,
}

impl Tree {
    pub(crate) fn on_tick(&mut self, own: Summary, cx: &mut Context) {
        if self.has_left {
            return;
        }
        self.own = own;
        if let Entry::Vacant(worker) = self.seats.entry(WORKER) {
            worker.insert(Seat::default());
            self.adopt_own_worker(cx);
        }
        for number in self.numbers() {
            self.drop_silent(number, cx);
            self.keep_shape(number, cx);
            self.report(number, cx);
        }
        self.look_for_rivals(cx);
    }

    pub(crate) fn on_message(&mut self, from: Peer, message: ToTree, ledger: &Ledger, cx: &mut Context) {
        let sender = |number| RoleId { node: from.node, number };
        match message {
            _ if self.seats.is_empty() => {}
            ToTree::Seek(seek) => self.on_seek(from, seek, ledger, cx),
            _ if from.site != cx.own.site => {}
            ToTree::Demand { to, demand, hops } => self.on_demand(to, demand, hops, ledger, cx),
            ToTree::Report { from, to, summary, round_trip } => {
                self.on_report(sender(from), to, summary, round_trip, cx)
            }
            ToTree::Position { from, to, position, is_reply } => {
                self.on_position(sender(from), to, position, is_reply, cx)
            }
            ToTree::Gone { from, to } if self.parent_of(to) == Some(sender(from)) => self.detach(to, cx),
            ToTree::Dismiss { from, to } if to != WORKER && self.parent_of(to) == Some(sender(from)) => {
                self.hand_over(to, cx)
            }
            ToTree::Gone { .. } | ToTree::Dismiss { .. } | ToTree::Here => {}
            ToTree::Leave { from, to, heirs } => self.on_leave(sender(from), to, heirs, cx),
            ToTree::Move { to, instead_of, parent, position } => {
                self.on_move(to, instead_of, parent, position, cx)
            }
            ToTree::Create { from, parent, children } => self.on_create(sender(from), parent, children, cx),
            ToTree::Hello(claim) => {
                cx.tell_tree(from.node, ToTree::Here);
                self.on_rival(WORKER, claim, MAX_DEPTH, cx);
            }
            ToTree::Rival { to, claim, hops } => self.on_rival(to, claim, hops, cx),
            ToTree::Join { to, joiner, is_descending, hops } => {
                self.on_join(to, joiner, is_descending, hops, cx)
            }
            ToTree::Welcome { from, to, position, merges } => {
                self.on_welcome(sender(from), to, position, merges, cx)
            }
        }
    }

    /// Any message shows that its node can be reached.
    pub(crate) fn on_heard(&mut self, node: NodeId) {
        self.hints.on_heard(node);
    }

    /// A node that was suspended cannot blame others for the silence.
    pub(crate) fn excuse_silence(&mut self, now: Duration) {
        self.hints.excuse_silence();
        for seat in self.seats.values_mut() {
            seat.up.iter_mut().for_each(|up| (up.heard, up.asked) = (now, None));
            seat.children.values_mut().for_each(|child| child.heard = now);
        }
    }

    /// The node is of another site now, or has new connections to it.
    pub(crate) fn on_moved(&mut self, cx: &mut Context) {
        let own = std::mem::take(&mut self.own);
        *self = Self { has_left: self.has_left, ..Self::default() };
        self.on_tick(own, cx);
    }

    fn numbers(&self) -> Vec<u32> {
        self.seats.keys().copied().collect()
    }

    fn parent_of(&self, number: u32) -> Option<RoleId> {
        Some(self.seats.get(&number)?.up.as_ref()?.parent)
    }

    /// An agent or the master.
    fn inner(&mut self, number: u32) -> Option<&mut Seat> {
        self.seats.get_mut(&number).filter(|_| number != WORKER)
    }

    /// The other nodes that have a parent or a child of this one's roles.
    pub(crate) fn neighbours(&self, cx: &Context) -> BTreeSet<NodeId> {
        let of = |seat: &Seat| {
            Vec::from_iter(seat.children.keys().copied().chain(seat.up.as_ref().map(|up| up.parent)))
        };
        self.seats.values().flat_map(of).map(|role| role.node).filter(|&node| node != cx.own.node).collect()
    }

    fn announce(&mut self, is_master: bool, cx: &mut Context) {
        if std::mem::replace(&mut self.is_announced, is_master) || is_master {
            cx.act(Action::AnnounceMaster(is_master));
        }
    }
}

fn own_role(number: u32, cx: &Context) -> RoleId {
    RoleId { node: cx.own.node, number }
}

fn fanout(cx: &Context) -> usize {
    cx.settings.tree.fanout as usize
}
