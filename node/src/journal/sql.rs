//! Helpers for running statements and for reading typed values from rows.

use std::str::FromStr;

use anyhow::Result;
use rusqlite::types::ValueRef;
use rusqlite::{Connection, Params, Row};
use troc_model::BlobRef;

/// Runs `statements`, and undoes their changes if they give an error.
pub(super) fn atomically<T>(db: &Connection, statements: impl FnOnce(&Connection) -> Result<T>) -> Result<T> {
    execute(db, "SAVEPOINT query", [])?;
    let result = statements(db);
    // The savepoint is gone if SQLite has already undone the whole transaction, as it does on a full disk.
    if result.is_err() && execute(db, "ROLLBACK TO query", []).is_err() {
        return result;
    }
    execute(db, "RELEASE query", [])?;
    result
}

/// Runs one statement, and gives the number of rows that it changed.
pub(super) fn execute(db: &Connection, sql: &str, params: impl Params) -> Result<usize> {
    Ok(db.prepare_cached(sql)?.execute(params)?)
}

/// Runs one statement, and collects what `read` makes of each row.
pub(super) fn rows<T, C: FromIterator<T>>(
    db: &Connection,
    sql: &str,
    params: impl Params,
    read: impl FnMut(&Row) -> Result<T>,
) -> Result<C> {
    db.prepare_cached(sql)?.query_and_then(params, read)?.collect()
}

pub(super) fn parsed<T>(row: &Row, column: &str) -> Result<T>
where
    T: FromStr<Err: std::error::Error + Send + Sync + 'static>,
{
    Ok(row.get_ref(column)?.as_str()?.parse()?)
}

pub(super) fn json<T: serde::de::DeserializeOwned>(row: &Row, column: &str) -> Result<T> {
    Ok(serde_json::from_str(row.get_ref(column)?.as_str()?)?)
}

pub(super) fn number(row: &Row, column: &str) -> Result<u64> {
    Ok(row.get::<_, i64>(column)?.try_into()?)
}

/// Reads the columns `digest` and `size`.
pub(super) fn blob(row: &Row) -> Result<BlobRef> {
    Ok(BlobRef { digest: parsed(row, "digest")?, size: number(row, "size")? })
}

/// Converts a number to SQLite's signed type. A number that is too large becomes the largest that fits.
pub(super) fn signed(number: u64) -> i64 {
    i64::try_from(number).unwrap_or(i64::MAX)
}

/// Reads a column with `read`, unless it is NULL.
pub(super) fn optional<T>(
    row: &Row,
    column: &str,
    read: impl FnOnce(&Row, &str) -> Result<T>,
) -> Result<Option<T>> {
    (row.get_ref(column)? != ValueRef::Null).then(|| read(row, column)).transpose()
}
