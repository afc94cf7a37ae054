//! The tasks that an owner has given to a head, until a member has taken each.

use std::collections::BTreeMap;

use troc_model::NodeId;

use crate::internal::Message;
use crate::message::{Body, Serial, ToSupplier};
use crate::packer::size_of_message;
use crate::parcel::{MAX_PLACEMENTS, MAX_RANGE_BYTES, MAX_RANGE_TASKS};

struct RangeTask {
    /// The owner's assignment, whose run is that of the first placement.
    assignment: Message,
    bytes: usize,
    /// How often the task has been placed.
    placements: u64,
}

/// Tasks are keyed by the serials of their assignments, and are placed in that order.
#[derive(Default)]
pub(super) struct Range {
    waiting: BTreeMap<Serial, RangeTask>,
    /// The tasks that each member has been sent and has not yet answered for, each with the serial of its parcel.
    unconfirmed: BTreeMap<NodeId, Vec<(Serial, RangeTask)>>,
    /// The size of the waiting tasks.
    waiting_bytes: usize,
    withdrawn_before: Serial,
}

impl Range {
    pub(super) fn add(&mut self, assignment: Message) {
        let bytes = size_of_message(&assignment);
        self.make_wait(RangeTask { assignment, bytes, placements: 0 });
    }

    /// Queues a task, unless the range is full, the task is withdrawn, or it has been placed too often. The owner takes
    /// a dropped task back once the head is done with all earlier ones.
    fn make_wait(&mut self, task: RangeTask) {
        let serial = task.assignment.serial;
        let has_room = self.waiting.len() < MAX_RANGE_TASKS && self.waiting_bytes < MAX_RANGE_BYTES;
        let is_wanted = serial >= self.withdrawn_before && task.placements < MAX_PLACEMENTS;
        if has_room && is_wanted && !self.waiting.contains_key(&serial) {
            self.waiting_bytes += task.bytes;
            self.waiting.insert(serial, task);
        }
    }

    pub(super) fn withdraw_before(&mut self, serial: Serial) {
        self.withdrawn_before = serial;
        for (_, task) in self.waiting.extract_if(..serial, |_, _| true) {
            self.waiting_bytes -= task.bytes;
        }
    }

    pub(super) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty()
    }

    pub(super) fn unconfirmed_at(&self, member: NodeId) -> usize {
        self.unconfirmed.get(&member).map_or(0, Vec::len)
    }

    /// Gives the assignment of the next waiting task, for the parcel with this serial to take to a member.
    pub(super) fn place(&mut self, member: NodeId, parcel: Serial) -> Option<Message> {
        let (_, mut task) = self.waiting.pop_first()?;
        self.waiting_bytes -= task.bytes;
        let mut assignment = task.assignment.clone();
        if let Body::Supplier(ToSupplier::Assign { run, .. }) = &mut assignment.body {
            *run = run.placed_again(task.placements);
        }
        task.placements += 1;
        self.unconfirmed.entry(member).or_default().push((parcel, task));
        Some(assignment)
    }

    /// Settles the tasks that a member was sent in the parcels up to `seen`. It has taken the runs with the serials in
    /// `taken`, and the other tasks wait again.
    pub(super) fn on_answer(&mut self, member: NodeId, seen: Serial, taken: &[Serial]) {
        let Some(sent) = self.unconfirmed.get_mut(&member) else { return };
        let answered = Vec::from_iter(sent.extract_if(.., |(parcel, _)| *parcel <= seen));
        for (_, task) in answered {
            if !taken.contains(&task.assignment.serial.plus(task.placements - 1)) {
                self.make_wait(task);
            }
        }
    }

    /// Makes the tasks wait again that a member has never answered for.
    pub(super) fn on_member_lost(&mut self, member: NodeId) {
        for (_, task) in self.unconfirmed.remove(&member).unwrap_or_default() {
            self.make_wait(task);
        }
    }

    /// The serial of the earliest task that waits or is unconfirmed.
    pub(super) fn earliest(&self) -> Option<Serial> {
        let unconfirmed = self.unconfirmed.values().flatten().map(|(_, task)| task.assignment.serial);
        unconfirmed.chain(self.waiting.keys().next().copied()).min()
    }
}
