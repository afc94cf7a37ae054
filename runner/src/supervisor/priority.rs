//! Giving a guest less of the processor and the disk than the machine's own work gets.

use std::cell::Cell;
use std::fs::File;
use std::io::Write;

use super::sys;

/// What is added to a guest's nice value. Against one ordinary process on its core, a guest then gets a tenth.
const NICENESS: i32 = 10;

/// Lowers the priorities of the calling process, which all that it starts inherits. A container may forbid that, and
/// the guest then runs all the same.
pub(super) fn lower_for_process() {
    _ = rustix::process::nice(NICENESS);
    _ = sys::use_disk_only_when_idle();
}

/// The priority of the supervisor's session. A kernel with *autogroups* shares the processor between sessions first, so
/// that a process's own nice value counts only within its session.
pub(super) struct SessionPriority {
    /// The session's file in `/proc`, until the priority has been lowered. A kernel without autogroups has none.
    file: Cell<Option<File>>,
}

impl SessionPriority {
    /// Call this before the sandbox hides the machine's `/proc`.
    pub(super) fn open() -> Self {
        Self { file: Cell::new(File::options().write(true).open("/proc/self/autogroup").ok()) }
    }

    /// Tries to lower the session's priority, unless that is done. The kernel allows ten such changes a second on the
    /// whole machine, so call this until it has worked.
    pub(super) fn lower(&self) {
        let unchanged =
            self.file.take().filter(|mut file| file.write_all(NICENESS.to_string().as_bytes()).is_err());
        self.file.set(unchanged);
    }
}
