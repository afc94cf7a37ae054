//! Moves a task's inputs to their places, and makes the folders that it needs.
//!
//! The caller creates each input apart from the others, so that it never writes through a link in one.

use std::fs;
use std::io::{self, ErrorKind};
use std::path::{Path, PathBuf};

use troc_model::Outcome;

use crate::folder;
use crate::layout::Layout;

/// Where the caller creates an input.
pub(crate) fn staged(top: &Path, index: usize) -> PathBuf {
    top.join(format!("input{index}"))
}

/// Returns the places of the inputs that the task has no reason to change.
pub(crate) fn arrange(top: &Path, layout: &Layout) -> Result<Vec<PathBuf>, Outcome> {
    let inputs = layout.inputs.iter().enumerate();
    let mut inputs: Vec<_> = inputs.filter_map(|(index, input)| Some((index, input.as_ref()?))).collect();
    inputs.sort_by_key(|(_, input)| &input.place);
    let mut read_only = Vec::new();
    for (index, input) in inputs {
        let is_folder = move_in(top, &staged(top, index), &input.place)
            .map_err(|error| blame(format!("cannot place the input `{}`", input.typed), &error))?;
        if !layout.writes_to(&input.place, is_folder) {
            read_only.push(input.place.clone());
        }
    }
    folder::make(top, &layout.work)
        .map_err(|error| blame("cannot make the working folder".into(), &error))?;
    for output in &layout.outputs {
        let made = folder::make(top, output.folder()).and_then(|path| folder::unlock(&path));
        made.map_err(|error| {
            blame(format!("cannot make the folder of the output `{}`", output.typed), &error)
        })?;
    }
    for detour in &layout.detours {
        folder::make(top, detour).map_err(|error| blame("cannot follow a path with `..`".into(), &error))?;
    }
    Ok(read_only)
}

/// Where the caller creates a checkpoint.
pub(crate) fn staged_checkpoint(top: &Path) -> PathBuf {
    top.join("checkpoint")
}

/// Puts a checkpoint in place of whatever was shipped there.
pub(crate) fn restore(top: &Path, place: &Path) -> Result<(), Outcome> {
    let moved = folder::remove(&top.join(place)).and_then(|()| move_in(top, &staged_checkpoint(top), place));
    moved.map(drop).map_err(|error| blame("cannot place its checkpoint".into(), &error))
}

/// Returns whether the input is a folder.
fn move_in(top: &Path, staged: &Path, place: &Path) -> io::Result<bool> {
    let found = staged.symlink_metadata()?;
    if found.is_symlink() {
        return Err(io::Error::other("it is a symbolic link"));
    }
    folder::unlock(&folder::make(top, place.parent().unwrap_or(place))?)?;
    // Moving a folder rewrites its `..`, which takes the right to write in it.
    let locked = folder::unlock(staged)?;
    let target = top.join(place);
    fs::rename(staged, &target)?;
    locked.map_or(Ok(()), |permissions| fs::set_permissions(target, permissions))?;
    Ok(found.is_dir())
}

/// Paths that contradict each other do so on every node.
fn blame(what: String, error: &io::Error) -> Outcome {
    let outcome = if error.kind() == ErrorKind::NotADirectory { Outcome::Failed } else { Outcome::Unable };
    outcome(format!("{what}: {error}"))
}
