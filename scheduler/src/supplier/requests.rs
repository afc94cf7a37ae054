//! What a supplier does with its owners' messages.

use std::collections::BTreeSet;
use std::sync::Arc;

use troc_model::NodeId;
use troc_model::internal::{GPUS, Needs, Request, Task};

use super::owner_record::{EndedRun, OwnerRecord};
use super::rules::Answer;
use super::run::Run;
use super::storage_quota::{StorageRoom, stored_inputs, too_large_for_quota};
use super::{MAX_QUEUE, RESEND_TIME, Supplier};
use crate::context::Context;
use crate::internal::{Action, Peer, RunId, Service};
use crate::ledger::Ledger;
use crate::message::{Serial, ToOwner, ToSupplier};

impl Supplier {
    pub(crate) fn on_message(
        &mut self,
        from: Peer,
        serial: Serial,
        message: ToSupplier,
        ledger: &mut Ledger,
        cx: &mut Context,
    ) {
        let turn =
            if self.owners.contains_key(&from.node) { cx.now() } else { self.draw_turn(from.node, cx) };
        let owner = self.owners.entry(from.node).or_insert_with(|| OwnerRecord::new(from, cx.now(), turn));
        if serial <= owner.last_serial {
            return;
        }
        let had_current_lease = owner.sent_grant.is_some() && !owner.is_quiet(cx.now());
        owner.peer = from;
        owner.last_serial = serial;
        owner.last_heard = cx.now();
        match message {
            ToSupplier::Demand {
                want,
                wanted_resources,
                users,
                jobs,
                was_given_up,
                mut runs,
                keeping,
                as_member,
            } => {
                owner.range_terms = as_member.and_then(|terms| terms.range);
                owner
                    .placed_runs
                    .retain(|_, reported| as_member.is_some_and(|terms| *reported > terms.heard));
                if let Some(runs) = &mut runs {
                    runs.extend(owner.placed_runs.keys());
                }
                self.shelf.on_demand(from.node, &keeping, runs.is_some(), cx);
                // Anyone can be a stranger, and could make this node look unreliable to everyone else.
                if was_given_up && !from.is_stranger {
                    self.attendance.depart(cx.now());
                }
                let is_renewal = had_current_lease
                    && want == owner.want
                    && wanted_resources == owner.wanted_resources
                    && users == owner.users;
                owner.users = users;
                owner.wanted_resources = wanted_resources;
                owner.want = want;
                owner.waiting_jobs = jobs;
                owner.mark_lease_outdated();
                let dropped_any = runs.is_some_and(|runs| self.keep_only(from.node, &runs, ledger, cx));
                if is_renewal && !dropped_any {
                    return self.send_lease(from.node, cx);
                }
            }
            ToSupplier::Assign { run, task, request, user } => {
                self.on_assign(from, run, task, request, user, cx)
            }
            ToSupplier::Consult { job, request } => {
                if self.learn_job(from.node, job, request, cx) {
                    self.check_rules(from.node, job, Answer::Always, cx);
                }
            }
            ToSupplier::CheckpointTaken { run } => {
                if let Some(mut run) = owner.runs.get_mut(run)
                    && let Some(saving) = &mut run.periodic_saving
                {
                    saving.on_taken();
                }
                return;
            }
            ToSupplier::Recall { run } => {
                if owner.runs.get(&run).is_some_and(|run| !run.has_started()) {
                    self.drop_and_tell_owner(from.node, run, ledger, cx);
                }
            }
            ToSupplier::Release { run, accepted } => {
                if let Some(key) =
                    owner.ended_runs.get(&run).and_then(EndedRun::temporaries).filter(|_| !accepted)
                {
                    self.shelf.free(from.node, key, cx);
                }
                let was_released_before = !owner.ended_runs.contains_key(&run);
                if accepted
                    && was_released_before
                    && let Some(slot_ms) = self.unaccepted.take(from.node, run)
                {
                    ledger.on_accepted(cx.own.node, from.site, slot_ms);
                }
                self.discard(from.node, run, accepted, ledger, cx);
            }
            ToSupplier::Probe { job, mut blobs } => {
                if !owner.is_welcome(cx) {
                    blobs.clear();
                }
                return cx.act(Action::CheckCachedInputs(from, job, blobs));
            }
        }
        self.rebalance(ledger, cx);
    }

    /// Drops the runs that an owner no longer lists, and repeats the results that it still waits for.
    /// Returns whether any run was dropped.
    pub(super) fn keep_only(
        &mut self,
        node: NodeId,
        wanted: &BTreeSet<RunId>,
        ledger: &mut Ledger,
        cx: &mut Context,
    ) -> bool {
        let Some(owner) = self.owners.get_mut(&node) else { return false };
        for (run, ended) in &mut owner.ended_runs {
            if wanted.contains(run) && cx.now() >= ended.last_sent + RESEND_TIME {
                ended.last_sent = cx.now();
                cx.tell_owner(node, ended.message.clone());
            }
        }
        let all = owner.runs.keys().chain(owner.ended_runs.keys());
        let unwanted: Vec<RunId> = all.filter(|run| !wanted.contains(run)).copied().collect();
        for &run in &unwanted {
            self.discard(node, run, false, ledger, cx);
        }
        !unwanted.is_empty()
    }

    /// Takes a run, or else sends the owner a lease that lacks it.
    pub(super) fn on_assign(
        &mut self,
        from: Peer,
        id: RunId,
        mut task: Box<Task>,
        mut request: Arc<Request>,
        user: String,
        cx: &mut Context,
    ) {
        let job = task.job.unwrap_or(id.job);
        if let Some(reason) = self.why_job_is_stopped(from.node, job) {
            return cx.tell_owner(from.node, ToOwner::Declined { run: id, reason });
        }
        // Rules must see what the task will get, whatever its owner has said of the job.
        if !id.is_prefetch() && !request.covers(&task) {
            Arc::make_mut(&mut request).fit_to(&task);
        }
        let is_allowed = self.service == Service::Open
            && self.learn_job(from.node, id.job, request, cx)
            && (!self.has_rules() || self.check_rules(from.node, id.job, Answer::IfChangedOrRefused, cx));
        let is_disk_full = self.is_disk_full();
        let capacity = self.capacity_in_leases();
        let Some(owner) = self.owners.get(&from.node) else { return };
        let storage_room = self.storage_room_for(owner, id, &task, cx);
        let Some(owner) = self.owners.get_mut(&from.node) else { return };
        let is_known = owner.runs.contains_key(&id)
            || owner.ended_runs.contains_key(&id)
            || self.stopping.contains_key(&(from.node, id));
        let needs = if id.is_prefetch() {
            Needs::default()
        } else {
            Needs { cpus: task.needs.cpus.max(1), ..task.needs }
        };
        let has_room = if id.is_prefetch() {
            owner.runs.is_empty() && owner.sent_grant.is_some() && !owner.grant.refused && !is_disk_full
        } else {
            let runs_per_slot = if owner.grant.may_queue { 1 + MAX_QUEUE } else { 1 };
            needs.fits(capacity)
                && owner.runs.slots_needed() + needs.cpus <= owner.slots_allowed() * runs_per_slot
        };
        if is_known || !has_room || !is_allowed {
            return owner.mark_lease_outdated();
        }
        match storage_room {
            StorageRoom::Enough => owner.stored_at_refusal = None,
            StorageRoom::Later(stored) => {
                owner.stored_at_refusal = Some(stored);
                return owner.mark_lease_outdated();
            }
            StorageRoom::Never(most) => {
                return cx
                    .tell_owner(from.node, ToOwner::Declined { run: id, reason: too_large_for_quota(most) });
            }
        }
        if !id.is_prefetch() && !task.resources.is_empty() {
            let Some(mut units) = self.stockroom.take(owner, id, &task.resources, cx) else {
                return owner.mark_lease_outdated();
            };
            task.gpu_units = units.remove(GPUS).unwrap_or_default();
            owner.last_got_resources = Some(cx.now());
            // The owner's next demand says whether it wants more. Until then, no guest must make way for it.
            owner.wanted_resources.clear();
        }
        let hand_back_after = task.time.filter(|_| task.saves_at_time_limit);
        let stored_inputs = owner.quota(cx).stored.map(|_| stored_inputs(&task)).unwrap_or_default();
        owner.runs.insert(
            id,
            Run {
                user,
                gpus: task.gpu_units.len() as u32,
                stored_inputs,
                is_warm: task.is_warm,
                hand_back_after,
                ..Run::new(job, needs, task.checkpoint.as_ref())
            },
        );
        owner.lease_unused_since = None;
        cx.act(Action::StageRun(from, id, task));
    }
}
