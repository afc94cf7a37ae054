//! The jobs that this node has handed to others of its site. They give `last` and names their meaning.

use anyhow::Result;
use rusqlite::{Connection, params};
use troc_model::{JobId, NodeId};

use super::{execute, parsed, rows};
use crate::api::JobStatus;

/// An older job is still found, by asking the site.
const KEPT: i64 = 1000;

pub(crate) fn insert(db: &Connection, job: &JobStatus, owner: NodeId) -> Result<()> {
    let sql = "INSERT INTO handed (id, name, user, owner, after_job) \
               SELECT ?, ?, ?, ?, ifnull(max(seq), 0) FROM jobs";
    execute(db, sql, params![job.id.to_string(), job.name, job.user, owner.to_string()])?;
    execute(db, "DELETE FROM handed WHERE seq <= last_insert_rowid() - ?", [KEPT]).map(drop)
}

/// Finds a job that was submitted here by its id, as the latest of that name, or as `last`. It gives
/// the owner too, unless that is this node.
pub(crate) fn find(
    db: &Connection,
    job: &str,
    user: Option<&str>,
) -> Result<Option<(JobId, Option<NodeId>)>> {
    let sql = "SELECT id, owner FROM (SELECT id, name, user, '' AS owner, seq AS place, 0 AS turn FROM jobs \
               UNION ALL SELECT id, name, user, owner, after_job, seq FROM handed) \
               WHERE (?1 = 'last' OR id = lower(?1) OR name = ?1) AND user = ifnull(?2, user) \
               ORDER BY id = lower(?1) DESC, place DESC, turn DESC LIMIT 1";
    let mut found: Vec<_> =
        rows(db, sql, params![job, user], |row| Ok((parsed(row, "id")?, parsed(row, "owner").ok())))?;
    Ok(found.pop())
}

pub(crate) fn remove(db: &Connection, id: JobId) -> Result<()> {
    execute(db, "DELETE FROM handed WHERE id = ?", [id.to_string()]).map(drop)
}
