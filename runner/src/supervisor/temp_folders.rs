//! A task's own `/tmp` and `/dev/shm`, which are in memory.
//!
//! Whatever the task may see of the host's `/tmp` and `/dev/shm` appears in the task's own. An entry that
//! the task names is mounted, so that `cp -r` and `find` meet no link. Any other entry gets a link, which
//! costs less. Most tasks change neither folder, and the next task then reuses both.

use std::collections::BTreeSet;
use std::ffi::{CString, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::mount::{MountFlags, UnmountFlags, mount, mount_bind_recursive, unmount};

use super::{mount_calls, named_paths};
use crate::visible_paths::{TEMP_FOLDERS, path_in_sandbox};

/// A folder holds this much more than the task's memory limit, which is more than a task can write between two
/// checks of its memory. So the task is stopped for its memory, and never meets a failed write that it might
/// overlook.
const SLACK_BYTES: u64 = 256 << 20;
/// A larger memory limit is cut to this, so that the size of a folder cannot overflow.
const MAX_SIZE_BYTES: u64 = 1 << 60;
/// About how much memory the kernel needs for a file, whatever the file's size.
const BYTES_PER_FILE: u64 = 1 << 10;
/// How many of the host's entries get a link without being named.
const MAX_LINKS: usize = 1024;
/// Two changes that are closer together than this may get the same file time.
const FILE_TIME_RESOLUTION: Duration = Duration::from_millis(20);

/// The temporary folders that are mounted in the supervisor's namespace, in the order of [`TEMP_FOLDERS`].
#[derive(Default)]
pub(super) struct TempFolders([Option<TempFolder>; TEMP_FOLDERS.len()]);

/// Dropping this value unmounts the folder.
struct TempFolder {
    path: &'static Path,
    spec: FolderSpec,
    device: u64,
    /// The folder's times when it was new. `None` if the folder must not be reused.
    initial_times: Option<FolderTimes>,
}

/// Everything that decides what a new folder is like. A task can reuse a folder if the specs are equal.
#[derive(PartialEq)]
struct FolderSpec {
    memory_bytes: Option<u64>,
    /// The entries of the host's folder that the task names.
    named_entries: BTreeSet<OsString>,
    host_times: Option<FolderTimes>,
}

#[derive(PartialEq)]
struct FolderTimes {
    /// When the folder's entries last changed.
    modified: SystemTime,
    /// When anything about the folder last changed.
    changed_seconds: i64,
    changed_nanoseconds: i64,
}

impl FolderTimes {
    fn read(folder: &Path) -> Option<Self> {
        let metadata = fs::metadata(folder).ok()?;
        Some(Self {
            modified: metadata.modified().ok()?,
            changed_seconds: metadata.ctime(),
            changed_nanoseconds: metadata.ctime_nsec(),
        })
    }
}

impl TempFolders {
    /// Mounts the folders for the next task, unless those of the last task can be reused. Returns true if any is
    /// new.
    pub(super) fn prepare(&mut self, memory_bytes: Option<u64>, named_paths: &[&Path]) -> io::Result<bool> {
        let mut is_any_new = false;
        for (folder, path) in self.0.iter_mut().zip(TEMP_FOLDERS.map(Path::new)) {
            let named_entries = named_paths::entries_of(path, named_paths).collect();
            let host_times = FolderTimes::read(&path_in_sandbox(path));
            let spec = FolderSpec { memory_bytes, named_entries, host_times };
            if folder.as_ref().is_none_or(|folder| folder.spec != spec) {
                // The old folder must be unmounted before the new one is mounted at the same path.
                *folder = None;
                *folder = Some(TempFolder::mount(path, spec)?);
                is_any_new = true;
            }
        }
        Ok(is_any_new)
    }

    /// Unmounts the folders that the last task may have changed.
    pub(super) fn discard_changed(&mut self) {
        for folder in &mut self.0 {
            if folder.as_ref().is_some_and(|folder| !folder.is_unchanged()) {
                *folder = None;
            }
        }
    }

    /// Returns how much memory the files in the folders take.
    pub(super) fn used_bytes(&self) -> u64 {
        let mut bytes = 0;
        for folder in self.0.iter().flatten() {
            let Ok(usage) = rustix::fs::statvfs(folder.path) else { continue };
            bytes += (usage.f_blocks - usage.f_bfree) * usage.f_frsize;
            bytes += (usage.f_files - usage.f_ffree) * BYTES_PER_FILE;
        }
        bytes
    }

    /// True if one of the folders is the file system with the given device number.
    pub(super) fn has_device(&self, device: u64) -> bool {
        self.0.iter().flatten().any(|folder| folder.device == device)
    }
}

impl TempFolder {
    fn mount(path: &'static Path, spec: FolderSpec) -> io::Result<Self> {
        let size_option =
            |bytes: u64| CString::new(format!("size={}", bytes.min(MAX_SIZE_BYTES) + SLACK_BYTES));
        let options = spec.memory_bytes.map(size_option).transpose()?;
        mount("tmpfs", path, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, options.as_deref())?;
        let mut folder = Self { path, spec, device: 0, initial_times: None };
        folder.add_host_entries()?;
        let opened = File::open(path)?;
        let moment_ago = SystemTime::now() - FILE_TIME_RESOLUTION;
        folder.device = opened.metadata()?.dev();
        // With a time in the past, even an immediate change gives the folder a different time.
        opened.set_modified(moment_ago)?;
        // If the host's folder has only just changed, its next change might not show in its time.
        if folder.spec.host_times.as_ref().is_none_or(|host| host.modified < moment_ago) {
            folder.initial_times = FolderTimes::read(path);
        }
        Ok(folder)
    }

    fn is_unchanged(&self) -> bool {
        self.initial_times.is_some() && self.initial_times == FolderTimes::read(self.path)
    }

    /// Mounts or links what the task may see of the host's folder of the same path.
    fn add_host_entries(&self) -> io::Result<()> {
        let host_folder = path_in_sandbox(self.path);
        let names = host_folder.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
        for name in names.take(MAX_LINKS).filter(|name| !self.spec.named_entries.contains(name)) {
            symlink(host_folder.join(&name), self.path.join(name))?;
        }
        for name in &self.spec.named_entries {
            let source = host_folder.join(name);
            let destination = self.path.join(name);
            let Ok(metadata) = source.symlink_metadata() else { continue };
            if metadata.is_symlink() {
                symlink(source.read_link()?, destination)?;
            } else {
                mount_calls::create_mount_point(&destination, metadata.is_dir())?;
                mount_bind_recursive(source, destination)?;
            }
        }
        Ok(())
    }
}

impl Drop for TempFolder {
    fn drop(&mut self) {
        let _ = unmount(self.path, UnmountFlags::DETACH);
    }
}
