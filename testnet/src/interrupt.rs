//! Ctrl-C and its kin, and waiting in a way that notices them.

use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::sync::{Arc, LazyLock};
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};

/// Between two looks at something that is being timed.
pub(crate) const FINE: Duration = Duration::from_millis(3);
/// Between two looks that cost a process each, or whose time does not matter.
pub(crate) const COARSE: Duration = Duration::from_millis(50);

static HAS_COME: LazyLock<Arc<AtomicBool>> = LazyLock::new(Arc::default);

/// From now on, these signals make waits fail, so that destructors clean up.
pub(crate) fn watch(signals: &[i32]) -> Result<()> {
    for &signal in signals {
        signal_hook::flag::register(signal, HAS_COME.clone())?;
    }
    Ok(())
}

pub(crate) fn has_come() -> bool {
    HAS_COME.load(Relaxed)
}

/// Calls `look` once per `pause` until it gives a value. Gives none if `limit` passes first.
pub(crate) fn poll<T>(
    pause: Duration,
    limit: Duration,
    mut look: impl FnMut() -> Result<Option<T>>,
) -> Result<Option<T>> {
    let started = Instant::now();
    loop {
        ensure!(!has_come(), "interrupted");
        let seen = look()?;
        if seen.is_some() || started.elapsed() >= limit {
            return Ok(seen);
        }
        std::thread::sleep(pause);
    }
}
