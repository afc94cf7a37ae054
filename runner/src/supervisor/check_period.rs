//! Keeps the checks of a task from taking much of the processor.

use std::time::Duration;

/// After a slow check, the next one waits this many times as long as the check took, up to [`MAX_PERIOD`].
const SLOW_CHECK_FACTOR: u32 = 20;
const MAX_PERIOD: Duration = Duration::from_secs(2);

/// How long to wait after a check that took `took`, and that should be repeated every `period`.
pub(super) fn after_slow_check(took: Duration, period: Duration) -> Duration {
    (took * SLOW_CHECK_FACTOR).clamp(period, MAX_PERIOD)
}
