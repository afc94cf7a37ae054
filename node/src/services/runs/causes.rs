//! Telling why a run's processes ended, or why one of its steps failed.

use troc_cache::internal::is_lost_blob;
use troc_model::internal::Outcome;
use troc_runner::internal::{Ended, is_shortage};
use troc_scheduler::internal::run::ProcessEnd;
use troc_transfer::FetchError;

pub(super) fn process_end(ended: &Ended) -> ProcessEnd {
    let Ended { ref outcome, elapsed, reaction, exits, .. } = *ended;
    if ended.is_lost {
        ProcessEnd::Lost(outcome.to_string())
    } else if ended.was_terminated {
        ProcessEnd::Terminated(exits)
    } else if ended.was_keeper_signaled {
        ProcessEnd::KeeperSignaled(exits)
    } else {
        ProcessEnd::Unasked { outcome: outcome.clone(), elapsed, reaction, exits }
    }
}

/// Whether the task could not be started, or its outputs not be read, for lack of descriptors or processes.
pub(super) fn is_by_shortage(outcome: &Outcome) -> bool {
    matches!(outcome, Outcome::Unable(_) | Outcome::Failed(_)) && is_shortage(&outcome.to_string())
}

/// Whether a run has failed for want of an input's right bytes, so that another try may succeed.
pub(super) fn lacked_source(error: &anyhow::Error) -> bool {
    match error.downcast_ref() {
        Some(FetchError::Unavailable(..) | FetchError::Corrupt(_)) => true,
        Some(FetchError::Listing(cause)) => is_lost_blob(cause),
        _ => error.chain().any(is_lost_blob),
    }
}
