//! The facts of a backlog that never change.

use std::sync::Arc;

use troc_model::internal::{Capabilities, Instant, Request, Resources};
use troc_model::{GridId, JobId};

use crate::internal::BacklogId;

pub(crate) struct Terms {
    pub(crate) id: BacklogId,
    pub(crate) job: JobId,
    pub(crate) user: String,
    /// The index of the tasks' step, if their job is a pipeline.
    pub(crate) step: Option<usize>,
    /// Of one job's backlogs, the deepest is served first. That uses up temporaries before more are made.
    pub(crate) depth: usize,
    /// The tasks as suppliers' rules see them.
    pub(crate) request: Arc<Request>,
    /// The GPUs and other counted resources that each task needs.
    pub(crate) resources: Resources,
    /// What a node must understand to run the tasks.
    pub(crate) required: Capabilities,
    /// How many sites must agree on a result.
    pub(crate) quorum: u32,
    pub(crate) retries: u32,
    pub(crate) site_only: bool,
    /// The grids that the tasks are kept to. With none, they may go to every private grid.
    pub(crate) grids: Vec<GridId>,
    pub(crate) has_soft_rules: bool,
    /// A backlog that was opened later has a higher number.
    pub(crate) sequence: u64,
    pub(crate) opened_at: Instant,
    pub(crate) deadline: Option<Instant>,
}

impl Terms {
    /// Whether more than one site must agree on each result.
    pub(crate) fn is_verified(&self) -> bool {
        self.quorum > 1
    }

    pub(crate) fn has_rules(&self) -> bool {
        !self.request.require.is_empty() || !self.request.avoid.is_empty()
    }
}
