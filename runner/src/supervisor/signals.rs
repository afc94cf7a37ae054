//! The signals that a supervisor listens for: the exits of its children, and the stop signals.

use std::mem::offset_of;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};

use libc::signalfd_siginfo;
use troc_model::internal::STOP_SIGNALS;

use super::sys;

const WATCHED: [i32; 4] = [STOP_SIGNALS[0], STOP_SIGNALS[1], STOP_SIGNALS[2], libc::SIGCHLD];
const RECORD_BYTES: usize = size_of::<signalfd_siginfo>();

/// Unblocks the signals that are not watched. This is for the first process of a PID namespace, for which the
/// kernel drops the signals that are neither handled nor blocked. Blocked signals would queue up.
pub(super) fn block_only_watched() {
    sys::block_only(&WATCHED);
}

/// A descriptor that is readable while a watched signal is pending. The signals must be blocked.
pub(super) struct Signals(OwnedFd);

impl Signals {
    pub(super) fn new() -> rustix::io::Result<Self> {
        sys::signal_descriptor(&WATCHED).map(Self)
    }

    /// Takes all pending signals, and returns true if one is a stop signal from outside the sandbox.
    pub(super) fn take_and_check_for_stop(&self) -> bool {
        let mut records = [0; WATCHED.len() * RECORD_BYTES];
        let length = rustix::io::read(&self.0, &mut records).unwrap_or(0);
        records[..length].chunks_exact(RECORD_BYTES).any(is_stop_from_outside)
    }
}

impl AsFd for Signals {
    fn as_fd(&self) -> BorrowedFd<'_> {
        self.0.as_fd()
    }
}

fn is_stop_from_outside(record: &[u8]) -> bool {
    let field = |offset: usize| record[offset..].first_chunk().copied().map_or(0, i32::from_ne_bytes);
    // A sender outside the PID namespace has the id 0. Only with `SI_USER` has the kernel set that id.
    let is_from_outer_namespace = field(offset_of!(signalfd_siginfo, ssi_pid)) == 0
        && field(offset_of!(signalfd_siginfo, ssi_code)) == libc::SI_USER;
    STOP_SIGNALS.contains(&field(offset_of!(signalfd_siginfo, ssi_signo)))
        && (is_from_outer_namespace || !rustix::process::getpid().is_init())
}
