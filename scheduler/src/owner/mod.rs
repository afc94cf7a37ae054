//! The owner: it announces demand, fills the slots that it is leased, and accepts one result a task.

mod backlog;
mod placement;
mod roster;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use troc_model::{Job, JobId, NodeId, RangeSet, Report, SiteId};

use self::backlog::{Backlog, Run};
use self::placement::Turn;
use self::roster::Roster;
use crate::message::{Serial, ToOwner, ToSupplier};
use crate::outbox::Outbox;
use crate::{Action, Peer, Progress, RunId};

/// How often an owner with waiting tasks looks for new members.
const SURVEY_INTERVAL: Duration = Duration::from_secs(3);

pub(crate) struct Owner {
    jobs: BTreeMap<JobId, Backlog>,
    /// The jobs that have waiting tasks, the next to be served first.
    turns: BTreeSet<Turn>,
    roster: Roster,
    opened: u64,
    surveying: bool,
    next_survey: Duration,
}

impl Owner {
    pub(crate) fn new(own: Peer, slots: u32) -> Self {
        let mut roster = Roster::new(own);
        roster.meet(own, slots);
        Self {
            jobs: BTreeMap::new(),
            turns: BTreeSet::new(),
            roster,
            opened: 0,
            surveying: false,
            next_survey: Duration::ZERO,
        }
    }

    pub(crate) fn progress(&self, job: JobId) -> Option<Progress> {
        let backlog = self.jobs.get(&job)?;
        let has_supplier = self.roster.fit_for(&backlog.job).next().is_some();
        Some(Progress { running: backlog.runs.len() as u64, has_supplier })
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.jobs.is_empty()
    }

    pub(crate) fn on_opened(
        &mut self,
        now: Duration,
        id: JobId,
        job: Arc<Job>,
        tasks: &RangeSet,
        out: &mut Outbox,
    ) {
        self.opened += 1;
        self.jobs.entry(id).or_insert_with(|| Backlog::new(job, self.opened));
        self.change(id, out, |backlog, _, _| backlog.add(tasks));
        self.survey(now, out);
        self.offer_work(now, out);
    }

    pub(crate) fn on_canceled(&mut self, now: Duration, id: JobId, out: &mut Outbox) {
        for node in self.drop_job(id, out) {
            self.fill(now, node, out);
        }
    }

    /// Gives the suppliers that had runs of it.
    fn drop_job(&mut self, id: JobId, out: &mut Outbox) -> BTreeSet<NodeId> {
        let Some(backlog) = self.jobs.remove(&id) else { return BTreeSet::new() };
        self.turns.remove(&Turn::of(id, &backlog));
        for (&run, &Run { supplier, .. }) in &backlog.runs {
            self.release(supplier, run, out);
        }
        out.act(Action::Close(id));
        backlog.runs.values().map(|run| run.supplier).collect()
    }

    pub(crate) fn on_found(&mut self, now: Duration, peer: Peer, slots: u32, out: &mut Outbox) {
        if slots > 0 {
            self.roster.meet(peer, slots).capacity = slots;
            self.fill(now, peer.node, out);
        }
    }

    pub(crate) fn on_surveyed(&mut self, out: &mut Outbox) {
        self.surveying = false;
        self.jobs.values_mut().for_each(|backlog| backlog.surveyed = true);
        self.fail_hopeless(out);
    }

    pub(crate) fn on_message(
        &mut self,
        now: Duration,
        from: Peer,
        serial: Serial,
        message: ToOwner,
        out: &mut Outbox,
    ) {
        let link = self.roster.meet(from, 0);
        if serial <= link.seen {
            return;
        }
        let restarted = link.seen != Serial::default() && serial.incarnation != link.seen.incarnation;
        (link.site, link.seen, link.asked) = (from.site, serial, None);
        match message {
            ToOwner::Lease { slots, capacity, seen, runs } => {
                (link.leased, link.capacity) = (slots.min(capacity), capacity);
                for &run in runs.iter().filter(|run| !link.running.contains(run)) {
                    if !link.delivering.contains(&run) {
                        out.tell_supplier(from.node, ToSupplier::Release { run });
                    }
                }
                let missing: Vec<RunId> =
                    link.running.difference(&runs).copied().filter(|run| run.assigned() <= seen).collect();
                self.take_back(now, from.node, missing, restarted.then_some("its node restarted"), out);
            }
            ToOwner::Finished { run, report } => self.on_finished(now, from.node, run, report, out),
            ToOwner::Leaving => self.drop_supplier(now, from.node, None, out),
        }
        self.fill(now, from.node, out);
    }

    fn on_finished(&mut self, now: Duration, node: NodeId, run: RunId, report: Report, out: &mut Outbox) {
        let Some(link) = self.roster.links.get_mut(&node) else { return };
        if link.end(node, run, out) {
            link.delivering.insert(run);
            let runs_again = self.change(run.job, out, |backlog, roster, out| {
                let job = backlog.job.clone();
                let result = backlog.on_report(now, node, run.task, report, roster.fit_for(&job));
                settle(backlog, run, node, result, out)
            });
            if runs_again == Some(true) {
                self.release(node, run, out);
                self.offer_work(now, out);
            }
        } else if !link.delivering.contains(&run) {
            out.tell_supplier(node, ToSupplier::Release { run });
        }
    }

    pub(crate) fn on_stored(&mut self, run: RunId, out: &mut Outbox) {
        let stored = self.change(run.job, out, |backlog, _, _| {
            backlog.runs.remove(&run).inspect(|_| backlog.on_stored(run.task))
        });
        if let Some(Some(Run { supplier, .. })) = stored {
            self.release(supplier, run, out);
        }
    }

    pub(crate) fn on_not_stored(&mut self, now: Duration, run: RunId, reason: &str, out: &mut Outbox) {
        let known = self.jobs.get(&run.job).and_then(|backlog| backlog.runs.get(&run));
        if let Some(&Run { supplier, storing: true }) = known {
            self.release(supplier, run, out);
            self.take_back(now, supplier, vec![run], Some(reason), out);
        }
    }

    pub(crate) fn on_tick(&mut self, now: Duration, lost_after: Duration, out: &mut Outbox) {
        for node in self.roster.links.keys().copied().collect::<Vec<_>>() {
            let Some(link) = self.roster.links.get(&node) else { continue };
            if link.asked.is_some_and(|asked| now >= asked + lost_after) {
                self.drop_supplier(now, node, Some("its node stopped answering"), out);
            } else if link.is_engaged() {
                self.demand(now, node, true, out);
            }
        }
        self.fail_hopeless(out);
        self.offer_work(now, out);
        if !self.turns.is_empty() && now >= self.next_survey {
            self.survey(now, out);
        }
    }

    pub(crate) fn excuse_silence(&mut self) {
        self.roster.links.values_mut().for_each(|link| link.asked = None);
    }

    pub(crate) fn on_moved(&mut self, now: Duration, site: SiteId, out: &mut Outbox) {
        let own = self.roster.own.node;
        self.roster.own.site = site;
        self.roster.links.entry(own).and_modify(|link| link.site = site);
        for node in self.roster.links.keys().copied().filter(|&node| node != own).collect::<Vec<_>>() {
            self.drop_supplier(now, node, None, out);
        }
    }

    pub(crate) fn on_stopping(&mut self, now: Duration, out: &mut Outbox) {
        while let Some(&id) = self.jobs.keys().next() {
            self.drop_job(id, out);
        }
        for (&node, link) in self.roster.links.iter_mut().filter(|(_, link)| link.wanted > 0) {
            link.demand(now, node, 0, out);
        }
    }

    fn survey(&mut self, now: Duration, out: &mut Outbox) {
        if !std::mem::replace(&mut self.surveying, true) {
            self.next_survey = now + SURVEY_INTERVAL;
            out.act(Action::Survey);
        }
    }

    /// Results that are being fetched from it are left to arrive or fail.
    fn drop_supplier(&mut self, now: Duration, node: NodeId, loss: Option<&str>, out: &mut Outbox) {
        let Some(link) = self.roster.links.get_mut(&node) else { return };
        (link.capacity, link.leased) = (0, 0);
        self.roster.spare.remove(&node);
        let runs = link.running.iter().copied().collect();
        self.take_back(now, node, runs, loss, out);
        self.roster.links.remove(&node);
    }

    /// Makes tasks wait again. With a reason, each counts as lost.
    fn take_back(
        &mut self,
        now: Duration,
        node: NodeId,
        runs: Vec<RunId>,
        loss: Option<&str>,
        out: &mut Outbox,
    ) {
        for &run in &runs {
            if let Some(link) = self.roster.links.get_mut(&node) {
                link.end(node, run, out);
            }
            self.change(run.job, out, |backlog, _, out| {
                let result = match loss {
                    Some(reason) => backlog.on_lost(run.task, reason),
                    None => {
                        backlog.put_back(run.task);
                        None
                    }
                };
                settle(backlog, run, node, result, out)
            });
        }
        if !runs.is_empty() {
            self.offer_work(now, out);
        }
    }

    fn fail_hopeless(&mut self, out: &mut Outbox) {
        for id in self.turns.iter().map(|turn| turn.job).collect::<Vec<_>>() {
            self.change(id, out, |backlog, roster, out| {
                let job = backlog.job.clone();
                for (task, node, report) in backlog.take_hopeless(roster.fit_for(&job)) {
                    settle(backlog, RunId::new(id, task, out.next_serial()), node, Some(report), out);
                }
            });
        }
    }

    fn release(&mut self, node: NodeId, run: RunId, out: &mut Outbox) {
        let Some(link) = self.roster.links.get_mut(&node) else { return };
        if link.end(node, run, out) || link.delivering.remove(&run) {
            out.tell_supplier(node, ToSupplier::Release { run });
        }
    }

    /// Changes a job, keeps its turn in step, and closes it when nothing is left of it.
    fn change<T>(
        &mut self,
        id: JobId,
        out: &mut Outbox,
        change: impl FnOnce(&mut Backlog, &Roster, &mut Outbox) -> T,
    ) -> Option<T> {
        let backlog = self.jobs.get_mut(&id)?;
        self.turns.remove(&Turn::of(id, backlog));
        let result = change(backlog, &self.roster, out);
        if backlog.has_waiting() {
            self.turns.insert(Turn::of(id, backlog));
        } else if backlog.runs.is_empty() {
            self.drop_job(id, out);
        }
        Some(result)
    }
}

/// Has a run's result stored if it is the task's, and otherwise says that the task runs again.
fn settle(
    backlog: &mut Backlog,
    run: RunId,
    supplier: NodeId,
    result: Option<Report>,
    out: &mut Outbox,
) -> bool {
    let Some(report) = result else {
        backlog.runs.remove(&run);
        return true;
    };
    backlog.runs.insert(run, Run { supplier, storing: true });
    out.act(Action::Store { run, supplier, attempt: backlog.attempt(run.task), report });
    false
}
