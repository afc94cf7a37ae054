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
    /// A node that could not stage or launch the task, or else some other task of the job, and why.
    pub fault: Option<(NodeId, Outcome)>,
    /// What the rules say of the job, on each node where there are any.
    pub assessments: Vec<(NodeId, Assessment)>,
    /// How long the task had run at the checkpoint that its next run would start from.
    pub checkpoint: Option<Duration>,
}

impl From<internal::Explanation> for Explanation {
    fn from(explanation: internal::Explanation) -> Self {
        let internal::Explanation { obstacles, nodes, runs, fault, assessments, checkpoint, .. } =
            explanation;
        let nodes = nodes.into_iter().map(|(node, status)| (node, status.into())).collect();
        let fault = fault.map(|(node, outcome)| (node, outcome.into()));
        Self { obstacles, nodes, runs, fault, assessments, checkpoint }
    }
}

/// Whether one node works on a job, and if not, why.
#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Standing {
    /// The node has runs of the job.
    Working,
    /// The node has a free slot, but the tasks wait for their inputs or for a node that holds them.
    Free,
    /// The node's slots run other jobs of this owner.
    BusyWithOwn,
    /// The node's slots run other owners' tasks.
    BusyWithOthers,
    /// The node has not answered lately.
    Silent,
    /// The node could not stage or launch a task.
    Avoided,
    /// The node, or another of its site, already has a run or a result of the task.
    HasVoted,
    /// The job may run only in the owner's site.
    OtherSite,
    /// The job may run only in a grid that the node is not in.
    OtherGrid,
    /// The node shares only public grids with the owner, and the job names no grid.
    Stranger,
    /// The node will not run the job's tasks, or is too old to, for this reason.
    Declines(Arc<str>),
    /// Rules keep the job's tasks from the node, for this reason.
    Objects(Arc<str>),
    /// The node has yet to say what the rules make of the job.
    Assessing,
    /// The node is drained, and takes no tasks until its user resumes it.
    Drained,
    /// Better nodes are enough for the job's deadline.
    NotNeeded,
    /// The node takes no guests, or none of the owner's site.
    Refuses,
    /// The node's disk is full.
    DiskFull,
    /// The node has only this many slots, and a task needs more.
    FewSlots(u32),
    /// The node has only this many bytes of memory, and a task needs more.
    LittleMemory(u64),
    /// The node has only this many bytes of disk, and a task needs more.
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
            SupplierStatus::FailedToStart => Self::Avoided,
            SupplierStatus::AlreadyRanTask => Self::HasVoted,
            SupplierStatus::OtherSite => Self::OtherSite,
            SupplierStatus::OtherGrid => Self::OtherGrid,
            SupplierStatus::Stranger => Self::Stranger,
            SupplierStatus::Declines(reason) => Self::Declines(reason),
            SupplierStatus::BarredByRules(reason) => Self::Objects(reason),
            SupplierStatus::Assessing => Self::Assessing,
            SupplierStatus::Drained => Self::Drained,
            SupplierStatus::NotNeeded => Self::NotNeeded,
            SupplierStatus::Refuses => Self::Refuses,
            SupplierStatus::DiskFull => Self::DiskFull,
            SupplierStatus::FewSlots(slots) => Self::FewSlots(slots),
            SupplierStatus::LittleMemory(bytes) => Self::LittleMemory(bytes),
            SupplierStatus::LittleDisk(bytes) => Self::LittleDisk(bytes),
            SupplierStatus::FewResources { name, .. } => {
                Self::Declines(format!("it has too few {name}").into())
            }
            SupplierStatus::ResourcesInUse | SupplierStatus::SiteQuota(_) => Self::BusyWithOthers,
            SupplierStatus::TooOld(version, lacking) => {
                Self::Declines(format!("its troc {version} does not understand {lacking}").into())
            }
        }
    }
}
