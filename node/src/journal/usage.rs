//! The sums of what the runs of each step have used. They are floating-point numbers, as suppliers may claim any
//! amounts.

use std::collections::BTreeMap;

use anyhow::Result;
use rusqlite::{Connection, params};

use troc_model::internal::{Limits, Usage};
use troc_model::{JobId, TaskNumber};

use super::{execute, number, rows, signed};

/// The highest or the sum of each figure, over the runs of one step. A limit is 0 if no run had one.
#[derive(Clone, Copy)]
pub(crate) struct UsageRecord {
    pub(crate) runs: u64,
    pub(crate) peak_memory_bytes: u64,
    pub(crate) sum_of_peaks: u64,
    pub(crate) cpu_ms: u64,
    pub(crate) elapsed_ms: u64,
    pub(crate) staging_ms: u64,
    pub(crate) slot_ms: u64,
    pub(crate) longest_ms: u64,
    pub(crate) asked_cpus: u32,
    pub(crate) asked_memory_bytes: u64,
    pub(crate) asked_time_ms: u64,
}

/// Adds a run to the step that starts with the task `first`.
pub(crate) fn add(
    db: &Connection,
    job: JobId,
    first: TaskNumber,
    usage: Usage,
    elapsed_ms: u64,
    limits: Limits,
) -> Result<()> {
    let needs = limits.needs();
    let asked_time_ms = limits.time.map_or(0.0, |time| time.first.0.as_millis() as f64);
    let Usage { peak_memory_bytes, cpu_ms, staging_ms } = usage;
    let [peak, cpu_ms, elapsed_ms, staging_ms, asked_memory] =
        [peak_memory_bytes, cpu_ms, elapsed_ms, staging_ms, needs.memory].map(|amount| amount as f64);
    execute(
        db,
        "INSERT INTO usage VALUES (?1, ?2, 1, ?3, ?3, ?4, ?5, ?6, ?5 * ?7, ?5, ?7, ?8, ?9) ON CONFLICT DO UPDATE SET \
         runs = runs + 1, peak_memory = max(peak_memory, ?3), sum_of_peaks = sum_of_peaks + ?3, cpu_ms = cpu_ms + ?4, \
         elapsed_ms = elapsed_ms + ?5, staging_ms = staging_ms + ?6, slot_ms = slot_ms + ?5 * ?7, \
         longest_ms = max(longest_ms, ?5), asked_cpus = max(asked_cpus, ?7), asked_memory = max(asked_memory, ?8), \
         asked_time_ms = max(asked_time_ms, ?9)",
        params![
            job.to_string(),
            signed(first),
            peak,
            cpu_ms,
            elapsed_ms,
            staging_ms,
            needs.cpus,
            asked_memory,
            asked_time_ms
        ],
    )?;
    Ok(())
}

/// The sums of a job's steps, by their first tasks.
pub(crate) fn of_job(db: &Connection, job: JobId) -> Result<BTreeMap<TaskNumber, UsageRecord>> {
    rows(db, "SELECT * FROM usage WHERE job = ?", [job.to_string()], |row| {
        let amount = |column: &str| row.get::<_, f64>(column).map(|amount| amount as u64);

        let summary = UsageRecord {
            runs: number(row, "runs")?,
            peak_memory_bytes: amount("peak_memory")?,
            sum_of_peaks: amount("sum_of_peaks")?,
            cpu_ms: amount("cpu_ms")?,
            elapsed_ms: amount("elapsed_ms")?,
            staging_ms: amount("staging_ms")?,
            slot_ms: amount("slot_ms")?,
            longest_ms: amount("longest_ms")?,
            asked_cpus: row.get("asked_cpus")?,
            asked_memory_bytes: amount("asked_memory")?,
            asked_time_ms: amount("asked_time_ms")?,
        };
        Ok((number(row, "first")?, summary))
    })
}
