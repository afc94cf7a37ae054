//! The waiting tasks that any node may run, indexed by where their large inputs are.
//!
//! The *origin* of a job's inputs is its owner, which has them all.

mod choice;
mod locations;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;

use troc_model::{NodeId, RangeSet, TaskNumber};

pub(crate) use self::choice::{ChoiceTerms, Sources};
use self::locations::{Added, InputLocations};
use crate::internal::Workload;
use crate::owner::ensure::ensure;
use crate::owner::sets::set_membership;
use crate::workload::{GroupId, InputId};

pub(crate) struct WaitingTasks {
    workload: Arc<Workload>,
    /// The [positions](Workload::position) of the tasks.
    positions: RangeSet,
    /// The numbers of the same tasks. They are kept only if tasks must start in order, and not by group.
    numbers: Option<RangeSet>,
    /// The groups that have waiting tasks, and all of whose inputs are at some supplier.
    distributed_groups: BTreeSet<GroupId>,
    /// The groups that have waiting tasks, and an input that only the origin has.
    undistributed_groups: RangeSet,
    locations: InputLocations,
    /// For each input, how many of the first groups that read it were found to have no waiting task.
    exhausted_readers: BTreeMap<InputId, usize>,
}

impl WaitingTasks {
    pub(super) fn new(workload: Arc<Workload>, groups_tasks: bool) -> Self {
        Self {
            numbers: (!groups_tasks && workload.groups.len() > 1).then(RangeSet::default),
            workload,
            positions: RangeSet::default(),
            distributed_groups: BTreeSet::new(),
            undistributed_groups: RangeSet::default(),
            locations: InputLocations::default(),
            exhausted_readers: BTreeMap::new(),
        }
    }

    pub(crate) fn len(&self) -> u64 {
        self.positions.len()
    }

    pub(crate) fn contains(&self, task: TaskNumber) -> bool {
        self.positions.contains(self.workload.position(task))
    }

    /// The suppliers that have, or have had, any of the inputs.
    pub(super) fn holders(&self) -> impl Iterator<Item = NodeId> {
        self.locations.holders()
    }

    /// The first waiting task of a group.
    pub(crate) fn first_of(&self, group: GroupId) -> Option<TaskNumber> {
        let first = self.positions.within(self.workload.positions_of(group)).next()?;
        Some(self.workload.task_at(first.start))
    }

    /// Makes tasks wait. This takes time in proportion to those tasks or to the job's other tasks,
    /// whichever are fewer.
    pub(super) fn add(&mut self, tasks: &RangeSet) {
        let total = self.workload.job.plan().tasks();
        let positions_of = |tasks: &RangeSet| -> RangeSet {
            tasks.ranges().flatten().map(|task| self.workload.position(task)).collect()
        };
        let added = if tasks.len() > total / 2 {
            let other_tasks = tasks.gaps(1..total + 1);
            positions_of(&other_tasks).gaps(0..total)
        } else {
            positions_of(tasks)
        };
        for range in added.ranges() {
            self.positions.insert_range(range);
        }
        if let Some(numbers) = &mut self.numbers {
            for range in tasks.ranges() {
                numbers.insert_range(range);
            }
        }
        self.exhausted_readers.clear();
        for group in 0..self.workload.groups.len() as GroupId {
            self.index_group(group);
        }
    }

    pub(super) fn set_waiting(&mut self, task: TaskNumber, is_waiting: bool) {
        set_range_membership(&mut self.positions, self.workload.position(task), is_waiting);
        if let Some(numbers) = &mut self.numbers {
            set_range_membership(numbers, task, is_waiting);
        }
        self.index_group(self.workload.group_of(task));
    }

    /// Notes that a node with `slots` has these inputs or is getting them. Gives those that are new to it.
    pub(super) fn add_inputs_at(&mut self, node: NodeId, slots: u32, inputs: &[InputId]) -> Vec<InputId> {
        let mut new_inputs = Vec::new();
        for &input in inputs {
            let added = self.locations.add(node, slots, input);
            if added != Added::AlreadyThere {
                new_inputs.push(input);
            }
            if added == Added::FirstCopy {
                self.index_readers_of(input);
            }
        }
        new_inputs
    }

    /// Notes that a node does not have these inputs after all.
    pub(super) fn remove_inputs_at(&mut self, node: NodeId, inputs: &[InputId]) {
        for &input in inputs {
            let was_last_copy = self.locations.remove(node, input);
            if was_last_copy {
                self.index_readers_of(input);
            }
        }
    }

    pub(super) fn forget_node(&mut self, node: NodeId) {
        for input in self.locations.remove_holder(node) {
            self.index_readers_of(input);
        }
    }

    fn has_waiting_in(&self, group: GroupId) -> bool {
        self.positions.within(self.workload.positions_of(group)).next().is_some()
    }

    fn is_distributed(&self, group: GroupId) -> bool {
        self.workload.inputs_of(group).iter().all(|&input| self.locations.is_at_a_supplier(input))
    }

    /// Puts a group among the distributed or the undistributed ones, or neither if none of its tasks waits.
    fn index_group(&mut self, group: GroupId) {
        let has_waiting = self.has_waiting_in(group);
        let is_distributed = self.is_distributed(group);
        set_membership(&mut self.distributed_groups, group, has_waiting && is_distributed);
        set_range_membership(&mut self.undistributed_groups, group.into(), has_waiting && !is_distributed);
    }

    fn index_readers_of(&mut self, input: InputId) {
        let workload = self.workload.clone();
        for &group in workload.readers_of(input) {
            self.index_group(group);
        }
    }

    pub(super) fn check_invariants(&self) -> Result<(), String> {
        self.locations.check_invariants()?;
        if let Some(numbers) = &self.numbers {
            ensure!(
                numbers.len() == self.len(),
                "{} tasks wait by number, but {} by group",
                numbers.len(),
                self.len()
            );
        }
        for group in 0..self.workload.groups.len() as GroupId {
            let has_waiting = self.has_waiting_in(group);
            let is_distributed = has_waiting && self.is_distributed(group);
            ensure!(
                self.distributed_groups.contains(&group) == is_distributed
                    && self.undistributed_groups.contains(group.into()) == (has_waiting && !is_distributed),
                "the index of group {group} disagrees with its waiting tasks, or with where its inputs are"
            );
        }
        Ok(())
    }
}

fn set_range_membership(set: &mut RangeSet, number: u64, is_member: bool) {
    if is_member {
        set.insert(number);
    } else {
        set.remove(number);
    }
}
