//! Where both state machines put their actions.

use std::collections::VecDeque;

use troc_model::NodeId;

use crate::message::{Body, Serial, ToOwner, ToSupplier};
use crate::{Action, Message};

pub(crate) struct Outbox {
    own: NodeId,
    next: Serial,
    pub(crate) actions: VecDeque<Action>,
    /// A node supplies itself by the same messages as it supplies others.
    pub(crate) to_self: VecDeque<Message>,
}

impl Outbox {
    pub(crate) fn new(own: NodeId, incarnation: u64) -> Self {
        let next = Serial { incarnation, count: 1 };
        Self { own, next, actions: VecDeque::new(), to_self: VecDeque::new() }
    }

    pub(crate) fn act(&mut self, action: Action) {
        self.actions.push_back(action);
    }

    /// The serial that the next message gets.
    pub(crate) fn next_serial(&self) -> Serial {
        self.next
    }

    pub(crate) fn tell_supplier(&mut self, node: NodeId, message: ToSupplier) {
        self.send(node, Body::ToSupplier(message));
    }

    pub(crate) fn tell_owner(&mut self, node: NodeId, message: ToOwner) {
        self.send(node, Body::ToOwner(message));
    }

    fn send(&mut self, node: NodeId, body: Body) {
        let message = Message { serial: self.next, body };
        self.next.count += 1;
        if node == self.own {
            self.to_self.push_back(message);
        } else {
            self.act(Action::Send(node, message));
        }
    }
}
