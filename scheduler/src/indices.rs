//! How good a node is: its performance, its mobility and the cost of its link.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use troc_model::internal::Instant;

use crate::internal::Settings;

/// More free memory than this for each slot adds nothing to a node's performance.
const AMPLE_MEMORY_BYTES: f64 = (2_u64 << 30) as f64;
/// More free disk than this for each slot adds nothing to a node's performance.
const AMPLE_DISK_BYTES: f64 = (10_u64 << 30) as f64;
/// The part of a core's speed in a node's performance.
const SPEED_WEIGHT: f64 = 0.7;
/// Free memory, free disk and the battery each have this part in a node's performance.
const RESOURCE_WEIGHT: f64 = 0.1;
/// The least and the greatest performance that a peer is believed to have.
const MIN_PERFORMANCE: f32 = 0.01;
const MAX_PERFORMANCE: f32 = 10.0;
/// A link's cost includes its round trip, counted in units of this time.
const UNIT_ROUND_TRIP: Duration = Duration::from_millis(10);
/// A link's cost includes the factor by which it is slower than this.
const UNIT_BYTES_PER_SECOND: f64 = 12.5e6;
/// Departures within this time count as one, as one absence shows itself in several ways.
const MIN_TIME_BETWEEN_DEPARTURES: Duration = Duration::from_secs(60);
/// A node's past attendance fades over about this many seconds.
const FADING_SECONDS: f64 = 7.0 * 86_400.0;
/// How long a task is taken to run, where nothing says how long it does.
pub(crate) const ASSUMED_TASK_TIME: Duration = Duration::from_secs(3600);

/// What a node has measured of its machine.
#[derive(Clone, Copy, Debug)]
pub struct Gauges {
    /// The speed of one core, where a common one has 1.
    pub speed: f64,
    /// The bytes of memory that are free.
    pub free_memory: u64,
    /// The bytes of disk that are free for tasks.
    pub free_disk: u64,
    /// The battery's charge, from 0 to 1. It counts as 1 on mains power.
    pub battery: f64,
}

impl Gauges {
    pub(crate) fn performance(self, slots: u32) -> f64 {
        let share = |bytes: u64, ample: f64| (bytes as f64 / f64::from(slots.max(1)) / ample).min(1.0);
        let room = share(self.free_memory, AMPLE_MEMORY_BYTES) + share(self.free_disk, AMPLE_DISK_BYTES);
        SPEED_WEIGHT * self.speed + RESOURCE_WEIGHT * (room + self.battery)
    }
}

/// How long a node has run, and how often it has left. Recent days count most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attendance {
    /// How many seconds the node has run.
    pub seconds: f64,
    /// How often the node has stopped, been suspended or drained, lost its network, or handed tasks back
    /// to make way for its user.
    pub departures: f64,
    #[serde(skip)]
    last_departure: Option<Instant>,
}

impl Attendance {
    /// The attendance of a node that has left this many times in this time.
    pub fn of(departures: u32, time: Duration) -> Self {
        Self { seconds: time.as_secs_f64(), departures: departures.into(), last_departure: None }
    }

    /// Adds a second, and lets the past fade by as much.
    pub(crate) fn on_tick(&mut self) {
        let share_kept = 1.0 - 1.0 / FADING_SECONDS;
        self.seconds = self.seconds * share_kept + 1.0;
        self.departures *= share_kept;
    }

    pub(crate) fn depart(&mut self, now: Instant) {
        if self.last_departure.is_none_or(|last| now >= last + MIN_TIME_BETWEEN_DEPARTURES) {
            self.departures += 1.0;
            self.last_departure = Some(now);
        }
    }

    /// The rate is taken over at least an hour, so that restarts while a node is set up count for little.
    pub(crate) fn departures_per_second(self) -> f64 {
        self.departures / self.seconds.max(ASSUMED_TASK_TIME.as_secs_f64())
    }
}

/// The indices that a node measures itself, and reports to others.
///
/// This type is sent as it is, so the order and the types of its fields never change.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct ReportedIndices {
    /// A node has no performance until it has measured its machine.
    pub(crate) performance: Option<f32>,
    /// The inverse of the node's mean time between departures.
    pub(crate) departures_per_second: f32,
}

impl ReportedIndices {
    /// Cuts what a peer has sent down to what an honest one could send.
    pub(crate) fn clamped(self) -> Self {
        let performance = self.performance.filter(|performance| performance.is_finite());
        let rate = self.departures_per_second;
        Self {
            performance: performance.map(|performance| performance.clamp(MIN_PERFORMANCE, MAX_PERFORMANCE)),
            departures_per_second: if rate >= 0.0 { rate.min(1.0) } else { 0.0 },
        }
    }
}

/// Another node's indices: those that it reports, and those that this node measures of the link to it.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Indices {
    pub(crate) reported: ReportedIndices,
    pub(crate) round_trip: Option<Duration>,
    pub(crate) bytes_per_second: Option<f64>,
}

impl Indices {
    /// The indices of an imagined node whose link has this cost.
    pub(crate) fn with_link_cost(reported: ReportedIndices, cost: f64) -> Self {
        Self { reported, round_trip: None, bytes_per_second: Some(UNIT_BYTES_PER_SECOND / cost.max(1.0)) }
    }

    /// The estimate falls at once, but rises only by an eighth of the difference. A slow answer is more
    /// often a busy node than a worse link.
    pub(crate) fn on_round_trip(&mut self, time: Duration) {
        self.round_trip = Some(self.round_trip.map_or(time, |known| time.min((known * 7 + time) / 8)));
    }

    pub(crate) fn on_transfer(&mut self, bytes_per_second: f64) {
        let known = self.bytes_per_second.unwrap_or(bytes_per_second);
        self.bytes_per_second = Some(known.midpoint(bytes_per_second));
    }

    pub(crate) fn performance(&self) -> f64 {
        self.reported.performance.map_or(1.0, f64::from)
    }

    /// How often the node would leave during a task of this length.
    pub(crate) fn mobility(&self, task_time: Duration) -> f64 {
        task_time.as_secs_f64() * f64::from(self.reported.departures_per_second)
    }

    pub(crate) fn link_cost(&self) -> f64 {
        let delay = self.round_trip.map_or(0.0, |time| time.div_duration_f64(UNIT_ROUND_TRIP));
        let slowness = self.bytes_per_second.map_or(1.0, |rate| (UNIT_BYTES_PER_SECOND / rate).max(1.0));
        delay + slowness
    }

    /// What the node is worth to an owner whose tasks are of this length.
    pub(crate) fn worth(&self, task_time: Duration, settings: &Settings) -> f64 {
        self.performance().powf(settings.performance_weight)
            / self.link_cost().powf(settings.link_weight)
            / (1.0 + self.mobility(task_time)).powf(settings.mobility_weight)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn worth_follows_the_three_indices() {
        let reported = ReportedIndices { performance: Some(2.0), departures_per_second: 1.0 / 1024.0 };
        let mut indices = Indices { reported, ..Indices::default() };
        indices.on_round_trip(Duration::from_millis(50));
        indices.on_transfer(1.25e6);
        let work = Duration::from_secs(3072);
        assert_eq!((indices.link_cost(), indices.mobility(work)), (15.0, 3.0));
        let expected = 2.0 / (15_f64.powf(0.05) * 4_f64.powf(0.1));
        assert!((indices.worth(work, &Settings::default()) - expected).abs() < 1e-9);
    }

    #[test]
    fn one_absence_counts_once() {
        let mut attendance = Attendance::of(0, Duration::from_secs(7200));
        for seconds in [100, 110, 400] {
            attendance.depart(Instant::at(Duration::from_secs(seconds)));
        }
        assert_eq!(attendance.departures_per_second(), 1.0 / 3600.0);
    }
}
