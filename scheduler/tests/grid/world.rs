//! Schedulers in virtual time, with a network that can lose, repeat and delay messages.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use troc_model::{Group, Job, JobId, JobSpec, NodeId, Outcome, Plan, RangeSet, Report, SiteId, TaskNumber};
use troc_scheduler::{Action, Event, Peer, RunId, Scheduler, Settings, TICK};

pub(crate) fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

/// How a task's attempt behaves on a node.
type Script = Box<dyn Fn(usize, TaskNumber, u32) -> (Duration, Outcome)>;

struct Node {
    peer: Peer,
    slots: u32,
    incarnation: u64,
    scheduler: Option<Scheduler>,
    processes: BTreeSet<(NodeId, RunId)>,
    kept: BTreeSet<(NodeId, RunId)>,
    jobs: BTreeMap<JobId, Arc<Job>>,
}

/// A task's one result.
#[derive(Debug, PartialEq)]
pub(crate) struct Stored {
    pub(crate) node: usize,
    pub(crate) attempt: u32,
    pub(crate) outcome: Outcome,
    pub(crate) at: Duration,
}

enum Step {
    /// A message reaches whichever incarnation is up.
    Deliver(Event),
    Local(u64, Event),
    Commit(u64, RunId, Stored),
}

pub(crate) struct World {
    pub(crate) now: Duration,
    pub(crate) loss: f64,
    pub(crate) script: Script,
    pub(crate) results: BTreeMap<(JobId, TaskNumber), Stored>,
    pub(crate) starts: Vec<(usize, JobId, TaskNumber)>,
    pub(crate) messages: u64,
    /// Nodes that neither send nor receive.
    pub(crate) cut: BTreeSet<usize>,
    pub(crate) rng: fastrand::Rng,
    nodes: Vec<Node>,
    steps: BTreeMap<(Duration, u64), (usize, Step)>,
    planned: u64,
}

impl World {
    /// Nodes are given as their site and slots.
    pub(crate) fn new(seed: u64, nodes: &[(u8, u32)]) -> Self {
        let node = |(index, &(site, slots)): (usize, &(u8, u32))| Node {
            peer: Peer { node: NodeId([index as u8; 32]), site: SiteId([site; 32]) },
            slots,
            incarnation: 0,
            scheduler: None,
            processes: BTreeSet::new(),
            kept: BTreeSet::new(),
            jobs: BTreeMap::new(),
        };
        let mut world = Self {
            now: Duration::ZERO,
            loss: 0.0,
            script: Box::new(|_, _, _| (ms(1000), Outcome::Exited(0))),
            results: BTreeMap::new(),
            starts: Vec::new(),
            messages: 0,
            cut: BTreeSet::new(),
            rng: fastrand::Rng::with_seed(seed),
            nodes: nodes.iter().enumerate().map(node).collect(),
            steps: BTreeMap::new(),
            planned: 0,
        };
        (0..nodes.len()).for_each(|index| world.start(index));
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
        node.scheduler = Some(Scheduler::new(node.peer, node.incarnation, node.slots, Settings::default()));
        for (id, job) in node.jobs.clone() {
            let open: RangeSet =
                (1..=job.plan().tasks()).filter(|&task| !self.results.contains_key(&(id, task))).collect();
            self.handle(index, Event::Opened(id, job, open));
        }
        self.after(TICK, index, Event::Tick);
    }

    pub(crate) fn submit(&mut self, index: usize, tasks: u64, spec: JobSpec) -> JobId {
        let sweep = vec![Group::Range(format!("1-{tasks}").parse().unwrap())];
        let plan = Plan::new(JobSpec { command: vec!["true".into()], sweep, ..spec }).unwrap();
        let job = Arc::new(Job::new(plan, BTreeMap::new()).unwrap());
        let id = JobId([index as u8, self.nodes[index].jobs.len() as u8, 0, 0, 0, 0]);
        self.nodes[index].jobs.insert(id, job.clone());
        self.handle(index, Event::Opened(id, job, (1..tasks + 1).into()));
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
                Step::Local(_, Event::Ended(owner, run, _)) if !node.processes.remove(&(owner, run)) => {}
                Step::Local(_, Event::Tick) => {
                    self.after(TICK, index, Event::Tick);
                    self.handle(index, Event::Tick);
                }
                Step::Deliver(event) | Step::Local(_, event) => self.handle(index, event),
                Step::Commit(_, run, stored) => {
                    assert_eq!(self.results.insert((run.job, run.task), stored), None, "two results");
                    self.handle(index, Event::Stored(run));
                }
            }
        }
        self.now = end;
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
        scheduler.handle(self.now, event);
        for action in std::iter::from_fn(|| scheduler.poll()).collect::<Vec<_>>() {
            self.perform(index, action);
        }
    }

    fn reaches(&self, from: usize, to: usize) -> bool {
        !self.cut.contains(&from) && !self.cut.contains(&to) && self.nodes[to].scheduler.is_some()
    }

    fn perform(&mut self, index: usize, action: Action) {
        let Node { peer, slots, incarnation, .. } = self.nodes[index];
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
            Action::Survey => {
                for other in 0..self.nodes.len() {
                    if other != index && self.reaches(index, other) {
                        self.after(
                            ms(2),
                            index,
                            Event::Found(self.nodes[other].peer, self.nodes[other].slots),
                        );
                    }
                }
                self.after(ms(3), index, Event::Surveyed);
            }
            Action::Store { run, supplier, attempt, report } => {
                let stored =
                    Stored { node: supplier.0[0].into(), attempt, outcome: report.outcome, at: self.now };
                match self.rng.f64() < self.loss / 4.0 {
                    true => self.after(ms(5), index, Event::NotStored(run, "the fetch broke".into())),
                    false => self.plan(ms(5), index, Step::Commit(incarnation, run, stored)),
                }
            }
            Action::Start { owner, run, attempt, .. } => {
                let node = &mut self.nodes[index];
                assert!(node.processes.insert((owner.node, run)) && node.kept.insert((owner.node, run)));
                assert!(node.processes.len() <= slots as usize, "more tasks than slots");
                self.starts.push((index, run.job, run.task));
                let (time, outcome) = (self.script)(index, run.task, attempt);
                self.after(time, index, Event::Ended(owner.node, run, Report::bare(outcome)));
            }
            Action::Discard(owner, run) => {
                assert!(self.nodes[index].kept.remove(&(owner, run)));
                self.after(ms(2), index, Event::Ended(owner, run, Report::bare(Outcome::Signaled(9))));
            }
            Action::Admit(..) | Action::Dismiss(..) | Action::Close(_) => {}
        }
    }
}
