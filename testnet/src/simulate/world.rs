//! The nodes, the clock, and the loop that takes one step after another.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::io;
use std::time::Duration;

use anyhow::{Result, ensure};
use troc_discovery::internal::records::COMPARISON_INTERVAL;
use troc_model::internal::Instant;
use troc_model::{BlobRef, JobId};
use troc_scheduler::internal::{Event, Search, TICK, Verdict};
use troc_transfer::Policy;
use troc_transfer::internal::SeatId;

use super::administration::Administration;
use super::audit::Audit;
use super::borrowed::Trip;
use super::downloads::{Download, DownloadKey};
use super::faults::Fault;
use super::jobs::{Order, Submission};
use super::links::DEFAULT_RATE;
use super::membership::ComparisonMessage;
use super::meshes::{Packet, Torrent, Uploads};
use super::network::Envelope;
use super::node::Node;
use super::offers::IncomingCheckpoint;
use super::runs::RunStep;
use super::scenario::Scenario;
use super::summary::Summary;
use super::trackers::CrowdKey;
use crate::interrupt;
use crate::topology::Topology;

/// How long a node takes for a small piece of work, such as a write.
pub(super) const MOMENT: Duration = Duration::from_millis(1);
/// More steps than this at one instant are taken to be an endless loop.
const MAX_STEPS_AT_ONCE: u64 = 10_000_000;
const STEPS_BETWEEN_INTERRUPT_CHECKS: u64 = 4096;

/// Something that is planned to happen. A `usize` is the index of a node.
pub(super) enum Step {
    /// The step belongs to one life of a node. It waits while the node is suspended, and a stop cancels it.
    Local {
        index: usize,
        life: u64,
        step: Box<Local>,
    },
    Deliver(Envelope),
    DeliverPacket(Packet),
    StartNode(usize),
    ChangeIdentity(usize),
    SubmitJob(Order),
    CancelJob(JobId),
    SteerJob(JobId),
    MoveBytes,
    InjectFault(Fault),
    HealPartition(u64),
    FreeDisk {
        index: usize,
        bytes: u64,
    },
    Depart(usize, Trip),
    Administer,
    DeliverComparison(ComparisonMessage),
    CheckForRest,
}

/// A step within a node's process.
pub(super) enum Local {
    Tick,
    HandleEvent(Event),
    AnswerSearch(Search),
    OpenJob(JobId),
    BeginFetchingResult(Box<Verdict>),
    FetchResult(Box<Verdict>),
    FetchCheckpoint(IncomingCheckpoint),
    ReportChangedOutputs(Box<Verdict>),
    CommitWrite,
    Run(RunStep),
    FindHolders(CrowdKey),
    StreamClosed(CrowdKey, SeatId),
    PiecesHashed(CrowdKey),
    CompareRecords,
    TickMesh,
    Meet(usize, Torrent),
    /// The node notices that its connection with this serial, to this other node, is broken.
    LinkEnds(usize, u64),
}

pub(super) struct World<'a> {
    pub(super) scenario: &'a Scenario,
    pub(super) policy: Policy,
    pub(super) topology: Topology,
    /// Whether messages pass through their real encodings.
    pub(super) encodes_messages: bool,
    /// All nodes read this one clock, which is at its origin when the scenario begins.
    pub(super) now: Instant,
    pub(super) rng: fastrand::Rng,
    pub(super) nodes: Vec<Node<'a>>,
    /// The nodes of each site.
    pub(super) sites: Vec<Vec<usize>>,
    /// For each site, the nodes that Kademlia names as its master, the latest first.
    pub(super) masters: Vec<VecDeque<usize>>,
    pub(super) jobs: BTreeMap<JobId, Submission<'a>>,
    /// The job of each backlog that has ever been open.
    pub(super) backlogs: BTreeMap<JobId, JobId>,
    /// How many jobs have yet to end, including those that have yet to be submitted.
    pub(super) jobs_left: u64,
    /// For each partition, the nodes whose messages do not reach the others.
    pub(super) partitions: BTreeMap<u64, Vec<bool>>,
    pub(super) downloads: BTreeMap<DownloadKey, Download>,
    /// The serials of the connections between meshes that are not broken.
    pub(super) connections: BTreeSet<u64>,
    /// Keyed by the sending node and the receiving node.
    pub(super) uploads: BTreeMap<(usize, usize), Uploads>,
    /// The nodes that have each blob in their caches.
    pub(super) holders: BTreeMap<BlobRef, BTreeSet<usize>>,
    /// Whether a [`Step::MoveBytes`] is planned.
    pub(super) is_slice_planned: bool,
    /// The nodes whose processes must be checked before the clock moves on.
    pub(super) changed_nodes: BTreeSet<usize>,
    pub(super) audit: Audit,
    pub(super) administration: Administration,
    pub(super) summary: Summary,
    /// The planned steps, by their time and then by the order in which they were planned.
    agenda: BTreeMap<(Instant, u64), Box<Step>>,
    serials: u64,
    trace: Option<&'a mut dyn io::Write>,
}

impl<'a> World<'a> {
    pub(super) fn new(scenario: &'a Scenario, seed: u64, trace: Option<&'a mut dyn io::Write>) -> Self {
        let mut rng = fastrand::Rng::with_seed(seed);
        let mut nodes = Vec::new();
        let mut sites: Vec<Vec<usize>> = Vec::new();
        let mut site_indices = BTreeMap::new();
        let salt = rng.u64(..);
        for kind in scenario.nodes.iter().map(|table| table.get_ref()) {
            for copy in 0..kind.sites.0 {
                let site = *site_indices.entry((&kind.site, copy)).or_insert(sites.len());
                sites.resize(site_indices.len(), Vec::new());
                for _ in 0..kind.count.0 {
                    sites[site].push(nodes.len());
                    nodes.push(Node::new(kind, nodes.len(), site, salt));
                }
            }
        }
        let rates = nodes.iter().map(|node| Some(node.kind.rate.map_or(DEFAULT_RATE, |rate| rate.0)));
        let topology = scenario
            .topology
            .as_ref()
            .map_or_else(|| Topology::flat(rates), |given| given.resized(nodes.len()));
        Self {
            scenario,
            topology,
            connections: BTreeSet::new(),
            uploads: BTreeMap::new(),
            policy: scenario.policy(),
            encodes_messages: scenario.has_released_nodes(),
            now: Instant::ORIGIN,
            rng,
            nodes,
            masters: vec![VecDeque::new(); sites.len()],
            sites,
            jobs: BTreeMap::new(),
            backlogs: BTreeMap::new(),
            jobs_left: 0,
            partitions: BTreeMap::new(),
            downloads: BTreeMap::new(),
            holders: BTreeMap::new(),
            is_slice_planned: false,
            changed_nodes: BTreeSet::new(),
            audit: Audit::default(),
            administration: Administration::default(),
            summary: Summary::new(seed, scenario),
            agenda: BTreeMap::new(),
            serials: 0,
            trace,
        }
    }

    /// Plans the starts of nodes, the jobs and the faults that the scenario asks for.
    pub(super) fn plan_scenario(&mut self) -> Result<()> {
        if self.scenario.faults.administration_every.is_some() {
            self.found_sites()?;
            self.plan_administration();
        }
        self.plan_trips();
        for index in 0..self.nodes.len() {
            let kind = self.nodes[index].kind;
            self.plan(kind.start.0, Step::StartNode(index));
            if let Some(every) = kind.new_identity_every {
                let first = kind.start.0 + every.0.mul_f64(self.rng.f64());
                self.plan(first, Step::ChangeIdentity(index));
            }
        }
        self.plan_jobs();
        self.plan_faults();
        if self.scenario.duration.is_none() {
            let starts = self.nodes.iter().map(|node| node.kind.start.0);
            self.plan(starts.fold(self.scenario.faults.until.0, Duration::max), Step::CheckForRest);
        }
        Ok(())
    }

    /// Runs to the scenario's end, or to the first violation.
    pub(super) fn run_to_end(&mut self) -> Result<()> {
        self.run_until(Instant::at(self.scenario.duration.map_or(Duration::MAX, |end| end.0)))
    }

    /// Takes the steps that are planned up to `end`.
    pub(super) fn run_until(&mut self, end: Instant) -> Result<()> {
        let mut steps_at_once = 0;
        while self.scenario.last_download.is_none_or(|last| self.summary.downloads < last)
            && let Some(next) = self.agenda.first_entry()
        {
            let (time, _) = *next.key();
            if time > end {
                return self.move_clock(end);
            }
            let step = next.remove();
            if time > self.now {
                self.move_clock(time)?;
                steps_at_once = 0;
            }
            steps_at_once += 1;
            ensure!(steps_at_once < MAX_STEPS_AT_ONCE, "time stands still for {MAX_STEPS_AT_ONCE} steps");
            if self.summary.steps.is_multiple_of(STEPS_BETWEEN_INTERRUPT_CHECKS) {
                ensure!(!interrupt::has_come(), "interrupted");
            }
            self.summary.steps += 1;
            self.take_step(*step)?;
        }
        Ok(())
    }

    fn move_clock(&mut self, time: Instant) -> Result<()> {
        while let Some(index) = self.changed_nodes.pop_first() {
            self.check_processes(index)?;
        }
        self.now = time;
        Ok(())
    }

    fn take_step(&mut self, step: Step) -> Result<()> {
        match step {
            Step::Local { index, life, .. } if life != self.nodes[index].life => {}
            Step::Local { index, .. } if self.now < self.nodes[index].asleep_until => {
                self.plan(self.nodes[index].asleep_until - self.now, step);
            }
            Step::Local { index, step, .. } => self.take_local_step(index, *step)?,
            Step::Deliver(envelope) => self.deliver(envelope)?,
            Step::DeliverPacket(packet) => self.deliver_packet(packet)?,
            Step::StartNode(index) => self.start_node(index)?,
            Step::ChangeIdentity(index) => self.change_identity(index)?,
            Step::SubmitJob(order) => self.submit_job(order),
            Step::SteerJob(job) => self.steer_job(job)?,
            Step::CancelJob(job) => self.cancel_job(job),
            Step::MoveBytes => self.move_bytes()?,
            Step::InjectFault(fault) => self.inject_fault(fault)?,
            Step::HealPartition(partition) => {
                self.partitions.remove(&partition);
            }
            Step::FreeDisk { index, bytes } => self.nodes[index].filler_bytes -= bytes,
            Step::Depart(index, trip) => self.depart(index, trip)?,
            Step::Administer => self.administer()?,
            Step::DeliverComparison(message) => self.deliver_comparison(message)?,
            Step::CheckForRest => {
                self.switch_off_excluded()?;
                if self.is_at_rest()? {
                    self.agenda.clear();
                } else {
                    self.plan(TICK, step);
                }
            }
        }
        Ok(())
    }

    fn take_local_step(&mut self, index: usize, step: Local) -> Result<()> {
        match step {
            Local::Tick => {
                self.after(TICK, index, Local::Tick);
                self.read_presence_sensor(index)?;
                self.tend_disk(index)?;
                self.handle_event(index, Event::Tick)?;
                self.check_open_jobs(index)?;
                let heads =
                    self.nodes[index].scheduler.as_ref().map_or(0, |scheduler| scheduler.heads().len());
                self.summary.most_heads = self.summary.most_heads.max(heads);
            }
            Local::HandleEvent(event) => self.handle_event(index, event)?,
            Local::AnswerSearch(search) => self.answer_search(index, search)?,
            Local::OpenJob(job) => self.open_job(index, job, false)?,
            Local::BeginFetchingResult(verdict) => self.begin_fetching_result(index, verdict)?,
            Local::ReportChangedOutputs(verdict) => self.report_changed_outputs(index, verdict)?,
            Local::FetchResult(verdict) => self.fetch_result(index, verdict)?,
            Local::FetchCheckpoint(incoming) => self.fetch_checkpoint(index, incoming)?,
            Local::CommitWrite => self.commit_write(index)?,
            Local::Run(step) => self.take_run_step(index, step)?,
            Local::FindHolders(crowd) => self.find_holders(index, crowd),
            Local::PiecesHashed(crowd) => self.on_pieces_hashed(index, crowd),
            Local::CompareRecords => {
                self.compare_records(index, 1);
                self.after(COMPARISON_INTERVAL, index, Local::CompareRecords);
            }
            Local::TickMesh => self.tick_mesh(index)?,
            Local::Meet(other, torrent) => self.meet(index, other, torrent)?,
            Local::LinkEnds(peer, connection) => self.on_link_ends(index, peer, connection)?,
            Local::StreamClosed(crowd, seat) => self.on_stream_closed(index, crowd, seat),
        }
        Ok(())
    }

    /// A number that is greater than all earlier ones.
    pub(super) fn next_serial(&mut self) -> u64 {
        self.serials += 1;
        self.serials
    }

    pub(super) fn plan(&mut self, delay: Duration, step: Step) {
        let key = (self.now + delay, self.next_serial());
        self.agenda.insert(key, Box::new(step));
    }

    /// Plans a step within a node's current life.
    pub(super) fn after(&mut self, delay: Duration, index: usize, step: Local) {
        self.plan(delay, Step::Local { index, life: self.nodes[index].life, step: Box::new(step) });
    }

    /// Adds a line about a node to the trace, if there is a trace.
    pub(super) fn note(&mut self, index: usize, what: std::fmt::Arguments) -> Result<()> {
        if let Some(trace) = &mut self.trace {
            writeln!(trace, "{:.6} n{index} {what}", self.now.reading().as_secs_f64())?;
        }
        Ok(())
    }
}
