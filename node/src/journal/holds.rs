//! The blobs that jobs keep in the cache. Each row is one lasting hold on a blob.

use anyhow::Result;
use rusqlite::{Connection, params};
use troc_model::{BlobRef, Digest, JobId, TaskNumber};

use super::{blob, execute, rows, signed};

/// What a job keeps a blob for.
#[derive(Clone, Copy)]
pub(super) enum Purpose {
    Inputs,
    Result(TaskNumber),
    Checkpoint(TaskNumber),
}

impl Purpose {
    /// The value of the column `task`: 0 for inputs, N for task N's result, and -N for its checkpoint.
    fn column(self) -> i64 {
        match self {
            Self::Inputs => 0,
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

/// Gives the blobs that the caller must release in the cache.
pub(super) fn remove(db: &Connection, job: JobId, purpose: Purpose) -> Result<Vec<BlobRef>> {
    let sql = "DELETE FROM holds WHERE job = ? AND task = ? RETURNING digest, size";
    rows(db, sql, params![job.to_string(), purpose.column()], blob)
}

/// Whether a blob is among a job's inputs, results or checkpoints.
pub(crate) fn contains(db: &Connection, job: JobId, digest: Digest) -> Result<bool> {
    let mut statement = db.prepare_cached("SELECT 1 FROM holds WHERE job = ? AND digest = ?")?;
    Ok(statement.exists([job.to_string(), digest.to_string()])?)
}
