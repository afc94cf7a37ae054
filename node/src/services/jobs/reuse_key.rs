//! The key under which a task's success can be found again.

use std::collections::BTreeMap;

use anyhow::Result;
use bstr::ByteSlice;
use troc_cache::{Restorer, Store};
use troc_model::internal::{MadeInput, Task, options_of};
use troc_model::{Content, Digest, EntryKind, Input, codec};
use troc_scheduler::internal::{Batch, TaskLookup};

use super::job_context::{InputSummary, JobContext};
use super::made_files::identity_of;

const TASK_VARIABLE: &str = "TROC_TASK";
/// A larger input is taken to be data, and is not searched for that name.
const MAX_SCRIPT_BYTES: u64 = 256 << 10;

/// Hashes all that a task can see, and who runs it. A task has no key if its job lacks `--reuse`, or if the task
/// has `--network` or `--use`. This blocks.
pub(super) fn of_task(
    store: &Store,
    job: &JobContext,
    batch: &Batch,
    lookup: &TaskLookup,
    made: &[MadeInput],
) -> Result<Option<Digest>> {
    if !options_of(batch.plan()).reuse {
        return Ok(None);
    }
    let place = batch.place_of(lookup.task);
    let mut task = Task::with_limits(batch.job(), place, lookup.change);
    if task.network || !task.uses.is_empty() {
        return Ok(None);
    }
    task.add_made_inputs(made, |_| None);
    let mut inputs = BTreeMap::from_iter(made.iter().map(|input| (&input.file.path, input.file.identity)));
    let mut restorer = Restorer::new(store);
    // A task's number and slots change with its job, so they count only if the task may read their variables.
    let command_names = |variable: &str| task.argv.iter().any(|word| word.contains_str(variable));
    let mut reads_number = command_names(TASK_VARIABLE);
    for (path, input) in &task.inputs {
        if !inputs.contains_key(path) {
            let summary = summarize(&mut restorer, job, input)?;
            reads_number |= summary.names_task_number;
            inputs
                .insert(path, summary.folder_identity.map_or_else(|| identity_of(&mut restorer, input), Ok)?);
        }
    }
    let (number, slots) =
        (reads_number.then_some(lookup.task), command_names("TROC_CPUS").then_some(task.needs.cpus));
    let command = (
        &task.argv,
        batch.plan().values(place),
        &task.env,
        serde_json::to_string(&task.inherited)?,
        number,
        slots,
    );
    let nodes = (&batch.plan().spec().require, &batch.plan().spec().avoid, &task.resources);
    let software =
        (&task.software.image, &task.software.bundles, &task.software.program_folders, &task.software.links);
    let files = (inputs, &task.writable_inputs, &task.outputs, &task.temporaries);
    Ok(Some(Digest::of(&codec::encode(&(&job.user, command, nodes, software, files)))))
}

fn summarize(restorer: &mut Restorer<Store>, job: &JobContext, input: &Input) -> Result<InputSummary> {
    let key = if let Content::Blob(blob) = input.content() { Some(*blob) } else { None };
    if let Some(summary) = key.and_then(|blob| job.known_inputs.lock().get(&blob).copied()) {
        return Ok(summary);
    }
    let summary = match input {
        Input::File { content, .. } => {
            InputSummary { folder_identity: None, names_task_number: names_task_number(restorer, content)? }
        }
        Input::Folder { tree, .. } => {
            let mut is_named = false;
            for entry in restorer.tree(tree)?.entries() {
                is_named = is_named
                    || matches!(&entry.kind, EntryKind::File(_, content) if names_task_number(restorer, content)?);
            }
            InputSummary { folder_identity: Some(identity_of(restorer, input)?), names_task_number: is_named }
        }
    };
    job.known_inputs.lock().extend(key.map(|blob| (blob, summary)));
    Ok(summary)
}

fn names_task_number(restorer: &mut Restorer<Store>, content: &Content) -> Result<bool> {
    let mut bytes = Vec::new();
    if content.size() <= MAX_SCRIPT_BYTES {
        restorer.write(content, &mut bytes)?;
    }
    Ok(bytes.contains_str(TASK_VARIABLE))
}
