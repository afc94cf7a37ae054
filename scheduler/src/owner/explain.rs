//! Where a job stands, and why.

use std::collections::BTreeSet;
use std::time::Duration;

use troc_model::{JobId, NodeId, TaskNumber};

use super::Owner;
use super::backlog::{Backlog, Run, RunState, Wait};
use super::eligibility::Reason;
use super::known_supplier::KnownSupplier;
use crate::context::Context;
use crate::internal::{
    Activity, Explanation, Obstacle, Progress, QuotaLimit, RunId, SupplierStatus, TICK, UserObstacle,
};
use crate::message::Phase;

/// A supplier is shown as silent once a demand has been unanswered for longer than this.
const SILENCE_SHOWN_AFTER: Duration = TICK.saturating_mul(2);

impl Owner {
    /// The runs of a job that have a slot, each with its supplier and, once started, how long it has run.
    pub(crate) fn running(
        &self,
        job: JobId,
        cx: &Context,
    ) -> impl Iterator<Item = (RunId, NodeId, Option<Duration>)> {
        let runs =
            self.backlogs_of(job).into_iter().flat_map(|backlog| self.backlogs[&backlog].runs().iter());
        runs.filter(|(id, _)| !id.is_prefetch()).filter_map(|(id, run)| {
            let node = run.supplier.node;
            match run.state {
                RunState::Running { since } => Some((id, node, Some(cx.now() - since))),
                _ if !run.has_started() && self.suppliers.queueing().contains(&node) => None,
                _ => Some((id, node, None)),
            }
        })
    }

    pub(crate) fn progress(&self, id: JobId, cx: &Context) -> Option<Progress> {
        let job = self.jobs.get(&id)?;
        let backlogs = || job.backlogs.iter().map(|backlog| &self.backlogs[backlog]);
        let running_tasks: BTreeSet<TaskNumber> = self.running(id, cx).map(|(id, ..)| id.task).collect();
        let staging = backlogs()
            .flat_map(|backlog| backlog.runs().iter())
            .filter(|(_, run)| run.state == RunState::Staging);
        let setting_up: BTreeSet<NodeId> = staging.map(|(_, run)| run.supplier.node).collect();
        Some(Progress {
            running: running_tasks.len() as u64,
            nodes_setting_up: setting_up.len() as u64,
            skipped: job.flow().map_or(0, |flow| flow.skipped().len()),
            has_supplier: backlogs().all(|backlog| backlog.is_finished() || self.has_supplier(backlog, cx)),
            awaits_disk: backlogs().any(|backlog| !backlog.results_awaiting_disk().is_empty()),
        })
    }

    fn has_supplier(&self, backlog: &Backlog, cx: &Context) -> bool {
        let is_willing = |supplier: &KnownSupplier| {
            supplier.run_count(backlog.id()) > 0 || supplier.why_not(backlog, cx).is_none()
        };
        let needs_its_user = matches!(
            self.quota_obstacle(backlog, cx),
            Some(UserObstacle::TaskBeyondQuota(_) | UserObstacle::Quota(QuotaLimit::Stored(_)))
        );
        !(needs_its_user && backlog.runs().active() == 0)
            && self.suppliers.have_quorum(backlog, cx)
            && self.suppliers.iter().any(is_willing)
    }

    /// Explains a task, or else the backlog that is most likely to hold its job up.
    pub(crate) fn explain(&self, id: JobId, task: Option<TaskNumber>, cx: &Context) -> Option<Explanation> {
        let job = self.jobs.get(&id)?;
        let mut backlogs = job
            .backlogs
            .iter()
            .map(|backlog| &self.backlogs[backlog])
            .filter(|backlog| !backlog.is_finished());
        let backlog = match task {
            Some(task) => {
                backlogs.find(|backlog| lacks_run(backlog, task) || backlog.runs().has_run_of(task))
            }
            None => backlogs
                .min_by_key(|backlog| (self.has_supplier(backlog, cx), !backlog.tasks().has_waiting())),
        };
        let explanation = backlog.map(|backlog| self.explain_backlog(backlog, task, cx)).unwrap_or_default();
        Some(Explanation { awaited: job.flow().and_then(|flow| flow.awaited_by(task)), ..explanation })
    }

    fn explain_backlog(&self, backlog: &Backlog, task: Option<TaskNumber>, cx: &Context) -> Explanation {
        let tasks = backlog.tasks();
        let mut explanation = Explanation { needs: Some(backlog.needs()), ..Explanation::default() };
        let mut fault = backlog.nodes().any_fault();
        if let Some(task) = task {
            let runs = backlog.runs().of_task(task);
            explanation.runs = runs.map(|(_, run)| (run.supplier.node, activity_of(run, cx))).collect();
            explanation.checkpoint = tasks.checkpoint(task).map(|checkpoint| checkpoint.work);
            if let Some((node, report)) = tasks.history(task).and_then(|history| history.last_fault()) {
                fault = Some((*node, &report.outcome));
            }
        }
        explanation.fault = fault.map(|(node, outcome)| (node, outcome.clone()));
        explanation.results_awaiting_disk = backlog.results_awaiting_disk().values().copied().collect();
        let is_waiting = task.map_or(tasks.has_waiting(), |task| lacks_run(backlog, task));
        if is_waiting {
            explanation.obstacles = self.obstacles(backlog, cx);
        }
        for supplier in self.suppliers.iter().filter(|supplier| supplier.capacity.cpus > 0) {
            let node = supplier.peer.node;
            if let Some(assessment) = supplier.assessment(backlog).filter(|found| !found.rules.is_empty()) {
                explanation.assessments.push((node, assessment.clone()));
            }
            if is_waiting || task.is_none() && supplier.run_count(backlog.id()) > 0 {
                let lacks_resources = self.tasks_within_allowances(backlog, supplier) == 0;
                let status = match status_of(supplier, backlog, task, cx) {
                    SupplierStatus::Free if lacks_resources => SupplierStatus::ResourcesInUse,
                    status => status,
                };
                explanation.nodes.push((node, status));
            }
        }
        let is_taken = |status: &SupplierStatus| {
            matches!(
                status,
                SupplierStatus::Working | SupplierStatus::BusyWithOwn | SupplierStatus::BusyWithOthers
            )
        };
        let lacks_slots =
            backlog.headroom() > 0 && explanation.nodes.iter().any(|(_, status)| is_taken(status));
        if is_waiting {
            let from_others = || self.obstacle_from_other_users(backlog, cx).filter(|_| lacks_slots);
            explanation.user_obstacle = self.quota_obstacle(backlog, cx).or_else(from_others);
        }
        explanation
    }

    fn obstacles(&self, backlog: &Backlog, cx: &Context) -> Vec<Obstacle> {
        let mut obstacles = Vec::new();
        if backlog.startup().wait() == Some(Wait::ExistingRuns) {
            obstacles.push(Obstacle::Reconciling);
        }
        if let Some(most) = backlog.max_running().filter(|_| backlog.room_under_max_running() == 0) {
            obstacles.push(Obstacle::MaxRunning(most));
        }
        if backlog.terms().is_verified() && !self.suppliers.have_quorum(backlog, cx) {
            obstacles.push(Obstacle::TooFewSites(backlog.terms().quorum));
        }
        let lacks_admission = !self.admissions.has_room(&cx.settings)
            || self.suppliers.idle().iter().any(|&node| !self.may_admit(node, cx));
        if backlog.has_large_inputs() && lacks_admission {
            obstacles.push(Obstacle::Admission(self.admissions.count() as u32));
        }
        if let Some(first) = self
            .ranking
            .first_job_of(&backlog.terms().user)
            .filter(|first| first.priority.0 > backlog.priority())
        {
            obstacles.push(Obstacle::Behind(first.job));
        }
        obstacles
    }
}

/// Whether a task waits for a slot, here or at a head.
fn lacks_run(backlog: &Backlog, task: TaskNumber) -> bool {
    backlog.tasks().is_waiting(task) || backlog.tasks().at_heads().contains_key(&task)
}

fn activity_of(run: &Run, cx: &Context) -> Activity {
    match run.state {
        RunState::Staging => Activity::Staging,
        RunState::Ready { .. } => Activity::Queued,
        RunState::Running { .. } => match run.reported_phase() {
            Some(Phase::Paused(_)) => Activity::Paused(run.work_done(cx.now())),
            Some(Phase::Leaving(_)) => Activity::Leaving,
            _ => Activity::Running(run.work_done(cx.now())),
        },
        RunState::Storing { .. } => Activity::Returning,
    }
}

fn status_of(
    supplier: &KnownSupplier,
    backlog: &Backlog,
    task: Option<TaskNumber>,
    cx: &Context,
) -> SupplierStatus {
    let if_eligible = status_if_eligible(supplier, backlog, task, cx);
    match supplier.why_not(backlog, cx) {
        None => if_eligible,
        // A supplier that is no longer needed still finishes the runs that it has.
        Some(Reason::NotNeeded) if if_eligible == SupplierStatus::Working => if_eligible,
        Some(reason) => reason.into(),
    }
}

/// The status of a supplier that may get the job's tasks.
fn status_if_eligible(
    supplier: &KnownSupplier,
    backlog: &Backlog,
    task: Option<TaskNumber>,
    cx: &Context,
) -> SupplierStatus {
    let node = supplier.peer.node;
    let history = task.and_then(|task| backlog.tasks().history(task));
    let slots_with_task = supplier.load().cpus + backlog.needs().cpus;
    let is_asked_for_more = supplier.last_want().is_some_and(|want| want.slots > supplier.load().cpus);
    if supplier.unanswered_since().is_some_and(|since| cx.now() > since + SILENCE_SHOWN_AFTER) {
        SupplierStatus::Silent
    } else if backlog.nodes().has_fault(node) || history.is_some_and(|history| history.is_unable(node)) {
        SupplierStatus::FailedToStart
    } else if task.is_some_and(|task| !backlog.tasks().may_run_on(task, supplier.peer)) {
        SupplierStatus::AlreadyRanTask
    } else if let Some(limit) = supplier.reached_quota.filter(|_| backlog.tasks().has_waiting()) {
        SupplierStatus::SiteQuota(limit)
    } else if supplier.run_count(backlog.id()) > 0 {
        SupplierStatus::Working
    } else if slots_with_task > supplier.capacity.cpus {
        SupplierStatus::BusyWithOwn
    } else if is_asked_for_more && slots_with_task > supplier.usable_slots() {
        SupplierStatus::BusyWithOthers
    } else {
        SupplierStatus::Free
    }
}
