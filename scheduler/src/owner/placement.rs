//! Which task goes to which slot, and how many slots to ask for.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use troc_model::internal::{Limits, Needs, Resources, Task};
use troc_model::{NodeId, SiteId, TaskNumber};

use super::Owner;
use super::admission::ADMISSION_BYTES;
use super::backlog::{Backlog, ChoiceTerms, RunState, Sources, Wait};
use super::backlogs::BacklogChange;
use super::known_supplier::{Asked, KnownSupplier};
use crate::context::Context;
use crate::fair_share::WaitingUsers;
use crate::internal::{BacklogId, RunId};
use crate::message::{ToSupplier, Want};
use crate::workload::GroupId;

/// How long a task waits for a free slot somewhere before it takes one from a guest.
const PREEMPTION_DELAY: Duration = Duration::from_millis(250);
/// A run that has been staging for this long leaves its slot idle, so another job may queue a task for it.
const STALLED_AFTER: Duration = Duration::from_secs(2);

/// What room a supplier has for a job's next task.
#[derive(Clone, Copy, PartialEq)]
enum Room {
    /// The task can start at once.
    Slot,
    /// The task can wait in the supplier's queue.
    Queue,
    /// There is no room yet. The room that frees up is kept for this job, as it ranks first.
    Later,
    /// The slots that are left over are too few for a task of this job. Other jobs may have them.
    Remainder,
    /// No room is kept for the job. Its user has reached a quota, the supplier lacks its counted resources, or
    /// the supplier lacks memory or disk while the job has runs.
    None,
}

impl Owner {
    /// Gives waiting tasks to the suppliers that have free slots, or asks them for those slots.
    pub(super) fn offer_work(&mut self, cx: &mut Context) {
        if self.ranking.is_empty() {
            return;
        }
        for node in self.suppliers.with_free_slots() {
            if self.ranking.is_empty() {
                break;
            }
            self.fill(node, cx);
        }
    }

    /// Lets idle suppliers begin on the next inputs, after an admission has ended. The suppliers take turns.
    /// Otherwise a few caches would get every input, and could keep few of them for the next job.
    pub(super) fn admit_more(&mut self, cx: &mut Context) {
        let idle = self.suppliers.idle().iter().filter_map(|&node| self.suppliers.get(node));
        let mut longest_ago_first: BinaryHeap<_> =
            idle.map(|supplier| Reverse((supplier.last_admitted_at, supplier.peer.node))).collect();
        while let Some(Reverse((_, node))) = longest_ago_first.pop() {
            self.fill(node, cx);
            let is_nothing_left = !self.admissions.has_room(&cx.settings) || self.ranking.is_empty();
            if is_nothing_left && self.suppliers.idle().contains(&node) {
                break;
            }
        }
    }

    /// Fills a supplier's leased slots and its queue, and sends it the demand if that has changed.
    pub(super) fn fill(&mut self, node: NodeId, cx: &mut Context) {
        self.fill_and_demand(node, false, cx);
    }

    /// Fills a supplier's leased slots and its queue. If `renews`, the demand is sent even if unchanged.
    pub(super) fn fill_and_demand(&mut self, node: NodeId, renews: bool, cx: &mut Context) {
        while let Some((job, task)) = self.next_task_for(node, cx) {
            self.assign(job, task, node, cx);
        }
        let Some(supplier) = self.suppliers.get(node) else { return };
        let (mut want, next_backlog) = self.want_at(supplier, cx);
        let resources = self.resources_wanted_at(supplier, cx);
        let users = match next_backlog.filter(|_| supplier.peer.site == cx.own.site) {
            Some(_) if self.ranking.user_count() > 1 => self.users_waiting_at(supplier, cx),
            Some(next) if !next.terms().user.is_empty() => [self.waiting_work(next)].into(),
            _ => WaitingUsers::new(),
        };
        let range = self.range_terms_for(supplier, cx);
        if range.is_none() && supplier.load().cpus < supplier.capacity.cpus {
            self.steal_queued_run(node, &mut want, cx);
        }
        self.update_access_for_range(node, range, cx);
        self.suppliers.demand(
            node,
            Asked { want, resources, users, range },
            self.ranking.job_count(),
            renews,
            cx,
        );
    }

    fn next_task_for(&mut self, node: NodeId, cx: &mut Context) -> Option<(BacklogId, TaskNumber)> {
        let supplier = self.suppliers.get(node).filter(|supplier| supplier.usable_slots() > 0)?;
        if supplier.refusals.are_too_many(cx.now()) {
            return None;
        }
        let mut may_queue = !self.awaits_resources_at(supplier);
        // A slot goes to a task whose temporaries are elsewhere only if no other task can have it.
        let mut with_other_homes = Vec::new();
        let ranks = self.ranking.in_order(&self.user_loads_at(supplier), &cx.settings);
        for rank in ranks {
            let backlog = &self.backlogs[&rank.backlog];
            if !self.suppliers.may_assign(backlog, supplier, cx) {
                continue;
            }
            let room = self.room_for(backlog, supplier, cx);
            if backlog.trial().chooses_for(node) {
                match (backlog.trial_task_for(supplier.peer, supplier.run_count(rank.backlog)), room) {
                    (Some(task), Room::Slot) => return Some((rank.backlog, task)),
                    (Some(_), Room::Queue | Room::Later) => break,
                    _ => continue,
                }
            }
            if room == Room::Slot
                && let Some(task) = backlog.tasks().restricted_for(supplier.peer).next()
            {
                return Some((rank.backlog, task));
            }
            let is_left_to_head =
                self.range_terms_for(supplier, cx).is_some_and(|terms| terms.backlog == rank.backlog);
            let takes_ordinary =
                !is_left_to_head && self.suppliers.may_assign_ordinary(backlog, supplier, cx);
            match room {
                Room::Slot if rank.wants_only_second_runs && takes_ordinary => {
                    match backlog.tasks().stragglers_for(supplier.peer).next() {
                        Some(task) => return Some((rank.backlog, task)),
                        None => continue,
                    }
                }
                Room::Slot if takes_ordinary => {}
                Room::Queue if takes_ordinary && may_queue => {}
                Room::Later if self.count_assignable(backlog, supplier, 1, cx) > 0 => break,
                Room::Remainder => {
                    // Jobs of lower rank may have the slots that are left over, but not the queue.
                    may_queue = false;
                    continue;
                }
                Room::Slot | Room::Queue | Room::Later | Room::None => continue,
            }
            if let Some(task) = backlog.ordinary().homes().first_waiting_at(node) {
                return Some((rank.backlog, task));
            }
            if room == Room::Slot && !backlog.ordinary().homes().waiting().is_empty() {
                with_other_homes.push(rank.backlog);
            }
            if self.is_kept_for_better_nodes(backlog, supplier, cx) {
                continue;
            }
            let mut terms = self.choice_terms(backlog, node, cx);
            // Fetching for a queue can wait while a free slot elsewhere could use the same bytes at once.
            if room == Room::Queue && self.suppliers.idle().iter().any(|&idle| idle != node) {
                terms.sources = Sources::None;
            }
            let terms = (node != cx.own.node).then_some(terms);
            if let Some(task) = self.backlogs.get_mut(&rank.backlog)?.choose_task(node, terms) {
                return Some((rank.backlog, task));
            }
        }
        with_other_homes
            .into_iter()
            .find_map(|id| Some((id, self.task_worth_fetching_for(&self.backlogs[&id], node, cx)?)))
    }

    /// Whether a node may begin to fetch an input that no supplier has.
    pub(super) fn may_admit(&self, node: NodeId, cx: &Context) -> bool {
        let rate = self.suppliers.get(node).and_then(|supplier| supplier.indices.bytes_per_second);
        if rate.is_some_and(|rate| self.transfer_rate.is_slow(rate)) {
            self.admissions.has_room_for_slow_supplier(&cx.settings)
        } else {
            self.admissions.has_room(&cx.settings)
        }
    }

    pub(super) fn choice_terms(&self, backlog: &Backlog, node: NodeId, cx: &Context) -> ChoiceTerms {
        let sources = if backlog.startup().wait() == Some(Wait::CachedInputs) {
            Sources::None
        } else if self.may_admit(node, cx) {
            Sources::SuppliersAndOrigin
        } else {
            Sources::Suppliers
        };
        let slots_per_task = u64::from(backlog.needs().cpus);
        ChoiceTerms {
            affinity: cx.settings.affinity,
            sources,
            mean_task_time: backlog.times().mean(),
            most_slots: backlog.max_running().map_or(u64::MAX, |most| most.saturating_mul(slots_per_task)),
            stalled_for: cx.now() - backlog.runs_changed_at(),
            bytes_per_second: self.transfer_rate.bytes_per_second(),
        }
    }

    /// What room a supplier has for a job's next task. If the task could take a guest's slot once
    /// [`PREEMPTION_DELAY`] has passed, this also asks to be woken then.
    fn room_for(&self, backlog: &Backlog, supplier: &KnownSupplier, cx: &mut Context) -> Room {
        if self.tasks_within_limits(backlog, supplier, cx) == 0 {
            return Room::None;
        }
        let needs = backlog.needs();
        let load_after = supplier.load() + needs;
        let has_usable_slots = load_after.cpus <= supplier.usable_slots();
        if has_usable_slots && !(Needs { cpus: 0, ..needs }).fits(supplier.capacity - supplier.load()) {
            return if backlog.runs().active() == 0 { Room::Later } else { Room::None };
        }
        let leased = supplier.grant.slots;
        if load_after.cpus <= leased {
            return Room::Slot;
        }
        if has_usable_slots && let Some(waiting_since) = backlog.waiting_since() {
            let may_preempt_at = waiting_since + PREEMPTION_DELAY;
            if cx.now() >= may_preempt_at {
                return Room::Slot;
            }
            cx.wake_at(may_preempt_at);
            return Room::Later;
        }
        if self.ranking.backlog_count() > 1
            && !supplier.capacity.cpus.is_multiple_of(needs.cpus)
            && supplier.run_count(backlog.id()) >= supplier.capacity.cpus / needs.cpus
        {
            return Room::Remainder;
        }
        let fits_in_queue = supplier.grant.may_queue
            && needs.cpus <= leased
            && load_after.cpus <= leased * (1 + self.queue_depth(backlog, supplier, cx));
        if fits_in_queue { Room::Queue } else { Room::Later }
    }

    /// How many tasks to queue behind each slot: some seconds of work, and more on a better node.
    fn queue_depth(&self, backlog: &Backlog, supplier: &KnownSupplier, cx: &Context) -> u32 {
        let queue_time = cx.settings.queue.0;
        // A queued run would keep its counted resources idle.
        let holds_resources = !backlog.resources().is_empty();
        if queue_time.is_zero()
            || backlog.max_running().is_some()
            || backlog.terms().is_verified()
            || holds_resources
        {
            return 0;
        }
        let longest = self.longest_queue_of_user(backlog, supplier, cx);
        if longest == 0 {
            return 0;
        }
        let Some(task_time) = backlog.times().mean() else {
            return u32::from(supplier.run_count(backlog.id()) == 0 && self.has_stalled_slot(supplier, cx));
        };
        let by_time = queue_time.div_duration_f64(task_time) * self.relative_worth(backlog, supplier, cx);
        // Near a job's end, tasks that are queued beyond a node's equal share would only be recalled. A job
        // with large inputs has no such limit, as its tasks do well to wait for the node that has them.
        let sharers = if backlog.has_large_inputs() { 1 } else { self.suppliers.count() };
        let share = backlog.ordinary().len() / sharers as u64 + 1;
        (by_time.ceil() as u64).min(share).min(longest.into()) as u32
    }

    /// Whether a run at a supplier has long been waiting for its inputs, or for room for them. A queued task
    /// whose inputs are there takes that run's slot.
    fn has_stalled_slot(&self, supplier: &KnownSupplier, cx: &Context) -> bool {
        let mut runs = supplier.runs().keys().filter_map(|&id| self.find_run(id));
        runs.any(|run| {
            run.state == RunState::Staging && run.assigned_at.is_some_and(|at| cx.now() > at + STALLED_AFTER)
        })
    }

    /// How many runs of a job a supplier could be given, counting no further than `most`.
    fn count_assignable(&self, backlog: &Backlog, supplier: &KnownSupplier, most: u32, cx: &Context) -> u32 {
        if backlog.trial().chooses_for(supplier.peer.node) {
            let task = backlog.trial_task_for(supplier.peer, supplier.run_count(backlog.id()));
            return u32::from(task.is_some()).min(most);
        }
        let tasks = backlog.tasks();
        let mut count = if !self.suppliers.may_assign_ordinary(backlog, supplier, cx) {
            0
        } else if tasks.has_waiting() {
            backlog.ordinary().len()
        } else {
            tasks.stragglers_for(supplier.peer).take(most as usize).count() as u64
        };
        if count < most.into() {
            count += tasks.restricted_for(supplier.peer).take(most as usize).count() as u64;
        }
        count.min(backlog.headroom()).min(most.into()) as u32
    }

    pub(super) fn has_task_for(&self, backlog: &Backlog, supplier: &KnownSupplier, cx: &Context) -> bool {
        self.suppliers.may_assign(backlog, supplier, cx)
            && self.tasks_within_quota(backlog, cx) > 0
            && self.count_assignable(backlog, supplier, 1, cx) > 0
    }

    /// The counted resources of the first job that needs any, and has a task for a supplier.
    fn resources_wanted_at(&self, supplier: &KnownSupplier, cx: &Context) -> Resources {
        if self.backlogs_with_resources == 0 {
            return Resources::new();
        }
        let mut needing = self.ranked_backlogs(cx).filter(|backlog| !backlog.resources().is_empty());
        let first = needing.find(|backlog| self.has_task_for(backlog, supplier, cx));
        first.map(|backlog| backlog.resources().clone()).unwrap_or_default()
    }

    /// What the owner's jobs could use at a supplier, with what they use already. Also gives the backlog whose task
    /// would go there next.
    fn want_at(&self, supplier: &KnownSupplier, cx: &Context) -> (Want, Option<&Backlog>) {
        let mut next_backlog = None;
        let mut free = supplier.capacity - supplier.load();
        let mut slots = supplier.load().cpus;
        let ranks = self.ranking.in_order(&self.user_loads_at(supplier), &cx.settings);
        for rank in ranks.take_while(|_| supplier.capacity.cpus > 0) {
            let backlog = &self.backlogs[&rank.backlog];
            let most = self.tasks_within_limits(backlog, supplier, cx);
            if most == 0 || !self.has_task_for(backlog, supplier, cx) {
                continue;
            }
            next_backlog.get_or_insert(backlog);
            let needs = backlog.needs();
            let count = self.count_assignable(backlog, supplier, tasks_to_fill(free, needs).min(most), cx);
            slots += count * needs.cpus;
            for _ in 0..count {
                free = free - needs;
            }
            if free.cpus == 0 {
                break;
            }
        }
        let want = Want {
            slots: slots.min(supplier.capacity.cpus),
            slots_per_task: next_backlog.map_or(1, |backlog| backlog.needs().cpus),
            priority: next_backlog.map_or(0, |backlog| backlog.priority()),
        };
        (want, next_backlog)
    }

    /// Gives a supplier a new run of a task.
    pub(super) fn assign(&mut self, job: BacklogId, task: TaskNumber, node: NodeId, cx: &mut Context) {
        let Some(backlog) = self.backlogs.get(&job) else { return };
        let id = RunId::new(job, task, backlog.tasks().next_attempt(task), cx.next_serial());
        let mut expanded = self.jobs[&backlog.terms().job].expand(task);
        if let Some(checkpointing) = &mut expanded.checkpoint {
            checkpointing.from = backlog.tasks().checkpoint(task).cloned();
        }
        self.send_run(id, expanded, backlog.catalogue().group_of(task), node, cx);
    }

    /// Records a run that needs the inputs of `group`, and sends it to its supplier.
    pub(super) fn send_run(&mut self, id: RunId, task: Task, group: GroupId, node: NodeId, cx: &mut Context) {
        let bytes_from_origin = self.change_backlog(id.job, cx, |change| {
            let Some(supplier) = change.suppliers.get_mut(node) else { return 0 };
            let backlog = &mut *change.backlog;
            let mut bytes_from_origin = 0;
            let mut new_inputs = Vec::new();
            if node != change.cx.own.node && backlog.has_large_inputs() {
                let inputs = backlog.catalogue().inputs_of(group).to_vec();
                bytes_from_origin = backlog.ordinary().input_bytes(node, group).only_at_origin;
                new_inputs = backlog.tasks_mut().add_inputs_at(node, supplier.capacity.cpus, &inputs);
            }
            let limits = if id.is_prefetch() { Limits::default() } else { change.job.limits_of(id.task) };
            backlog.tasks_mut().add_assigned_run(id, supplier.peer, limits, new_inputs, change.cx.now());
            supplier.add_run(id, task.needs, change.cx);
            if !task.resources.is_empty() {
                supplier.on_resources_assigned();
            }
            let site = supplier.peer.site;
            let assignment = change.assignment(id, task, site);
            change.cx.tell_supplier(node, assignment);
            bytes_from_origin
        });
        if let Some(bytes) = bytes_from_origin
            && bytes >= ADMISSION_BYTES
            && let Some(supplier) = self.suppliers.get_mut(node)
        {
            supplier.last_admitted_at = Some(cx.now());
            self.admissions.admit(id, self.transfer_rate.time_for(bytes), cx.now());
        }
    }
}

impl BacklogChange<'_> {
    /// The message that gives a run to a node of some site. Another site learns neither the user nor their folders.
    pub(super) fn assignment(&self, run: RunId, mut task: Task, site: SiteId) -> ToSupplier {
        task.job = Some(self.job.id()).filter(|&job| job != run.job);
        let mut user = String::new();
        if site == self.cx.own.site {
            user = self.job.user().into();
        } else {
            task.withhold_private_folders();
        }
        ToSupplier::Assign { run, task: Box::new(task), request: self.backlog.terms().request.clone(), user }
    }
}

/// How many tasks it takes to use all free slots, as far as the free memory and disk allow.
pub(super) fn tasks_to_fill(free: Needs, needs: Needs) -> u32 {
    let by_slots = u64::from(free.cpus.div_ceil(needs.cpus));
    let by_memory = free.memory.checked_div(needs.memory).unwrap_or(u64::MAX);
    let by_disk = free.disk.checked_div(needs.disk).unwrap_or(u64::MAX);
    by_slots.min(by_memory).min(by_disk) as u32
}
