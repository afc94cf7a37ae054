//! The mounts of one task, made in its first process before the program starts.

use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::os::unix::ffi::OsStrExt;
use std::path::{Path, PathBuf};

use rustix::fs::StatVfsMountFlags;
use rustix::io::Errno;
use rustix::mount::{MountFlags, UnmountFlags, mount_bind, mount_bind_recursive, mount_remount, unmount};
use troc_model::Text;

use super::{OrCannot, merge, sys};
use crate::layout::Layout;
use crate::orders::Order;

pub(super) fn make(top: &Path, order: &Order) -> Result<(), String> {
    if order.root.is_none() && order.lent.is_empty() && order.read_only.is_empty() {
        return Ok(());
    }
    sys::unshare(libc::CLONE_NEWNS).or_cannot("make a mount namespace")?;
    for place in &order.read_only {
        let path = top.join(place.as_path());
        let mounted = mount_bind(&path, &path).and_then(|()| protect(&path));
        mounted.or_cannot(format_args!("make {place} read-only"))?;
    }
    for (source, place) in &order.lent {
        let path = top.join(place.as_path());
        let mounted = mount_bind(source.as_path(), &path).and_then(|()| protect(&path));
        mounted.or_cannot(format_args!("mount {place}"))?;
    }
    if let Some((inputs, outputs)) = &order.root {
        let layout = Layout::new(inputs, outputs, true).map_err(|error| error.to_string())?;
        pivot(&merge::make_root(top, &layout, &named_paths(order)).or_cannot("arrange its absolute paths")?)?;
    }
    Ok(())
}

/// The absolute paths in a task's command and environment, and those that it uses.
pub(super) fn named_paths(order: &Order) -> Vec<&Path> {
    let words = order.argv.iter().chain(order.env.iter().map(|(_, value)| value)).chain(&order.uses);
    let parts = words.flat_map(|word| word.split(|byte| b" :=;\n'\"".contains(byte)).chain([&**word]));
    parts.filter(|part| part.starts_with(b"/")).map(|part| OsStr::from_bytes(part).as_ref()).collect()
}

/// The path at which a task finds a place.
pub(super) fn seen_at(top: &Path, order: &Order, place: &Text) -> PathBuf {
    if order.root.is_some() { merge::seen_at(place.as_path()) } else { top.join(place.as_path()) }
}

pub(super) fn make_point(path: &Path, is_folder: bool) -> io::Result<()> {
    if is_folder { fs::create_dir(path) } else { File::create_new(path).map(drop) }
}

/// Mounts something of the host's, unless it has gone or is closed to the node.
pub(super) fn show(from: &Path, to: &Path, read_only: bool) -> rustix::io::Result<()> {
    match mount_bind_recursive(from, to) {
        Ok(()) if read_only => protect(to),
        Err(Errno::NOENT | Errno::ACCESS | Errno::NOTDIR) => Ok(()),
        mounted => mounted,
    }
}

/// Makes a mount the root, and lets go of the old one.
pub(super) fn pivot(root: &Path) -> Result<(), String> {
    let entered = rustix::process::chdir(root).and_then(|()| rustix::process::pivot_root(".", "."));
    entered.and_then(|()| unmount(".", UnmountFlags::DETACH)).or_cannot("enter the task's root")
}

/// Makes a mount read-only, on any kernel. A user namespace may not lift restrictions, so they are repeated.
fn protect(mount: &Path) -> rustix::io::Result<()> {
    let found = rustix::fs::statvfs(mount)?.f_flag;
    let restrictions = [
        (StatVfsMountFlags::NOSUID, MountFlags::NOSUID),
        (StatVfsMountFlags::NODEV, MountFlags::NODEV),
        (StatVfsMountFlags::NOEXEC, MountFlags::NOEXEC),
    ];
    let kept = restrictions.into_iter().filter(|(flag, _)| found.contains(*flag));
    mount_remount(mount, kept.fold(MountFlags::BIND | MountFlags::RDONLY, |all, (_, flag)| all | flag), "")
}
