//! The files and folders that `troc data put` has stored. The digest that names one is its root.

use std::collections::BTreeSet;

use anyhow::Result;
use rusqlite::{Connection, params};
use troc_model::{BlobRef, Digest, Scope};

use super::stored::StoredScope;
use super::{blob, execute, json, rows, signed};

/// What the cache must do after a root has been removed.
pub(crate) struct Removal {
    /// The blobs that were held for the root.
    pub(crate) released: Vec<BlobRef>,
    /// Each blob to stop offering, with the scope in which no remaining root offers it.
    pub(crate) no_longer_offered: Vec<(BlobRef, Scope)>,
}

fn scope_column(scope: Scope) -> Result<String> {
    Ok(serde_json::to_string(&StoredScope::from(scope))?)
}

/// Records a root with its blobs, and gives the blobs that were not yet held for this root and scope.
pub(crate) fn insert(
    db: &Connection,
    root: Digest,
    scope: Scope,
    user: &str,
    blobs: Vec<BlobRef>,
) -> Result<Vec<BlobRef>> {
    let root = root.to_string();
    let scope = scope_column(scope)?;
    let mut newly_held = Vec::new();
    for blob in blobs {
        let row = params![root, scope, blob.digest.to_string(), signed(blob.size), user];
        if execute(db, "INSERT OR IGNORE INTO published VALUES (?, ?, ?, ?, ?)", row)? > 0 {
            newly_held.push(blob);
        }
    }
    Ok(newly_held)
}

/// Whether this user put a root here, and no other user put it here first.
pub(crate) fn is_only_by(db: &Connection, root: Digest, user: &str) -> Result<bool> {
    let sql = "SELECT ifnull(min(user = ?), 0) FROM published WHERE root = ?";
    Ok(db.query_row(sql, [user, &root.to_string()], |row| row.get(0))?)
}

/// Forgets a root. `offered` are the root's blobs that the cache offers in some of `scopes`. They may be
/// copies, which have no row here.
pub(crate) fn remove(
    db: &Connection,
    root: Digest,
    mut offered: BTreeSet<BlobRef>,
    scopes: &[Scope],
) -> Result<Removal> {
    let sql = "DELETE FROM published WHERE root = ? RETURNING digest, size";
    let released: Vec<BlobRef> = rows(db, sql, [root.to_string()], blob)?;
    offered.extend(&released);
    let mut is_published = db.prepare_cached("SELECT 1 FROM published WHERE digest = ? AND scope = ?")?;
    let mut no_longer_offered = Vec::new();
    for blob in offered {
        for &scope in scopes {
            if !is_published.exists([blob.digest.to_string(), scope_column(scope)?])? {
                no_longer_offered.push((blob, scope));
            }
        }
    }
    Ok(Removal { released, no_longer_offered })
}

/// Each published blob, with a scope that it is offered in.
pub(crate) fn offered(db: &Connection) -> Result<Vec<(BlobRef, Scope)>> {
    rows(db, "SELECT * FROM published", [], |row| Ok((blob(row)?, json::<StoredScope>(row, "scope")?.into())))
}

pub(crate) fn any(db: &Connection) -> Result<bool> {
    Ok(db.prepare_cached("SELECT 1 FROM published")?.exists([])?)
}
