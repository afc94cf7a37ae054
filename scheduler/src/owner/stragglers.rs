//! Finding the slow runs at the end of a job, whose tasks may then get a second run on an idle slot.

use std::time::Duration;

use troc_model::JobId;
use troc_model::internal::Instant;

use super::Owner;
use super::backlog::Backlog;
use crate::context::Context;

/// A run straggles once it has taken this many times the job's mean task time, plus the margin.
const STRAGGLER_FACTOR: u32 = 2;
const STRAGGLER_MARGIN: Duration = Duration::from_secs(5);

/// If a job has new stragglers, gives the time before which they started.
fn straggler_limit(backlog: &Backlog, now: Instant) -> Option<Instant> {
    if backlog.tasks().has_waiting() || backlog.terms().is_verified() {
        return None;
    }
    let limit = now - (backlog.times().mean()? * STRAGGLER_FACTOR + STRAGGLER_MARGIN);
    (backlog.runs().earliest_start()? < limit).then_some(limit)
}

impl Owner {
    pub(super) fn find_stragglers(&mut self, cx: &mut Context) {
        if !cx.settings.second_runs {
            return;
        }
        let limits: Vec<(JobId, Instant)> = self
            .backlogs
            .iter()
            .filter_map(|(&job, backlog)| Some((job, straggler_limit(backlog, cx.now())?)))
            .collect();
        for (job, limit) in limits {
            self.change_backlog(job, cx, |change| change.backlog.tasks_mut().mark_stragglers(limit));
        }
    }
}
