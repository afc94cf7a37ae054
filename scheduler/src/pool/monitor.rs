//! What owners say of their tasks, and the signal that a pool makes of it.

use std::collections::BTreeMap;
use std::time::Duration;

use serde::{Deserialize, Serialize};
use troc_model::NodeId;

/// No longer time is believed of an owner.
const LONGEST: Duration = Duration::from_secs(366 * 86_400);

/// One owner's tasks.
#[derive(Clone, Debug, Default, Serialize, Deserialize)]
pub struct Load {
    /// Since it started.
    pub served: Served,
    /// Those that wait for a slot, by how many slots each takes.
    pub waiting: BTreeMap<u32, Waiting>,
    /// Those that are at a supplier.
    pub suppliers: BTreeMap<NodeId, Work>,
}

/// Counters that only grow.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Served {
    /// The tasks that have arrived.
    pub arrived: u64,
    /// Those that have finished.
    pub finished: u64,
    /// The sum of their delays: finish − arrival − run time.
    pub delay_seconds: f64,
}

/// Tasks that wait.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Waiting {
    /// How many.
    pub tasks: u64,
    /// The sum of how long they have waited.
    pub waited_seconds: f64,
    /// The sum of how long they are expected to run.
    pub work_seconds: f64,
}

/// The tasks at one supplier.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Work {
    /// How many.
    pub tasks: u32,
    /// The sum of how long they have run.
    pub done: Duration,
    /// The sum of how long they are expected to go on.
    pub left: Duration,
    /// The longest of those times.
    pub longest: Duration,
}

impl Work {
    /// That of one task.
    pub fn of(done: Duration, left: Duration) -> Self {
        Self { tasks: 1, done, left, longest: left }
    }

    pub(crate) fn add(&mut self, other: Self) {
        self.tasks = self.tasks.saturating_add(other.tasks);
        self.done = self.done.saturating_add(other.done).min(LONGEST);
        self.left = self.left.saturating_add(other.left).min(LONGEST);
        self.longest = self.longest.max(other.longest).min(LONGEST);
    }
}

/// The site's tasks since the last round, apart from those that wait and fit no node of the pool.
#[derive(Default)]
pub(super) struct Signal {
    /// The mean over those that finished and those that still wait.
    pub(super) delay: Duration,
    pub(super) arrived: f64,
    pub(super) finished: f64,
    pub(super) waiting: f64,
    /// The mean over those that wait.
    pub(super) waited: Duration,
    /// The nodes that would start them all at once.
    pub(super) room: f64,
    /// How long one node would take over them, in seconds.
    pub(super) work: f64,
    pub(super) suppliers: BTreeMap<NodeId, Work>,
}

impl Signal {
    pub(super) fn has_open_tasks(&self) -> bool {
        self.waiting > 0.0 || !self.suppliers.is_empty()
    }
}

/// Each owner's counters at the last round.
#[derive(Default)]
pub(super) struct Monitor(BTreeMap<NodeId, Served>);

impl Monitor {
    pub(super) fn analyse(&mut self, loads: Vec<(NodeId, Load)>, slots: u32) -> Signal {
        let (earlier, mut signal) = (std::mem::take(&mut self.0), Signal::default());
        let (mut delays, mut waits) = (0.0, 0.0);
        for (owner, Load { served, waiting, suppliers }) in loads {
            self.0.insert(owner, served);
            // An owner that is new here has an old past, and one that has restarted has none.
            let before = earlier.get(&owner).copied().unwrap_or(served);
            let has_restarted = served.arrived < before.arrived || served.finished < before.finished;
            let before = if has_restarted { Served::default() } else { before };
            signal.arrived += (served.arrived - before.arrived) as f64;
            signal.finished += (served.finished - before.finished) as f64;
            delays += (served.delay_seconds - before.delay_seconds).max(0.0);
            for (width, waiting) in waiting.range(1..=slots) {
                let side_by_side = f64::from(slots / width);
                signal.waiting += waiting.tasks as f64;
                signal.room += waiting.tasks as f64 / side_by_side;
                signal.work += waiting.work_seconds.max(0.0) / side_by_side;
                waits += waiting.waited_seconds.max(0.0);
            }
            suppliers
                .into_iter()
                .for_each(|(node, work)| signal.suppliers.entry(node).or_default().add(work));
        }
        let mean = |sum: f64, count: f64| match count > 0.0 {
            true => Duration::try_from_secs_f64(sum / count).map_or(LONGEST, |mean| mean.min(LONGEST)),
            false => Duration::ZERO,
        };
        signal.delay = mean(delays + waits, signal.finished + signal.waiting);
        signal.waited = mean(waits, signal.waiting);
        signal
    }
}
