//! Copies a task's checkpoint out of the task's folder.
//!
//! The task may be alive during the copy, and can wake itself from a pause. So every step goes by descriptor,
//! and the copy follows no link that the task swaps in.

use std::ffi::OsStr;
use std::fs::{self, File, Permissions};
use std::io::{self, ErrorKind, Read};
use std::os::fd::{AsFd, BorrowedFd};
use std::os::unix::ffi::OsStrExt;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::Instant;

use rustix::fs::{Dir, Mode, OFlags};
use rustix::io::Errno;
use troc_model::MAX_TREE_ENTRIES;

use crate::folder::{self, OPEN_FOLDER};
use crate::supervisor;
use crate::write_watch::{Version, WriteWatch};

const MAX_DEPTH: usize = 64;
const PERMISSION_BITS: u32 = 0o777;
/// With less free space than this, the task's own writes may have failed unnoticed.
const FULL_DISK_BYTES: u64 = 64 << 10;

/// Finds room on the disk for a file of the given size, or fails.
pub(crate) type MakeRoom<'a> = &'a mut dyn FnMut(u64) -> io::Result<()>;

/// The files that a walk through a checkpoint has found so far. Paths start with the checkpoint's own name.
#[derive(Default)]
struct Found {
    entries: usize,
    /// The files that some process has open for writing.
    open_files: Vec<Version>,
    closed_files: Vec<Version>,
}

/// A copy of a checkpoint, which no task can reach. Dropping this value removes the copy, which blocks.
pub struct SavedCopy(PathBuf);

impl SavedCopy {
    /// Copies the file or folder at `place` in a task's folder. Returns `None` if nothing is there.
    pub(crate) fn create(
        task_folder: &Path,
        place: &Path,
        destination: PathBuf,
        writes: &mut WriteWatch,
        make_room: MakeRoom,
    ) -> io::Result<Option<Self>> {
        let disk = rustix::fs::statvfs(task_folder)?;
        if disk.f_blocks > 0 && disk.f_bavail.saturating_mul(disk.f_frsize) < FULL_DISK_BYTES {
            return Err(io::Error::new(ErrorKind::StorageFull, "the disk is full"));
        }
        let saved = Self(destination);
        let found = match walk(task_folder, place, Some(&saved.0), make_room) {
            Err(error) if error.kind() == ErrorKind::NotFound => return Ok(None),
            found => found?,
        };
        found.closed_files.iter().try_for_each(|file| writes.check_not_interrupted(file))?;
        let path_of = |(path, ..): Version| path;
        let open_files = found.open_files.into_iter().map(path_of).collect();
        writes.judge(open_files, found.closed_files.into_iter().map(path_of).collect(), Instant::now())?;
        Ok(Some(saved))
    }

    /// The path of the copy, which is a file or a folder and never a link.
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

/// Lists the files at `place` in a task's folder that some process has open for writing.
pub(crate) fn open_files(task_folder: &Path, place: &Path) -> io::Result<Vec<Version>> {
    Ok(walk(task_folder, place, None, &mut |_| Ok(()))?.open_files)
}

/// Goes through what is at `place`, and copies it if there is a destination.
fn walk(
    task_folder: &Path,
    place: &Path,
    destination: Option<&Path>,
    make_room: MakeRoom,
) -> io::Result<Found> {
    let mut parent = rustix::fs::open(task_folder, OPEN_FOLDER, Mode::empty())?;
    for name in place.parent().into_iter().flatten() {
        parent = rustix::fs::openat(parent, name, OPEN_FOLDER, Mode::empty())?;
    }
    let mut found = Found::default();
    walk_entry(
        parent.as_fd(),
        place.file_name().unwrap_or_default().as_ref(),
        destination,
        0,
        &mut found,
        make_room,
    )?;
    Ok(found)
}

/// Walks one entry of the folder `parent`, with everything in it. `path` leads from the checkpoint's own name
/// to the entry, and `depth` is 0 for the checkpoint itself.
fn walk_entry(
    parent: BorrowedFd,
    path: &Path,
    destination: Option<&Path>,
    depth: usize,
    found: &mut Found,
    make_room: MakeRoom,
) -> io::Result<()> {
    let name = path.file_name().unwrap_or_default();
    found.entries += 1;
    if depth > MAX_DEPTH || found.entries > MAX_TREE_ENTRIES {
        let message = format!("it has more than {MAX_DEPTH} levels or {MAX_TREE_ENTRIES} entries");
        return Err(io::Error::other(message));
    }
    // Without `NONBLOCK`, opening a named pipe would wait for a writer.
    let flags = OFlags::RDONLY | OFlags::NOFOLLOW | OFlags::NONBLOCK | OFlags::NOCTTY | OFlags::CLOEXEC;
    let source = match rustix::fs::openat(parent, name, flags, Mode::empty()) {
        Err(Errno::LOOP) if depth > 0 => {
            let Some(destination) = destination else { return Ok(()) };
            let target = rustix::fs::readlinkat(parent, name, Vec::new())?;
            return std::os::unix::fs::symlink(OsStr::from_bytes(target.as_bytes()), destination);
        }
        Err(Errno::LOOP) => return Err(io::Error::other("it is a symbolic link")),
        opened => File::from(opened?),
    };
    let metadata = source.metadata()?;
    let copy = if metadata.is_file() {
        let files =
            if supervisor::has_writer(&source) { &mut found.open_files } else { &mut found.closed_files };
        files.push((path.into(), metadata.modified()?, metadata.len()));
        let Some(destination) = destination else { return Ok(()) };
        make_room(metadata.len())?;
        let mut file = File::create_new(destination)?;
        io::copy(&mut (&source).take(metadata.len()), &mut file)?;
        file
    } else if metadata.is_dir() {
        destination.map_or(Ok(()), fs::create_dir)?;
        for entry in Dir::read_from(&source)? {
            let entry = entry?;
            let name = OsStr::from_bytes(entry.file_name().to_bytes());
            if name != "." && name != ".." {
                walk_entry(
                    source.as_fd(),
                    &path.join(name),
                    destination.map(|folder| folder.join(name)).as_deref(),
                    depth + 1,
                    found,
                    make_room,
                )?;
            }
        }
        let Some(destination) = destination else { return Ok(()) };
        File::open(destination)?
    } else {
        return Err(io::Error::other("it has a pipe or a device"));
    };
    copy.set_modified(metadata.modified()?)?;
    copy.set_permissions(Permissions::from_mode(metadata.mode() & PERMISSION_BITS))
}
