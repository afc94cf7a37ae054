//! The tasks that read large temporaries. Each waits for the node that has most of those, which is its *home*.

use std::collections::{BTreeMap, BTreeSet};

use troc_model::internal::Instant;
use troc_model::{NodeId, TaskNumber};

/// Where a task's temporaries are.
pub(crate) struct Home {
    pub(crate) node: NodeId,
    /// When the task's last input was made.
    pub(crate) since: Instant,
    bytes_by_node: BTreeMap<NodeId, u64>,
}

impl Home {
    /// Temporaries that are smaller than this cost less to move than to wait for.
    const LEAST_BYTES: u64 = 64 << 10;

    /// Gives `None` if no node has enough of the temporaries to be worth waiting for.
    pub(crate) fn new(bytes_by_node: BTreeMap<NodeId, u64>, now: Instant) -> Option<Self> {
        let (&node, &bytes) = bytes_by_node.iter().max_by_key(|(_, bytes)| **bytes)?;
        (bytes >= Self::LEAST_BYTES).then_some(Self { node, since: now, bytes_by_node })
    }

    /// How many bytes a node would have to fetch.
    pub(crate) fn missing_at(&self, node: NodeId) -> u64 {
        let elsewhere = self.bytes_by_node.iter().filter(|(other, _)| **other != node);
        elsewhere.fold(0, |sum, (_, &bytes)| sum.saturating_add(bytes))
    }
}

#[derive(Default)]
pub(crate) struct Homes {
    by_task: BTreeMap<TaskNumber, Home>,
    /// Those of the tasks that wait, by their homes. No set is empty.
    waiting: BTreeMap<NodeId, BTreeSet<TaskNumber>>,
    waiting_count: u64,
}

impl Homes {
    pub(crate) fn of(&self, task: TaskNumber) -> Option<&Home> {
        self.by_task.get(&task)
    }

    /// Each node that is the home of waiting tasks, with those tasks.
    pub(crate) fn waiting(&self) -> &BTreeMap<NodeId, BTreeSet<TaskNumber>> {
        &self.waiting
    }

    pub(crate) fn first_waiting_at(&self, node: NodeId) -> Option<TaskNumber> {
        self.waiting.get(&node)?.first().copied()
    }

    pub(super) fn waiting_count(&self) -> u64 {
        self.waiting_count
    }

    pub(super) fn is_waiting(&self, task: TaskNumber) -> bool {
        self.of(task).and_then(|home| self.waiting.get(&home.node)).is_some_and(|tasks| tasks.contains(&task))
    }

    pub(super) fn tasks_within(
        &self,
        tasks: std::ops::Range<TaskNumber>,
    ) -> impl Iterator<Item = TaskNumber> {
        self.by_task.range(tasks).map(|(&task, _)| task)
    }

    pub(super) fn insert(&mut self, task: TaskNumber, home: Home) {
        self.by_task.insert(task, home);
    }

    pub(super) fn remove(&mut self, task: TaskNumber) {
        self.set_waiting(task, false);
        self.by_task.remove(&task);
    }

    /// Says whether the task has a home.
    pub(super) fn set_waiting(&mut self, task: TaskNumber, is_waiting: bool) -> bool {
        let Some(home) = self.by_task.get(&task) else { return false };
        let tasks = self.waiting.entry(home.node).or_default();
        if is_waiting {
            self.waiting_count += u64::from(tasks.insert(task));
        } else {
            self.waiting_count -= u64::from(tasks.remove(&task));
        }
        if tasks.is_empty() {
            self.waiting.remove(&home.node);
        }
        true
    }
}
