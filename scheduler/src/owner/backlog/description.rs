//! The facts of an open job that never change.

use std::sync::Arc;

use troc_model::JobId;
use troc_model::internal::{Capabilities, Instant, Request};

use crate::internal::{Opening, Workload};

pub(crate) struct JobDescription {
    pub(crate) id: JobId,
    pub(crate) workload: Arc<Workload>,
    /// The job as suppliers' rules see it.
    pub(crate) request: Arc<Request>,
    /// What a node must understand to run the job's tasks.
    pub(crate) required: Capabilities,
    /// How many sites must agree on a result.
    pub(crate) quorum: u32,
    pub(crate) has_soft_rules: bool,
    /// A job that was opened later has a higher number.
    pub(crate) sequence: u64,
    pub(crate) opened_at: Instant,
    pub(crate) deadline: Option<Instant>,
}

impl JobDescription {
    pub(crate) fn new(opening: &Opening, sequence: u64, now: Instant) -> Self {
        let plan = opening.workload.job.plan();
        let request = Request::of(plan, opening.is_from_here);
        Self {
            id: opening.id,
            workload: opening.workload.clone(),
            has_soft_rules: request.rules().is_ok_and(|rules| rules.iter().any(|rule| rule.weight.is_some())),
            request: Arc::new(request),
            required: Capabilities::required_by(plan),
            quorum: plan.spec().verify.unwrap_or(1),
            sequence,
            opened_at: now,
            deadline: plan.spec().deadline.map(|allowed| now + allowed.0.saturating_sub(opening.age)),
        }
    }

    /// Whether more than one site must agree on each result.
    pub(crate) fn is_verified(&self) -> bool {
        self.quorum > 1
    }

    pub(crate) fn has_rules(&self) -> bool {
        !self.request.require.is_empty() || !self.request.avoid.is_empty()
    }

    pub(crate) fn has_large_inputs(&self) -> bool {
        !self.workload.large_inputs.is_empty()
    }
}
