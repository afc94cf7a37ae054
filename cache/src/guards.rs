//! Claims on blobs that end when they are dropped.

use std::collections::BTreeSet;

use troc_model::BlobRef;

use crate::Store;
use crate::space::Ticket;

/// Owns some blobs: they are never evicted, and count against no limit.
#[must_use]
pub struct Hold {
    pub(crate) store: Store,
    pub(crate) blobs: BTreeSet<BlobRef>,
}

impl Hold {
    /// Owns one more blob, which need not have arrived yet.
    pub fn add(&mut self, blob: BlobRef) {
        if self.blobs.insert(blob) {
            self.store.change(|levels| levels.hold(blob));
        }
    }

    /// The blobs.
    pub fn blobs(&self) -> &BTreeSet<BlobRef> {
        &self.blobs
    }

    /// Hands some of the blobs over to a record that outlives the process. They stay owned until
    /// [`Store::release`].
    pub fn persist(&mut self, blobs: &[BlobRef]) {
        for &blob in blobs {
            self.add(blob);
            self.blobs.remove(&blob);
        }
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.store.release(std::mem::take(&mut self.blobs));
    }
}

/// Keeps some blobs in the working set, with room reserved for those that have not arrived.
#[must_use]
pub struct Pins {
    pub(crate) store: Store,
    pub(crate) ticket: Ticket,
    pub(crate) blobs: BTreeSet<BlobRef>,
}

impl Pins {
    /// Whether it keeps this blob.
    pub fn contains(&self, blob: BlobRef) -> bool {
        self.blobs.contains(&blob)
    }
}

impl Drop for Pins {
    fn drop(&mut self) {
        self.store.0.space.lock().end_request(self.ticket);
        self.store.unpin(&self.blobs);
    }
}
