//! How masters find each other, and how the lesser joins the greater's tree at its own height.

use std::time::Duration;

use troc_model::NodeId;

use super::message::{JoiningTree, Master, Position};
use super::reports::send_leave;
use super::state::{Child, Parent};
use super::{MAX_DEPTH, RoleId, ToTree, Tree, WORKER, fanout, use_hop};
use crate::context::Context;
use crate::internal::{Action, Peer, Search};

/// An agent that would have this many times its fan-out takes in no more trees until it has split.
const MAX_INTAKE: usize = 4;
/// How long a master waits before it asks the same or a lesser master again to take it in.
const JOIN_RETRY_TIME: Duration = Duration::from_millis(500);

impl Tree {
    /// The numbers of this node's roles that have no parent.
    fn masters(&self) -> Vec<u32> {
        self.roles.iter().filter(|(_, role)| role.parent.is_none()).map(|(&number, _)| number).collect()
    }

    pub(super) fn look_for_other_masters(&mut self, cx: &mut Context) {
        self.known_nodes.redial_silent(cx);
        let masters = self.masters();
        if masters.is_empty() {
            if self.is_announced {
                self.is_announced = false;
                cx.act(Action::AnnounceMaster(false));
            }
            return;
        }
        if self.known_nodes.begin_lookup_if_due(cx.now()) {
            cx.act(Action::SearchMembers(Search::Site));
            // A master is announced only after its first lookup. Most nodes are masters only for a moment as
            // they start, and their records would crowd out those of the masters that last.
            if self.known_nodes.has_looked_up() {
                self.is_announced = true;
                cx.act(Action::AnnounceMaster(true));
            }
        }
        let others = self.known_nodes.choose_for_hello(cx);
        for master in masters {
            for &node in &others {
                self.send_hello(master, node, cx);
            }
            // This node's own worker may be in another tree.
            self.send_hello(master, cx.own.node, cx);
        }
    }

    pub(crate) fn on_member_found(&mut self, peer: Peer, cx: &mut Context) {
        if peer.site == cx.own.site && peer.node != cx.own.node {
            self.known_nodes.add(peer.node, cx);
            for master in self.masters() {
                self.send_hello(master, peer.node, cx);
            }
        }
    }

    pub(crate) fn on_lookup_ended(&mut self) {
        self.known_nodes.end_lookup();
    }

    /// Whether the node has found its site's tree, or has found that it is alone.
    pub(crate) fn is_placed(&self, cx: &Context) -> bool {
        self.known_nodes.has_looked_up() && self.known_nodes.is_empty() || !self.neighbours(cx).is_empty()
    }

    /// Tells a node in which master's tree the role `from` is.
    pub(super) fn send_hello(&mut self, from: u32, node: NodeId, cx: &mut Context) {
        if let Some(Position { master, .. }) = self.position(from, cx) {
            self.known_nodes.await_reply(node, cx.now());
            cx.tell_tree(node, ToTree::Hello(master));
        }
    }

    /// The role that answers a message. The node's worker answers for a role that has gone.
    fn answering_role(&self, to: u32) -> u32 {
        if self.roles.contains_key(&to) { to } else { WORKER }
    }

    /// Acts on the news that the site has another master beside the master of the role `to`. The news is
    /// passed on to the lesser of the two masters, which then asks to join the greater.
    pub(super) fn on_other_master(&mut self, to: u32, other: Master, hops: u8, cx: &mut Context) {
        let to = self.answering_role(to);
        let Some(Position { master, depth }) = self.position(to, cx) else { return };
        if master.role == other.role {
            return;
        }
        if depth == 0 && master < other {
            self.ask_to_join(to, master, other, cx);
        } else if let Some(hops) = use_hop(hops) {
            let lesser = master.min(other).role;
            cx.tell_tree(
                lesser.node,
                ToTree::OtherMaster { to: lesser.number, master: master.max(other), hops },
            );
        }
    }

    fn ask_to_join(&mut self, number: u32, own: Master, greater: Master, cx: &mut Context) {
        let summary = self.summary(number, cx);
        let Some(role) = self.agent_or_master_mut(number) else { return };
        if role.join_request.is_none_or(|(asked, time)| asked < greater || cx.now() >= time + JOIN_RETRY_TIME)
        {
            role.join_request = Some((greater, cx.now()));
            let tree = JoiningTree { master: own, summary, children: role.children.len() as u32 };
            let join = ToTree::Join { to: greater.role.number, tree, is_descending: false, hops: MAX_DEPTH };
            cx.tell_tree(greater.role.node, join);
        }
    }

    pub(super) fn on_join(
        &mut self,
        to: u32,
        tree: JoiningTree,
        is_descending: bool,
        hops: u8,
        cx: &mut Context,
    ) {
        let number = self.answering_role(to);
        let Some(position) = self.position(number, cx) else { return };
        let Some(hops) = use_hop(hops) else { return };
        if position.master <= tree.master || position.master.role == tree.master.role {
            return;
        }
        let has_reached_master = is_descending || position.depth == 0;
        let Some(role) = self.agent_or_master_mut(number).filter(|_| has_reached_master) else {
            let master = position.master.role;
            cx.tell_tree(master.node, ToTree::Join { to: master.number, tree, is_descending: false, hops });
            return;
        };
        // A master with few children is not worth keeping, so its tree goes where those children fit.
        let has_few_children = tree.children as usize <= fanout(cx) / 2;
        let height = tree.summary.height.saturating_sub(has_few_children.into());
        let higher =
            role.children.iter_mut().filter(|(_, child)| child.is_present() && child.summary.height > height);
        if let Some((&next, child)) = higher.min_by_key(|(_, child)| child.summary.nodes) {
            child.summary.nodes = child.summary.nodes.saturating_add(tree.summary.nodes);
            cx.tell_tree(next.node, ToTree::Join { to: next.number, tree, is_descending: true, hops });
        } else {
            self.take_in(number, position, tree, cx);
        }
    }

    /// Makes a joining master, or else its children, children of the role `from`, unless that is overloaded.
    fn take_in(&mut self, from: u32, position: Position, tree: JoiningTree, cx: &mut Context) {
        let Some(role) = self.agent_or_master_mut(from) else { return };
        let children_to_be: usize =
            role.children.values().map(|child| child.expected.unwrap_or(1) as usize).sum();
        if children_to_be >= MAX_INTAKE * fanout(cx) {
            return;
        }
        let JoiningTree { master, mut summary, children } = tree;
        let dissolves = role.children.values().all(|child| child.summary.height < summary.height);
        let mut newcomers = 1;
        if dissolves {
            summary.height = summary.height.saturating_sub(1);
            newcomers = children.max(1);
        }
        role.children.insert(master.role, Child::expected(summary, newcomers, cx.now()));
        cx.tell_tree(master.role.node, ToTree::Welcome { from, to: master.role.number, position, dissolves });
        self.report_early(from, cx);
    }

    pub(super) fn on_welcome(
        &mut self,
        parent: RoleId,
        to: u32,
        position: Position,
        dissolves: bool,
        cx: &mut Context,
    ) {
        let is_lesser_master = |own: Position| {
            own.depth == 0 && own.master < position.master && own.master.role != position.master.role
        };
        if !self.position(to, cx).is_some_and(is_lesser_master) {
            if self.parent_of(to) != Some(parent) {
                send_leave(to, parent, Vec::new(), cx);
            }
        } else if dissolves {
            if let Some(role) = self.roles.get_mut(&to) {
                role.parent = Some(Parent::new(parent, position, cx.now()));
            }
            self.give_up_role(to, cx);
        } else {
            self.attach(to, parent, position, cx);
        }
    }
}
