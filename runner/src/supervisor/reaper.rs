//! Reaps and kills a task's processes, and adds up what they have used.

use std::time::Duration;

use rustix::io::Errno;
use rustix::process::{Pid, Signal, kill_process_group};

use super::processes;
use super::sys::{self, Reaped};

#[derive(Default)]
pub(super) struct Reaper {
    /// The processor time of the processes that have been reaped.
    pub(super) cpu_time: Duration,
    /// The most that any one of them has had in memory, including the files that it has mapped.
    pub(super) peak_resident_bytes: u64,
}

impl Reaper {
    /// Reaps a child that has ended, if there is one. The error says that the supervisor has no child.
    pub(super) fn reap_ended(&mut self) -> Result<Option<Reaped>, Errno> {
        self.reap(false)
    }

    fn reap(&mut self, waits: bool) -> Result<Option<Reaped>, Errno> {
        let reaped = sys::reap(waits)?;
        if let Some(child) = &reaped {
            self.cpu_time += child.cpu_time;
            self.peak_resident_bytes = self.peak_resident_bytes.max(child.peak_resident_bytes);
        }
        Ok(reaped)
    }

    /// Reaps the supervisor's children that have ended, and returns true if any child is left.
    pub(super) fn reap_and_check_for_children(&mut self) -> bool {
        loop {
            match self.reap_ended() {
                Ok(Some(_)) => {}
                Ok(None) => return true,
                Err(_) => return false,
            }
        }
    }

    /// Kills the task's processes, and returns when none is left that the supervisor is allowed to kill.
    pub(super) fn kill_all(&mut self, process_group: Pid) {
        if sys::signal_pid_namespace(Signal::KILL) {
            while !matches!(self.reap(true), Err(Errno::CHILD)) {}
            return;
        }
        let _ = kill_process_group(process_group, Signal::KILL);
        // The supervisor adopts the children of each process that it kills, so each round kills one generation.
        while self.reap_and_check_for_children() && processes::kill_children() {
            let _ = self.reap(true);
        }
    }
}
