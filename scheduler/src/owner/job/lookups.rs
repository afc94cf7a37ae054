//! The tasks for which the node has been asked to look in its journal, and what it has found.

use std::collections::BTreeMap;

use troc_model::{RangeSet, TaskNumber};

use crate::internal::Provision;

enum Stage {
    Asked {
        ticket: u64,
    },
    /// The task is in a backlog.
    Answered(Provision),
}

#[derive(Default)]
pub(super) struct Lookups {
    /// For each task, the first task of its batch, and how far its lookup has come.
    by_task: BTreeMap<TaskNumber, (TaskNumber, Stage)>,
    count_by_batch: BTreeMap<TaskNumber, u64>,
    asked: RangeSet,
    last_ticket: u64,
}

impl Lookups {
    /// The tasks that have no answer yet.
    pub(super) fn asked(&self) -> &RangeSet {
        &self.asked
    }

    /// How many unfinished tasks of the batch that starts at `first` have been asked about.
    pub(super) fn count_of_batch(&self, first: TaskNumber) -> u64 {
        self.count_by_batch.get(&first).copied().unwrap_or(0)
    }

    pub(super) fn provision_of(&self, task: TaskNumber) -> Option<&Provision> {
        match self.by_task.get(&task)? {
            (_, Stage::Answered(provision)) => Some(provision),
            (_, Stage::Asked { .. }) => None,
        }
    }

    /// Notes a question about tasks of the batch that starts at `first`, and gives its ticket.
    pub(super) fn ask(&mut self, first: TaskNumber, tasks: &RangeSet) -> u64 {
        self.last_ticket += 1;
        self.by_task
            .extend(tasks.iter().map(|task| (task, (first, Stage::Asked { ticket: self.last_ticket }))));
        *self.count_by_batch.entry(first).or_default() += tasks.len();
        self.asked.insert_all(tasks);
        self.last_ticket
    }

    pub(super) fn is_awaited(&self, task: TaskNumber, ticket: u64) -> bool {
        matches!(self.by_task.get(&task), Some((_, Stage::Asked { ticket: own })) if *own == ticket)
    }

    pub(super) fn on_answered(&mut self, task: TaskNumber, provision: Provision) {
        self.asked.remove(task);
        self.by_task.entry(task).and_modify(|(_, stage)| *stage = Stage::Answered(provision));
    }

    pub(super) fn forget(&mut self, tasks: &RangeSet) {
        self.asked.remove_all(tasks);
        for range in tasks.ranges() {
            for (_, (first, _)) in self.by_task.extract_if(range, |_, _| true) {
                let count = self.count_by_batch.entry(first).or_default();
                *count -= 1;
                if *count == 0 {
                    self.count_by_batch.remove(&first);
                }
            }
        }
    }
}
