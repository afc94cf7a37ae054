//! Recalling runs from suppliers' queues, for an idle slot elsewhere or to make way for a new job.

use std::time::Duration;

use troc_model::internal::Needs;
use troc_model::{JobId, NodeId};

use super::Owner;
use super::backlog::{Backlog, Run, RunState};
use super::known_supplier::KnownSupplier;
use crate::context::Context;
use crate::internal::{RunId, TICK};
use crate::message::{ToSupplier, Want};

/// How many other suppliers' queues are looked at for one idle supplier.
const QUEUES_LOOKED_AT: usize = 8;

/// A run that has not started at its supplier.
struct QueuedRun<'a> {
    id: RunId,
    run: &'a Run,
    backlog: &'a Backlog,
}

/// A queued run that would start sooner on another supplier.
struct RunToSteal {
    from: NodeId,
    id: RunId,
    needs: Needs,
}

impl Owner {
    /// Raises the `want` at a supplier with free slots, for a run that waits in another supplier's queue.
    /// Once the slots are leased, recalls that run.
    pub(super) fn steal_queued_run(&mut self, node: NodeId, want: &mut Want, cx: &mut Context) {
        let Some(supplier) = self.suppliers.get(node) else { return };
        let awaits_recalled = supplier.awaits_recalled_since.is_some_and(|since| cx.now() < since + TICK);
        let others = self.suppliers.queueing().iter().filter(|&&other| other != node).take(QUEUES_LOOKED_AT);
        let found = others
            .filter_map(|&other| self.suppliers.get(other))
            .find_map(|other| self.run_worth_moving(other, supplier, cx));
        let Some(RunToSteal { from, id, needs }) = found else {
            if awaits_recalled {
                want.slots = want.slots.max(supplier.grant.slots);
            }
            return;
        };
        let slots = supplier.load().cpus + needs.cpus;
        if want.slots < slots {
            want.slots = slots;
            want.slots_per_task = needs.cpus;
        }
        if slots <= supplier.grant.slots
            && !awaits_recalled
            && !supplier.refusals.are_too_many(cx.now())
            && let Some(supplier) = self.suppliers.get_mut(node)
            && let Some(backlog) = self.backlogs.get_mut(&id.job)
        {
            supplier.awaits_recalled_since = Some(cx.now());
            backlog.tasks_mut().mark_recalled(id, node);
            cx.tell_supplier(from, ToSupplier::Recall { run: id });
        }
    }

    fn queued_at<'a>(&'a self, supplier: &'a KnownSupplier) -> impl Iterator<Item = QueuedRun<'a>> {
        supplier.runs().keys().filter(|id| !id.is_prefetch()).filter_map(|&id| {
            let backlog = self.backlogs.get(&id.job)?;
            let run = backlog.runs().get(id).filter(|run| !run.has_started())?;
            Some(QueuedRun { id, run, backlog })
        })
    }

    /// The last run in one supplier's queue, if it would start sooner on another supplier.
    fn run_worth_moving(&self, from: &KnownSupplier, to: &KnownSupplier, cx: &Context) -> Option<RunToSteal> {
        let recalled = self.queued_at(from).filter(|queued| queued.run.recalled_for.is_some());
        let recalled_slots: u32 = recalled.map(|queued| queued.backlog.needs().cpus).sum();
        let queued_slots = from.load().cpus.saturating_sub(from.usable_slots() + recalled_slots);
        if queued_slots == 0 {
            return None;
        }
        let staying = self.queued_at(from).filter(|queued| queued.run.recalled_for.is_none());
        let QueuedRun { id, run, backlog } = staying.max_by_key(|queued| queued.id.assigned())?;
        let waited = match run.state {
            RunState::Ready { since } => cx.now() - since,
            _ => Duration::ZERO,
        };
        let expected_wait = waited.max(backlog.times().mean()? * queued_slots / from.usable_slots().max(1));
        let missing_bytes = backlog.bytes_missing_at(to.peer.node, id.task);
        let has_all_inputs = to.peer.node == cx.own.node && backlog.ordinary().homes().of(id.task).is_none();
        let is_worth_moving = self.suppliers.may_assign(backlog, to, cx)
            && self.suppliers.may_assign_ordinary(backlog, to, cx)
            && backlog.tasks().may_run_on(id.task, to.peer)
            && self.tasks_within_allowances(backlog, to) > 0
            && (to.load() + backlog.needs()).fits(to.capacity)
            && (has_all_inputs || self.transfer_rate.time_for(missing_bytes) < expected_wait);
        is_worth_moving.then_some(RunToSteal { from: from.peer.node, id, needs: backlog.needs() })
    }

    /// Gives the task of a recalled run to the supplier that it was recalled for, if it still may go there.
    /// Says whether it did.
    pub(super) fn assign_recalled(&mut self, recalled: RunId, node: NodeId, cx: &mut Context) -> bool {
        let Some(backlog) = self.backlogs.get(&recalled.job) else { return false };
        let is_within_quota = self.tasks_within_quota(backlog, cx) > 0;
        let Some(supplier) = self.suppliers.get_mut(node) else { return false };
        supplier.awaits_recalled_since = None;
        let may_go_there = backlog.ordinary().contains(recalled.task)
            && backlog.headroom() > 0
            && is_within_quota
            && supplier.load().cpus + backlog.needs().cpus <= supplier.grant.slots
            && supplier.lacking_capability(backlog, cx).is_none();
        if may_go_there {
            self.assign(recalled.job, recalled.task, node, cx);
            self.fill(node, cx);
        }
        may_go_there
    }

    /// Recalls the queued runs that would hold up a new job: those of a lower priority, long ones of the same
    /// priority, and those of other users who must now take turns.
    pub(super) fn recall_queued_runs_for(&self, new_job: JobId, cx: &mut Context) {
        let Some(new) = self.backlogs.get(&new_job) else { return };
        let (job, priority) = (new.terms().job, new.priority());
        for supplier in self.suppliers.queueing().iter().filter_map(|&node| self.suppliers.get(node)) {
            for queued in self.queued_at(supplier).filter(|queued| queued.backlog.terms().job != job) {
                let queued_priority = queued.backlog.priority();
                let is_long = queued.backlog.times().mean() > Some(cx.settings.queue.0);
                let takes_turns = queued.backlog.terms().user != new.terms().user
                    && (queued_priority == priority || cx.settings.priority_factor().is_some());
                if queued_priority < priority || queued_priority == priority && is_long || takes_turns {
                    cx.tell_supplier(supplier.peer.node, ToSupplier::Recall { run: queued.id });
                }
            }
        }
    }
}
