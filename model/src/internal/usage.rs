//! What a run really takes of its node, whatever its job has declared.

use serde::{Deserialize, Serialize};

/// A run's use of memory and disk, as last measured.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct RunUsage {
    /// The memory of the task's processes. It is measured only for a task that has a memory limit.
    pub memory_bytes: u64,
    /// The disk that the run's folder, logs and result take. Inputs that lie only in the cache do not count.
    pub disk_bytes: u64,
    /// Whether the disk has room for the run.
    pub disk: DiskState,
}

/// Whether the disk has room for a run.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub enum DiskState {
    /// The run can write, or does not try to.
    #[default]
    Enough,
    /// The task has reached the node's reserve of free space. Its processes stand still until there is room.
    Waiting,
    /// The run cannot go on, as a write has failed or may have failed. It needs more than its `disk_bytes`.
    RanOut,
}

/// What a node's runs take of its disk.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct DiskOfRuns {
    /// What the runs have written, which comes back when they are gone.
    pub written_bytes: u64,
    /// What the runs have reserved, and not yet written.
    pub promised_bytes: u64,
}

/// What a whole run used. It is sent as it is, so its fields can never change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Usage {
    /// The most memory that the task's processes took at once.
    pub peak_memory_bytes: u64,
    /// The processor time of all the task's processes.
    pub cpu_ms: u64,
    /// How long it took to fetch the inputs and the software, and to make the task's folder.
    pub staging_ms: u64,
}
