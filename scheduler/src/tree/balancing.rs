//! Keeping the number of each agent's children between one and the fan-out.
//!
//! As in a B-tree, the groups of a split agent become its siblings. So only a master's split adds a level,
//! and it adds one to every path.

use super::election::{self, Group};
use super::message::Position;
use super::reports::send_leave;
use super::{RoleId, Summary, ToTree, Tree, WORKER, fanout, own_role};
use crate::context::Context;

/// The most agents and masters that a node hosts. It takes more than one only at its own request.
const MAX_HOSTED: usize = 16;

impl Tree {
    /// Mends an agent or a master that has no child, has an agent as its only child, or
    /// has too many children.
    pub(super) fn rebalance(&mut self, number: u32, cx: &mut Context) {
        let Some(role) = self.agent_or_master_mut(number) else { return };
        let first_present = role.present_children().next().map(|(child, _)| child);
        if role.children.is_empty() {
            self.give_up_role(number, cx);
        } else if role.children.len() == 1
            && let Some(only) = first_present
            && !only.is_worker()
        {
            cx.tell_tree(only.node, ToTree::Dismiss { from: number, to: only.number });
        } else if role.present_children().count() > fanout(cx) {
            self.split(number, cx);
        }
    }

    /// Asks for new agents to take over children of the role `from`. If that role is an agent, the new agents
    /// become its siblings. If it is a master, they become its children.
    fn split(&mut self, from: u32, cx: &mut Context) {
        let Some(position) = self.position(from, cx) else { return };
        let role = &self.roles[&from];
        let parent = match &role.parent {
            Some(parent) => (parent.role, parent.position),
            None => (own_role(from, cx), position),
        };
        for Group { host, children } in election::divide(&role.children, role.parent.is_some(), cx) {
            let create = ToTree::Create { from, parent: Some(parent), children: role.summaries_of(children) };
            cx.tell_tree(host.unwrap_or(cx.own.node), create);
        }
    }

    /// Hosts a new role at another role's request. A node that hosts an agent by now ignores another node's
    /// request. The sender learns of that agent from the node's next summary, and chooses again.
    pub(super) fn on_create(
        &mut self,
        from: RoleId,
        parent: Option<(RoleId, Position)>,
        children: Vec<(RoleId, Summary)>,
        cx: &mut Context,
    ) {
        let most_hosted = if from.node == cx.own.node { MAX_HOSTED } else { 1 };
        // `roles` includes the worker, so its length is how many agents and masters there would
        // be with the new one.
        if self.roles.len() > most_hosted {
            return;
        }
        let number = self.create_role(cx);
        if let Some(role) = self.roles.get_mut(&number) {
            role.expect_children(children, cx);
        }
        match parent {
            Some((parent, position)) => self.attach(number, parent, position, cx),
            None => self.known_nodes.restart_lookups(cx.now()),
        }
        let Some(position) = self.position(number, cx) else { return };
        let new_parent = own_role(number, cx);
        for child in self.roles[&number].children.keys() {
            cx.tell_tree(
                child.node,
                ToTree::Move { to: child.number, old_parent: from, new_parent, position },
            );
        }
        self.report_to_parent(WORKER, cx);
    }

    pub(super) fn on_move(
        &mut self,
        to: u32,
        old_parent: RoleId,
        new_parent: RoleId,
        position: Position,
        cx: &mut Context,
    ) {
        match self.parent_of(to) {
            Some(parent) if parent == new_parent => {}
            Some(parent) if parent == old_parent => {
                self.attach(to, new_parent, position, cx);
                send_leave(to, old_parent, Vec::new(), cx);
            }
            _ => send_leave(to, new_parent, Vec::new(), cx),
        }
    }

    /// Ends a role. An agent's children go to its parent. A master's children go to a new master, on the best
    /// node that can host one.
    pub(super) fn give_up_role(&mut self, from: u32, cx: &mut Context) {
        let best_host = self.summary(from, cx).best_host;
        let Some(role) = self.roles.remove(&from) else { return };
        let children = role.summaries_of(role.children.keys().copied());
        if let Some(parent) = &role.parent {
            send_leave(from, parent.role, children, cx);
            let old_parent = own_role(from, cx);
            for child in role.children.keys() {
                let position = parent.position;
                cx.tell_tree(
                    child.node,
                    ToTree::Move { to: child.number, old_parent, new_parent: parent.role, position },
                );
            }
        } else if let Some((host, _)) = best_host {
            cx.tell_tree(host, ToTree::Create { from, parent: None, children });
        } else {
            for (child, _) in children {
                cx.tell_tree(child.node, ToTree::Disown { from, to: child.number });
            }
        }
    }

    pub(crate) fn on_stopping(&mut self, cx: &mut Context) {
        self.has_stopped = true;
        for role in self.roles.values_mut() {
            role.children.retain(|child, _| child.node != cx.own.node);
        }
        for number in self.role_numbers() {
            self.give_up_role(number, cx);
        }
    }
}
