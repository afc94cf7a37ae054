//! Which waiting task suits a node, given the inputs that it has and those that it would have to fetch.

use std::cmp::Reverse;
use std::time::Duration;

use troc_model::{NodeId, TaskNumber};

use super::WaitingTasks;
use crate::owner::admission::ADMISSION_BYTES;
use crate::workload::GroupId;

/// How many of a node's inputs, and how many distributed groups, one choice looks at.
const LOOKAHEAD: usize = 12;
/// A task waits for the holders of its inputs for at most this many times the transfer that this saves.
const MOST_TRANSFERS_WAITED: f64 = 2.0;

/// Where a node may fetch the inputs that it lacks. Each variant allows more than the one before.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(crate) enum Sources {
    None,
    Suppliers,
    SuppliersAndOrigin,
}

/// What the choice of a task depends on, apart from where the inputs are.
#[derive(Clone, Copy)]
pub(crate) struct ChoiceTerms {
    /// Whether to prefer the node that holds a task's inputs.
    pub(crate) affinity: bool,
    pub(crate) sources: Sources,
    pub(crate) mean_task_time: Option<Duration>,
    /// How many slots the job can use at once.
    pub(crate) most_slots: u64,
    /// How long ago a run of the job last began or ended.
    pub(crate) stalled_for: Duration,
    pub(crate) bytes_per_second: f64,
}

/// How many bytes of a group's inputs one node has and lacks.
#[derive(Clone, Copy, Default)]
pub(crate) struct InputBytes {
    held: u64,
    pub(crate) missing: u64,
    /// The part of the missing bytes that only the origin has.
    pub(crate) only_at_origin: u64,
}

/// How much work a group has for the suppliers that hold its inputs.
struct Pressure {
    /// About how many of the group's tasks wait.
    tasks: u64,
    /// How many slots the holders of the group's rarest input have.
    slots: u64,
}

impl WaitingTasks {
    pub(crate) fn input_bytes(&self, node: NodeId, group: GroupId) -> InputBytes {
        let holder = self.locations.holder(node);
        let mut sum = InputBytes::default();
        for &input in self.catalogue.inputs_of(group) {
            let bytes = self.catalogue.bytes_of(input);
            if holder.is_some_and(|holder| holder.inputs.contains(&input)) {
                sum.held += bytes;
            } else {
                sum.missing += bytes;
                if !self.locations.is_at_a_supplier(input) {
                    sum.only_at_origin += bytes;
                }
            }
        }
        sum
    }

    /// The task for the origin's own slots. The origin prefers tasks whose inputs no other node has.
    pub(in crate::owner::backlog) fn choose_for_origin(&self) -> Option<TaskNumber> {
        match &self.numbers {
            Some(numbers) => numbers.first(),
            None => self.first_of(self.first_undistributed().or(self.distributed_groups.first().copied())?),
        }
    }

    /// The task for another node. Among the tasks that are worth their transfer, it is the one of whose
    /// inputs the node holds most. If that is a tie, a distributed group comes before an undistributed one.
    pub(in crate::owner::backlog) fn choose_for(
        &mut self,
        node: NodeId,
        terms: ChoiceTerms,
    ) -> Option<TaskNumber> {
        let mut groups = if terms.affinity { self.groups_reading_inputs_at(node) } else { Vec::new() };
        match &self.numbers {
            Some(numbers) => groups.extend(numbers.first().map(|task| self.catalogue.group_of(task))),
            None => groups.extend(self.distributed_groups.iter().take(LOOKAHEAD)),
        }
        groups.extend(self.first_undistributed());
        let mut worthwhile = groups
            .into_iter()
            .map(|group| (group, self.input_bytes(node, group)))
            .filter(|&(group, bytes)| self.is_worth_transfer(group, bytes, terms));
        let (group, _) = if terms.affinity {
            worthwhile.min_by_key(|(_, bytes)| Reverse(bytes.held))?
        } else {
            worthwhile.next()?
        };
        self.first_of(group)
    }

    /// Whether a node has all the inputs of some waiting task. Only a few tasks are looked at.
    pub(crate) fn has_task_with_inputs_at(&self, node: NodeId) -> bool {
        if self.homes.first_waiting_at(node).is_some() {
            return true;
        }
        let Some(holder) = self.locations.holder(node) else { return false };
        let inputs = holder.useful_inputs.iter().rev().take(LOOKAHEAD);
        let mut groups = inputs.flat_map(|&input| self.catalogue.readers_of(input).iter().take(LOOKAHEAD));
        groups.any(|&group| {
            self.distributed_groups.contains(&group) && self.input_bytes(node, group).missing == 0
        })
    }

    /// A group whose inputs an idle node could fetch before it gets their tasks.
    pub(crate) fn choose_to_prefetch(&self, node: NodeId, terms: ChoiceTerms) -> Option<GroupId> {
        let distributed = self.distributed_groups.iter().copied().take(LOOKAHEAD);
        distributed.chain(self.first_undistributed()).find(|&group| {
            let bytes = self.input_bytes(node, group);
            let Pressure { tasks, slots } = self.pressure_on_holders(group);
            let needs_more_holders =
                slots == 0 || terms.mean_task_time.is_some() && tasks.min(terms.most_slots) > slots;
            bytes.missing > 0
                && needs_more_holders
                && self.is_worth_transfer(group, bytes, ChoiceTerms { affinity: true, ..terms })
        })
    }

    fn first_undistributed(&self) -> Option<GroupId> {
        self.undistributed_groups.first().map(|group| group as GroupId)
    }

    /// Whether a node may fetch what it lacks of a group's inputs, and gains time by doing so.
    fn is_worth_transfer(&self, group: GroupId, bytes: InputBytes, terms: ChoiceTerms) -> bool {
        if bytes.missing == 0 {
            return true;
        }
        let needs_origin = bytes.only_at_origin >= ADMISSION_BYTES;
        let needed = if needs_origin { Sources::SuppliersAndOrigin } else { Sources::Suppliers };
        terms.sources >= needed && !(terms.affinity && self.are_holders_quicker(group, bytes.missing, terms))
    }

    /// Whether the holders of a group's inputs would run its tasks before another node has fetched them.
    fn are_holders_quicker(&self, group: GroupId, missing_bytes: u64, terms: ChoiceTerms) -> bool {
        let Some(task_time) = terms.mean_task_time else { return false };
        let Pressure { tasks, slots } = self.pressure_on_holders(group);
        let transfer_seconds = missing_bytes as f64 / terms.bytes_per_second;
        let wait_seconds = if slots >= terms.most_slots {
            0.0
        } else {
            tasks as f64 * task_time.as_secs_f64() / slots as f64
        };
        // The holders may be busy with other work, which shows when no run of the job begins or ends.
        let overdue_seconds = terms.stalled_for.saturating_sub(task_time).as_secs_f64();
        wait_seconds < transfer_seconds && overdue_seconds < MOST_TRANSFERS_WAITED * transfer_seconds
    }

    fn pressure_on_holders(&self, group: GroupId) -> Pressure {
        let waiting = self.positions.within(self.catalogue.positions_of(group)).take(LOOKAHEAD);
        let slots = self.catalogue.inputs_of(group).iter().map(|&input| self.locations.slots_with(input));
        Pressure {
            tasks: waiting.map(|range| range.end - range.start).sum(),
            slots: slots.min().unwrap_or(0).into(),
        }
    }

    /// For each of a node's largest inputs, the first group that reads it and has a waiting task.
    fn groups_reading_inputs_at(&mut self, node: NodeId) -> Vec<GroupId> {
        let Some(holder) = self.locations.holder(node) else { return Vec::new() };
        let has_waiting = |group: GroupId| {
            self.distributed_groups.contains(&group) || self.undistributed_groups.contains(group.into())
        };
        let mut groups = Vec::new();
        let mut useless_inputs = Vec::new();
        for &input in &holder.useful_inputs {
            let readers = self.catalogue.readers_of(input);
            let exhausted = self.exhausted_readers.entry(input).or_default();
            *exhausted += readers[*exhausted..].iter().take_while(|&&group| !has_waiting(group)).count();
            match readers.get(*exhausted) {
                Some(&group) => groups.push(group),
                None => useless_inputs.push(input),
            }
            if groups.len() == LOOKAHEAD {
                break;
            }
        }
        for input in useless_inputs {
            self.locations.mark_useless(node, input);
        }
        groups
    }
}
