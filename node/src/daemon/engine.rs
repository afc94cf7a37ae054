//! Gives the scheduler its events, and carries out its actions. No action is waited for here.

use std::collections::{HashMap, VecDeque};
use std::sync::Arc;
use std::time::Duration;

use futures::FutureExt;
use rustix::time::{ClockId, clock_gettime};
use tokio::sync::{mpsc, oneshot};
use tokio_util::sync::{CancellationToken, DropGuard};
use troc_cache::Source;
use troc_discovery::Member;
use troc_model::{BlobRef, Content, INLINE_BYTES, JobId, NodeId, SiteId, Task, Text, codec};
use troc_runner::Trust;
use troc_scheduler::{Action, Cue, Event, Opening, Peer, RunId, Scheduler, TICK, Workload};
use troc_transfer::{Share, ShareId};

use super::checkpoints::Served;
use super::execute::Signals;
use super::indices::Enquirers;
use super::{Node, staging};
use crate::api::LeftOut;

/// How many bytes of tiny inputs one task's message may carry.
const MAX_INLINED_BYTES: u64 = 64 << 10;
const MAX_SITE_NAMES: usize = 100_000;
const MAX_LEFT_OUT: usize = 256;

pub(super) struct Engine {
    pub(super) scheduler: Scheduler,
    open_jobs: HashMap<JobId, OpenJob>,
    runs: HashMap<(NodeId, RunId), Controls>,
    /// The site whose ledger the scheduler has.
    site: SiteId,
    /// The names of the sites heard from, each with whether the journal has been given it.
    site_names: HashMap<SiteId, (String, bool)>,
    /// The latest. They outlast their jobs, as a short job may end before its user has asked.
    left_out: VecDeque<(JobId, LeftOut)>,
    pub(super) enquirers: Enquirers,
    pub(super) is_disk_full: bool,
}

struct Controls {
    start: Option<oneshot::Sender<()>>,
    cues: mpsc::UnboundedSender<Cue>,
    /// Stops the run, and frees what it left.
    _discard: DropGuard,
}

struct OpenJob {
    workload: Arc<Workload>,
    inputs: Share,
    checkpoints: Served,
    is_from_here: bool,
    /// Ends the fetching of its results when the job is closed.
    closed: DropGuard,
}

impl Engine {
    pub(super) fn new(scheduler: Scheduler, site: SiteId) -> Self {
        let (open_jobs, runs, site_names, left_out, enquirers) = Default::default();
        Self { scheduler, open_jobs, runs, site, site_names, left_out, enquirers, is_disk_full: false }
    }

    /// There are none unless the job is open, and its tasks checkpoint.
    pub(super) fn checkpoints_of(&mut self, job: JobId) -> Option<&mut Served> {
        let open = self.open_jobs.get_mut(&job)?;
        open.workload.job().plan().spec().checkpoint.is_some().then_some(&mut open.checkpoints)
    }

    pub(super) fn left_out(&self, job: JobId) -> Vec<LeftOut> {
        self.left_out.iter().filter(|(of, _)| *of == job).map(|(_, entry)| entry.clone()).collect()
    }

    /// The names of these sites that the journal lacks.
    pub(super) fn names_to_record(&mut self, sites: impl Iterator<Item = SiteId>) -> Vec<(SiteId, String)> {
        let take = |site| {
            let (name, is_recorded) = self.site_names.get_mut(&site)?;
            (!std::mem::replace(is_recorded, true)).then(|| (site, name.clone()))
        };
        sites.filter_map(take).collect()
    }
}

pub(super) fn peer(member: &Member) -> Peer {
    Peer { node: member.id, site: member.site, is_stranger: member.is_stranger }
}

/// Counts suspension, and ignores changes of the date.
pub(super) fn now() -> Duration {
    clock_gettime(ClockId::Boottime).try_into().unwrap_or_default()
}

impl Node {
    pub(super) async fn drive(self: Arc<Self>, mut messages: mpsc::Receiver<(Member, Vec<u8>)>) {
        let mut ticks = tokio::time::interval(TICK);
        ticks.set_missed_tick_behavior(tokio::time::MissedTickBehavior::Delay);
        loop {
            tokio::select! {
                _ = ticks.tick() => {
                    self.remeasure();
                    self.handle(Event::Tick);
                }
                Some((member, bytes)) = messages.recv() => self.receive(member, &bytes),
            }
        }
    }

    fn receive(self: &Arc<Self>, member: Member, bytes: &[u8]) {
        match codec::decode(bytes) {
            Ok(message) => {
                let (mut engine, from) = (self.engine.lock(), peer(&member));
                if engine.site_names.len() < MAX_SITE_NAMES {
                    engine.site_names.entry(member.site).or_insert((member.site_name, false));
                }
                self.step(&mut engine, Event::Received(from, message));
            }
            Err(error) => tracing::debug!(from = member.name, %error, "ignored a message"),
        }
    }

    pub(super) fn handle(self: &Arc<Self>, event: Event) {
        self.step(&mut self.engine.lock(), event);
    }

    /// Has tasks of a job run. `uses` says how many tasks read each blob of its inputs.
    pub(super) fn open_job(
        self: &Arc<Self>,
        opening: Opening,
        uses: HashMap<BlobRef, u64>,
        checkpoints: Served,
    ) {
        let id = opening.id;
        let mut engine = self.engine.lock();
        engine.open_jobs.entry(id).or_insert_with(|| OpenJob {
            workload: opening.workload.clone(),
            inputs: self.data.share(ShareId::of(&id), uses),
            checkpoints,
            is_from_here: opening.is_from_here,
            closed: CancellationToken::new().drop_guard(),
        });
        self.step(&mut engine, Event::Opened(opening));
    }

    fn step(self: &Arc<Self>, engine: &mut Engine, event: Event) {
        let site = if let Event::Moved(site) = event { site } else { engine.site };
        engine.scheduler.handle(now(), event);
        while let Some(action) = engine.scheduler.poll() {
            self.perform(engine, action);
        }
        engine.site = site;
    }

    fn perform(self: &Arc<Self>, engine: &mut Engine, action: Action) {
        match action {
            Action::Send(node, mut message) => {
                if let Some((run, task)) = message.task_mut() {
                    let from = task.checkpoint.as_ref().and_then(|terms| terms.from.as_ref());
                    from.zip(engine.checkpoints_of(run.job))
                        .inspect(|(from, served)| served.admit(run, from, node));
                    self.inline_tiny_inputs(task);
                }
                self.grid.discovery().send(node, codec::encode(&message));
            }
            Action::Search(search) => _ = tokio::spawn(self.clone().search(search)),
            Action::Announce(is_master) => {
                let discovery = self.grid.discovery();
                tokio::spawn(async move { discovery.announce(is_master).await });
            }
            Action::Identify(node) => {
                if let Some(member) = self.grid.discovery().member(node) {
                    engine.scheduler.handle(now(), Event::Found(peer(&member), member.grids));
                }
            }
            Action::Admit(job, node) => {
                _ = engine.open_jobs.get(&job).inspect(|job| job.inputs.set_reader(node, true))
            }
            Action::Dismiss(job, node) => {
                if let Some(job) = engine.open_jobs.get(&job) {
                    job.inputs.set_reader(node, false);
                    job.checkpoints.dismiss(node);
                }
            }
            Action::Keep(supplier, run, checkpoint) => {
                if let Some(OpenJob { workload, closed, .. }) = engine.open_jobs.get(&run.job) {
                    let (workload, closed) = (workload.clone(), closed.token().clone());
                    tokio::spawn(self.clone().keep_checkpoint((supplier, run), checkpoint, workload, closed));
                }
            }
            Action::Watch(sensors) => self.watch_sensors(sensors),
            Action::RecordSiteRules(rules) => {
                let node = self.clone();
                self.runs.spawn_blocking(move || node.record_site_rules(rules));
            }
            Action::Portray(node, portrait) => {
                engine
                    .enquirers
                    .remove(&node)
                    .into_iter()
                    .flatten()
                    .for_each(|reply| _ = reply.send(portrait.clone()));
            }
            Action::Redial(node) => self.grid.discovery().redial(node),
            Action::Wake(delay) => {
                let node = self.clone();
                tokio::spawn(tokio::time::sleep(delay).map(move |()| node.handle(Event::Woken)));
            }
            Action::Store(verdict) => {
                if let Some(job) = engine.open_jobs.get(&verdict.run.job) {
                    tokio::spawn(self.clone().store_result(
                        *verdict,
                        engine.site,
                        job.closed.token().clone(),
                    ));
                }
            }
            Action::LeftOut(job, node, reason) => {
                if engine.left_out.len() == MAX_LEFT_OUT {
                    engine.left_out.pop_front();
                }
                engine.left_out.push_back((job, LeftOut { node: self.names(node).0, reason }));
            }
            Action::Halt(job) => _ = self.runs.spawn(self.clone().halt(job)),
            Action::Record(accounts) => {
                let names = engine.names_to_record(accounts.iter().map(|account| account.site));
                self.runs.spawn(self.clone().record(engine.site, accounts, names));
            }
            Action::Look(owner, job, blobs) => _ = tokio::spawn(self.clone().look(owner, job, blobs)),
            Action::Close(job) => {
                engine.open_jobs.remove(&job).into_iter().for_each(|job| job.checkpoints.free());
                self.job_closed.notify_waiters();
                self.result_stored.notify_waiters();
            }
            Action::Stage(owner, run, task) => {
                let (discarded, (start, started)) = (CancellationToken::new(), oneshot::channel());
                let (cue, cues) = mpsc::unbounded_channel();
                let controls =
                    Controls { start: Some(start), cues: cue, _discard: discarded.clone().drop_guard() };
                engine.runs.insert((owner.node, run), controls);
                let is_from_here = engine.open_jobs.get(&run.job).is_some_and(|job| job.is_from_here);
                let trust = match owner.site == engine.site {
                    true if owner.node == self.grid.id && is_from_here => Trust::OwnUser,
                    true => Trust::Site,
                    false => Trust::Guest,
                };
                let terms = staging::terms(&task, trust);
                // Said here, and not only by the run itself, so that such tasks start in their order.
                if self.is_staged_at_once(owner, &task, &terms) {
                    engine.scheduler.handle(now(), Event::Staged(owner.node, run));
                }
                self.runs.spawn(self.clone().execute(
                    owner,
                    run,
                    *task,
                    terms,
                    Signals { started, cues, discarded },
                ));
            }
            Action::Start(owner, run) => {
                let start = engine.runs.get_mut(&(owner, run)).and_then(|controls| controls.start.take());
                _ = start.map(|start| start.send(()));
            }
            Action::Cue(owner, run, cue) => {
                _ = engine.runs.get(&(owner, run)).map(|controls| controls.cues.send(cue))
            }
            Action::Discard(owner, run) => _ = engine.runs.remove(&(owner, run)),
        }
    }

    async fn look(self: Arc<Self>, owner: Peer, job: JobId, blobs: Vec<BlobRef>) {
        let held =
            (0..).zip(blobs).filter(|&(_, blob)| self.data.is_staged_for(blob, owner.node, owner.site));
        self.handle(Event::Looked(owner.node, job, held.map(|(place, _)| place).collect()));
    }

    fn inline_tiny_inputs(&self, task: &mut Task) {
        let mut room = MAX_INLINED_BYTES;
        let saved = task.checkpoint.iter_mut().flat_map(|terms| &mut terms.from).map(|from| &mut from.state);
        for input in task.inputs.iter_mut().map(|(_, input)| input).chain(saved) {
            let mut bytes = Vec::new();
            if let Content::Blob(blob) = *input.content()
                && blob.size <= INLINE_BYTES.min(room)
                && self.store.copy_to(blob, &mut bytes).is_ok()
                && BlobRef::of(&bytes) == blob
            {
                room -= blob.size;
                *input.content_mut() = Content::Inline(Text(bytes));
            }
        }
    }
}
