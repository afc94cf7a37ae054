//! Where a job stands, and why.

use std::collections::BTreeSet;
use std::time::Duration;

use troc_model::{JobId, NodeId, TaskNumber};

use super::Owner;
use super::backlog::{Backlog, Hold, Run, State};
use super::roster::Link;
use crate::context::Context;
use crate::internal::{Activity, Explanation, Obstacle, Progress, RunId, SupplierStatus, TICK};
use crate::message::Phase;

impl Owner {
    pub(crate) fn running(
        &self,
        job: JobId,
        cx: &Context,
    ) -> impl Iterator<Item = (RunId, NodeId, Option<Duration>)> {
        let runs = self.jobs.get(&job).into_iter().flat_map(|backlog| &backlog.runs);
        runs.filter(|(id, _)| !id.is_prefetch()).filter_map(|(&id, run)| {
            let node = run.supplier.node;
            match run.state {
                State::Staging | State::Ready(_) if self.roster.queueing.contains(&node) => None,
                State::Running(since) => Some((id, node, Some(cx.now - since))),
                _ => Some((id, node, None)),
            }
        })
    }

    pub(crate) fn progress(&self, job: JobId, cx: &Context) -> Option<Progress> {
        let backlog = self.jobs.get(&job)?;
        let running = self.running(job, cx).map(|(id, ..)| id.task).collect::<BTreeSet<_>>().len() as u64;
        let is_willing = |link: &Link| link.runs_of(job) > 0 || link.hindrance(backlog, cx).is_none();
        let has_supplier = self.roster.has_quorum(backlog, cx) && self.roster.links.values().any(is_willing);
        Some(Progress { running, has_supplier })
    }

    pub(crate) fn explain(&self, job: JobId, task: Option<TaskNumber>, cx: &Context) -> Option<Explanation> {
        let backlog = self.jobs.get(&job)?;
        let activity = |run: &Run| match run.state {
            State::Staging => Activity::Staging,
            State::Ready(_) => Activity::Queued,
            State::Running(_) => match run.reported.0 {
                Phase::Paused(_) => Activity::Paused(run.progress(cx.now)),
                Phase::Leaving(_) => Activity::Leaving,
                _ => Activity::Running(run.progress(cx.now)),
            },
            State::Storing { .. } => Activity::Returning,
        };
        let runs = task.into_iter().flat_map(|task| backlog.runs_of(task));
        let mut explanation = Explanation {
            runs: runs.map(|(_, run)| (run.supplier.node, activity(run))).collect(),
            checkpoint: task.and_then(|task| Some(backlog.checkpoint(task)?.work)),
            ..Explanation::default()
        };
        let waits = task.map_or(backlog.has_waiting(), |task| backlog.waits(task));
        if waits {
            explanation.obstacles = self.obstacles(backlog, cx);
        }
        let links = self.roster.links.values().filter(|link| link.capacity.cpus > 0);
        let assessed =
            links.clone().filter_map(|link| Some((link.peer.node, link.assessment(backlog)?.clone())));
        explanation.assessments = assessed.filter(|(_, assessment)| !assessment.rules.is_empty()).collect();
        let shown = links.filter(|link| waits || task.is_none() && link.runs_of(job) > 0);
        explanation.nodes =
            shown.map(|link| (link.peer.node, self.standing(backlog, task, link, cx))).collect();
        let own_fault = task.and_then(|task| backlog.histories.get(&task)?.fault.as_ref());
        let any_fault = backlog.pauses.iter().next().map(|(&node, pause)| (node, pause.outcome.clone()));
        explanation.fault = own_fault.map(|(node, report)| (*node, report.outcome.clone())).or(any_fault);
        Some(explanation)
    }

    fn obstacles(&self, backlog: &Backlog, cx: &Context) -> Vec<Obstacle> {
        let first = self.turns.first().filter(|turn| turn.priority.0 > backlog.spec().priority);
        let obstacles = [
            matches!(backlog.hold, Some(Hold::Reconciling(_))).then_some(Obstacle::Reconciling),
            backlog.spec().max_running.filter(|&most| backlog.active >= most).map(Obstacle::MaxRunning),
            (backlog.quorum() > 1 && !self.roster.has_quorum(backlog, cx))
                .then(|| Obstacle::TooFewSites(backlog.quorum())),
            (!self.admits(cx) && !backlog.workload.items.is_empty())
                .then_some(Obstacle::Admission(cx.settings.admission)),
            first.map(|turn| Obstacle::Behind(turn.job)),
        ];
        obstacles.into_iter().flatten().collect()
    }

    fn standing(
        &self,
        backlog: &Backlog,
        task: Option<TaskNumber>,
        link: &Link,
        cx: &Context,
    ) -> SupplierStatus {
        let node = link.peer.node;
        let history = task.and_then(|task| backlog.histories.get(&task));
        let is_asked = link.want.is_some_and(|want| want.slots > link.load.cpus);
        let standings = [
            (link.asked.is_some_and(|asked| cx.now > asked + 2 * TICK), SupplierStatus::Silent),
            (
                backlog.pauses.contains_key(&node) || history.is_some_and(|h| h.unable.contains(&node)),
                SupplierStatus::Avoided,
            ),
            (task.is_some_and(|task| !backlog.allows(task, link.peer)), SupplierStatus::HasVoted),
            (link.runs_of(backlog.id) > 0, SupplierStatus::Working),
            (link.load.cpus + backlog.needs().cpus > link.capacity.cpus, SupplierStatus::BusyWithOwn),
            (
                is_asked && link.allowance() < link.load.cpus + backlog.needs().cpus,
                SupplierStatus::BusyWithOthers,
            ),
        ];
        let passing = standings
            .into_iter()
            .find(|(is_so, _)| *is_so)
            .map_or(SupplierStatus::Free, |(_, standing)| standing);
        let is_passed_over = |standing: &SupplierStatus| {
            *standing != SupplierStatus::NotNeeded || passing != SupplierStatus::Working
        };
        link.hindrance(backlog, cx).filter(is_passed_over).unwrap_or(passing)
    }
}
