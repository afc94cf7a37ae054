//! What follows from a run that has given no result: an entry in its task's history, and perhaps higher limits.

use troc_model::internal::{FailureKind, Limits, Report};

use super::backlog::History;
use super::backlogs::BacklogChange;
use crate::internal::{Action, PastAttempt, Peer, RunId};

impl BacklogChange<'_> {
    /// Asks the node to record why a run ended, and its task's counts of retries and losses unless both are zero.
    pub(super) fn save_attempt(&mut self, id: RunId, supplier: Peer, report: &Report) {
        let attempt = PastAttempt {
            task: id.task,
            attempt: id.attempt,
            node: supplier.node,
            outcome: report.outcome.clone(),
            elapsed_ms: report.elapsed_ms,
            usage: report.usage,
        };
        self.cx.act(Action::SaveAttempt(self.job.id(), Box::new(attempt)));
        let counts = self.backlog.tasks().history(id.task).map(History::counts).unwrap_or_default();
        if counts.retries_used > 0 || counts.losses > 0 {
            self.cx.act(Action::SaveAttemptCounts(self.job.id(), id.task, counts));
        }
    }

    /// Says whether a task can run again with a higher limit, after its run with these `limits` has hit one. It can if
    /// its user has raised that limit meanwhile, or if the limit can grow, in which case this doubles it.
    pub(super) fn raise_limit(&mut self, id: RunId, limits: Limits, failure: FailureKind) -> bool {
        let current = self.job.limits_of(id.task);
        if !current.exceeds(limits, failure) {
            let Some(growth) = current.growth_after(failure) else { return false };
            self.job.amend(&(id.task..id.task + 1).into(), growth);
            self.cx.act(Action::SaveLimits(self.job.id(), id.task, growth));
        }
        self.backlog.tasks_mut().mark_outdated(id.task);
        true
    }
}
