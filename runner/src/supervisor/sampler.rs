//! Samples what a guest's task uses, about once a second.

use std::time::{Duration, Instant};

use crate::protocol::Sample;

/// A task that ends sooner is never sampled.
const FIRST_DELAY: Duration = Duration::from_millis(250);
const PERIOD: Duration = Duration::from_secs(1);

pub(super) struct Sampler {
    /// The processor time that earlier tasks of the same warm process have taken.
    earlier_cpu_time: Duration,
    last_at: Instant,
    last_cpu_time: Duration,
    next_at: Instant,
}

impl Sampler {
    pub(super) fn new(earlier_cpu_time: Duration) -> Self {
        let now = Instant::now();
        Self { earlier_cpu_time, last_at: now, last_cpu_time: Duration::ZERO, next_at: now + FIRST_DELAY }
    }

    pub(super) fn is_due(&self) -> bool {
        Instant::now() >= self.next_at
    }

    /// `total_cpu_time` includes that of the earlier tasks.
    pub(super) fn take(&mut self, total_cpu_time: Duration, memory_bytes: u64) -> Sample {
        let now = Instant::now();
        let cpu_time = total_cpu_time.saturating_sub(self.earlier_cpu_time);
        let cores = cpu_time.saturating_sub(self.last_cpu_time).div_duration_f64(now - self.last_at);
        (self.last_at, self.last_cpu_time, self.next_at) = (now, cpu_time, now + PERIOD);
        Sample { memory_bytes, cpu_time, cores }
    }
}
