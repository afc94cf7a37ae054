//! Opening, changing and closing jobs.

use std::collections::BTreeSet;
use std::time::Duration;

use troc_model::{JobId, NodeId};

use super::Owner;
use super::admission::Admissions;
use super::backlog::{Backlog, JobDescription, Wait};
use super::ranking::JobRank;
use super::suppliers::Suppliers;
use crate::context::Context;
use crate::internal::{Action, JobPast, Opening, RunId};

/// How long a new job waits to hear which suppliers have its inputs cached.
const CACHED_INPUTS_WAIT: Duration = Duration::from_millis(300);
/// How long a new job that prefers better nodes waits to hear how good they are.
const ASSESSMENTS_WAIT: Duration = Duration::from_secs(1);

/// One job while it is being changed, with the other records in which its runs appear.
pub(super) struct JobChange<'a> {
    pub(super) backlog: &'a mut Backlog,
    pub(super) suppliers: &'a mut Suppliers,
    pub(super) admissions: &'a mut Admissions,
    pub(super) cx: &'a mut Context,
}

impl JobChange<'_> {
    /// Tells suppliers to stop runs that have been taken out of the backlog.
    pub(super) fn stop_runs(&mut self, runs: &[(RunId, NodeId)]) {
        for &(id, node) in runs {
            self.admissions.end(id);
            self.suppliers.release(node, id, false, self.cx);
        }
    }
}

impl Owner {
    pub(crate) fn on_opened(&mut self, opening: Opening, past: JobPast, cx: &mut Context) {
        let id = opening.id;
        self.last_sequence += 1;
        cx.served.arrived += opening.tasks.len();
        let is_new = !self.jobs.contains_key(&id);
        if is_new {
            self.add_job(&opening, cx);
        }
        self.change_job(id, cx, |change| {
            if past.has_successes || !opening.checkpoints.is_empty() {
                change.backlog.trial_mut().pass();
            }
            change.backlog.trial_mut().begin(&opening.tasks, past.is_retry, past.is_program_here);
            change.backlog.tasks_mut().open(&opening.tasks, opening.failed, opening.checkpoints);
            for (task, counts) in past.attempt_counts {
                if opening.tasks.contains(task) {
                    change.backlog.tasks_mut().change_history(task, |history| history.restore_counts(counts));
                }
            }
        });
        self.search_for_new_job(cx);
        self.recall_queued_runs_for(id, cx);
        for node in self.suppliers.nodes() {
            self.leave_out_if_too_old(node, cx);
            self.fill(node, cx);
            if is_new {
                self.probe(node, id, cx);
            }
            self.consult(node, Some(id), cx);
        }
    }

    fn add_job(&mut self, opening: &Opening, cx: &mut Context) {
        let job = JobDescription::new(opening, self.last_sequence, cx.now());
        let mut backlog = Backlog::new(job, cx.settings.grouping, self.suppliers.count() > 1);
        if opening.resumed {
            // This wait is long, so a tick ends it soon enough.
            backlog.startup_mut().begin_wait(Wait::ExistingRuns, cx.now() + cx.settings.lost_after.0);
        } else if backlog.prefers_better_nodes() {
            backlog.startup_mut().begin_wait(Wait::Assessments, cx.now() + ASSESSMENTS_WAIT);
            cx.wake_at(cx.now() + ASSESSMENTS_WAIT);
        } else if cx.settings.affinity && backlog.job().has_large_inputs() {
            backlog.startup_mut().begin_wait(Wait::CachedInputs, cx.now() + CACHED_INPUTS_WAIT);
            cx.wake_at(cx.now() + CACHED_INPUTS_WAIT);
        }
        if backlog.startup().wait().is_some() {
            self.starting_jobs.insert(opening.id);
        }
        self.jobs.insert(opening.id, backlog);
    }

    /// Lets the new jobs begin that have heard what they waited for, or have waited long enough.
    pub(super) fn end_startup_waits(&mut self, cx: &mut Context) {
        let have_all_listed_runs = self.suppliers.have_all_listed_runs();
        let starting_before = self.starting_jobs.len();
        self.starting_jobs.retain(|job| {
            let backlog = self.jobs.get_mut(job);
            backlog.is_some_and(|backlog| !backlog.end_wait_if_over(have_all_listed_runs, cx.now()))
        });
        if self.starting_jobs.len() < starting_before {
            self.plan_for_deadlines(cx);
            self.offer_work(cx);
        }
    }

    /// Changes a job and ranks it anew, or closes it if it is finished or must halt. Gives `None` if the
    /// job is not open.
    pub(super) fn change_job<T>(
        &mut self,
        id: JobId,
        cx: &mut Context,
        change: impl FnOnce(&mut JobChange) -> T,
    ) -> Option<T> {
        let backlog = self.jobs.get_mut(&id)?;
        self.ranking.remove(&JobRank::of(backlog));
        let runs_before = backlog.runs().len();
        let result = change(&mut JobChange {
            backlog,
            suppliers: &mut self.suppliers,
            admissions: &mut self.admissions,
            cx,
        });
        backlog.note_change(runs_before, cx.now());
        if backlog.is_finished() {
            self.close_job(id, cx);
        } else if backlog.must_halt() {
            cx.act(Action::HaltJob(id));
            self.close_job(id, cx);
        } else if backlog.tasks().could_use_slot() {
            self.ranking.insert(JobRank::of(backlog));
        }
        Some(result)
    }

    pub(crate) fn on_canceled(&mut self, id: JobId, cx: &mut Context) {
        let Some(backlog) = self.jobs.get(&id) else { return };
        let freed: BTreeSet<NodeId> = backlog.runs().iter().map(|(_, run)| run.supplier.node).collect();
        self.close_job(id, cx);
        for node in freed {
            self.fill(node, cx);
        }
    }

    fn close_job(&mut self, id: JobId, cx: &mut Context) {
        let Some(backlog) = self.jobs.remove(&id) else { return };
        self.ranking.remove(&JobRank::of(&backlog));
        self.starting_jobs.remove(&id);
        for (run_id, run) in backlog.runs().iter() {
            self.admissions.end(run_id);
            self.suppliers.release(run.supplier.node, run_id, false, cx);
        }
        cx.act(Action::CloseJob(id));
    }
}
