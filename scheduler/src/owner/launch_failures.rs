//! Ending a job's [trial](super::backlog::LaunchTrial), and failing the tasks of a job that has failed it.

use std::time::Duration;

use troc_model::internal::Report;
use troc_model::{JobId, NodeId, TaskNumber};

use super::Owner;
use super::backlog::{Searched, TrialState};
use super::backlogs::BacklogChange;
use crate::context::Context;

/// A task that has run for this long has been launched, however it ends.
const SURELY_LAUNCHED_AFTER: Duration = Duration::from_secs(10);
/// No more tasks are failed while this many results of their job are on their way to the journal.
const MAX_BEING_STORED: usize = 256;

impl Owner {
    pub(super) fn judge_trials(&mut self, cx: &mut Context) {
        let on_trial = self.backlogs.values().filter(|backlog| {
            let trial = backlog.trial();
            trial.has_failures() || trial.state() == TrialState::Open && backlog.runs().active() > 0
        });
        let jobs: Vec<JobId> = on_trial.map(|backlog| backlog.id()).collect();
        for job in jobs {
            self.change_backlog(job, cx, |change| {
                change.judge_trial();
                change.fail_unlaunchable_tasks();
            });
        }
    }
}

impl BacklogChange<'_> {
    fn judge_trial(&mut self) {
        let now = self.cx.now();
        if self.backlog.runs().earliest_start().is_some_and(|start| now >= start + SURELY_LAUNCHED_AFTER) {
            return self.backlog.trial_mut().pass();
        }
        let trial = self.backlog.trial();
        if trial.state() != TrialState::Open
            || !trial.has_failures()
            || self.backlog.untried_sample().is_some()
        {
            return;
        }
        // A run that waits for a slot at a busy node is no reason to wait. Any other run will soon tell more.
        if self.backlog.runs().iter_active().any(|(_, run)| !run.is_ready()) {
            return;
        }
        let able_nodes = self.suppliers.able_to_run(self.backlog, self.cx).count();
        if !trial.is_out_of_patience(able_nodes, now) && !self.has_every_node_tried() {
            return;
        }
        let queued: Vec<TaskNumber> = self.backlog.runs().iter_active().map(|(id, _)| id.task).collect();
        for task in queued {
            let runs = self.backlog.tasks_mut().end_runs_of(task);
            self.stop_runs(&runs);
        }
        self.backlog.trial_mut().fail();
    }

    fn has_every_node_tried(&self) -> bool {
        let backlog = &*self.backlog;
        backlog.runs().active() == 0
            && backlog.startup().searched() == Searched::Everything
            && !self.suppliers.expects_return(self.cx.now())
            && self.suppliers.able_to_run(backlog, self.cx).all(|peer| {
                backlog.trial().chooses_for(peer.node) && backlog.trial_task_for(peer, 0).is_none()
            })
    }

    /// Fails the next few waiting tasks, if the job has failed its trial.
    pub(super) fn fail_unlaunchable_tasks(&mut self) {
        while self.backlog.trial().state() == TrialState::Failed
            && self.backlog.runs().len() < MAX_BEING_STORED
            && self.backlog.headroom() > 0
            && let Some((task, (node, report))) = self.next_unlaunchable()
        {
            self.fail_waiting_task(task, node, report);
        }
    }

    /// A waiting task, with the node and the report of its failure.
    fn next_unlaunchable(&mut self) -> Option<(TaskNumber, (NodeId, Report))> {
        let tasks = self.backlog.tasks();
        let own_failure = |&task: &TaskNumber| Some((task, tasks.history(task)?.final_failure()?));
        if let Some(tried) = tasks.restricted().iter().find_map(own_failure) {
            return Some(tried);
        }
        let task = self.backlog.first_ordinary().filter(|_| self.backlog.trial().spares_launches())?;
        if !self.backlog.trial().is_about(&self.job.program_of(task)) {
            self.backlog.trial_mut().pass();
            return None;
        }
        Some((task, self.backlog.trial().failure_without_launch()?))
    }
}
