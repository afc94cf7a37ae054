//! A task's own `/tmp` and `/dev/shm`, which are in memory.
//!
//! What it may see of the host's appears in them: as a mount if the task names it, so that `cp -r` and `find`
//! meet no link, and else as a link, which costs less. Most tasks touch neither folder, and hand both on.

use std::collections::BTreeSet;
use std::ffi::{CString, OsString};
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::{MetadataExt, symlink};
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::mount::{MountFlags, UnmountFlags, mount, mount_bind_recursive, unmount};

use super::{mounts, root};
use crate::sight::SCRATCH;

/// Lets a task go over its limit, so that it is told so and not that a disk is full.
const SLACK_BYTES: u64 = 1 << 20;
/// About what the kernel needs for a file, whatever its size.
const FILE_BYTES: u64 = 1 << 10;
/// How many of the host's entries get a link without being named.
const MAX_LINKS: usize = 1024;
/// Changes that are closer together than this may get the same time.
const TICK: Duration = Duration::from_millis(20);

/// The folders, which are mounted in the keeper's namespace.
#[derive(Default)]
pub(super) struct Scratch([Option<Folder>; SCRATCH.len()]);

/// Dropping it unmounts it.
struct Folder {
    path: &'static Path,
    plan: Plan,
    device: u64,
    as_new: Option<Version>,
}

/// All that decides what a new folder is like.
#[derive(PartialEq)]
struct Plan {
    memory: Option<u64>,
    named: BTreeSet<OsString>,
    host: Option<Version>,
}

/// When a folder's entries last changed, and when anything about it did.
#[derive(PartialEq)]
struct Version {
    modified: SystemTime,
    changed: (i64, i64),
}

impl Version {
    fn of(folder: &Path) -> Option<Self> {
        let found = fs::metadata(folder).ok()?;
        Some(Self { modified: found.modified().ok()?, changed: (found.ctime(), found.ctime_nsec()) })
    }
}

impl Scratch {
    /// Makes the folders fit the next task.
    pub(super) fn provide(&mut self, memory: Option<u64>, named: &[&Path]) -> io::Result<()> {
        for (folder, path) in self.0.iter_mut().zip(SCRATCH.map(Path::new)) {
            let firsts = named.iter().filter_map(|named| named.strip_prefix(path).ok()?.iter().next());
            let named = firsts.filter(|name| *name != "..").map(Into::into).collect();
            let plan = Plan { memory, named, host: Version::of(&root::seen_at(path)) };
            if folder.as_ref().is_none_or(|folder| folder.plan != plan) {
                *folder = None;
                *folder = Some(Folder::new(path, plan)?);
            }
        }
        Ok(())
    }

    /// Discards the folders that a task has changed.
    pub(super) fn discard_used(&mut self) {
        for folder in &mut self.0 {
            folder.take_if(|folder| folder.as_new.is_none() || folder.as_new != Version::of(folder.path));
        }
    }

    pub(super) fn bytes(&self) -> u64 {
        let found = self.0.iter().flatten().filter_map(|folder| rustix::fs::statvfs(folder.path).ok());
        found
            .map(|fs| (fs.f_blocks - fs.f_bfree) * fs.f_frsize + (fs.f_files - fs.f_ffree) * FILE_BYTES)
            .sum()
    }

    pub(super) fn holds(&self, device: u64) -> bool {
        self.0.iter().flatten().any(|folder| folder.device == device)
    }
}

impl Folder {
    fn new(path: &'static Path, plan: Plan) -> io::Result<Self> {
        let size =
            plan.memory.map(|bytes| CString::new(format!("size={}", bytes.min(1 << 60) + SLACK_BYTES)));
        mount("tmpfs", path, "tmpfs", MountFlags::NOSUID | MountFlags::NODEV, size.transpose()?.as_deref())?;
        let mut folder = Self { path, plan, device: 0, as_new: None };
        folder.show_host()?;
        let (opened, settled) = (File::open(path)?, SystemTime::now() - TICK);
        folder.device = opened.metadata()?.dev();
        opened.set_modified(settled)?;
        if folder.plan.host.as_ref().is_none_or(|host| host.modified < settled) {
            folder.as_new = Version::of(path);
        }
        Ok(folder)
    }

    fn show_host(&self) -> io::Result<()> {
        let host = root::seen_at(self.path);
        let names = host.read_dir().into_iter().flatten().flatten().map(|entry| entry.file_name());
        for name in names.take(MAX_LINKS).filter(|name| !self.plan.named.contains(name)) {
            symlink(host.join(&name), self.path.join(name))?;
        }
        for name in &self.plan.named {
            let (from, to) = (host.join(name), self.path.join(name));
            match from.symlink_metadata() {
                Ok(found) if found.is_symlink() => symlink(from.read_link()?, to)?,
                Ok(found) => {
                    mounts::make_point(&to, found.is_dir())?;
                    mount_bind_recursive(from, to)?;
                }
                Err(_) => {}
            }
        }
        Ok(())
    }
}

impl Drop for Folder {
    fn drop(&mut self) {
        let _ = unmount(self.path, UnmountFlags::DETACH);
    }
}
