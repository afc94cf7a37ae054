//! How many bytes each job and each user keeps in the cache. A function that is given a `user` counts only that user's
//! jobs and data.

use std::collections::BTreeMap;

use anyhow::Result;
use rusqlite::{Connection, params};
use troc_model::units::Size;
use troc_model::{BlobRef, Digest, JobId, TaskNumber};

use super::{blob, number, parsed, rows};
use crate::failure::refuse;

/// The bytes that one job holds. A blob that is both an input and a result counts as an input.
pub(crate) struct JobBytes {
    pub(crate) id: JobId,
    pub(crate) inputs: u64,
    pub(crate) results: u64,
    /// The bytes that no other job and no published data holds too.
    pub(crate) exclusive: u64,
}

/// What a blob is to a job that holds it.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum HeldAs {
    Input,
    ResultOf(TaskNumber),
    CheckpointOf(TaskNumber),
}

impl HeldAs {
    /// Reads the column `task` of the table `holds`.
    fn of_column(task: i64) -> Self {
        match task {
            0 => Self::Input,
            1.. => Self::ResultOf(task.unsigned_abs()),
            _ => Self::CheckpointOf(task.unsigned_abs()),
        }
    }
}

/// What holds a blob.
pub(crate) enum Holder {
    Job(JobId, HeldAs),
    /// Published data, with the digest that names it.
    Published(Digest),
}

/// The bytes that each user's jobs and published data hold. A blob counts once for each user who holds it.
pub(crate) fn by_user(db: &Connection, user: Option<&str>) -> Result<BTreeMap<String, u64>> {
    let sql = "SELECT user, sum(size) AS bytes FROM ( \
               SELECT user, digest, size FROM jobs CROSS JOIN holds ON job = id WHERE user = ifnull(?1, user) \
               UNION SELECT user, digest, size FROM published WHERE user = ifnull(?1, user)) GROUP BY user";
    rows(db, sql, [user], |row| Ok((row.get("user")?, number(row, "bytes")?)))
}

/// Fails if a user now stores more than `quota`. Call it after the statements that add the blobs, so that the failure
/// undoes them.
pub(crate) fn check_quota(db: &Connection, user: &str, quota: Option<Size>) -> Result<()> {
    let Some(most) = quota else { return Ok(()) };
    let stored = Size(by_user(db, Some(user))?.remove(user).unwrap_or(0));
    if stored > most {
        refuse!(
            "with this, {user} would store {stored} on the node, and has a quota of {most}; `troc du` says what takes \
             the room, and `troc jobs rm JOB` frees it"
        );
    }
    Ok(())
}

/// The jobs that hold most, the largest first.
pub(crate) fn largest_jobs(
    db: &Connection,
    user: Option<&str>,
    job: Option<JobId>,
    limit: usize,
) -> Result<Vec<JobBytes>> {
    let sql = "SELECT job, sum(size * is_input) AS inputs, sum(size * (1 - is_input)) AS results, sum(size * ( \
               NOT EXISTS (SELECT 1 FROM holds WHERE holds.digest = held.digest AND holds.job < held.job) AND \
               NOT EXISTS (SELECT 1 FROM holds WHERE holds.digest = held.digest AND holds.job > held.job) AND \
               NOT EXISTS (SELECT 1 FROM published WHERE published.digest = held.digest))) AS exclusive FROM ( \
               SELECT job, digest, size, max(task = 0) AS is_input FROM jobs CROSS JOIN holds ON job = id \
               WHERE user = ifnull(?, user) AND id = ifnull(?, id) GROUP BY job, digest) AS held \
               GROUP BY job ORDER BY sum(size) DESC LIMIT ?";
    rows(db, sql, params![user, job.map(|id| id.to_string()), limit as i64], |row| {
        Ok(JobBytes {
            id: parsed(row, "job")?,
            inputs: number(row, "inputs")?,
            results: number(row, "results")?,
            exclusive: number(row, "exclusive")?,
        })
    })
}

/// The largest blobs that jobs or published data hold, or that one job holds.
pub(crate) fn largest_blobs(
    db: &Connection,
    user: Option<&str>,
    job: Option<JobId>,
    limit: usize,
) -> Result<Vec<BlobRef>> {
    let sql = "SELECT digest, size FROM jobs CROSS JOIN holds ON job = id WHERE user = ifnull(?1, user) AND id = ifnull(?2, id) \
               UNION SELECT digest, size FROM published WHERE user = ifnull(?1, user) AND ?2 IS NULL \
               ORDER BY size DESC LIMIT ?3";
    rows(db, sql, params![user, job.map(|id| id.to_string()), limit as i64], blob)
}

/// One holder of a blob, if it has any. With `job`, no other job counts.
pub(crate) fn holder_of(
    db: &Connection,
    digest: Digest,
    user: Option<&str>,
    job: Option<JobId>,
) -> Result<Option<Holder>> {
    let sql = "SELECT job, task FROM holds CROSS JOIN jobs ON id = job \
               WHERE digest = ? AND user = ifnull(?, user) AND job = ifnull(?, job) LIMIT 1";
    let mut found: Vec<Holder> =
        rows(db, sql, params![digest.to_string(), user, job.map(|id| id.to_string())], |row| {
            Ok(Holder::Job(parsed(row, "job")?, HeldAs::of_column(row.get("task")?)))
        })?;
    if found.is_empty() {
        let sql = "SELECT root FROM published WHERE digest = ? AND user = ifnull(?, user) LIMIT 1";
        found = rows(db, sql, params![digest.to_string(), user], |row| {
            Ok(Holder::Published(parsed(row, "root")?))
        })?;
    }
    Ok(found.pop())
}
