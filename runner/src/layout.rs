//! Decides where a task's inputs and outputs lie in the task's folder. Nothing here touches the disk.
//!
//! A *place* is a path relative to the task's folder, with no `.` or `..`. A path that the user typed as
//! relative has its place under [`RELATIVE_FOLDER`]. The working folder is nested there as deep as the `..`
//! in those paths need. An absolute path has its place under [`ABSOLUTE_FOLDER`], which becomes the
//! task's root.

use std::collections::{BTreeSet, HashSet};
use std::ffi::OsStr;
use std::path::{Component, Path, PathBuf};

use troc_model::internal::is_link_path;
use troc_model::{Output, Text};

use crate::PrepareError;
use crate::glob::Glob;

// The entries of a sandbox's folder.
pub(crate) const TASK_FOLDER: &str = "task";
pub(crate) const STDOUT_FILE: &str = "stdout";
pub(crate) const STDERR_FILE: &str = "stderr";
pub(crate) const ANSWER_FILE: &str = "answer";

// The entries of a task's folder.
pub(crate) const RELATIVE_FOLDER: &str = "work";
pub(crate) const ABSOLUTE_FOLDER: &str = "root";
pub(crate) const HOME_FOLDER: &str = "home";
pub(crate) const TMPDIR_FOLDER: &str = "tmp";
/// The folders that every task's folder has.
pub(crate) const STANDARD_FOLDERS: [&str; 3] = [RELATIVE_FOLDER, HOME_FOLDER, TMPDIR_FOLDER];

/// In a root that is not the host's, the entry of `/` at which the task's folder is mounted.
pub(crate) const TASK_FOLDER_MOUNT: &str = ".troc";
/// In a root that is not the host's, the entry of `/` with what is visible of the host's
/// `/tmp` and `/dev/shm`.
pub(crate) const HOST_TEMP_MOUNT: &str = ".host";
/// In a root that is not the host's, the entry of `/` with the unpacked trees of the task's software.
pub(crate) const SOFTWARE_MOUNT: &str = ".software";

const MAX_PATH_BYTES: usize = 4095;
const MAX_NAME_BYTES: usize = 255;
const MAX_LEVELS_UP: usize = 64;

pub(crate) struct PlacedInput {
    /// The path as the user typed it.
    pub(crate) typed: Text,
    pub(crate) place: PathBuf,
}

pub(crate) struct PlacedOutput {
    /// The path or pattern as the user typed it.
    pub(crate) typed: Output,
    /// The place of the output, or of its base folder if the output is a glob.
    pub(crate) place: PathBuf,
    pub(crate) glob: Option<Glob>,
}

impl PlacedOutput {
    /// Returns the place of the folder in which the task creates this output.
    pub(crate) fn folder(&self) -> &Path {
        if self.glob.is_some() { &self.place } else { self.place.parent().unwrap_or(&self.place) }
    }
}

/// The places of everything that one task names.
pub(crate) struct Layout {
    pub(crate) working_folder: PathBuf,
    /// An input is `None` if it lies inside another input, or repeats an earlier one.
    pub(crate) inputs: Vec<Option<PlacedInput>>,
    /// The places of the inputs that the task has asked to change.
    pub(crate) writable_inputs: BTreeSet<PathBuf>,
    pub(crate) outputs: Vec<PlacedOutput>,
    /// The folders that a path enters and leaves again, such as `a` in `a/../b`. They must exist too.
    pub(crate) traversed_folders: BTreeSet<PathBuf>,
    pub(crate) has_absolute_paths: bool,
    /// The places of the links to the task's software, with their targets.
    pub(crate) links: Vec<(PathBuf, Text)>,
}

impl Layout {
    /// Absolute paths are refused unless the sandbox `can_mount`. `writable` are some of the `inputs`.
    pub(crate) fn new(
        inputs: &[Text],
        writable: &[Text],
        outputs: &[Output],
        links: &[(Text, Text)],
        can_mount: bool,
    ) -> Result<Self, PrepareError> {
        let paths = || inputs.iter().map(Text::as_path).chain(outputs.iter().map(Output::base));
        let first_absolute = paths().find(|path| path.is_absolute());
        if !can_mount && let Some(path) = first_absolute {
            return Err(PrepareError::Absolute(path.into()));
        }
        let mut layout = Self {
            working_folder: working_folder(paths().chain(links.iter().map(|(path, _)| path.as_path()))),
            inputs: Vec::new(),
            writable_inputs: BTreeSet::new(),
            outputs: Vec::new(),
            traversed_folders: BTreeSet::new(),
            has_absolute_paths: first_absolute.is_some(),
            links: Vec::new(),
        };
        layout.add_inputs(inputs, writable)?;
        for output in outputs {
            let place = layout.resolve(output.base(), matches!(output, Output::Glob { .. }))?;
            let glob = Glob::new(output, &place).map_err(PrepareError::Glob)?;
            layout.outputs.push(PlacedOutput { typed: output.clone(), place, glob });
        }
        layout.add_links(links);
        Ok(layout)
    }

    fn add_inputs(&mut self, inputs: &[Text], writable: &[Text]) -> Result<(), PrepareError> {
        let places = inputs.iter().map(|path| self.resolve(path.as_path(), false));
        let places = places.collect::<Result<Vec<_>, _>>()?;
        let all_places: HashSet<&Path> = places.iter().map(PathBuf::as_path).collect();
        let mut seen = HashSet::new();
        let writable: HashSet<&Text> = writable.iter().collect();
        for (typed, place) in inputs.iter().zip(&places) {
            if writable.contains(typed) {
                self.writable_inputs.insert(place.clone());
            }
            // The working folder and its parents have made-up names, so no input above them contains them.
            let mut children_and_parents = place.ancestors().zip(place.ancestors().skip(1));
            let is_inside_another = children_and_parents.any(|(child, parent)| {
                !self.working_folder.starts_with(child) && all_places.contains(parent)
            });
            let is_separate = !is_inside_another && seen.insert(place);
            self.inputs.push(is_separate.then(|| PlacedInput { typed: typed.clone(), place: place.clone() }));
        }
        Ok(())
    }

    /// Adds the links that are in the way of no input and no output. Their paths start at the working folder.
    fn add_links(&mut self, links: &[(Text, Text)]) {
        for (path, target) in links.iter().filter(|(path, _)| is_link_path(path)) {
            let levels_up = levels_up(path.as_path());
            let Some(start) = self.working_folder.ancestors().nth(levels_up) else { continue };
            let place: PathBuf = start.iter().chain(path.as_path().iter().skip(levels_up)).collect();
            let inputs = self.inputs.iter().flatten().map(|input| &input.place);
            let plain_outputs = self.outputs.iter().filter(|output| output.glob.is_none());
            let mut own_places = inputs.chain(plain_outputs.map(|output| &output.place));
            let is_taken = own_places.any(|other| other.starts_with(&place) || place.starts_with(other))
                || self.outputs.iter().any(|output| output.place.starts_with(&place))
                || self.traversed_folders.iter().any(|folder| folder.starts_with(&place))
                || self.links.iter().any(|(other, _)| other.starts_with(&place) || place.starts_with(other));
            if !is_taken {
                self.links.push((place, target.clone()));
            }
        }
    }

    /// Takes out the links that can stay in a sandbox from task to task, because they lie directly in its
    /// [`RELATIVE_FOLDER`]. Gives their names and targets.
    pub(crate) fn take_lasting_links(&mut self) -> Vec<(Text, Text)> {
        let lasting =
            self.links.extract_if(.., |(place, _)| place.parent() == Some(RELATIVE_FOLDER.as_ref()));
        lasting
            .map(|(place, target)| (place.file_name().unwrap_or_default().to_owned().into(), target))
            .collect()
    }

    /// Returns the place of a path as the user typed it, and records the folders that the path traverses.
    fn resolve(&mut self, path: &Path, is_glob_base: bool) -> Result<PathBuf, PrepareError> {
        let refuse = |fault| Err(PrepareError::Path { path: path.into(), fault });
        let bytes = path.as_os_str().as_encoded_bytes();
        if bytes.is_empty() {
            return refuse("is empty");
        } else if bytes.contains(&0) {
            return refuse("holds a NUL byte");
        } else if bytes.len() > MAX_PATH_BYTES || path.iter().any(|name| name.len() > MAX_NAME_BYTES) {
            return refuse("is too long");
        } else if levels_up(path) > MAX_LEVELS_UP {
            return refuse("goes up more than 64 folders");
        }
        let root = Path::new(ABSOLUTE_FOLDER);
        let mut place = if path.is_absolute() { root.to_owned() } else { self.working_folder.clone() };
        for component in path.components() {
            match component {
                Component::Normal(name) if place == root && is_reserved(name) => {
                    return refuse("lies in a folder that belongs to the system");
                }
                Component::Normal(name) => place.push(name),
                Component::ParentDir if place != root => {
                    self.traversed_folders.insert(place.clone());
                    place.pop();
                }
                _ => {}
            }
        }
        if place == root && !is_glob_base {
            return refuse("is the root of the file system");
        }
        Ok(place)
    }

    /// True if input `index` will be read-only, and nothing will be collected from it.
    pub(crate) fn can_mount(&self, index: usize, is_folder: bool) -> bool {
        let Some(Some(input)) = self.inputs.get(index) else { return false };
        !self.must_be_writable(&input.place, is_folder) && !self.is_in_output(&input.place)
    }

    /// True if the input at a place travels back as part of an output.
    fn is_in_output(&self, input: &Path) -> bool {
        self.outputs.iter().any(|output| output.glob.is_none() && input.starts_with(&output.place))
    }

    /// True if the task is expected to change the input at a place.
    pub(crate) fn must_be_writable(&self, input: &Path, is_folder: bool) -> bool {
        let holds_working_folder = self.working_folder.starts_with(input) && self.working_folder != input;
        let holds_output = |output: &PlacedOutput| {
            output.place.starts_with(input)
                || (is_folder && output.glob.as_ref().is_some_and(|glob| glob.may_match_inside(input)))
        };
        // In the order of paths, whatever lies inside a folder comes right after that folder.
        let next_writable = self.writable_inputs.range(input.to_owned()..).next();
        let holds_writable_input = next_writable.is_some_and(|place| place.starts_with(input));
        holds_writable_input || holds_working_folder || self.outputs.iter().any(holds_output)
    }
}

/// True for the entries of `/` that no input or output may enter, not even to leave again with `..`.
pub(crate) fn is_reserved(name: &OsStr) -> bool {
    ["proc", "sys", TASK_FOLDER_MOUNT, HOST_TEMP_MOUNT, SOFTWARE_MOUNT].map(OsStr::new).contains(&name)
}

/// Counts how many levels a relative path goes above the folder that it starts from.
fn levels_up(path: &Path) -> usize {
    let mut depth = 0;
    let mut levels_up = 0;
    for component in path.components() {
        match component {
            Component::RootDir => break,
            Component::Normal(_) => depth += 1,
            Component::ParentDir if depth > 0 => depth -= 1,
            Component::ParentDir => levels_up += 1,
            _ => {}
        }
    }
    levels_up
}

/// Returns the place of the working folder. The nested folders get a name that no path uses, so that
/// `../work/a` and `a` stay apart.
fn working_folder<'a>(paths: impl Iterator<Item = &'a Path> + Clone) -> PathBuf {
    let depth = paths.clone().map(levels_up).max().unwrap_or(0).min(MAX_LEVELS_UP);
    let used_names: HashSet<&OsStr> = paths.flat_map(Path::iter).collect();
    let mut names = (0..).map(|number| format!("troc{number}"));
    let name = names.find(|name| !used_names.contains(OsStr::new(name))).unwrap_or_default();
    std::iter::once(RELATIVE_FOLDER).chain(std::iter::repeat_n(name.as_str(), depth)).collect()
}
