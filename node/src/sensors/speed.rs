//! How fast one core is.

use std::hint::black_box;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

const STEPS: u32 = 400_000;
const TRIES: usize = 3;
/// What a core of 3 GHz makes.
const COMMON_STEPS_PER_SECOND: f64 = 6e8;

/// Against a common core. It takes a few milliseconds, and does not count waiting for the processor.
pub(crate) fn measure() -> f64 {
    let used = || Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default();
    let time = |_| {
        let (before, mut state) = (used(), black_box(1_u64));
        // Each step needs the last, so no compiler can fold them or do several at once.
        for _ in 0..STEPS {
            state = (state ^ state >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
        }
        black_box(state);
        used() - before
    };
    let best = (0..TRIES).map(time).min().unwrap_or_default().max(Duration::from_micros(1));
    f64::from(STEPS) / best.as_secs_f64() / COMMON_STEPS_PER_SECOND
}
