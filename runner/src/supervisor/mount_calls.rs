//! The steps of mounting that the sandbox's root and a task's own mounts have in common.

use std::fs::{self, File};
use std::io;
use std::os::fd::{AsRawFd, OwnedFd};
use std::path::{Path, PathBuf};

use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY};
use rustix::fs::{CWD, StatVfsMountFlags};
use rustix::mount::{
    MountFlags, OpenTreeFlags, UnmountFlags, mount, mount_bind_recursive, mount_remount, open_tree, unmount,
};

use super::or_cannot::OrCannot;
use super::sys;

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

/// Mounts a host's file or folder, with all that is mounted in it, and creates the mount point.
pub(super) fn mount_read_only(host_path: &Path, mount_point: &Path) -> io::Result<()> {
    let is_folder = host_path.metadata()?.is_dir();
    if let Some(parent) = mount_point.parent() {
        fs::create_dir_all(parent)?;
    }
    create_mount_point(mount_point, is_folder)?;
    mount_bind_recursive(host_path, mount_point)?;
    let mut attributes = MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID;
    if !host_path.starts_with("/dev") {
        attributes |= MOUNT_ATTR_NODEV;
    }
    // If this fails, the mount is there and is writable. The error's kind is hidden, so that no caller takes
    // the failure for a path that is merely missing.
    sys::restrict_mount(mount_point, attributes, true).map_err(io::Error::other)
}

pub(super) fn mount_empty_folder(mount_point: &Path, flags: MountFlags) -> rustix::io::Result<()> {
    mount("tmpfs", mount_point, "tmpfs", flags | MountFlags::NOSUID | MountFlags::NODEV, c"mode=755")
}

/// Opens a file so that whoever gets the descriptor can change nothing about the file, even as the file's owner.
pub(super) fn open_through_read_only_mount(file: &Path) -> io::Result<OwnedFd> {
    let mount = open_tree(CWD, file, OpenTreeFlags::OPEN_TREE_CLONE | OpenTreeFlags::OPEN_TREE_CLOEXEC)?;
    let path = PathBuf::from(format!("/proc/self/fd/{}", mount.as_raw_fd()));
    sys::restrict_mount(&path, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV, false)?;
    Ok(File::open(path)?.into())
}
