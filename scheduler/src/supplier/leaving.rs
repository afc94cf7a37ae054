//! Pausing runs, saving their checkpoints, and handing them back.

use std::time::Duration;

use troc_model::{Checkpoint, Input, NodeId};

use super::client::Finished;
use super::run::{Run, Saving, Step};
use super::{RESEND_TIME, Supplier};
use crate::context::Context;
use crate::internal::{Action, RunControl, RunId, Service, TICK};
use crate::ledger::Ledger;
use crate::message::{Phase, ToOwner};

impl Supplier {
    fn run_mut(&mut self, node: NodeId, id: RunId) -> Option<&mut Run> {
        self.clients.get_mut(&node)?.runs.get_mut(&id)
    }

    pub(crate) fn on_service(&mut self, service: Service, ledger: &mut Ledger, cx: &mut Context) {
        if self.service == Service::Leaving {
            return;
        }
        if std::mem::replace(&mut self.service, service) == Service::Open && service == Service::Drained {
            self.attendance.depart(cx.now);
        }
        self.review(ledger, cx);
        self.settle(ledger, cx);
    }

    /// Whether the node could go now without losing a checkpoint or a result that an owner would fetch.
    pub(crate) fn has_handed_over(&self, now: Duration) -> bool {
        self.clients.values().all(|client| {
            client.is_quiet(now) || client.finished.is_empty() && !client.runs.values().any(Run::is_leaving)
        })
    }

    /// Whether an owner that is still heard from has a run or a result here.
    pub(crate) fn is_awaited(&self, now: Duration) -> bool {
        self.clients.values().any(|client| !client.is_quiet(now) && !client.is_empty())
    }

    pub(crate) fn paused(&self) -> u32 {
        self.clients.values().flat_map(|client| client.runs.values()).filter(|run| run.is_paused()).count()
            as u32
    }

    pub(super) fn set_barred(
        &mut self,
        node: NodeId,
        id: RunId,
        is_barred: bool,
        ledger: &mut Ledger,
        cx: &mut Context,
    ) {
        let service = self.service;
        let Some(run) = self.run_mut(node, id) else { return };
        run.is_barred = is_barred;
        // A drain is not expected to pass, so only what would lose its work waits for that.
        let may_wait = service <= Service::Finishing || service == Service::Drained && !run.checkpoints;
        if is_barred && may_wait && run.has_started() {
            self.pause(node, id, cx.settings.pause_for.0, ledger, cx);
        } else if is_barred {
            self.hand_back(node, id, ledger, cx);
        }
    }

    /// A guest does not wait for longer than it has run, which is all that it has to lose.
    pub(super) fn displace(&mut self, node: NodeId, id: RunId, ledger: &mut Ledger, cx: &mut Context) {
        match self.run_mut(node, id).filter(|run| run.has_started()).map(|run| run.elapsed(cx.now)) {
            Some(ran) => self.pause(node, id, ran.max(TICK).min(cx.settings.pause_for.0), ledger, cx),
            None => self.give_back(node, id, ledger, cx),
        }
    }

    fn pause(&mut self, node: NodeId, id: RunId, time: Duration, ledger: &mut Ledger, cx: &mut Context) {
        if time.is_zero() {
            return self.hand_back(node, id, ledger, cx);
        }
        let Some(run) = self.run_mut(node, id).filter(|run| !run.is_paused()) else { return };
        run.step = Step::Paused { ran: run.elapsed(cx.now), until: cx.now + time };
        cx.act(Action::ControlRun(node, id, RunControl::Pause));
        cx.tell_owner(node, ToOwner::Reached { run: id, phase: run.phase(cx.now) });
        self.unseat(node, id, ledger, cx);
    }

    /// A task that can checkpoint gets the time to.
    pub(super) fn hand_back(&mut self, node: NodeId, id: RunId, ledger: &mut Ledger, cx: &mut Context) {
        let is_open = self.service == Service::Open;
        let Some(run) = self.run_mut(node, id) else { return };
        let is_departure = is_open && run.is_barred && run.has_started();
        if run.checkpoints && run.has_started() {
            run.step = Step::Leaving { ran: run.elapsed(cx.now), until: Some(cx.now + cx.settings.grace.0) };
            cx.act(Action::ControlRun(node, id, RunControl::Terminate));
            cx.tell_owner(node, ToOwner::Reached { run: id, phase: run.phase(cx.now) });
            self.unseat(node, id, ledger, cx);
        } else {
            self.give_back(node, id, ledger, cx);
        }
        if is_departure {
            self.attendance.depart(cx.now);
        }
    }

    /// Ends the pauses and grace times that are over, and has the checkpoints saved that are due.
    pub(super) fn keep_time(&mut self, ledger: &mut Ledger, cx: &mut Context) {
        let mut overdue = Vec::new();
        for (&node, client) in &mut self.clients {
            let is_quiet = client.is_quiet(cx.now);
            for (&id, run) in &mut client.runs {
                let (ran, progress) = (run.elapsed(cx.now), run.progress(cx.now));
                match (&mut run.step, run.saving.as_mut().map(|(_, saving)| saving)) {
                    (Step::Paused { until, .. }, _) if cx.now >= *until => overdue.push((node, id)),
                    (Step::Leaving { until, .. }, _) if until.is_some_and(|until| cx.now >= until) => {
                        *until = None;
                        cx.act(Action::ControlRun(node, id, RunControl::Kill));
                    }
                    (Step::Running(_), Some(saving))
                        if !is_quiet && matches!(*saving, Saving::Due(due) if ran >= due) =>
                    {
                        *saving = Saving::Taking(progress);
                        cx.act(Action::ControlRun(node, id, RunControl::SaveCheckpoint));
                    }
                    (_, Some(Saving::Offered(checkpoint, sent)))
                        if cx.now >= *sent + RESEND_TIME && !is_quiet =>
                    {
                        *sent = cx.now;
                        cx.tell_owner(
                            node,
                            ToOwner::Saved { run: id, checkpoint: checkpoint.clone(), is_last: false },
                        );
                    }
                    _ => {}
                }
            }
        }
        overdue.into_iter().for_each(|(node, id)| self.hand_back(node, id, ledger, cx));
    }

    pub(crate) fn on_saved(&mut self, node: NodeId, id: RunId, state: Option<Input>, cx: &mut Context) {
        let Some(run) = self.run_mut(node, id) else { return };
        let Some((every, saving)) = &mut run.saving else { return };
        let Saving::Taking(work) = *saving else { return };
        *saving = match state {
            Some(state) => {
                let checkpoint = Checkpoint { state, work };
                cx.tell_owner(
                    node,
                    ToOwner::Saved { run: id, checkpoint: checkpoint.clone(), is_last: false },
                );
                Saving::Offered(checkpoint, cx.now)
            }
            None => Saving::Due(work - run.base + *every),
        };
    }

    /// The next checkpoint waits for this, so that a slow link gets fewer, and none that is cut short.
    pub(super) fn on_taken(&mut self, node: NodeId, id: RunId) {
        if let Some(run) = self.run_mut(node, id)
            && let Some((every, saving)) = &mut run.saving
            && let Saving::Offered(checkpoint, _) = saving
        {
            *saving = Saving::Due(checkpoint.work - run.base + *every);
        }
    }

    pub(crate) fn on_vacated(
        &mut self,
        node: NodeId,
        id: RunId,
        state: Option<Input>,
        ledger: &mut Ledger,
        cx: &mut Context,
    ) {
        self.stopping.remove(&(node, id));
        if let Some(run) = self.remove(node, id, ledger, cx)
            && let Some(client) = self.clients.get_mut(&node)
        {
            client.told = None;
            if let Some(state) = state {
                let work = run.progress(cx.now);
                let news = ToOwner::Saved { run: id, checkpoint: Checkpoint { state, work }, is_last: true };
                cx.tell_owner(node, news.clone());
                client
                    .finished
                    .insert(id, Finished { news, phase: Phase::Leaving(work), sent: cx.now, worth: 0 });
            } else {
                cx.act(Action::DiscardRun(node, id));
            }
        }
        self.settle(ledger, cx);
    }
}
