//! The rules that keep each agent's children between one and the fan-out.
//!
//! As in a B-tree, the parts of a split agent become its siblings. So only a master's split adds a level,
//! and it adds one to every path.

use super::election::{self, Part};
use super::message::Position;
use super::upkeep::leave;
use super::{RoleId, Seat, Summary, ToTree, Tree, WORKER, fanout, own_role};
use crate::context::Context;

/// A node takes a second agent only from itself, and so many in all.
const MAX_SEATS: usize = 16;

impl Seat {
    fn list(&self, roles: impl IntoIterator<Item = RoleId>) -> Vec<(RoleId, Summary)> {
        roles.into_iter().filter_map(|role| Some((role, self.children.get(&role)?.summary.clone()))).collect()
    }
}

impl Tree {
    pub(super) fn keep_shape(&mut self, number: u32, cx: &mut Context) {
        let Some(seat) = self.inner(number) else { return };
        let present = seat.children.iter().filter(|(_, child)| child.expected.is_none());
        match (seat.children.len(), present.clone().next(), present.count()) {
            (0, ..) => self.hand_over(number, cx),
            (1, Some((only, _)), _) if only.number != WORKER => {
                cx.tell_tree(only.node, ToTree::Dismiss { from: number, to: only.number });
            }
            (.., present) if present > fanout(cx) => self.split(number, cx),
            _ => {}
        }
    }

    fn split(&mut self, from: u32, cx: &mut Context) {
        let Some(position) = self.position(from, cx) else { return };
        let seat = &self.seats[&from];
        let parent =
            Some(seat.up.as_ref().map_or((own_role(from, cx), position), |up| (up.parent, up.position)));
        for Part { host, children } in election::divide(&seat.children, seat.up.is_some(), cx) {
            cx.tell_tree(
                host.unwrap_or(cx.own.node),
                ToTree::Create { from, parent, children: seat.list(children) },
            );
        }
    }

    /// A node that has an agent by now says nothing. The sender learns of that from its summary, and chooses again.
    pub(super) fn on_create(
        &mut self,
        from: RoleId,
        parent: Option<(RoleId, Position)>,
        children: Vec<(RoleId, Summary)>,
        cx: &mut Context,
    ) {
        if self.seats.len() > if from.node == cx.own.node { MAX_SEATS } else { 1 } {
            return;
        }
        let number = self.new_seat(cx);
        self.seats.entry(number).and_modify(|seat| seat.expect(children, cx));
        match parent {
            Some((parent, position)) => self.attach(number, parent, position, cx),
            None => self.hints.stir(cx.now),
        }
        let Some(position) = self.position(number, cx) else { return };
        for child in self.seats[&number].children.keys() {
            cx.tell_tree(
                child.node,
                ToTree::Move { to: child.number, instead_of: from, parent: own_role(number, cx), position },
            );
        }
        self.report(WORKER, cx);
    }

    pub(super) fn on_move(
        &mut self,
        to: u32,
        instead_of: RoleId,
        parent: RoleId,
        position: Position,
        cx: &mut Context,
    ) {
        match self.parent_of(to) {
            Some(present) if present == parent => {}
            Some(present) if present == instead_of => {
                self.attach(to, parent, position, cx);
                leave(to, present, Vec::new(), cx);
            }
            _ => leave(to, parent, Vec::new(), cx),
        }
    }

    /// Gives up a role. Its children go to its parent, or those of a master to the best node for a new one.
    pub(super) fn hand_over(&mut self, from: u32, cx: &mut Context) {
        let heir = self.summary(from, cx).spare;
        let Some(seat) = self.seats.remove(&from) else { return };
        let (instead_of, children) = (own_role(from, cx), seat.list(seat.children.keys().copied()));
        match (seat.up, heir) {
            (Some(up), _) => {
                leave(from, up.parent, children, cx);
                for child in seat.children.keys() {
                    cx.tell_tree(
                        child.node,
                        ToTree::Move {
                            to: child.number,
                            instead_of,
                            parent: up.parent,
                            position: up.position,
                        },
                    );
                }
            }
            (None, Some((host, _))) => cx.tell_tree(host, ToTree::Create { from, parent: None, children }),
            (None, None) => children
                .iter()
                .for_each(|(child, _)| cx.tell_tree(child.node, ToTree::Gone { from, to: child.number })),
        }
    }

    pub(crate) fn on_stopping(&mut self, cx: &mut Context) {
        self.has_left = true;
        self.seats.values_mut().for_each(|seat| seat.children.retain(|child, _| child.node != cx.own.node));
        self.numbers().into_iter().for_each(|number| self.hand_over(number, cx));
    }
}
