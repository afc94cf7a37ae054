//! Lets tasks read a blob's own file, in place of a copy.
//!
//! A file has one mode and one time, so a blob is lent with one stamp at a time. The cache's own marks, that
//! a blob is flushed and when it was used, wait until the last loan has ended.

use std::fs::Permissions;
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use troc_model::{BlobRef, Stamp};

use crate::Store;
use crate::checks::Lost;
use crate::snapshot::SMALL_BYTES;

/// Keeps a stamp on a blob's file. It does not keep the blob from being evicted.
#[must_use]
pub struct Loan {
    store: Store,
    blob: BlobRef,
    path: PathBuf,
    damage_count_at_start: u64,
}

impl Loan {
    /// The file, which the borrower must not let anyone change.
    pub fn path(&self) -> &Path {
        &self.path
    }

    /// Fails if the borrower may have read wrong bytes.
    pub(crate) fn check(&self) -> io::Result<()> {
        self.store.open_blob(self.blob)?;
        // Another reader may have found the damage, and the blob may have been fetched again since.
        if self.store.0.files.lock(self.blob.digest).damage_count() != self.damage_count_at_start {
            return Err(Lost::Damaged(self.blob.digest).into());
        }
        Ok(())
    }
}

impl Store {
    /// Gives a blob's file a stamp. `None` if the caller must copy it: it is lent with another stamp, the
    /// stamp would keep the cache from reading it, or it is so small that a copy costs less.
    pub fn lend(&self, blob: BlobRef, stamp: Stamp) -> io::Result<Option<Loan>> {
        if blob.size <= SMALL_BYTES || stamp.mode & 0o400 == 0 {
            return Ok(None);
        }
        let path = self.0.disk.blob(blob.digest);
        let file = self.open_blob(blob)?;
        if Permissions::from_mode(stamp.mode).readonly() {
            // After a crash, a read-only mode is taken to mean that the file was flushed.
            self.0.files.flush(blob.digest, &file)?;
        }
        let inode = file.metadata()?.ino();
        let mut locked = self.0.files.lock(blob.digest);
        // The file may just have been replaced.
        let is_in_place = path.metadata().is_ok_and(|found| found.ino() == inode);
        if !is_in_place || !locked.begin_loan(&file, stamp)? {
            return Ok(None);
        }
        Ok(Some(Loan { store: self.clone(), blob, path, damage_count_at_start: locked.damage_count() }))
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        // The blob may have been dropped. If not, the stamp that stays costs at most a check at the next start.
        _ = self.store.0.files.lock(self.blob.digest).end_loan(&self.path);
    }
}
