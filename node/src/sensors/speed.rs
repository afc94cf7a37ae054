//! Measures how fast one core is.

use std::hint::black_box;
use std::time::Duration;

use rustix::time::{ClockId, clock_gettime};

const STEPS: u32 = 400_000;
const TRIES: usize = 3;
/// The speed of the reference core, which has about 3 GHz.
const REFERENCE_STEPS_PER_SECOND: f64 = 6e8;
/// A shorter time is counted as this, so that a coarse clock cannot give an infinite speed.
const MIN_TIME: Duration = Duration::from_micros(1);

/// Returns the speed of one core, where the reference core has 1. This takes a few milliseconds.
pub(crate) fn measure() -> f64 {
    let best_time = (0..TRIES).map(|_| time_steps()).min().unwrap_or_default().max(MIN_TIME);
    f64::from(STEPS) / best_time.as_secs_f64() / REFERENCE_STEPS_PER_SECOND
}

/// Returns the processor time that the steps take, which leaves out any waiting for the processor.
fn time_steps() -> Duration {
    let before = thread_cpu_time();
    let mut state = black_box(1_u64);
    // Each step needs the result of the one before, so no compiler can fold steps or do several at once.
    for _ in 0..STEPS {
        state = (state ^ state >> 29).wrapping_mul(0x9e37_79b9_7f4a_7c15);
    }
    black_box(state);
    thread_cpu_time() - before
}

fn thread_cpu_time() -> Duration {
    Duration::try_from(clock_gettime(ClockId::ThreadCPUTime)).unwrap_or_default()
}
