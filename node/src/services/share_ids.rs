//! The ids of the shares through which owners and suppliers fetch blobs from each other.
//!
//! Both ends work an id out for themselves, so nodes of every version must agree on these.

use troc_model::{Checkpoint, Digest, Input, JobId, NodeId, TaskNumber};
use troc_scheduler::internal::RunId;
use troc_transfer::ShareId;

/// The share from which a supplier fetches a job's inputs.
pub(super) fn of_inputs(job: JobId) -> ShareId {
    ShareId::of(&job)
}

/// The share from which a supplier fetches the checkpoint that a run starts from, and the run's inputs.
pub(super) fn of_resumption(job: JobId, task: TaskNumber, checkpoint: &Checkpoint) -> ShareId {
    ShareId::of(&(job, task, checkpoint.work))
}

/// The share from which an owner fetches a checkpoint that a run has saved.
pub(super) fn of_saved_checkpoint(owner: NodeId, run: RunId, state: &Input) -> ShareId {
    ShareId::of(&(owner, run, state.content()))
}

/// The share from which an owner fetches a run's result.
pub(super) fn of_result(owner: NodeId, run: RunId) -> ShareId {
    ShareId::of(&(owner, run))
}

/// The share from which a task's supplier fetches the temporaries that have this key.
pub(super) fn of_temporaries(key: Digest) -> ShareId {
    ShareId::of(&("temporaries", key))
}
