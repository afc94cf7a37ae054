//! Which of a job's tasks are skipped, are canceled, have failed, or still need a result.

use std::ops::Range;

use anyhow::Result;
use rusqlite::{Connection, params};
use troc_model::{JobId, RangeSet, TaskNumber};

use super::{execute, number, rows, signed};

/// The two tables of ranges of tasks that do not run.
#[derive(Clone, Copy)]
pub(crate) enum LeftOut {
    /// The job was submitted without these tasks.
    Skipped,
    Canceled,
}

impl LeftOut {
    fn table(self) -> &'static str {
        match self {
            Self::Skipped => "skipped",
            Self::Canceled => "canceled",
        }
    }

    pub(crate) fn all(self, db: &Connection, job: JobId) -> Result<RangeSet> {
        let sql = format!("SELECT first, last FROM {} WHERE job = ?", self.table());
        let ranges: Vec<_> =
            rows(db, &sql, [job.to_string()], |row| Ok(number(row, "first")?..number(row, "last")? + 1))?;
        Ok(RangeSet::of_ranges(ranges))
    }

    /// If a task is in the table, gives the last task of its range.
    pub(crate) fn until(self, db: &Connection, job: JobId, task: TaskNumber) -> Result<Option<TaskNumber>> {
        let sql = format!(
            "SELECT last FROM {} WHERE job = ? AND first <= ? ORDER BY first DESC LIMIT 1",
            self.table()
        );
        let mut found: Vec<_> =
            rows(db, &sql, params![job.to_string(), signed(task)], |row| number(row, "last"))?;
        Ok(found.pop().filter(|&last| task <= last))
    }

    /// Adds tasks, none of which may be in the table.
    pub(super) fn insert(self, db: &Connection, job: JobId, tasks: &RangeSet) -> Result<()> {
        let sql = format!("INSERT INTO {} VALUES (?, ?, ?)", self.table());
        for range in tasks.ranges() {
            execute(db, &sql, params![job.to_string(), signed(range.start), signed(range.end - 1)])?;
        }
        Ok(())
    }
}

/// The first task from `task` on that is neither skipped nor canceled.
pub(super) fn next_to_run(db: &Connection, job: JobId, mut task: TaskNumber) -> Result<TaskNumber> {
    while let Some(last) = LeftOut::Skipped.until(db, job, task)?.or(LeftOut::Canceled.until(db, job, task)?)
    {
        task = last + 1;
    }
    Ok(task)
}

pub(crate) fn failed(db: &Connection, job: JobId) -> Result<RangeSet> {
    rows(db, "SELECT task FROM results WHERE job = ? AND NOT succeeded", [job.to_string()], |row| {
        number(row, "task")
    })
}

/// Those of some tasks that have no result, and are neither skipped nor canceled.
pub(crate) fn unfinished(db: &Connection, job: JobId, among: &RangeSet) -> Result<RangeSet> {
    let mut left = among.clone();
    for Range { start, end } in among.ranges() {
        let sql = "SELECT task FROM results WHERE job = ? AND task >= ? AND task < ?";
        left.remove_all(&rows(db, sql, params![job.to_string(), signed(start), signed(end)], |row| {
            number(row, "task")
        })?);
    }
    left.remove_all(&LeftOut::Skipped.all(db, job)?);
    left.remove_all(&LeftOut::Canceled.all(db, job)?);
    Ok(left)
}

/// How many of a range of tasks have a result, and how many of those have failed.
pub(crate) fn count_results(db: &Connection, job: JobId, tasks: Range<TaskNumber>) -> Result<(u64, u64)> {
    let count = |filter: &str| -> Result<u64> {
        let sql = format!(
            "SELECT count(*) AS count FROM results WHERE job = ? AND task >= ? AND task < ? {filter}"
        );
        db.prepare_cached(&sql)?
            .query_row(params![job.to_string(), signed(tasks.start), signed(tasks.end)], |row| {
                Ok(number(row, "count"))
            })?
    };
    Ok((count("")?, count("AND NOT succeeded")?))
}
