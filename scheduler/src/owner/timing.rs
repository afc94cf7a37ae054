//! What an owner has measured: how long tasks take and how fast inputs move.

use std::collections::BTreeMap;
use std::time::Duration;

use troc_model::NodeId;

/// Bytes a second, until a transfer has been timed.
const ASSUMED_RATE: f64 = 5e6;

#[derive(Clone, Copy, Default)]
struct Mean {
    total: Duration,
    count: u32,
}

impl Mean {
    fn add(&mut self, time: Duration) {
        // A task of no time at all still costs its launch.
        self.total += time.max(Duration::from_millis(1));
        self.count += 1;
    }

    fn get(self) -> Option<Duration> {
        self.total.checked_div(self.count)
    }
}

/// The times of one job's tasks that succeeded.
#[derive(Default)]
pub(super) struct TaskTimes {
    all: Mean,
    own_site: Mean,
    guests: BTreeMap<NodeId, Mean>,
}

impl TaskTimes {
    pub(super) fn mean(&self) -> Option<Duration> {
        self.all.get()
    }

    pub(super) fn add(&mut self, node: NodeId, is_own_site: bool, time: Duration) {
        self.all.add(time);
        if is_own_site { self.own_site.add(time) } else { self.guests.entry(node).or_default().add(time) }
    }

    /// How much faster than this site's own nodes one of another site is.
    pub(super) fn relative_power(&self, node: NodeId) -> f64 {
        let means = self.own_site.get().zip(self.guests.get(&node).and_then(|mean| mean.get()));
        means.map_or(1.0, |(here, there)| here.div_duration_f64(there))
    }
}

/// The rate of one transfer among those that run at once, with recent ones counting most.
#[derive(Default)]
pub(super) struct Rate {
    bytes: f64,
    seconds: f64,
}

impl Rate {
    pub(super) fn add(&mut self, bytes: u64, time: Duration) {
        self.bytes = self.bytes * 0.8 + bytes as f64;
        self.seconds = self.seconds * 0.8 + time.as_secs_f64().max(0.001);
    }

    pub(super) fn get(&self) -> f64 {
        if self.bytes > 0.0 { self.bytes / self.seconds } else { ASSUMED_RATE }
    }

    pub(super) fn time_for(&self, bytes: u64) -> Duration {
        Duration::from_secs_f64((bytes as f64 / self.get()).min(1e9))
    }
}
