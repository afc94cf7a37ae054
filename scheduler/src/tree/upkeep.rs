//! Between a parent and its children: reports go up, positions come down, and silence parts them.

use std::time::Duration;

use super::message::{Claim, Position};
use super::{
    Child, HEALING_TIME, MAX_DEPTH, PATIENCE, RoleId, Seat, Summary, ToTree, Tree, Uplink, WORKER, fanout,
    own_role,
};
use crate::context::Context;

/// A change of shape is reported at once, but no more often than this.
const HURRY_TIME: Duration = Duration::from_millis(250);
/// An agent that has so many times its fan-out refuses even those that report to it.
const MAX_OVERLOAD: usize = 8;

impl Tree {
    /// It also raises a master's rank, if that is due.
    pub(super) fn position(&mut self, number: u32, cx: &Context) -> Option<Position> {
        let seat = self.seats.get_mut(&number)?;
        Some(match &seat.up {
            Some(up) => Position { depth: up.position.depth.saturating_add(1), ..up.position },
            None => {
                let nodes =
                    seat.children.values().map(|child| child.summary.nodes).fold(0, u32::saturating_add);
                seat.rank = seat.rank.max(nodes.max(1).ilog2() as u8);
                Position {
                    root: Claim { rank: seat.rank, index: seat.index, role: own_role(number, cx) },
                    depth: 0,
                }
            }
        })
    }

    pub(super) fn report(&mut self, from: u32, cx: &mut Context) {
        let summary = self.summary(from, cx);
        let Some(up) = self.seats.get_mut(&from).and_then(|seat| seat.up.as_mut()) else { return };
        (up.told.0, up.asked) = (Some(summary.shape()), up.asked.or(Some(cx.now)));
        let round_trip = up.link.round_trip;
        cx.tell_tree(up.parent.node, ToTree::Report { from, to: up.parent.number, summary, round_trip });
    }

    /// Reports out of turn if the shape has changed.
    pub(super) fn hurry(&mut self, number: u32, cx: &mut Context) {
        let may_hurry = |up: &Uplink| up.told.1.is_none_or(|last| cx.now >= last + HURRY_TIME);
        if !self.seats.get(&number).and_then(|seat| seat.up.as_ref()).is_some_and(may_hurry) {
            return;
        }
        let shape = Some(self.summary(number, cx).shape());
        if let Some(up) =
            self.seats.get_mut(&number).and_then(|seat| seat.up.as_mut()).filter(|up| up.told.0 != shape)
        {
            up.told.1 = Some(cx.now);
            self.report(number, cx);
        }
    }

    pub(super) fn on_report(
        &mut self,
        from: RoleId,
        to: u32,
        summary: Summary,
        round_trip: Option<Duration>,
        cx: &mut Context,
    ) {
        // A worker that its own node refused would come straight back.
        let has_room = |seat: &&mut Seat| {
            from.node == cx.own.node
                || seat.children.len() < MAX_OVERLOAD * fanout(cx)
                || seat.children.contains_key(&from)
        };
        let Some(seat) = self.inner(to).filter(has_room) else {
            return cx.tell_tree(from.node, ToTree::Gone { from: to, to: from.number });
        };
        let summary = summary.believable();
        let shape = summary.shape();
        let old = seat.children.insert(from, Child { summary, round_trip, heard: cx.now, expected: None });
        if let Some(position) = self.position(to, cx) {
            cx.tell_tree(from.node, ToTree::Position { from: to, to: from.number, position, is_reply: true });
        }
        if old.is_none_or(|old| old.summary.shape() != shape) {
            self.hurry(to, cx);
        }
    }

    pub(super) fn on_position(
        &mut self,
        from: RoleId,
        to: u32,
        position: Position,
        is_reply: bool,
        cx: &mut Context,
    ) {
        let up = self.seats.get_mut(&to).and_then(|seat| seat.up.as_mut());
        let Some(up) = up.filter(|up| up.parent == from) else { return leave(to, from, Vec::new(), cx) };
        if let Some(asked) = up.asked.take_if(|_| is_reply) {
            up.link.on_round_trip(cx.now - asked);
        }
        let old = std::mem::replace(&mut up.position, position);
        up.heard = cx.now;
        // In a cycle there is no master to start the count, so the depth grows with each lap. A worker is in none.
        if position.depth >= MAX_DEPTH && to != WORKER {
            leave(to, from, Vec::new(), cx);
            self.detach(to, cx);
        } else if (old.root.role, old.depth) != (position.root.role, position.depth) {
            self.tell_children(to, cx);
        }
    }

    pub(super) fn on_leave(
        &mut self,
        from: RoleId,
        to: u32,
        heirs: Vec<(RoleId, Summary)>,
        cx: &mut Context,
    ) {
        let Some(seat) = self.inner(to) else { return };
        if seat.children.remove(&from).is_some() {
            seat.expect(heirs, cx);
            self.hurry(to, cx);
        }
    }

    pub(super) fn tell_children(&mut self, from: u32, cx: &mut Context) {
        let Some(position) = self.position(from, cx) else { return };
        // One that is expected would take this for a stranger's, and leave.
        for (child, _) in self.seats[&from].children.iter().filter(|(_, child)| child.expected.is_none()) {
            cx.tell_tree(child.node, ToTree::Position { from, to: child.number, position, is_reply: false });
        }
    }

    pub(super) fn attach(&mut self, number: u32, parent: RoleId, position: Position, cx: &mut Context) {
        let Some(seat) = self.seats.get_mut(&number) else { return };
        seat.up = Some(Uplink::new(parent, position, cx.now));
        self.met.extend(Some(parent.node).filter(|&node| node != cx.own.node));
        self.report(number, cx);
        self.tell_children(number, cx);
    }

    /// An agent without a parent is a master, and a worker makes one. Either then asks its last master to take it in.
    pub(super) fn detach(&mut self, number: u32, cx: &mut Context) {
        let Some(old) = self.seats.get_mut(&number).and_then(|seat| seat.up.take()) else { return };
        let top = if number == WORKER { self.adopt_own_worker(cx) } else { number };
        self.seats.entry(top).and_modify(|seat| seat.healing_until = cx.now + HEALING_TIME);
        self.tell_children(top, cx);
        self.hints.stir(cx.now);
        self.hello(top, old.position.root.role.node, cx);
    }

    /// Puts the worker under an agent of this node, or else under a new master. It gives that role.
    pub(super) fn adopt_own_worker(&mut self, cx: &mut Context) -> u32 {
        let number =
            self.seats.keys().copied().find(|&number| number != WORKER).unwrap_or_else(|| self.new_seat(cx));
        let worker = (own_role(WORKER, cx), self.summary(WORKER, cx));
        self.seats.entry(number).and_modify(|seat| seat.expect(vec![worker], cx));
        if let Some(position) = self.position(number, cx) {
            self.attach(WORKER, own_role(number, cx), position, cx);
        }
        number
    }

    pub(super) fn new_seat(&mut self, cx: &mut Context) -> u32 {
        let (number, index) = (cx.rng.u32(1..), (100.0 * self.own.worth_as_host(cx)) as u16);
        self.seats.insert(number, Seat { index, ..Seat::default() });
        number
    }

    pub(super) fn drop_silent(&mut self, number: u32, cx: &mut Context) {
        let Some(seat) = self.seats.get_mut(&number) else { return };
        let is_silent = |heard: Duration| cx.now > heard + PATIENCE;
        let dropped = seat.children.extract_if(.., |_, child| is_silent(child.heard));
        let mut lost: Vec<RoleId> =
            dropped.filter(|(_, child)| child.expected.is_none()).map(|(role, _)| role).collect();
        if lost.iter().any(|role| role.number != WORKER) {
            seat.healing_until = cx.now + HEALING_TIME;
        }
        if let Some(up) = seat.up.as_ref().filter(|up| is_silent(up.heard)) {
            lost.push(up.parent);
            self.detach(number, cx);
        }
        for role in lost {
            self.hints.on_lost(role.node, cx);
            self.hello(number, role.node, cx);
        }
    }
}

impl Seat {
    /// Counts on children that have been told to come.
    pub(super) fn expect(&mut self, children: Vec<(RoleId, Summary)>, cx: &Context) {
        let room = (MAX_OVERLOAD * fanout(cx)).saturating_sub(self.children.len());
        for (role, summary) in children.into_iter().take(room) {
            self.children.entry(role).or_insert_with(|| Child::expected(summary, 1, cx.now));
        }
    }
}

pub(super) fn leave(from: u32, parent: RoleId, heirs: Vec<(RoleId, Summary)>, cx: &mut Context) {
    cx.tell_tree(parent.node, ToTree::Leave { from, to: parent.number, heirs });
}
