//! What the signals that stop a node do to a task.
//!
//! The *stop signals* are `SIGHUP`, `SIGINT` and `SIGTERM`. A service manager or a batch system may send one
//! to a node and all its tasks, in any order.

use serde::{Deserialize, Serialize};

use super::Outcome;

/// The numbers of the stop signals.
pub const STOP_SIGNALS: [i32; 3] = [1, 2, 15];
const SIGKILL: i32 = 9;
/// A shell exits with this plus a signal's number, to say that the signal ended its command.
const SHELL_SIGNAL_BASE: i32 = 128;

/// What `SIGTERM` would do to a task, as far as that was seen while it ran. The variants are ordered by how
/// likely the task is to exit with 0 after the signal.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum SigtermReaction {
    /// The task is one process, which would die of the signal.
    Dies,
    /// The task has several processes, or handles the signal along with every other.
    Unknown,
    /// The task has a handler for this signal in particular.
    Traps,
}

/// How a task's processes ended, which says whether they had finished writing. For several processes, the
/// greatest of their values counts.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub enum Exits {
    /// They died of a stop signal, wherever they were in their work. Shells and Java say that by their status.
    DiedOfStopSignal,
    /// They exited with 0.
    Orderly,
    /// One failed, crashed or was killed.
    Broken,
}

impl Exits {
    /// The value for a process that exited with this status.
    pub fn of_status(status: i32) -> Self {
        if status == 0 { Self::Orderly } else { Self::of_signal(status - SHELL_SIGNAL_BASE) }
    }

    /// The value for a process that died of this signal.
    pub fn of_signal(signal: i32) -> Self {
        if STOP_SIGNALS.contains(&signal) { Self::DiedOfStopSignal } else { Self::Broken }
    }
}

impl Outcome {
    /// The signal that ended the task or, by the status of the task's shell, that shell's command.
    pub fn signal(&self) -> Option<i32> {
        match *self {
            Self::Signaled(signal) => Some(signal),
            Self::Exited(status) if status > SHELL_SIGNAL_BASE => Some(status - SHELL_SIGNAL_BASE),
            Self::Exited(_) | Self::Failed(_) | Self::Unable(_) => None,
        }
    }

    /// Whether a stop signal or `SIGKILL` ended the task.
    pub fn is_by_stop_or_kill(&self) -> bool {
        self.signal().is_some_and(|signal| signal == SIGKILL || STOP_SIGNALS.contains(&signal))
    }
}
