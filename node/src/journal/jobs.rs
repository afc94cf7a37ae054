//! Jobs in the journal.

use std::time::{Duration, SystemTime};

use anyhow::Result;
use rusqlite::{Connection, Row, params};
use troc_model::{BlobRef, Digest, Job, JobId, JobSpec, Plan, RangeSet, TaskNumber};

use super::{blob, execute, json, now_ms, number, parsed, rows, signed};
use crate::api::{Age, Counts, JobStatus, JobsQuery, Limit, State};
use crate::failure::unknown;

const SHOWN_COMMAND_CHARS: usize = 200;

pub(crate) fn insert(
    db: &Connection,
    id: JobId,
    job: &Job,
    (user, is_from_here): (&str, bool),
    blobs: &[BlobRef],
) -> Result<()> {
    let (plan, key) = (job.plan(), id.to_string());
    let (spec, tasks, skipped) = (plan.to_spec(), plan.tasks() as i64, plan.skipped().len() as i64);
    let mut command: String = plan.typed_command(1).chars().take(SHOWN_COMMAND_CHARS).collect();
    if spec.tasks.len() > 1 {
        command += &format!(" (and {} more)", spec.tasks.len() - 1);
    }
    execute(
        db,
        "INSERT INTO jobs (id, name, user, command, tasks, skipped, from_here, submitted_ms) \
         VALUES (?, ?, ?, ?, ?, ?, ?, ?)",
        params![key, spec.name, user, command, tasks, skipped, is_from_here, now_ms()],
    )?;
    for &[first, last] in &spec.skip {
        execute(db, "INSERT INTO skipped VALUES (?, ?, ?)", params![key, first as i64, last as i64])?;
    }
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
    let mut tasks = Counts { succeeded, failed, skipped: number(row, "skipped")?, ..Counts::default() };
    let left = total - tasks.done();
    let state = match (row.get("canceled")?, left, failed) {
        (true, ..) => State::Canceled,
        (_, 0, 0) => State::Succeeded,
        (_, 0, _) => State::Failed,
        _ if succeeded + failed > 0 => State::Running,
        _ => State::Queued,
    };
    *(if state == State::Canceled { &mut tasks.canceled } else { &mut tasks.queued }) = left;
    let date = |ms: i64| {
        humantime::format_rfc3339_seconds(SystemTime::UNIX_EPOCH + Duration::from_millis(ms as u64))
            .to_string()
    };
    Ok(JobStatus {
        id: parsed(row, "id")?,
        seq: number(row, "seq")?,
        name: row.get("name")?,
        user: row.get("user")?,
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

/// `user`, here and below, leaves out everyone else's jobs.
pub(crate) fn list(db: &Connection, user: Option<&str>, query: JobsQuery) -> Result<Vec<JobStatus>> {
    let (beyond, order) = if query.order == Age::Newest { ("<", "DESC") } else { (">", "ASC") };
    let sql = format!(
        "SELECT * FROM jobs WHERE user = ifnull(?, user) AND seq {beyond} ? ORDER BY seq {order} LIMIT ?"
    );
    let after = query.after.unwrap_or(if query.order == Age::Newest { u64::MAX } else { 0 });
    rows(db, &sql, params![user, signed(after), Limit::or(query.limit, 1000) as i64], status)
}

/// Finds a job by its id, as the latest of that name, or as `last`.
pub(crate) fn resolve(db: &Connection, job: &str, user: Option<&str>) -> Result<JobId> {
    let sql = "SELECT id FROM jobs WHERE (?1 = 'last' OR id = lower(?1) OR name = ?1) AND user = ifnull(?2, user) \
               ORDER BY id = lower(?1) DESC, seq DESC LIMIT 1";
    let mut found: Vec<_> = rows(db, sql, params![job, user], |row| parsed(row, "id"))?;
    found.pop().ok_or_else(|| no_such(job))
}

pub(crate) fn no_such(job: &str) -> anyhow::Error {
    unknown(format!("there is no job `{job}`; `troc jobs` lists them"))
}

pub(crate) fn find(db: &Connection, id: JobId) -> Result<JobStatus> {
    let key = id.to_string();
    let mut found: Vec<_> = rows(db, "SELECT * FROM jobs WHERE id = ?", [&key], status)?;
    found.pop().ok_or_else(|| no_such(&key))
}

/// The last task of the skipped range that a task is in.
pub(crate) fn skipped_until(db: &Connection, id: JobId, task: TaskNumber) -> Result<Option<TaskNumber>> {
    let sql = "SELECT last FROM skipped WHERE job = ? AND first <= ? ORDER BY first DESC LIMIT 1";
    let mut found: Vec<_> = rows(db, sql, params![id.to_string(), signed(task)], |row| number(row, "last"))?;
    Ok(found.pop().filter(|&last| task <= last))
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

/// How long ago it was submitted.
pub(crate) fn age(db: &Connection, id: JobId) -> Result<Duration> {
    let sql = "SELECT submitted_ms FROM jobs WHERE id = ?";
    let submitted: i64 = db.query_row(sql, [id.to_string()], |row| row.get(0))?;
    Ok(Duration::from_millis((now_ms() - submitted).max(0) as u64))
}

pub(crate) fn open(db: &Connection) -> Result<Vec<JobStatus>> {
    rows(db, "SELECT * FROM jobs WHERE ended_ms IS NULL ORDER BY seq", [], status)
}

pub(crate) fn ended_before(db: &Connection, age: Duration) -> Result<Vec<JobId>> {
    let latest = now_ms() - age.as_millis() as i64;
    rows(db, "SELECT id FROM jobs WHERE ended_ms < ?", [latest], |row| parsed(row, "id"))
}

pub(crate) fn tasks_without_result(db: &Connection, id: JobId, tasks: u64) -> Result<RangeSet> {
    let sql = "SELECT task FROM results WHERE job = ?";
    let mut done: RangeSet = rows(db, sql, [id.to_string()], |row| number(row, "task"))?;
    let skip = |row: &Row| {
        done.insert_range(number(row, "first")?..number(row, "last")? + 1);
        Ok(())
    };
    rows::<_, ()>(db, "SELECT first, last FROM skipped WHERE job = ?", [id.to_string()], skip)?;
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
    let before = find(db, id)?;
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
    execute(db, "DELETE FROM checkpoints WHERE job = ?", [&key])?;
    execute(db, "DELETE FROM skipped WHERE job = ?", [&key])?;
    execute(db, "DELETE FROM results WHERE job = ?", [&key])?;
    rows(db, "DELETE FROM holds WHERE job = ? RETURNING digest, size", [&key], blob)
}
