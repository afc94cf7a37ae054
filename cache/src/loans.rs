//! Lets tasks read a blob's own file, in place of a copy.
//!
//! A file has one mode and one time, so a blob is lent with one stamp at a time. The cache's own marks, that
//! a blob is flushed and when it was used, wait until the last loan has ended.

use std::collections::HashMap;
use std::fs::{self, File, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};
use std::time::SystemTime;

use parking_lot::Mutex;
use troc_model::{BlobRef, Digest, Stamp};

use crate::Store;
use crate::disk::{FLUSHED_MODE, UNFLUSHED_MODE};
use crate::restore::apply;
use crate::snapshot::SMALL_BYTES;

struct Lent {
    stamp: Stamp,
    loans: usize,
    is_flushed: bool,
}

/// The blobs that are lent. Every change to a blob's mode or time is made under this lock.
#[derive(Default)]
pub(crate) struct Loans(Mutex<HashMap<Digest, Lent>>);

/// Keeps a stamp on a blob's file. It does not keep the blob from being evicted.
#[must_use]
pub struct Loan {
    store: Store,
    digest: Digest,
    path: PathBuf,
}

impl Loan {
    /// The file, which the borrower must not let anyone change.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Store {
    /// Gives a blob's file a stamp. `None` if the caller must copy it: it is lent with another stamp, the
    /// stamp would keep the cache from reading it, or it is so small that a copy costs less.
    pub fn lend(&self, blob: BlobRef, stamp: Stamp) -> io::Result<Option<Loan>> {
        if blob.size <= SMALL_BYTES || stamp.mode & 0o400 == 0 {
            return Ok(None);
        }
        let (digest, path) = (blob.digest, self.0.disk.blob(blob.digest));
        let file = self.open_blob(blob)?;
        if Permissions::from_mode(stamp.mode).readonly() {
            // After a crash, that mode would be taken to say so.
            self.0.loans.flush(digest, &file)?;
        }
        let mut all = self.0.loans.0.lock();
        match all.get_mut(&digest) {
            Some(lent) if lent.stamp == stamp => lent.loans += 1,
            Some(_) => return Ok(None),
            None => {
                let found = file.metadata()?;
                if path.metadata()?.ino() != found.ino() {
                    // It has just been replaced.
                    return Ok(None);
                }
                apply(stamp, &file)?;
                all.insert(digest, Lent { stamp, loans: 1, is_flushed: found.permissions().readonly() });
            }
        }
        Ok(Some(Loan { store: self.clone(), digest, path }))
    }
}

impl Loans {
    /// Makes a blob's bytes durable, unless they already are.
    pub(crate) fn flush(&self, digest: Digest, file: &File) -> io::Result<()> {
        if file.metadata()?.permissions().readonly() {
            return Ok(());
        }
        file.sync_data()?;
        match self.0.lock().get_mut(&digest) {
            Some(lent) => lent.is_flushed = true,
            None => file.set_permissions(Permissions::from_mode(FLUSHED_MODE))?,
        }
        Ok(())
    }

    /// Records a use, so that the order of eviction survives a restart.
    pub(crate) fn touch(&self, digest: Digest, path: &Path) -> io::Result<()> {
        let all = self.0.lock();
        if all.contains_key(&digest) { Ok(()) } else { File::open(path)?.set_modified(SystemTime::now()) }
    }

    /// Moves `file` into a blob's place. If the blob is lent, it takes on the looks of the file that it replaces.
    pub(crate) fn replace(&self, digest: Digest, file: &File, from: &Path, to: &Path) -> io::Result<()> {
        let mut all = self.0.lock();
        if let Some(lent) = all.get_mut(&digest) {
            lent.is_flushed = Permissions::from_mode(lent.stamp.mode).readonly();
            if lent.is_flushed {
                file.sync_data()?;
            }
            if let Ok(old) = to.metadata() {
                std::os::unix::fs::fchown(file, Some(old.uid()), Some(old.gid()))?;
            }
            apply(lent.stamp, file)?;
        }
        fs::rename(from, to)
    }
}

impl Drop for Loan {
    fn drop(&mut self) {
        let mut all = self.store.0.loans.0.lock();
        let Some(lent) = all.get_mut(&self.digest) else { return };
        lent.loans -= 1;
        if lent.loans == 0 {
            let mode = if lent.is_flushed { FLUSHED_MODE } else { UNFLUSHED_MODE };
            all.remove(&self.digest);
            // The blob may have been dropped. If not, the stamp that stays costs at most a check at the next start.
            _ = File::open(&self.path).and_then(|file| {
                file.set_modified(SystemTime::now())?;
                file.set_permissions(Permissions::from_mode(mode))
            });
        }
    }
}
