//! The jobs that this node owns.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::Result;
use rusqlite::{Connection, Row, params};

use troc_model::{BlobRef, JobId, MAX_TASKS, RangeSet};

use super::batches::{self, BatchPlace, EncodedBatch, NewBatch};
use super::task_sets::LeftOut;
use super::{blob, execute, holds, now_ms, number, parsed, rows, signed};
use crate::failure::{refuse, unknown};

/// The tables that have a column `job`, apart from `holds`.
const TABLES_OF_JOBS: [&str; 11] = [
    "descriptions",
    "batches",
    "checkpoints",
    "attempts",
    "past_attempts",
    "skipped",
    "canceled",
    "amendments",
    "made",
    "usage",
    "results",
];

/// Who submitted a job.
pub(crate) struct Submitter {
    pub(crate) user: String,
    /// True for this node's own user. False for the machine's other users, and for a job that another
    /// node handed over.
    pub(crate) is_from_here: bool,
}

/// A job's row, without the job's description.
pub(crate) struct JobRecord {
    pub(crate) id: JobId,
    /// Counts up with each job that this node takes.
    pub(crate) seq: u64,
    pub(crate) name: Option<String>,
    pub(crate) submitter: Submitter,
    /// The start of the first task's command, as lists of jobs show it.
    pub(crate) command: String,
    pub(crate) tasks: u64,
    pub(crate) skipped: u64,
    pub(crate) succeeded: u64,
    pub(crate) failed: u64,
    /// How many tasks were canceled one by one.
    pub(crate) canceled_tasks: u64,
    /// How many tasks were left at the job's end, as what they waited for had failed or was canceled.
    pub(crate) given_up: u64,
    pub(crate) is_canceled: bool,
    /// Whether the job has steps or was ever open.
    pub(crate) has_batches: bool,
    pub(crate) is_open: bool,
    pub(crate) is_held: bool,
    /// Whether the jobs that this one comes after have yet to succeed.
    pub(crate) awaits_jobs: bool,
    /// This and `max_running` are `None` unless they have been changed since the job's submission.
    pub(crate) priority: Option<i32>,
    pub(crate) max_running: Option<u64>,
    /// How often results of a pipeline have been taken back.
    pub(crate) retractions: u64,
    /// In milliseconds since 1970, like `ended_ms`.
    pub(crate) submitted_ms: i64,
    pub(crate) ended_ms: Option<i64>,
}

impl JobRecord {
    /// How many tasks have no result, and are not skipped or canceled one by one.
    pub(crate) fn tasks_left(&self) -> u64 {
        self.tasks - self.skipped - self.succeeded - self.failed - self.canceled_tasks - self.given_up
    }

    pub(crate) fn all_tasks(&self) -> RangeSet {
        (1..self.tasks + 1).into()
    }

    pub(crate) fn has_succeeded(&self) -> bool {
        self.has_ended() && !self.is_canceled && self.skipped + self.succeeded == self.tasks
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.is_canceled || !self.is_open && self.tasks_left() == 0
    }

    /// How long ago the job was submitted.
    pub(crate) fn age(&self) -> Duration {
        Duration::from_millis((now_ms() - self.submitted_ms).max(0) as u64)
    }
}

/// Which jobs to list.
pub(crate) struct Selection {
    /// Leaves out everyone else's jobs.
    pub(crate) user: Option<String>,
    pub(crate) newest_first: bool,
    /// The `seq` of the last job of the page before.
    pub(crate) after: Option<u64>,
    pub(crate) limit: usize,
    /// Leaves out the jobs that lack this text in their id, name, user and command.
    pub(crate) search: Option<String>,
    pub(crate) stage: Option<Stage>,
}

/// How far a job has come.
#[derive(Clone, Copy)]
pub(crate) enum Stage {
    Unfinished,
    Succeeded,
    /// Failed, or skipped as a job before it has failed.
    Failed,
    Canceled,
}

impl Stage {
    /// The SQL that is true of the jobs at this stage.
    fn condition(self) -> &'static str {
        match self {
            Self::Unfinished => "ended_ms IS NULL",
            Self::Succeeded => {
                "ended_ms IS NOT NULL AND NOT canceled AND failed + canceled_tasks + given_up = 0"
            }
            Self::Failed => {
                "ended_ms IS NOT NULL AND NOT canceled AND (failed > 0 OR canceled_tasks = 0 AND given_up > 0)"
            }
            Self::Canceled => "canceled OR ended_ms IS NOT NULL AND failed = 0 AND canceled_tasks > 0",
        }
    }
}

/// A job as it is written.
pub(crate) struct NewJob {
    pub(crate) id: JobId,
    pub(crate) name: Option<String>,
    pub(crate) submitter: Submitter,
    pub(crate) command: String,
    pub(crate) tasks: u64,
    pub(crate) skipped: RangeSet,
    pub(crate) is_open: bool,
    pub(crate) awaits_jobs: bool,
    pub(crate) key: Option<String>,
    pub(crate) description: EncodedBatch,
    /// A plain job has none, as its description says all.
    pub(crate) batches: Option<Vec<NewBatch>>,
}

impl NewJob {
    fn checksum(&self) -> i64 {
        let of_batches = self.batches.iter().flatten().map(|batch| batch.encoded.checksum());
        of_batches.fold(self.description.checksum(), |sum, next| sum.rotate_left(1) ^ next)
    }
}

/// The job that the same user has submitted under the same key, if there is one.
pub(crate) fn find_repeated(db: &Connection, job: &NewJob) -> Result<Option<JobRecord>> {
    let Some(key) = &job.key else { return Ok(None) };
    let sql = "SELECT * FROM jobs WHERE user = ? AND key = ?";
    let mut found: Vec<(JobRecord, i64)> =
        rows(db, sql, [&job.submitter.user, key], |row| Ok((read_record(row)?, row.get("key_checksum")?)))?;
    match found.pop() {
        Some((earlier, checksum)) if checksum != job.checksum() => {
            refuse!(
                "the key `{key}` is that of job {}, which is not the same as this one in its command, options or inputs, or in their times",
                earlier.id
            )
        }
        found => Ok(found.map(|(earlier, _)| earlier)),
    }
}

/// Records a job with the `blobs` of its inputs. Gives the blobs that now have a lasting hold.
pub(crate) fn insert(db: &Connection, job: &NewJob, blobs: &BTreeSet<BlobRef>) -> Result<Vec<BlobRef>> {
    let NewJob {
        id,
        name,
        submitter,
        command,
        tasks,
        skipped,
        is_open,
        awaits_jobs,
        key,
        description,
        batches,
    } = job;
    execute(
        db,
        "INSERT INTO jobs (id, name, user, command, tasks, skipped, from_here, submitted_ms, has_batches, is_open, \
         awaits_jobs, key, key_checksum) VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?)",
        params![
            id.to_string(),
            name,
            submitter.user,
            command,
            signed(*tasks),
            signed(skipped.len()),
            submitter.is_from_here,
            now_ms(),
            batches.is_some(),
            is_open,
            awaits_jobs,
            key,
            key.as_ref().map(|_| job.checksum())
        ],
    )?;
    LeftOut::Skipped.insert(db, *id, skipped)?;
    batches::insert_description(db, *id, description)?;
    let mut first = 1;
    for batch in batches.iter().flatten() {
        batches::insert(db, *id, first, batch)?;
        first += batch.tasks;
    }
    holds::insert_new_inputs(db, *id, blobs)
}

/// Adds a batch to an open job, unless the job has one with that key. A job that has no command to show
/// yet gets `command`.
/// Gives the batch's place, and whether it is new.
pub(crate) fn add_batch(
    db: &Connection,
    id: JobId,
    batch: &NewBatch,
    command: &str,
) -> Result<(BatchPlace, bool)> {
    if let Some(key) = &batch.key
        && let Some((place, checksum)) = batches::find_by_key(db, id, key)?
    {
        if checksum != batch.encoded.checksum() {
            refuse!(
                "the key `{key}` is that of job {id}'s batch at task {}, which is not the same as this one in its command, options or inputs, or in their times",
                place.first
            );
        }
        return Ok((place, false));
    }
    let sql = "UPDATE jobs SET tasks = tasks + ?, command = iif(tasks = 0, ?, command) WHERE id = ? AND is_open RETURNING tasks";
    let mut totals: Vec<u64> =
        rows(db, sql, params![signed(batch.tasks), command, id.to_string()], |row| number(row, "tasks"))?;
    let Some(total) = totals.pop() else { refuse!("job {id} is closed, and takes no more tasks") };
    if total > MAX_TASKS {
        refuse!("job {id} would have more than {MAX_TASKS} tasks, which is the limit for one job");
    }
    let first_task = total - batch.tasks + 1;
    batches::insert(db, id, first_task, batch)?;
    Ok((BatchPlace { first: first_task, tasks: batch.tasks }, true))
}

/// Records that a job has ended, or that it goes on, according to its counts.
pub(super) fn update_end(db: &Connection, id: JobId) -> Result<()> {
    let sql = "UPDATE jobs SET ended_ms = iif(ended_ms IS NULL, ?, NULL) WHERE id = ? AND (ended_ms IS NULL) = \
               (canceled OR NOT is_open AND skipped + succeeded + failed + canceled_tasks + given_up = tasks)";
    execute(db, sql, params![now_ms(), id.to_string()])?;
    Ok(())
}

fn read_record(row: &Row) -> Result<JobRecord> {
    Ok(JobRecord {
        id: parsed(row, "id")?,
        seq: number(row, "seq")?,
        name: row.get("name")?,
        submitter: Submitter { user: row.get("user")?, is_from_here: row.get("from_here")? },
        command: row.get("command")?,
        tasks: number(row, "tasks")?,
        skipped: number(row, "skipped")?,
        succeeded: number(row, "succeeded")?,
        failed: number(row, "failed")?,
        canceled_tasks: number(row, "canceled_tasks")?,
        given_up: number(row, "given_up")?,
        is_canceled: row.get("canceled")?,
        has_batches: row.get("has_batches")?,
        is_open: row.get("is_open")?,
        is_held: row.get("is_held")?,
        awaits_jobs: row.get("awaits_jobs")?,
        priority: row.get("priority")?,
        max_running: row.get::<_, Option<i64>>("max_running")?.map(i64::unsigned_abs),
        retractions: number(row, "retractions")?,
        submitted_ms: row.get("submitted_ms")?,
        ended_ms: row.get("ended_ms")?,
    })
}

pub(crate) fn list(db: &Connection, selection: &Selection) -> Result<Vec<JobRecord>> {
    let (beyond, direction, start) =
        if selection.newest_first { ("<", "DESC", u64::MAX) } else { (">", "ASC", 0) };
    let is_at_stage = selection.stage.map_or("TRUE", Stage::condition);
    let sql = format!(
        "SELECT * FROM jobs WHERE user = ifnull(?1, user) AND seq {beyond} ?2 AND ({is_at_stage}) \
         AND (?4 IS NULL OR instr(lower(id || ' ' || ifnull(name, '') || ' ' || user || ' ' || command), lower(?4))) \
         ORDER BY seq {direction} LIMIT ?3"
    );
    let after = signed(selection.after.unwrap_or(start));
    rows(db, &sql, params![selection.user, after, selection.limit as i64, selection.search], read_record)
}

/// Finds a job by its id, its name or `last`, and the latest match wins. A `user` leaves out everyone
/// else's jobs.
pub(crate) fn resolve(db: &Connection, job: &str, user: Option<&str>) -> Result<JobId> {
    find_by_name(db, job, user)?.ok_or_else(|| no_such_job(job))
}

pub(super) fn find_by_name(db: &Connection, job: &str, user: Option<&str>) -> Result<Option<JobId>> {
    let sql = "SELECT id, 1 AS is_id, seq FROM jobs WHERE id = lower(?1) AND user = ifnull(?2, user) \
    UNION ALL SELECT id, 0, seq FROM jobs WHERE name = ?1 AND user = ifnull(?2, user) \
    UNION ALL SELECT * FROM (SELECT id, 0, seq FROM jobs WHERE ?1 = 'last' AND user = ifnull(?2, user) ORDER BY seq DESC LIMIT 1) \
    ORDER BY is_id DESC, seq DESC LIMIT 1";
    let mut found: Vec<JobId> = rows(db, sql, params![job, user], |row| parsed(row, "id"))?;
    Ok(found.pop())
}

pub(crate) fn no_such_job(job: &str) -> anyhow::Error {
    unknown(format!("there is no job `{job}`; `troc jobs` lists them"))
}

pub(crate) fn find(db: &Connection, id: JobId) -> Result<JobRecord> {
    find_if_kept(db, id)?.ok_or_else(|| no_such_job(&id.to_string()))
}

pub(crate) fn find_if_kept(db: &Connection, id: JobId) -> Result<Option<JobRecord>> {
    let mut found: Vec<JobRecord> =
        rows(db, "SELECT * FROM jobs WHERE id = ?", [id.to_string()], read_record)?;
    Ok(found.pop())
}

pub(crate) fn unfinished(db: &Connection) -> Result<Vec<JobRecord>> {
    rows(db, "SELECT * FROM jobs WHERE ended_ms IS NULL ORDER BY seq", [], read_record)
}

pub(crate) fn ended_longer_ago_than(db: &Connection, age: Duration) -> Result<Vec<JobId>> {
    let latest = now_ms() - age.as_millis() as i64;
    rows(db, "SELECT id FROM jobs WHERE ended_ms < ?", [latest], |row| parsed(row, "id"))
}

/// The pipelines and open jobs that ended more than `age` ago.
pub(crate) fn with_batches_ended_longer_ago_than(db: &Connection, age: Duration) -> Result<Vec<JobId>> {
    let latest = now_ms() - age.as_millis() as i64;
    rows(db, "SELECT id FROM jobs WHERE ended_ms < ? AND has_batches", [latest], |row| parsed(row, "id"))
}

/// Forgets a job, and gives the blobs that the caller must release.
pub(crate) fn remove(db: &Connection, id: JobId) -> Result<Vec<BlobRef>> {
    let key = id.to_string();
    execute(db, "DELETE FROM jobs WHERE id = ?", [&key])?;
    for table in TABLES_OF_JOBS {
        execute(db, &format!("DELETE FROM {table} WHERE job = ?"), [&key])?;
    }
    rows(db, "DELETE FROM holds WHERE job = ? RETURNING digest, size", [&key], blob)
}
