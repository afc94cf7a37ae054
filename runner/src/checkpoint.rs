//! Copies a task's checkpoint out of its folder.
//!
//! The task may be alive, and can wake itself from a pause. So every step goes by descriptor, and no link
//! that it swaps in is followed.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::fs::{Dir, Mode, OFlags};
use rustix::io::Errno;
use troc_model::MAX_TREE_ENTRIES;

use crate::folder::{self, OPEN_FOLDER};

const MAX_DEPTH: usize = 64;

/// A file or folder that no task can reach. Dropping it removes that, and blocks.
pub struct SavedCopy(PathBuf);

impl SavedCopy {
    /// Copies what is at a place in a task's folder, if anything is.
    pub(crate) fn take(top: &Path, place: &Path, to: PathBuf) -> io::Result<Option<Self>> {
        let saved = Self(to);
        let copied = || {
            let mut parent = rustix::fs::open(top, OPEN_FOLDER, Mode::empty())?;
            for name in place.parent().into_iter().flatten() {
                parent = rustix::fs::openat(parent, name, OPEN_FOLDER, Mode::empty())?;
            }
            copy(parent.as_fd(), place.file_name().unwrap_or_default(), &saved.0, 0, &mut 0)
        };
        match copied() {
            Err(error) if error.kind() == ErrorKind::NotFound => Ok(None),
            copied => copied.map(|()| Some(saved)),
        }
    }

    /// Where it is. This is no link.
    pub fn path(&self) -> &Path {
        &self.0
    }
}

impl Drop for SavedCopy {
    fn drop(&mut self) {
        if let Err(error) = folder::remove(&self.0) {
            tracing::warn!(path = %self.0.display(), %error, "cannot remove the copy of a checkpoint");
        }
    }
}

fn copy(parent: BorrowedFd, name: &OsStr, to: &Path, depth: usize, entries: &mut usize) -> io::Result<()> {
    *entries += 1;
    if depth > MAX_DEPTH || *entries > MAX_TREE_ENTRIES {
        let limits = format!("it has more than {MAX_DEPTH} levels or {MAX_TREE_ENTRIES} entries");
        return Err(io::Error::other(limits));
    }
    // Opening a pipe must not wait for its writer.
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let source = match rustix::fs::openat(parent, name, flags, Mode::empty()) {
        Err(Errno::LOOP) if depth > 0 => {
            let target = rustix::fs::readlinkat(parent, name, Vec::new())?;
            return std::os::unix::fs::symlink(OsStr::from_bytes(target.as_bytes()), to);
        }
        Err(Errno::LOOP) => return Err(io::Error::other("it is a symbolic link")),
        opened => File::from(opened?),
    };
    let found = source.metadata()?;
    let made = if found.is_file() {
        let mut file = File::create_new(to)?;
        io::copy(&mut (&source).take(found.len()), &mut file)?;
        file
    } else if found.is_dir() {
        fs::create_dir(to)?;
        for entry in Dir::read_from(&source)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name != "." && name != ".." {
                copy(source.as_fd(), name, &to.join(name), depth + 1, entries)?;
            }
        }
        File::open(to)?
    } else {
        return Err(io::Error::other("it has a pipe or a device"));
    };
    made.set_modified(found.modified()?)?;
    made.set_permissions(Permissions::from_mode(found.mode() & 0o777))
}
