//! Three schedulers in virtual time, each with jobs and slots. What the last one sends is forged.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use fastrand::Rng;
use troc_hostile::{mutate, peak_bytes};
use troc_model::units::Span;
use troc_model::{
    BlobRef, Content, Digest, Group, Input, Job, JobId, JobSpec, MAX_SLOTS, Needs, NodeId, Outcome, Plan,
    Report, SiteId, Stamp, TaskNumber, Text, codec,
};
use troc_scheduler::{
    Action, Cue, Ending, Event, Opening, Peer, RunId, Scheduler, Service, Settings, TICK, Workload,
};

const NODES: usize = 3;
const FORGER: usize = NODES - 1;
const SLOTS: u32 = 3;
const DURATION: Duration = Duration::from_secs(20);
/// A skirmish ends early once a forged lease has brought about so many events.
const MAX_EVENTS: usize = 4000;
/// The largest supplier that there can be, with 16 tasks queued behind each slot, and some to spare.
const MAX_ACTIONS: usize = 18 * MAX_SLOTS as usize;
const MAX_STEP_BYTES: usize = 128 << 20;
/// The network loses the rest of a burst.
const MAX_BURST: usize = 32;

/// An encoded message without its serial, which is two numbers.
pub(crate) fn body(message: &[u8]) -> &[u8] {
    let is_serial = |&len: &usize| codec::decode::<(u64, u64)>(&message[..len]).is_ok();
    &message[(2..message.len()).find(is_serial).unwrap()..]
}

pub(crate) struct Skirmish {
    /// What the last node meant to send.
    pub(crate) said: Vec<Vec<u8>>,
    /// How many forgeries have decoded.
    pub(crate) forged: u64,
    pub(crate) stored: BTreeSet<(JobId, TaskNumber)>,
    forgery: f64,
    rng: Rng,
    now: Duration,
    peers: [Peer; NODES],
    schedulers: [Scheduler; NODES],
    processes: BTreeSet<(usize, NodeId, RunId)>,
    events: BTreeMap<(Duration, u64), (usize, Event)>,
    planned: u64,
}

impl Skirmish {
    /// `forgery` is the share of the last node's messages that are forged.
    pub(crate) fn run(seed: u64, forgery: f64) -> Self {
        // The forger is a mate of the first node, or a site of its own.
        let sites = [0, 1, 2 * (seed % 2) as u8];
        let peers = std::array::from_fn(|index| Peer {
            node: NodeId([index as u8; 32]),
            site: SiteId([sites[index]; 32]),
            is_stranger: false,
        });
        let capacity = Needs { cpus: SLOTS, memory: 1 << 30, disk: 1 << 40 };
        let mut skirmish = Self {
            said: Vec::new(),
            forged: 0,
            stored: BTreeSet::new(),
            forgery,
            rng: Rng::with_seed(seed),
            now: Duration::ZERO,
            peers,
            schedulers: peers.map(|peer| Scheduler::new(peer, 1, capacity, Settings::default())),
            processes: BTreeSet::new(),
            events: BTreeMap::new(),
            planned: 0,
        };
        for index in 0..NODES {
            skirmish.plan(0, index, Event::Tick);
            let drain_ms = skirmish.rng.u64(..40_000);
            skirmish.plan(drain_ms, index, Event::Serving(Service::Drained));
            skirmish.plan(drain_ms + 1000, index, Event::Serving(Service::Open));
            skirmish.plan(drain_ms / 4, index, Event::Enquired(peers[(index + 1) % NODES].node));
            (0..2).for_each(|number| skirmish.plan_job(index, number));
        }
        for _ in 0..MAX_EVENTS {
            let ((at, _), (index, event)) = skirmish.events.pop_first().unwrap();
            if at > DURATION {
                break;
            }
            skirmish.now = at;
            skirmish.step(index, event);
        }
        skirmish
    }

    fn plan_job(&mut self, index: usize, number: u8) {
        let mut spec =
            JobSpec { command: vec!["true".into()], retries: self.rng.u32(..2), ..JobSpec::default() };
        spec.sweep = vec![Group::Range(format!("1-{}", self.rng.u8(1..20)).parse().unwrap())];
        match self.rng.u8(..8) {
            // More than any bound on a step allows.
            0 if number == 1 => spec.sweep = vec![Group::Range("1-200000".parse().unwrap())],
            1 => spec.verify = Some(2),
            2 => spec.cpus = Some(2),
            3..6 => {
                spec.sweep =
                    vec![Group::Values((0..16).map(|task| format!("f{}", task % 4).into()).collect())];
                spec.inputs = vec!["{}".into()];
            }
            6 => {
                (spec.checkpoint, spec.checkpoint_every) = (Some("state".into()), Some(Span::secs(1)));
                spec.deadline = Some(Span::secs(9));
            }
            _ => spec.require = vec!["guests < 2".into(), "job.cpus * 2 > 1 ~ 3 weight 2".into()],
        }
        let plan = Plan::new(spec).unwrap();
        let file = |name: Text| {
            let content = Content::Blob(BlobRef { digest: Digest::of(&name), size: 16 << 20 });
            (name, Input::File { content, stamp: Stamp { mode: 0, modified_ns: 0 } })
        };
        let inputs = plan.sharing().unwrap().into_keys().map(file).collect();
        let (id, tasks) = (JobId([index as u8, number, 0, 0, 0, 0]), (1..plan.tasks() + 1).into());
        let workload = Arc::new(Workload::new(Job::new(plan, inputs).unwrap()));
        let (start_ms, resumed) = (self.rng.u64(..12_000), self.rng.u8(..4) == 0);
        self.plan(start_ms, index, Event::Opened(Opening { resumed, ..Opening::new(id, workload, tasks) }));
    }

    fn plan(&mut self, delay_ms: u64, index: usize, event: Event) {
        self.planned += 1;
        self.events.insert((self.now + Duration::from_millis(delay_ms), self.planned), (index, event));
    }

    fn step(&mut self, index: usize, event: Event) {
        match &event {
            Event::Tick => self.plan(TICK.as_millis() as u64, index, Event::Tick),
            Event::Ended(owner, run, _) | Event::Vacated(owner, run, _)
                if !self.processes.remove(&(index, *owner, *run)) =>
            {
                return;
            }
            _ => {}
        }
        let (is_tick, scheduler) = (matches!(event, Event::Tick), &mut self.schedulers[index]);
        let (peak, ()) = peak_bytes(|| scheduler.handle(self.now, event));
        let actions: Vec<Action> = std::iter::from_fn(|| scheduler.poll()).collect();
        assert!(actions.len() <= MAX_ACTIONS, "one event gives {} actions", actions.len());
        assert!(peak <= MAX_STEP_BYTES, "one event takes {peak} bytes");
        assert!(scheduler.slots_in_use() <= SLOTS, "overbooked");
        for job in (0..2).filter(|_| is_tick).map(|number| JobId([index as u8, number, 0, 0, 0, 0])) {
            assert_eq!(scheduler.progress(job).is_some(), scheduler.explain(job, None).is_some());
        }
        let mut sends = 0;
        for action in actions {
            sends += usize::from(matches!(action, Action::Send(..)));
            if sends <= MAX_BURST || !matches!(action, Action::Send(..)) {
                self.perform(index, action);
            }
        }
    }

    /// The serial stays, or the receiver would soon take every message for an old one.
    fn forge(&mut self, message: &[u8]) -> Vec<u8> {
        let serial = &message[..message.len() - body(message).len()];
        let earlier = &self.said[self.rng.usize(..self.said.len())];
        let body = match self.rng.u8(..8) {
            0 => body(earlier).to_vec(),
            1 => mutate(body(earlier), &mut self.rng),
            _ => mutate(body(message), &mut self.rng),
        };
        if self.rng.u8(..200) == 0 { mutate(message, &mut self.rng) } else { [serial, &body].concat() }
    }

    fn perform(&mut self, index: usize, action: Action) {
        let ending = |outcome| Ending {
            lacked_source: false,
            report: Report { elapsed_ms: 700, ..Report::bare(outcome) },
            fingerprint: Digest([0; 32]),
        };
        match action {
            Action::Send(to, mut message) => {
                if index == FORGER {
                    let bytes = codec::encode(&message);
                    self.said.push(bytes.clone());
                    if self.rng.f64() < self.forgery {
                        message = (0..).find_map(|_| codec::decode(&self.forge(&bytes)).ok()).unwrap();
                        self.forged += 1;
                    }
                }
                // A forgery may name a node that does not exist.
                if let Some(to) = self.peers.iter().position(|peer| peer.node == to) {
                    self.plan(20, to, Event::Received(self.peers[index], message));
                }
            }
            Action::Search(search) => {
                for other in (0..NODES).filter(|&other| other != index) {
                    self.plan(2, index, Event::Found(self.peers[other], Vec::new()));
                }
                self.plan(3, index, Event::Searched(search));
            }
            Action::Identify(node) => {
                self.plan(0, index, Event::Found(self.peers[usize::from(node.0[0])], Vec::new()))
            }
            Action::Wake(delay) => self.plan(delay.as_millis() as u64 + 1, index, Event::Woken),
            Action::Store(verdict) if self.rng.u8(..10) == 0 => {
                self.plan(300, index, Event::NotStored(verdict.run, "the fetch broke".into()));
            }
            Action::Store(verdict) => {
                assert!(self.stored.insert((verdict.run.job, verdict.run.task)), "two results");
                self.plan(100, index, Event::Stored(verdict.run));
            }
            Action::Look(owner, job, blobs) => {
                self.plan(
                    1,
                    index,
                    Event::Looked(owner.node, job, (0..blobs.len() as u32).step_by(2).collect()),
                );
            }
            Action::Stage(owner, run, task) => {
                self.plan(300 * task.inputs.len() as u64, index, Event::Staged(owner.node, run));
            }
            Action::Start(owner, run) => {
                assert!(self.processes.insert((index, owner, run)), "a run is started twice");
                let (time_ms, code) =
                    (self.rng.u64(300..2000), [0, 0, 0, 0, 0, 0, 1, 127][self.rng.usize(..8)]);
                self.plan(time_ms, index, Event::Ended(owner, run, ending(Outcome::Exited(code))));
            }
            Action::Cue(owner, run, cue @ (Cue::Save | Cue::Terminate)) => {
                let content = Content::Blob(BlobRef::of(&self.planned.to_le_bytes()));
                let state = Some(Input::File { content, stamp: Stamp { mode: 0, modified_ns: 0 } });
                self.plan(
                    30,
                    index,
                    if cue == Cue::Save { Event::Saved } else { Event::Vacated }(owner, run, state),
                );
            }
            Action::Keep(_, run, checkpoint) => self.plan(100, index, Event::Kept(run, Some(checkpoint))),
            Action::Discard(owner, run) => {
                self.plan(2, index, Event::Ended(owner, run, ending(Outcome::Signaled(9))))
            }
            _ => {}
        }
    }
}
