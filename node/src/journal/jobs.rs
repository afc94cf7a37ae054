//! The jobs that this node owns.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Result, ensure};
use rusqlite::{Connection, Row, params};
use troc_model::internal::Description;
use troc_model::{BlobRef, Input, Job, JobId, RangeSet, TaskNumber, Text};

use super::damage::checksum;
use super::holds::{self, Purpose};
use super::{blob, execute, json, now_ms, number, parsed, rows, signed};
use crate::failure::unknown;

const SHOWN_COMMAND_CHARS: usize = 200;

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
    pub(crate) is_canceled: bool,
    /// In milliseconds since 1970, like `ended_ms`.
    pub(crate) submitted_ms: i64,
    pub(crate) ended_ms: Option<i64>,
}

impl JobRecord {
    /// How many tasks have no result and are not skipped.
    pub(crate) fn tasks_left(&self) -> u64 {
        self.tasks - self.skipped - self.succeeded - self.failed
    }

    pub(crate) fn has_ended(&self) -> bool {
        self.is_canceled || self.tasks_left() == 0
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
}

/// What a retry has changed.
pub(crate) struct Reopened {
    /// The tasks that the scheduler must be given again.
    pub(crate) tasks: RangeSet,
    /// The blobs of the forgotten results, which the caller must release.
    pub(crate) released: Vec<BlobRef>,
    pub(crate) job: JobRecord,
}

pub(crate) fn insert(db: &Connection, id: JobId, job: &Job, by: &Submitter, blobs: &[BlobRef]) -> Result<()> {
    let key = id.to_string();
    let plan = job.plan();
    let description = Description::of(plan);
    let spec = &description.spec;
    let mut command: String = plan.typed_command(1).chars().take(SHOWN_COMMAND_CHARS).collect();
    if spec.tasks.len() > 1 {
        command += &format!(" (and {} more)", spec.tasks.len() - 1);
    }
    let tasks = signed(plan.tasks());
    let skipped = signed(plan.skipped().len());
    execute(
        db,
        "INSERT INTO jobs (id, name, user, command, tasks, skipped, from_here, submitted_ms) \
         VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        params![key, spec.name, by.user, command, tasks, skipped, by.is_from_here, now_ms()],
    )?;
    for &[first, last] in &spec.skip {
        execute(db, "INSERT INTO skipped VALUES (?, ?, ?)", params![key, signed(first), signed(last)])?;
    }
    let spec = serde_json::to_string(&description)?;
    let inputs = serde_json::to_string(&Vec::from_iter(job.inputs()))?;
    let checksum = checksum([spec.as_bytes(), inputs.as_bytes()]);
    execute(db, "INSERT INTO descriptions VALUES (?, ?, ?, ?)", params![key, spec, inputs, checksum])?;
    holds::insert(db, id, Purpose::Inputs, blobs)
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
        is_canceled: row.get("canceled")?,
        submitted_ms: row.get("submitted_ms")?,
        ended_ms: row.get("ended_ms")?,
    })
}

pub(crate) fn list(db: &Connection, selection: &Selection) -> Result<Vec<JobRecord>> {
    let (sql, start) = if selection.newest_first {
        ("SELECT * FROM jobs WHERE user = ifnull(?, user) AND seq < ? ORDER BY seq DESC LIMIT ?", u64::MAX)
    } else {
        ("SELECT * FROM jobs WHERE user = ifnull(?, user) AND seq > ? ORDER BY seq ASC LIMIT ?", 0)
    };
    let after = signed(selection.after.unwrap_or(start));
    rows(db, sql, params![selection.user, after, selection.limit as i64], read_record)
}

/// Finds a job by its id, its name or `last`, and the latest match wins. A `user` leaves out everyone
/// else's jobs.
pub(crate) fn resolve(db: &Connection, job: &str, user: Option<&str>) -> Result<JobId> {
    let sql = "SELECT id FROM jobs WHERE (?1 = 'last' OR id = lower(?1) OR name = ?1) AND user = ifnull(?2, user) \
               ORDER BY id = lower(?1) DESC, seq DESC LIMIT 1";
    let mut found: Vec<JobId> = rows(db, sql, params![job, user], |row| parsed(row, "id"))?;
    found.pop().ok_or_else(|| no_such_job(job))
}

pub(crate) fn no_such_job(job: &str) -> anyhow::Error {
    unknown(format!("there is no job `{job}`; `troc jobs` lists them"))
}

pub(crate) fn find(db: &Connection, id: JobId) -> Result<JobRecord> {
    let key = id.to_string();
    let mut found: Vec<JobRecord> = rows(db, "SELECT * FROM jobs WHERE id = ?", [&key], read_record)?;
    found.pop().ok_or_else(|| no_such_job(&key))
}

/// If a task is skipped, gives the last task of the skipped range that it is in.
pub(crate) fn skipped_until(db: &Connection, id: JobId, task: TaskNumber) -> Result<Option<TaskNumber>> {
    let sql = "SELECT last FROM skipped WHERE job = ? AND first <= ? ORDER BY first DESC LIMIT 1";
    let mut found: Vec<_> = rows(db, sql, params![id.to_string(), signed(task)], |row| number(row, "last"))?;
    Ok(found.pop().filter(|&last| task <= last))
}

pub(crate) fn description(db: &Connection, id: JobId) -> Result<Description> {
    db.query_row_and_then("SELECT * FROM descriptions WHERE job = ?", [id.to_string()], |row| {
        check_description(row)?;
        json(row, "spec")
    })
}

fn check_description(row: &Row) -> Result<()> {
    let found = checksum([row.get_ref("spec")?.as_bytes()?, row.get_ref("inputs")?.as_bytes()?]);
    ensure!(
        row.get::<_, Option<i64>>("checksum")?.is_none_or(|expected| expected == found),
        "its description was damaged in the journal; restore the journal from a backup, or submit the job again"
    );
    Ok(())
}

/// Reads a job's description and inputs.
pub(crate) fn load(db: &Connection, id: JobId) -> Result<Job> {
    let plan = description(db, id)?.into_plan()?;
    let sql = "SELECT inputs FROM descriptions WHERE job = ?";
    let inputs: Vec<(Text, Input)> =
        db.query_row_and_then(sql, [id.to_string()], |row| json(row, "inputs"))?;
    Ok(Job::new(plan, inputs.into_iter().collect())?)
}

pub(crate) fn unfinished(db: &Connection) -> Result<Vec<JobRecord>> {
    rows(db, "SELECT * FROM jobs WHERE ended_ms IS NULL ORDER BY seq", [], read_record)
}

pub(crate) fn ended_longer_ago_than(db: &Connection, age: Duration) -> Result<Vec<JobId>> {
    let latest = now_ms() - age.as_millis() as i64;
    rows(db, "SELECT id FROM jobs WHERE ended_ms < ?", [latest], |row| parsed(row, "id"))
}

/// Which of the tasks from 1 to `tasks` have no result and are not skipped.
pub(crate) fn tasks_left(db: &Connection, id: JobId, tasks: u64) -> Result<RangeSet> {
    let key = id.to_string();
    let mut done: RangeSet =
        rows(db, "SELECT task FROM results WHERE job = ?", [&key], |row| number(row, "task"))?;
    let skipped: Vec<_> = rows(db, "SELECT first, last FROM skipped WHERE job = ?", [&key], |row| {
        Ok(number(row, "first")?..number(row, "last")? + 1)
    })?;
    for range in skipped {
        done.insert_range(range);
    }
    Ok(done.gaps(1..tasks + 1))
}

/// Records a job as canceled, unless it has ended.
pub(crate) fn cancel(db: &Connection, id: JobId) -> Result<()> {
    let sql = "UPDATE jobs SET canceled = 1, ended_ms = ? WHERE id = ? AND ended_ms IS NULL";
    execute(db, sql, params![now_ms(), id.to_string()])?;
    Ok(())
}

/// Forgets a job's failures, its cancellation, and the results of the `damaged` tasks.
pub(crate) fn reopen(db: &Connection, id: JobId, damaged: BTreeSet<TaskNumber>) -> Result<Reopened> {
    let key = id.to_string();
    let before = find(db, id)?;
    let sql = "SELECT task FROM results WHERE job = ? AND NOT succeeded";
    let mut forgotten: BTreeSet<TaskNumber> = rows(db, sql, [&key], |row| number(row, "task"))?;
    forgotten.extend(damaged);
    let mut tasks = RangeSet::default();
    let mut released = Vec::new();
    for task in forgotten {
        if execute(db, "DELETE FROM results WHERE job = ? AND task = ?", params![key, signed(task)])? > 0 {
            execute(db, "DELETE FROM attempts WHERE job = ? AND task = ?", params![key, signed(task)])?;
            released.append(&mut holds::remove(db, id, Purpose::Result(task))?);
            tasks.insert(task);
        }
    }
    if before.is_canceled {
        execute(db, "DELETE FROM attempts WHERE job = ?", [&key])?;
        tasks = tasks_left(db, id, before.tasks)?;
    }
    if !tasks.is_empty() {
        let sql = "UPDATE jobs SET succeeded = (SELECT count(*) FROM results WHERE job = ?1), failed = 0, \
                   canceled = 0, ended_ms = NULL WHERE id = ?1";
        execute(db, sql, [&key])?;
    }
    Ok(Reopened { tasks, released, job: find(db, id)? })
}

/// Forgets a job, and gives the blobs that the caller must release.
pub(crate) fn remove(db: &Connection, id: JobId) -> Result<Vec<BlobRef>> {
    let key = id.to_string();
    execute(db, "DELETE FROM jobs WHERE id = ?", [&key])?;
    execute(db, "DELETE FROM descriptions WHERE job = ?", [&key])?;
    execute(db, "DELETE FROM checkpoints WHERE job = ?", [&key])?;
    execute(db, "DELETE FROM attempts WHERE job = ?", [&key])?;
    execute(db, "DELETE FROM skipped WHERE job = ?", [&key])?;
    execute(db, "DELETE FROM results WHERE job = ?", [&key])?;
    rows(db, "DELETE FROM holds WHERE job = ? RETURNING digest, size", [&key], blob)
}
