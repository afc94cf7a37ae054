//! Adds up a task's files.

use std::collections::HashSet;
use std::fs::{self, Metadata};
use std::io::ErrorKind;
use std::os::unix::fs::MetadataExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use walkdir::WalkDir;

use super::processes::Process;

/// Even an empty file counts as this large, so that a task cannot use up the inodes.
const MIN_FILE_BYTES: u64 = 512;
/// The unit in which `stat` counts a file's blocks.
const BLOCK_BYTES: u64 = 512;

#[derive(Default)]
pub(super) struct FolderSize {
    /// What the files take of the disk.
    pub(super) allocated_bytes: u64,
    /// What counts against `--disk`. A hole in a file counts, because the task's owner gets it as zeros.
    pub(super) counted_bytes: u64,
    /// Whether folders are nested too deep to have a path. They could hide any amount.
    pub(super) has_hidden_part: bool,
    /// When any of the files last changed.
    pub(super) last_change: Option<SystemTime>,
}

impl FolderSize {
    fn of_entry(metadata: &Metadata) -> Self {
        let names = if metadata.is_dir() { 1 } else { metadata.nlink().max(1) };
        let allocated_bytes = metadata.blocks() * BLOCK_BYTES / names;
        let length = if metadata.is_dir() || metadata.nlink() == 0 { 0 } else { metadata.len() / names };
        let changed = Duration::new(metadata.ctime().max(0) as u64, metadata.ctime_nsec() as u32);
        Self {
            allocated_bytes,
            counted_bytes: allocated_bytes.max(length).max(MIN_FILE_BYTES),
            has_hidden_part: false,
            last_change: SystemTime::UNIX_EPOCH.checked_add(changed),
        }
    }

    pub(super) fn add(&mut self, other: Self) {
        self.allocated_bytes = self.allocated_bytes.saturating_add(other.allocated_bytes);
        self.counted_bytes = self.counted_bytes.saturating_add(other.counted_bytes);
        self.has_hidden_part |= other.has_hidden_part;
        self.last_change = self.last_change.max(other.last_change);
    }
}

pub(super) fn of_folder(folder: &Path) -> FolderSize {
    let mut size = FolderSize::default();
    for entry in WalkDir::new(folder) {
        match entry.and_then(|entry| entry.metadata()) {
            Ok(metadata) => size.add(FolderSize::of_entry(&metadata)),
            Err(error) => {
                size.has_hidden_part |=
                    error.io_error().is_some_and(|io| io.kind() == ErrorKind::InvalidFilename);
            }
        }
    }
    size
}

/// Adds up the open files that have no name, on the devices for which `is_counted` is true.
pub(super) fn of_unlinked_files(processes: &[Process], is_counted: impl Fn(u64) -> bool) -> FolderSize {
    let mut seen = HashSet::new();
    let mut size = FolderSize::default();
    for thread in processes.iter().filter_map(|process| process.threads.last()) {
        let Ok(descriptors) = fs::read_dir(thread.join("fd")) else { continue };
        for descriptor in descriptors.flatten() {
            let Ok(file) = fs::metadata(descriptor.path()) else { continue };
            let is_unlinked = file.is_file() && file.nlink() == 0;
            if is_unlinked && is_counted(file.dev()) && seen.insert((file.dev(), file.ino())) {
                size.add(FolderSize::of_entry(&file));
            }
        }
    }
    size
}

/// The device that holds a folder.
pub(super) fn device_of(folder: &Path) -> Option<u64> {
    folder.metadata().map(|metadata| metadata.dev()).ok()
}
