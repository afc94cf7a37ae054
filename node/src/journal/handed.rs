//! The jobs that this node has handed to others of its site. They give `last` and names their meaning.

use anyhow::Result;
use rusqlite::{Connection, params};
use troc_model::{JobId, NodeId};

use super::{execute, parsed, rows};
use crate::api::JobStatus;

/// An older job is still found, by asking the site.
const KEPT: i64 = 1000;

pub(crate) fn insert(db: &Connection, job: &JobStatus, owner: NodeId) -> Result<()> {
    let sql = "INSERT INTO handed (id, name, owner, after_job) SELECT ?, ?, ?, ifnull(max(seq), 0) FROM jobs";
    execute(db, sql, params![job.id.to_string(), job.name, owner.to_string()])?;
    execute(db, "DELETE FROM handed WHERE seq <= last_insert_rowid() - ?", [KEPT]).map(drop)
}

/// Finds a job that was submitted here by its id, as the latest of that name, or as `last`. It gives
/// the owner too, unless that is this node.
pub(crate) fn find(db: &Connection, job: &str) -> Result<Option<(JobId, Option<NodeId>)>> {
    let sql = "SELECT id, owner FROM (SELECT id, name, '' AS owner, seq AS place, 0 AS turn FROM jobs \
               UNION ALL SELECT id, name, owner, after_job, seq FROM handed) \
               WHERE ?1 = 'last' OR id = lower(?1) OR name = ?1 \
               ORDER BY id = lower(?1) DESC, place DESC, turn DESC LIMIT 1";
    let mut found: Vec<_> = rows(db, sql, [job], |row| Ok((parsed(row, "id")?, parsed(row, "owner").ok())))?;
    Ok(found.pop())
}

pub(crate) fn remove(db: &Connection, id: JobId) -> Result<()> {
    execute(db, "DELETE FROM handed WHERE id = ?", [id.to_string()]).map(drop)
}
