//! The time that the data plane gives to its pure machines.

use std::sync::LazyLock;

use troc_model::internal::Instant;

/// The time on a clock that starts at the first call.
pub(crate) fn now() -> Instant {
    static START: LazyLock<std::time::Instant> = LazyLock::new(std::time::Instant::now);
    Instant::at(START.elapsed())
}
