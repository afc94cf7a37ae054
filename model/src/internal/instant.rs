//! Points in time, for the state machines that read no clock.

use std::ops::{Add, AddAssign, Sub};
use std::time::Duration;

/// A point on one node's clock, which never goes back and which counts suspension.
///
/// The clocks of two nodes have nothing in common, so an instant is never sent or stored. Arithmetic
/// saturates, as a length of time may come from a peer.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct Instant(Duration);

impl Instant {
    /// When the clock began.
    pub const ORIGIN: Self = Self(Duration::ZERO);

    /// The instant at which the clock shows `reading`.
    pub const fn at(reading: Duration) -> Self {
        Self(reading)
    }

    /// What the clock shows at this instant.
    pub const fn reading(self) -> Duration {
        self.0
    }
}

impl Add<Duration> for Instant {
    type Output = Self;

    #[inline]
    fn add(self, length: Duration) -> Self {
        Self(self.0.saturating_add(length))
    }
}

impl AddAssign<Duration> for Instant {
    #[inline]
    fn add_assign(&mut self, length: Duration) {
        *self = *self + length;
    }
}

/// The result is never before [`Instant::ORIGIN`].
impl Sub<Duration> for Instant {
    type Output = Self;

    #[inline]
    fn sub(self, length: Duration) -> Self {
        Self(self.0.saturating_sub(length))
    }
}

/// The time from an earlier instant to this one, or zero if the other instant is later.
impl Sub for Instant {
    type Output = Duration;

    #[inline]
    fn sub(self, earlier: Self) -> Duration {
        self.0.saturating_sub(earlier.0)
    }
}
