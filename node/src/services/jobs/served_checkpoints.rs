//! The checkpoints of one job that the tasks' next runs may fetch.

use std::collections::HashMap;

use troc_cache::Hold;
use troc_model::{NodeId, TaskNumber};
use troc_transfer::{Share, ShareId};

/// A task's last two checkpoints are served, because a run may still be fetching the older one.
const SERVED_PER_TASK: usize = 2;

/// Each task's checkpoints, the oldest first. Dropping a checkpoint may delete files, and so may block.
#[derive(Default)]
pub(super) struct ServedCheckpoints(HashMap<TaskNumber, Vec<ServedCheckpoint>>);

pub(super) struct ServedCheckpoint {
    pub(super) share_id: ShareId,
    pub(super) share: Share,
    pub(super) hold: Hold,
}

impl ServedCheckpoints {
    pub(super) fn push(&mut self, task: TaskNumber, checkpoint: ServedCheckpoint) {
        self.0.entry(task).or_default().push(checkpoint);
    }

    /// Adds newer checkpoints, and gives the old checkpoints that they displace.
    pub(super) fn add(&mut self, newer: Self) -> Self {
        let mut displaced = Self::default();
        for (task, checkpoints) in newer.0 {
            let served = self.0.entry(task).or_default();
            served.extend(checkpoints);
            for checkpoint in served.drain(..served.len().saturating_sub(SERVED_PER_TASK)) {
                displaced.push(task, checkpoint);
            }
        }
        displaced
    }

    pub(super) fn remove(&mut self, task: TaskNumber) -> Self {
        Self(self.0.remove_entry(&task).into_iter().collect())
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

    /// Stops serving at once, and leaves the deleting of files to another thread. The shares are dropped on
    /// this thread, because dropping one later could end a newer share that has the same id.
    pub(super) fn drop_in_background(self) {
        let holds: Vec<Hold> = self.0.into_values().flatten().map(|checkpoint| checkpoint.hold).collect();
        if !holds.is_empty() {
            tokio::task::spawn_blocking(|| drop(holds));
        }
    }
}
