//! Noticing that the journal's file is lost or damaged, and saying what to do about it.

use std::path::Path;

use anyhow::{Result, anyhow};
use rusqlite::{Connection, ErrorCode, OpenFlags};
use troc_model::Hasher;

/// What helps if the journal is lost or damaged. A node starts with a new journal only beside a new cache.
pub(crate) const REMEDY: &str = "nothing else has been deleted. Stop the node if it runs, and restore that file \
    from a backup, removing any `journal.sqlite-wal` that is not the backup's. To go on without this node's jobs \
    instead, move the files `state/journal.sqlite*` and the folder `cache/blobs` out of its home folder";

/// SQLite's description of the first fault that a check has found.
#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct FailedCheck(String);

/// Reads every page of the journal. The tables that keep blobs from being deleted are also compared with their
/// indices, which reveals a changed digest.
pub(super) fn check(db: &Connection) -> Result<()> {
    let sql = "SELECT name FROM sqlite_schema WHERE name IN ('holds', 'published')";
    let tables: Vec<String> = super::rows(db, sql, [], |row| Ok(row.get(0)?))?;
    let comparisons = tables.iter().map(|table| format!("PRAGMA integrity_check({table})"));
    for pragma in ["PRAGMA quick_check(1)".into()].into_iter().chain(comparisons) {
        let finding: String = db.query_row(&pragma, [], |row| row.get(0))?;
        if finding != "ok" {
            return Err(FailedCheck(finding.lines().last().unwrap_or_default().into()).into());
        }
    }
    Ok(())
}

/// Checks a journal without changing it. Its node may be running.
pub(crate) fn inspect(path: &Path) -> Result<()> {
    let db = Connection::open_with_flags(path, OpenFlags::SQLITE_OPEN_READ_ONLY)?;
    check(&db).map_err(|error| match cause_of_damage(&error) {
        Some(cause) => anyhow!("{} is damaged ({cause})", path.display()),
        None => error.context(format!("cannot read {}", path.display())),
    })
}

/// Turns an error that shows damage into one that names the file and a remedy. Any other stays as it is.
pub(super) fn explain(error: anyhow::Error, path: &Path) -> anyhow::Error {
    match cause_of_damage(&error) {
        Some(cause) => anyhow!("the journal {} is damaged ({cause}); {REMEDY}", path.display()),
        None => error,
    }
}

pub(super) fn cause_of_damage(error: &anyhow::Error) -> Option<String> {
    if let Some(failed) = error.downcast_ref::<FailedCheck>() {
        return Some(failed.to_string());
    }
    let cause = error.downcast_ref::<rusqlite::Error>()?;
    matches!(cause.sqlite_error_code()?, ErrorCode::DatabaseCorrupt | ErrorCode::NotADatabase)
        .then(|| cause.to_string())
}

/// The value of a column `checksum`: the start of the SHA-256 of the columns that it protects.
pub(super) fn checksum<const N: usize>(columns: [&[u8]; N]) -> i64 {
    let mut hasher = Hasher::default();
    for column in columns {
        hasher.update(column);
    }
    let digest = hasher.finish();
    i64::from_le_bytes(std::array::from_fn(|index| digest.0[index]))
}
