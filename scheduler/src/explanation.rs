//! The scheduler's own reasons for where a job or a task stands.

use std::sync::Arc;
use std::time::Duration;

use troc_model::internal::{Capability, Needs, Outcome, Version};
use troc_model::{JobId, NodeId, TaskNumber};

use crate::internal::{Assessment, QuotaLimit, UserLoad};

/// Why a job's tasks, or one task, are where they are.
#[derive(Debug, Default)]
pub struct Explanation {
    /// What holds the job back, whichever node is free.
    pub obstacles: Vec<Obstacle>,
    /// How the job's user stands against a quota or the other users, if that holds the job back.
    pub user_obstacle: Option<UserObstacle>,
    /// The status of every known node that has slots.
    pub nodes: Vec<(NodeId, SupplierStatus)>,
    /// The runs of the task, each with its supplier.
    pub runs: Vec<(NodeId, Activity)>,
    /// A node that could not stage or launch the task, or else some other task of the job, and why.
    pub fault: Option<(NodeId, Outcome)>,
    /// What the rules say of the job, on each node where rules apply.
    pub assessments: Vec<(NodeId, Assessment)>,
    /// How long the task had run at the checkpoint that its next run would start from.
    pub checkpoint: Option<Duration>,
    /// For each result that waits for room on the owner's disk, the bytes that it needs. No further task of
    /// the job starts while a result waits.
    pub results_awaiting_disk: Vec<u64>,
    /// What the tasks that these reasons are about take of a node.
    pub needs: Option<Needs>,
    /// What the task, or else the first task that waits for others, is waiting for.
    pub awaited: Option<Awaited>,
}

/// What a task of a pipeline waits for.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Awaited {
    /// The task that waits.
    pub task: TaskNumber,
    /// The makers of its inputs that have not succeeded.
    pub makers: Vec<TaskNumber>,
    /// The names of the steps that it comes after, and that have not succeeded in full.
    pub steps: Vec<String>,
    /// Whether it waits in vain, as something before it has failed or was canceled.
    pub is_skipped: bool,
}

/// What holds a job back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Obstacle {
    /// The owner has restarted, and is asking suppliers which runs they have.
    Reconciling,
    /// As many tasks run as the job allows.
    MaxRunning(u64),
    /// Results must come from this many sites, and fewer can run the job.
    TooFewSites(u32),
    /// The owner is sending this many inputs, and the next must wait.
    Admission(u32),
    /// Another job of the same user has a higher priority.
    Behind(JobId),
}

/// What holds a user's jobs back.
#[derive(Clone, Debug, PartialEq)]
pub enum UserObstacle {
    /// Another task would take the user past this limit.
    Quota(QuotaLimit),
    /// The user's jobs at other owners have reached this limit, and the user runs nothing through this owner.
    QuotaUsedElsewhere(QuotaLimit),
    /// A single task needs more than this limit.
    TaskBeyondQuota(QuotaLimit),
    /// Another user's tasks wait with a higher priority, and so go first.
    Priority {
        /// That user.
        user: String,
        /// That priority.
        priority: i32,
    },
    /// Other users have their shares of the slots.
    Shares {
        /// What the job's user has.
        own: UserLoad,
        /// The other users who hold slots, each with a load. The one with the most slots is first.
        others: Vec<(String, UserLoad)>,
        /// If another user has a higher priority, how many times this user's share that user may get.
        priority_factor: Option<f64>,
    },
}

/// Whether one node works on a job, and if not, why.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum SupplierStatus {
    /// The node has runs of the job.
    Working,
    /// The node has a free slot, but the tasks wait for their inputs or for a node that holds them.
    Free,
    /// The node's slots run other jobs of this owner.
    BusyWithOwn,
    /// The node's slots run other owners' tasks.
    BusyWithOthers,
    /// The job's site has reached this limit of its quota at the node.
    SiteQuota(QuotaLimit),
    /// The node has not answered lately.
    Silent,
    /// The node could not stage or launch a task.
    FailedToStart,
    /// The node, or another of its site, already has a run or a result of the task.
    AlreadyRanTask,
    /// The job may run only in the owner's site.
    OtherSite,
    /// The job may run only in a grid that the node is not in.
    OtherGrid,
    /// The node shares only public grids with the owner, and the job names no grid.
    Stranger,
    /// The node will not run the job's tasks, for this reason.
    Declines(Arc<str>),
    /// Rules keep the job's tasks from the node, for this reason.
    BarredByRules(Arc<str>),
    /// The node has yet to say what the rules make of the job.
    Assessing,
    /// The node takes no tasks until its user lets it again.
    Drained,
    /// Better nodes are enough for the job's deadline.
    NotNeeded,
    /// The node takes no guests, or none of the owner's site.
    Refuses,
    /// The node's version of troc lacks a capability that the job, or a hard rule of its site, requires.
    TooOld(Version, Capability),
    /// The node's disk is full.
    DiskFull,
    /// The node has only this many slots, and a task needs more.
    FewSlots(u32),
    /// The node has only this many bytes of memory, and a task needs more.
    LittleMemory(u64),
    /// The node has only this many bytes of disk, and a task needs more.
    LittleDisk(u64),
    /// The node has too few units of a counted resource for this owner's site.
    FewResources {
        /// The resource's name.
        name: Arc<str>,
        /// How many units the node could give.
        has: u32,
        /// How many a task needs.
        needed: u32,
    },
    /// The counted resources that a task needs are in use.
    ResourcesInUse,
}

/// What a run is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Activity {
    /// The run's inputs are on their way to its supplier.
    Staging,
    /// The run waits in its supplier's queue for a slot.
    Queued,
    /// The task is running, and has run for this long.
    Running(Duration),
    /// The task is paused, and has run for this long.
    Paused(Duration),
    /// The run is being handed back, with its checkpoint.
    Leaving,
    /// The run's result is on its way to the owner.
    Returning,
}
