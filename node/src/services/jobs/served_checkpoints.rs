//! The checkpoints of one job that the tasks' next runs may fetch.

use std::collections::HashMap;

use troc_cache::Hold;
use troc_model::{Checkpoint, NodeId, TaskNumber};
use troc_scheduler::internal::{BacklogId, RunId};
use troc_transfer::internal::{Readers, SharedBlobs, share_sets};
use troc_transfer::{DataManager, Share};

use crate::services::share_ids;

/// A task's last two checkpoints are served, because a run may still be fetching the older one.
const SERVED_PER_TASK: usize = 2;

/// Each task's checkpoints, the oldest first.
#[derive(Default)]
pub(super) struct ServedCheckpoints(HashMap<TaskNumber, Vec<ServedCheckpoint>>);

struct ServedCheckpoint {
    checkpoint: Checkpoint,
    hold: Hold,
    /// There is a share for each backlog from which the task has been sent with this checkpoint.
    shares: HashMap<BacklogId, Share>,
}

impl ServedCheckpoints {
    /// `hold` has the checkpoint's blobs.
    pub(super) fn push(&mut self, task: TaskNumber, checkpoint: Checkpoint, hold: Hold) {
        self.0.entry(task).or_default().push(ServedCheckpoint { checkpoint, hold, shares: HashMap::new() });
    }

    /// Adds newer checkpoints, and stops serving those that they displace.
    pub(super) fn add(&mut self, newer: Self) {
        for (task, checkpoints) in newer.0 {
            let served = self.0.entry(task).or_default();
            // A share's id follows from the amount of work, and no two shares may have the same id.
            served.retain(|old| checkpoints.iter().all(|new| new.checkpoint.work != old.checkpoint.work));
            served.extend(checkpoints);
            served.drain(..served.len().saturating_sub(SERVED_PER_TASK));
        }
    }

    /// Adds the checkpoints of those tasks that have none here.
    pub(super) fn add_for_other_tasks(&mut self, other: Self) {
        for (task, checkpoints) in other.0 {
            self.0.entry(task).or_insert(checkpoints);
        }
    }

    pub(super) fn remove(&mut self, task: TaskNumber) {
        self.0.remove(&task);
    }

    /// The share from which a run fetches both its checkpoint and its `inputs`.
    pub(super) fn share_for(
        &mut self,
        run: RunId,
        checkpoint: &Checkpoint,
        inputs: &SharedBlobs,
        transfers: &DataManager,
    ) -> Option<&Share> {
        let ServedCheckpoint { hold, shares, .. } =
            self.0.get_mut(&run.task)?.iter_mut().find(|served| served.checkpoint.work == checkpoint.work)?;
        Some(shares.entry(run.job).or_insert_with(|| {
            let own_blobs = HashMap::from_iter(hold.blobs().iter().map(|&blob| (blob, 1)));
            let id = share_ids::of_resumption(run.job, run.task, checkpoint);
            share_sets(transfers, id, vec![own_blobs.into(), inputs.clone()], Readers::Admitted)
        }))
    }

    pub(super) fn revoke_access(&self, backlog: BacklogId, node: NodeId) {
        for share in self.0.values().flatten().filter_map(|served| served.shares.get(&backlog)) {
            share.set_reader(node, false);
        }
    }
}
