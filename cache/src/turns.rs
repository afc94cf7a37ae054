//! Letting one caller at a time bring a blob or an unpacked tree into the cache.

use std::collections::HashMap;
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use troc_model::BlobRef;

/// Callers that need the same entry of the cache take turns, and all but the first find it there.
#[derive(Default)]
pub struct Turns(Mutex<HashMap<BlobRef, Weak<tokio::sync::Mutex<()>>>>);

impl Turns {
    /// Waits for the caller's turn, which lasts until the guard is dropped.
    pub async fn take(&self, entry: BlobRef) -> OwnedMutexGuard<()> {
        let turn = {
            let mut turns = self.0.lock();
            turns.retain(|_, turn| turn.strong_count() > 0);
            let turn = turns.get(&entry).and_then(Weak::upgrade).unwrap_or_default();
            turns.insert(entry, Arc::downgrade(&turn));
            turn
        };
        turn.lock_owned().await
    }
}
