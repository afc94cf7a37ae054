//! What suppliers say of their slots and runs, and bringing the owner's records into line with it.

use std::collections::BTreeMap;
use std::time::Duration;

use troc_model::NodeId;
use troc_model::internal::{FailureKind, Outcome, Report};

use super::Owner;
use super::backlog::{Backlog, Interruption, Run};
use super::backlogs::BacklogChange;
use super::eligibility::{Reason, why_out_of_scope};
use super::known_supplier::KnownSupplier;
use crate::context::Context;
use crate::internal::{Action, Peer, RunId};
use crate::message::{Phase, Serial, ToOwner, ToSupplier};

const MAX_REASON_CHARS: usize = 500;

impl Owner {
    /// A supplier's message has come without a head.
    pub(crate) fn on_direct_message(
        &mut self,
        from: Peer,
        serial: Serial,
        message: ToOwner,
        cx: &mut Context,
    ) {
        // If the supplier is a member of a group, it has lost touch with its head. The next demand mends that.
        if let Some(supplier) = self.suppliers.get_mut(from.node) {
            supplier.group_place.renews_at = cx.now();
        }
        self.on_message(from, serial, message, cx);
    }

    pub(super) fn on_message(&mut self, from: Peer, serial: Serial, message: ToOwner, cx: &mut Context) {
        if self.has_stopped {
            return;
        }
        let node = from.node;
        let supplier = self.suppliers.get_or_add(from, 0);
        if !supplier.is_news(serial) {
            return;
        }
        let has_restarted = supplier.last_serial.is_some_and(|last| last.incarnation != serial.incarnation);
        supplier.peer = from;
        supplier.last_serial = Some(serial);
        let admissions_before = self.admissions.count();
        let mut must_answer = false;
        match message {
            ToOwner::Lease {
                grant,
                capacity,
                allowances,
                users,
                reached_quota,
                byte_limit,
                reported,
                seen,
                runs,
            } => {
                if from.site == cx.own.site {
                    self.users.on_lease(node, users);
                }
                supplier.reached_quota = reached_quota;
                supplier.byte_limit = byte_limit;
                supplier.allowances = Some(allowances);
                let has_new_rules = grant.has_rules && !supplier.grant.has_rules;
                supplier.on_lease(grant, capacity, reported, seen, cx.now());
                // The supplier has reported each run that its head placed there, and so has had it before this lease.
                let was_placed = |id: &RunId| {
                    let run = self.backlogs.get(&id.job).and_then(|backlog| backlog.runs().get(*id));
                    run.is_some_and(|run| run.was_placed_by_head)
                };
                let is_missing =
                    |run: &RunId| !runs.contains_key(run) && (run.assigned() <= seen || was_placed(run));
                let missing: Vec<RunId> = supplier.runs().keys().copied().filter(is_missing).collect();
                if !missing.is_empty() {
                    supplier.refusals.add(cx);
                }
                let is_first_list = self.suppliers.on_runs_listed(node);
                // The supplier must hear at once which of the runs in its first list are kept.
                must_answer = is_first_list && !runs.is_empty();
                self.on_runs_listed(from, runs, is_first_list, cx);
                if has_restarted {
                    self.lose_temporaries_at(node, cx);
                }
                self.requeue_runs(node, &missing, has_restarted.then_some("its node restarted"), cx);
                if has_new_rules {
                    self.consult(node, None, cx);
                }
            }
            ToOwner::Reached { run, phase } => {
                if matches!(phase, Phase::Running(_)) {
                    supplier.refusals.clear();
                }
                self.on_phase_reached(node, run, phase, cx);
            }
            ToOwner::Finished { run, ending } => self.on_finished(from, run, *ending, cx),
            ToOwner::Saved { run, checkpoint, is_last } => {
                self.on_checkpoint_offered(node, run, checkpoint, is_last, cx);
            }
            ToOwner::Assessed { job, assessment } => self.on_assessed(node, job, assessment, cx),
            ToOwner::CachedInputs { job, places } => self.on_probe_answered(node, job, places),
            ToOwner::Declined { run, reason } => self.on_declined(node, run, &reason, cx),
            ToOwner::Leaving => self.drop_supplier(node, None, cx),
        }
        if self.admissions.count() < admissions_before {
            self.admit_more(cx);
        }
        self.fill_and_demand(node, must_answer, cx);
        self.end_startup_waits(cx);
    }

    /// The first list from a supplier may hold runs that this node gave up as lost, or assigned before it
    /// restarted. Any other run that the owner does not know is released.
    fn on_runs_listed(&mut self, from: Peer, runs: BTreeMap<RunId, Phase>, is_first: bool, cx: &mut Context) {
        for (run, phase) in runs {
            let Some(supplier) = self.suppliers.get(from.node) else { return };
            if supplier.delivering().contains(&run) {
                continue;
            }
            if supplier.runs().contains_key(&run) || is_first && self.adopt(from, run, phase, cx) {
                self.on_phase_reached(from.node, run, phase, cx);
            } else {
                cx.tell_supplier(from.node, ToSupplier::Release { run, accepted: false });
            }
        }
    }

    /// Keeps a run that was found at a supplier, if that is allowed and useful. Says whether it is kept.
    fn adopt(&mut self, from: Peer, id: RunId, phase: Phase, cx: &mut Context) -> bool {
        let Some(backlog) = self.backlogs.get(&id.job) else { return false };
        let Some(supplier) = self.suppliers.get(from.node) else { return false };
        let job = &self.jobs[&backlog.terms().job];
        let is_current = job.fed().contains(id.task) && id.assigned() >= job.adopts_runs_from;
        if !is_current || !may_adopt(backlog, supplier, id, cx) || !is_worth_adopting(backlog, id, phase, cx)
        {
            return false;
        }
        self.change_backlog(id.job, cx, |change| {
            if !change.backlog.terms().is_verified() {
                let overtaken = change.backlog.tasks_mut().end_runs_of(id.task);
                change.stop_runs(&overtaken);
            }
            change.suppliers.get_or_add(from, 0).add_run(id, change.backlog.needs(), change.cx);
            change.backlog.tasks_mut().add_found_run(id, from, change.job.limits_of(id.task));
        });
        true
    }

    pub(super) fn on_phase_reached(&mut self, node: NodeId, id: RunId, phase: Phase, cx: &mut Context) {
        if phase == Phase::Staging {
            return;
        }
        let Some(backlog) = self.backlogs.get_mut(&id.job) else { return };
        let Some(run) = backlog.runs().get(id).filter(|run| run.supplier.node == node) else { return };
        let staging_time = run.assigned_at.map(|assigned_at| cx.now() - assigned_at);
        if let Some(arrived) = backlog.tasks_mut().advance_run(id, phase, cx.now()) {
            self.admissions.end(id);
            let of_temporaries =
                backlog.ordinary().homes().of(id.task).map_or(0, |home| home.missing_at(node));
            let bytes = arrived
                .into_iter()
                .map(|input| backlog.catalogue().bytes_of(input))
                .fold(of_temporaries, u64::saturating_add);
            if let Some(time) = staging_time {
                self.on_inputs_transferred(node, bytes, time);
            }
        }
        if let Some(backlog) = self.backlogs.get(&id.job).filter(|_| phase.work().is_some()) {
            backlog.meter_use(id, None, cx);
        }
        if id.is_prefetch() {
            self.change_backlog(id.job, cx, |change| change.backlog.tasks_mut().end_run(id));
            self.suppliers.release(node, id, false, cx);
        }
    }

    fn on_inputs_transferred(&mut self, node: NodeId, bytes: u64, time: Duration) {
        if bytes > 0
            && let Some(rate) = self.transfer_rate.add(bytes, time)
            && let Some(supplier) = self.suppliers.get_mut(node)
        {
            supplier.indices.on_transfer(rate);
        }
    }

    fn on_declined(&mut self, node: NodeId, run: RunId, reason: &str, cx: &mut Context) {
        if !self.suppliers.get(node).is_some_and(|supplier| supplier.runs().contains_key(&run)) {
            return;
        }
        let Some(backlog) = self.backlogs.get_mut(&run.job) else { return };
        let reason: String = reason.chars().take(MAX_REASON_CHARS).collect();
        let is_first = backlog.nodes_mut().on_declined(node, &reason, cx.now());
        if is_first {
            cx.act(Action::ReportLeftOut(backlog.terms().job, node, reason));
        }
        self.requeue_runs(node, &[run], None, cx);
    }

    /// Forgets a supplier and takes its runs back. With a `loss`, which says why, the supplier and its runs
    /// count as lost. Results that are being fetched from the supplier are left to arrive or fail.
    pub(super) fn drop_supplier(&mut self, node: NodeId, loss: Option<&str>, cx: &mut Context) {
        self.remove_from_groups(node, cx);
        let Some(mut supplier) = self.suppliers.remove(node) else { return };
        if loss.is_some() {
            self.suppliers.note_given_up(node, cx);
        }
        let runs: Vec<RunId> = supplier.runs().keys().copied().collect();
        for &run in &runs {
            supplier.remove_run(run, cx);
        }
        for backlog in self.backlogs.values_mut() {
            backlog.forget_node(node);
        }
        // Runs must not be stopped at a supplier that is gone, nor tasks be assigned with its temporaries.
        for &id in &runs {
            self.admissions.end(id);
            self.change_backlog(id.job, cx, |change| change.interrupt_run(id, loss));
        }
        self.lose_temporaries_at(node, cx);
        if !runs.is_empty() {
            self.offer_work(cx);
        }
    }

    /// Ends runs of a supplier without a result, so that their tasks wait again. With a `loss`, which says
    /// why, each run counts as lost unless it was only queued.
    pub(super) fn requeue_runs(
        &mut self,
        node: NodeId,
        runs: &[RunId],
        loss: Option<&str>,
        cx: &mut Context,
    ) {
        let mut must_offer_work = false;
        for &id in runs {
            if let Some(supplier) = self.suppliers.get_mut(node) {
                supplier.remove_run(id, cx);
            }
            self.admissions.end(id);
            let run = self.change_backlog(id.job, cx, |change| change.interrupt_run(id, loss)).flatten();
            let is_reassigned = match run.and_then(|run| run.recalled_for) {
                Some(idle_node) => self.assign_recalled(id, idle_node, cx),
                None => false,
            };
            must_offer_work |= !is_reassigned;
        }
        if must_offer_work {
            self.offer_work(cx);
        }
    }
}

impl BacklogChange<'_> {
    /// Ends a run without a result, and notes that in its task's history. A task fails if it has been lost
    /// too often. Gives the run, unless it is unknown or a prefetch.
    fn interrupt_run(&mut self, id: RunId, loss: Option<&str>) -> Option<Run> {
        let run = self.backlog.tasks_mut().end_run(id)?;
        if id.is_prefetch() {
            return None;
        }
        let loss = loss.filter(|_| !run.is_ready());
        if run.has_started() || loss.is_some() {
            let may_return = loss.is_some() && self.suppliers.get(run.supplier.node).is_none();
            let interruption = Interruption { may_return, at: self.cx.now() };
            let failure = self.backlog.tasks_mut().change_history(id.task, |history| {
                history.on_attempt_ended(id.attempt);
                history.on_interrupted(interruption);
                history.on_lost(loss?)
            });

            if let Some(report) = failure {
                self.accept_result(id, run.supplier, report, None);
                return Some(run);
            }
            let ran_for = run.work_done(self.cx.now()).saturating_sub(run.starting_work);
            let used_time = run
                .limits
                .time
                .filter(|time| self.backlog.terms().request.checkpoints && ran_for >= time.first.0);
            let outcome = match used_time {
                Some(time) if self.raise_limit(id, run.limits, FailureKind::OutOfTime) => Outcome::failed(
                    FailureKind::OutOfTime,
                    format!("it has had its {}, and goes on with more", time.first),
                ),
                _ => Outcome::Unable(loss.unwrap_or("its node handed it back").into()),
            };
            self.save_attempt(
                id,
                run.supplier,
                &Report { elapsed_ms: ran_for.as_millis() as u64, ..Report::bare(outcome) },
            );
        }
        Some(run)
    }
}

/// Whether a run that was found at a supplier is one that the owner could have assigned there.
pub(super) fn may_adopt(backlog: &Backlog, supplier: &KnownSupplier, id: RunId, cx: &Context) -> bool {
    let is_in_scope = match why_out_of_scope(backlog, supplier.peer, supplier.grids.as_deref(), cx) {
        None => true,
        // A supplier's grids are unknown until it has offered itself.
        Some(Reason::OtherGrid) => supplier.grids.is_none(),
        Some(_) => false,
    };
    // An id from the future could be that of a run which the owner has yet to assign.
    let is_from_the_past = id.assigned() < cx.next_serial();
    is_in_scope
        && is_from_the_past
        && supplier.lacking_capability(backlog, cx).is_none()
        && backlog.runs().get(id).is_none()
        && backlog.tasks().may_run_on(id.task, supplier.peer)
}

/// A found run is useful if its task waits and it is not behind the task's checkpoint, or if it is ahead
/// of all the task's other runs.
fn is_worth_adopting(backlog: &Backlog, id: RunId, phase: Phase, cx: &Context) -> bool {
    // A finished run is ahead of any amount of work.
    let work = if phase == Phase::Finished { Duration::MAX } else { phase.work().unwrap_or_default() };
    if backlog.tasks().is_waiting(id.task) && work >= backlog.tasks().saved_work(id.task) {
        return true;
    }
    // A paused run that cannot checkpoint may yet be dropped, with all its work.
    let may_lose_work = matches!(phase, Phase::Paused(_)) && !backlog.terms().request.checkpoints;
    !may_lose_work
        && !backlog.terms().is_verified()
        && backlog.runs().has_run_of(id.task)
        && backlog.runs().of_task(id.task).all(|(_, run)| !run.is_storing() && work > run.work_done(cx.now()))
}
