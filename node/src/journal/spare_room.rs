//! Room that the journal keeps on its disk, so that a user can remove or cancel a job when the disk is full.

use std::fs::{self, File};
use std::path::PathBuf;

use anyhow::Result;
use rusqlite::Connection;
use rustix::fs::FallocateFlags;

use super::Journal;

const SPARE_BYTES: u64 = 2 << 20;

impl Journal {
    fn spare_file(&self) -> PathBuf {
        self.path.with_file_name("spare-room")
    }

    /// Sets the room aside, if the disk has it.
    pub(crate) fn keep_spare_room(&self) {
        if let Ok(file) = File::options().append(true).create(true).open(self.spare_file()) {
            _ = rustix::fs::fallocate(file, FallocateFlags::empty(), 0, SPARE_BYTES);
        }
    }

    /// Like [`call`](Self::call), for statements that let the node free some disk. If they fail while the disk is
    /// full, the spare room is given up and they are tried again.
    pub(crate) async fn call_to_free_disk<T: Send + 'static>(
        &self,
        statements: impl FnOnce(&Connection) -> Result<T> + Copy + Send + 'static,
    ) -> Result<T> {
        let result = self.call(statements).await;
        if result.is_ok() || crate::home::free_bytes_at(&self.path) >= SPARE_BYTES {
            return result;
        }
        _ = fs::remove_file(self.spare_file());
        self.call(statements).await
    }
}
