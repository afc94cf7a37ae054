//! How good a node is: its performance, its mobility and the cost of its link.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use troc_model::internal::Instant;

use crate::internal::Settings;

/// With this much for each slot, more adds nothing.
const AMPLE_MEMORY: f64 = (2_u64 << 30) as f64;
const AMPLE_DISK: f64 = (10_u64 << 30) as f64;
/// No peer is believed beyond this.
const MAX_PERFORMANCE: f64 = 10.0;
/// A link costs 1 more for each such round trip, and for each time that it is slower than this.
const UNIT_ROUND_TRIP: Duration = Duration::from_millis(10);
const UNIT_BYTES_PER_SECOND: f64 = 12.5e6;
/// One absence shows itself in several ways.
const LEAST_TIME_BETWEEN_DEPARTURES: Duration = Duration::from_secs(60);
/// The past fades over so many seconds.
const MEMORY_SECONDS: f64 = 7.0 * 86_400.0;
/// How long a task is taken to be, where nothing says.
pub(crate) const ASSUMED_TIME: Duration = Duration::from_secs(3600);

/// What a node has measured of its machine.
#[derive(Clone, Copy, Debug)]
pub struct Gauges {
    /// That of one core, where 1 is common.
    pub speed: f64,
    /// In bytes, like the next.
    pub free_memory: u64,
    /// For tasks.
    pub free_disk: u64,
    /// From 0 to 1. It is 1 on mains power.
    pub battery: f64,
}

impl Gauges {
    pub(crate) fn performance(self, slots: u32) -> f64 {
        let share = |bytes: u64, ample: f64| (bytes as f64 / f64::from(slots.max(1)) / ample).min(1.0);
        let room = share(self.free_memory, AMPLE_MEMORY) + share(self.free_disk, AMPLE_DISK);
        0.7 * self.speed + 0.1 * (room + self.battery)
    }
}

/// How long a node has been there, and how often it has left. Recent days count most.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Attendance {
    /// While it ran.
    pub seconds: f64,
    /// Stops, suspensions, drains, breaks in the network, and tasks handed back to make way for its user.
    pub departures: f64,
    #[serde(skip)]
    last: Option<Instant>,
}

impl Attendance {
    /// That of a node which has left so often in so long.
    pub fn of(departures: u32, time: Duration) -> Self {
        Self { seconds: time.as_secs_f64(), departures: departures.into(), last: None }
    }

    pub(crate) fn on_tick(&mut self) {
        let kept = 1.0 - 1.0 / MEMORY_SECONDS;
        (self.seconds, self.departures) = (self.seconds * kept + 1.0, self.departures * kept);
    }

    pub(crate) fn depart(&mut self, now: Instant) {
        if self.last.is_none_or(|last| now >= last + LEAST_TIME_BETWEEN_DEPARTURES) {
            (self.departures, self.last) = (self.departures + 1.0, Some(now));
        }
    }

    /// A node that was restarted while it was being set up is not held to that for long.
    pub(crate) fn departures_per_second(self) -> f64 {
        self.departures / self.seconds.max(ASSUMED_TIME.as_secs_f64())
    }
}

/// What a node says of itself.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub(crate) struct Vitals {
    pub(crate) performance: Option<f32>,
    /// The inverse of its mean time between disconnections.
    pub(crate) departures_per_second: f32,
}

impl Vitals {
    pub(crate) fn believable(self) -> Self {
        let performance = self.performance.filter(|index| index.is_finite());
        Self {
            performance: performance.map(|index| index.clamp(0.01, MAX_PERFORMANCE as f32)),
            departures_per_second: Some(self.departures_per_second)
                .filter(|rate| *rate >= 0.0)
                .map_or(0.0, |rate| rate.min(1.0)),
        }
    }
}

/// A node's indices, as another has them.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Indices {
    pub(crate) vitals: Vitals,
    pub(crate) round_trip: Option<Duration>,
    pub(crate) bytes_per_second: Option<f64>,
}

impl Indices {
    pub(crate) fn with_link_cost(vitals: Vitals, cost: f64) -> Self {
        Self { vitals, round_trip: None, bytes_per_second: Some(UNIT_BYTES_PER_SECOND / cost.max(1.0)) }
    }

    /// A slow answer is more often a busy node than a worse link.
    pub(crate) fn on_round_trip(&mut self, time: Duration) {
        self.round_trip = Some(self.round_trip.map_or(time, |known| time.min((known * 7 + time) / 8)));
    }

    pub(crate) fn on_transfer(&mut self, bytes: u64, time: Duration) {
        let rate = bytes as f64 / time.as_secs_f64().max(0.001);
        self.bytes_per_second = Some(self.bytes_per_second.map_or(rate, |known| known.midpoint(rate)));
    }

    pub(crate) fn performance(&self) -> f64 {
        self.vitals.performance.map_or(1.0, f64::from)
    }

    pub(crate) fn mobility(&self, work: Duration) -> f64 {
        work.as_secs_f64() * f64::from(self.vitals.departures_per_second)
    }

    pub(crate) fn link_cost(&self) -> f64 {
        let delay = self.round_trip.map_or(0.0, |time| time.div_duration_f64(UNIT_ROUND_TRIP));
        delay + self.bytes_per_second.map_or(1.0, |rate| (UNIT_BYTES_PER_SECOND / rate).max(1.0))
    }

    /// To an owner whose tasks take so long.
    pub(crate) fn worth(&self, work: Duration, settings: &Settings) -> f64 {
        self.performance().powf(settings.performance_weight)
            / self.link_cost().powf(settings.link_weight)
            / (1.0 + self.mobility(work)).powf(settings.mobility_weight)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn worth_follows_the_three_indices() {
        let vitals = Vitals { performance: Some(2.0), departures_per_second: 1.0 / 1024.0 };
        let mut indices = Indices { vitals, ..Indices::default() };
        indices.on_round_trip(Duration::from_millis(50));
        indices.on_transfer(1_250_000, Duration::from_secs(1));
        let work = Duration::from_secs(3072);
        assert_eq!((indices.link_cost(), indices.mobility(work)), (15.0, 3.0));
        let expected = 2.0 / (15_f64.powf(0.05) * 4_f64.powf(0.1));
        assert!((indices.worth(work, &Settings::default()) - expected).abs() < 1e-9);
    }

    #[test]
    fn one_absence_counts_once() {
        let mut attendance = Attendance::of(0, Duration::from_secs(7200));
        [100, 110, 400]
            .into_iter()
            .for_each(|time| attendance.depart(Instant::at(Duration::from_secs(time))));
        assert_eq!(attendance.departures_per_second(), 1.0 / 3600.0);
    }
}
