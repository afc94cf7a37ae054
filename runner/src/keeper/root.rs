//! Builds the root of the full sandbox: a read-only folder in memory, with what tasks see mounted in it.

use std::collections::BTreeSet;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::symlink;
use std::path::{Path, PathBuf};

use libc::{MOUNT_ATTR_NODEV, MOUNT_ATTR_NOSUID, MOUNT_ATTR_RDONLY};
use rustix::fs::Mode;
use rustix::mount::{
    MountFlags, MountPropagationFlags, mount, mount_bind, mount_bind_recursive, mount_change,
};

use super::{OrCannot, mounts, sys};
use crate::layout::{MOUNTED, TMP};
use crate::orders::Profile;
use crate::sight::{DEVICES, HOST, SCRATCH};

const LINKS: [(&str, &str); 6] = [
    ("/dev/fd", "/proc/self/fd"),
    ("/dev/ptmx", "pts/ptmx"),
    ("/dev/stderr", "/proc/self/fd/2"),
    ("/dev/stdin", "/proc/self/fd/0"),
    ("/dev/stdout", "/proc/self/fd/1"),
    ("/var/tmp", "/tmp"),
];

/// Leaves the keeper in the new root, with the node's home as its working folder. The task's folder is
/// mounted over that, so no path leads there.
pub(super) fn enter(profile: &Profile, top: &Path) -> Result<(), String> {
    rustix::process::umask(Mode::WGRP | Mode::WOTH);
    // Any folder will do to build it on.
    let new = top.join(TMP);
    let inside = |path: &Path| new.join(path.strip_prefix("/").unwrap_or(path));
    empty(&new, MountFlags::empty()).or_cannot("mount a root")?;
    // Or it would be mounted into itself, with a folder that it lies in.
    mount_change(&new, MountPropagationFlags::UNBINDABLE).or_cannot("mount a root")?;

    let shown = profile.sight.shown();
    let real: BTreeSet<&Path> = shown.iter().map(|(_, real)| &**real).chain(DEVICES.map(Path::new)).collect();
    for path in real.iter().filter(|path| !path.ancestors().skip(1).any(|outer| real.contains(outer))) {
        match show(path, &inside(&seen_at(path))) {
            // It is closed to the node, or has gone.
            Err(error)
                if matches!(error.kind(), io::ErrorKind::PermissionDenied | io::ErrorKind::NotFound) => {}
            shown => shown.or_cannot(format_args!("mount {}", path.display()))?,
        }
    }
    for hidden in &profile.sight.hidden {
        let path = inside(&seen_at(hidden.as_path()));
        if path.exists() {
            empty(&path, MountFlags::RDONLY).or_cannot(format_args!("hide {hidden}"))?;
        }
    }
    let furnish = || -> io::Result<File> {
        for folder in SCRATCH.into_iter().chain(["/dev/pts", "/proc", MOUNTED]) {
            fs::create_dir_all(inside(folder.as_ref()))?;
        }
        let flags = MountFlags::NOSUID | MountFlags::NOEXEC;
        mount("devpts", new.join("dev/pts"), "devpts", flags, c"newinstance,ptmxmode=0666,max=64")?;
        mount_bind("/proc", new.join("proc"))?;
        sys::restrict_mount(&new.join("proc"), MOUNT_ATTR_RDONLY, false)?;
        let folder = new.join(MOUNTED);
        mount_bind_recursive(profile.home.as_path(), &folder)?;
        sys::restrict_mount(&folder, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV, true)?;
        let home = File::open(&folder)?;
        mount_bind(top, &folder)?;
        sys::restrict_mount(&folder, MOUNT_ATTR_NOSUID | MOUNT_ATTR_NODEV, false)?;
        Ok(home)
    };
    let home = furnish().or_cannot("mount the task's own folders")?;
    mount_change(&new, MountPropagationFlags::PRIVATE).or_cannot("mount a root")?;
    mounts::pivot(&new)?;

    // Only now can a link not lead out to the host.
    let named = shown.iter().filter(|(named, real)| named != real).map(|(named, real)| (&**named, &**real));
    for (link, target) in named.chain(LINKS.map(|(link, target)| (link.as_ref(), target.as_ref()))) {
        let link = seen_at(link);
        // It may be there already, as part of a folder that is shown.
        let _ = link.parent().map(fs::create_dir_all);
        let _ = symlink(seen_at_or_scratch(target), link);
    }
    sys::restrict_mount("/".as_ref(), MOUNT_ATTR_RDONLY, false).or_cannot("make the root read-only")?;
    rustix::process::fchdir(home).or_cannot("enter the node's home")
}

/// Where a path of the host's is in the root.
pub(super) fn seen_at(path: &Path) -> PathBuf {
    match SCRATCH.iter().any(|scratch| path.starts_with(scratch)) {
        true => Path::new("/").join(HOST).join(path.strip_prefix("/").unwrap_or(path)),
        false => path.into(),
    }
}

/// A link to a scratch folder itself means the task's own.
fn seen_at_or_scratch(path: &Path) -> PathBuf {
    if SCRATCH.map(Path::new).contains(&path) { path.into() } else { seen_at(path) }
}

fn empty(at: &Path, flags: MountFlags) -> rustix::io::Result<()> {
    mount("tmpfs", at, "tmpfs", flags | MountFlags::NOSUID | MountFlags::NODEV, c"mode=755")
}

fn show(path: &Path, at: &Path) -> io::Result<()> {
    let is_folder = path.metadata()?.is_dir();
    at.parent().map_or(Ok(()), fs::create_dir_all)?;
    mounts::make_point(at, is_folder)?;
    mount_bind_recursive(path, at)?;
    let devices = if path.starts_with("/dev") { 0 } else { MOUNT_ATTR_NODEV };
    // No caller may take this for a path that is merely missing, as the mount is there and is writable.
    sys::restrict_mount(at, MOUNT_ATTR_RDONLY | MOUNT_ATTR_NOSUID | devices, true).map_err(io::Error::other)
}
