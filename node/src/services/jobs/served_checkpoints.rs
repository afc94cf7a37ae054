//! The checkpoints of one job that the tasks' next runs may fetch.

use std::collections::HashMap;

use troc_cache::Hold;
use troc_model::{NodeId, TaskNumber};
use troc_transfer::{Share, ShareId};

/// A task's last two checkpoints are served, because a run may still be fetching the older one.
const SERVED_PER_TASK: usize = 2;

/// Each task's checkpoints, the oldest first.
#[derive(Default)]
pub(super) struct ServedCheckpoints(HashMap<TaskNumber, Vec<ServedCheckpoint>>);

pub(super) struct ServedCheckpoint {
    pub(super) share_id: ShareId,
    pub(super) share: Share,
    pub(super) _hold: Hold,
}

impl ServedCheckpoints {
    pub(super) fn push(&mut self, task: TaskNumber, checkpoint: ServedCheckpoint) {
        self.0.entry(task).or_default().push(checkpoint);
    }

    /// Adds newer checkpoints, and stops serving those that they displace.
    pub(super) fn add(&mut self, newer: Self) {
        for (task, checkpoints) in newer.0 {
            let served = self.0.entry(task).or_default();
            served.extend(checkpoints);
            served.drain(..served.len().saturating_sub(SERVED_PER_TASK));
        }
    }

    pub(super) fn remove(&mut self, task: TaskNumber) {
        self.0.remove(&task);
    }

    pub(super) fn grant_access(&self, task: TaskNumber, share_id: ShareId, node: NodeId) {
        let mut of_task = self.0.get(&task).into_iter().flatten();
        if let Some(checkpoint) = of_task.find(|checkpoint| checkpoint.share_id == share_id) {
            checkpoint.share.set_reader(node, true);
        }
    }

    pub(super) fn revoke_access(&self, node: NodeId) {
        for checkpoint in self.0.values().flatten() {
            checkpoint.share.set_reader(node, false);
        }
    }
}
