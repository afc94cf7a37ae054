//! Where the paths that a task names lie in its folder. Nothing here touches the disk.
//!
//! A *place* is a path relative to the task's folder, with no `.` or `..`. Relative paths lie under
//! [`RELATIVE`], where the working folder is nested as deep as their `..` need. Absolute ones lie under
//! [`ABSOLUTE`], which becomes the task's root.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::io;
use std::path::{Component, Path, PathBuf};

use troc_model::{Output, Text};

use crate::glob::Glob;
use crate::sight::HOST;

pub(crate) const RELATIVE: &str = "work";
pub(crate) const ABSOLUTE: &str = "root";
pub(crate) const HOME: &str = "home";
pub(crate) const TMP: &str = "tmp";
/// Where a task with a root of its own finds its folder, in that root.
pub(crate) const MOUNTED: &str = ".troc";

const MAX_PATH_BYTES: usize = 4095;
const MAX_NAME_BYTES: usize = 255;
const MAX_CLIMB: usize = 64;

/// Why a task's folder cannot be made.
#[derive(Debug, thiserror::Error)]
pub enum PrepareError {
    /// No node could arrange this input or output.
    #[error("the path `{path}` {fault}")]
    Path {
        /// As typed.
        path: Text,
        /// What is wrong with it.
        fault: &'static str,
    },
    /// An output's pattern is not valid.
    #[error("{0}")]
    Glob(String),
    /// This node cannot put anything at an absolute path.
    #[error(
        "the absolute path `{0}` needs a mount namespace, which this node may not make; use a relative \
         path, or allow user namespaces on the node"
    )]
    Absolute(Text),
    /// The task is a guest, and would not get the full sandbox.
    #[error("this node takes no guests: {0}")]
    Guest(String),
    /// The task asks for the network.
    #[error("this node gives tasks no network; its administrator can set sandbox.network")]
    Network,
    /// The task would not find a path that it uses.
    #[error("`{0}`, named by --use, does not exist on this node or is not in its sandbox.expose")]
    NotOffered(Text),
    /// The node's disk failed, or the sandbox cannot be made.
    #[error("cannot make the task's sandbox: {0}")]
    Io(#[from] io::Error),
}

pub(crate) struct PlacedInput {
    pub(crate) typed: Text,
    pub(crate) place: PathBuf,
}

pub(crate) struct PlacedOutput {
    pub(crate) typed: Output,
    /// Of the path itself, or of a glob's base.
    pub(crate) place: PathBuf,
    pub(crate) glob: Option<Glob>,
}

impl PlacedOutput {
    /// The folder that the task must be able to write in.
    pub(crate) fn folder(&self) -> &Path {
        self.place.parent().filter(|_| self.glob.is_none()).unwrap_or(&self.place)
    }
}

pub(crate) struct Layout {
    pub(crate) work: PathBuf,
    /// `None` for an input that comes with another.
    pub(crate) inputs: Vec<Option<PlacedInput>>,
    pub(crate) outputs: Vec<PlacedOutput>,
    /// Folders that a path enters and leaves again, as `a` in `a/../b`.
    pub(crate) detours: BTreeSet<PathBuf>,
    /// Whether any path is absolute.
    pub(crate) has_root: bool,
}

impl Layout {
    pub(crate) fn new(inputs: &[Text], outputs: &[Output], can_mount: bool) -> Result<Self, PrepareError> {
        let paths = || inputs.iter().map(Text::as_path).chain(outputs.iter().map(Output::base));
        let absolute = paths().find(|path| path.is_absolute());
        if let Some(path) = absolute.filter(|_| !can_mount) {
            return Err(PrepareError::Absolute(path.into()));
        }
        let mut layout = Self {
            work: working_folder(paths()),
            inputs: Vec::new(),
            outputs: Vec::new(),
            detours: BTreeSet::new(),
            has_root: absolute.is_some(),
        };
        let places = inputs.iter().map(|path| layout.place(path.as_path(), false));
        let places = places.collect::<Result<Vec<_>, _>>()?;
        let all: HashSet<&Path> = places.iter().map(PathBuf::as_path).collect();
        let mut seen = HashSet::new();
        for (typed, place) in inputs.iter().zip(&places) {
            // The nested folders have made-up names, so an input above one of them cannot hold it.
            let mut steps = place.ancestors().zip(place.ancestors().skip(1));
            let covered = steps.any(|(inner, outer)| !layout.work.starts_with(inner) && all.contains(outer));
            let own = !covered && seen.insert(place);
            layout.inputs.push(own.then(|| PlacedInput { typed: typed.clone(), place: place.clone() }));
        }
        for output in outputs {
            let place = layout.place(output.base(), matches!(output, Output::Glob { .. }))?;
            let glob = Glob::new(output, &place).map_err(PrepareError::Glob)?;
            layout.outputs.push(PlacedOutput { typed: output.clone(), place, glob });
        }
        Ok(layout)
    }

    fn place(&mut self, path: &Path, is_base: bool) -> Result<PathBuf, PrepareError> {
        let refuse = |fault| Err(PrepareError::Path { path: path.into(), fault });
        let bytes = path.as_os_str().as_encoded_bytes();
        if bytes.is_empty() {
            return refuse("is empty");
        } else if bytes.contains(&0) {
            return refuse("holds a NUL byte");
        } else if bytes.len() > MAX_PATH_BYTES || path.iter().any(|name| name.len() > MAX_NAME_BYTES) {
            return refuse("is too long");
        } else if climb(path) > MAX_CLIMB {
            return refuse("goes up more than 64 folders");
        }
        let mut place = if path.is_absolute() { ABSOLUTE.into() } else { self.work.clone() };
        for component in path.components() {
            match component {
                Component::Normal(name) if place == Path::new(ABSOLUTE) && is_reserved(name) => {
                    return refuse("lies in a folder that belongs to the system");
                }
                Component::Normal(name) => place.push(name),
                Component::ParentDir if place != Path::new(ABSOLUTE) => {
                    self.detours.insert(place.clone());
                    place.pop();
                }
                _ => {}
            }
        }
        if place == Path::new(ABSOLUTE) && !is_base {
            refuse("is the root of the file system")
        } else {
            Ok(place)
        }
    }

    /// Whether an input travels back as part of an output.
    pub(crate) fn is_in_output(&self, input: &Path) -> bool {
        self.outputs.iter().any(|output| output.glob.is_none() && input.starts_with(&output.place))
    }

    /// Whether the task is expected to change an input.
    pub(crate) fn writes_to(&self, input: &Path, is_folder: bool) -> bool {
        let holds_output = |output: &PlacedOutput| {
            output.place.starts_with(input)
                || (is_folder && output.glob.as_ref().is_some_and(|glob| glob.reaches_into(input)))
        };
        (self.work.starts_with(input) && self.work != input) || self.outputs.iter().any(holds_output)
    }
}

/// Whether no path may enter this folder of the root, not even to leave it again.
fn is_reserved(name: &OsStr) -> bool {
    ["proc", "sys", MOUNTED, HOST].map(OsStr::new).contains(&name)
}

/// How far above its start a path goes.
fn climb(path: &Path) -> usize {
    let (mut depth, mut climb) = (0, 0);
    for component in path.components() {
        match component {
            Component::RootDir => break,
            Component::Normal(_) => depth += 1,
            Component::ParentDir if depth > 0 => depth -= 1,
            Component::ParentDir => climb += 1,
            _ => {}
        }
    }
    climb
}

/// Nests the working folder under a name that no path uses, so that `../work/a` and `a` stay apart.
fn working_folder<'a>(paths: impl Iterator<Item = &'a Path> + Clone) -> PathBuf {
    let depth = paths.clone().map(climb).max().unwrap_or(0).min(MAX_CLIMB);
    let taken: HashSet<&OsStr> = paths.flat_map(Path::iter).collect();
    let mut names = (0..).map(|number| format!("troc{number}"));
    let name = names.find(|name| !taken.contains(OsStr::new(name))).unwrap_or_default();
    std::iter::once(RELATIVE).chain(std::iter::repeat_n(name.as_str(), depth)).collect()
}
