//! Finds what `SIGTERM` would do to a running task.

use std::fs;

use rustix::process::Pid;
use troc_model::internal::SigtermReaction;

/// A language's runtime, or a tool that removes its temporary files, handles some of these as well as
/// `SIGTERM`. Such a program almost always shows the signal in its exit status.
const OTHER_FATAL_SIGNALS: [i32; 4] = [libc::SIGALRM, libc::SIGPIPE, libc::SIGSEGV, libc::SIGXCPU];

pub(super) fn observe(first_process: Pid) -> SigtermReaction {
    let id = first_process.as_raw_pid();
    let status = fs::read(format!("/proc/{id}/status")).unwrap_or_default();
    let status = String::from_utf8_lossy(&status);
    let is_in = |set: &str, signal: i32| {
        let mask =
            status.lines().find_map(|line| u128::from_str_radix(line.strip_prefix(set)?.trim(), 16).ok());
        mask.is_some_and(|mask| mask & (1 << (signal - 1)) != 0)
    };
    let handles = |signal| is_in("SigCgt:", signal);
    let has_children = || fs::read(format!("/proc/{id}/task/{id}/children")).is_ok_and(|ids| !ids.is_empty());
    if handles(libc::SIGTERM) && !OTHER_FATAL_SIGNALS.into_iter().any(handles) {
        SigtermReaction::Traps
    } else if handles(libc::SIGTERM) || is_in("SigBlk:", libc::SIGTERM) || has_children() {
        SigtermReaction::Unknown
    } else {
        SigtermReaction::Dies
    }
}
