//! Which nodes a job would rather have: the best for long tasks, and only enough for a deadline.

use std::collections::BTreeSet;
use std::time::Duration;

use troc_model::NodeId;

use super::Owner;
use super::backlog::Backlog;
use super::eligibility::Reason;
use super::known_supplier::KnownSupplier;
use crate::context::Context;
use crate::indices::Indices;
use crate::internal::{Decision, TICK};

/// How long waiting tasks are kept for a better node that does not take them.
const BETTER_NODE_WAIT: Duration = Duration::from_secs(3);
/// A node counts as better only if it is worth this many times more, as indices are not exact.
const BETTER_NODE_MARGIN: f64 = 1.03;
/// The bounds of a node's worth, as a multiple of the average node's.
const LEAST_RELATIVE_WORTH: f64 = 0.25;
const MOST_RELATIVE_WORTH: f64 = 4.0;
/// The share of the time until a deadline that a plan may use.
const PLANNED_SHARE: f64 = 0.8;
const SHORTEST_PLANNED_TASK: Duration = Duration::from_millis(1);

/// How good a supplier is for a job. The fields are compared in their order.
#[derive(PartialEq, PartialOrd)]
struct Merit {
    /// Whether the supplier meets the job's heaviest soft rules. That counts only while some node has decided
    /// to [forward](Decision::Forward) the job's tasks.
    is_sought_by_rules: bool,
    worth: f64,
}

fn worth_to(backlog: &Backlog, indices: &Indices, cx: &Context) -> f64 {
    indices.worth(backlog.expected_task_time().unwrap_or_default(), &cx.settings)
}

impl Owner {
    /// Whether a job keeps its waiting tasks from a supplier, as better ones have room for them all.
    pub(super) fn is_kept_for_better_nodes(
        &self,
        backlog: &Backlog,
        supplier: &KnownSupplier,
        cx: &Context,
    ) -> bool {
        let waiting = backlog.ordinary().len();
        let changed_at = backlog.runs_changed_at();
        let kept_since = backlog.waiting_since().map_or(changed_at, |since| since.max(changed_at));
        if waiting > self.suppliers.total_slots()
            || !backlog.prefers_better_nodes()
            || cx.now() > kept_since + BETTER_NODE_WAIT
            || backlog.ordinary().has_task_with_inputs_at(supplier.peer.node)
        {
            return false;
        }
        let is_forwarded = backlog.nodes().assessments().any(|found| found.decision == Decision::Forward);
        let merit_of = |supplier: &KnownSupplier| Merit {
            is_sought_by_rules: is_forwarded
                && supplier.assessment(backlog).is_some_and(|found| found.meets_heaviest),
            worth: worth_to(backlog, &supplier.indices, cx),
        };
        let mut to_beat = merit_of(supplier);
        to_beat.worth *= BETTER_NODE_MARGIN;
        let needs = backlog.needs();
        let mut room_on_better_nodes = 0;
        for other in self.suppliers.iter() {
            let free_slots = expected_slots(other, cx).saturating_sub(other.load().cpus);
            if free_slots >= needs.cpus
                && (other.load() + needs).fits(other.capacity)
                && merit_of(other) > to_beat
                && self.suppliers.may_assign(backlog, other, cx)
                && !backlog.nodes().has_fault(other.peer.node)
            {
                room_on_better_nodes += u64::from(free_slots / needs.cpus);
            }
        }
        room_on_better_nodes >= waiting.max(1)
    }

    /// A supplier's worth to a job, as a multiple of the average supplier's.
    pub(super) fn relative_worth(&self, backlog: &Backlog, supplier: &KnownSupplier, cx: &Context) -> f64 {
        let average = worth_to(backlog, self.suppliers.average_indices(), cx);
        (worth_to(backlog, &supplier.indices, cx) / average).clamp(LEAST_RELATIVE_WORTH, MOST_RELATIVE_WORTH)
    }

    /// Updates the totals of the suppliers, and chooses anew the nodes of each job that has a deadline.
    pub(super) fn plan_for_deadlines(&mut self, cx: &Context) {
        self.suppliers.update_totals();
        for rank in self.ranking.iter() {
            let backlog = &self.backlogs[&rank.backlog];
            if backlog.terms().deadline.is_none() {
                continue;
            }
            let nodes = self.nodes_enough_for_deadline(backlog, cx);
            if let Some(backlog) = self.backlogs.get_mut(&rank.backlog) {
                backlog.nodes_mut().set_enough_for_deadline(nodes);
            }
        }
    }

    /// The best nodes, as many as can end a job in time. Gives `None` if the job needs all that it can get.
    fn nodes_enough_for_deadline(&self, backlog: &Backlog, cx: &Context) -> Option<BTreeSet<NodeId>> {
        let deadline = backlog.terms().deadline.filter(|&deadline| cx.now() <= deadline)?;
        let tasks = backlog.tasks();
        if backlog.terms().is_verified() || !tasks.restricted().is_empty() || !tasks.has_waiting() {
            return None;
        }
        let time_left = (deadline - cx.now()).mul_f64(PLANNED_SHARE);
        let rounds_on_best = time_left.div_duration_f64(planned_task_time(backlog, cx));
        let mut best_first: Vec<(f64, &KnownSupplier)> = Vec::new();
        for supplier in self.suppliers.iter() {
            if matches!(supplier.why_not(backlog, cx), None | Some(Reason::NotNeeded))
                && !backlog.nodes().has_fault(supplier.peer.node)
            {
                best_first.push((worth_to(backlog, &supplier.indices, cx), supplier));
            }
        }
        best_first.sort_by(|(one, _), (other, _)| other.total_cmp(one));
        let (_, best) = best_first.first()?;
        let best_performance = best.indices.performance();
        let mut chosen = BTreeSet::new();
        let mut tasks_left = (backlog.ordinary().len() + backlog.runs().active()) as f64;
        for (_, supplier) in best_first {
            let speed = (supplier.indices.performance() / best_performance).min(1.0);
            tasks_left -= (rounds_on_best * speed).floor() * f64::from(tasks_at_once(supplier, backlog));
            chosen.insert(supplier.peer.node);
            if tasks_left <= 0.0 {
                return Some(chosen);
            }
        }
        None
    }
}

/// The slots that a supplier leases, or those that it was just asked for, if its answer is still to come.
fn expected_slots(supplier: &KnownSupplier, cx: &Context) -> u32 {
    let was_just_asked = supplier.unanswered_since().is_some_and(|since| cx.now() < since + TICK);
    match supplier.last_want() {
        Some(want) if was_just_asked => want.slots,
        _ => supplier.grant.slots,
    }
}

/// How long a plan for a deadline takes each task to be.
fn planned_task_time(backlog: &Backlog, cx: &Context) -> Duration {
    let time = backlog.times().mean().or(backlog.terms().request.time).unwrap_or_else(|| {
        // Until a task has ended, the longest run is taken to be half done.
        let longest = backlog.runs().iter().map(|(_, run)| run.work_done(cx.now())).max();
        longest.unwrap_or_default().saturating_mul(2)
    });
    time.max(SHORTEST_PLANNED_TASK)
}

/// How many of a job's tasks a supplier can be counted on to run at once.
fn tasks_at_once(supplier: &KnownSupplier, backlog: &Backlog) -> u32 {
    let slots_per_task = backlog.needs().cpus;
    let runs = supplier.run_count(backlog.id());
    let grants_less_than_asked = supplier.unanswered_since().is_none()
        && supplier.last_want().is_some_and(|want| want.slots > supplier.usable_slots());
    let slots = if grants_less_than_asked { supplier.usable_slots() } else { supplier.capacity.cpus };
    let slots_of_other_jobs = supplier.load().cpus.saturating_sub(runs * slots_per_task);
    let beside_other_jobs = slots.saturating_sub(slots_of_other_jobs) / slots_per_task;
    beside_other_jobs.max(runs.min(slots / slots_per_task))
}
