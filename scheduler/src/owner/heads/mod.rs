//! An owner's [heads](crate::parcel), and the parcels that it exchanges with them.
//!
//! The owner keeps its record of each member, and decides as for any supplier whether a job may run there. `groups`
//! elects heads and gives them up, and `ranges` hands them tasks to place.

mod groups;
mod ranges;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use troc_model::NodeId;
use troc_model::internal::Instant;

pub(super) use self::groups::GroupPlace;
use self::ranges::{Delegation, TaskAtHead};
use super::Owner;
use super::ensure::ensure;
use super::known_supplier::KnownSupplier;
use crate::context::Context;
use crate::internal::{Message, Peer};
use crate::message::{Body, Phase, Serial, ToOwner};
use crate::packer::Packer;
use crate::parcel::{Appointment, Enclosure, LONGEST_INTERVAL, Note, Parcel};

/// The least time between two parcels to one head, or from it.
const SHORTEST_INTERVAL: Duration = Duration::from_millis(50);
/// With many heads, the interval is this long times their number. The owner then sends at most 800 parcels a second,
/// and gets as many.
const INTERVAL_PER_HEAD: Duration = Duration::from_micros(1250);

#[derive(Default)]
pub(super) struct Heads {
    /// The groups, by their heads.
    groups: BTreeMap<NodeId, KnownGroup>,
    /// The heads that are to get a parcel, which all leave together.
    awaiting_parcels: BTreeSet<NodeId>,
    next_parcels_at: Instant,
    /// When to put the workers that agents have offered into groups, if there are any.
    forms_groups_at: Option<Instant>,
    delegation: Delegation,
}

struct KnownGroup {
    head: Peer,
    appointment: Appointment,
    /// The members, among which is the head.
    members: BTreeSet<NodeId>,
    /// The serial of the head's latest parcel, and when that came.
    last_serial: Option<Serial>,
    heard_at: Instant,
    for_head: Packer,
    /// The tasks that the head holds, by the serials of their assignments.
    range: BTreeMap<Serial, TaskAtHead>,
    /// How many tasks the head is to hold.
    range_size: usize,
}

impl Heads {
    fn interval(&self) -> Duration {
        (INTERVAL_PER_HEAD * self.groups.len() as u32).clamp(SHORTEST_INTERVAL, LONGEST_INTERVAL)
    }

    /// Packs a message for a head's next parcel, and gives the message's size.
    fn pack(&mut self, head: NodeId, enclosure: Enclosure, cx: &mut Context) -> usize {
        let Some(group) = self.groups.get_mut(&head) else { return 0 };
        let bytes = group.for_head.add(enclosure);
        if group.for_head.is_full() {
            self.send_parcel(head, cx);
        } else {
            self.awaiting_parcels.insert(head);
        }
        bytes
    }

    fn send_parcel(&mut self, head: NodeId, cx: &mut Context) {
        let note = Note::OwnerToHead {
            interval: self.interval(),
            withdrawn_before: self.delegation.withdrawn_before,
        };
        if let Some(group) = self.groups.get_mut(&head) {
            let parcel = Parcel { appointment: group.appointment, note, enclosures: group.for_head.take() };
            cx.send(head, Body::Parcel(parcel));
        }
    }

    fn send_parcel_to_each_soon(&mut self) {
        self.awaiting_parcels.extend(self.groups.keys());
    }
}

impl Owner {
    pub(crate) fn has_heads(&self) -> bool {
        !self.heads.groups.is_empty()
    }

    pub(crate) fn heads(&self) -> BTreeSet<NodeId> {
        self.heads.groups.keys().copied().collect()
    }

    /// Packs a message for a supplier's head, or gives the message back if the supplier is in no group.
    pub(crate) fn pack(&mut self, node: NodeId, message: Message, cx: &mut Context) -> Option<Message> {
        let Some(head) = self.suppliers.get(node).and_then(|supplier| supplier.group_place.head) else {
            return Some(message);
        };
        self.heads.pack(head, Enclosure { member: Some(node), message }, cx);
        None
    }

    /// Sends the heads their parcels, if those are due. Call this after each event.
    pub(crate) fn send_parcels(&mut self, cx: &mut Context) {
        let heads = &mut self.heads;
        if heads.awaiting_parcels.is_empty() {
            return;
        }
        if cx.now() < heads.next_parcels_at {
            return cx.wake_at(heads.next_parcels_at);
        }
        heads.next_parcels_at = cx.now() + heads.interval();
        for head in std::mem::take(&mut heads.awaiting_parcels) {
            heads.send_parcel(head, cx);
        }
    }

    pub(crate) fn on_parcel(&mut self, from: Peer, serial: Serial, parcel: Parcel, cx: &mut Context) {
        let head = from.node;
        let Note::HeadToOwner { done_before, silent } = parcel.note else { return };
        let Some(group) = self.heads.groups.get_mut(&head) else { return };
        if group.appointment != parcel.appointment || Some(serial) <= group.last_serial {
            return;
        }
        if group.last_serial.replace(serial).is_some_and(|last| last.incarnation != serial.incarnation) {
            // The head has restarted, and has forgotten its members.
            return self.dissolve_group(head, cx);
        }
        group.heard_at = cx.now();
        for Enclosure { member, message } in parcel.enclosures {
            let Some(supplier) = member.and_then(|node| self.member_under(head, node)) else { continue };
            let Body::Owner(body) = message.body else { continue };
            let peer = supplier.peer;
            if let ToOwner::Reached { run, phase: Phase::Staging } = body
                && supplier.is_news(message.serial)
            {
                self.adopt_placed_run(head, peer, run, cx);
            }
            self.on_message(peer, message.serial, body, cx);
        }
        for (node, silence) in silent {
            if self.member_under(head, node).is_some() {
                self.leave_group(node, cx.now() - silence, cx);
            }
        }
        self.take_back_range(head, Some(done_before), cx);
        self.refill_range(head, cx);
    }

    fn member_under(&self, head: NodeId, node: NodeId) -> Option<&KnownSupplier> {
        self.suppliers.get(node).filter(|supplier| supplier.group_place.head == Some(head))
    }

    pub(super) fn check_heads(&self) -> Result<(), String> {
        let mut members = 0;
        for (&head, group) in &self.heads.groups {
            ensure!(group.members.contains(&head), "the head {head} is no member of its group");
            for &node in &group.members {
                let known = self.suppliers.get(node).map(|supplier| supplier.group_place.head);
                ensure!(
                    known == Some(Some(head)),
                    "{node} is in the group of {head}, but its head is {known:?}"
                );
            }
            members += group.members.len();
        }
        let with_heads = self.suppliers.iter().filter(|supplier| supplier.group_place.head.is_some()).count();
        ensure!(
            with_heads == members,
            "{with_heads} suppliers have heads, but the groups have {members} members"
        );
        for (task, serial) in self.backlogs.values().flat_map(|backlog| backlog.tasks().at_heads()) {
            let is_in_a_range = self.heads.groups.values().any(|group| group.range.contains_key(serial));
            ensure!(is_in_a_range, "task {task} was given to a head, but is in no range");
        }
        Ok(())
    }
}
