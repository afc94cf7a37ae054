//! The jobs that this node has handed to other nodes of its site. They are recorded so that `last` and
//! their names still find them here.

use anyhow::Result;
use rusqlite::{Connection, params};
use troc_model::{JobId, NodeId};

use super::{execute, jobs, parsed, rows};

/// How many handed jobs are recorded. An older job is still found, by asking the site's other nodes.
const MAX_RECORDED: i64 = 1000;

pub(crate) struct HandedJob {
    pub(crate) id: JobId,
    pub(crate) name: Option<String>,
    pub(crate) user: String,
    pub(crate) owner: NodeId,
}

/// A job, and where it is.
#[derive(Clone, Copy)]
pub(crate) struct JobLocation {
    pub(crate) id: JobId,
    /// The job's owner, unless that is this node.
    pub(crate) other_owner: Option<NodeId>,
}

pub(crate) fn insert(db: &Connection, job: &HandedJob) -> Result<()> {
    let sql = "INSERT INTO handed (id, name, user, owner, after_job) \
               SELECT ?, ?, ?, ?, ifnull(max(seq), 0) FROM jobs";
    execute(db, sql, params![job.id.to_string(), job.name, job.user, job.owner.to_string()])?;
    execute(db, "DELETE FROM handed WHERE seq <= last_insert_rowid() - ?", [MAX_RECORDED])?;
    Ok(())
}

/// Finds a job that was submitted on this node, whether this node owns it or handed it on. `job` is an
/// id, a name, or `last`, and the latest match wins. A `user` leaves out everyone else's jobs.
pub(crate) fn locate(db: &Connection, job: &str, user: Option<&str>) -> Result<Option<JobLocation>> {
    let sql = "SELECT id, owner FROM (\
               SELECT id, '' AS owner, seq AS place, 0 AS turn FROM jobs WHERE id = ?3 \
               UNION ALL SELECT id, owner, after_job, seq FROM handed \
               WHERE (?1 = 'last' OR id = lower(?1) OR name = ?1) AND user = ifnull(?2, user)) \
               ORDER BY id = lower(?1) DESC, place DESC, turn DESC LIMIT 1";
    let own = jobs::find_by_name(db, job, user)?.map(|id| id.to_string());
    let mut found: Vec<JobLocation> = rows(db, sql, params![job, user, own], |row| {
        Ok(JobLocation { id: parsed(row, "id")?, other_owner: parsed(row, "owner").ok() })
    })?;
    Ok(found.pop())
}

pub(crate) fn remove(db: &Connection, id: JobId) -> Result<()> {
    execute(db, "DELETE FROM handed WHERE id = ?", [id.to_string()])?;
    Ok(())
}
