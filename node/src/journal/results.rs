//! Tasks' results in the journal.

use anyhow::Result;
use rusqlite::{Connection, Row, params};
use troc_model::{BlobRef, JobId, TaskNumber};

use super::{execute, jobs, json, now_ms, number, parsed, rows, signed};
use crate::api::{EndedTask, Limit, Order, ResultsPage, ResultsQuery, State, TaskResult};

const PAGE: u32 = 256;

/// Records a result, whose `seq` and time are ignored, unless the task has one or the job wants none. It says
/// whether it did.
pub(crate) fn insert(db: &Connection, id: JobId, result: &TaskResult, blobs: &[BlobRef]) -> Result<bool> {
    let TaskResult { task, attempt, node, node_id, dissenters, report, .. } = result;
    let (key, succeeded, now) = (id.to_string(), report.outcome.is_success(), now_ms());
    let sql = "INSERT OR IGNORE INTO results SELECT NULL, id, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9, NULL \
               FROM jobs WHERE id = ?1 AND ended_ms IS NULL";
    let (report, dissenters) = (serde_json::to_string(report)?, serde_json::to_string(dissenters)?);
    if execute(
        db,
        sql,
        params![key, *task as i64, succeeded, attempt, node, node_id.to_string(), now, report, dissenters],
    )? == 0
    {
        return Ok(false);
    }
    let sql = "UPDATE jobs SET succeeded = succeeded + ?2, failed = failed + 1 - ?2, \
               ended_ms = iif(succeeded + failed + skipped + 1 = tasks, ?3, NULL) WHERE id = ?1";
    execute(db, sql, params![key, succeeded, now])?;
    jobs::hold(db, id, *task, blobs)?;
    Ok(true)
}

fn result(row: &Row) -> Result<TaskResult> {
    Ok(TaskResult {
        seq: number(row, "seq")?,
        task: number(row, "task")?,
        attempt: row.get("attempt")?,
        node: row.get("node")?,
        node_id: parsed(row, "node_id")?,
        dissenters: json(row, "dissenters")?,
        ended_ms: number(row, "ended_ms")?,
        report: json(row, "report")?,
    })
}

pub(crate) fn find(db: &Connection, id: JobId, task: TaskNumber) -> Result<Option<TaskResult>> {
    let sql = "SELECT * FROM results WHERE job = ? AND task = ?";
    Ok(rows::<_, Vec<_>>(db, sql, params![id.to_string(), signed(task)], result)?.pop())
}

pub(crate) fn page(db: &Connection, id: JobId, query: ResultsQuery) -> Result<ResultsPage> {
    let (job, limit) = (jobs::find(db, id)?, Limit::or(query.limit, PAGE).min(PAGE as usize));
    let column = if query.order == Order::Task { "task" } else { "seq" };
    let only = if query.failed { "AND NOT succeeded" } else { "" };
    let sql =
        format!("SELECT * FROM results WHERE job = ? AND {column} > ? {only} ORDER BY {column} LIMIT ?");
    let stops_at_gap = query.order == Order::Task && query.wait && !query.failed && !job.state.has_ended();
    let (mut statement, mut results) = (db.prepare_cached(&sql)?, Vec::<TaskResult>::new());
    let mut found = statement.query(params![id.to_string(), signed(query.after), limit as i64])?;
    while let Some(row) = found.next()? {
        let (task, next) = (number(row, "task")?, results.last().map_or(query.after, |last| last.task) + 1);
        if stops_at_gap && task != next && jobs::skipped_until(db, id, next)? != Some(task - 1) {
            break;
        }
        results.push(result(row)?);
    }
    Ok(ResultsPage { job, more: results.len() == limit, results })
}

/// Gives one more than `limit` if there is.
pub(crate) fn ended(db: &Connection, id: JobId, after: Option<u64>, limit: usize) -> Result<Vec<EndedTask>> {
    let sql = format!(
        "SELECT seq, task, node, node_id, succeeded, ended_ms, report ->> 'elapsed_ms' AS elapsed_ms \
         FROM results WHERE job = ? AND seq > ? ORDER BY seq {} LIMIT ?",
        if after.is_some() { "ASC" } else { "DESC" }
    );
    rows(db, &sql, params![id.to_string(), signed(after.unwrap_or(0)), limit as i64 + 1], |row| {
        let ended_ms = number(row, "ended_ms")?;
        Ok(EndedTask {
            seq: number(row, "seq")?,
            task: number(row, "task")?,
            node: row.get("node")?,
            node_id: parsed(row, "node_id")?,
            state: if row.get("succeeded")? { State::Succeeded } else { State::Failed },
            // The time is a supplier's word, and may be any number.
            started_ms: ended_ms.saturating_sub(row.get::<_, f64>("elapsed_ms")? as u64),
            ended_ms,
        })
    })
}
