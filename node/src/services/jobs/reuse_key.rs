//! The key under which a task's success can be found again.

use std::collections::BTreeMap;

use anyhow::Result;
use troc_cache::{Restorer, Store};
use troc_model::internal::{MadeInput, Task, options_of};
use troc_model::{Digest, Input, TaskNumber, Text, codec};
use troc_scheduler::internal::{Batch, TaskLookup};

use super::job_context::JobContext;
use super::made_files::identity_of;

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
    for (path, input) in &task.inputs {
        if !inputs.contains_key(path) {
            inputs.insert(path, remembered_identity(&mut restorer, job, input)?);
        }
    }
    // A task's number and slots change with its job. They count only if its command names their variables.
    let names = |variable: &str| {
        task.argv
            .iter()
            .any(|word: &Text| word.windows(variable.len()).any(|part| part == variable.as_bytes()))
    };
    let number: Option<TaskNumber> = names("TROC_TASK").then_some(lookup.task);
    let slots = names("TROC_CPUS").then_some(task.needs.cpus);
    let command = (
        &task.argv,
        batch.plan().values(place),
        &task.env,
        serde_json::to_string(&task.inherited)?,
        number,
        slots,
    );
    let software =
        (&task.software.image, &task.software.bundles, &task.software.program_folders, &task.software.links);
    let files = (inputs, &task.writable_inputs, &task.outputs, &task.temporaries);
    Ok(Some(Digest::of(&codec::encode(&(&job.user, command, software, files)))))
}

fn remembered_identity(restorer: &mut Restorer<Store>, job: &JobContext, input: &Input) -> Result<Digest> {
    let Some(listing) = input.content().blob().filter(|_| matches!(input, Input::Folder { .. })) else {
        return identity_of(restorer, input);
    };
    if let Some(&identity) = job.folder_identities.lock().get(&listing) {
        return Ok(identity);
    }
    let identity = identity_of(restorer, input)?;
    job.folder_identities.lock().insert(listing, identity);
    Ok(identity)
}
