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
    /// The matches of a glob. What was shipped to the task, and is unchanged, is left out.
    Matches {
        /// The real path of the glob's base folder.
        base: PathBuf,
        /// Relative to the base, sorted, and none inside another.
        names: Vec<PathBuf>,
    },
}

/// Why an output cannot be brought back.
#[derive(Debug, thiserror::Error)]
pub enum OutputError {
    /// Nothing is at its path.
    #[error("the task did not create its output `{0}`")]
    Missing(Output),
    /// Its pattern matches nothing new.
    #[error("the task created nothing that matches its output `{0}`")]
    NoMatch(Output),
    /// It is behind a link, unreadable, or of a kind that cannot travel.
    #[error("cannot collect the output `{0}`: {1}")]
    Unusable(Output, io::Error),
}

/// Enough about an entry to tell whether a task changed it.
#[derive(PartialEq)]
enum Version {
    Folder,
    Other { inode: u64, size: u64, modified: (i64, i64) },
}

impl From<&Metadata> for Version {
    fn from(found: &Metadata) -> Self {
        if found.is_dir() {
            return Self::Folder;
        }
        Self::Other { inode: found.ino(), size: found.size(), modified: (found.mtime(), found.mtime_nsec()) }
    }
}

/// What the globs matched before the task started, by place.
#[derive(Default)]
pub(crate) struct Shipped(HashMap<PathBuf, Version>);

impl Shipped {
    pub(crate) fn survey(top: &Path, layout: &Layout) -> io::Result<Self> {
        let mut shipped = HashMap::new();
        for output in &layout.outputs {
            let Some(glob) = &output.glob else { continue };
            walk(top, layout, &output.place, glob, |place, found| {
                shipped.insert(place.to_owned(), found.into());
                true
            })?;
        }
        Ok(Self(shipped))
    }
}

pub(crate) fn collect(
    top: &Path,
    layout: &Layout,
    output: &PlacedOutput,
    shipped: &Shipped,
) -> Result<Produced, OutputError> {
    let explain = |error: io::Error| match error.kind() {
        ErrorKind::NotFound => OutputError::Missing(output.typed.clone()),
        _ => OutputError::Unusable(output.typed.clone(), error),
    };
    folder::descend(top, output.folder(), |_| Err(ErrorKind::NotFound.into())).map_err(explain)?;
    let path = top.join(&output.place);
    let Some(glob) = &output.glob else {
        if !can_travel(&path.symlink_metadata().map_err(explain)?) {
            return Err(explain(io::Error::other("it is not a file, a folder or a link")));
        }
        return Ok(Produced::Path(path));
    };
    let mut names = Vec::new();
    let visit = |place: &Path, found: &Metadata| {
        let is_old = shipped.0.get(place) == Some(&found.into());
        if !is_old && can_travel(found) {
            names.extend(place.strip_prefix(&output.place).map(Path::to_owned));
        }
        is_old
    };
    walk(top, layout, &output.place, glob, visit).map_err(explain)?;
    if names.is_empty() {
        return Err(OutputError::NoMatch(output.typed.clone()));
    }
    names.sort();
    Ok(Produced::Matches { base: path, names })
}

fn can_travel(found: &Metadata) -> bool {
    found.is_file() || found.is_dir() || found.is_symlink()
}

/// Visits each match, and what is inside the folders for which `visit` returns true.
fn walk(
    top: &Path,
    layout: &Layout,
    base: &Path,
    glob: &Glob,
    mut visit: impl FnMut(&Path, &Metadata) -> bool,
) -> io::Result<()> {
    let mut entries = WalkDir::new(top.join(base)).follow_root_links(false).min_depth(1).into_iter();
    while let Some(entry) = entries.next() {
        let entry = entry?;
        let place = entry.path().strip_prefix(top).map_err(io::Error::other)?;
        let enter = if layout.work.starts_with(place) {
            // The submitter has no folder of this made-up name.
            false
        } else if place.ancestors().take(entry.depth()).any(|place| glob.matches(place)) {
            visit(place, &entry.metadata()?)
        } else {
            glob.reaches_into(place)
        };
        if !enter && entry.file_type().is_dir() {
            entries.skip_current_dir();
        }
    }
    Ok(())
}
