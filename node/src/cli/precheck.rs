//! Checks of a job against the user's files, before anything runs.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use anyhow::Result;
use troc_model::{Output, Plan, RangeSet, Table, Text};

use super::landing::{suffixed, tidy};
use super::print::{note, plain};
use crate::failure::{refuse, refused};

pub(super) const REMEDY: &str = "--overwrite replaces it, and --skip-existing does only what is missing";
/// Every node is expected to have its own.
const SYSTEM_FOLDERS: [&str; 9] =
    ["/bin", "/dev", "/etc", "/lib", "/lib64", "/proc", "/sbin", "/sys", "/usr"];

/// Looks at the first task's arguments for a local file that the task will not find.
pub(super) fn warn_of_unshipped_files(plan: &Plan) {
    let outputs = plan.outputs(1);
    let inputs = plan.input_paths(1);
    let named: Vec<PathBuf> = inputs
        .iter()
        .chain(&plan.spec().uses)
        .chain(&plan.checkpoint(1))
        .map(|path| tidy(path.as_path()))
        .collect();
    let mut words = plan.argv(1);
    if plan.is_script(1) {
        let script = words.get(2).cloned().unwrap_or_default();
        let is_break = |byte: &u8| byte.is_ascii_whitespace() || b";|&<>()'\"".contains(byte);
        words = script.split(is_break).filter(|word| !word.is_empty()).map(Text::from).collect();
    }
    let is_unshipped = |(position, word): &(usize, &Text)| {
        let path = tidy(word.as_path());
        let is_covered =
            |other: &Path| other == Path::new(".") || path.starts_with(other) || other.starts_with(&path);
        (*position > 0 || word.contains(&b'/'))
            && path.file_name().is_some()
            && (path.is_file() || path.is_dir() && path.is_relative())
            && !SYSTEM_FOLDERS.iter().any(|folder| path.starts_with(folder))
            && !named.iter().any(|input| is_covered(input))
            && !outputs.iter().any(|output| tidy(output.base()).starts_with(&path))
    };
    let unshipped: BTreeSet<&Text> =
        words.iter().enumerate().filter(is_unshipped).map(|(_, word)| word).collect();
    for word in unshipped.into_iter().take(3) {
        let typed = if plan.values(1) == [word.clone()] { "{}".into() } else { plain(word.shell_word()) };
        note!("warning: {} is a local file that is no input; to ship it, add -i {typed}", plain(word));
    }
}

/// A space at either end of a line is easy to miss, and may yet be part of a file's name.
pub(super) fn warn_of_padded_values(file: &Text, values: &[Text]) {
    if let Some(value) = values.iter().find(|value| value.trim_ascii().len() < value.len()) {
        note!("warning: {}: the spaces around {} are kept", plain(file), plain(value.shell_word()));
    }
}

/// A row of units or totals shows itself by its empty cells.
pub(super) fn warn_of_empty_cells(file: &Path, table: &Table, is_used: impl Fn(&[u8]) -> bool) {
    let used: Vec<_> = table.columns.iter().enumerate().filter(|(_, name)| is_used(name)).collect();
    let empty = |(row, number): (&Vec<Text>, u64)| {
        used.iter().find(|(place, _)| row[*place].is_empty()).map(|(_, name)| (number, plain(name)))
    };
    if let Some((number, name)) = table.rows.iter().zip(1..).find_map(empty) {
        note!("warning: {}: row {number} has no {name}, and is run all the same", plain(file.display()));
    }
}

/// Refuses a job whose outputs would land on something that exists.
pub(super) fn outputs_are_free(plan: &Plan) -> Result<()> {
    let mut globs = Globs { inputs: None, listings: HashMap::new() };
    let (tasks, all_distinct) = plan.tasks_with_distinct_outputs();
    for task in tasks {
        for output in plan.outputs(task) {
            let found = match &output {
                Output::Path(_) => {
                    let shared = (!all_distinct).then(|| suffixed(output.base(), task));
                    [output.base().into()].into_iter().chain(shared).find(|path| is_taken(path))
                }
                Output::Glob { pattern, .. } => globs.first_match(plan, &output, pattern)?,
            };
            if let Some(path) = found {
                refuse!("the output {} exists already; {REMEDY}", plain(path.display()));
            }
        }
    }
    Ok(())
}

/// The tasks all of whose outputs exist.
pub(super) fn tasks_with_outputs(plan: &Plan) -> Result<RangeSet> {
    let (mut globs, mut done) = (Globs { inputs: None, listings: HashMap::new() }, RangeSet::default());
    let all_distinct = plan.tasks_with_distinct_outputs().1;
    if plan.spec().tasks.is_empty() && plan.spec().outputs.is_empty() {
        refuse!(
            "--skip-existing tells a task that is done by its files; name those with -o, or give --results"
        );
    }
    for task in 1..=plan.tasks() {
        let mut exists = |output: &Output| match output {
            Output::Path(_) => {
                Ok(all_distinct && is_taken(output.base()) || is_taken(&suffixed(output.base(), task)))
            }
            // The matches of a glob that several tasks have may be any one's.
            Output::Glob { pattern, .. } => {
                Ok(all_distinct && globs.first_match(plan, output, pattern)?.is_some())
            }
        };
        let found = plan.outputs(task).iter().map(&mut exists).collect::<Result<Vec<bool>>>()?;
        if !found.is_empty() && !found.contains(&false) {
            done.insert(task);
        }
    }
    Ok(done)
}

/// An empty folder holds nothing that could be lost.
fn is_taken(path: &Path) -> bool {
    path.symlink_metadata()
        .is_ok_and(|found| !found.is_dir() || path.read_dir().is_ok_and(|mut all| all.next().is_some()))
}

/// Matches many tasks' globs against one listing of each folder.
struct Globs {
    inputs: Option<BTreeSet<PathBuf>>,
    listings: HashMap<(PathBuf, usize), BTreeSet<Text>>,
}

impl Globs {
    fn first_match(&mut self, plan: &Plan, output: &Output, pattern: &Text) -> Result<Option<PathBuf>> {
        let Some(matcher) = output.matcher().map_err(refused)? else { return Ok(None) };
        let inputs = match &mut self.inputs {
            Some(inputs) => inputs,
            none => none.insert(plan.sharing()?.keys().map(|path| tidy(path.as_path())).collect()),
        };
        let base = output.base();
        let listing = self.listings.entry((base.into(), matcher.depth())).or_insert_with(|| {
            let found =
                walkdir::WalkDir::new(base).min_depth(1).max_depth(matcher.depth()).into_iter().flatten();
            let others =
                found.filter(|found| !tidy(found.path()).ancestors().any(|path| inputs.contains(path)));
            others.filter_map(|found| found.path().strip_prefix(base).ok().map(Text::from)).collect()
        });
        let start = Text(pattern.iter().copied().take_while(|byte| !b"*?[\\".contains(byte)).collect());
        let candidates = listing.range(start.clone()..).take_while(|name| name.starts_with(&start));
        let matches = candidates.filter(|name| matcher.matches(name.as_path()));
        Ok(matches.map(|name| tidy(&output.join(name.as_path()))).find(|path| is_taken(path)))
    }
}
