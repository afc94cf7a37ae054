//! The supplier: it leases its slots to owners, and keeps results until they are released.

mod client;
mod judging;
mod leaving;
mod run;
mod seating;
mod shares;

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use troc_model::NodeId;
use troc_model::internal::{Needs, Request, Task};

use self::client::{Client, Finished};
use self::run::{Run, Step};
use self::shares::Shares;
use crate::context::Context;
use crate::indices::Vitals;
use crate::internal::{Action, Attendance, Decision, Ending, Gauges, Peer, RunId, Service};
use crate::ledger::Ledger;
use crate::message::{Phase, Serial, ToOwner, ToSupplier};
use crate::rules::Conditions;
use crate::tree::Summary;

const RESEND_TIME: Duration = Duration::from_secs(2);
/// How many tasks an owner may queue behind each slot.
pub(crate) const MAX_QUEUE: u32 = 16;

pub(crate) struct Supplier {
    capacity: Needs,
    clients: BTreeMap<NodeId, Client>,
    /// Runs that were discarded, but whose process still takes its room.
    stopping: BTreeMap<(NodeId, RunId), Needs>,
    shares: Shares,
    conditions: Conditions,
    /// Whether any job that an owner has mentioned lately has.
    jobs_have_rules: bool,
    pub(crate) service: Service,
    performance: Option<f64>,
    pub(crate) attendance: Attendance,
}

impl Supplier {
    pub(crate) fn new(capacity: Needs) -> Self {
        Self {
            capacity,
            clients: BTreeMap::new(),
            stopping: BTreeMap::new(),
            shares: Shares::new(),
            conditions: Conditions::default(),
            jobs_have_rules: false,
            service: Service::Open,
            performance: None,
            attendance: Attendance::default(),
        }
    }

    fn vitals(&self) -> Vitals {
        let departures_per_second = self.attendance.departures_per_second() as f32;
        Vitals { performance: self.performance.map(|index| index as f32), departures_per_second }
    }

    pub(crate) fn on_gauged(&mut self, gauges: Gauges) {
        self.performance = Some(gauges.performance(self.capacity.cpus));
    }

    pub(crate) fn on_conditions(
        &mut self,
        change: impl FnOnce(&mut Conditions),
        ledger: &mut Ledger,
        cx: &mut Context,
    ) {
        change(&mut self.conditions);
        self.watch(cx);
        self.review(ledger, cx);
        self.settle(ledger, cx);
    }

    fn stopping(&self) -> Needs {
        self.stopping.values().copied().sum()
    }

    pub(crate) fn in_use(&self) -> Needs {
        self.clients.values().flat_map(|client| client.runs.values()).map(Run::taken).sum::<Needs>()
            + self.stopping()
    }

    pub(crate) fn summary(&self, cx: &Context) -> Summary {
        let is_barred = self.conditions.is_ruled() && self.assess_any(cx).decision == Decision::Barred;
        let is_open = self.service == Service::Open && self.capacity.disk > 0 && !is_barred;
        let free = if is_open { (self.capacity - self.in_use()).cpus } else { 0 };
        let guests = self.clients.values().filter(|client| client.site != cx.own.site);
        let host = (self.service == Service::Open).then(|| (cx.own.node, self.vitals()));
        Summary::of_node(
            (self.capacity.cpus, free),
            guests.map(|guest| (guest.site, guest.seated().cpus)),
            host,
        )
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.stopping.is_empty() && self.clients.values().all(Client::is_empty)
    }

    pub(crate) fn on_message(
        &mut self,
        from: Peer,
        serial: Serial,
        message: ToSupplier,
        ledger: &mut Ledger,
        cx: &mut Context,
    ) {
        let turn = if self.clients.contains_key(&from.node) { cx.now } else { self.draw_turn(from.node, cx) };
        let client = self.clients.entry(from.node).or_insert_with(|| Client::new(from.site, cx.now, turn));
        if serial <= client.seen {
            return;
        }
        let was_heard = client.told.is_some() && !client.is_quiet(cx.now);
        (client.site, client.is_stranger, client.seen, client.heard) =
            (from.site, from.is_stranger, serial, cx.now);
        match message {
            ToSupplier::Demand { want, jobs, was_missed, runs } => {
                // Anyone can be a stranger, and could spoil this node's name with everyone else.
                if was_missed && !from.is_stranger {
                    self.attendance.depart(cx.now);
                }
                let is_renewal = was_heard && want == client.want;
                (client.want, client.jobs, client.told) = (want, jobs, None);
                let dropped_any = runs.is_some_and(|runs| self.keep_only(from.node, &runs, ledger, cx));
                if is_renewal && !dropped_any {
                    return self.send_lease(from.node, cx);
                }
            }
            ToSupplier::Assign { run, task, request } => self.on_assign(from, run, task, request, cx),
            ToSupplier::Consult { job, request } => {
                if self.note(from.node, job, request, cx) {
                    self.judge(from.node, job, |_| true, cx);
                }
            }
            ToSupplier::Taken { run } => return self.on_taken(from.node, run),
            ToSupplier::Recall { run } => {
                if client.runs.get(&run).is_some_and(|run| !run.has_started()) {
                    self.give_back(from.node, run, ledger, cx);
                }
            }
            ToSupplier::Release { run, accepted } => self.discard(from.node, run, accepted, ledger, cx),
            ToSupplier::Probe { job, mut blobs } => {
                if from.site != cx.own.site && !cx.settings.welcomes(from.site) {
                    blobs.clear();
                }
                return cx.act(Action::CheckCachedInputs(from, job, blobs));
            }
        }
        self.settle(ledger, cx);
    }

    /// Drops the runs that an owner no longer lists, and repeats the results that it still waits
    /// for. It says whether it dropped any.
    fn keep_only(
        &mut self,
        node: NodeId,
        wanted: &BTreeSet<RunId>,
        ledger: &mut Ledger,
        cx: &mut Context,
    ) -> bool {
        let Some(client) = self.clients.get_mut(&node) else { return false };
        for (run, finished) in &mut client.finished {
            if wanted.contains(run) && cx.now >= finished.sent + RESEND_TIME {
                finished.sent = cx.now;
                cx.tell_owner(node, finished.news.clone());
            }
        }
        let all = client.runs.keys().chain(client.finished.keys());
        let unwanted: Vec<RunId> = all.filter(|run| !wanted.contains(run)).copied().collect();
        unwanted.iter().for_each(|&run| self.discard(node, run, false, ledger, cx));
        !unwanted.is_empty()
    }

    fn on_assign(
        &mut self,
        from: Peer,
        id: RunId,
        task: Box<Task>,
        mut request: Arc<Request>,
        cx: &mut Context,
    ) {
        // Rules must see what the task will get, whatever its owner has said of the job.
        if !id.is_prefetch() && !request.covers(&task) {
            Arc::make_mut(&mut request).fit_to(&task);
        }
        let is_allowed = self.service == Service::Open
            && self.note(from.node, id.job, request, cx)
            && (!self.has_rules() || self.judge(from.node, id.job, |may_run| !may_run, cx));
        let Some(client) = self.clients.get_mut(&from.node) else { return };
        let is_known = client.runs.contains_key(&id)
            || client.finished.contains_key(&id)
            || self.stopping.contains_key(&(from.node, id));
        let needs = if id.is_prefetch() {
            Needs::default()
        } else {
            Needs { cpus: task.needs.cpus.max(1), ..task.needs }
        };
        let room = client.allowance() * if client.grant.may_queue { 1 + MAX_QUEUE } else { 1 };
        let has_room = match id.is_prefetch() {
            true => {
                client.runs.is_empty()
                    && client.told.is_some()
                    && !client.grant.refused
                    && self.capacity.disk > 0
            }
            false => needs.fits(self.capacity) && client.load() + needs.cpus <= room,
        };
        if is_known || !has_room || !is_allowed {
            client.told = None;
            return;
        }
        client.runs.insert(id, Run::new(needs, task.checkpoint.as_ref()));
        client.unused_since = None;
        cx.act(Action::StageRun(from, id, task));
    }

    pub(crate) fn on_declined(
        &mut self,
        node: NodeId,
        run: RunId,
        reason: String,
        ledger: &mut Ledger,
        cx: &mut Context,
    ) {
        cx.tell_owner(node, ToOwner::Declined { run, reason });
        self.discard(node, run, false, ledger, cx);
        self.settle(ledger, cx);
    }

    pub(crate) fn on_expelled(&mut self, node: NodeId, ledger: &mut Ledger, cx: &mut Context) {
        self.forget(node, ledger, cx);
        self.settle(ledger, cx);
    }

    pub(crate) fn on_staged(&mut self, node: NodeId, id: RunId, ledger: &mut Ledger, cx: &mut Context) {
        let run = self.clients.get_mut(&node).and_then(|client| client.runs.get_mut(&id));
        let Some(run) = run.filter(|run| run.step == Step::Staging) else { return };
        run.step = Step::Ready;
        if run.seated.is_none() {
            cx.tell_owner(node, ToOwner::Reached { run: id, phase: Phase::Ready });
        }
        self.settle(ledger, cx);
    }

    pub(crate) fn on_ended(
        &mut self,
        node: NodeId,
        id: RunId,
        ending: Ending,
        ledger: &mut Ledger,
        cx: &mut Context,
    ) {
        self.stopping.remove(&(node, id));
        let (outcome, ending) = (ending.report.outcome.clone(), Box::new(ending));
        let mut news = None;
        if let Some(run) = self.remove(node, id, ledger, cx)
            && let Some(client) = self.clients.get_mut(&node)
        {
            // A failure on a full disk says nothing of the task.
            if id.is_prefetch() || self.capacity.disk == 0 && !outcome.is_success() {
                client.told = None;
                cx.act(Action::DiscardRun(node, id));
            } else {
                let worth = if outcome.blames_node() { 0 } else { run.work(cx.now) };
                let news = news.insert(ToOwner::Finished { run: id, ending }).clone();
                client.finished.insert(id, Finished { news, phase: Phase::Finished, sent: cx.now, worth });
            }
        }
        if self.has_rules() {
            self.review(ledger, cx);
        }
        // A smaller lease must arrive before the news that a slot is free.
        self.settle(ledger, cx);
        if let Some(news) = news {
            cx.tell_owner(node, news);
        }
    }

    pub(crate) fn on_resized(&mut self, capacity: Needs, ledger: &mut Ledger, cx: &mut Context) {
        let was_full = std::mem::replace(&mut self.capacity, capacity).disk == 0;
        if was_full != (capacity.disk == 0) {
            self.clients.values_mut().for_each(|client| client.told = None);
            self.settle(ledger, cx);
        }
    }

    pub(crate) fn on_tick(&mut self, ledger: &mut Ledger, cx: &mut Context) {
        self.shares.on_tick();
        self.attendance.on_tick();
        for (&node, client) in self.clients.iter_mut().filter(|(_, client)| !client.is_empty()) {
            if node != cx.own.node && cx.now >= client.heard.max(client.redialed) + cx.settings.lost_after.0 {
                client.redialed = cx.now;
                cx.act(Action::Redial(node));
            }
        }
        let quiet = self.clients.iter().filter(|(_, client)| client.is_quiet(cx.now));
        for (node, is_over) in quiet
            .map(|(&node, client)| {
                (node, client.is_empty() || cx.now > client.heard + cx.settings.abandon_after.0)
            })
            .collect::<Vec<_>>()
        {
            // The owner may have given this node up, or restarted. A lease tells it what is here.
            if is_over { self.forget(node, ledger, cx) } else { self.send_lease(node, cx) }
        }
        self.age_petitions(cx);
        if self.has_rules() {
            self.review(ledger, cx);
        }
        self.keep_time(ledger, cx);
        self.settle(ledger, cx);
    }

    pub(crate) fn excuse_silence(&mut self, now: Duration) {
        self.clients.values_mut().for_each(|client| client.heard = now);
        self.attendance.depart(now);
    }

    pub(crate) fn on_moved(&mut self, ledger: &mut Ledger, cx: &mut Context) {
        self.clients.entry(cx.own.node).and_modify(|client| client.site = cx.own.site);
        for node in self.clients.keys().copied().filter(|&node| node != cx.own.node).collect::<Vec<_>>() {
            // What is dropped here belongs in no site's ledger.
            self.forget(node, &mut Ledger::default(), cx);
        }
        self.settle(ledger, cx);
    }

    pub(crate) fn on_stopping(&mut self, ledger: &mut Ledger, cx: &mut Context) {
        self.capacity = Needs::default();
        while let Some(&node) = self.clients.keys().next() {
            self.forget(node, ledger, cx);
            cx.tell_owner(node, ToOwner::Leaving);
        }
    }

    fn send_lease(&mut self, node: NodeId, cx: &mut Context) {
        let vitals = self.vitals();
        if let Some(client) = self.clients.get_mut(&node) {
            cx.tell_owner(node, client.lease(self.capacity, vitals, cx.now));
        }
    }

    fn forget(&mut self, node: NodeId, ledger: &mut Ledger, cx: &mut Context) {
        self.keep_only(node, &BTreeSet::new(), ledger, cx);
        self.clients.remove(&node);
    }

    /// Drops a run that its owner still counts on, which learns of it from the next lease.
    fn give_back(&mut self, node: NodeId, id: RunId, ledger: &mut Ledger, cx: &mut Context) {
        self.discard(node, id, false, ledger, cx);
        self.clients.entry(node).and_modify(|client| client.told = None);
    }

    fn discard(&mut self, node: NodeId, id: RunId, accepted: bool, ledger: &mut Ledger, cx: &mut Context) {
        if let Some(run) = self.remove(node, id, ledger, cx) {
            self.stopping.extend(run.has_started().then(|| ((node, id), run.taken())));
            cx.act(Action::DiscardRun(node, id));
        } else if let Some(client) = self.clients.get_mut(&node)
            && let Some(Finished { worth, .. }) = client.finished.remove(&id)
        {
            if client.site != cx.own.site {
                ledger.on_supplied(cx.own.node, client.site, worth, accepted);
            }
            cx.act(Action::DiscardRun(node, id));
        }
    }

    /// A random place behind the first of those who wait. At the back, a site whose demand comes and goes
    /// would never be served, and so never trade. At the front, a new identity would jump the queue.
    fn draw_turn(&self, node: NodeId, cx: &mut Context) -> Duration {
        let waiting = self.clients.iter().filter(|&(&other, client)| other != node && client.is_short);
        let first = waiting.map(|(_, client)| client.turn).min().unwrap_or(cx.now);
        cx.now - (cx.now - first).mul_f64(cx.rng.f64())
    }

    /// Takes a run out, as it was, and charges its owner for the seat.
    fn remove(&mut self, node: NodeId, id: RunId, ledger: &Ledger, cx: &mut Context) -> Option<Run> {
        let seated = self.unseat(node, id, ledger, cx);
        Some(Run { seated, ..self.clients.get_mut(&node)?.runs.remove(&id)? })
    }

    /// Frees a run's slots, and charges its owner for them. It gives since when it had them.
    fn unseat(&mut self, node: NodeId, id: RunId, ledger: &Ledger, cx: &mut Context) -> Option<Duration> {
        let turn = self.draw_turn(node, cx);
        let client = self.clients.get_mut(&node)?;
        let (run, site) = (client.runs.get_mut(&id)?, client.site);
        let (since, slots) = (run.seated.take()?, run.needs.cpus);
        client.turn = turn;
        let rivals = self.clients.iter().filter(|&(&other, client)| other != node && client.is_short);
        let rivals: Vec<_> = rivals.map(|(_, client)| client.site).collect();
        self.shares.charge((node, site), (slots, cx.now - since), &rivals, ledger, cx);
        Some(since)
    }
}
