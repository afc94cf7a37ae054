//! Tasks' results in the journal.

use anyhow::Result;
use rusqlite::{Connection, params};
use troc_model::{BlobRef, JobId};

use super::{execute, jobs, json, now_ms, number, parsed};
use crate::api::{Order, ResultsPage, ResultsQuery, TaskResult};

const PAGE: usize = 256;

/// Records a result, whose `seq` is ignored, unless the task has one or the job wants none. It says
/// whether it did.
pub(crate) fn insert(db: &Connection, id: JobId, result: &TaskResult, blobs: &[BlobRef]) -> Result<bool> {
    let TaskResult { task, attempt, node, node_id, dissenters, report, .. } = result;
    let (key, succeeded, now) = (id.to_string(), report.outcome.is_success(), now_ms());
    let sql = "INSERT OR IGNORE INTO results SELECT NULL, id, ?2, ?3, ?4, ?5, ?6, ?7, ?8, ?9 \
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
               ended_ms = iif(succeeded + failed + 1 = tasks, ?3, NULL) WHERE id = ?1";
    execute(db, sql, params![key, succeeded, now])?;
    jobs::hold(db, id, *task, blobs)?;
    Ok(true)
}

pub(crate) fn page(db: &Connection, job: &str, query: ResultsQuery) -> Result<ResultsPage> {
    let job = jobs::find(db, job)?;
    let column = if query.order == Order::Task { "task" } else { "seq" };
    let only = if query.failed { "AND NOT succeeded" } else { "" };
    let sql =
        format!("SELECT * FROM results WHERE job = ? AND {column} > ? {only} ORDER BY {column} LIMIT {PAGE}");
    let stops_at_gap = query.order == Order::Task && query.wait && !query.failed && !job.state.has_ended();
    let (mut statement, mut results) = (db.prepare_cached(&sql)?, Vec::new());
    let mut found = statement.query(params![job.id.to_string(), query.after.min(i64::MAX as u64) as i64])?;
    while let Some(row) = found.next()? {
        let task = number(row, "task")?;
        if stops_at_gap && task != query.after + 1 + results.len() as u64 {
            break;
        }
        results.push(TaskResult {
            seq: number(row, "seq")?,
            task,
            attempt: row.get("attempt")?,
            node: row.get("node")?,
            node_id: parsed(row, "node_id")?,
            dissenters: json(row, "dissenters")?,
            report: json(row, "report")?,
        });
    }
    Ok(ResultsPage { job, more: results.len() == PAGE, results })
}
