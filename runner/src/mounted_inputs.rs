//! Input files and folders that are mounted from the node's home, so that they need not be copied.
//!
//! Each is mounted on an empty file or folder, its mount point. A hard link would be cheaper, but `gzip` and other
//! programs refuse a file that has several links.

use std::collections::HashMap;
use std::fs::{self, File};
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use walkdir::WalkDir;

use crate::isolation::NOBODY;
use crate::protocol::{FileMount, SandboxSpec};
use crate::supervisor;

/// A mount namespace holds a limited number of mounts, and each mount makes the next one slower.
pub(crate) const MAX_MOUNTED_INPUTS: usize = 4096;
const EXECUTE_BITS: u32 = 0o111;

pub(crate) struct MountedInput {
    /// The file's path, relative to the node's home.
    source: PathBuf,
    /// The mount point's path, relative to the task's folder.
    pub(crate) place: PathBuf,
    mount_point_inode: u64,
}

impl MountedInput {
    /// Creates the mount point, which is later moved to `place`. Returns `None` if
    /// `source` cannot be mounted.
    pub(crate) fn new(
        source: &Path,
        mount_point: &Path,
        place: PathBuf,
        spec: &SandboxSpec,
    ) -> io::Result<Option<Self>> {
        let canonical = source.canonicalize()?;
        let Ok(source) = canonical.strip_prefix(spec.node_home.as_path()) else { return Ok(None) };
        let file = File::open(&canonical)?;
        let metadata = file.metadata()?;
        // A file that is open for writing cannot be executed.
        if metadata.is_file() && metadata.mode() & EXECUTE_BITS != 0 && !supervisor::has_no_writer(&file) {
            return Ok(None);
        }
        if spec.isolation.as_nobody && metadata.uid() != NOBODY {
            std::os::unix::fs::fchown(&file, Some(NOBODY), Some(NOBODY))?;
        }
        if metadata.is_dir() {
            fs::create_dir(mount_point)?;
        } else {
            File::create_new(mount_point)?;
        }
        let mount_point_inode = mount_point.symlink_metadata()?.ino();
        Ok(Some(Self { source: source.into(), place, mount_point_inode }))
    }

    pub(crate) fn to_mount(&self) -> FileMount {
        FileMount { source: self.source.as_path().into(), place: self.place.as_path().into() }
    }

    /// True if the mount point is still at its place, and no link leads there.
    fn is_in_place(&self, task_folder: &Path) -> bool {
        let path = task_folder.join(&self.place);
        path.symlink_metadata().is_ok_and(|metadata| metadata.ino() == self.mount_point_inode)
            && path.canonicalize().is_ok_and(|canonical| canonical == path)
    }
}

/// Copies an input's bytes into each mount point that the task has moved.
///
/// A task can move the folder that holds a mounted input into one of its outputs. The mount ends with the
/// task, so the output would otherwise hold an empty file.
pub(crate) fn fill_moved_mount_points(
    task_folder: &Path,
    node_home: &Path,
    inputs: &[MountedInput],
) -> io::Result<()> {
    let moved = inputs.iter().filter(|input| !input.is_in_place(task_folder));
    let moved: HashMap<u64, &MountedInput> = moved.map(|input| (input.mount_point_inode, input)).collect();
    if moved.is_empty() {
        return Ok(());
    }
    let mut found = Vec::new();
    for entry in WalkDir::new(task_folder) {
        let entry = entry?;
        if let Some(input) = moved.get(&entry.metadata()?.ino()).filter(|_| !entry.path_is_symlink()) {
            found.push((node_home.join(&input.source), entry.into_path()));
        }
    }
    found.iter().try_for_each(|(source, mount_point)| copy_onto(source, mount_point))
}

/// Copies a file onto an empty file, or a folder's contents into an empty folder, with their modes and times.
fn copy_onto(source: &Path, mount_point: &Path) -> io::Result<()> {
    let mut stamps = Vec::new();
    for entry in WalkDir::new(source) {
        let entry = entry?;
        let is_top = entry.depth() == 0;
        let inside = entry.path().strip_prefix(source).map_err(io::Error::other)?;
        let copy = if is_top { mount_point.to_owned() } else { mount_point.join(inside) };
        if entry.path_is_symlink() {
            std::os::unix::fs::symlink(entry.path().read_link()?, copy)?;
            continue;
        }
        if entry.file_type().is_file() {
            let mut out = File::options().write(true).create_new(!is_top).open(&copy)?;
            io::copy(&mut File::open(entry.path())?, &mut out)?;
        } else if !is_top {
            fs::create_dir(&copy)?;
        }
        stamps.push((copy, entry.metadata()?));
    }
    for (copy, original) in stamps.into_iter().rev() {
        let copy = File::open(copy)?;
        copy.set_modified(original.modified()?)?;
        copy.set_permissions(original.permissions())?;
    }
    Ok(())
}
