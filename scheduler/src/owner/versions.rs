//! Leaving out the suppliers whose program is too old for a job, or for the hard rules of their site.
//!
//! `KnownSupplier::why_not` keeps new tasks from such a supplier, and so the owner asks it for no slots.
//! While tasks wait, the supplier still gets a demand at each tick, and its answer shows an upgrade.

use troc_model::NodeId;
use troc_model::internal::Build;

use super::Owner;
use super::eligibility::Reason;
use crate::context::Context;
use crate::internal::{Action, RunId};

impl Owner {
    /// Takes back the runs that a supplier is too old for, and tells the users of the jobs concerned.
    pub(super) fn leave_out_if_too_old(&mut self, node: NodeId, cx: &mut Context) {
        let Some(supplier) = self.suppliers.get(node) else { return };
        let build = supplier.peer.build;
        let understands_any_job = build.lacks(Build::CURRENT.capabilities).is_empty();
        if understands_any_job && build.lacks(cx.required_at(supplier.peer.site)).is_empty() {
            return;
        }
        for backlog in self.backlogs.values_mut() {
            if let Some(Reason::TooOld(version, lacking)) = supplier.why_not(backlog, cx)
                && supplier.capacity.cpus > 0
                && backlog.nodes_mut().on_too_old(node)
            {
                let reason = format!("its troc {version} does not understand {lacking}; upgrade it");
                cx.act(Action::ReportLeftOut(backlog.terms().job, node, reason));
            }
        }
        let is_too_old_for = |run: &RunId| {
            self.backlogs
                .get(&run.job)
                .is_some_and(|backlog| supplier.lacking_capability(backlog, cx).is_some())
        };
        let runs: Vec<RunId> = supplier.runs().keys().copied().filter(is_too_old_for).collect();
        for &run in &runs {
            self.suppliers.release(node, run, false, cx);
        }
        self.requeue_runs(node, &runs, None, cx);
    }
}
