//! Finding out which of a job's stored files are damaged, and saying what helps.

use std::collections::BTreeSet;
use std::io;

use anyhow::{Result, anyhow};
use troc_cache::internal::{has_intact, is_lost_blob};
use troc_cache::{Restorer, Store};
use troc_model::{BlobRef, Input, JobId, TaskNumber};

use crate::journal::{Journal, holds};

/// How hard to look for damage.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Search {
    /// Only the damage that some reader has already met.
    Known,
    /// Hash each file that has not been hashed since it last changed.
    Thorough,
}

pub(super) fn is_cached(store: &Store, blob: BlobRef) -> bool {
    store.levels(|levels| levels.contains(blob))
}

/// Every blob that an input is made of, or `None` if it is a folder whose listing is lost. This blocks.
fn blobs_unless_lost(store: &Store, input: &Input) -> io::Result<Option<BTreeSet<BlobRef>>> {
    match Restorer::new(store).blobs(input) {
        Err(error) if is_lost_blob(&error) => Ok(None),
        listed => listed.map(Some),
    }
}

/// The blobs to serve for an input. `recorded` has all the input blobs that the journal lists for its job. A
/// folder whose listing is lost is taken to have all of those, so that its files are served once the listing is
/// mended. This blocks.
pub(super) fn blobs_to_serve(
    store: &Store,
    input: &Input,
    recorded: &BTreeSet<BlobRef>,
) -> io::Result<BTreeSet<BlobRef>> {
    let all_recorded = || recorded.iter().copied().chain(input.content().blob()).collect();
    Ok(blobs_unless_lost(store, input)?.unwrap_or_else(all_recorded))
}

/// Whether the cache has every blob of an input. This blocks.
pub(super) fn is_complete(store: &Store, input: &Input) -> io::Result<bool> {
    Ok(blobs_unless_lost(store, input)?.is_some_and(|blobs| blobs.iter().all(|&blob| is_cached(store, blob))))
}

/// The tasks whose results have lost a log or an output.
pub(super) async fn tasks_with_damaged_files(
    journal: &Journal,
    store: &Store,
    id: JobId,
    search: Search,
) -> Result<BTreeSet<TaskNumber>> {
    let mut tasks = BTreeSet::new();
    for (task, blob) in journal.call(move |db| holds::of_results(db, id)).await? {
        if !is_cached(store, blob) || search == Search::Thorough && !has_intact(store, blob).await? {
            tasks.insert(task);
        }
        tokio::task::coop::consume_budget().await;
    }
    Ok(tasks)
}

pub(super) fn damaged_result(id: JobId, task: TaskNumber) -> anyhow::Error {
    anyhow!(
        "the stored result of task {task} was damaged on the disk of the job's node; `troc retry {id}` runs \
         that task again"
    )
}

pub(super) fn damaged_input(blob: BlobRef) -> anyhow::Error {
    anyhow!("blob {} was damaged on the disk of the job's node; submit the same file again", blob.digest)
}
