//! Noticing that a blob's file is damaged before its bytes are used. A damaged blob leaves the cache, so that
//! it can be fetched or stored again.

use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;

use troc_model::{BlobRef, Digest};

use crate::Store;
use crate::disk::is_intact;
use crate::files::LockedFile;

/// The cause of an error about a blob whose bytes the cache does not have.
#[derive(Debug, thiserror::Error)]
pub(crate) enum Lost {
    #[error("blob {0} is not in the cache")]
    Absent(Digest),
    #[error("blob {0} was damaged on this node's disk")]
    Damaged(Digest),
    #[error("unpacked files were damaged on this node's disk")]
    DamagedTree,
}

impl From<Lost> for io::Error {
    fn from(lost: Lost) -> Self {
        Self::new(io::ErrorKind::NotFound, lost)
    }
}

impl Store {
    /// Opens a whole, verified blob. The file is hashed first if it has changed, or has not been hashed lately.
    pub fn open_blob(&self, blob: BlobRef) -> io::Result<File> {
        let file = self.open_file(blob)?;
        self.check(blob, &file)?;
        Ok(file)
    }

    /// Reads a blob again, and drops it if it no longer has its digest. Says whether it is intact.
    pub fn verify(&self, blob: BlobRef) -> bool {
        if let Some(is_intact) = self.verify_unpacked(blob) {
            return is_intact;
        }
        self.0.files.lock(blob.digest).forget_seal();
        match self.open_blob(blob) {
            Ok(_) => true,
            // A blob that was evicted meanwhile is not damaged.
            Err(error) => matches!(error.downcast(), Ok(Lost::Absent(_))),
        }
    }

    /// Opens a blob without hashing it. Unless its file is known to be intact, the blob is reported to those
    /// who [watch for suspects](crate::internal::watch_suspects).
    pub(crate) fn open_unchecked(&self, blob: BlobRef) -> io::Result<File> {
        let file = self.open_file(blob)?;
        if !self.is_sealed(blob) {
            _ = self.0.suspects.send(blob);
        }
        Ok(file)
    }

    /// Whether a blob's file is known to be intact, without hashing it.
    pub(crate) fn is_sealed(&self, blob: BlobRef) -> bool {
        let locked = self.0.files.lock(blob.digest);
        self.0.disk.blob(blob.digest).metadata().is_ok_and(|metadata| locked.is_sealed(&metadata))
    }

    fn open_file(&self, blob: BlobRef) -> io::Result<File> {
        let locked = self.0.files.lock(blob.digest);
        if !self.levels(|levels| levels.contains(blob)) || self.0.trees.contains(blob.digest) {
            return Err(Lost::Absent(blob.digest).into());
        }
        match File::open(self.0.disk.blob(blob.digest)) {
            Err(error) if error.kind() == io::ErrorKind::NotFound => Err(self.drop_damaged(blob, locked)),
            opened => opened,
        }
    }

    /// Fails unless an open file has a blob's bytes. A damaged blob is dropped, unless its file has already
    /// been replaced.
    pub(crate) fn check(&self, blob: BlobRef, file: &File) -> io::Result<()> {
        let mut locked = self.0.files.lock(blob.digest);
        locked.wait_for_hashing();
        let metadata = file.metadata()?;
        if locked.is_sealed(&metadata) || locked.hash(file, || is_intact(file, blob))? {
            return Ok(());
        }
        let is_replaced =
            self.0.disk.blob(blob.digest).metadata().is_ok_and(|now| now.ino() != metadata.ino());
        Err(if is_replaced { Lost::Damaged(blob.digest).into() } else { self.drop_damaged(blob, locked) })
    }

    fn drop_damaged(&self, blob: BlobRef, mut locked: LockedFile) -> io::Error {
        locked.count_damage();
        let ((), dropped) = self.change_index(|levels| levels.discard(blob));
        drop(locked);
        if !dropped.is_empty() {
            let path = self.0.disk.blob(blob.digest);
            tracing::warn!(path = %path.display(), "dropped a blob whose file was damaged or deleted");
            self.delete_files(dropped);
            _ = self.0.suspects.send(blob);
        }
        Lost::Damaged(blob.digest).into()
    }
}
