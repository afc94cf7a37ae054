//! The last checkpoint of each task that has no result.

use std::collections::BTreeMap;

use anyhow::Result;
use rusqlite::{Connection, params};
use troc_model::{BlobRef, Checkpoint, JobId, TaskNumber};

use super::{blob, execute, json, number, rows, signed};

/// Records one in place of the last, and gives the blobs to release. It gives none if the job has ended or
/// the task has its result, and then records nothing.
pub(crate) fn replace(
    db: &Connection,
    id: JobId,
    task: TaskNumber,
    checkpoint: &Checkpoint,
    blobs: &[BlobRef],
) -> Result<Option<Vec<BlobRef>>> {
    let (key, number) = (id.to_string(), signed(task));
    let sql = "SELECT 1 FROM jobs WHERE id = ?1 AND ended_ms IS NULL \
               AND NOT EXISTS (SELECT 1 FROM results WHERE job = ?1 AND task = ?2)";
    if !db.prepare_cached(sql)?.exists(params![key, number])? {
        return Ok(None);
    }
    let released = remove(db, id, task)?;
    execute(
        db,
        "INSERT INTO checkpoints VALUES (?, ?, ?)",
        params![key, number, serde_json::to_string(checkpoint)?],
    )?;
    for blob in blobs {
        let row = params![key, -number, blob.digest.to_string(), signed(blob.size)];
        execute(db, "INSERT INTO holds VALUES (?, ?, ?, ?)", row)?;
    }
    Ok(Some(released))
}

/// Gives the blobs to release.
pub(crate) fn remove(db: &Connection, id: JobId, task: TaskNumber) -> Result<Vec<BlobRef>> {
    let (key, number) = (id.to_string(), signed(task));
    execute(db, "DELETE FROM checkpoints WHERE job = ? AND task = ?", params![key, number])?;
    rows(
        db,
        "DELETE FROM holds WHERE job = ? AND task = ? RETURNING digest, size",
        params![key, -number],
        blob,
    )
}

pub(crate) fn of_job(db: &Connection, id: JobId) -> Result<BTreeMap<TaskNumber, Checkpoint>> {
    let sql = "SELECT task, checkpoint FROM checkpoints WHERE job = ?";
    rows(db, sql, [id.to_string()], |row| Ok((number(row, "task")?, json(row, "checkpoint")?)))
}
