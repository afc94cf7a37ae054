//! Finds what a task produced, without following any link.

use std::collections::HashMap;
use std::fs::Metadata;
use std::io::{self, ErrorKind};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use troc_model::Output;
use walkdir::WalkDir;

use crate::folder;
use crate::glob::Glob;
use crate::layout::{Layout, PlacedOutput};

/// What one output produced.
#[derive(Debug, PartialEq, Eq)]
pub enum Produced {
    /// The file, folder or link at the output's path.
    Path(PathBuf),
    /// The matches of a glob. Inputs that the task has not changed are left out.
    Matches {
        /// The real path of the glob's base folder.
        base: PathBuf,
        /// The paths of the matches, relative to the base. They are sorted, and none lies inside another.
        names: Vec<PathBuf>,
    },
}

/// Why an output cannot be brought back.
#[derive(Debug, thiserror::Error)]
pub enum OutputError {
    /// Nothing is at the output's path.
    #[error("the task did not create its output `{0}`")]
    Missing(Output),
    /// The output's pattern matches nothing that is new or changed.
    #[error("the task created nothing that matches its output `{0}`")]
    NoMatch(Output),
    /// The output is behind a link, is unreadable, or is of a kind that cannot be sent, such as a pipe.
    #[error("cannot collect the output `{0}`: {1}")]
    Unusable(Output, io::Error),
}

/// Enough about a file, link or folder to tell whether a task has changed it.
#[derive(PartialEq)]
enum EntryState {
    Folder,
    Other { inode: u64, size: u64, modified_seconds: i64, modified_nanoseconds: i64 },
}

impl EntryState {
    fn of(metadata: &Metadata) -> Self {
        if metadata.is_dir() {
            return Self::Folder;
        }
        Self::Other {
            inode: metadata.ino(),
            size: metadata.size(),
            modified_seconds: metadata.mtime(),
            modified_nanoseconds: metadata.mtime_nsec(),
        }
    }
}

/// What a task's globs matched before the task started, by path in the task's folder.
#[derive(Default)]
pub(crate) struct InitialMatches(HashMap<PathBuf, EntryState>);

impl InitialMatches {
    pub(crate) fn record(task_folder: &Path, layout: &Layout) -> io::Result<Self> {
        let mut matches = HashMap::new();
        for output in &layout.outputs {
            let Some(glob) = &output.glob else { continue };
            visit_matches(task_folder, layout, &output.place, glob, |place, metadata| {
                matches.insert(place.to_owned(), EntryState::of(metadata));
                true
            })?;
        }
        Ok(Self(matches))
    }

    fn is_unchanged(&self, place: &Path, metadata: &Metadata) -> bool {
        self.0.get(place) == Some(&EntryState::of(metadata))
    }
}

/// Finds what a task that has ended left for one of its outputs.
pub(crate) fn collect(
    task_folder: &Path,
    layout: &Layout,
    output: &PlacedOutput,
    initial_matches: &InitialMatches,
) -> Result<Produced, OutputError> {
    let to_output_error = |error: io::Error| match error.kind() {
        ErrorKind::NotFound => OutputError::Missing(output.typed.clone()),
        _ => OutputError::Unusable(output.typed.clone(), error),
    };
    // This fails if a link is on the way to the output.
    folder::descend(task_folder, output.folder(), |_| Err(ErrorKind::NotFound.into()))
        .map_err(to_output_error)?;
    let path = task_folder.join(&output.place);
    let Some(glob) = &output.glob else {
        if !can_be_sent(&path.symlink_metadata().map_err(to_output_error)?) {
            return Err(to_output_error(io::Error::other("it is not a file, a folder or a link")));
        }
        return Ok(Produced::Path(path));
    };
    let mut names = Vec::new();
    let visit = |place: &Path, metadata: &Metadata| {
        let is_unchanged = initial_matches.is_unchanged(place, metadata);
        if !is_unchanged
            && can_be_sent(metadata)
            && let Ok(name) = place.strip_prefix(&output.place)
        {
            names.push(name.to_owned());
        }
        // A new folder is sent whole, but an old folder must be searched for what is new in it.
        is_unchanged
    };
    visit_matches(task_folder, layout, &output.place, glob, visit).map_err(to_output_error)?;
    if names.is_empty() {
        return Err(OutputError::NoMatch(output.typed.clone()));
    }
    names.sort();
    Ok(Produced::Matches { base: path, names })
}

fn can_be_sent(metadata: &Metadata) -> bool {
    metadata.is_file() || metadata.is_dir() || metadata.is_symlink()
}

/// Calls `visit` with the path in the task's folder of each match of a glob. If `visit` returns true for a
/// folder, it is called for that folder's entries too.
fn visit_matches(
    task_folder: &Path,
    layout: &Layout,
    base: &Path,
    glob: &Glob,
    mut visit: impl FnMut(&Path, &Metadata) -> bool,
) -> io::Result<()> {
    let mut entries = WalkDir::new(task_folder.join(base)).follow_root_links(false).min_depth(1).into_iter();
    while let Some(entry) = entries.next() {
        let entry = entry?;
        let place = entry.path().strip_prefix(task_folder).map_err(io::Error::other)?;
        let should_enter = if layout.working_folder.starts_with(place) {
            // The working folder and its parents have made-up names, which the submitter's
            // folders do not have.
            false
        } else if place.ancestors().take(entry.depth()).any(|place| glob.matches(place)) {
            visit(place, &entry.metadata()?)
        } else {
            glob.may_match_inside(place)
        };
        if !should_enter && entry.file_type().is_dir() {
            entries.skip_current_dir();
        }
    }
    Ok(())
}
