//! Finding which of a job's outputs exist on the caller's disk before the job is collected.

use std::collections::{BTreeSet, HashMap};
use std::path::{Path, PathBuf};

use troc_model::internal::options_of;
use troc_model::{Output, Plan, RangeSet, TaskNumber, Text};

use super::paths::{normalize_path, with_task_suffix};
use super::{Error, Result, printable};

/// The end of a message that says that a result exists already.
pub(super) const REMEDY: &str = "--overwrite replaces it, and --skip-existing does only what is missing";

const REMEDY_FOR_STEPS: &str = "--overwrite replaces it, and `troc run --reuse` runs only what has changed";

/// Refuses a batch if one of its outputs would be written where something exists.
/// `tasks_before` is how many tasks the job has before this batch.
pub(super) fn refuse_if_any_exists(plan: &Plan, tasks_before: u64) -> Result<()> {
    let remedy = if options_of(plan).step.is_some() { REMEDY_FOR_STEPS } else { REMEDY };
    let mut globs = GlobSearch::new(plan);
    let (tasks, all_distinct) = plan.tasks_with_distinct_outputs();
    for task in tasks {
        for output in plan.outputs(task) {
            let existing = match &output {
                Output::Path(_) if is_occupied(output.base()) => Some(output.base().into()),
                Output::Path(_) if all_distinct => None,
                Output::Path(_) => Some(with_task_suffix(output.base(), tasks_before + task))
                    .filter(|path| is_occupied(path)),
                Output::Glob { pattern, .. } => globs.first_match(&output, pattern)?,
            };
            if let Some(path) = existing {
                let path = printable(path.display());
                return Err(Error::Refused(format!("the output {path} exists already; {remedy}")));
            }
        }
    }
    Ok(())
}

/// Finds the tasks that have outputs, all of which exist.
pub(super) fn tasks_with_all_outputs(plan: &Plan, tasks_before: u64) -> Result<RangeSet> {
    if plan.spec().tasks.is_empty() && plan.spec().outputs.is_empty() {
        return Err(Error::refused(
            "--skip-existing tells a task that is done by its files; name those with -o, or give --results",
        ));
    }
    let mut globs = GlobSearch::new(plan);
    let (_, all_distinct) = plan.tasks_with_distinct_outputs();
    // If several tasks have the same output, a file without a task's suffix could be from any of them.
    let mut has_output = |task: TaskNumber, output: &Output| -> Result<bool> {
        Ok(match output {
            Output::Path(_) => {
                (all_distinct && is_occupied(output.base()))
                    || is_occupied(&with_task_suffix(output.base(), tasks_before + task))
            }
            Output::Glob { pattern, .. } => all_distinct && globs.first_match(output, pattern)?.is_some(),
        })
    };
    let mut finished = RangeSet::default();
    for task in 1..=plan.tasks() {
        let outputs = plan.outputs(task);
        let mut has_all = !outputs.is_empty();
        for output in &outputs {
            has_all &= has_output(task, output)?;
        }
        if has_all {
            finished.insert(tasks_before + task);
        }
    }
    Ok(finished)
}

/// Whether something is at the path. An empty folder does not count, because it holds nothing to lose.
fn is_occupied(path: &Path) -> bool {
    match path.symlink_metadata() {
        Ok(found) if found.is_dir() => path.read_dir().is_ok_and(|mut entries| entries.next().is_some()),
        Ok(_) => true,
        Err(_) => false,
    }
}

/// Matches the globs of many tasks, and lists each folder only once. The job's own inputs never match.
struct GlobSearch<'a> {
    plan: &'a Plan,
    /// The job's inputs. Listing them takes long for a large job, so that waits until the first glob.
    inputs: Option<BTreeSet<PathBuf>>,
    /// The paths under a folder, for each folder and depth that has been searched.
    listings: HashMap<(PathBuf, usize), BTreeSet<Text>>,
}

impl<'a> GlobSearch<'a> {
    fn new(plan: &'a Plan) -> Self {
        Self { plan, inputs: None, listings: HashMap::new() }
    }

    fn first_match(&mut self, glob: &Output, pattern: &Text) -> Result<Option<PathBuf>> {
        let Some(matcher) = glob.matcher().map_err(Error::Refused)? else { return Ok(None) };
        let listing = self.listing(glob.base(), matcher.depth())?;
        // Only the names that start with the text before the first wildcard can match.
        let prefix = Text(pattern.iter().copied().take_while(|byte| !b"*?[\\".contains(byte)).collect());
        let candidates = listing.range(prefix.clone()..).take_while(|name| name.starts_with(&prefix));
        let matches = candidates.filter(|name| matcher.matches(name.as_path()));
        Ok(matches.map(|name| normalize_path(&glob.join(name.as_path()))).find(|path| is_occupied(path)))
    }

    /// The paths down to `depth` under a folder, relative to the folder, and apart from the job's inputs.
    fn listing(&mut self, folder: &Path, depth: usize) -> Result<&BTreeSet<Text>> {
        if self.inputs.is_none() {
            let inputs = self.plan.sharing().map_err(Error::refused)?;
            self.inputs = Some(inputs.keys().map(|input| normalize_path(input.as_path())).collect());
        }
        let is_input = |path: &Path| self.inputs.as_ref().is_some_and(|inputs| inputs.contains(path));
        Ok(self.listings.entry((folder.into(), depth)).or_insert_with(|| {
            let entries = walkdir::WalkDir::new(folder).min_depth(1).max_depth(depth).into_iter().flatten();
            let others = entries.filter(|entry| !normalize_path(entry.path()).ancestors().any(is_input));
            others.filter_map(|entry| entry.path().strip_prefix(folder).ok().map(Text::from)).collect()
        }))
    }
}
