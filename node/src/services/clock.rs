//! The clock of the node's state machines.

use rustix::time::{ClockId, clock_gettime};
use troc_model::internal::Instant;

/// The clock counts the time that the machine is suspended, and ignores changes of the date.
pub(super) fn now() -> Instant {
    Instant::at(clock_gettime(ClockId::Boottime).try_into().unwrap_or_default())
}
