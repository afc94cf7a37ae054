//! The scheduler's own reasons for where a job or a task stands.

use std::sync::Arc;
use std::time::Duration;

use troc_model::internal::{Capability, Outcome, Version};
use troc_model::{JobId, NodeId};

use crate::internal::Assessment;

/// Why a job's tasks, or one task, are where they are.
#[derive(Debug, Default)]
pub struct Explanation {
    /// What holds the job back, whichever node is free.
    pub obstacles: Vec<Obstacle>,
    /// Every known node with slots.
    pub nodes: Vec<(NodeId, SupplierStatus)>,
    /// The task's runs.
    pub runs: Vec<(NodeId, Activity)>,
    /// The last time that a node could not stage or launch the task, or any of the job's.
    pub fault: Option<(NodeId, Outcome)>,
    /// What the rules say of the job, on each node where there are any.
    pub assessments: Vec<(NodeId, Assessment)>,
    /// How long the task had run at the checkpoint that its next run would start from.
    pub checkpoint: Option<Duration>,
}

/// What holds a job back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The owner has restarted, and is asking suppliers what they have.
    Reconciling,
    /// As many tasks run as the job allows.
    MaxRunning(u64),
    /// Results must come from more sites than can run the job.
    TooFewSites(u32),
    /// The owner is sending as many inputs as it may at once.
    Admission(u32),
    /// Another job of this owner has a higher priority.
    Behind(JobId),
}

/// What one node is to a job.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SupplierStatus {
    /// It has runs of the job.
    Working,
    /// It has a free slot, but the tasks wait for their inputs or for a node that holds them.
    Free,
    /// Its slots run other jobs of this owner.
    BusyWithOwn,
    /// Its slots run other owners' tasks.
    BusyWithOthers,
    /// It has not answered lately.
    Silent,
    /// It could not stage or launch a task.
    Avoided,
    /// Its site has had its say on the task.
    HasVoted,
    /// The job is kept to this site.
    OtherSite,
    /// The job is kept to another grid.
    OtherGrid,
    /// It shares only public grids with the owner, and the job names none.
    Stranger,
    /// It will not run the job's tasks, for this reason.
    Declines(Arc<str>),
    /// Rules keep the job's tasks from it, for this reason.
    Objects(Arc<str>),
    /// It has yet to say what the rules make of the job.
    Assessing,
    /// It takes no tasks until it is told to again.
    Drained,
    /// Better nodes are enough for the job's deadline.
    NotNeeded,
    /// It takes no guests, or none of this site.
    Refuses,
    /// Its version of troc lacks a capability that the job, or a hard rule of its site, requires.
    TooOld(Version, Capability),
    /// Its disk is full.
    DiskFull,
    /// It has only so many slots.
    FewSlots(u32),
    /// It has only so many bytes of memory.
    LittleMemory(u64),
    /// It has only so many bytes of disk.
    LittleDisk(u64),
}

/// What a run is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// Its inputs are on their way.
    Staging,
    /// It waits for the task before it.
    Queued,
    /// It has run for so long.
    Running(Duration),
    /// It has been paused after so long.
    Paused(Duration),
    /// It is being handed back, with its checkpoint.
    Leaving,
    /// Its result is on its way.
    Returning,
}
