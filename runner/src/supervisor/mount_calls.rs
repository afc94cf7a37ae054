//! The steps of mounting that the sandbox's root and a task's own mounts have in common.

use std::fs::{self, File};
use std::io;
use std::path::Path;

use rustix::fs::StatVfsMountFlags;
use rustix::mount::{MountFlags, UnmountFlags, mount_remount, unmount};

use super::or_cannot::OrCannot;

/// Creates an empty folder or file to mount something on.
pub(super) fn create_mount_point(path: &Path, is_folder: bool) -> io::Result<()> {
    if is_folder { fs::create_dir(path) } else { File::create_new(path).map(drop) }
}

/// Makes a mount the root of the calling process's namespace, and detaches the old root.
pub(super) fn pivot_root(new_root: &Path) -> Result<(), String> {
    let pivot = || {
        rustix::process::chdir(new_root)?;
        rustix::process::pivot_root(".", ".")?;
        unmount(".", UnmountFlags::DETACH)
    };
    pivot().or_cannot("enter the task's root")
}

/// Makes a mount read-only, in a way that works on any kernel.
pub(super) fn remount_read_only(mount: &Path) -> rustix::io::Result<()> {
    let current = rustix::fs::statvfs(mount)?.f_flag;
    let mut flags = MountFlags::BIND | MountFlags::RDONLY;
    // A user namespace may not lift a mount's restrictions, so the remount must repeat them.
    for (restriction, flag) in [
        (StatVfsMountFlags::NOSUID, MountFlags::NOSUID),
        (StatVfsMountFlags::NODEV, MountFlags::NODEV),
        (StatVfsMountFlags::NOEXEC, MountFlags::NOEXEC),
    ] {
        if current.contains(restriction) {
            flags |= flag;
        }
    }
    mount_remount(mount, flags, "")
}
