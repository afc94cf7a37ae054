//! The explanations of the released scheduler.

use std::sync::Arc;
use std::time::Duration;

use troc_model::{NodeId, Outcome};

use crate::internal::{self, Activity, Assessment, Obstacle, SupplierStatus};

/// Why a job's tasks, or one task, are where they are.
#[derive(Debug, Default)]
#[non_exhaustive]
pub struct Explanation {
    /// What holds the job back, whichever node is free.
    pub obstacles: Vec<Obstacle>,
    /// Every known node with slots.
    pub nodes: Vec<(NodeId, Standing)>,
    /// The task's runs.
    pub runs: Vec<(NodeId, Activity)>,
    /// The last time that a node could not stage or launch the task, or any of the job's.
    pub fault: Option<(NodeId, Outcome)>,
    /// What the rules say of the job, on each node where there are any.
    pub assessments: Vec<(NodeId, Assessment)>,
    /// How long the task had run at the checkpoint that its next run would start from.
    pub checkpoint: Option<Duration>,
}

impl From<internal::Explanation> for Explanation {
    fn from(explanation: internal::Explanation) -> Self {
        let internal::Explanation { obstacles, nodes, runs, fault, assessments, checkpoint } = explanation;
        let nodes = nodes.into_iter().map(|(node, status)| (node, status.into())).collect();
        let fault = fault.map(|(node, outcome)| (node, outcome.into()));
        Self { obstacles, nodes, runs, fault, assessments, checkpoint }
    }
}

/// What one node is to a job.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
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
    /// Its disk is full.
    DiskFull,
    /// It has only so many slots.
    FewSlots(u32),
    /// It has only so many bytes of memory.
    LittleMemory(u64),
    /// It has only so many bytes of disk.
    LittleDisk(u64),
}

impl From<SupplierStatus> for Standing {
    fn from(status: SupplierStatus) -> Self {
        match status {
            SupplierStatus::Working => Self::Working,
            SupplierStatus::Free => Self::Free,
            SupplierStatus::BusyWithOwn => Self::BusyWithOwn,
            SupplierStatus::BusyWithOthers => Self::BusyWithOthers,
            SupplierStatus::Silent => Self::Silent,
            SupplierStatus::Avoided => Self::Avoided,
            SupplierStatus::HasVoted => Self::HasVoted,
            SupplierStatus::OtherSite => Self::OtherSite,
            SupplierStatus::OtherGrid => Self::OtherGrid,
            SupplierStatus::Stranger => Self::Stranger,
            SupplierStatus::Declines(reason) => Self::Declines(reason),
            SupplierStatus::Objects(reason) => Self::Objects(reason),
            SupplierStatus::Assessing => Self::Assessing,
            SupplierStatus::Drained => Self::Drained,
            SupplierStatus::NotNeeded => Self::NotNeeded,
            SupplierStatus::Refuses => Self::Refuses,
            SupplierStatus::DiskFull => Self::DiskFull,
            SupplierStatus::FewSlots(slots) => Self::FewSlots(slots),
            SupplierStatus::LittleMemory(bytes) => Self::LittleMemory(bytes),
            SupplierStatus::LittleDisk(bytes) => Self::LittleDisk(bytes),
            SupplierStatus::TooOld(version, lacking) => {
                Self::Declines(format!("its troc {version} does not understand {lacking}").into())
            }
        }
    }
}
