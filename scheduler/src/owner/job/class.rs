//! Which backlog a task belongs in.

use std::sync::Arc;

use troc_model::internal::{Capability, Instant, Limits, Request, options_of};
use troc_model::{Digest, JobId};

use super::OwnedJob;
use crate::internal::{BacklogId, Batch};
use crate::owner::backlog::Terms;

impl OwnedJob {
    /// The terms of the backlog for the tasks of a batch whose limits have had this change. The backlog's id follows
    /// from the other terms, so that a node which has restarted knows the runs that it finds at its suppliers.
    pub(crate) fn terms_for(&self, batch: &Batch, change: Limits, sequence: u64, now: Instant) -> Terms {
        let (spec, options) = (batch.plan().spec(), options_of(batch.plan()));
        let limits = batch.workload.limits.changed_by(change);
        let request = Request {
            is_from_here: self.is_from_here,
            needs: limits.needs(),
            time: limits.time.map(|time| time.first.0),
            ..batch.workload.request.clone()
        };
        let graph = self.flow.as_ref().map(|flow| flow.graph());
        let step = graph.map(|graph| graph.step_of(batch.first));
        let graph_step = graph.zip(step).map(|(graph, step)| &graph.steps()[step]);
        let mut required = batch.workload.required;
        if limits.can_grow() {
            required = required.with(Capability::GrowingLimits);
        }
        if graph_step.is_some_and(|step| step.reads_temporaries) {
            required = required.with(Capability::Temporaries);
        }
        let quorum = spec.verify.unwrap_or(1);
        let id = if step.is_none() && !options.open && change.is_empty() {
            self.id
        } else {
            let class = (
                step,
                &request,
                &options.resources,
                required,
                quorum,
                spec.retries,
                spec.site_only,
                spec.grid,
            );
            id_of_class(self.id, &format!("{class:?}"))
        };
        Terms {
            id,
            job: self.id,
            user: self.user.clone(),
            step,
            depth: graph_step.map_or(0, |step| step.depth),
            has_soft_rules: request.rules().is_ok_and(|rules| rules.iter().any(|rule| rule.weight.is_some())),
            request: Arc::new(request),
            resources: options.resources.clone(),
            required,
            quorum,
            retries: spec.retries,
            site_only: spec.site_only,
            grids: spec.grid.iter().chain(&options.more_grids).copied().collect(),
            sequence,
            opened_at: now,
            deadline: self.deadline,
        }
    }
}

fn id_of_class(job: JobId, class: &str) -> BacklogId {
    let digest = Digest::of(format!("{job} {class}").as_bytes());
    JobId(std::array::from_fn(|index| digest.0[index]))
}
