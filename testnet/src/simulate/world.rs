//! The nodes, the clock, and the loop that takes one step after another.

use std::collections::{BTreeMap, VecDeque};
use std::io;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use troc_model::{Checkpoint, JobId, NodeId};
use troc_scheduler::{Action, Event, Message, Peer, RunId, Scheduler, Search, TICK, Verdict};

use super::audit::Audit;
use super::borrowed::Trip;
use super::faults::Fault;
use super::jobs::{Order, Submission};
use super::journal::Write;
use super::node::{Memory, Node, index_of};
use super::runs::RunKey;
use super::scenario::Scenario;
use super::summary::Summary;
use super::transfers::Transfers;
use crate::interrupt;

/// What a node takes for a small deed of its own, such as a write.
pub(super) const MOMENT: Duration = Duration::from_millis(1);
/// So many steps at one instant are a loop.
const MAX_STEPS_AT_ONCE: u64 = 10_000_000;

pub(super) enum Step {
    /// It happens within one life of a node, and waits while that is suspended.
    Local(usize, u64, Box<Local>),
    Deliver(NodeId, Peer, Box<Message>),
    Start(usize),
    NewIdentity(usize),
    Submit(Order),
    Cancel(JobId),
    MoveBytes,
    Strike(Fault),
    Mend(u64),
    Depart(usize, Trip),
    LookForRest,
}

pub(super) enum Local {
    Tick,
    Tell(Event),
    Search(Search),
    Open(JobId),
    Fetch(Box<Verdict>),
    /// From that supplier.
    FetchCheckpoint(NodeId, RunId, Checkpoint),
    Commit,
    /// With the run's serial.
    End(RunKey, u64),
}

pub(super) struct World<'a> {
    pub(super) scenario: &'a Scenario,
    pub(super) now: Duration,
    pub(super) rng: fastrand::Rng,
    pub(super) nodes: Vec<Node<'a>>,
    /// Each site's nodes.
    pub(super) sites: Vec<Vec<usize>>,
    /// Those of each that Kademlia names as its master, the latest first.
    pub(super) records: Vec<VecDeque<usize>>,
    pub(super) jobs: BTreeMap<JobId, Submission<'a>>,
    /// The jobs that have yet to end, those still to be submitted included.
    pub(super) jobs_left: u64,
    /// For each partition, the nodes whose messages do not reach the others.
    pub(super) partitions: BTreeMap<u64, Vec<bool>>,
    pub(super) transfers: Transfers,
    pub(super) audit: Audit,
    pub(super) summary: Summary,
    agenda: BTreeMap<(Duration, u64), Box<Step>>,
    serials: u64,
    trace: Option<&'a mut dyn io::Write>,
}

impl<'a> World<'a> {
    pub(super) fn new(scenario: &'a Scenario, seed: u64, trace: Option<&'a mut dyn io::Write>) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let (mut nodes, mut sites, mut places) = (Vec::new(), Vec::<Vec<usize>>::new(), BTreeMap::new());
        let salt = rng.u64(..);
        for kind in scenario.nodes.iter().map(|table| table.get_ref()) {
            for copy in 0..kind.sites.0 {
                let site = *places.entry((&kind.site, copy)).or_insert(sites.len());
                sites.resize(places.len(), Vec::new());
                for _ in 0..kind.count.0 {
                    sites[site].push(nodes.len());
                    nodes.push(Node::new(kind, nodes.len(), site, salt));
                }
            }
        }
        Self {
            summary: Summary::new(seed, scenario),
            transfers: Transfers::new(scenario.policy()),
            scenario,
            now: Duration::ZERO,
            rng,
            nodes,
            records: vec![VecDeque::new(); sites.len()],
            sites,
            jobs: BTreeMap::new(),
            jobs_left: 0,
            partitions: BTreeMap::new(),
            audit: Audit::default(),
            agenda: BTreeMap::new(),
            serials: 0,
            trace,
        }
    }

    /// Runs to the scenario's end, or to the first violation.
    pub(super) fn run(&mut self) -> Result<()> {
        self.plan_trips();
        for index in 0..self.nodes.len() {
            let kind = self.nodes[index].kind;
            self.plan(kind.start.0, Step::Start(index));
            if let Some(every) = kind.new_identity_every {
                let first = kind.start.0 + every.0.mul_f64(self.rng.f64());
                self.plan(first, Step::NewIdentity(index));
            }
        }
        self.plan_jobs();
        self.plan_faults();
        if self.scenario.duration.is_none() {
            let starts = self.nodes.iter().map(|node| node.kind.start.0);
            self.plan(starts.fold(self.scenario.faults.until.0, Duration::max), Step::LookForRest);
        }
        self.run_until(self.scenario.duration.map_or(Duration::MAX, |end| end.0))
    }

    /// It ends sooner if nothing is left to happen.
    pub(super) fn run_until(&mut self, end: Duration) -> Result<()> {
        let mut steps_at_once = 0;
        while let Some(next) = self.agenda.first_entry() {
            if next.key().0 > end {
                self.now = end;
                break;
            }
            let ((time, _), step) = next.remove_entry();
            steps_at_once = if time == self.now { steps_at_once + 1 } else { 0 };
            ensure!(steps_at_once < MAX_STEPS_AT_ONCE, "time stands still for {MAX_STEPS_AT_ONCE} steps");
            ensure!(!self.summary.steps.is_multiple_of(4096) || !interrupt::has_come(), "interrupted");
            (self.now, self.summary.steps) = (time, self.summary.steps + 1);
            self.take(*step)?;
        }
        Ok(())
    }

    fn take(&mut self, step: Step) -> Result<()> {
        match step {
            Step::Local(index, life, _) if life != self.nodes[index].life => {}
            Step::Local(index, ..) if self.now < self.nodes[index].asleep_until => {
                self.plan(self.nodes[index].asleep_until - self.now, step);
            }
            Step::Local(index, _, local) => self.take_local(index, *local)?,
            Step::Deliver(to, from, message) => self.deliver(to, from, message)?,
            Step::Start(index) => self.start(index)?,
            Step::NewIdentity(index) => self.change_identity(index)?,
            Step::Submit(order) => self.submit(order),
            Step::Cancel(job) => self.cancel(job),
            Step::MoveBytes => self.move_bytes()?,
            Step::Strike(fault) => self.strike(fault)?,
            Step::Mend(partition) => _ = self.partitions.remove(&partition),
            Step::Depart(index, trip) => self.depart(index, trip)?,
            Step::LookForRest if self.is_at_rest()? => self.agenda.clear(),
            Step::LookForRest => self.plan(TICK, step),
        }
        Ok(())
    }

    fn take_local(&mut self, index: usize, local: Local) -> Result<()> {
        match local {
            Local::Tick => {
                self.after(TICK, index, Local::Tick);
                self.observe(index)?;
                self.tell(index, Event::Tick)?;
                self.check_open_jobs(index)
            }
            Local::Tell(event) => self.tell(index, event),
            Local::Search(search) => self.search(index, search),
            Local::Open(job) => self.open(index, job, false),
            Local::Fetch(verdict) => self.fetch_result(index, verdict),
            Local::FetchCheckpoint(supplier, run, checkpoint) => {
                self.fetch_checkpoint(index, supplier, run, checkpoint)
            }
            Local::Commit => self.commit(index),
            Local::End(key, serial) => self.end_run(index, key, serial),
        }
    }

    /// A number that nothing else has had.
    pub(super) fn serial(&mut self) -> u64 {
        self.serials += 1;
        self.serials
    }

    pub(super) fn plan(&mut self, delay: Duration, step: Step) {
        let key = (self.now + delay, self.serial());
        self.agenda.insert(key, Box::new(step));
    }

    pub(super) fn after(&mut self, delay: Duration, index: usize, local: Local) {
        self.plan(delay, Step::Local(index, self.nodes[index].life, local.into()));
    }

    pub(super) fn note(&mut self, index: usize, what: std::fmt::Arguments) -> Result<()> {
        if let Some(trace) = &mut self.trace {
            writeln!(trace, "{:.6} n{index} {what}", self.now.as_secs_f64())?;
        }
        Ok(())
    }

    /// Gives a node's scheduler an event, and carries out what it decides.
    pub(super) fn tell(&mut self, index: usize, event: Event) -> Result<()> {
        match &event {
            Event::Opened(opening) => self.note(index, format_args!("< Opened({})", opening.id))?,
            event => self.note(index, format_args!("< {event:?}"))?,
        }
        let Some(scheduler) = &mut self.nodes[index].scheduler else { return Ok(()) };
        let started = Instant::now();
        scheduler.handle(self.now, event);
        self.summary.scheduler_time += started.elapsed();
        while let Some(action) = self.nodes[index].scheduler.as_mut().and_then(Scheduler::poll) {
            self.note(index, format_args!("> {action:?}"))?;
            self.perform(index, action)?;
        }
        Ok(())
    }

    fn perform(&mut self, index: usize, action: Action) -> Result<()> {
        let node = &mut self.nodes[index];
        match action {
            Action::Send(to, message) => self.send(index, to, message),
            Action::Wake(delay) => self.after(delay, index, Local::Tell(Event::Woken)),
            Action::Search(search) => {
                self.after(4 * self.scenario.latency.0 + MOMENT, index, Local::Search(search))
            }
            Action::Announce(true) => self.announce(index),
            // What others have stored of it stays.
            Action::Announce(false) => {}
            Action::Identify(other) => {
                self.tell(index, Event::Found(self.nodes[index_of(other)].peer, Vec::new()))?
            }
            Action::Admit(job, reader) => {
                node.memory.readers.entry(job).and_modify(|readers| _ = readers.insert(reader));
            }
            Action::Dismiss(job, reader) => {
                node.memory.readers.entry(job).and_modify(|readers| _ = readers.remove(&reader));
            }
            Action::Store(verdict) => self.store(index, verdict)?,
            Action::LeftOut(..)
            | Action::Watch(_)
            | Action::RecordSiteRules(_)
            | Action::Portray(..)
            | Action::Redial(_) => {}
            Action::Halt(job) => self.halt(job)?,
            Action::Close(job) => self.close(index, job)?,
            Action::Record(accounts) => {
                accounts.iter().try_for_each(|account| self.audit.check_account(account))?;
                self.write(index, Write::Accounts(accounts));
            }
            Action::Look(owner, job, blobs) => {
                let held = blobs.into_iter().zip(0..).filter(|&(blob, _)| node.cache.contains(blob));
                let event = Event::Looked(owner.node, job, held.map(|(_, place)| place).collect());
                self.after(MOMENT, index, Local::Tell(event));
            }
            Action::Stage(owner, run, task) => self.stage(index, owner, run, &task)?,
            Action::Start(owner, run) => self.start_run(index, (owner, run))?,
            Action::Cue(owner, run, cue) => self.cue(index, (owner, run), cue)?,
            Action::Keep(supplier, run, checkpoint) => self.keep(index, supplier, run, checkpoint),
            Action::Discard(owner, run) => self.discard(index, (owner, run))?,
        }
        Ok(())
    }

    /// Starts a node from what it has on disk, unless it is up.
    pub(super) fn start(&mut self, index: usize) -> Result<()> {
        let node = &mut self.nodes[index];
        if node.scheduler.is_some() || node.is_gone {
            return Ok(());
        }
        let (peer, settings) = (node.peer, self.scenario.settings(node.kind));
        node.scheduler = Some(Scheduler::new(peer, node.life, node.kind.capacity(), settings));
        self.note(index, format_args!("starts as {peer:?}"))?;
        self.introduce(index)?;
        self.observe(index)?;
        self.read_journal(index)?;
        self.tell(index, Event::Tick)?;
        // Nodes do not tick in step.
        let phase = TICK.mul_f64(self.rng.f64());
        self.after(phase, index, Local::Tick);
        Ok(())
    }

    /// Ends a node's process, with its tasks and its unfinished writes.
    pub(super) fn kill(&mut self, index: usize) -> Result<()> {
        self.drop_runs(index)?;
        let node = &mut self.nodes[index];
        (node.scheduler, node.asleep_until, node.life) = (None, Duration::ZERO, node.life + 1);
        let Memory { writes, .. } = std::mem::take(&mut node.memory);
        for write in writes {
            // A submitter that gets no answer tries again.
            if let Write::Job(order) = write {
                self.plan(TICK, Step::Submit(order));
            }
        }
        Ok(())
    }
}
