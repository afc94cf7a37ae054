//! Notices a child process that a signal has stopped.
//!
//! A stopped supervisor enforces no limit and answers no cue. The watch goes by the child's state and counts
//! its own checks, so neither a busy machine nor a stop of the watcher itself makes a child look frozen.

use std::time::Duration;

use rustix::process::{Pid, WaitId, WaitIdOptions, waitid};

pub(crate) const CHECK_PERIOD: Duration = Duration::from_millis(200);
/// A child is frozen once this many checks in a row find it stopped. A batch system that suspends a whole job
/// stops and continues its processes one by one, so a child may be stopped for a moment.
const CHECKS_UNTIL_FROZEN: u32 = 5;

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum ChildState {
    Running,
    Stopped,
    Ended,
}

impl ChildState {
    /// This does not reap the child, so its id stays its own.
    pub(crate) fn of(child: Pid) -> Self {
        let changes = WaitIdOptions::EXITED | WaitIdOptions::STOPPED;
        match waitid(WaitId::Pid(child), changes | WaitIdOptions::NOHANG | WaitIdOptions::NOWAIT) {
            Ok(None) => Self::Running,
            Ok(Some(status)) if status.stopped() => Self::Stopped,
            Ok(Some(_)) | Err(_) => Self::Ended,
        }
    }
}

#[derive(Default)]
pub(crate) struct FreezeWatch {
    stopped_checks: u32,
}

impl FreezeWatch {
    /// Call this with the child's state once in each [`CHECK_PERIOD`].
    pub(crate) fn is_frozen(&mut self, state: ChildState) -> bool {
        self.stopped_checks = if state == ChildState::Stopped { self.stopped_checks + 1 } else { 0 };
        self.stopped_checks >= CHECKS_UNTIL_FROZEN
    }
}
