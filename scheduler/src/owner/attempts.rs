//! What follows from a run that has given no result: an entry in its task's history, and perhaps higher limits.

use troc_model::internal::{FailureKind, Limits, Report};

use super::backlog::History;
use super::backlogs::BacklogChange;
use crate::internal::{Action, PastAttempt, Peer, RunId};

impl BacklogChange<'_> {
    /// Has a run's cause of ending written to disk, with its task's counts if they bound its further runs.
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

    /// Gives a task more of what a run with these `limits` has run out of, and says whether it can have more. Its user
    /// may have raised the limit meanwhile, and otherwise a growing limit doubles.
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
