//! Measures what a task uses, for the limits that the kernel does not keep or does not report.

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::Pid;
use walkdir::WalkDir;

use super::scratch::Scratch;
use super::sys;
use crate::cgroup::Cgroup;
use crate::orders::{Excess, Limits};

/// A process can fill about a gigabyte in a second.
const MEMORY_PERIOD: Duration = Duration::from_millis(20);
const DISK_PERIOD: Duration = Duration::from_millis(100);
const PROCESS_PERIOD: Duration = Duration::from_millis(250);
/// A look that takes long is followed by a pause this many times longer.
const PAUSE_FACTOR: u32 = 20;
const MAX_PAUSE: Duration = Duration::from_secs(2);
/// What an empty file counts for, so that a task cannot use up the inodes.
const MIN_FILE_BYTES: u64 = 512;

pub(super) struct Meter<'a> {
    limits: &'a Limits,
    top: &'a Path,
    scratch: Option<&'a Scratch>,
    cgroup: Option<&'a Cgroup<'a>>,
    /// The size of the task's folder before it started, if it has a limit.
    pub(super) shipped_bytes: u64,
    processes_due: Instant,
    disk_due: Option<Instant>,
}

impl<'a> Meter<'a> {
    pub(super) fn new(
        limits: &'a Limits,
        top: &'a Path,
        scratch: Option<&'a Scratch>,
        cgroup: Option<&'a Cgroup>,
    ) -> Self {
        let shipped_bytes = limits.disk.map_or(0, |_| folder_bytes(top));
        let now = Instant::now();
        let disk_due = limits.disk.map(|_| now + DISK_PERIOD);
        Self { limits, top, scratch, cgroup, shipped_bytes, processes_due: now + MEMORY_PERIOD, disk_due }
    }

    /// When to [`look`](Self::look) next.
    pub(super) fn due(&self) -> Instant {
        self.disk_due.map_or(self.processes_due, |due| due.min(self.processes_due))
    }

    /// Takes the measurements that are due.
    pub(super) fn look(&mut self) -> Result<(), Excess> {
        let next = |start: Instant, period: Duration| {
            Instant::now() + (start.elapsed() * PAUSE_FACTOR).clamp(period, MAX_PAUSE)
        };
        let start = Instant::now();
        if self.processes_due <= start {
            self.check_processes(&processes())?;
            let period = if self.sampled_memory().is_some() { MEMORY_PERIOD } else { PROCESS_PERIOD };
            self.processes_due = next(start, period);
        }
        let start = Instant::now();
        if self.disk_due.is_some_and(|due| due <= start) {
            self.check_disk(&processes())?;
            self.disk_due = Some(next(start, DISK_PERIOD));
        }
        Ok(())
    }

    /// When the task ends with processes left. A shell exits as soon as it cannot fork, so `first` counts too.
    pub(super) fn look_at_orphans(&self, first: Pid) -> Result<(), Excess> {
        let mut processes = processes();
        let first = PathBuf::from(format!("/proc/{}", first.as_raw_pid()));
        if !first.exists() {
            processes.push(Process { id: None, threads: vec![first], borrows_memory: false });
        }
        self.check_processes(&processes)
    }

    /// When every process is gone.
    pub(super) fn look_at_remains(&self) -> Result<(), Excess> {
        if self.cgroup.is_some_and(Cgroup::ran_out) {
            return Err(Excess::Memory);
        }
        self.check_processes(&[]).and_then(|()| self.check_disk(&[]))
    }

    fn sampled_memory(&self) -> Option<u64> {
        self.limits.memory.filter(|_| self.cgroup.is_none())
    }

    fn check_processes(&self, processes: &[Process]) -> Result<(), Excess> {
        if processes.iter().map(|process| process.threads.len()).sum::<usize>()
            > self.limits.processes as usize
        {
            return Err(Excess::Processes);
        }
        let Some(limit) = self.sampled_memory() else { return Ok(()) };
        let is_counted = |device| self.scratch.is_some_and(|scratch| scratch.holds(device));
        let disk = self.top.metadata().map(|found| found.dev()).ok();
        let mut in_files = deleted_bytes(processes, |device| Some(device) != disk && !is_counted(device));
        if let Some(scratch) = self.scratch {
            in_files += scratch.bytes() + segment_bytes();
        }
        // Shared memory may be both mapped and in a file, and must not count twice.
        let is_over = |file, private: &[&str], shared: &str| {
            let texts: Vec<String> = processes
                .iter()
                .filter(|process| !process.borrows_memory)
                .filter_map(|process| process.read(file, shared))
                .collect();
            let total = |key: &str| texts.iter().map(|text| field_bytes(text, key)).sum::<u64>();
            private.iter().map(|key| total(key)).sum::<u64>() + total(shared).max(in_files) > limit
        };
        // The first is quick, but counts the pages that forks share once for each.
        let may_be_over = is_over("status", &["RssAnon:", "VmSwap:"], "RssShmem:");
        let is_over = || {
            is_over("smaps_rollup", &["Pss_Anon:", "SwapPss:"], "Pss_Shmem:")
                || processes.iter().any(Process::hides_its_share)
        };
        // Shares grow when a fork exits, so one pass can count a page more than once.
        if may_be_over && is_over() && is_over() { Err(Excess::Memory) } else { Ok(()) }
    }

    fn check_disk(&self, processes: &[Process]) -> Result<(), Excess> {
        let Some(limit) = self.limits.disk else { return Ok(()) };
        let disk = self.top.metadata().map(|found| found.dev()).ok();
        let used =
            folder_bytes(self.top).saturating_add(deleted_bytes(processes, |device| Some(device) == disk));
        if used.saturating_sub(self.shipped_bytes) > limit { Err(Excess::Disk) } else { Ok(()) }
    }
}

struct Process {
    id: Option<Pid>,
    /// Their folders in `/proc`.
    threads: Vec<PathBuf>,
    /// From its parent, which it is counted with.
    borrows_memory: bool,
}

impl Process {
    /// From a thread that still has `key` in that file, as the first may have exited before the others.
    fn read(&self, file: &str, key: &str) -> Option<String> {
        let mut texts = self.threads.iter().filter_map(|thread| fs::read(thread.join(file)).ok());
        // The name of a thread is in there, and is any bytes.
        texts.find_map(|text| {
            Some(String::from_utf8_lossy(&text).into_owned()).filter(|text| has_field(text, key))
        })
    }

    /// Whether it has memory, but the kernel does not tell its share of that.
    fn hides_its_share(&self) -> bool {
        self.read("smaps_rollup", "Pss_Anon:").is_none() && self.read("status", "RssAnon:").is_some()
    }
}

pub(super) fn process_ids() -> impl Iterator<Item = Pid> {
    processes().into_iter().filter_map(|process| process.id)
}

/// The keeper's descendants, each after its parent.
fn processes() -> Vec<Process> {
    // Each id comes with that of the thread that started it.
    let children = |thread: &Path| -> Vec<(i32, Option<i32>)> {
        let parent = thread.file_name().and_then(|name| name.to_str()?.parse().ok());
        let ids = fs::read_to_string(thread.join("children")).unwrap_or_default();
        ids.split_whitespace().filter_map(|id| Some((id.parse().ok()?, parent))).collect()
    };
    let (mut found, mut seen) = (Vec::new(), HashSet::new());
    let mut ids = children("/proc/thread-self".as_ref());
    while let Some((id, parent)) = ids.pop() {
        if seen.insert(id) {
            let threads = fs::read_dir(format!("/proc/{id}/task")).into_iter().flatten().flatten();
            let threads: Vec<PathBuf> = threads.map(|thread| thread.path()).collect();
            ids.extend(threads.iter().flat_map(|thread| children(thread)));
            // Two first threads that have exited compare as equal, whatever the others hold.
            let borrows_memory =
                threads.len() == 1 && parent.is_some_and(|parent| sys::share_memory(parent, id));
            found.push(Process { id: Pid::from_raw(id), threads, borrows_memory });
        }
    }
    found
}

fn has_field(text: &str, key: &str) -> bool {
    text.lines().any(|line| line.starts_with(key))
}

fn field_bytes(text: &str, key: &str) -> u64 {
    let value = text.lines().find_map(|line| line.strip_prefix(key)?.split_whitespace().next()?.parse().ok());
    value.map_or(0, |kib: u64| kib << 10)
}

/// The size of the open files that have no name, on the devices that `counts`.
fn deleted_bytes(processes: &[Process], counts: impl Fn(u64) -> bool) -> u64 {
    let threads = processes.iter().filter_map(|process| process.threads.last());
    let descriptors = threads.filter_map(|thread| fs::read_dir(thread.join("fd")).ok()).flatten().flatten();
    let files = descriptors.filter_map(|descriptor| fs::metadata(descriptor.path()).ok());
    let mut seen = HashSet::new();
    let deleted = files.filter(|file| file.is_file() && file.nlink() == 0 && counts(file.dev()));
    deleted.filter(|file| seen.insert((file.dev(), file.ino()))).map(|file| file.blocks() * 512).sum()
}

/// The size of the System V shared memory in the task's IPC namespace.
fn segment_bytes() -> u64 {
    let table = fs::read_to_string("/proc/sysvipc/shm").unwrap_or_default();
    // The last two columns are the bytes in memory and in swap.
    let sizes = table.lines().flat_map(|line| line.split_whitespace().rev().take(2));
    sizes.filter_map(|size| size.parse::<u64>().ok()).sum()
}

fn folder_bytes(top: &Path) -> u64 {
    let sizes = WalkDir::new(top).into_iter().map(|entry| match entry.and_then(|entry| entry.metadata()) {
        Ok(found) if found.is_dir() => (found.blocks() * 512).max(MIN_FILE_BYTES),
        // A hole takes room too, once the file is stored as an output.
        Ok(found) => (found.len().max(found.blocks() * 512) / found.nlink().max(1)).max(MIN_FILE_BYTES),
        // Folders nested too deep for a path could hide any amount.
        Err(error) if error.io_error().is_some_and(|error| error.kind() == ErrorKind::InvalidFilename) => {
            u64::MAX
        }
        Err(_) => 0,
    });
    sizes.fold(0, u64::saturating_add)
}
