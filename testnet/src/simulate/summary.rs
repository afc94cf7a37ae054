//! What one run of a scenario comes to.

use std::collections::BTreeMap;
use std::fmt;
use std::ops::Range;
use std::time::Duration;

use serde::Serialize;
use troc_model::internal::{Instant, Needs};
use troc_model::units::Size;
use troc_scheduler::internal::Verdict;

use super::node::Node;
use super::scenario::Scenario;
use crate::markdown;

/// The figures of one seed. All but `scheduler_time` follow from the scenario and the seed.
#[derive(Default, Serialize)]
pub(crate) struct Summary {
    seed: u64,
    /// From the first submission to the end of the last job, or of the scenario's `duration`.
    pub(crate) seconds: f64,
    pub(super) jobs_ended: u64,
    mean_job_seconds: f64,
    pub(crate) succeeded: u64,
    pub(super) failed: u64,
    /// Each reason for which tasks have failed, with the number of those tasks.
    pub(super) failures: BTreeMap<String, u64>,
    /// Runs whose results were outvoted.
    pub(super) dissents: u64,
    pub(crate) runs: u64,
    /// The runs that started from a checkpoint.
    pub(crate) resumed: u64,
    /// The checkpoints that reached an owner's disk.
    pub(crate) checkpoints: u64,
    /// The checkpoints with which a site has earned a favour.
    pub(super) checkpoint_favours: u64,
    pub(super) pauses: u64,
    /// The runs that a supplier declined because of its sandbox.
    pub(super) declined: u64,
    /// The runs that a supplier started for a stranger.
    pub(super) stranger_runs: u64,
    /// The share of all slots' time that processes took, from `measure_from` on.
    pub(crate) slots_busy: f64,
    pub(crate) origin_bytes: u64,
    pub(super) fetched_bytes: u64,
    pub(super) torrent_bytes: u64,
    /// The bytes that have entered each site of the topology.
    pub(crate) site_bytes: Vec<u64>,
    /// The downloads that have ended with a whole blob.
    pub(crate) downloads: u64,
    /// The most neighbours that one node has had in one swarm.
    pub(crate) most_neighbours: usize,
    /// The routes that a receiver could not follow to their end.
    pub(super) failed_routes: u64,
    pub(super) messages: u64,
    /// The most messages that one node has sent and received in one second of the clock, from the first submission on.
    pub(crate) most_messages_in_a_second: u64,
    /// The runs that owners have assigned through heads.
    pub(super) tasks_in_parcels: u64,
    /// The most heads that one owner has had at once.
    pub(crate) most_heads: usize,
    /// The messages that were sent in the first release's encoding.
    pub(super) released_messages: u64,
    pub(super) damaged_blobs: u64,
    /// How often results of a pipeline were taken back.
    pub(super) retractions: u64,
    /// How often a task that ran again made different bytes.
    pub(super) changed_outputs: u64,
    pub(super) temporary_bytes_moved: u64,
    pub(super) steerings: u64,
    /// How often a task was stopped at the floor of free space.
    pub(super) waits_for_disk: u64,
    /// How often a result found no room on its owner's disk.
    pub(super) results_delayed: u64,
    pub(super) upgrades: u64,
    /// How many removals, revocations and site settings administrators have made.
    pub(crate) site_changes: u64,
    /// How many nodes have joined with a token.
    pub(crate) joins: u64,
    /// How many nodes their sites have shut out.
    pub(crate) shut_out: u64,
    pub(super) invariant_checks: u64,
    pub(super) faults: u64,
    pub(super) steps: u64,
    /// The sites' trade by their name, from `measure_from` on.
    pub(crate) sites: BTreeMap<String, Trade>,
    /// The real time that all schedulers together have taken.
    #[serde(skip)]
    pub(crate) scheduler_time: Duration,
    #[serde(skip)]
    pub(crate) ended_jobs: Vec<EndedJob>,
    /// `origin_bytes`, `fetched_bytes` and `torrent_bytes`, as they were when a job last ended.
    #[serde(skip)]
    bytes_at_last_end: [u64; 3],
    #[serde(skip)]
    first_submission: Option<Instant>,
    #[serde(skip)]
    last_download: Instant,
    #[serde(skip)]
    last_end: Instant,
    #[serde(skip)]
    measure_from: Instant,
}

/// A job's time, and the bytes that all nodes fetched between the end of the previous job and the end of this one.
pub(crate) struct EndedJob {
    pub(crate) time: Duration,
    pub(crate) origin_bytes: u64,
    pub(crate) fetched_bytes: u64,
    pub(crate) torrent_bytes: u64,
}

/// The slot-seconds of all sites of one name.
#[derive(Clone, Default, Serialize)]
pub(crate) struct Trade {
    pub(crate) sites: u32,
    pub(super) own: f64,
    pub(crate) borrowed: f64,
    pub(crate) lent: f64,
}

impl Summary {
    pub(super) fn new(seed: u64, scenario: &Scenario) -> Self {
        let kinds = scenario.nodes.iter().map(|table| table.get_ref());
        let sites = kinds.map(|kind| (kind.site.clone(), Trade { sites: kind.sites.0, ..Trade::default() }));
        Self {
            seed,
            sites: sites.collect(),
            site_bytes: vec![0; scenario.topology.as_ref().map_or(0, |topology| topology.sites.len())],
            measure_from: Instant::at(scenario.measure_from.0),
            ..Self::default()
        }
    }

    pub(super) fn on_submitted(&mut self, now: Instant) {
        self.first_submission.get_or_insert(now);
    }

    pub(super) fn note_messages_in_a_second(&mut self, count: u64) {
        if self.first_submission.is_some() {
            self.most_messages_in_a_second = self.most_messages_in_a_second.max(count);
        }
    }

    pub(super) fn on_job_ended(&mut self, submitted: Instant, now: Instant) {
        self.jobs_ended += 1;
        self.last_end = now;
        let totals = [self.origin_bytes, self.fetched_bytes, self.torrent_bytes];
        let before = std::mem::replace(&mut self.bytes_at_last_end, totals);
        let [origin_bytes, fetched_bytes, torrent_bytes] =
            std::array::from_fn(|kind| totals[kind] - before[kind]);
        self.ended_jobs.push(EndedJob { time: now - submitted, origin_bytes, fetched_bytes, torrent_bytes });
    }

    pub(super) fn count_fetched(&mut self, bytes: u64, is_from_origin: bool, is_by_torrent: bool) {
        self.fetched_bytes += bytes;
        self.origin_bytes += if is_from_origin { bytes } else { 0 };
        self.torrent_bytes += if is_by_torrent { bytes } else { 0 };
    }

    pub(super) fn on_downloaded(&mut self, now: Instant) {
        self.downloads += 1;
        self.last_download = now;
    }

    /// From the first submission on.
    pub(crate) fn seconds_until_last_download(&self) -> f64 {
        (self.last_download - self.first_submission.unwrap_or_default()).as_secs_f64()
    }

    pub(super) fn on_result(&mut self, verdict: &Verdict) {
        self.dissents += verdict.dissenters.len() as u64;
        if verdict.report.outcome.is_success() {
            self.succeeded += 1;
        } else {
            self.failed += 1;
            *self.failures.entry(verdict.report.outcome.to_string()).or_default() += 1;
        }
    }

    pub(super) fn count_slot_time(
        &mut self,
        supplier: &Node,
        owner: &Node,
        needs: Needs,
        time: Range<Instant>,
    ) {
        let seconds = (time.end - time.start.max(self.measure_from)).as_secs_f64();
        let mut add = |node: &Node, column: fn(&mut Trade) -> &mut f64| {
            if let Some(trade) = self.sites.get_mut(&node.kind.site) {
                *column(trade) += seconds * f64::from(needs.cpus);
            }
        };
        if supplier.site == owner.site {
            add(owner, |trade| &mut trade.own);
        } else {
            add(owner, |trade| &mut trade.borrowed);
            add(supplier, |trade| &mut trade.lent);
        }
    }

    pub(super) fn finish(mut self, scenario: &Scenario, nodes: &[Node]) -> Self {
        let start = self.first_submission.unwrap_or_default();
        let end = scenario.duration.map_or(self.last_end, |duration| Instant::at(duration.0));
        self.seconds = (end - start).as_secs_f64();
        let job_seconds: f64 = self.ended_jobs.iter().map(|job| job.time.as_secs_f64()).sum();
        self.mean_job_seconds = if self.jobs_ended > 0 { job_seconds / self.jobs_ended as f64 } else { 0.0 };
        let offered = |node: &Node| {
            let from = start.max(self.measure_from).max(Instant::at(node.kind.start.0));
            (end - from).as_secs_f64() * f64::from(node.kind.capacity().cpus)
        };
        let offered: f64 = nodes.iter().map(offered).sum();
        let used: f64 = self.sites.values().map(|trade| trade.own + trade.lent).sum();
        self.slots_busy = if offered > 0.0 { used / offered } else { 0.0 };
        self
    }

    pub(super) fn headline(&self) -> String {
        let Self { seed, seconds, jobs_ended, succeeded, failed, runs, faults, .. } = self;
        format!(
            "seed {seed}: {seconds:.2} s; jobs ended: {jobs_ended}; tasks: {succeeded} succeeded, {failed} failed; \
             runs: {runs}; faults: {faults}"
        )
    }
}

impl fmt::Display for Summary {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        writeln!(f, "{}", self.headline())?;
        for (reason, count) in &self.failures {
            writeln!(f, "{count} failed: {reason}")?;
        }
        writeln!(
            f,
            "mean job time: {:.2} s; slots busy: {:.1}%",
            self.mean_job_seconds,
            100.0 * self.slots_busy
        )?;
        let Self { pauses, checkpoints, resumed, .. } = self;
        writeln!(f, "pauses: {pauses}; checkpoints: {checkpoints}; runs that went on from one: {resumed}")?;
        writeln!(f, "fetched: {}; from origins: {}", Size(self.fetched_bytes), Size(self.origin_bytes))?;
        let Self { messages, steps, scheduler_time, .. } = self;
        writeln!(f, "messages: {messages}; steps: {steps}; real time in schedulers: {scheduler_time:.2?}")?;
        let row = |(name, trade): (&String, &Trade)| {
            let figures = [trade.own, trade.borrowed, trade.lent].map(|seconds| format!("{seconds:.0}"));
            [name.clone(), trade.sites.to_string()].into_iter().chain(figures).collect()
        };
        let header = ["site", "sites", "own slot-seconds", "borrowed", "lent"];
        write!(f, "\n{}", markdown::table(&header, self.sites.iter().map(row)))
    }
}
