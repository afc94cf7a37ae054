//! The last checkpoint of each task that has no result.

use std::collections::BTreeMap;
use std::collections::btree_map::Entry;

use anyhow::Result;
use rusqlite::{Connection, params};
use troc_model::{BlobRef, Checkpoint, JobId, TaskNumber};

use super::holds::{self, Purpose};
use super::stored::StoredCheckpoint;
use super::{execute, json, number, rows, signed};

/// Records a task's checkpoint in place of its last checkpoint, and gives the blobs that the caller must
/// release. If the job has ended or the task has its result, this records nothing and gives `None`.
pub(crate) fn replace(
    db: &Connection,
    job: JobId,
    task: TaskNumber,
    checkpoint: Checkpoint,
    blobs: &[BlobRef],
) -> Result<Option<Vec<BlobRef>>> {
    let is_wanted = "SELECT 1 FROM jobs WHERE id = ?1 AND ended_ms IS NULL \
                     AND NOT EXISTS (SELECT 1 FROM results WHERE job = ?1 AND task = ?2)";
    if !db.prepare_cached(is_wanted)?.exists(params![job.to_string(), signed(task)])? {
        return Ok(None);
    }
    let released = remove(db, job, task)?;
    let stored = serde_json::to_string(&StoredCheckpoint::from(checkpoint))?;
    execute(db, "INSERT INTO checkpoints VALUES (?, ?, ?)", params![job.to_string(), signed(task), stored])?;
    holds::insert(db, job, Purpose::Checkpoint(task), blobs)?;
    // Losses are counted to stop a task that crashes its nodes. A task that saves progress is not such a task.
    let sql = "UPDATE attempts SET losses = 0 WHERE job = ? AND task = ?";
    execute(db, sql, params![job.to_string(), signed(task)])?;
    Ok(Some(released))
}

/// Forgets a task's checkpoint, and gives the blobs that the caller must release.
pub(crate) fn remove(db: &Connection, job: JobId, task: TaskNumber) -> Result<Vec<BlobRef>> {
    execute(
        db,
        "DELETE FROM checkpoints WHERE job = ? AND task = ?",
        params![job.to_string(), signed(task)],
    )?;
    holds::remove(db, job, Purpose::Checkpoint(task))
}

/// Forgets each checkpoint of a job that lacks a blob. Gives its task, with the blobs that the caller must
/// release.
pub(crate) fn remove_incomplete(
    db: &Connection,
    job: JobId,
    is_cached: impl Fn(BlobRef) -> bool,
) -> Result<BTreeMap<TaskNumber, Vec<BlobRef>>> {
    let mut removed = BTreeMap::new();
    for (task, blob) in holds::of_checkpoints(db, job)? {
        if !is_cached(blob)
            && let Entry::Vacant(place) = removed.entry(task)
        {
            place.insert(remove(db, job, task)?);
        }
    }
    Ok(removed)
}

pub(crate) fn of_job(db: &Connection, job: JobId) -> Result<BTreeMap<TaskNumber, Checkpoint>> {
    rows(db, "SELECT task, checkpoint FROM checkpoints WHERE job = ?", [job.to_string()], |row| {
        let stored: StoredCheckpoint = json(row, "checkpoint")?;
        Ok((number(row, "task")?, stored.into()))
    })
}
