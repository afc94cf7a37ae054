//! What runs have used, for the node's records of usage.

use std::collections::BTreeMap;
use std::time::Duration;

use troc_model::{JobId, SiteId};

use crate::internal::{Peer, RunId};

/// How many runs that ended without finishing are remembered. A run that was only lost may be found again.
const MAX_UNFINISHED: usize = 4096;

/// Whose run it was.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Consumer {
    /// A job of this node.
    Job(JobId),
    /// Another site, whose task ran on this node.
    Guest(SiteId),
}

/// What one run has used, however it ended.
#[derive(Clone, Copy, Debug)]
pub struct RunUse {
    /// Whose run it was.
    pub consumer: Consumer,
    /// Where it ran.
    pub supplier: Peer,
    /// The slots that it held.
    pub slots: u32,
    /// The GPUs that it held.
    pub gpus: u32,
    /// How long it ran, without pauses.
    pub time: Duration,
    /// Its processor time, which is known only of a run that has finished.
    pub cpu_ms: u64,
}

/// The use of an owner's runs that have started.
#[derive(Default)]
pub(crate) struct UseMeter {
    so_far: BTreeMap<RunId, RunUse>,
    /// The time that has been recorded of runs that ended without finishing. If such a run was only lost and is found
    /// again, that time does not count twice.
    recorded: BTreeMap<RunId, Duration>,
}

impl UseMeter {
    pub(crate) fn update(&mut self, run: RunId, so_far: RunUse) {
        self.so_far.insert(run, so_far);
    }

    /// Ends the metering of a run that has left its supplier. Gives the part of its use that has not been recorded yet.
    pub(crate) fn end(&mut self, run: RunId, has_finished: bool) -> Option<RunUse> {
        let whole = self.so_far.remove(&run)?;
        let recorded = self.recorded.remove(&run).unwrap_or_default();
        if !has_finished {
            if self.recorded.len() >= MAX_UNFINISHED {
                self.recorded.pop_first();
            }
            self.recorded.insert(run, whole.time.max(recorded));
        }
        Some(RunUse { time: whole.time.saturating_sub(recorded), ..whole })
    }
}
