//! Schedulers in virtual time, with a network that can lose, repeat and delay messages.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use troc_model::{
    BlobRef, Content, Digest, Group, Input, Job, JobId, JobSpec, Needs, NodeId, Outcome, Plan, RangeSet,
    Report, SiteId, Stamp, TaskNumber, Text,
};
use troc_scheduler::{
    Account, Action, Cue, Ending, Event, Favours, Opening, Peer, RunId, Scheduler, Search, Settings, TICK,
    Verdict, Workload,
};

pub(crate) const GIB: u64 = 1 << 30;
/// Every file has this size, and takes a second to fetch.
const FILE_BYTES: u64 = 16 << 20;

pub(crate) fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// How a task's attempt behaves on a node.
type Script = Box<dyn Fn(usize, TaskNumber, u32) -> (Duration, Outcome)>;

struct Process {
    ending: Ending,
    ends: Duration,
    /// Since when.
    paused: Option<Duration>,
}

struct Node {
    peer: Peer,
    slots: u32,
    incarnation: u64,
    scheduler: Option<Scheduler>,
    processes: BTreeMap<(NodeId, RunId), Process>,
    kept: BTreeSet<(NodeId, RunId)>,
    jobs: BTreeMap<JobId, Arc<Workload>>,
    files: BTreeSet<BlobRef>,
    received: BTreeMap<SiteId, u64>,
}

/// A task's one result.
#[derive(Debug, PartialEq)]
pub(crate) struct Stored {
    pub(crate) node: usize,
    pub(crate) attempt: u32,
    pub(crate) outcome: Outcome,
    pub(crate) dissenters: Vec<usize>,
}

enum Step {
    /// A message reaches whichever incarnation is up.
    Deliver(Event),
    Local(u64, Event),
    Commit(u64, Box<Verdict>),
}

pub(crate) struct World {
    pub(crate) now: Duration,
    pub(crate) loss: f64,
    /// How long a result takes to reach its owner's disk.
    pub(crate) storing: Duration,
    pub(crate) script: Script,
    pub(crate) results: BTreeMap<(JobId, TaskNumber), Stored>,
    pub(crate) starts: Vec<(usize, JobId, TaskNumber)>,
    pub(crate) messages: u64,
    /// When each node began to fetch each file.
    pub(crate) fetches: Vec<(Duration, usize, BlobRef)>,
    pub(crate) halted: Vec<JobId>,
    /// Nodes whose results differ from everyone else's.
    pub(crate) liars: BTreeSet<usize>,
    /// Nodes that neither send nor receive.
    pub(crate) cut: BTreeSet<usize>,
    pub(crate) rng: fastrand::Rng,
    nodes: Vec<Node>,
    steps: BTreeMap<(Duration, u64), (usize, Step)>,
    planned: u64,
    /// What the schedulers' clocks are ahead of `now`.
    epoch: Duration,
}

impl World {
    /// Nodes are given as their site and slots.
    pub(crate) fn new(seed: u64, nodes: &[(u8, u32)]) -> Self {
        let node = |(index, &(site, slots)): (usize, &(u8, u32))| Node {
            peer: Peer { node: NodeId([index as u8; 32]), site: SiteId([site; 32]), is_stranger: false },
            slots,
            incarnation: 0,
            scheduler: None,
            processes: BTreeMap::new(),
            kept: BTreeSet::new(),
            jobs: BTreeMap::new(),
            files: BTreeSet::new(),
            received: BTreeMap::new(),
        };
        let mut world = Self {
            now: Duration::ZERO,
            loss: 0.0,
            storing: ms(5),
            script: Box::new(|_, _, _| (ms(1000), Outcome::Exited(0))),
            results: BTreeMap::new(),
            starts: Vec::new(),
            messages: 0,
            fetches: Vec::new(),
            halted: Vec::new(),
            liars: BTreeSet::new(),
            cut: BTreeSet::new(),
            rng: fastrand::Rng::with_seed(seed),
            nodes: nodes.iter().enumerate().map(node).collect(),
            steps: BTreeMap::new(),
            planned: 0,
            epoch: Duration::ZERO,
        };
        (0..nodes.len()).for_each(|index| world.start(index));
        // The test's time begins once the trees have formed.
        world.run_for(3 * TICK - ms(1));
        world.epoch = 3 * TICK;
        let steps = std::mem::take(&mut world.steps).into_iter();
        world.steps =
            steps.map(|((at, planned), step)| ((at.saturating_sub(3 * TICK), planned), step)).collect();
        (world.now, world.messages) = (Duration::ZERO, 0);
        world
    }

    pub(crate) fn kill(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        node.scheduler = None;
        node.incarnation += 1;
        node.processes.clear();
        node.kept.clear();
    }

    /// Starts a node afresh from what it has on disk.
    pub(crate) fn start(&mut self, index: usize) {
        self.kill(index);
        let node = &mut self.nodes[index];
        let capacity = Needs { cpus: node.slots, memory: 4 * GIB, disk: 100 * GIB };
        node.scheduler = Some(Scheduler::new(node.peer, node.incarnation, capacity, Settings::default()));
        for (id, workload) in node.jobs.clone() {
            let tasks = 1..=workload.job().plan().tasks();
            let tasks: RangeSet = tasks.filter(|&task| !self.results.contains_key(&(id, task))).collect();
            self.handle(index, Event::Opened(Opening { resumed: true, ..Opening::new(id, workload, tasks) }));
        }
        self.after(Duration::ZERO, index, Event::Tick);
    }

    pub(crate) fn scheduler(&mut self, index: usize) -> &mut Scheduler {
        self.nodes[index].scheduler.as_mut().unwrap()
    }

    pub(crate) fn configure(&mut self, index: usize, change: impl FnOnce(&mut Settings)) {
        let mut settings = Settings::default();
        change(&mut settings);
        self.scheduler(index).configure(settings);
    }

    pub(crate) fn submit(&mut self, index: usize, tasks: u64, spec: JobSpec) -> JobId {
        let sweep = vec![Group::Range(format!("1-{tasks}").parse().unwrap())];
        self.open(index, JobSpec { sweep, ..spec })
    }

    /// Deals the files to the tasks round-robin.
    pub(crate) fn submit_with_files(&mut self, index: usize, tasks: u64, files: u64, spec: JobSpec) -> JobId {
        let sweep = vec![Group::Values((0..tasks).map(|task| format!("f{}", task % files).into()).collect())];
        self.open(index, JobSpec { sweep, inputs: vec!["{}".into()], ..spec })
    }

    fn open(&mut self, index: usize, spec: JobSpec) -> JobId {
        let plan = Plan::new(JobSpec { command: vec!["true".into()], ..spec }).unwrap();
        let file = |name: Text| {
            let content = Content::Blob(BlobRef { digest: Digest::of(&name), size: FILE_BYTES });
            (name, Input::File { content, stamp: Stamp { mode: 0, modified_ns: 0 } })
        };
        let (inputs, tasks) =
            (plan.sharing().unwrap().into_keys().map(file).collect(), (1..plan.tasks() + 1).into());
        let workload = Arc::new(Workload::new(Job::new(plan, inputs).unwrap()));
        let id = JobId([index as u8, self.nodes[index].jobs.len() as u8, 0, 0, 0, 0]);
        self.nodes[index].jobs.insert(id, workload.clone());
        self.handle(index, Event::Opened(Opening::new(id, workload, tasks)));
        id
    }

    pub(crate) fn of(&self, job: JobId) -> Vec<&Stored> {
        self.results.range((job, 0)..=(job, u64::MAX)).map(|(_, stored)| stored).collect()
    }

    pub(crate) fn is_at_rest(&self) -> bool {
        self.nodes.iter().all(|node| node.kept.is_empty() && node.scheduler.iter().all(Scheduler::is_idle))
    }

    pub(crate) fn run_to_rest(&mut self) {
        let deadline = self.now + ms(600_000);
        while !self.is_at_rest() {
            assert!(self.now < deadline, "the grid does not come to rest");
            self.run_for(ms(100));
        }
    }

    pub(crate) fn run_for(&mut self, time: Duration) {
        let end = self.now + time;
        while let Some(entry) = self.steps.first_entry().filter(|entry| entry.key().0 <= end) {
            let ((at, _), (index, step)) = entry.remove_entry();
            self.now = self.now.max(at);
            let node = &mut self.nodes[index];
            match step {
                Step::Local(life, _) | Step::Commit(life, ..) if life != node.incarnation => {}
                Step::Local(_, event @ Event::Ended(owner, run, _)) => {
                    let is_over = |process: &Process| {
                        process.ends <= self.now
                            && (process.paused.is_none() || !node.kept.contains(&(owner, run)))
                    };
                    if node.processes.get(&(owner, run)).is_some_and(is_over) {
                        node.processes.remove(&(owner, run));
                        self.handle(index, event);
                    }
                }
                Step::Local(_, Event::Tick) => {
                    self.after(TICK, index, Event::Tick);
                    self.handle(index, Event::Tick);
                }
                Step::Deliver(event) | Step::Local(_, event) => self.handle(index, event),
                Step::Commit(_, verdict) => self.commit(index, *verdict),
            }
        }
        self.now = end;
    }

    fn commit(&mut self, index: usize, Verdict { run, supplier, report, dissenters, favours, .. }: Verdict) {
        let dissenters = dissenters.iter().map(|node| node.0[0].into()).collect();
        let stored =
            Stored { node: supplier.0[0].into(), attempt: run.attempt, outcome: report.outcome, dissenters };
        assert_eq!(self.results.insert((run.job, run.task), stored), None, "two results");
        let node = &mut self.nodes[index];
        let credit = |(site, worth)| {
            let received = *node.received.entry(site).and_modify(|sum| *sum += worth).or_insert(worth);
            Account { node: node.peer.node, site, favours: Favours { received, ..Default::default() } }
        };
        let accounts = favours.into_iter().map(credit).collect();
        self.handle(index, Event::Recorded(accounts));
        self.handle(index, Event::Stored(run));
    }

    fn ending(&self, index: usize, outcome: Outcome, time: Duration) -> Ending {
        let fingerprint = Digest::of(format!("{outcome} {:?}", self.liars.get(&index)).as_bytes());
        Ending {
            report: Report { elapsed_ms: time.as_millis() as u64, ..Report::bare(outcome) },
            fingerprint,
            lacked_source: false,
        }
    }

    fn plan(&mut self, delay: Duration, index: usize, step: Step) {
        self.planned += 1;
        self.steps.insert((self.now + delay, self.planned), (index, step));
    }

    fn after(&mut self, delay: Duration, index: usize, event: Event) {
        self.plan(delay, index, Step::Local(self.nodes[index].incarnation, event));
    }

    pub(crate) fn handle(&mut self, index: usize, event: Event) {
        let Some(scheduler) = &mut self.nodes[index].scheduler else { return };
        scheduler.handle(self.epoch + self.now, event);
        for action in std::iter::from_fn(|| scheduler.poll()).collect::<Vec<_>>() {
            self.perform(index, action);
        }
    }

    fn reaches(&self, from: usize, to: usize) -> bool {
        !self.cut.contains(&from) && !self.cut.contains(&to) && self.nodes[to].scheduler.is_some()
    }

    /// Lets a process run until it ends, and checks that the node has room for it.
    fn launch(&mut self, index: usize, key @ (owner, run): (NodeId, RunId), ending: Ending, time: Duration) {
        self.after(time, index, Event::Ended(owner, run, ending.clone()));
        self.nodes[index].processes.insert(key, Process { ending, ends: self.now + time, paused: None });
        let Node { processes, slots, .. } = &self.nodes[index];
        let taken = processes.iter().map(|((owner, run), process)| {
            let needs = self.nodes[usize::from(owner.0[0])].jobs[&run.job].job().plan().needs();
            Needs { cpus: if process.paused.is_some() { 0 } else { needs.cpus }, ..needs }
        });
        assert!(
            taken.sum::<Needs>().fits(Needs { cpus: *slots, memory: 4 * GIB, disk: 100 * GIB }),
            "overbooked"
        );
    }

    fn perform(&mut self, index: usize, action: Action) {
        let Node { peer, incarnation, .. } = self.nodes[index];
        match action {
            Action::Send(to, message) => {
                self.messages += 1;
                let to = usize::from(to.0[0]);
                for _ in 0..1 + u8::from(self.rng.f64() < self.loss) {
                    let delay = if self.rng.f64() < self.loss { self.rng.u64(..15_000) } else { 1 };
                    if self.reaches(index, to) && self.rng.f64() >= self.loss {
                        self.plan(ms(delay), to, Step::Deliver(Event::Received(peer, message.clone())));
                    }
                }
            }
            Action::Search(search) => {
                for other in 0..self.nodes.len() {
                    let found = self.nodes[other].peer;
                    if other != index
                        && self.reaches(index, other)
                        && (found.site == peer.site) == (search == Search::Site)
                    {
                        self.after(ms(2), index, Event::Found(found, Vec::new()));
                    }
                }
                self.after(ms(3), index, Event::Searched(search));
            }
            Action::Identify(node) => {
                self.handle(index, Event::Found(self.nodes[usize::from(node.0[0])].peer, Vec::new()))
            }
            Action::Announce(_) => {}
            Action::Wake(delay) => self.after(delay, index, Event::Woken),
            Action::Store(verdict) => match self.rng.f64() < self.loss / 4.0 {
                true => self.after(ms(5), index, Event::NotStored(verdict.run, "the fetch broke".into())),
                false => self.plan(self.storing, index, Step::Commit(incarnation, verdict)),
            },
            Action::Look(owner, job, blobs) => {
                let held = (0..).zip(blobs).filter(|(_, blob)| self.nodes[index].files.contains(blob));
                self.after(
                    ms(1),
                    index,
                    Event::Looked(owner.node, job, held.map(|(place, _)| place).collect()),
                );
            }
            Action::Stage(owner, run, task) => {
                assert!(self.nodes[index].kept.insert((owner.node, run)));
                let mut ready = self.now;
                for blob in task
                    .inputs
                    .iter()
                    .filter_map(|(_, input)| input.content().blob())
                    .filter(|_| owner != peer)
                {
                    if self.nodes[index].files.insert(blob) {
                        self.fetches.push((self.now, index, blob));
                    }
                    let (began, ..) =
                        self.fetches.iter().find(|fetch| (fetch.1, fetch.2) == (index, blob)).unwrap();
                    ready = ready.max(*began + ms(1000));
                }
                self.after(ready - self.now, index, Event::Staged(owner.node, run));
            }
            Action::Start(owner, run) => {
                let node = &self.nodes[index];
                assert!(!node.processes.contains_key(&(owner, run)) && node.kept.contains(&(owner, run)));
                self.starts.push((index, run.job, run.task));
                let (time, outcome) = (self.script)(index, run.task, run.attempt);
                self.launch(index, (owner, run), self.ending(index, outcome, time), time);
            }
            Action::Cue(owner, run, cue) => {
                let process = self.nodes[index].processes.get_mut(&(owner, run)).unwrap();
                match (cue, process.paused.replace(self.now)) {
                    (Cue::Pause, None) => {}
                    (Cue::Resume, Some(since)) => {
                        let (ending, left) = (process.ending.clone(), process.ends.saturating_sub(since));
                        self.launch(index, (owner, run), ending, left);
                    }
                    _ => panic!("{cue:?} is out of turn"),
                }
            }
            Action::Discard(owner, run) => {
                let node = &mut self.nodes[index];
                assert!(node.kept.remove(&(owner, run)));
                let dying = node.processes.get_mut(&(owner, run)).map(|process| process.ends = self.now);
                let ending = self.ending(index, Outcome::Signaled(9), ms(0));
                dying.inspect(|()| self.after(ms(2), index, Event::Ended(owner, run, ending)));
            }
            Action::Halt(job) => self.halted.push(job),
            Action::Admit(..)
            | Action::Dismiss(..)
            | Action::LeftOut(..)
            | Action::Keep(..)
            | Action::Watch(_)
            | Action::RecordSiteRules(_)
            | Action::Portray(..)
            | Action::Redial(_)
            | Action::Close(_)
            | Action::Record(_) => {}
        }
    }
}
