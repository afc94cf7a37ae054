//! The blobs that jobs keep in the cache. Each row is one lasting hold on a blob.

use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;
use rusqlite::{Connection, params};
use troc_model::{BlobRef, Digest, JobId, TaskNumber};

use super::{blob, execute, number, rows, signed};

/// What a job keeps a blob for, other than as an input.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Result(TaskNumber),
    Checkpoint(TaskNumber),
}

impl Purpose {
    /// The value of the column `task`: N for task N's result, and -N for its checkpoint. Inputs have 0.
    fn column(self) -> i64 {
        match self {
            Self::Result(task) => signed(task),
            Self::Checkpoint(task) => -signed(task),
        }
    }
}

pub(super) fn insert(db: &Connection, job: JobId, purpose: Purpose, blobs: &[BlobRef]) -> Result<()> {
    for blob in blobs {
        let row = params![job.to_string(), purpose.column(), blob.digest.to_string(), signed(blob.size)];
        execute(db, "INSERT INTO holds VALUES (?, ?, ?, ?)", row)?;
    }
    Ok(())
}

/// Adds holds on those blobs of a batch's inputs that the job does not hold yet, and gives them.
pub(crate) fn insert_new_inputs(
    db: &Connection,
    job: JobId,
    blobs: &BTreeSet<BlobRef>,
) -> Result<Vec<BlobRef>> {
    let mut new = Vec::new();
    for &blob in blobs {
        let row = params![job.to_string(), blob.digest.to_string(), signed(blob.size)];
        if execute(db, "INSERT OR IGNORE INTO holds VALUES (?, 0, ?, ?)", row)? > 0 {
            new.push(blob);
        }
    }
    Ok(new)
}

/// Removes the holds of the results of a range of tasks, or of their checkpoints. Gives the blobs that the caller must
/// release in the cache.
pub(super) fn remove_range(
    db: &Connection,
    job: JobId,
    purpose: fn(TaskNumber) -> Purpose,
    tasks: &Range<TaskNumber>,
) -> Result<Vec<BlobRef>> {
    let (one_end, other_end) = (purpose(tasks.start).column(), purpose(tasks.end - 1).column());
    let sql = "DELETE FROM holds WHERE job = ? AND task BETWEEN ? AND ? RETURNING digest, size";
    rows(db, sql, params![job.to_string(), one_end.min(other_end), one_end.max(other_end)], blob)
}

/// The blobs of one task's result.
pub(crate) fn of_result(db: &Connection, job: JobId, task: TaskNumber) -> Result<Vec<BlobRef>> {
    rows(db, "SELECT * FROM holds WHERE job = ? AND task = ?", params![job.to_string(), signed(task)], blob)
}

/// Whether one of a user's jobs has this blob among its inputs.
pub(crate) fn is_input_of(db: &Connection, user: &str, blob: BlobRef) -> Result<bool> {
    let sql = "SELECT 1 FROM jobs JOIN holds ON job = id AND task = 0 AND digest = ? WHERE user = ?";
    Ok(db.prepare_cached(sql)?.exists(params![blob.digest.to_string(), user])?)
}

/// Gives the blobs that the caller must release in the cache.
pub(super) fn remove(db: &Connection, job: JobId, purpose: Purpose) -> Result<Vec<BlobRef>> {
    let sql = "DELETE FROM holds WHERE job = ? AND task = ? RETURNING digest, size";
    rows(db, sql, params![job.to_string(), purpose.column()], blob)
}

/// Finds a blob among a job's inputs, results and checkpoints. If it is of a result, its task is given too.
pub(crate) fn find(
    db: &Connection,
    job: JobId,
    digest: Digest,
) -> Result<Option<(BlobRef, Option<TaskNumber>)>> {
    let sql = "SELECT * FROM holds WHERE job = ? AND digest = ? ORDER BY task DESC LIMIT 1";
    let mut found: Vec<_> = rows(db, sql, [job.to_string(), digest.to_string()], |row| {
        let task: i64 = row.get("task")?;
        Ok((blob(row)?, (task > 0).then_some(task.unsigned_abs())))
    })?;
    Ok(found.pop())
}

pub(crate) fn of_inputs(db: &Connection, job: JobId) -> Result<BTreeSet<BlobRef>> {
    rows(db, "SELECT * FROM holds WHERE job = ? AND task = 0", [job.to_string()], blob)
}

/// The input blobs of one user's jobs, or of all jobs.
pub(crate) fn of_inputs_by(db: &Connection, user: Option<String>) -> Result<BTreeSet<BlobRef>> {
    let sql =
        "SELECT digest, size FROM jobs JOIN holds ON job = id AND task = 0 WHERE ?1 IS NULL OR user = ?1";
    rows(db, sql, [user], blob)
}

pub(crate) fn of_results(db: &Connection, job: JobId) -> Result<Vec<(TaskNumber, BlobRef)>> {
    let sql = "SELECT * FROM holds WHERE job = ? AND task > 0";
    rows(db, sql, [job.to_string()], |row| Ok((number(row, "task")?, blob(row)?)))
}

pub(super) fn of_checkpoints(db: &Connection, job: JobId) -> Result<Vec<(TaskNumber, BlobRef)>> {
    let sql = "SELECT -task AS saved_task, digest, size FROM holds WHERE job = ? AND task < 0";
    rows(db, sql, [job.to_string()], |row| Ok((number(row, "saved_task")?, blob(row)?)))
}
