//! Blobs that the journal does not list, but that may be results which it has lost.
//!
//! The cache deletes a blob that nothing holds. That is right only if the journal is whole. Otherwise such blobs
//! are *unclaimed*: they are listed in a file and held, until a restored journal claims them or the user
//! gives them up.

use std::collections::BTreeSet;
use std::fs;
use std::io::{self, ErrorKind};
use std::path::PathBuf;

use anyhow::Result;
use troc_cache::Store;
use troc_model::units::Size;
use troc_model::{BlobRef, Scope};

use crate::home::{self, Home};
use crate::journal::Continuity;

pub(crate) const REMEDY: &str = "to get back any jobs that it lacks, stop the node and restore the newest \
    journal, with its `-wal` file; otherwise `troc cache prune` deletes what is kept";

fn list_path(home: &Home) -> PathBuf {
    home.cache().join("unclaimed.json")
}

fn read_list(home: &Home) -> io::Result<BTreeSet<BlobRef>> {
    Ok(serde_json::from_slice(&fs::read(list_path(home))?)?)
}

/// Brings the list up to date before the cache is opened, and gives the blobs to hold. This blocks.
pub(super) fn find(home: &Home, owned: &[BlobRef], continuity: Continuity) -> Result<BTreeSet<BlobRef>> {
    let (listed, continuity) = match read_list(home) {
        Ok(listed) => (listed, continuity),
        Err(error) if error.kind() != ErrorKind::NotFound => (BTreeSet::new(), Continuity::Behind),
        Err(_) if continuity == Continuity::Whole => return Ok(BTreeSet::new()),
        Err(_) => (BTreeSet::new(), continuity),
    };
    let may_be_own = |scopes: &[Scope]| match continuity {
        Continuity::Whole => false,
        Continuity::Unknown => scopes.is_empty(),
        // What this node has published looks like a copy of another node's data.
        Continuity::Behind => {
            scopes.is_empty() || scopes.iter().any(|scope| !matches!(scope, Scope::Jobs(_)))
        }
    };
    let owned: BTreeSet<&BlobRef> = owned.iter().collect();
    let mut unclaimed = BTreeSet::new();
    for (blob, scopes) in troc_cache::internal::stored_blobs(&home.cache())? {
        if !owned.contains(&blob) && (listed.contains(&blob) || may_be_own(&scopes)) {
            unclaimed.insert(blob);
        }
    }
    if unclaimed.is_empty() && continuity != Continuity::Behind {
        _ = fs::remove_file(list_path(home));
        return Ok(unclaimed);
    }
    // A node must be able to start on a full disk, so that `cache prune` can free it.
    if !read_list(home).is_ok_and(|listed| listed == unclaimed) {
        home::replace(&list_path(home), &serde_json::to_vec(&unclaimed)?)?;
    }
    let cause = if continuity == Continuity::Behind { "lacks" } else { "may lack" };
    tracing::warn!("{}; {REMEDY}", describe(home, cause, &unclaimed));
    Ok(unclaimed)
}

fn describe(home: &Home, lacks: &str, unclaimed: &BTreeSet<BlobRef>) -> String {
    format!(
        "the journal {} {lacks} the node's latest changes, so {} that it does not list is kept in {}",
        home.journal().display(),
        Size(unclaimed.iter().map(|blob| blob.size).sum()),
        home.cache().join("blobs").display()
    )
}

/// Says how much is kept as unclaimed, or gives `None` if there is no list of unclaimed blobs.
pub(crate) fn report(home: &Home) -> Option<String> {
    Some(describe(home, "may lack", &read_list(home).ok()?))
}

/// Gives up the unclaimed blobs. This blocks.
pub(crate) fn release(home: &Home, store: &Store) -> Result<()> {
    // Of two callers, only the one that removes the list releases its blobs.
    match read_list(home).and_then(|listed| fs::remove_file(list_path(home)).map(|()| listed)) {
        Ok(listed) => store.release(listed),
        Err(error) if error.kind() == ErrorKind::NotFound => {}
        Err(error) => return Err(error.into()),
    }
    Ok(())
}
