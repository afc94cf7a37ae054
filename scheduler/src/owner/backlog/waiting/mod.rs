//! The waiting tasks that any node may run, indexed by where their large inputs are.
//!
//! The *origin* of a job's inputs is its owner, which has them all.

mod catalogue;
mod choice;
mod homes;
mod locations;

use std::collections::{BTreeMap, BTreeSet};

use troc_model::{NodeId, RangeSet, TaskNumber};

pub(crate) use self::catalogue::Catalogue;
pub(crate) use self::choice::{ChoiceTerms, Sources};
pub(crate) use self::homes::{Home, Homes};
use self::locations::{Added, InputLocations};
use crate::internal::Batch;
use crate::owner::ensure::ensure;
use crate::owner::sets::set_membership;
use crate::workload::{GroupId, InputId};

pub(crate) struct WaitingTasks {
    catalogue: Catalogue,
    homes: Homes,
    /// The positions of the tasks, apart from those that have homes.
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
    pub(super) fn new(groups_tasks: bool) -> Self {
        Self {
            numbers: (!groups_tasks).then(RangeSet::default),
            catalogue: Catalogue::default(),
            homes: Homes::default(),
            positions: RangeSet::default(),
            distributed_groups: BTreeSet::new(),
            undistributed_groups: RangeSet::default(),
            locations: InputLocations::default(),
            exhausted_readers: BTreeMap::new(),
        }
    }

    pub(crate) fn len(&self) -> u64 {
        self.positions.len() + self.homes.waiting_count()
    }

    pub(crate) fn catalogue(&self) -> &Catalogue {
        &self.catalogue
    }

    pub(crate) fn homes(&self) -> &Homes {
        &self.homes
    }

    pub(crate) fn contains(&self, task: TaskNumber) -> bool {
        self.homes.is_waiting(task)
            || self.catalogue.position(task).is_some_and(|position| self.positions.contains(position))
    }

    /// The suppliers that have, or have had, any of the inputs.
    pub(super) fn holders(&self) -> impl Iterator<Item = NodeId> {
        self.locations.holders()
    }

    /// The first waiting task of a group.
    pub(crate) fn first_of(&self, group: GroupId) -> Option<TaskNumber> {
        let first = self.positions.within(self.catalogue.positions_of(group)).next()?;
        Some(self.catalogue.task_at(first.start))
    }

    /// Makes tasks of a batch wait.
    pub(super) fn add(&mut self, batch: &Batch, tasks: &RangeSet) {
        self.catalogue.add(batch);
        let added = self.catalogue.positions_of_tasks(tasks);
        self.positions.insert_all(&added);
        if let Some(numbers) = &mut self.numbers {
            numbers.insert_all(tasks);
        }
        for group in self.groups_at(&added).iter().map(|group| group as GroupId) {
            for input in self.catalogue.inputs_of(group) {
                self.exhausted_readers.remove(input);
            }
            self.index_group(group);
        }
    }

    /// Makes one task wait for its home.
    pub(super) fn add_at_home(&mut self, batch: &Batch, task: TaskNumber, home: Home) {
        self.catalogue.add(batch);
        self.homes.insert(task, home);
        self.homes.set_waiting(task, true);
    }

    /// Forgets tasks, whether or not they wait.
    pub(super) fn remove(&mut self, tasks: &RangeSet) {
        let with_homes: Vec<TaskNumber> =
            tasks.ranges().flat_map(|range| self.homes.tasks_within(range)).collect();
        with_homes.into_iter().for_each(|task| self.homes.remove(task));
        let removed = self.catalogue.positions_of_tasks(tasks).intersection(&self.positions);
        self.positions.remove_all(&removed);
        if let Some(numbers) = &mut self.numbers {
            numbers.remove_all(tasks);
        }
        for group in self.groups_at(&removed).iter() {
            self.index_group(group as GroupId);
        }
    }

    /// Forgets where the temporaries of a finished task were.
    pub(super) fn forget_home(&mut self, task: TaskNumber) {
        self.homes.remove(task);
    }

    fn groups_at(&self, positions: &RangeSet) -> RangeSet {
        let group_at = |position| u64::from(self.catalogue.group_at(position));
        RangeSet::of_ranges(
            positions.ranges().map(|range| group_at(range.start)..group_at(range.end - 1) + 1),
        )
    }

    pub(super) fn set_waiting(&mut self, task: TaskNumber, is_waiting: bool) {
        if self.homes.set_waiting(task, is_waiting) {
            return;
        }
        let Some(position) = self.catalogue.position(task) else { return };
        set_range_membership(&mut self.positions, position, is_waiting);
        if let Some(numbers) = &mut self.numbers {
            set_range_membership(numbers, task, is_waiting);
        }
        self.index_group(self.catalogue.group_at(position));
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
        self.positions.within(self.catalogue.positions_of(group)).next().is_some()
    }

    fn is_distributed(&self, group: GroupId) -> bool {
        self.catalogue.inputs_of(group).iter().all(|&input| self.locations.is_at_a_supplier(input))
    }

    /// Puts a group among the distributed or the undistributed ones, or neither if none of its tasks waits.
    fn index_group(&mut self, group: GroupId) {
        let has_waiting = self.has_waiting_in(group);
        let is_distributed = self.is_distributed(group);
        set_membership(&mut self.distributed_groups, group, has_waiting && is_distributed);
        set_range_membership(&mut self.undistributed_groups, group.into(), has_waiting && !is_distributed);
    }

    fn index_readers_of(&mut self, input: InputId) {
        for group in self.catalogue.readers_of(input).to_vec() {
            self.index_group(group);
        }
    }

    pub(super) fn check_invariants(&self) -> Result<(), String> {
        self.locations.check_invariants()?;
        if let Some(numbers) = &self.numbers {
            ensure!(
                numbers.len() == self.positions.len(),
                "{} tasks wait by number, but {} by group",
                numbers.len(),
                self.positions.len()
            );
        }
        for group in 0..self.catalogue.group_count() {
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
