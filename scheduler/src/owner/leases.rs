//! What suppliers say of their slots and runs, and squaring that with what the owner believed.

use std::collections::BTreeMap;
use std::time::Duration;

use troc_model::internal::Needs;
use troc_model::{MAX_SLOTS, NodeId};

use super::Owner;
use super::backlog::{Run, State};
use super::pending::ADMISSION_BYTES;
use super::results::settle;
use crate::context::Context;
use crate::internal::{Action, Peer, RunId, SupplierStatus};
use crate::message::{Grant, Phase, Serial, ToOwner, ToSupplier};
use crate::workload::ItemId;

/// How many times `lost_after` a supplier that was given up is still hoped for.
const RETURN_FACTOR: u32 = 6;
/// After this, a node that declined a job is asked again, as its settings may have changed.
const DECLINE_TIME: Duration = Duration::from_secs(5);
const MAX_REASON_CHARS: usize = 500;

impl Owner {
    pub(crate) fn on_message(&mut self, from: Peer, serial: Serial, message: ToOwner, cx: &mut Context) {
        if self.has_stopped {
            return;
        }
        let (link, node) = (self.roster.meet(from, 0), from.node);
        if serial <= link.seen {
            return;
        }
        let restarted = link.seen != Serial::default() && serial.incarnation != link.seen.incarnation;
        (link.peer, link.seen) = (from, serial);
        let (admitted, mut renew) = (self.admitted.len(), false);
        match message {
            ToOwner::Lease { grant, capacity, vitals, seen, runs } => {
                link.indices.vitals = vitals.believable();
                if let Some((_, sent)) = link.unread.take_if(|(demand, _)| *demand <= seen) {
                    link.indices.on_round_trip(cx.now - sent);
                    link.was_missed = false;
                }
                let is_news = grant.is_ruled && !link.grant.is_ruled;
                let cpus = capacity.cpus.min(MAX_SLOTS);
                let slots = grant.slots.min(cpus);
                let grant = Grant { slots, reclaimable: grant.reclaimable.min(cpus - slots), ..grant };
                (link.grant, link.capacity, link.asked) = (grant, Needs { cpus, ..capacity }, None);
                let missing =
                    link.running.keys().filter(|run| !runs.contains_key(run) && run.assigned() <= seen);
                let missing = missing.copied().collect();
                renew = self.roster.unheard.remove(&node) && !runs.is_empty();
                self.on_listed(from, runs, renew, cx);
                self.take_back(node, missing, restarted.then_some("its node restarted"), cx);
                if is_news {
                    self.consult(node, None, cx);
                }
            }
            ToOwner::Reached { run, phase } => self.on_reached(node, run, phase, cx),
            ToOwner::Finished { run, ending } => self.on_finished(from, run, *ending, cx),
            ToOwner::Saved { run, checkpoint, is_last } => self.on_saved(node, run, checkpoint, is_last, cx),
            ToOwner::Assessed { job, assessment } => self.on_assessed(node, job, assessment, cx),
            ToOwner::Holding { job, mut places } => {
                if let Some(backlog) = self.jobs.get_mut(&job)
                    && backlog.probing.remove(&node)
                {
                    places.retain(|&place: &ItemId| (place as usize) < backlog.workload.items.len());
                    backlog.pending.bring(node, link.capacity.cpus, &places);
                }
            }
            ToOwner::Declined { run, reason } => self.on_declined(node, run, &reason, cx),
            ToOwner::Leaving => self.drop_supplier(node, None, cx),
        }
        if self.admitted.len() < admitted {
            self.admit_more(cx);
        }
        self.refill(node, renew, cx);
        self.lift_holds(cx);
    }

    /// The first list from a supplier may hold runs that this node gave up for lost, or assigned
    /// before it restarted.
    fn on_listed(&mut self, from: Peer, runs: BTreeMap<RunId, Phase>, is_first: bool, cx: &mut Context) {
        for (run, phase) in runs {
            let Some(link) = self.roster.links.get(&from.node) else { return };
            if link.delivering.contains(&run) {
                continue;
            }
            if link.running.contains_key(&run) || is_first && self.adopt(from, run, phase, cx) {
                self.on_reached(from.node, run, phase, cx);
            } else {
                cx.tell_supplier(from.node, ToSupplier::Release { run, accepted: false });
            }
        }
    }

    /// Keeps a run if its task lacks one, or if it is further along than the task's others. It must not
    /// be behind the task's checkpoint.
    fn adopt(&mut self, from: Peer, id: RunId, phase: Phase, cx: &mut Context) -> bool {
        let (Some(backlog), Some(link)) = (self.jobs.get(&id.job), self.roster.links.get(&from.node)) else {
            return false;
        };
        let is_excluded = |why| why != SupplierStatus::OtherGrid || link.grids.is_some();
        if !(1..=backlog.workload.job.plan().tasks()).contains(&id.task)
            || backlog.runs.contains_key(&id)
            || link.exclusion(backlog, cx).is_some_and(is_excluded)
            || !backlog.allows(id.task, from)
        {
            return false;
        }
        let work = if phase == Phase::Finished { Duration::MAX } else { phase.work().unwrap_or_default() };
        let lacks_run = backlog.waits(id.task) && work >= backlog.saved_work(id.task);
        // One that is paused may yet be dropped, with all its work.
        let is_safe = !matches!(phase, Phase::Paused(_)) || backlog.request.checkpoints;
        let is_behind = |run: &Run| is_safe && !run.is_storing() && work > run.progress(cx.now);
        let others = backlog.runs_of(id.task).filter(|_| backlog.quorum() == 1);
        let is_ahead = others.clone().next().is_some() && others.clone().all(|(_, run)| is_behind(run));
        if !lacks_run && !is_ahead {
            return false;
        }
        let others: Vec<RunId> = others.map(|(other, _)| other).collect();
        others.iter().for_each(|other| _ = self.admitted.remove(other));
        self.change(id.job, cx, |backlog, roster, cx| {
            for other in others {
                backlog.remove_run(other).inspect(|run| roster.release(run.supplier.node, other, false, cx));
            }
            roster.meet(from, 0).start(id, backlog.needs(), cx);
            backlog.add_run(id, Run::new(from, None, Vec::new()));
        });
        true
    }

    pub(super) fn on_reached(&mut self, node: NodeId, id: RunId, phase: Phase, cx: &mut Context) {
        let Some(backlog) = self.jobs.get_mut(&id.job).filter(|_| phase != Phase::Staging) else { return };
        let Some(run) = backlog.runs.get_mut(&id).filter(|run| run.supplier.node == node) else { return };
        if run.state == State::Staging {
            run.state = State::Ready(cx.now);
            self.admitted.remove(&id);
            let bytes =
                std::mem::take(&mut run.brings).into_iter().map(|item| backlog.workload.bytes(item)).sum();
            if let Some(assigned) = run.assigned.filter(|_| bytes > 0) {
                self.rate.add(bytes, cx.now - assigned);
                if let Some(link) = self.roster.links.get_mut(&node).filter(|_| bytes >= ADMISSION_BYTES) {
                    link.indices.on_transfer(bytes, cx.now - assigned);
                }
            }
        }
        if phase.work().is_some() {
            run.reported = (phase, cx.now);
        }
        if let (State::Ready(_), Some(work)) = (run.state, phase.work()) {
            let elapsed = work.saturating_sub(run.base);
            let since = cx.now.saturating_sub(elapsed).max(run.assigned.unwrap_or(Duration::ZERO));
            run.state = State::Running(since);
            backlog.started.insert((since, id));
        }
        if id.is_prefetch() {
            self.change(id.job, cx, |backlog, _, _| backlog.remove_run(id));
            self.roster.release(node, id, false, cx);
        }
    }

    fn on_declined(&mut self, node: NodeId, run: RunId, reason: &str, cx: &mut Context) {
        let is_there = self.roster.links.get(&node).is_some_and(|link| link.running.contains_key(&run));
        let Some(backlog) = self.jobs.get_mut(&run.job).filter(|_| is_there) else { return };
        let reason: String = reason.chars().take(MAX_REASON_CHARS).collect();
        if backlog.declines.insert(node, (cx.now + DECLINE_TIME, reason.as_str().into())).is_none() {
            cx.act(Action::ReportLeftOut(run.job, node, reason));
        }
        self.take_back(node, vec![run], None, cx);
    }

    /// Results that are being fetched from it are left to arrive or fail.
    pub(crate) fn drop_supplier(&mut self, node: NodeId, loss: Option<&str>, cx: &mut Context) {
        let Some(mut link) = self.roster.remove(node) else { return };
        if loss.is_some() {
            self.roster.miss(node);
            self.roster.hopes_until = cx.now + RETURN_FACTOR * cx.settings.lost_after.0;
        }
        let runs: Vec<RunId> = link.running.keys().copied().collect();
        runs.iter().for_each(|&run| _ = link.end(run, cx));
        for backlog in self.jobs.values_mut() {
            backlog.pending.forget_node(node);
            backlog.probing.remove(&node);
            backlog.opinions.remove(&node);
        }
        self.take_back(node, runs, loss, cx);
    }

    /// Makes tasks wait again. With a reason, each that had a slot counts as lost.
    pub(super) fn take_back(&mut self, node: NodeId, runs: Vec<RunId>, loss: Option<&str>, cx: &mut Context) {
        let mut any_waits = false;
        for id in runs {
            self.roster.links.entry(node).and_modify(|link| _ = link.end(id, cx));
            self.admitted.remove(&id);
            let heir = self.change(id.job, cx, |backlog, roster, cx| {
                let run = backlog.remove_run(id).filter(|_| !id.is_prefetch())?;
                let had_started = matches!(run.state, State::Running(_) | State::Storing { .. });
                let loss = loss.filter(|_| !matches!(run.state, State::Ready(_)));
                let mut result = None;
                if had_started || loss.is_some() {
                    let history = backlog.histories.entry(id.task).or_default();
                    (history.attempts, history.straggles) = (history.attempts.max(id.attempt), false);
                    history.interrupted = Some((loss.is_some() && !roster.links.contains_key(&node), cx.now));
                    result = loss.and_then(|reason| history.on_lost(reason));
                }
                match result {
                    Some(report) => settle(backlog, roster, id, run.supplier, report, None, cx),
                    None => backlog.reconsider(id.task),
                }
                run.heir
            });
            any_waits |= !heir.flatten().is_some_and(|heir| self.hand_over(id, heir, cx));
        }
        if any_waits {
            self.offer_work(cx);
        }
    }
}
