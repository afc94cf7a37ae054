//! Moves a task's inputs to their places in the task's folder, and makes the folders that the task needs.
//!
//! The caller first creates each input at a staging path of its own. That way it never writes through a
//! link that is part of another input.

use std::fs;
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use troc_model::internal::Outcome;
use walkdir::WalkDir;

use crate::folder;
use crate::layout::Layout;
use crate::outcome::cannot_set_up_folder;

const OWNER_MAY_WRITE: u32 = 0o200;

/// Returns the path at which the caller creates input `index`.
pub(crate) fn input_staging_path(task_folder: &Path, index: usize) -> PathBuf {
    task_folder.join(format!("input{index}"))
}

/// Returns the path at which the caller creates the checkpoint that the task resumes from.
pub(crate) fn checkpoint_staging_path(task_folder: &Path) -> PathBuf {
    task_folder.join("checkpoint")
}

/// Moves the staged inputs to their places. Returns the places of those that the task has
/// no reason to change.
pub(crate) fn move_inputs(task_folder: &Path, layout: &Layout) -> Result<Vec<PathBuf>, Outcome> {
    let inputs = layout.inputs.iter().enumerate();
    let mut inputs: Vec<_> = inputs.filter_map(|(index, input)| Some((index, input.as_ref()?))).collect();
    inputs.sort_by_key(|(_, input)| &input.place);
    let mut read_only = Vec::new();
    for (index, input) in inputs {
        let moved = move_to_place(task_folder, &input_staging_path(task_folder, index), &input.place);
        let file_type = moved.map_err(|error| {
            cannot_set_up_folder(format_args!("cannot place the input `{}`", input.typed), &error)
        })?;
        if !layout.must_be_writable(&input.place, file_type.is_dir()) {
            read_only.push(input.place.clone());
        }
    }
    for place in &layout.writable_inputs {
        allow_writing(task_folder, place)
            .map_err(|error| cannot_set_up_folder("cannot make an input writable", &error))?;
    }
    Ok(read_only)
}

/// Lets the task write all that is at a place, even if its user's own files are write-protected. No link is
/// followed, so nothing is done if the place lies behind one.
fn allow_writing(task_folder: &Path, place: &Path) -> io::Result<()> {
    let parent = place.parent().unwrap_or(place);
    if folder::descend(task_folder, parent, |_| Err(io::ErrorKind::NotFound.into())).is_err() {
        return Ok(());
    }
    for entry in WalkDir::new(task_folder.join(place)).follow_root_links(false).into_iter().flatten() {
        let metadata = entry.path().symlink_metadata()?;
        let mode = metadata.permissions().mode();
        if !metadata.is_symlink() && mode & OWNER_MAY_WRITE == 0 {
            fs::set_permissions(entry.path(), fs::Permissions::from_mode(mode | OWNER_MAY_WRITE))?;
        }
    }
    Ok(())
}

/// Makes the working folder, the folders of the outputs, and the folders that paths with `..` go through.
pub(crate) fn create_folders(task_folder: &Path, layout: &Layout) -> Result<(), Outcome> {
    folder::create_all(task_folder, &layout.working_folder)
        .map_err(|error| cannot_set_up_folder("cannot make the working folder", &error))?;
    for output in &layout.outputs {
        let created = folder::create_all(task_folder, output.folder());
        if let Err(error) = created.and_then(|path| folder::make_writable(&path)) {
            let problem = format!("cannot make the folder of the output `{}`", output.typed);
            return Err(cannot_set_up_folder(problem, &error));
        }
    }
    for place in &layout.traversed_folders {
        folder::create_all(task_folder, place)
            .map_err(|error| cannot_set_up_folder("cannot follow a path with `..`", &error))?;
    }
    Ok(())
}

/// Makes the links to the task's software.
pub(crate) fn create_links(task_folder: &Path, layout: &Layout) -> Result<(), Outcome> {
    for (place, target) in &layout.links {
        folder::create_all(task_folder, place.parent().unwrap_or(place))
            .and_then(|_| std::os::unix::fs::symlink(target.as_path(), task_folder.join(place)))
            .map_err(|error| cannot_set_up_folder("cannot make a link to its software", &error))?;
    }
    Ok(())
}

/// Moves the staged checkpoint to `place`, where it replaces any input.
pub(crate) fn move_checkpoint(task_folder: &Path, place: &Path) -> Result<(), Outcome> {
    let to_outcome = |error: io::Error| cannot_set_up_folder("cannot place its checkpoint", &error);
    folder::remove(&task_folder.join(place)).map_err(to_outcome)?;
    move_to_place(task_folder, &checkpoint_staging_path(task_folder), place).map_err(to_outcome)?;
    Ok(())
}

/// Moves a staged file or folder to a place, and returns its type.
fn move_to_place(task_folder: &Path, staged: &Path, place: &Path) -> io::Result<fs::FileType> {
    let file_type = staged.symlink_metadata()?.file_type();
    if file_type.is_symlink() {
        return Err(io::Error::other("it is a symbolic link"));
    }
    let parent = folder::create_all(task_folder, place.parent().unwrap_or(place))?;
    folder::make_writable(&parent)?;
    // Moving a folder rewrites its `..` entry, which needs the right to write in that folder.
    let old_permissions = folder::make_writable(staged)?;
    let destination = task_folder.join(place);
    fs::rename(staged, &destination)?;
    if let Some(permissions) = old_permissions {
        fs::set_permissions(destination, permissions)?;
    }
    Ok(file_type)
}
