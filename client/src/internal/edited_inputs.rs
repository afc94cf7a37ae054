//! Checking the outputs that are also writable inputs, and so replace the caller's own files.

use std::collections::HashSet;
use std::path::PathBuf;

use troc_model::internal::writable_paths;
use troc_model::{Output, Plan, TaskNumber};

use super::paths::normalize_path;
use super::{Error, Result, printable};

/// Only so many tasks are looked at, since a job may have a billion.
const TASKS_CHECKED: TaskNumber = 100_000;

/// Refuses a job in which several tasks return the same input. Each copy would get its task's suffix, and the
/// caller's file would be gone.
pub(super) fn refuse_if_shared(plan: &Plan) -> Result<()> {
    let mut seen = HashSet::new();
    match edited_inputs(plan).find(|path| !seen.insert(path.clone())) {
        None => Ok(()),
        Some(path) => Err(Error::Refused(format!(
            "several tasks would each return their own copy of {}; with -o, name only the files that one task \
             makes or changes, or give --results",
            printable(path.display())
        ))),
    }
}

/// Refuses a job for `--skip-existing` if it has an output that exists before its task has run.
pub(super) fn refuse_if_any(plan: &Plan) -> Result<()> {
    match edited_inputs(plan).next() {
        None => Ok(()),
        Some(path) => Err(Error::Refused(format!(
            "--skip-existing cannot tell whether a task has changed {}, which is both its input and its output; \
             give --overwrite instead, or add --results",
            printable(path.display())
        ))),
    }
}

/// The writable inputs that are, or lie in, one of their task's outputs.
fn edited_inputs(plan: &Plan) -> impl Iterator<Item = PathBuf> {
    (1..=plan.tasks().min(TASKS_CHECKED)).flat_map(|task| {
        let inputs = writable_paths(plan, task);
        let outputs = if inputs.is_empty() { Vec::new() } else { plan.outputs(task) };
        let outputs = outputs.iter().filter(|output| matches!(output, Output::Path(_)));
        let outputs: Vec<PathBuf> = outputs.map(|output| normalize_path(output.base())).collect();
        let inputs = inputs.into_iter().map(|input| normalize_path(input.as_path()));
        inputs.filter(move |input| outputs.iter().any(|output| input.starts_with(output)))
    })
}
