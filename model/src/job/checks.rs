//! What a description must keep to.

use std::collections::BTreeSet;

use bstr::ByteSlice;

use super::{JobError, JobOptions, JobSpec, MAX_NAME_BYTES, TaskOptions, invalid};
use crate::internal::Limits;
use crate::template::Template;
use crate::units::Span;
use crate::{Output, Sweep, Text};

/// Linux refuses a longer argument.
pub(super) const MAX_ARGUMENT_BYTES: usize = (128 << 10) - 1;
/// Keeps a task within one message, and its arguments within what Linux takes.
pub(crate) const MAX_TASK_BYTES: usize = 2 << 20;
/// The room that an argument or a path takes in a task, besides its own bytes.
pub(crate) const BYTES_PER_WORD: usize = 64;
const MAX_AWAITED_JOBS: usize = 1000;
const MAX_MORE_GRIDS: usize = 64;
const MAX_USES: usize = 64;
const MAX_VERIFY: u32 = 16;

pub(super) fn check_numbers(spec: &JobSpec) -> Result<(), JobError> {
    Limits::of_spec(spec).check().map_err(JobError::Invalid)?;
    if spec.verify.is_some_and(|sites| !(1..=MAX_VERIFY).contains(&sites)) {
        invalid(format!("--verify must be from 1 to {MAX_VERIFY}"))
    } else if spec.site_only && spec.verify > Some(1) {
        invalid("--verify needs several sites, and --site-only allows one")
    } else if spec.deadline.is_some_and(|time| time.0.is_zero()) {
        invalid("--deadline must be more than 0s")
    } else if spec.checkpoint_every.is_some() && spec.checkpoint.is_none() {
        invalid("--checkpoint-every needs --checkpoint, the path in which a task keeps its state")
    } else if spec.checkpoint_every.is_some_and(|time| time < Span::secs(1)) {
        invalid("--checkpoint-every must be at least 1s")
    } else if spec.checkpoint.is_some() && spec.verify > Some(1) {
        invalid("--verify needs runs that owe nothing to each other, so it cannot go with --checkpoint")
    } else if spec.max_running == Some(0) {
        invalid("--max-running must be at least 1")
    } else if spec.halt_after == Some(0) {
        invalid("--halt-after must be at least 1")
    } else {
        Ok(())
    }
}

pub(super) fn check_texts<'a>(
    spec: &JobSpec,
    options: &TaskOptions,
    sweep: &Sweep,
    templates: impl Iterator<Item = &'a Template>,
) -> Result<(), JobError> {
    if spec.command.first().is_none_or(|program| program.is_empty()) {
        return invalid("there is no command; put it after `--`");
    }
    if spec.outputs.iter().any(|output| output.is_empty()) {
        return invalid("an output's path is empty");
    }
    let inputs: BTreeSet<&Text> = spec.inputs.iter().collect();
    if let Some(path) = options.writable_inputs.iter().find(|path| !inputs.contains(path)) {
        return invalid(format!("the writable input {path} must be among the `inputs` too"));
    }
    if spec.checkpoint.as_ref().is_some_and(|path| path.as_path().file_name().is_none() || path.contains(&0))
    {
        return invalid("--checkpoint must name a file or folder, like state.bin");
    }
    if spec.uses.len() > MAX_USES {
        return invalid(format!(
            "a job may have at most {MAX_USES} --use paths; name a folder that holds them"
        ));
    }
    let is_plain = |path: &Text| path.starts_with(b"/") && path.len() < 4096 && !path.contains(&0);
    if let Some(path) = spec.uses.iter().find(|path| !is_plain(path)) {
        return invalid(format!("--use {path}: give the absolute path at which the nodes have it"));
    }
    if let Some(name) = &spec.name
        && (name.is_empty()
            || name == "last"
            || name.len() > MAX_NAME_BYTES
            || name.contains(char::is_control))
    {
        return invalid(format!("--name must be one line of 1 to {MAX_NAME_BYTES} bytes, and not `last`"));
    }
    if let Some((name, _)) = spec.env.iter().find(|(name, _)| name.is_empty() || name.contains(&b'=')) {
        return invalid(format!("`{name}` cannot be the name of a variable"));
    }
    let env = || spec.env.iter().flat_map(|(name, value)| [name, value]);
    let typed = spec.command.iter().chain(&spec.inputs).chain(&spec.outputs).chain(env());
    for text in typed.map(|text| &text[..]).chain(sweep.texts()) {
        let start = text[..text.len().min(40)].as_bstr();
        if text.contains(&0) {
            return invalid(format!(
                "{start:?} holds a NUL byte, which no argument can; is the list plain text?"
            ));
        }
        if text.len() > MAX_ARGUMENT_BYTES {
            return invalid(format!("{start:?}... is longer than 128 KiB, the limit for one argument"));
        }
    }
    // An upper bound, with room for what describes each input, taken without expanding any task.
    let value = sweep.texts().map(<[u8]>::len).max().unwrap_or(0) + BYTES_PER_WORD;
    let fields = sweep.fields().count();
    let size = |template: &Template| {
        let values: usize = template.placeholders().map(|placeholder| placeholder.width(fields)).sum();
        BYTES_PER_WORD + template.literals().map(<[u8]>::len).sum::<usize>() + values * value
    };
    if templates.map(size).sum::<usize>() + env().map(|text| text.len()).sum::<usize>() > MAX_TASK_BYTES {
        return invalid(
            "one task's command, paths and variables may take at most 2 MiB; ship the data as a file",
        );
    }
    Ok(())
}

pub(super) fn check_options(spec: &JobSpec, options: &JobOptions) -> Result<(), JobError> {
    let ceilings = [
        (
            "memory",
            options.most_memory.is_some(),
            spec.memory.is_some() && spec.memory <= options.most_memory,
        ),
        ("disk", options.most_disk.is_some(), spec.disk.is_some() && spec.disk <= options.most_disk),
        ("time", options.most_time.is_some(), spec.time.is_some() && spec.time <= options.most_time),
    ];
    if let Some((name, ..)) = ceilings.into_iter().find(|&(_, is_given, is_right)| is_given && !is_right) {
        return invalid(format!("`most_{name}` needs a `{name}` that is no larger"));
    }
    if options.key.as_ref().is_some_and(|key| key.is_empty() || key.len() > MAX_NAME_BYTES) {
        return invalid(format!("--key must have 1 to {MAX_NAME_BYTES} bytes"));
    }
    if options.after_jobs.len() > MAX_AWAITED_JOBS {
        return invalid(format!("a job may come --after at most {MAX_AWAITED_JOBS} others"));
    }
    if options.more_grids.len() > MAX_MORE_GRIDS || !options.more_grids.is_empty() && spec.grid.is_none() {
        return invalid(format!("`more_grids` needs a `grid`, and may name at most {MAX_MORE_GRIDS} others"));
    }
    if options.warm {
        check_warm(spec, options)?;
    }
    let Some(step) = &options.step else { return Ok(()) };
    if step.name.trim().is_empty() || step.name.len() > MAX_NAME_BYTES || step.name.contains(char::is_control)
    {
        return invalid(format!("a step's name must be one line of 1 to {MAX_NAME_BYTES} bytes"));
    }
    if step.temporaries.iter().any(|path| path.is_empty() || path.contains(&0)) {
        return invalid("a temporary's path is empty, or holds a NUL byte");
    }
    if options.open || !spec.skip.is_empty() {
        return invalid("a job with steps cannot be open, and cannot skip tasks");
    }
    Ok(())
}

/// A warm process outlives its task, so nothing can be taken from its folder, and its past may affect its answer.
fn check_warm(spec: &JobSpec, options: &JobOptions) -> Result<(), JobError> {
    let unfit = [
        ("--checkpoint", spec.checkpoint.is_some()),
        ("--keep-failed", options.keep_failed),
        ("--reuse", options.reuse),
        ("steps", options.step.is_some()),
    ];
    if let Some((option, _)) = unfit.into_iter().find(|(_, is_given)| *is_given) {
        return invalid(format!("a warm process cannot go with {option}"));
    }
    let has_one_output = matches!(&spec.outputs[..], [only] if !Output::is_glob(only));
    if !has_one_output || spec.tasks.iter().any(|task| !task.outputs.is_empty()) {
        return invalid(
            "a warm process needs exactly one of the job's `outputs`, as the name of its answers",
        );
    }
    Ok(())
}
