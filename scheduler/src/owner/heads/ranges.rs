//! Giving heads ranges of tasks to place, and taking those back.
//!
//! A head places tasks in their order, on whichever member has room. So the heads get tasks only while that is what the
//! owner would do too: while one backlog of short, interchangeable tasks has all its attention, and is far from its
//! end.

use std::time::Duration;

use troc_model::NodeId;
use troc_model::internal::Instant;

use crate::context::Context;
use crate::internal::{BacklogId, Message, Peer, RunId};
use crate::message::{Body, Serial, ToSupplier};
use crate::owner::Owner;
use crate::owner::backlog::{Backlog, TrialState};
use crate::owner::known_supplier::KnownSupplier;
use crate::owner::leases::may_adopt;
use crate::owner::placement::tasks_to_fill;
use crate::parcel::{Enclosure, MAX_PLACEMENTS, MAX_RANGE_BYTES, MAX_RANGE_TASKS, RangeTerms};
use crate::supplier::MAX_QUEUE;

/// Heads get tasks while at least this many have yet to start for each slot. The owner places the last ones itself, as
/// only it can move them between groups.
const LEAST_TASKS_PER_SLOT: u64 = 2;
/// A member queues tasks that take this long together, which covers the way to its head and back.
const MEMBER_QUEUE_TIME: Duration = Duration::from_millis(50);
/// A member queues no task that is longer than this.
const LONGEST_QUEUED_TASK: Duration = Duration::from_secs(1);
/// After the ranges have been withdrawn, or the members' queues resized, the owner waits this long before it gives new
/// terms. Each change costs a demand to every member.
const PAUSE_AFTER_CHANGE: Duration = Duration::from_secs(2);

#[derive(Default)]
pub(super) struct Delegation {
    /// The backlog whose tasks the heads get, and how many of them a member queues behind each that runs.
    current: Option<(BacklogId, u32)>,
    /// Whether tasks have been taken out of that backlog, so that the heads may hold some that must not run.
    is_outdated: bool,
    may_change_at: Instant,
    /// The heads must place none of the tasks whose assignments have an earlier serial.
    pub(super) withdrawn_before: Serial,
}

/// A task that a head holds.
pub(super) struct TaskAtHead {
    /// The run that the head's first placement of the task would be.
    first_run: RunId,
    given_at: Instant,
}

impl Owner {
    /// The backlog whose tasks heads could place now.
    pub(super) fn backlog_for_ranges(&self, cx: &Context) -> Option<&Backlog> {
        let only = self.ranking.iter().next().filter(|_| self.ranking.backlog_count() == 1)?;
        let backlog = self.backlogs.get(&only.backlog)?;
        let terms = backlog.terms();
        let quota = cx.settings.quotas.of_user(&terms.user);
        let are_interchangeable = !terms.is_verified()
            && !terms.request.checkpoints
            && backlog.resources().is_empty()
            && backlog.ordinary().homes().waiting().is_empty()
            && (!backlog.has_large_inputs() || backlog.catalogue().group_count() == 1);
        let may_start_freely = backlog.trial().state() == TrialState::Passed
            && backlog.headroom() > 0
            && backlog.max_running().is_none()
            && (quota.slots, quota.stored) == (None, None)
            && !cx.settings.queue.0.is_zero();
        let are_short = backlog.times().mean().is_some() && !backlog.prefers_better_nodes();
        // The ranges end when the owner is down to the one task that it never gives out. That also brings back the
        // range of a group whose members have stopped taking tasks.
        let are_many = backlog.ordinary().len() > 1
            && backlog.unstarted_count().saturating_mul(backlog.needs().cpus.into())
                >= LEAST_TASKS_PER_SLOT * self.suppliers.total_slots();
        (are_interchangeable && may_start_freely && are_short && are_many).then_some(backlog)
    }

    /// Begins to give the heads ranges, or withdraws those. Call this after each event.
    pub(in crate::owner) fn review_ranges(&mut self, cx: &mut Context) {
        if self.heads.groups.is_empty() && self.heads.delegation.current.is_none() {
            return;
        }
        let wanted = self.backlog_for_ranges(cx).map(|backlog| {
            let task_time = backlog.times().mean().filter(|&time| time <= LONGEST_QUEUED_TASK);
            let depth = task_time.map_or(0, |time| MEMBER_QUEUE_TIME.div_duration_f64(time).ceil() as u32);
            (backlog.id(), depth.min(MAX_QUEUE))
        });
        let delegation = &mut self.heads.delegation;
        match (delegation.current, wanted) {
            (Some((id, depth)), Some((wanted_id, wanted_depth)))
                if id == wanted_id && !delegation.is_outdated =>
            {
                let is_depth_far_off = depth.max(wanted_depth) > 2 * depth.min(wanted_depth);
                if !is_depth_far_off || cx.now() < delegation.may_change_at {
                    return;
                }
                delegation.current = wanted;
                delegation.may_change_at = cx.now() + PAUSE_AFTER_CHANGE;
            }
            (Some(_), _) => {
                *delegation = Delegation {
                    may_change_at: cx.now() + PAUSE_AFTER_CHANGE,
                    withdrawn_before: cx.next_serial(),
                    ..Delegation::default()
                };
                self.heads.send_parcel_to_each_soon();
            }
            (None, Some(_)) if cx.now() >= delegation.may_change_at => delegation.current = wanted,
            (None, _) => return,
        }
        self.size_ranges(cx);
        for node in self.members_of_groups() {
            self.fill(node, cx);
        }
    }

    /// Has the ranges withdrawn, if they are of a backlog that has lost tasks.
    pub(in crate::owner) fn outdate_ranges_of(&mut self, backlog: BacklogId) {
        let delegation = &mut self.heads.delegation;
        delegation.is_outdated |= delegation.current.is_some_and(|(current, _)| current == backlog);
    }

    /// Forgets that members may read the inputs of a backlog that is being closed, as it may be opened anew.
    pub(in crate::owner) fn end_ranges_of(&mut self, backlog: BacklogId, cx: &mut Context) {
        self.outdate_ranges_of(backlog);
        if self.heads.delegation.current.is_none()
            && self.heads.delegation.withdrawn_before == Serial::default()
        {
            return;
        }
        for node in self.members_of_groups() {
            if let Some(supplier) = self.suppliers.get_mut(node)
                && supplier.reads_for_range() == Some(backlog)
            {
                supplier.let_read_for_range(None, cx);
            }
        }
    }

    fn members_of_groups(&self) -> Vec<NodeId> {
        self.heads.groups.values().flat_map(|group| &group.members).copied().collect()
    }

    /// Which tasks a supplier may take from its head. It takes none until it has the job's large inputs, as the owner
    /// decides when those move.
    pub(in crate::owner) fn range_terms_for(
        &self,
        supplier: &KnownSupplier,
        cx: &Context,
    ) -> Option<RangeTerms> {
        let (id, queue_depth) =
            self.heads.delegation.current.filter(|_| supplier.group_place.head.is_some())?;
        let (backlog, node) = (self.backlogs.get(&id)?, supplier.peer.node);
        let has_inputs = !backlog.has_large_inputs()
            || backlog.first_ordinary().is_some_and(|task| backlog.bytes_missing_at(node, task) == 0);
        let may_take = has_inputs
            && self.suppliers.has_listed_runs(node)
            && self.suppliers.may_assign(backlog, supplier, cx)
            && !backlog.nodes().has_fault(node)
            && !supplier.refusals.are_too_many(cx.now());
        let needs = backlog.needs();
        may_take.then(|| RangeTerms {
            backlog: id,
            slots_per_task: needs.cpus,
            most_at_once: tasks_to_fill(supplier.capacity, needs),
            queue_depth,
        })
    }

    /// Lets a member read the inputs of the tasks that its head may place there, for as long as it may get any.
    pub(in crate::owner) fn update_access_for_range(
        &mut self,
        node: NodeId,
        terms: Option<RangeTerms>,
        cx: &mut Context,
    ) {
        let Some(supplier) = self.suppliers.get_mut(node) else { return };
        let Some(group) = supplier.group_place.head.and_then(|head| self.heads.groups.get(&head)) else {
            return;
        };
        if terms.is_some() || group.range.is_empty() {
            supplier.let_read_for_range(terms.map(|terms| terms.backlog), cx);
        }
    }

    /// Sizes each range by its group's worth: some seconds of work for each slot, and more on better nodes.
    pub(super) fn size_ranges(&mut self, cx: &mut Context) {
        for head in Vec::from_iter(self.heads.groups.keys().copied()) {
            let members =
                self.heads.groups[&head].members.iter().filter_map(|&node| self.suppliers.get(node));
            let size: f64 = members.filter_map(|member| self.tasks_to_hold_for(member, cx)).sum();
            if let Some(group) = self.heads.groups.get_mut(&head) {
                group.range_size = (size.ceil() as usize).min(MAX_RANGE_TASKS);
            }
            self.refill_range(head, cx);
        }
    }

    fn tasks_to_hold_for(&self, member: &KnownSupplier, cx: &Context) -> Option<f64> {
        let terms = self.range_terms_for(member, cx)?;
        let backlog = &self.backlogs[&terms.backlog];
        let at_once = (member.usable_slots() / terms.slots_per_task).min(terms.most_at_once);
        let by_time = cx.settings.queue.0.div_duration_f64(backlog.times().mean()?);
        // Half of a slot's equal share stays with the owner, for the groups that turn out to be faster.
        let share = backlog.unstarted_count() as f64 * f64::from(terms.slots_per_task)
            / self.suppliers.total_slots().max(1) as f64;
        let per_slot = (by_time * self.relative_worth(backlog, member, cx)).min(share / 2.0);
        Some(f64::from(at_once) * per_slot.max(1.0))
    }

    /// Gives a head as many tasks as its range lacks.
    pub(super) fn refill_range(&mut self, head: NodeId, cx: &mut Context) {
        let delegation = &self.heads.delegation;
        let Some((id, _)) = delegation.current.filter(|_| !delegation.is_outdated) else { return };
        while let Some(group) =
            self.heads.groups.get_mut(&head).filter(|group| group.range.len() < group.range_size)
            && let Some(backlog) = self.backlogs.get(&id).filter(|backlog| backlog.ordinary().len() > 1)
            && let Some(task) = backlog.first_ordinary()
        {
            let serial = cx.take_serials(MAX_PLACEMENTS);
            let first_run = RunId::new(id, task, backlog.tasks().next_attempt(task), serial);
            group.range.insert(serial, TaskAtHead { first_run, given_at: cx.now() });
            let (site, held) = (group.head.site, group.range.len());
            let Some(assignment) = self.change_backlog(id, cx, |change| {
                change.backlog.tasks_mut().give_to_head(task, serial);
                change.assignment(first_run, change.job.expand(task), site)
            }) else {
                return;
            };
            let message = Message::new(serial, Body::Supplier(assignment), cx.own_site_requires);
            if held * self.heads.pack(head, Enclosure { member: None, message }, cx) >= MAX_RANGE_BYTES
                && let Some(group) = self.heads.groups.get_mut(&head)
            {
                group.range_size = held;
            }
        }
    }

    /// Records a run that a member has taken from its head's range. If the run is not of that range, or is no longer
    /// wanted, the member is told to drop it.
    pub(super) fn adopt_placed_run(&mut self, head: NodeId, member: Peer, id: RunId, cx: &mut Context) {
        let is_placement_of =
            |task: &TaskAtHead| (0..MAX_PLACEMENTS).any(|count| task.first_run.placed_again(count) == id);
        let held = self.heads.groups.get_mut(&head).and_then(|group| {
            let (&serial, _) =
                group.range.range(..=id.assigned()).next_back().filter(|(_, task)| is_placement_of(task))?;
            group.range.remove_entry(&serial)
        });
        let bounds_if_adopted = held.and_then(|(serial, TaskAtHead { given_at, .. })| {
            self.change_backlog(id.job, cx, |change| {
                let is_wanted = change.backlog.tasks_mut().take_from_head(id.task, serial);
                let supplier = change.suppliers.get_mut(member.node)?;
                if !is_wanted || !may_adopt(change.backlog, supplier, id, change.cx) {
                    return None;
                }
                supplier.add_run(id, change.backlog.needs(), change.cx);
                let limits = change.job.limits_of(id.task);
                change.backlog.tasks_mut().add_placed_run(id, member, limits, given_at);
                Some(change.backlog.bounds())
            })?
        });
        match bounds_if_adopted {
            None => cx.tell_supplier(member.node, ToSupplier::Release { run: id, accepted: false }),
            Some(bounds) if bounds.is_paused => cx.tell_supplier(member.node, ToSupplier::Recall { run: id }),
            Some(_) => {}
        }
    }

    /// Makes the tasks of a range wait again that were given before some serial, or all of them.
    pub(super) fn take_back_range(&mut self, head: NodeId, before: Option<Serial>, cx: &mut Context) {
        let Some(group) = self.heads.groups.get_mut(&head) else { return };
        let returned = match before {
            Some(serial) => group.range.extract_if(..serial, |_, _| true).collect(),
            None => std::mem::take(&mut group.range),
        };
        for (&serial, TaskAtHead { first_run, .. }) in &returned {
            self.change_backlog(first_run.job, cx, |change| {
                change.backlog.tasks_mut().take_from_head(first_run.task, serial)
            });
        }
        if !returned.is_empty() {
            self.offer_work(cx);
        }
    }
}
