//! Measures a task's memory, from `/proc` and from its temporary folders.

use std::fs;
use std::path::Path;

use super::file_sizes;
use super::processes::Process;
use super::temp_folders::TempFolders;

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

/// The slow count of proportional memory is repeated once the resident memory has changed by its size divided
/// by this.
const RECOUNT_PART: u64 = 32;

pub(super) struct MemoryMeter<'a> {
    task_folder: &'a Path,
    temp_folders: Option<&'a TempFolders>,
    /// The task's memory, with each shared page counted once.
    pub(super) used_bytes: u64,
    /// The task's resident memory when `used_bytes` was found.
    resident_bytes: u64,
    /// The highest that `used_bytes` has been.
    pub(super) peak_bytes: u64,
    /// The most that any one process has had in memory of the files that it has mapped.
    pub(super) peak_mapped_bytes: u64,
}

impl<'a> MemoryMeter<'a> {
    pub(super) fn new(task_folder: &'a Path, temp_folders: Option<&'a TempFolders>) -> Self {
        Self {
            task_folder,
            temp_folders,
            used_bytes: 0,
            resident_bytes: 0,
            peak_bytes: 0,
            peak_mapped_bytes: 0,
        }
    }

    /// Measures the task, and returns true if it is over `limit_bytes`.
    pub(super) fn measure(&mut self, processes: &[Process], limit_bytes: u64) -> bool {
        let file_bytes = self.bytes_of_files_in_memory(processes);
        let (resident_bytes, mapped_bytes) = memory_bytes(processes, &RESIDENT_MEMORY, file_bytes);
        self.peak_mapped_bytes = self.peak_mapped_bytes.max(mapped_bytes);
        let has_changed = resident_bytes.abs_diff(self.resident_bytes) > self.resident_bytes / RECOUNT_PART;
        if resident_bytes <= limit_bytes && !has_changed {
            return false;
        }
        let proportional_bytes = || {
            if processes.iter().any(hides_proportional_memory) {
                return resident_bytes;
            }
            memory_bytes(processes, &PROPORTIONAL_MEMORY, file_bytes).0
        };
        let shares_nothing = processes.len() <= 1 && resident_bytes <= limit_bytes;
        self.resident_bytes = resident_bytes;
        self.used_bytes =
            if shares_nothing { resident_bytes } else { proportional_bytes().min(resident_bytes) };
        // When a fork exits, the others' shares of its pages grow, so one pass can count a page more than
        // once. The task must therefore be over its limit in two passes.
        if self.used_bytes > limit_bytes {
            self.used_bytes = self.used_bytes.min(proportional_bytes());
        }
        self.peak_bytes = self.peak_bytes.max(self.used_bytes);
        self.used_bytes > limit_bytes
    }

    /// Adds up the task's files that are in memory: those with no name, those in `/tmp` and `/dev/shm`, and
    /// System V shared memory.
    fn bytes_of_files_in_memory(&self, processes: &[Process]) -> u64 {
        let disk = file_sizes::device_of(self.task_folder);
        let is_temp_folder = |device| self.temp_folders.is_some_and(|folders| folders.has_device(device));
        let mut bytes = file_sizes::of_unlinked_files(processes, |device| {
            Some(device) != disk && !is_temp_folder(device)
        })
        .allocated_bytes;
        if let Some(temp_folders) = self.temp_folders {
            bytes += temp_folders.used_bytes() + system_v_memory_bytes();
        }
        bytes
    }
}

/// Adds up the memory of a task's processes, and the `file_bytes` of its files in memory. Also gives the most that
/// one process has of mapped files, which do not count as its memory.
fn memory_bytes(processes: &[Process], file: &MemoryFile, file_bytes: u64) -> (u64, u64) {
    let mut mapped_bytes = 0;
    let mut private_bytes = 0;
    let mut shared_bytes = 0;
    for process in processes.iter().filter(|process| !process.shares_parent_memory) {
        if let Some(text) = read_proc_file(process, file.name, file.shared) {
            private_bytes += field_bytes(&text, file.anonymous) + field_bytes(&text, file.swapped);
            shared_bytes += field_bytes(&text, file.shared);
            mapped_bytes = mapped_bytes.max(field_bytes(&text, "RssFile:"));
        }
    }
    // Shared memory may be both mapped and in a file, and must not count twice.
    (private_bytes + shared_bytes.max(file_bytes), mapped_bytes)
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

/// Adds up the System V shared memory in the task's IPC namespace.
fn system_v_memory_bytes() -> u64 {
    let table = fs::read_to_string("/proc/sysvipc/shm").unwrap_or_default();
    // The last two columns are the bytes in memory and the bytes in swap.
    let sizes = table.lines().flat_map(|line| line.split_whitespace().rev().take(2));
    sizes.filter_map(|size| size.parse::<u64>().ok()).sum()
}
