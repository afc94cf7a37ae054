//! How masters find each other, and the lesser joins the greater's tree at its own height.

use troc_model::NodeId;

use super::message::{Claim, Joiner, Position};
use super::upkeep::leave;
use super::{Child, MAX_DEPTH, RoleId, ToTree, Tree, Uplink, WORKER, fanout};
use crate::context::Context;
use crate::internal::{Action, Peer, Search, TICK};

/// An agent that would have so many times its fan-out takes in no more until it has split.
const MAX_INTAKE: usize = 4;

impl Tree {
    fn masters(&self) -> Vec<u32> {
        self.seats.iter().filter(|(_, seat)| seat.up.is_none()).map(|(&number, _)| number).collect()
    }

    pub(super) fn look_for_rivals(&mut self, cx: &mut Context) {
        self.hints.redial_silent(cx);
        let masters = self.masters();
        if masters.is_empty() {
            return self.announce(false, cx);
        }
        if self.hints.begin_search(cx.now) {
            cx.act(Action::SearchMembers(Search::Site));
            // Most nodes are masters only for a moment as they start, and would crowd out those that last.
            if self.hints.has_searched {
                self.announce(true, cx);
            }
        }
        let others = self.hints.next_to_greet(cx);
        for master in masters {
            // This node's own worker may be in another tree.
            others.iter().chain([&cx.own.node.clone()]).for_each(|&node| self.hello(master, node, cx));
        }
    }

    pub(crate) fn on_found(&mut self, peer: Peer, cx: &mut Context) {
        if peer.site == cx.own.site && peer.node != cx.own.node {
            self.hints.on_found(peer.node, cx);
            self.masters().into_iter().for_each(|master| self.hello(master, peer.node, cx));
        }
    }

    pub(crate) fn on_searched(&mut self) {
        self.hints.end_search();
    }

    /// Whether the node has found its site's tree, or that there is none.
    pub(crate) fn is_placed(&self, cx: &Context) -> bool {
        self.hints.has_searched && self.hints.knows_nobody() || !self.neighbours(cx).is_empty()
    }

    pub(super) fn hello(&mut self, from: u32, node: NodeId, cx: &mut Context) {
        if let Some(Position { root, .. }) = self.position(from, cx) {
            self.hints.on_greeted(node, cx);
            cx.tell_tree(node, ToTree::Hello(root));
        }
    }

    /// A role that has gone is answered for by its node's worker.
    fn addressee(&self, to: u32) -> u32 {
        if self.seats.contains_key(&to) { to } else { WORKER }
    }

    pub(super) fn on_rival(&mut self, to: u32, rival: Claim, hops: u8, cx: &mut Context) {
        let to = self.addressee(to);
        let Some(Position { root, depth }) = self.position(to, cx).filter(|own| own.root.role != rival.role)
        else {
            return;
        };
        if depth == 0 && root < rival {
            self.ask_to_join(to, root, rival, cx);
        } else if let Some(hops) = hops.min(MAX_DEPTH).checked_sub(1) {
            let (lesser, claim) = (root.min(rival).role, root.max(rival));
            cx.tell_tree(lesser.node, ToTree::Rival { to: lesser.number, claim, hops });
        }
    }

    fn ask_to_join(&mut self, number: u32, claim: Claim, rival: Claim, cx: &mut Context) {
        let summary = self.summary(number, cx);
        let Some(seat) = self.inner(number) else { return };
        if seat.joining.is_none_or(|(asked, time)| asked < rival || cx.now >= time + TICK / 2) {
            seat.joining = Some((rival, cx.now));
            let joiner = Joiner { claim, summary, children: seat.children.len() as u32 };
            cx.tell_tree(
                rival.role.node,
                ToTree::Join { to: rival.role.number, joiner, is_descending: false, hops: MAX_DEPTH },
            );
        }
    }

    pub(super) fn on_join(
        &mut self,
        to: u32,
        joiner: Joiner,
        is_descending: bool,
        hops: u8,
        cx: &mut Context,
    ) {
        let from = self.addressee(to);
        let (Some(position), Some(hops)) = (self.position(from, cx), hops.min(MAX_DEPTH).checked_sub(1))
        else {
            return;
        };
        if position.root <= joiner.claim || position.root.role == joiner.claim.role {
            return;
        }
        let pass = |role: RoleId, joiner, is_descending, cx: &mut Context| {
            cx.tell_tree(role.node, ToTree::Join { to: role.number, joiner, is_descending, hops });
        };
        let Some(seat) = self.inner(from).filter(|_| is_descending || position.depth == 0) else {
            return pass(position.root.role, joiner, false, cx);
        };
        // One with few children is not worth keeping, so it looks for the place of those.
        let is_small = joiner.children as usize <= fanout(cx) / 2;
        let level = joiner.summary.height.saturating_sub(is_small.into());
        let above = seat
            .children
            .iter_mut()
            .filter(|(_, child)| child.expected.is_none() && child.summary.height > level);
        if let Some((&role, child)) = above.min_by_key(|(_, child)| child.summary.nodes) {
            child.summary.nodes = child.summary.nodes.saturating_add(joiner.summary.nodes);
            return pass(role, joiner, true, cx);
        }
        let load = seat.children.values().map(|child| child.expected.unwrap_or(1) as usize).sum::<usize>();
        if load >= MAX_INTAKE * fanout(cx) {
            return;
        }
        let Joiner { claim: Claim { role, .. }, mut summary, children } = joiner;
        let merges = seat.children.values().all(|child| child.summary.height < summary.height);
        summary.height -= u8::from(merges).min(summary.height);
        seat.children
            .insert(role, Child::expected(summary, if merges { children.max(1) } else { 1 }, cx.now));
        cx.tell_tree(role.node, ToTree::Welcome { from, to: role.number, position, merges });
        self.hurry(from, cx);
    }

    pub(super) fn on_welcome(
        &mut self,
        parent: RoleId,
        to: u32,
        position: Position,
        merges: bool,
        cx: &mut Context,
    ) {
        let gives_way =
            |own: Position| own.depth == 0 && own.root < position.root && own.root.role != position.root.role;
        if !self.position(to, cx).is_some_and(gives_way) {
            if self.parent_of(to) != Some(parent) {
                leave(to, parent, Vec::new(), cx);
            }
        } else if merges {
            self.seats.entry(to).and_modify(|seat| seat.up = Some(Uplink::new(parent, position, cx.now)));
            self.hand_over(to, cx);
        } else {
            self.attach(to, parent, position, cx);
        }
    }
}
