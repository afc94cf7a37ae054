//! What `data put` has stored.

use anyhow::Result;
use rusqlite::{Connection, params};
use troc_model::{BlobRef, Digest, Scope};

use super::{blob, execute, rows};

/// Gives the blobs that were not yet held for this root and scope.
pub(crate) fn insert(
    db: &Connection,
    root: Digest,
    scope: Scope,
    user: &str,
    blobs: Vec<BlobRef>,
) -> Result<Vec<BlobRef>> {
    let (root, scope, mut new) = (root.to_string(), serde_json::to_string(&scope)?, Vec::new());
    for blob in blobs {
        let row = params![root, scope, blob.digest.to_string(), blob.size as i64, user];
        if execute(db, "INSERT OR IGNORE INTO published VALUES (?, ?, ?, ?, ?)", row)? > 0 {
            new.push(blob);
        }
    }
    Ok(new)
}

/// Whether it was put here, and by nobody else first.
pub(crate) fn is_of(db: &Connection, root: Digest, user: &str) -> Result<bool> {
    let sql = "SELECT ifnull(min(user = ?), 0) FROM published WHERE root = ?";
    Ok(db.query_row(sql, [user, &root.to_string()], |row| row.get(0))?)
}

/// Gives the blobs to release.
pub(crate) fn remove(db: &Connection, root: Digest) -> Result<Vec<BlobRef>> {
    rows(db, "DELETE FROM published WHERE root = ? RETURNING digest, size", [root.to_string()], blob)
}

pub(crate) fn contains(db: &Connection, blob: BlobRef, scope: Scope) -> Result<bool> {
    let mut statement = db.prepare_cached("SELECT 1 FROM published WHERE digest = ? AND scope = ?")?;
    Ok(statement.exists([blob.digest.to_string(), serde_json::to_string(&scope)?])?)
}

pub(crate) fn any(db: &Connection) -> Result<bool> {
    Ok(db.prepare_cached("SELECT 1 FROM published")?.exists([])?)
}
