//! How runs leave a supplier: they end, are declined, or are discarded.

use troc_model::internal::{Instant, Outcome, Report, byte_limit};
use troc_model::units::Size;
use troc_model::{Checkpoint, Input, NodeId};

use super::Supplier;
use super::owner_record::EndedRun;
use super::run::Run;
use super::shares::Tenure;
use crate::context::Context;
use crate::internal::{Action, Consumer, Ending, RunId, RunUse};
use crate::ledger::Ledger;
use crate::message::{Phase, ToOwner};

impl Supplier {
    pub(crate) fn on_run_declined(
        &mut self,
        node: NodeId,
        run: RunId,
        reason: String,
        ledger: &mut Ledger,
        cx: &mut Context,
    ) {
        cx.tell_owner(node, ToOwner::Declined { run, reason });
        self.discard(node, run, false, ledger, cx);
        self.rebalance(ledger, cx);
    }

    pub(crate) fn on_run_ended(
        &mut self,
        node: NodeId,
        id: RunId,
        ending: Ending,
        ledger: &mut Ledger,
        cx: &mut Context,
    ) {
        self.stopping.remove(&(node, id));
        if let Some(temporaries) = &ending.report.temporaries {
            match self.run(node, id).map(|run| run.job) {
                Some(job) => self.shelf.add(node, job, temporaries.key, cx.now()),
                None => self.shelf.free(node, temporaries.key, cx),
            }
        }
        if let Some(job) = self.run(node, id).filter(|run| run.is_warm).map(|run| run.job) {
            self.shelf.add_warm_process(node, job, cx.now());
        }
        let result = self.keep_result(node, id, ending, ledger, cx);
        if self.has_rules() {
            self.enforce_rules(ledger, cx);
        }
        // A smaller lease must arrive before the news that a slot is free.
        self.rebalance(ledger, cx);
        if let Some(message) = result {
            cx.tell_owner(node, message);
        }
    }

    /// Keeps the result of a run for its owner, and gives the message that reports it. There is none
    /// if the run was discarded, or if its end says nothing of its task.
    fn keep_result(
        &mut self,
        node: NodeId,
        id: RunId,
        ending: Ending,
        ledger: &Ledger,
        cx: &mut Context,
    ) -> Option<ToOwner> {
        let cpu_ms = ending.report.usage.map_or(0, |usage| usage.cpu_ms);
        let run = self.remove_run(node, id, cpu_ms, ledger, cx)?;
        let ending = self.account_for_disk(&run, ending).filter(|_| !id.is_prefetch());
        let owner = self.owners.get_mut(&node)?;
        let Some(ending) = ending else {
            owner.mark_lease_outdated();
            cx.act(Action::DiscardRun(node, id));
            return None;
        };
        let ending = within_byte_limit(ending, owner.bytes_as_stranger(cx));
        let slot_ms = if ending.report.outcome.blames_node() { 0 } else { run.slot_ms(cx.now()) };
        let message = ToOwner::Finished { run: id, ending: Box::new(ending) };
        let ended = EndedRun {
            message: message.clone(),
            phase: Phase::Finished,
            last_sent: cx.now(),
            slot_ms,
            disk_bytes: run.usage.disk_bytes,
        };
        owner.ended_runs.insert(id, ended);
        Some(message)
    }

    pub(crate) fn on_run_terminated(
        &mut self,
        node: NodeId,
        id: RunId,
        state: Option<Input>,
        ledger: &mut Ledger,
        cx: &mut Context,
    ) {
        self.stopping.remove(&(node, id));
        if let Some(run) = self.remove_run(node, id, 0, ledger, cx)
            && let Some(owner) = self.owners.get_mut(&node)
        {
            owner.mark_lease_outdated();
            if let Some(state) = state {
                let work = run.progress(cx.now());
                let message =
                    ToOwner::Saved { run: id, checkpoint: Checkpoint { state, work }, is_last: true };
                cx.tell_owner(node, message.clone());
                let ended = EndedRun {
                    message,
                    phase: Phase::Leaving(work),
                    last_sent: cx.now(),
                    slot_ms: run.slot_ms(cx.now()),
                    disk_bytes: run.usage.disk_bytes,
                };
                owner.ended_runs.insert(id, ended);
            } else {
                cx.act(Action::DiscardRun(node, id));
            }
        }
        self.rebalance(ledger, cx);
    }

    /// Drops a run that its owner still counts on. The owner learns of that from the next lease.
    pub(super) fn drop_and_tell_owner(
        &mut self,
        node: NodeId,
        id: RunId,
        ledger: &mut Ledger,
        cx: &mut Context,
    ) {
        self.discard(node, id, false, ledger, cx);
        if let Some(owner) = self.owners.get_mut(&node) {
            owner.mark_lease_outdated();
        }
    }

    /// Drops a run in any state. `accepted` says whether its owner has counted its result as a favour.
    pub(super) fn discard(
        &mut self,
        node: NodeId,
        id: RunId,
        accepted: bool,
        ledger: &mut Ledger,
        cx: &mut Context,
    ) {
        let taken = self.run(node, id).map(Run::taken).unwrap_or_default();
        if let Some(run) = self.remove_run(node, id, 0, ledger, cx) {
            if run.has_started() {
                self.stopping.insert((node, id), taken);
            }
            cx.act(Action::DiscardRun(node, id));
        } else if let Some(owner) = self.owners.get_mut(&node)
            && let Some(ended) = owner.ended_runs.remove(&id)
        {
            // A checkpoint that its owner does not accept may hold none of the run's work.
            let has_result = ended.phase == Phase::Finished;
            if owner.is_guest(cx) && (has_result || accepted) {
                ledger.on_supplied(cx.own.node, owner.peer.site, ended.slot_ms);
                if accepted {
                    ledger.on_accepted(cx.own.node, owner.peer.site, ended.slot_ms);
                } else {
                    self.unaccepted.add(node, id, ended.slot_ms);
                }
            }
            cx.act(Action::DiscardRun(node, id));
        }
    }

    /// Takes a run out of its owner's record. A guest's use is recorded here, as no owner of this site does so.
    fn remove_run(
        &mut self,
        node: NodeId,
        id: RunId,
        cpu_ms: u64,
        ledger: &Ledger,
        cx: &mut Context,
    ) -> Option<Run> {
        self.free_slots(node, id, ledger, cx);
        let owner = self.owners.get_mut(&node)?;
        let run = owner.runs.remove(id)?;
        if owner.is_guest(cx) && run.has_started() {
            let (consumer, time) = (Consumer::Guest(owner.peer.site), run.elapsed(cx.now()));
            let used =
                RunUse { consumer, supplier: cx.own, slots: run.needs.cpus, gpus: run.gpus, time, cpu_ms };
            cx.act(Action::RecordUse(Box::new(used)));
        }
        Some(run)
    }

    /// Takes away a run's slots, if it has them, and charges its owner for the time that it held them.
    pub(super) fn free_slots(&mut self, node: NodeId, id: RunId, ledger: &Ledger, cx: &mut Context) {
        let turn = self.draw_turn(node, cx);
        let Some(owner) = self.owners.get_mut(&node) else { return };
        let Some(mut run) = owner.runs.get_mut(id) else { return };
        let Some(since) = run.has_slots_since.take() else { return };
        let tenure = Tenure {
            owner: owner.peer,
            user: run.user.clone(),
            slots: run.needs.cpus,
            time: cx.now() - since,
        };
        drop(run);
        owner.turn = turn;
        let rivals = self.owners.iter().filter(|&(&other, owner)| other != node && owner.wants_more);
        let rival_sites: Vec<_> = rivals.map(|(_, owner)| owner.peer.site).collect();
        self.shares.charge(tenure, &rival_sites, ledger, cx);
    }

    /// Draws an owner's turn for a slot: a random place behind the first of the owners that wait. If owners
    /// always went to the back, a site whose demand comes and goes would never be served, and so never
    /// exchange favours. If they went to the front, a new identity would jump the queue.
    pub(super) fn draw_turn(&self, node: NodeId, cx: &mut Context) -> Instant {
        let waiting = self.owners.iter().filter(|&(&other, owner)| other != node && owner.wants_more);
        let first = waiting.map(|(_, owner)| owner.turn).min().unwrap_or(cx.now());
        cx.now() - (cx.now() - first).mul_f64(cx.rng.f64())
    }
}

/// If a result is larger than its owner's hourly byte limit, replaces it with an `Unable` outcome that says so.
fn within_byte_limit(ending: Ending, limit: Option<Size>) -> Ending {
    let Some(limit) = limit.filter(|limit| ending.result_bytes > limit.0) else { return ending };
    let refusal = byte_limit::refusal(ending.result_bytes, limit, "that node");
    let outcome = Outcome::Unable(format!("its result cannot be sent back: {refusal}"));
    let report = Report { outcome, ..ending.report }.without_blobs();
    Ending { fingerprint: report.fingerprint(None), report, ..ending }
}
