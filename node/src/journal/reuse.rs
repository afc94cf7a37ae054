//! The stored successes that a later job may take as its own.

use anyhow::Result;
use rusqlite::{Connection, params};
use troc_model::{Digest, JobId, JobSpec, TaskNumber};

use super::results::{self, ResultRecord};
use super::{execute, parsed, rows, signed};

/// The scope of a result that only the owner's own site has had a hand in. Every job takes such a result.
const OWN_SITE: &str = "site";
/// How many stored successes of one task are tried, as some may have damaged files.
const MAX_CANDIDATES: usize = 4;

/// How far a result can be trusted, or how far a job must be able to trust one.
#[derive(Clone)]
pub(crate) struct Assurance {
    /// How many sites have agreed on the result.
    sites: u32,
    /// Where those sites may have been.
    scope: String,
}

impl Assurance {
    /// What a job asks of its results.
    pub(crate) fn asked_by(spec: &JobSpec) -> Self {
        let scope = match spec.grid {
            _ if spec.site_only => OWN_SITE.into(),
            Some(grid) => grid.to_string(),
            None => "private grids".into(),
        };
        Self { sites: spec.verify.unwrap_or(1), scope }
    }

    /// What holds of a result of that job.
    pub(crate) fn of_result(spec: &JobSpec, is_from_own_site: bool) -> Self {
        let asked = Self::asked_by(spec);
        if is_from_own_site && asked.sites == 1 { Self { scope: OWN_SITE.into(), ..asked } } else { asked }
    }
}

/// Lets later jobs find a task's success under this key.
pub(crate) fn offer(
    db: &Connection,
    job: JobId,
    task: TaskNumber,
    key: Digest,
    assurance: &Assurance,
) -> Result<()> {
    let sql = "UPDATE results SET reuse_key = ?, reuse_sites = ?, reuse_scope = ? WHERE job = ? AND task = ? AND succeeded";
    execute(
        db,
        sql,
        params![key.to_string(), assurance.sites, assurance.scope, job.to_string(), signed(task)],
    )?;
    Ok(())
}

/// Marks a task's result as a copy of the result `original` of the job `origin`. Later jobs find the copy as they
/// would the original, which may be forgotten sooner.
pub(crate) fn mark_copy(
    db: &Connection,
    job: JobId,
    task: TaskNumber,
    origin: JobId,
    original: u64,
) -> Result<()> {
    let sql = "UPDATE results SET reused_from = ?, (reuse_key, reuse_sites, reuse_scope) = \
               (SELECT reuse_key, reuse_sites, reuse_scope FROM results WHERE seq = ?) WHERE job = ? AND task = ?";
    execute(db, sql, params![origin.to_string(), signed(original), job.to_string(), signed(task)])?;
    Ok(())
}

/// The successes of other jobs that will do for a task, each with its job. Those of tasks with the same number come
/// first, so that tasks which are alike keep their different results. Later ones come before earlier ones.
pub(crate) fn candidates(
    db: &Connection,
    job: JobId,
    task: TaskNumber,
    key: Digest,
    asked: &Assurance,
) -> Result<Vec<(JobId, ResultRecord)>> {
    let mut found: Vec<(JobId, Result<ResultRecord>)> = Vec::new();
    for filter in ["task = ?6 ORDER BY seq DESC", "?6 > 0"] {
        let sql = format!(
            "SELECT * FROM results WHERE reuse_key = ?1 AND job != ?2 AND reuse_sites >= ?3 AND reuse_scope IN (?4, ?5) \
             AND {filter} LIMIT {MAX_CANDIDATES}"
        );
        let values =
            params![key.to_string(), job.to_string(), asked.sites, asked.scope, OWN_SITE, signed(task)];
        found = rows(db, &sql, values, |row| Ok((parsed(row, "job")?, results::read_record(row))))?;
        if !found.is_empty() {
            break;
        }
    }
    Ok(found.into_iter().filter_map(|(job, record)| Some((job, record.ok()?))).collect())
}
