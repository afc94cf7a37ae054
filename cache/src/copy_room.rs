//! Room on the disk for the files that a run copies, one after another.

use crate::Store;
use crate::space::NoDisk;

/// Room is claimed only for a file that takes the total copied past a multiple of this. So a few small files
/// can always be written, and many small ones do not each cost a reading of the disk.
const STEP_BYTES: u64 = 1 << 20;

/// Claims disk for the file that a run is copying. The claim lasts until the next file, or until this is
/// dropped.
pub struct CopyRoom {
    store: Store,
    copied_bytes: u64,
    claimed_bytes: u64,
}

impl CopyRoom {
    /// Takes no room yet.
    pub fn new(store: &Store) -> Self {
        Self { store: store.clone(), copied_bytes: 0, claimed_bytes: 0 }
    }

    /// Evicts blobs to make room for the next file. It fails if the file would use the disk's reserve of free
    /// space. This blocks.
    pub fn make_room(&mut self, bytes: u64) -> Result<(), NoDisk> {
        self.end_claim();
        let steps_before = self.copied_bytes / STEP_BYTES;
        self.copied_bytes = self.copied_bytes.saturating_add(bytes);
        if self.copied_bytes / STEP_BYTES > steps_before {
            self.store.claim_for_copy(bytes)?;
            self.claimed_bytes = bytes;
        }
        Ok(())
    }

    fn end_claim(&mut self) {
        if self.claimed_bytes > 0 {
            self.store.0.space.lock().end_copy(std::mem::take(&mut self.claimed_bytes));
        }
    }
}

impl Drop for CopyRoom {
    fn drop(&mut self) {
        self.end_claim();
    }
}
