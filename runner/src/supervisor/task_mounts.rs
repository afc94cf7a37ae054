//! The mounts of one task. The task's first process makes them, before it executes the program.

use std::path::{Path, PathBuf};

use rustix::mount::mount_bind;

use super::or_cannot::OrCannot;
use super::{merged_root, mount_calls, named_paths, sys};
use crate::layout::Layout;
use crate::protocol::{FileMount, TaskSpec, TypedPaths};

/// Moves the calling process into a new mount namespace with the task's mounts, if the task needs any.
pub(super) fn mount_all(task_folder: &Path, task: &TaskSpec) -> Result<(), String> {
    if task.own_root.is_none() && task.mounted_files.is_empty() && task.read_only.is_empty() {
        return Ok(());
    }
    sys::unshare(libc::CLONE_NEWNS).or_cannot("make a mount namespace")?;
    for place in &task.read_only {
        let path = task_folder.join(place.as_path());
        bind_read_only(&path, &path).or_cannot(format_args!("make {place} read-only"))?;
    }
    for FileMount { source, place } in &task.mounted_files {
        let path = task_folder.join(place.as_path());
        bind_read_only(source.as_path(), &path).or_cannot(format_args!("mount {place}"))?;
    }
    if let Some(TypedPaths { inputs, outputs }) = &task.own_root {
        let layout = Layout::new(inputs, &[], outputs, &[], true).map_err(|error| error.to_string())?;
        let root = merged_root::build(task_folder, &layout, &named_paths::find(task))
            .or_cannot("arrange its absolute paths")?;
        mount_calls::pivot_root(&root)?;
    }
    Ok(())
}

/// Turns a path relative to the task's folder into the absolute path at which the task finds it.
pub(super) fn path_for_task(task_folder: &Path, task: &TaskSpec, place: &Path) -> PathBuf {
    if task.own_root.is_some() { merged_root::path_for_task(place) } else { task_folder.join(place) }
}

fn bind_read_only(source: &Path, mount_point: &Path) -> rustix::io::Result<()> {
    mount_bind(source, mount_point)?;
    mount_calls::remount_read_only(mount_point)
}
