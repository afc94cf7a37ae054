//! A task's own `/tmp` and `/dev/shm`, which are in memory and end with it.

use std::collections::BTreeSet;
use std::ffi::OsString;
use std::io;
use std::os::fd::OwnedFd;
use std::path::Path;

use rustix::fs::CWD;
use rustix::mount::{
    FsMountFlags, FsOpenFlags, MountAttrFlags, MoveMountFlags, fsconfig_create, fsconfig_set_string, fsmount,
    fsopen, mount_bind_recursive, move_mount,
};

use super::{mounts, root};
use crate::sight::SCRATCH;

/// Lets a task go over its limit, so that it is told so and not that a disk is full.
const SLACK_BYTES: u64 = 1 << 20;
/// About what the kernel needs for a file, whatever its size.
const FILE_BYTES: u64 = 1 << 10;
/// How many of the host's entries get a link without being named.
const MAX_LINKS: usize = 256;

/// The keeper holds the mounts too, to see how full they are.
pub(super) struct Scratch(Vec<OwnedFd>);

impl Scratch {
    pub(super) fn new(memory: Option<u64>) -> io::Result<Self> {
        let make = |_| -> io::Result<OwnedFd> {
            let system = fsopen("tmpfs", FsOpenFlags::FSOPEN_CLOEXEC)?;
            if let Some(bytes) = memory {
                fsconfig_set_string(&system, "size", (bytes.min(1 << 60) + SLACK_BYTES).to_string())?;
            }
            fsconfig_create(&system)?;
            let attributes = MountAttrFlags::MOUNT_ATTR_NOSUID | MountAttrFlags::MOUNT_ATTR_NODEV;
            Ok(fsmount(&system, FsMountFlags::FSMOUNT_CLOEXEC, attributes)?)
        };
        SCRATCH.iter().map(make).collect::<io::Result<_>>().map(Self)
    }

    /// In the task's mount namespace. What it may see of the host's folders appears in its own: as a mount
    /// if the task names it, so that `cp -r` and `find` meet no link, and else as a link, which costs less.
    pub(super) fn mount(&self, named: &[&Path]) -> io::Result<()> {
        for (mount, folder) in self.0.iter().zip(SCRATCH.map(Path::new)) {
            move_mount(mount, "", CWD, folder, MoveMountFlags::MOVE_MOUNT_F_EMPTY_PATH)?;
            let host = root::seen_at(folder);
            let Ok(entries) = host.read_dir() else { continue };
            let firsts = named.iter().filter_map(|path| path.strip_prefix(folder).ok()?.iter().next());
            let firsts: BTreeSet<OsString> = firsts.filter(|name| *name != "..").map(Into::into).collect();
            let others = entries.flatten().map(|entry| entry.file_name()).take(MAX_LINKS);
            for name in others.filter(|name| !firsts.contains(name)) {
                rustix::fs::symlinkat(host.join(&name), mount, &name)?;
            }
            for name in firsts {
                let (from, to) = (host.join(&name), folder.join(&name));
                match from.symlink_metadata() {
                    Ok(found) if found.is_symlink() => std::os::unix::fs::symlink(from.read_link()?, to)?,
                    Ok(found) => {
                        mounts::make_point(&to, found.is_dir())?;
                        mount_bind_recursive(from, to)?;
                    }
                    Err(_) => {}
                }
            }
        }
        Ok(())
    }

    pub(super) fn bytes(&self) -> u64 {
        let found = self.0.iter().filter_map(|mount| rustix::fs::fstatvfs(mount).ok());
        found
            .map(|fs| (fs.f_blocks - fs.f_bfree) * fs.f_frsize + (fs.f_files - fs.f_ffree) * FILE_BYTES)
            .sum()
    }

    pub(super) fn holds(&self, device: u64) -> bool {
        self.0.iter().any(|mount| rustix::fs::fstat(mount).is_ok_and(|found| found.st_dev == device))
    }
}
