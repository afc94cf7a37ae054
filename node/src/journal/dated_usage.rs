//! What runs and transfers have used, summed by the hour. These records outlive their jobs.

use std::ops::{AddAssign, Range};

use anyhow::Result;
use rusqlite::{Connection, Row, params};
use troc_model::{JobId, NodeId, SiteId};

use super::{execute, now_ms, number, parsed, rows, signed};

pub(crate) const MS_PER_HOUR: i64 = 3_600_000;

/// What a group of runs has in common: whose they were, and where they ran.
#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct RunGroup {
    /// This and `user` are `None` for a guest's runs.
    pub(crate) job: Option<JobId>,
    pub(crate) user: Option<String>,
    pub(crate) job_name: Option<String>,
    /// This is `None` for the runs of this node's jobs.
    pub(crate) guest_site: Option<SiteId>,
    pub(crate) node: NodeId,
    pub(crate) node_name: String,
    /// The node's site, if that is known.
    pub(crate) ran_at: Option<SiteId>,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct RunTotal {
    pub(crate) runs: u64,
    pub(crate) slot_ms: f64,
    pub(crate) cpu_ms: f64,
    pub(crate) gpu_ms: f64,
}

impl AddAssign for RunTotal {
    fn add_assign(&mut self, more: Self) {
        self.runs += more.runs;
        self.slot_ms += more.slot_ms;
        self.cpu_ms += more.cpu_ms;
        self.gpu_ms += more.gpu_ms;
    }
}

/// The sums for the blobs of one range of sizes that came by one protocol, or from the cache.
pub(crate) struct TransferTotal {
    pub(crate) is_result: bool,
    pub(crate) least_bytes: u64,
    /// It is empty for blobs that were in the cache.
    pub(crate) protocol: String,
    pub(crate) blobs: u64,
    pub(crate) bytes: u64,
    pub(crate) seconds: f64,
}

fn text_or_empty(value: Option<impl ToString>) -> String {
    value.map(|value| value.to_string()).unwrap_or_default()
}

fn parsed_unless_empty<T>(row: &Row, column: &str) -> Result<Option<T>>
where
    T: std::str::FromStr<Err: std::error::Error + Send + Sync + 'static>,
{
    let is_empty = row.get_ref(column)?.as_str()?.is_empty();
    (!is_empty).then(|| parsed(row, column)).transpose()
}

/// Adds runs that have just ended.
pub(crate) fn add_runs(db: &Connection, group: &RunGroup, total: RunTotal) -> Result<()> {
    execute(
        db,
        "INSERT INTO dated_usage VALUES (?, ?, ?, ?, ?, ?, ?, ?, ?9, ?10, ?11, ?12) ON CONFLICT DO UPDATE SET \
         ran_at_id = excluded.ran_at_id, runs = runs + ?9, slot_ms = slot_ms + ?10, cpu_ms = cpu_ms + ?11, gpu_ms = gpu_ms + ?12",
        params![
            now_ms() / MS_PER_HOUR,
            text_or_empty(group.job),
            text_or_empty(group.guest_site),
            group.node.to_string(),
            text_or_empty(group.ran_at),
            text_or_empty(group.user.as_ref()),
            group.job_name,
            group.node_name,
            signed(total.runs),
            total.slot_ms,
            total.cpu_ms,
            total.gpu_ms
        ],
    )?;
    Ok(())
}

/// Sums the runs that ended in `hours`, which count from 1970. If `user` is given, only that user's runs count.
pub(crate) fn runs(
    db: &Connection,
    hours: &Range<i64>,
    user: Option<&str>,
) -> Result<Vec<(RunGroup, RunTotal)>> {
    // With `max`, SQLite takes the names from the latest row.
    let sql = "SELECT max(hour), job_id, site_id, node_id, ran_at_id, user, job_name, node, sum(runs) AS runs, \
               total(slot_ms) AS slot_ms, total(cpu_ms) AS cpu_ms, total(gpu_ms) AS gpu_ms FROM dated_usage \
               WHERE hour >= ? AND hour < ? AND user = ifnull(?, user) GROUP BY job_id, site_id, node_id, ran_at_id";
    rows(db, sql, params![hours.start, hours.end, user], |row| {
        let group = RunGroup {
            job: parsed_unless_empty(row, "job_id")?,
            user: parsed_unless_empty(row, "user")?,
            job_name: row.get("job_name")?,
            guest_site: parsed_unless_empty(row, "site_id")?,
            node: parsed(row, "node_id")?,
            node_name: row.get("node")?,
            ran_at: parsed_unless_empty(row, "ran_at_id")?,
        };
        let total = RunTotal {
            runs: number(row, "runs")?,
            slot_ms: row.get("slot_ms")?,
            cpu_ms: row.get("cpu_ms")?,
            gpu_ms: row.get("gpu_ms")?,
        };
        Ok((group, total))
    })
}

/// Adds blobs that the node has just fetched or found in its cache.
pub(crate) fn add_transfers(db: &Connection, total: &TransferTotal) -> Result<()> {
    let TransferTotal { is_result, least_bytes, protocol, blobs, bytes, seconds } = total;
    execute(
        db,
        "INSERT INTO dated_transfers VALUES (?, ?, ?, ?, ?5, ?6, ?7) ON CONFLICT DO UPDATE SET \
         blobs = blobs + ?5, bytes = bytes + ?6, seconds = seconds + ?7",
        params![
            now_ms() / MS_PER_HOUR,
            is_result,
            signed(*least_bytes),
            protocol,
            signed(*blobs),
            signed(*bytes),
            seconds
        ],
    )?;
    Ok(())
}

pub(crate) fn transfers(db: &Connection, hours: &Range<i64>) -> Result<Vec<TransferTotal>> {
    let sql = "SELECT is_result, least_bytes, protocol, sum(blobs) AS blobs, sum(bytes) AS bytes, total(seconds) AS seconds \
               FROM dated_transfers WHERE hour >= ? AND hour < ? GROUP BY is_result, least_bytes, protocol";
    rows(db, sql, [hours.start, hours.end], |row| {
        Ok(TransferTotal {
            is_result: row.get("is_result")?,
            least_bytes: number(row, "least_bytes")?,
            protocol: row.get("protocol")?,
            blobs: number(row, "blobs")?,
            bytes: number(row, "bytes")?,
            seconds: row.get("seconds")?,
        })
    })
}

/// Forgets the records from before a date.
pub(crate) fn forget_before(db: &Connection, date_ms: i64) -> Result<()> {
    for table in ["dated_usage", "dated_transfers"] {
        execute(db, &format!("DELETE FROM {table} WHERE hour < ?"), [date_ms / MS_PER_HOUR])?;
    }
    Ok(())
}
