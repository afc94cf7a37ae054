//! What a keeper does to the file system before the task starts.

use std::ffi::{CStr, CString};
use std::fmt;

use libc::{MS_BIND, MS_NODEV, MS_NOEXEC, MS_NOSUID, MS_RDONLY, MS_REC, MS_REMOUNT, MS_SLAVE};
use rustix::fs::StatVfsMountFlags;
use rustix::io::Errno;
use rustix::process::{chdir, pivot_root};

use super::sys;

pub(crate) enum Step {
    /// Keeps the mounts that follow from the host. The host's still arrive, as an automounter needs.
    Detach,
    /// Makes `/proc` agree with the task's process ids.
    MountProc,
    Bind {
        from: CString,
        to: CString,
        deep: bool,
    },
    /// Mounts something of the host's, unless it has gone or is closed to the node.
    Show {
        from: CString,
        to: CString,
        read_only: bool,
    },
    ReadOnly(CString),
    EnterRoot(CString),
    EnterFolder(CString),
}

impl Step {
    pub(super) fn take(&self) -> Result<(), Errno> {
        match self {
            Self::Detach => sys::mount(c"", c"/", MS_SLAVE | MS_REC),
            Self::MountProc => sys::mount(c"proc", c"/proc", MS_NOSUID | MS_NODEV | MS_NOEXEC),
            Self::Bind { from, to, deep } => sys::mount(from, to, MS_BIND | if *deep { MS_REC } else { 0 }),
            Self::Show { from, to, read_only } => match sys::mount(from, to, MS_BIND | MS_REC) {
                Ok(()) if *read_only => protect(to),
                Err(Errno::NOENT | Errno::ACCESS | Errno::NOTDIR) => Ok(()),
                mounted => mounted,
            },
            Self::ReadOnly(path) => sys::mount(path, path, MS_BIND).and_then(|()| protect(path)),
            Self::EnterRoot(root) => {
                chdir(root)?;
                pivot_root(c".", c".")?;
                sys::unmount(c".")
            }
            Self::EnterFolder(folder) => chdir(folder),
        }
    }
}

/// A user namespace may not lift a mount's restrictions, so they are repeated.
fn protect(mount: &CStr) -> Result<(), Errno> {
    let found = rustix::fs::statvfs(mount)?.f_flag;
    let restrictions = [
        (StatVfsMountFlags::NOSUID, MS_NOSUID),
        (StatVfsMountFlags::NODEV, MS_NODEV),
        (StatVfsMountFlags::NOEXEC, MS_NOEXEC),
    ];
    let kept = restrictions.iter().filter(|(flag, _)| found.contains(*flag));
    sys::mount(c"", mount, kept.fold(MS_REMOUNT | MS_BIND | MS_RDONLY, |flags, (_, flag)| flags | flag))
}

/// Completes "cannot ...".
impl fmt::Display for Step {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Detach => f.write_str("separate the task's mounts from the host's"),
            Self::MountProc => f.write_str("mount /proc"),
            Self::Bind { from, .. } | Self::Show { from, .. } => {
                write!(f, "mount {}", from.to_string_lossy())
            }
            Self::ReadOnly(path) => write!(f, "make {} read-only", path.to_string_lossy()),
            Self::EnterRoot(path) | Self::EnterFolder(path) => write!(f, "enter {}", path.to_string_lossy()),
        }
    }
}
