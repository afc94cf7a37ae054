//! Lists, signals and kills a task's processes, which are all descendants of the supervisor.

use std::collections::HashSet;
use std::fs;
use std::path::{Path, PathBuf};
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process};

use super::sys;

/// In a `stat` file, this many fields lie between a process's name and its four times.
const FIELDS_BEFORE_TIMES: usize = 11;

/// One of a task's processes, as `/proc` shows it.
pub(super) struct Process {
    pub(super) id: Option<Pid>,
    /// The folder in `/proc` of each of the process's threads.
    pub(super) threads: Vec<PathBuf>,
    /// True while the process uses its parent's memory, as it does during `vfork`.
    pub(super) shares_parent_memory: bool,
}

impl Process {
    /// The processor time of the process, and of the children that it has waited for.
    pub(super) fn cpu_time(&self) -> Duration {
        let status = self.status();
        let ticks: u64 = status
            .split(' ')
            .skip(FIELDS_BEFORE_TIMES)
            .take(4)
            .filter_map(|field| field.parse::<u64>().ok())
            .sum();
        Duration::from_secs_f64(ticks as f64 / rustix::param::clock_ticks_per_second() as f64)
    }

    /// True if the process runs or sleeps, and so is neither stopped nor dead.
    pub(super) fn is_awake(&self) -> bool {
        self.threads.iter().any(|thread| status_in(thread).starts_with(['R', 'S']))
    }

    fn status(&self) -> String {
        self.id.map(|id| status_in(format!("/proc/{}", id.as_raw_pid()).as_ref())).unwrap_or_default()
    }
}

/// The fields of a process's or thread's `stat` file that follow its name, which can hold any bytes.
fn status_in(folder: &Path) -> String {
    let bytes = fs::read(folder.join("stat")).unwrap_or_default();
    String::from_utf8_lossy(&bytes).rsplit_once(") ").map(|(_, fields)| fields.into()).unwrap_or_default()
}

/// A process that has been found, and not yet looked at.
struct Child {
    id: i32,
    parent_thread: Option<i32>,
}

/// Lists the supervisor's descendants, each after its parent.
pub(super) fn list() -> Vec<Process> {
    let mut processes = Vec::new();
    let mut seen = HashSet::new();
    let mut pending = children_of("/proc/thread-self".as_ref());
    while let Some(Child { id, parent_thread }) = pending.pop() {
        if !seen.insert(id) {
            continue;
        }
        let threads = fs::read_dir(format!("/proc/{id}/task")).into_iter().flatten().flatten();
        let threads: Vec<PathBuf> = threads.map(|thread| thread.path()).collect();
        pending.extend(threads.iter().flat_map(|thread| children_of(thread)));
        // Only a process with one thread is compared. If the first threads of two processes have exited, the
        // kernel says that they share memory, whatever memory their other threads hold.
        let shares_parent_memory =
            threads.len() == 1 && parent_thread.is_some_and(|parent| sys::share_memory(parent, id));
        processes.push(Process { id: Pid::from_raw(id), threads, shares_parent_memory });
    }
    processes
}

/// Lists the children of the thread that has the given folder in `/proc`.
fn children_of(thread: &Path) -> Vec<Child> {
    let parent_thread = thread.file_name().and_then(|name| name.to_str()?.parse().ok());
    let ids = fs::read_to_string(thread.join("children")).unwrap_or_default();
    ids.split_whitespace().filter_map(|id| Some(Child { id: id.parse().ok()?, parent_thread })).collect()
}

/// Sends a signal to every process of the task.
pub(super) fn signal_all(signal: Signal) {
    if sys::signal_pid_namespace(signal) {
        return;
    }
    for id in list().into_iter().filter_map(|process| process.id) {
        let _ = kill_process(id, signal);
    }
}

/// Kills the supervisor's own children, and returns true if it killed any. This cannot hit another process,
/// because a child's id is not reused until the supervisor reaps that child.
pub(super) fn kill_children() -> bool {
    let mut killed_any = false;
    for child in children_of("/proc/thread-self".as_ref()) {
        if let Some(id) = Pid::from_raw(child.id) {
            killed_any |= kill_process(id, Signal::KILL).is_ok();
        }
    }
    killed_any
}
