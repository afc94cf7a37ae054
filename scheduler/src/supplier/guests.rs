//! Listing the runs of other sites, and sending away those that may not stay.

use std::time::Duration;

use troc_model::internal::Instant;
use troc_model::units::Span;
use troc_model::{JobId, NodeId};

use super::Supplier;
use super::owner_record::OwnerRecord;
use super::run::RunState;
use crate::context::Context;
use crate::internal::{Action, RunId};
use crate::ledger::Ledger;
use crate::message::ToOwner;

/// After the administrator has stopped a guest, its job gets no further run for this long. The job's owner would
/// otherwise send the task straight back.
pub const STOPPED_JOB_TIME: Span = Span::secs(600);
/// An owner asks many nodes for a slot, and may get one elsewhere at once. So it ends no stranger's run until it has
/// waited at this many ticks in a row.
const TICKS_TO_WAIT: u32 = 2;

/// A run of another site that has started.
#[derive(Clone, Copy, Debug)]
pub struct GuestRun {
    /// The node that owns the run's job.
    pub owner: NodeId,
    /// The run.
    pub id: RunId,
    /// How long the run has run, apart from pauses.
    pub elapsed: Duration,
    /// Whether the run is paused.
    pub is_paused: bool,
    /// Whether the run has been asked to end.
    pub is_leaving: bool,
}

/// Why a guest's run is handed back.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Dismissal {
    /// The node's administrator has stopped it.
    Stopped,
    /// The node no longer lends to its site.
    Unwelcome,
    /// It is a stranger's, and has had its time while another site waits.
    OverTime,
}

/// A stranger's run that has lost its work for keeping slots too long.
#[derive(Clone, Copy)]
pub(super) struct Overstay {
    lost_work: Duration,
    /// Until then, the stranger gets only the slots that nobody else wants.
    pub(super) gives_way_until: Instant,
}

impl OwnerRecord {
    /// How long a stranger's run must have run before this owner's wish for a slot ends it. Two strangers with long
    /// tasks would end each other's runs for ever, so the time doubles until it is enough for one of them.
    fn time_before_displacing(&self, limit: Duration) -> Duration {
        self.overstay.map_or(limit, |overstay| limit.max(2 * overstay.lost_work))
    }
}

impl Supplier {
    pub(crate) fn guests(&self, cx: &Context) -> Vec<GuestRun> {
        let mut guests = Vec::new();
        for (&owner, record) in self.owners.iter().filter(|(_, record)| record.is_guest(cx)) {
            for (&id, run) in record.runs.iter().filter(|(_, run)| run.has_started()) {
                let (is_paused, is_leaving) = (run.is_paused(), run.is_leaving());
                guests.push(GuestRun { owner, id, elapsed: run.elapsed(cx.now()), is_paused, is_leaving });
            }
        }
        guests
    }

    /// Hands back a guest's run, and those of its job that have not started.
    pub(crate) fn on_guest_stopped(
        &mut self,
        node: NodeId,
        id: RunId,
        ledger: &mut Ledger,
        cx: &mut Context,
    ) {
        let Some(owner) = self.owners.get(&node).filter(|owner| owner.is_guest(cx)) else { return };
        let Some(job) = owner.runs.get(&id).map(|run| run.job) else { return };
        let waiting = owner.runs.iter().filter(|(_, run)| run.job == job && !run.has_started());
        for other in Vec::from_iter(waiting.map(|(&other, _)| other).chain([id])) {
            self.dismiss(node, other, Dismissal::Stopped, ledger, cx);
        }
        self.stopped_jobs.insert((node, job), cx.now() + STOPPED_JOB_TIME.0);
        self.rebalance(ledger, cx);
    }

    /// What an owner is told if it assigns a task of a job that the administrator has lately stopped.
    pub(super) fn why_job_is_stopped(&self, node: NodeId, job: JobId) -> Option<String> {
        self.stopped_jobs.contains_key(&(node, job)).then(|| {
            format!("its administrator has stopped a task of this job, so it takes no other for {STOPPED_JOB_TIME}")
        })
    }

    /// Call this at each tick, and then [rebalance](Self::rebalance).
    pub(super) fn hold_guests_to_limits(&mut self, ledger: &mut Ledger, cx: &mut Context) {
        self.stopped_jobs.retain(|_, until| cx.now() < *until);
        let mut unwelcome = Vec::new();
        for (&node, owner) in &mut self.owners {
            owner.ticks_wanting_more =
                if owner.wants_more { owner.ticks_wanting_more.saturating_add(1) } else { 0 };
            if !owner.is_welcome(cx) {
                unwelcome.extend(owner.runs.keys().map(|&id| (node, id)));
                self.shelf.loosen_all_of(node, cx);
            }
        }
        for (node, id) in unwelcome {
            self.dismiss(node, id, Dismissal::Unwelcome, ledger, cx);
        }
        if let Some(limit) = cx.settings.stranger_time
            && let Some((node, id)) = self.run_over_time(limit.0, cx)
        {
            self.end_overstay(node, id, limit, ledger, cx);
        }
    }

    /// Of the strangers' runs that have had their time while another site waits, the one that has run longest. There is
    /// none while a run is stopping, as its slots may be all that the other site wants.
    fn run_over_time(&self, limit: Duration, cx: &Context) -> Option<(NodeId, RunId)> {
        if !self.stopping.is_empty() {
            return None;
        }
        let waiting =
            Vec::from_iter(self.owners.values().filter(|owner| owner.ticks_wanting_more >= TICKS_TO_WAIT));
        let mut overdue = Vec::new();
        for (&node, stranger) in self.owners.iter().filter(|(_, owner)| owner.peer.is_stranger) {
            let rivals = waiting.iter().filter(|rival| rival.peer.site != stranger.peer.site);
            let Some(allowed) = rivals.map(|rival| rival.time_before_displacing(limit)).min() else {
                continue;
            };
            let running =
                stranger.runs.iter().filter(|(_, run)| matches!(run.state, RunState::Running { .. }));
            let times = running.map(|(&id, run)| (run.elapsed(cx.now()), node, id));
            overdue.extend(times.filter(|&(elapsed, ..)| elapsed >= allowed));
        }
        overdue.into_iter().max().map(|(_, node, id)| (node, id))
    }

    fn end_overstay(&mut self, node: NodeId, id: RunId, limit: Span, ledger: &mut Ledger, cx: &mut Context) {
        if let Some(owner) = self.owners.get_mut(&node)
            && let Some(run) = owner.runs.get(&id).filter(|run| !run.can_checkpoint)
        {
            owner.overstay =
                Some(Overstay { lost_work: run.elapsed(cx.now()), gives_way_until: cx.now() + limit.0 });
            let reason = format!(
                "it has handed back a task that ran for more than its public.max_time of {limit} while another site \
                 waited; --checkpoint keeps such a task's work, and shorter tasks are not ended"
            );
            cx.tell_owner(node, ToOwner::Declined { run: id, reason });
        }
        self.dismiss(node, id, Dismissal::OverTime, ledger, cx);
    }

    /// Hands back a run, unless it is leaving already.
    fn dismiss(&mut self, node: NodeId, id: RunId, why: Dismissal, ledger: &mut Ledger, cx: &mut Context) {
        if self.run(node, id).is_some_and(|run| !run.is_leaving()) {
            cx.act(Action::ReportDismissal(node, id, why));
            self.hand_back(node, id, ledger, cx);
        }
    }
}
