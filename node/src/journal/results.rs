//! The results of tasks.

use anyhow::{Result, ensure};
use rusqlite::{Connection, Row, params};
use troc_model::internal::{Report, Usage};
use troc_model::{BlobRef, JobId, NodeId, RangeSet, TaskNumber};

use super::damage::checksum;
use super::holds::{self, Purpose};
use super::jobs::{self, JobRecord};
use super::stored::{StoredFailure, StoredReport};
use super::task_sets;
use super::{execute, json, now_ms, number, optional, parsed, rows, signed};

/// The run that gave a task its result.
pub(crate) struct AcceptedRun {
    pub(crate) task: TaskNumber,
    pub(crate) attempt: u32,
    pub(crate) node_name: String,
    pub(crate) node_id: NodeId,
    /// The nodes that `--verify` outvoted, each as "NODE of the site SITE".
    pub(crate) dissenters: Vec<String>,
    pub(crate) report: Report,
}

pub(crate) struct ResultRecord {
    /// Counts up with each result that is recorded.
    pub(crate) seq: u64,
    /// When the result was recorded, in milliseconds since 1970.
    pub(crate) ended_ms: u64,
    pub(crate) run: AcceptedRun,
    /// The job in which the task ran, if this result is a reused one.
    pub(crate) reused_from: Option<JobId>,
}

/// When and where a task ran, without its logs and outputs.
pub(crate) struct TimingRecord {
    pub(crate) seq: u64,
    pub(crate) task: TaskNumber,
    pub(crate) node_name: String,
    pub(crate) node_id: NodeId,
    pub(crate) succeeded: bool,
    pub(crate) elapsed_ms: u64,
    pub(crate) ended_ms: u64,
    pub(crate) usage: Option<Usage>,
}

/// Which of a job's results to read.
#[derive(Clone, Copy)]
pub(crate) struct Selection {
    pub(crate) order: SortKey,
    /// The sort key of the last result of the page before, or 0.
    pub(crate) after: u64,
    pub(crate) limit: usize,
    pub(crate) only_failed: bool,
    /// In task order, end the page before a task that may still get a result.
    pub(crate) stop_at_gap: bool,
}

#[derive(Clone, Copy, PartialEq)]
pub(crate) enum SortKey {
    Seq,
    Task,
}

pub(crate) struct Page {
    /// The job as it stood when the results were read.
    pub(crate) job: JobRecord,
    pub(crate) results: Vec<ResultRecord>,
}

/// Records a result, unless the task has one, is canceled, or is of a job that has ended.
/// Gives whether it was recorded.
pub(crate) fn insert(db: &Connection, job: JobId, run: AcceptedRun, blobs: &[BlobRef]) -> Result<bool> {
    let AcceptedRun { task, attempt, node_name, node_id, dissenters, report } = run;
    let key = job.to_string();
    let succeeded = report.outcome.is_success();
    let now = now_ms();
    let failure = StoredFailure::of(&report).map(|failure| serde_json::to_string(&failure)).transpose()?;
    let report = serde_json::to_string(&StoredReport::from(report))?;
    let checksum = checksum([&task.to_le_bytes(), report.as_bytes()]);
    let dissenters = serde_json::to_string(&dissenters)?;
    let node_id = node_id.to_string();
    let inserted = execute(
        db,
        "INSERT OR IGNORE INTO results \
         (job, task, succeeded, attempt, node, node_id, ended_ms, report, dissenters, failure, checksum) \
         SELECT id, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, ?10, ?11 FROM jobs WHERE id = ?1 AND ended_ms IS NULL \
         AND (canceled_tasks = 0 OR NOT EXISTS (SELECT 1 FROM canceled WHERE job = ?1 AND ?2 BETWEEN first AND last))",
        params![
            key,
            signed(task),
            succeeded,
            attempt,
            node_name,
            node_id,
            now,
            report,
            dissenters,
            failure,
            checksum
        ],
    )?;
    if inserted == 0 {
        return Ok(false);
    }
    let sql = "UPDATE jobs SET succeeded = succeeded + ?2, failed = failed + 1 - ?2, \
               ended_ms = iif(NOT is_open AND succeeded + failed + skipped + canceled_tasks + 1 = tasks, ?3, NULL) WHERE id = ?1";
    execute(db, sql, params![key, succeeded, now])?;
    holds::insert(db, job, Purpose::Result(task), blobs)?;
    Ok(true)
}

/// Forgets the results of some tasks, and gives the blobs that the caller must release. The caller must also
/// [update](jobs::update_end) the job's end.
pub(super) fn remove(db: &Connection, job: JobId, tasks: &RangeSet) -> Result<Vec<BlobRef>> {
    let mut released = Vec::new();
    for range in tasks.ranges() {
        let sql = "DELETE FROM results WHERE job = ? AND task >= ? AND task < ? RETURNING succeeded";
        let removed: Vec<bool> =
            rows(db, sql, params![job.to_string(), signed(range.start), signed(range.end)], |row| {
                Ok(row.get(0)?)
            })?;
        let succeeded = removed.iter().filter(|&&succeeded| succeeded).count() as i64;
        let sql = "UPDATE jobs SET succeeded = succeeded - ?, failed = failed - ? WHERE id = ?";
        execute(db, sql, params![succeeded, removed.len() as i64 - succeeded, job.to_string()])?;
        released.append(&mut holds::remove_range(db, job, Purpose::Result, &range)?);
    }
    Ok(released)
}

fn is_intact(row: &Row) -> Result<bool> {
    let Some(expected) = row.get::<_, Option<i64>>("checksum")? else { return Ok(true) };
    Ok(expected == checksum([&number(row, "task")?.to_le_bytes(), row.get_ref("report")?.as_bytes()?]))
}

/// The tasks of a job whose results have changed on disk.
pub(crate) fn damaged(db: &Connection, job: JobId) -> Result<Vec<TaskNumber>> {
    let mut statement = db.prepare_cached("SELECT task, report, checksum FROM results WHERE job = ?")?;
    let mut found = statement.query([job.to_string()])?;
    let mut tasks = Vec::new();
    while let Some(row) = found.next()? {
        if !is_intact(row)? {
            tasks.push(number(row, "task")?);
        }
    }
    Ok(tasks)
}

pub(super) fn read_record(row: &Row) -> Result<ResultRecord> {
    ensure!(
        is_intact(row)?,
        "the result of task {} was damaged in the journal of the job's node; `troc retry {}` runs that task again",
        number(row, "task")?,
        row.get_ref("job")?.as_str()?
    );
    let report: StoredReport = json(row, "report")?;
    let failure = row.get_ref("failure")?.as_str_or_null()?.map(serde_json::from_str).transpose()?;
    let run = AcceptedRun {
        task: number(row, "task")?,
        attempt: row.get("attempt")?,
        node_name: row.get("node")?,
        node_id: parsed(row, "node_id")?,
        dissenters: json(row, "dissenters")?,
        report: report.into_report(failure),
    };
    Ok(ResultRecord {
        seq: number(row, "seq")?,
        ended_ms: number(row, "ended_ms")?,
        run,
        reused_from: optional(row, "reused_from", parsed)?,
    })
}

pub(crate) fn find(db: &Connection, job: JobId, task: TaskNumber) -> Result<Option<ResultRecord>> {
    let sql = "SELECT * FROM results WHERE job = ? AND task = ?";
    let mut found: Vec<ResultRecord> = rows(db, sql, params![job.to_string(), signed(task)], read_record)?;
    Ok(found.pop())
}

pub(crate) fn page(db: &Connection, id: JobId, selection: Selection) -> Result<Page> {
    let Selection { order, after, limit, only_failed, stop_at_gap } = selection;
    let job = jobs::find(db, id)?;
    let column = match order {
        SortKey::Seq => "seq",
        SortKey::Task => "task",
    };
    let filter = if only_failed { "AND NOT succeeded" } else { "" };
    let sql =
        format!("SELECT * FROM results WHERE job = ? AND {column} > ? {filter} ORDER BY {column} LIMIT ?");
    let stop_at_gap = stop_at_gap && order == SortKey::Task && !only_failed && !job.has_ended();
    let mut statement = db.prepare_cached(&sql)?;
    let mut found = statement.query(params![id.to_string(), signed(after), limit as i64])?;
    let mut results: Vec<ResultRecord> = Vec::new();
    while let Some(row) = found.next()? {
        let task = number(row, "task")?;
        let expected = results.last().map_or(after, |last| last.run.task) + 1;
        if stop_at_gap && task != expected && task_sets::next_to_run(db, id, expected)? != task {
            break;
        }
        results.push(read_record(row)?);
    }
    Ok(Page { job, results })
}

/// A node that was outvoted, with how often and on which task first.
pub(crate) struct Dissent {
    pub(crate) node: String,
    pub(crate) tasks: u64,
    pub(crate) first_task: TaskNumber,
}

/// The nodes that were outvoted in a job, the most often first.
pub(crate) fn dissents(db: &Connection, job: JobId) -> Result<Vec<Dissent>> {
    let sql = "SELECT value AS dissenter, count(*) AS tasks, min(task) AS first_task \
               FROM results, json_each(dissenters) \
               WHERE job = ? AND dissenters != '[]' GROUP BY value ORDER BY tasks DESC, value";
    rows(db, sql, [job.to_string()], |row| {
        Ok(Dissent {
            node: row.get("dissenter")?,
            tasks: number(row, "tasks")?,
            first_task: number(row, "first_task")?,
        })
    })
}

/// Lists in order the tasks after `after` that have succeeded or, if `succeeded` is false, those that have failed.
pub(crate) fn tasks_with_outcome(
    db: &Connection,
    job: JobId,
    succeeded: bool,
    after: TaskNumber,
    limit: usize,
) -> Result<Vec<TaskNumber>> {
    let filter = if succeeded { "succeeded" } else { "NOT succeeded" };
    let sql =
        format!("SELECT task FROM results WHERE job = ? AND task > ? AND {filter} ORDER BY task LIMIT ?");
    rows(db, &sql, params![job.to_string(), signed(after), limit as i64], |row| number(row, "task"))
}

/// Reads the timings that follow the `seq` in `after`, oldest first. Without one, reads the latest
/// timings, newest first.
pub(crate) fn timings(
    db: &Connection,
    job: JobId,
    after: Option<u64>,
    limit: usize,
) -> Result<Vec<TimingRecord>> {
    let direction = if after.is_some() { "ASC" } else { "DESC" };
    let sql = format!(
        "SELECT seq, task, node, node_id, succeeded, ended_ms, report ->> 'elapsed_ms' AS elapsed_ms, \
         report -> 'usage' AS usage \
         FROM results WHERE job = ? AND seq > ? ORDER BY seq {direction} LIMIT ?"
    );
    rows(db, &sql, params![job.to_string(), signed(after.unwrap_or(0)), limit as i64], |row| {
        Ok(TimingRecord {
            seq: number(row, "seq")?,
            task: number(row, "task")?,
            node_name: row.get("node")?,
            node_id: parsed(row, "node_id")?,
            succeeded: row.get("succeeded")?,
            // The supplier reports this time, so it may be too large for an integer of SQLite's.
            elapsed_ms: row.get::<_, f64>("elapsed_ms")? as u64,
            ended_ms: number(row, "ended_ms")?,
            usage: optional(row, "usage", json)?.flatten(),
        })
    })
}
