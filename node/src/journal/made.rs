//! What the tasks of a pipeline have made for each other, and the results that are taken back when that changes.

use anyhow::{Result, ensure};
use rusqlite::{Connection, params};
use troc_model::internal::{Holding, MadeFile};
use troc_model::{BlobRef, Digest, JobId, TaskNumber, codec};
use troc_scheduler::internal::Retraction;

use super::damage::checksum;
use super::holds::{self, Purpose};
use super::{execute, jobs, json, number, optional, parsed, results, rows, signed};

/// What one task has made.
pub(crate) struct Made {
    pub(crate) files: Vec<MadeFile>,
    /// There is none if the task has no temporaries, or did not run because its result is reused.
    pub(crate) holding: Option<Holding>,
}

impl Made {
    fn identity(&self) -> String {
        let identities = self.files.iter().map(|file| (&file.path, file.identity));
        Digest::of(&codec::encode(&Vec::from_iter(identities))).to_string()
    }
}

/// Whether an earlier result of a task had made other bytes.
pub(crate) fn differs(db: &Connection, job: JobId, task: TaskNumber, made: &Made) -> Result<bool> {
    let sql = "SELECT 1 FROM made WHERE job = ? AND task = ? AND identity != ?";
    Ok(db.prepare_cached(sql)?.exists(params![job.to_string(), signed(task), made.identity()])?)
}

pub(crate) fn replace(db: &Connection, job: JobId, task: TaskNumber, made: &Made) -> Result<()> {
    let files = serde_json::to_string(&made.files)?;
    let (holder, key) =
        made.holding.map(|holding| (holding.node.to_string(), holding.key.to_string())).unzip();
    let row = params![
        job.to_string(),
        signed(task),
        made.identity(),
        holder,
        key,
        checksum([files.as_bytes()]),
        files
    ];
    execute(db, "INSERT OR REPLACE INTO made VALUES (?, ?, ?, ?, ?, ?, ?)", row)?;
    Ok(())
}

/// What a task last made. It is empty if the task has never succeeded.
pub(crate) fn of_task(db: &Connection, job: JobId, task: TaskNumber) -> Result<Made> {
    let mut found: Vec<Made> = rows(
        db,
        "SELECT * FROM made WHERE job = ? AND task = ?",
        params![job.to_string(), signed(task)],
        |row| {
            ensure!(
                row.get::<_, i64>("checksum")? == checksum([row.get_ref("files")?.as_bytes()?]),
                "the record of task {task}'s outputs was damaged in the journal; submit the job again"
            );
            Ok(Made {
                files: json(row, "files")?,
                holding: optional(row, "key", |row, _| read_holding(row))?,
            })
        },
    )?;
    Ok(found.pop().unwrap_or(Made { files: Vec::new(), holding: None }))
}

fn read_holding(row: &rusqlite::Row) -> Result<Holding> {
    Ok(Holding { node: parsed(row, "holder")?, key: parsed(row, "key")? })
}

/// Where each task has left its temporaries.
pub(crate) fn holdings(db: &Connection, job: JobId) -> Result<Vec<(TaskNumber, Holding)>> {
    let sql = "SELECT task, holder, key FROM made WHERE job = ? AND key IS NOT NULL";
    rows(db, sql, [job.to_string()], |row| Ok((number(row, "task")?, read_holding(row)?)))
}

/// Carries out the retraction with this number, from 1, unless that has been done. Gives the blobs that the caller
/// must release.
pub(crate) fn retract(
    db: &Connection,
    job: JobId,
    ordinal: u64,
    retraction: &Retraction,
) -> Result<Vec<BlobRef>> {
    let key = job.to_string();
    if execute(
        db,
        "UPDATE jobs SET retractions = ?1 WHERE id = ?2 AND retractions < ?1",
        params![signed(ordinal), key],
    )? == 0
    {
        return Ok(Vec::new());
    }
    let mut released = results::remove(db, job, &retraction.tasks)?;
    for range in retraction.outdated.ranges() {
        for table in ["made", "checkpoints", "attempts"] {
            let sql = format!("DELETE FROM {table} WHERE job = ? AND task >= ? AND task < ?");
            execute(db, &sql, params![key, signed(range.start), signed(range.end)])?;
        }
        released.append(&mut holds::remove_range(db, job, Purpose::Checkpoint, &range)?);
    }
    jobs::update_end(db, job)?;
    Ok(released)
}
