//! Measures what a task uses, for the limits that the kernel does not enforce or does not report.

use std::collections::HashSet;
use std::fs;
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::Pid;
use walkdir::WalkDir;

use super::processes::{self, Process};
use super::temp_folders::TempFolders;
use crate::cgroup::Cgroup;
use crate::protocol::{Limit, Limits};

/// Memory is checked this often, because a process can fill about a gigabyte in a second.
const MEMORY_PERIOD: Duration = Duration::from_millis(20);
const DISK_PERIOD: Duration = Duration::from_millis(100);
const PROCESS_PERIOD: Duration = Duration::from_millis(250);
/// After a slow check, the next one waits this many times as long as the check took, up to [`MAX_PERIOD`].
const SLOW_CHECK_FACTOR: u32 = 20;
const MAX_PERIOD: Duration = Duration::from_secs(2);
/// Even an empty file counts as this large, so that a task cannot use up the inodes.
const MIN_FILE_BYTES: u64 = 512;
/// The unit in which `stat` counts a file's blocks.
const BLOCK_BYTES: u64 = 512;

/// A file in `/proc` that tells a process's memory, and the fields to add up in it.
struct MemoryFile {
    name: &'static str,
    anonymous: &'static str,
    swapped: &'static str,
    shared: &'static str,
}

/// This file is quick to read, but counts a page that several forks share in full for each of them.
const RESIDENT_MEMORY: MemoryFile =
    MemoryFile { name: "status", anonymous: "RssAnon:", swapped: "VmSwap:", shared: "RssShmem:" };
/// This file is slow to read, but divides each page among the processes that share it.
const PROPORTIONAL_MEMORY: MemoryFile =
    MemoryFile { name: "smaps_rollup", anonymous: "Pss_Anon:", swapped: "SwapPss:", shared: "Pss_Shmem:" };

/// Checks one task against its limits. The error of each check is the limit that the task has gone over.
pub(super) struct UsageMeter<'a> {
    limits: &'a Limits,
    task_folder: &'a Path,
    temp_folders: Option<&'a TempFolders>,
    cgroup: Option<&'a Cgroup<'a>>,
    /// The size of the task's folder before the task started. It is measured only if there is a disk limit.
    pub(super) initial_disk_bytes: u64,
    next_process_check: Instant,
    next_disk_check: Option<Instant>,
}

impl<'a> UsageMeter<'a> {
    pub(super) fn new(
        limits: &'a Limits,
        task_folder: &'a Path,
        temp_folders: Option<&'a TempFolders>,
        cgroup: Option<&'a Cgroup>,
    ) -> Self {
        let has_disk_limit = limits.disk_bytes.is_some();
        let initial_disk_bytes = if has_disk_limit { folder_bytes(task_folder) } else { 0 };
        let now = Instant::now();
        Self {
            limits,
            task_folder,
            temp_folders,
            cgroup,
            initial_disk_bytes,
            next_process_check: now + MEMORY_PERIOD,
            next_disk_check: has_disk_limit.then(|| now + DISK_PERIOD),
        }
    }

    /// Returns when to call [`run_due_checks`](Self::run_due_checks) next.
    pub(super) fn next_check(&self) -> Instant {
        self.next_disk_check.map_or(self.next_process_check, |due| due.min(self.next_process_check))
    }

    pub(super) fn run_due_checks(&mut self) -> Result<(), Limit> {
        let started = Instant::now();
        if self.next_process_check <= started {
            self.check_processes_and_memory(&processes::list())?;
            let period = if self.sampled_memory_limit().is_some() { MEMORY_PERIOD } else { PROCESS_PERIOD };
            self.next_process_check = schedule_next_check(started, period);
        }
        let started = Instant::now();
        if self.next_disk_check.is_some_and(|due| due <= started) {
            self.check_disk(&processes::list())?;
            self.next_disk_check = Some(schedule_next_check(started, DISK_PERIOD));
        }
        Ok(())
    }

    /// Checks the processes that are left when the task ends. The first process counts even if it is gone,
    /// because a shell exits as soon as it cannot fork.
    pub(super) fn check_orphans(&self, first_process: Pid) -> Result<(), Limit> {
        let mut processes = processes::list();
        let first = PathBuf::from(format!("/proc/{}", first_process.as_raw_pid()));
        if !first.exists() {
            processes.push(Process { id: None, threads: vec![first], shares_parent_memory: false });
        }
        self.check_processes_and_memory(&processes)
    }

    /// Checks what the task has left behind, once all its processes are gone.
    pub(super) fn check_after_exit(&self) -> Result<(), Limit> {
        if self.cgroup.is_some_and(Cgroup::was_oom_killed) {
            return Err(Limit::Memory);
        }
        self.check_processes_and_memory(&[])?;
        self.check_disk(&[])
    }

    /// Returns the memory limit, unless a cgroup enforces it.
    fn sampled_memory_limit(&self) -> Option<u64> {
        self.limits.memory_bytes.filter(|_| self.cgroup.is_none())
    }

    fn check_processes_and_memory(&self, processes: &[Process]) -> Result<(), Limit> {
        let threads: usize = processes.iter().map(|process| process.threads.len()).sum();
        if threads > self.limits.processes as usize {
            return Err(Limit::Processes);
        }
        let Some(limit) = self.sampled_memory_limit() else { return Ok(()) };
        let file_bytes = self.bytes_of_files_in_memory(processes);
        if memory_bytes(processes, &RESIDENT_MEMORY, file_bytes) <= limit {
            return Ok(());
        }
        // When a fork exits, the others' shares of its pages grow, so one pass can count a page more than
        // once. The task must therefore be over its limit in two passes.
        for _pass in 0..2 {
            let is_over = memory_bytes(processes, &PROPORTIONAL_MEMORY, file_bytes) > limit
                || processes.iter().any(hides_proportional_memory);
            if !is_over {
                return Ok(());
            }
        }
        Err(Limit::Memory)
    }

    /// Adds up the task's files that are in memory: those with no name, those in `/tmp` and `/dev/shm`, and
    /// System V shared memory.
    fn bytes_of_files_in_memory(&self, processes: &[Process]) -> u64 {
        let disk = self.disk_device();
        let is_temp_folder = |device| self.temp_folders.is_some_and(|folders| folders.has_device(device));
        let mut bytes =
            unlinked_file_bytes(processes, |device| Some(device) != disk && !is_temp_folder(device));
        if let Some(temp_folders) = self.temp_folders {
            bytes += temp_folders.used_bytes() + system_v_memory_bytes();
        }
        bytes
    }

    fn check_disk(&self, processes: &[Process]) -> Result<(), Limit> {
        let Some(limit) = self.limits.disk_bytes else { return Ok(()) };
        let disk = self.disk_device();
        let in_folder = folder_bytes(self.task_folder);
        let used = in_folder.saturating_add(unlinked_file_bytes(processes, |device| Some(device) == disk));
        if used.saturating_sub(self.initial_disk_bytes) > limit { Err(Limit::Disk) } else { Ok(()) }
    }

    /// Returns the device that holds the task's folder.
    fn disk_device(&self) -> Option<u64> {
        self.task_folder.metadata().map(|metadata| metadata.dev()).ok()
    }
}

/// Returns when to repeat a check that began at `started` and has just ended.
fn schedule_next_check(started: Instant, period: Duration) -> Instant {
    Instant::now() + (started.elapsed() * SLOW_CHECK_FACTOR).clamp(period, MAX_PERIOD)
}

/// Adds up the memory of a task's processes, and the `file_bytes` of its files in memory.
fn memory_bytes(processes: &[Process], file: &MemoryFile, file_bytes: u64) -> u64 {
    let mut private_bytes = 0;
    let mut shared_bytes = 0;
    for process in processes.iter().filter(|process| !process.shares_parent_memory) {
        if let Some(text) = read_proc_file(process, file.name, file.shared) {
            private_bytes += field_bytes(&text, file.anonymous) + field_bytes(&text, file.swapped);
            shared_bytes += field_bytes(&text, file.shared);
        }
    }
    // Shared memory may be both mapped and in a file, and must not count twice.
    private_bytes + shared_bytes.max(file_bytes)
}

/// True if a process has memory, but the kernel does not tell its proportional share.
fn hides_proportional_memory(process: &Process) -> bool {
    let tells = |file: &MemoryFile| read_proc_file(process, file.name, file.anonymous).is_some();
    !tells(&PROPORTIONAL_MEMORY) && tells(&RESIDENT_MEMORY)
}

/// Reads a file in `/proc` from the first of a process's threads for which the file has `field`. A thread
/// that has exited has no fields about memory, and a process's first thread may exit before the others.
fn read_proc_file(process: &Process, file: &str, field: &str) -> Option<String> {
    for thread in &process.threads {
        let Ok(bytes) = fs::read(thread.join(file)) else { continue };
        // The file may hold the thread's name, which can be any bytes.
        let text = String::from_utf8_lossy(&bytes);
        if text.lines().any(|line| line.starts_with(field)) {
            return Some(text.into_owned());
        }
    }
    None
}

/// Reads a line such as `RssAnon: 12 kB`. A missing field counts as zero.
fn field_bytes(text: &str, field: &str) -> u64 {
    let value =
        text.lines().find_map(|line| line.strip_prefix(field)?.split_whitespace().next()?.parse().ok());
    value.map_or(0, |kib: u64| kib << 10)
}

/// Adds up the open files that have no name, on the devices for which `is_counted` is true.
fn unlinked_file_bytes(processes: &[Process], is_counted: impl Fn(u64) -> bool) -> u64 {
    let mut seen = HashSet::new();
    let mut bytes = 0;
    for thread in processes.iter().filter_map(|process| process.threads.last()) {
        let Ok(descriptors) = fs::read_dir(thread.join("fd")) else { continue };
        for descriptor in descriptors.flatten() {
            let Ok(file) = fs::metadata(descriptor.path()) else { continue };
            let is_unlinked = file.is_file() && file.nlink() == 0;
            if is_unlinked && is_counted(file.dev()) && seen.insert((file.dev(), file.ino())) {
                bytes += file.blocks() * BLOCK_BYTES;
            }
        }
    }
    bytes
}

/// Adds up the System V shared memory in the task's IPC namespace.
fn system_v_memory_bytes() -> u64 {
    let table = fs::read_to_string("/proc/sysvipc/shm").unwrap_or_default();
    // The last two columns are the bytes in memory and the bytes in swap.
    let sizes = table.lines().flat_map(|line| line.split_whitespace().rev().take(2));
    sizes.filter_map(|size| size.parse::<u64>().ok()).sum()
}

fn folder_bytes(folder: &Path) -> u64 {
    let sizes =
        WalkDir::new(folder).into_iter().map(|entry| match entry.and_then(|entry| entry.metadata()) {
            Ok(metadata) if metadata.is_dir() => (metadata.blocks() * BLOCK_BYTES).max(MIN_FILE_BYTES),
            Ok(metadata) => {
                // A hole in a file counts, because it takes room once the file is stored as an output.
                let bytes = metadata.len().max(metadata.blocks() * BLOCK_BYTES);
                (bytes / metadata.nlink().max(1)).max(MIN_FILE_BYTES)
            }
            // Folders that are nested too deep to have a path could hide any amount.
            Err(error)
                if error.io_error().is_some_and(|error| error.kind() == ErrorKind::InvalidFilename) =>
            {
                u64::MAX
            }
            Err(_) => 0,
        });
    sizes.fold(0, u64::saturating_add)
}
