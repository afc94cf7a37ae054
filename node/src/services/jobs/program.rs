//! Looking for a job's program on this machine, which tells a mistyped name from a node that lacks the program.

use std::path::Path;

use troc_model::Job;
use troc_model::internal::{Task, options_of};

/// Whether the program of a job's first task is installed here. There is no answer for a script, whose shell says
/// nothing of its commands, nor for a path, which may lead into the task's inputs, nor for a job that brings
/// its software. This blocks.
pub(super) fn is_here(job: &Job) -> Option<bool> {
    let plan = job.plan();
    if !options_of(plan).software.is_empty() {
        return None;
    }
    let first = plan.skipped().gaps(1..plan.tasks() + 1).ranges().next()?.start;
    let task = Task::of(job, first);
    let name = task.argv.first().filter(|name| !name.contains(&b'/') && !plan.is_script(first))?;
    let given_path = task.env.iter().rfind(|(variable, _)| variable[..] == *b"PATH").map(|(_, path)| path);
    let path = given_path.or(task.inherited.path.as_ref())?;
    let has_program = |folder: &Path| folder.join(name.as_path()).is_file();
    Some(std::env::split_paths(path.as_os_str()).any(|folder| has_program(&folder)))
}
