//! The node's own limits on open files and processes, which all its runs share.

use std::io;
use std::sync::OnceLock;

use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};

/// The kernel's usual ceiling, which holds even where the hard limit is infinite.
const MAX_OPEN_FILES: u64 = 1 << 20;
/// What the node needs for its journal, its peers, its transfers and its clients.
const NODE_OPEN_FILES: u64 = 128;
/// A run holds the socket to its keeper, and opens a few files while it starts and ends.
const RUN_OPEN_FILES: u64 = 3;
const NODE_THREADS: u64 = 64;
/// A run has a keeper, that keeper's parent and at times a thread of the node, besides a few processes of its own.
const RUN_PROCESSES: u64 = 6;

static ORIGINAL_OPEN_FILES_LIMIT: OnceLock<u64> = OnceLock::new();

/// Raises this process's soft limit on open files to the hard limit. Tasks keep the original limit, because
/// a program that uses `select` breaks above it.
pub fn raise_open_files_limit() {
    let Rlimit { current: Some(original), maximum } = getrlimit(Resource::Nofile) else { return };
    let raised = maximum.unwrap_or(u64::MAX).min(MAX_OPEN_FILES);
    if raised > original && setrlimit(Resource::Nofile, Rlimit { current: Some(raised), maximum }).is_ok() {
        let _ = ORIGINAL_OPEN_FILES_LIMIT.set(original);
    }
}

/// The soft limit on open files that this process started with, if it has been raised.
pub(crate) fn original_open_files_limit() -> Option<u64> {
    ORIGINAL_OPEN_FILES_LIMIT.get().copied()
}

/// The most runs at once that this process's limits on open files and processes allow. It is at least 1.
pub fn most_runs() -> u32 {
    let limit = |resource| getrlimit(resource).current.unwrap_or(u64::MAX);
    let by_files = limit(Resource::Nofile).saturating_sub(NODE_OPEN_FILES) / RUN_OPEN_FILES;
    let by_processes = limit(Resource::Nproc).saturating_sub(NODE_THREADS) / RUN_PROCESSES;
    u32::try_from(by_files.min(by_processes)).unwrap_or(u32::MAX).max(1)
}

/// True if a message ends with the system's error for a lack of descriptors, processes or namespaces. Such
/// errors come from a keeper as text, so their numbers are gone.
pub fn is_shortage(message: &str) -> bool {
    let step_that_failed_with =
        |errno| message.strip_suffix(&io::Error::from_raw_os_error(errno).to_string());
    // The kernel reports its limit on namespaces as a full disk.
    let makes_namespace = |step: &str| step.ends_with("namespace: ") || step.ends_with("namespaces: ");
    [libc::EMFILE, libc::ENFILE, libc::EAGAIN].into_iter().any(|errno| step_that_failed_with(errno).is_some())
        || step_that_failed_with(libc::ENOSPC).is_some_and(makes_namespace)
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_lack_of_namespaces_is_a_shortage_and_a_full_disk_is_not() {
        let fails =
            |step: &str, errno| is_shortage(&format!("{step}: {}", io::Error::from_raw_os_error(errno)));
        assert!(fails("cannot start a process", libc::EAGAIN) && fails("cannot make pipes", libc::EMFILE));
        assert!(fails("cannot make namespaces", libc::ENOSPC));
        assert!(fails("cannot make a network namespace", libc::ENOSPC));
        assert!(!fails("cannot place data", libc::ENOSPC) && !fails("cannot make namespaces", libc::EPERM));
    }
}
