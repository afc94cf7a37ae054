//! What owners say of their tasks, and the analysis that a pool makes of it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use troc_model::NodeId;

/// The longest time that an owner is believed when it names one.
const MAX_TIME: Duration = Duration::from_secs(366 * 86_400);

/// One owner's tasks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Load {
    /// The owner's tasks since it started.
    pub served: Served,
    /// The tasks that wait for a slot, by how many slots each takes.
    pub waiting: BTreeMap<u32, Waiting>,
    /// The tasks that are at each supplier.
    pub suppliers: BTreeMap<NodeId, Work>,
}

/// Counters of an owner's tasks, which only grow.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Served {
    /// How many tasks have arrived.
    pub arrived: u64,
    /// How many tasks have finished.
    pub finished: u64,
    /// The sum of the finished tasks' delays. A delay is the time from arrival to finish, less the run time.
    pub delay_seconds: f64,
}

/// Tasks that wait.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Waiting {
    /// How many tasks there are.
    pub tasks: u64,
    /// The sum of how long the tasks have waited.
    pub waited_seconds: f64,
    /// The sum of how long the tasks are expected to run.
    pub work_seconds: f64,
}

/// The tasks at one supplier.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Work {
    /// How many tasks there are.
    pub tasks: u32,
    /// The sum of how long the tasks have run.
    pub done: Duration,
    /// The sum of how long the tasks are expected to go on.
    pub left: Duration,
    /// The longest that one of the tasks is expected to go on.
    pub longest: Duration,
}

impl Work {
    /// The work of one task, which has run for `done` and is expected to go on for `left`.
    pub fn of(done: Duration, left: Duration) -> Self {
        Self { tasks: 1, done, left, longest: left }
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.tasks = self.tasks.saturating_add(other.tasks);
        self.done = self.done.saturating_add(other.done).min(MAX_TIME);
        self.left = self.left.saturating_add(other.left).min(MAX_TIME);
        self.longest = self.longest.max(other.longest).min(MAX_TIME);
    }
}

/// The site's tasks since the last round, apart from waiting tasks that fit no node of the pool.
#[derive(Default)]
pub(super) struct Analysis {
    /// The mean delay of the tasks that have finished and of those that still wait.
    pub(super) mean_delay: Duration,
    /// How many tasks have arrived.
    pub(super) arrived: f64,
    /// How many tasks have finished.
    pub(super) finished: f64,
    /// How many tasks wait.
    pub(super) waiting: f64,
    /// How long the waiting tasks have waited, on average.
    pub(super) mean_wait: Duration,
    /// How many of the pool's nodes would start all waiting tasks at once.
    pub(super) nodes_to_start_all: f64,
    /// How many seconds one of the pool's nodes would take over all waiting tasks.
    pub(super) node_seconds: f64,
    /// The tasks of all owners at each supplier.
    pub(super) suppliers: BTreeMap<NodeId, Work>,
}

impl Analysis {
    pub(super) fn has_open_tasks(&self) -> bool {
        self.waiting > 0.0 || !self.suppliers.is_empty()
    }
}

/// Remembers each owner's counters from one round to the next.
#[derive(Default)]
pub(super) struct Monitor(BTreeMap<NodeId, Served>);

impl Monitor {
    pub(super) fn analyse(&mut self, loads: Vec<(NodeId, Load)>, slots_per_node: u32) -> Analysis {
        let last_round = std::mem::take(&mut self.0);
        let mut analysis = Analysis::default();
        let mut delay_seconds = 0.0;
        let mut waited_seconds = 0.0;
        for (owner, Load { served, waiting, suppliers }) in loads {
            self.0.insert(owner, served);
            // What an owner counted before the pool first heard from it is too old to matter.
            let before = last_round.get(&owner).copied().unwrap_or(served);
            let has_restarted = served.arrived < before.arrived || served.finished < before.finished;
            let before = if has_restarted { Served::default() } else { before };
            analysis.arrived += (served.arrived - before.arrived) as f64;
            analysis.finished += (served.finished - before.finished) as f64;
            delay_seconds += (served.delay_seconds - before.delay_seconds).max(0.0);
            for (slots_per_task, waiting) in waiting.range(1..=slots_per_node) {
                let tasks_per_node = f64::from(slots_per_node / slots_per_task);
                analysis.waiting += waiting.tasks as f64;
                analysis.nodes_to_start_all += waiting.tasks as f64 / tasks_per_node;
                analysis.node_seconds += waiting.work_seconds.max(0.0) / tasks_per_node;
                waited_seconds += waiting.waited_seconds.max(0.0);
            }
            for (node, work) in suppliers {
                analysis.suppliers.entry(node).or_default().add(work);
            }
        }
        analysis.mean_delay = mean_time(delay_seconds + waited_seconds, analysis.finished + analysis.waiting);
        analysis.mean_wait = mean_time(waited_seconds, analysis.waiting);
        analysis
    }
}

fn mean_time(sum_of_seconds: f64, count: f64) -> Duration {
    if count > 0.0 {
        Duration::try_from_secs_f64(sum_of_seconds / count).map_or(MAX_TIME, |mean| mean.min(MAX_TIME))
    } else {
        Duration::ZERO
    }
}
