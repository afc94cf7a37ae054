//! How many retries each task has used and how often it was lost, which limits how often it runs again.

use std::collections::BTreeMap;

use anyhow::Result;
use rusqlite::{Connection, params};
use troc_model::{BlobRef, JobId, TaskNumber};
use troc_scheduler::internal::AttemptCounts;

use super::{checkpoints, execute, number, rows, signed};

/// Records a task's counts, unless later ones are recorded or the job has ended. A task that has used a retry
/// starts afresh, so its checkpoint is forgotten. Gives the blobs that the caller must release.
pub(crate) fn save(
    db: &Connection,
    job: JobId,
    task: TaskNumber,
    counts: AttemptCounts,
) -> Result<Vec<BlobRef>> {
    let key = job.to_string();
    let sql = "SELECT retries_used FROM attempts WHERE job = ? AND task = ?";
    let before: Vec<u32> = rows(db, sql, params![key, signed(task)], |row| Ok(row.get(0)?))?;
    let saved = execute(
        db,
        "INSERT INTO attempts SELECT id, ?2, ?3, ?4, ?5 FROM jobs WHERE id = ?1 AND ended_ms IS NULL \
         ON CONFLICT DO UPDATE SET last_attempt = ?3, retries_used = ?4, losses = ?5 WHERE last_attempt <= ?3",
        params![key, signed(task), counts.last_attempt, counts.retries_used, counts.losses],
    )?;
    let has_used_retry = saved > 0 && counts.retries_used > before.first().copied().unwrap_or(0);
    if has_used_retry { checkpoints::remove(db, job, task) } else { Ok(Vec::new()) }
}

pub(crate) fn of_job(db: &Connection, job: JobId) -> Result<BTreeMap<TaskNumber, AttemptCounts>> {
    rows(db, "SELECT * FROM attempts WHERE job = ?", [job.to_string()], |row| {
        let counts = AttemptCounts {
            last_attempt: row.get("last_attempt")?,
            retries_used: row.get("retries_used")?,
            losses: row.get("losses")?,
        };
        Ok((number(row, "task")?, counts))
    })
}
