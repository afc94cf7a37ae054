//! Jobs in the journal.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use rusqlite::{Connection, Row, params};
use troc_model::{BlobRef, Digest, Job, JobId, JobSpec, Plan, RangeSet, TaskNumber, Text};

use super::{blob, execute, json, now_ms, number, parsed, rows};
use crate::api::{Counts, JobStatus, State};
use crate::failure::refused;

const SHOWN_COMMAND_CHARS: usize = 200;

pub(crate) fn insert(
    db: &Connection,
    id: JobId,
    job: &Job,
    is_from_here: bool,
    blobs: &[BlobRef],
) -> Result<()> {
    let (spec, key) = (job.plan().to_spec(), id.to_string());
    let is_plain = |word: &Text| spec.shell || !word.is_empty() && !word.iter().any(u8::is_ascii_whitespace);
    let shown = |word: &Text| if is_plain(word) { word.to_string() } else { word.shell_word().to_string() };
    let command = spec.command.iter().map(shown).collect::<Vec<_>>().join(" ");
    let command: String = command.chars().take(SHOWN_COMMAND_CHARS).collect();
    execute(
        db,
        "INSERT INTO jobs (id, name, command, tasks, from_here, submitted_ms) VALUES (?, ?, ?, ?, ?, ?)",
        params![key, spec.name, command, job.plan().tasks() as i64, is_from_here, now_ms()],
    )?;
    let inputs = serde_json::to_string(&job.inputs().iter().collect::<Vec<_>>())?;
    execute(
        db,
        "INSERT INTO descriptions VALUES (?, ?, ?)",
        params![key, serde_json::to_string(&spec)?, inputs],
    )?;
    hold(db, id, 0, blobs)
}

pub(super) fn hold(db: &Connection, id: JobId, task: TaskNumber, blobs: &[BlobRef]) -> Result<()> {
    for blob in blobs {
        let row = params![id.to_string(), task as i64, blob.digest.to_string(), blob.size as i64];
        execute(db, "INSERT INTO holds VALUES (?, ?, ?, ?)", row)?;
    }
    Ok(())
}

/// Whether a blob is among a job's inputs or results.
pub(crate) fn has_blob(db: &Connection, id: JobId, digest: Digest) -> Result<bool> {
    let mut statement = db.prepare_cached("SELECT 1 FROM holds WHERE job = ? AND digest = ?")?;
    Ok(statement.exists([id.to_string(), digest.to_string()])?)
}

/// Counts every task without a result as queued.
fn status(row: &Row) -> Result<JobStatus> {
    let (total, succeeded, failed) =
        (number(row, "tasks")?, number(row, "succeeded")?, number(row, "failed")?);
    let (mut tasks, left) = (Counts { succeeded, failed, ..Counts::default() }, total - succeeded - failed);
    let state = match (row.get("canceled")?, left, failed) {
        (true, ..) => State::Canceled,
        (_, 0, 0) => State::Succeeded,
        (_, 0, _) => State::Failed,
        _ if left < total => State::Running,
        _ => State::Queued,
    };
    *(if state == State::Canceled { &mut tasks.canceled } else { &mut tasks.queued }) = left;
    let date = |ms: i64| {
        humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_millis(ms as u64))
            .to_string()
    };
    Ok(JobStatus {
        id: parsed(row, "id")?,
        name: row.get("name")?,
        command: row.get("command")?,
        state,
        total,
        tasks,
        lacks_nodes: false,
        left_out: Vec::new(),
        submitted: date(row.get("submitted_ms")?),
        ended: row.get::<_, Option<i64>>("ended_ms")?.map(date),
    })
}

pub(crate) fn list(db: &Connection) -> Result<Vec<JobStatus>> {
    rows(db, "SELECT * FROM jobs ORDER BY seq", [], status)
}

/// Finds a job by its id, as the latest of that name, or as `last`.
pub(crate) fn find(db: &Connection, job: &str) -> Result<JobStatus> {
    let mut found: Vec<_> = match job {
        "last" => rows(db, "SELECT * FROM jobs ORDER BY seq DESC LIMIT 1", [], status)?,
        _ => {
            let sql = "SELECT * FROM jobs WHERE id = lower(?1) OR name = ?1 \
                       ORDER BY id = lower(?1) DESC, seq DESC LIMIT 1";
            rows(db, sql, [job], status)?
        }
    };
    found.pop().ok_or_else(|| refused(format!("there is no job `{job}`; `troc jobs` lists them")))
}

pub(crate) fn spec(db: &Connection, id: JobId) -> Result<JobSpec> {
    db.query_row_and_then("SELECT spec FROM descriptions WHERE job = ?", [id.to_string()], |row| {
        json(row, "spec")
    })
}

pub(crate) fn load(db: &Connection, id: JobId) -> Result<Job> {
    let sql = "SELECT inputs FROM descriptions WHERE job = ?";
    let inputs: Vec<_> = db.query_row_and_then(sql, [id.to_string()], |row| json(row, "inputs"))?;
    Ok(Job::new(Plan::new(spec(db, id)?)?, inputs.into_iter().collect())?)
}

/// Whether this node's own user submitted it, rather than another node handing it over.
pub(crate) fn is_from_here(db: &Connection, id: JobId) -> Result<bool> {
    Ok(db.query_row("SELECT from_here FROM jobs WHERE id = ?", [id.to_string()], |row| row.get(0))?)
}

pub(crate) fn unfinished(db: &Connection) -> Result<Vec<JobId>> {
    rows(db, "SELECT id FROM jobs WHERE ended_ms IS NULL ORDER BY seq", [], |row| parsed(row, "id"))
}

pub(crate) fn ended_before(db: &Connection, age: Duration) -> Result<Vec<JobId>> {
    let latest = now_ms() - age.as_millis() as i64;
    rows(db, "SELECT id FROM jobs WHERE ended_ms < ?", [latest], |row| parsed(row, "id"))
}

pub(crate) fn tasks_without_result(db: &Connection, id: JobId, tasks: u64) -> Result<RangeSet> {
    let sql = "SELECT task FROM results WHERE job = ?";
    let done: RangeSet = rows(db, sql, [id.to_string()], |row| number(row, "task"))?;
    Ok(done.gaps(1..tasks + 1))
}

/// A job that has ended stays as it is.
pub(crate) fn cancel(db: &Connection, id: JobId) -> Result<()> {
    let sql = "UPDATE jobs SET canceled = 1, ended_ms = ? WHERE id = ? AND ended_ms IS NULL";
    execute(db, sql, params![now_ms(), id.to_string()]).map(drop)
}

/// Forgets a job's failures and its cancellation. It gives the tasks that must be handed to the
/// scheduler again, and the blobs to release.
pub(crate) fn reopen(db: &Connection, id: JobId) -> Result<(RangeSet, Vec<BlobRef>)> {
    let key = id.to_string();
    let before = find(db, &key)?;
    let sql = "DELETE FROM holds WHERE job = ?1 AND task IN \
               (SELECT task FROM results WHERE job = ?1 AND NOT succeeded) RETURNING digest, size";
    let blobs = rows(db, sql, [&key], blob)?;
    let sql = "DELETE FROM results WHERE job = ? AND NOT succeeded RETURNING task";
    let mut tasks: RangeSet = rows(db, sql, [&key], |row| number(row, "task"))?;
    if before.state == State::Canceled {
        tasks = tasks_without_result(db, id, before.total)?;
    }
    if !tasks.is_empty() {
        execute(db, "UPDATE jobs SET failed = 0, canceled = 0, ended_ms = NULL WHERE id = ?", [&key])?;
    }
    Ok((tasks, blobs))
}

/// Gives the blobs to release.
pub(crate) fn remove(db: &Connection, id: JobId) -> Result<Vec<BlobRef>> {
    let key = id.to_string();
    execute(db, "DELETE FROM jobs WHERE id = ?", [&key])?;
    execute(db, "DELETE FROM descriptions WHERE job = ?", [&key])?;
    execute(db, "DELETE FROM results WHERE job = ?", [&key])?;
    rows(db, "DELETE FROM holds WHERE job = ? RETURNING digest, size", [&key], blob)
}
