//! Limiting how many large inputs an owner sends out for the first time at once.

use std::collections::BTreeMap;
use std::time::Duration;

use troc_model::internal::Instant;

use crate::internal::{RunId, Settings};

/// Fewer bytes than this leave the owner without waiting for admission.
pub(super) const ADMISSION_BYTES: u64 = 1 << 20;
/// A transfer is taken to be stuck after this many times its expected length, plus the margin.
const STUCK_FACTOR: u32 = 4;
const STUCK_MARGIN: Duration = Duration::from_secs(5);
/// The rate of a transfer, until one has been timed.
const ASSUMED_BYTES_PER_SECOND: f64 = 5e6;
/// The weight that earlier transfers keep in the rate, each time that another is timed.
const EARLIER_WEIGHT: f64 = 0.8;
/// A supplier is *slow* if the fastest recent transfer had more than this many times the supplier's rate.
const SLOW_FACTOR: f64 = 4.0;
/// The fastest rate is multiplied by this each time that a large transfer is timed, so that an old record fades.
const FASTEST_FADING: f64 = 0.95;
/// A transfer is taken to last at least this long, so that its rate is finite.
const SHORTEST_TRANSFER_SECONDS: f64 = 0.001;
const LONGEST_TRANSFER_SECONDS: f64 = 1e9;

/// The runs for which the owner is sending an input that no supplier has.
#[derive(Default)]
pub(super) struct Admissions {
    /// When each run's transfer is taken to be stuck, and no longer holds up others.
    stuck_at: BTreeMap<RunId, Instant>,
}

impl Admissions {
    pub(super) fn count(&self) -> usize {
        self.stuck_at.len()
    }

    pub(super) fn runs(&self) -> impl Iterator<Item = RunId> {
        self.stuck_at.keys().copied()
    }

    pub(super) fn has_room(&self, settings: &Settings) -> bool {
        self.is_below(settings.admission)
    }

    /// A slow supplier is admitted only while less than half of the limit is in use. Its transfers last longer, so slow
    /// suppliers would otherwise soon hold all admissions, and leave the owner's uplink mostly idle.
    pub(super) fn has_room_for_slow_supplier(&self, settings: &Settings) -> bool {
        self.is_below(settings.admission.div_ceil(2))
    }

    fn is_below(&self, limit: u32) -> bool {
        let is_unlimited = limit == 0;
        is_unlimited || self.count() < limit as usize
    }

    pub(super) fn admit(&mut self, run: RunId, expected_time: Duration, now: Instant) {
        self.stuck_at.insert(run, now + STUCK_MARGIN + STUCK_FACTOR * expected_time);
    }

    pub(super) fn end(&mut self, run: RunId) {
        self.stuck_at.remove(&run);
    }

    pub(super) fn end_stuck(&mut self, now: Instant) {
        self.stuck_at.retain(|_, stuck_at| now < *stuck_at);
    }
}

/// The rate of one transfer of inputs, among those that run at once. Recent transfers count most.
#[derive(Default)]
pub(super) struct TransferRate {
    bytes: f64,
    seconds: f64,
    /// The highest recent rate of a transfer of at least [`ADMISSION_BYTES`].
    fastest_bytes_per_second: f64,
}

impl TransferRate {
    /// Returns the transfer's own rate, unless it is too small to say much about the supplier's connection.
    pub(super) fn add(&mut self, bytes: u64, time: Duration) -> Option<f64> {
        let seconds = time.as_secs_f64().max(SHORTEST_TRANSFER_SECONDS);
        self.bytes = self.bytes * EARLIER_WEIGHT + bytes as f64;
        self.seconds = self.seconds * EARLIER_WEIGHT + seconds;
        let rate = (bytes >= ADMISSION_BYTES).then(|| bytes as f64 / seconds)?;
        self.fastest_bytes_per_second = (self.fastest_bytes_per_second * FASTEST_FADING).max(rate);
        Some(rate)
    }

    pub(super) fn is_slow(&self, bytes_per_second: f64) -> bool {
        SLOW_FACTOR * bytes_per_second < self.fastest_bytes_per_second
    }

    pub(super) fn bytes_per_second(&self) -> f64 {
        if self.bytes > 0.0 { self.bytes / self.seconds } else { ASSUMED_BYTES_PER_SECOND }
    }

    pub(super) fn time_for(&self, bytes: u64) -> Duration {
        Duration::from_secs_f64((bytes as f64 / self.bytes_per_second()).min(LONGEST_TRANSFER_SECONDS))
    }
}
