//! The runs that gave their tasks no result, each with its cause.

use anyhow::Result;
use rusqlite::{Connection, params};

use troc_model::internal::{FailureKind, Outcome, Usage};
use troc_model::{JobId, TaskNumber};

use super::results::{self, AcceptedRun};
use super::{execute, now_ms, number, rows, signed};

const PAGE_SIZE: i64 = 1000;
/// Most causes are texts that a supplier has sent, so their length is limited.
const MAX_CAUSE_CHARS: usize = 1000;

pub(crate) struct EndedAttempt {
    pub(crate) task: TaskNumber,
    pub(crate) attempt: u32,
    pub(crate) node_name: String,
    pub(crate) outcome: Outcome,
    pub(crate) elapsed_ms: u64,
    pub(crate) usage: Option<Usage>,
    /// The stdout and stderr of a run that was canceled.
    pub(crate) logs: Option<[Vec<u8>; 2]>,
}

pub(crate) struct AttemptRecord {
    /// Counts up with each attempt that is recorded.
    pub(crate) seq: u64,
    pub(crate) task: TaskNumber,
    pub(crate) attempt: u32,
    pub(crate) node: String,
    pub(crate) cause: String,
    /// The name of the failure's kind, if the task failed for a reason of its own.
    pub(crate) kind: Option<String>,
    pub(crate) ended_ms: u64,
    pub(crate) elapsed_ms: u64,
    pub(crate) peak_memory_bytes: Option<u64>,
    pub(crate) has_logs: bool,
}

pub(crate) fn insert(db: &Connection, job: JobId, ended: &EndedAttempt) -> Result<()> {
    insert_at(db, job, ended, now_ms())
}

fn insert_at(db: &Connection, job: JobId, ended: &EndedAttempt, ended_ms: i64) -> Result<()> {
    let EndedAttempt { task, attempt, node_name, outcome, elapsed_ms, usage, logs } = ended;
    let cause: String = outcome.to_string().chars().take(MAX_CAUSE_CHARS).collect();
    let kind = outcome.failure_kind().map(FailureKind::name);
    let peak = usage.map(|usage| signed(usage.peak_memory_bytes));
    let (stdout, stderr) = logs.as_ref().map(|[stdout, stderr]| (stdout, stderr)).unzip();
    execute(
        db,
        "INSERT INTO past_attempts SELECT NULL, id, ?, ?, ?, ?, ?, ?, ?, ?, ?, ?, ? FROM jobs WHERE id = ?",
        params![
            signed(*task),
            attempt,
            node_name,
            cause,
            kind,
            ended_ms,
            signed(*elapsed_ms),
            peak,
            logs.is_some(),
            stdout,
            stderr,
            job.to_string()
        ],
    )?;
    Ok(())
}

/// Adds the run of a task's failed result, which is about to be forgotten.
pub(super) fn insert_failure(db: &Connection, job: JobId, task: TaskNumber) -> Result<()> {
    let Some(result) = results::find(db, job, task)? else { return Ok(()) };
    let AcceptedRun { attempt, node_name, report, .. } = result.run;
    let (outcome, elapsed_ms, usage) = (report.outcome, report.elapsed_ms, report.usage);
    let ended = EndedAttempt { task, attempt, node_name, outcome, elapsed_ms, usage, logs: None };
    insert_at(db, job, &ended, signed(result.ended_ms))
}

/// The attempts that follow the `seq` in `after`, at one `task` or at all.
pub(crate) fn page(
    db: &Connection,
    job: JobId,
    after: u64,
    task: Option<TaskNumber>,
) -> Result<Vec<AttemptRecord>> {
    let filter = if task.is_some() { "task = ?3" } else { "?3 IS NULL" };
    let sql = format!(
        "SELECT seq, task, attempt, node, cause, kind, ended_ms, elapsed_ms, peak_memory_bytes, has_logs \
         FROM past_attempts WHERE job = ?1 AND seq > ?2 AND {filter} ORDER BY seq LIMIT {PAGE_SIZE}"
    );
    rows(db, &sql, params![job.to_string(), signed(after), task.map(signed)], |row| {
        Ok(AttemptRecord {
            seq: number(row, "seq")?,
            task: number(row, "task")?,
            attempt: row.get("attempt")?,
            node: row.get("node")?,
            cause: row.get("cause")?,
            kind: row.get("kind")?,
            ended_ms: number(row, "ended_ms")?,
            elapsed_ms: number(row, "elapsed_ms")?,
            peak_memory_bytes: row.get::<_, Option<i64>>("peak_memory_bytes")?.map(i64::unsigned_abs),
            has_logs: row.get("has_logs")?,
        })
    })
}

/// What a task's latest canceled run had printed, with that run's attempt.
pub(crate) fn log(
    db: &Connection,
    job: JobId,
    task: TaskNumber,
    is_stdout: bool,
) -> Result<Option<(u32, Vec<u8>)>> {
    let log = if is_stdout { "stdout" } else { "stderr" };
    let sql = format!(
        "SELECT attempt, {log} FROM past_attempts WHERE job = ? AND task = ? AND has_logs ORDER BY seq DESC LIMIT 1"
    );
    let mut found: Vec<_> =
        rows(db, &sql, params![job.to_string(), signed(task)], |row| Ok((row.get(0)?, row.get(1)?)))?;
    Ok(found.pop())
}
