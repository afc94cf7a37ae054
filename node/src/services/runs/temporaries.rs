//! The outputs that runs have left on this node for other tasks to read.

use std::collections::{BTreeSet, HashMap, VecDeque};
use std::fs::File;
use std::io::{self, Read};
use std::sync::Arc;

use parking_lot::Mutex;
use troc_cache::{Hold, Store};
use troc_model::{BlobRef, Digest, NodeId, Scope};
use troc_scheduler::internal::Peer;
use troc_transfer::internal::{Readers, SharedBlobs, share_sets};
use troc_transfer::{DataManager, Share};

use crate::services::share_ids;

/// Of the temporaries that may be evicted, those of this many runs are still served.
const MAX_LOOSE: usize = 100_000;

/// What one run has left.
struct Entry {
    owner: Peer,
    blobs: BTreeSet<BlobRef>,
    /// Without it, the cache may evict the blobs.
    hold: Option<Hold>,
    _share: Share,
}

#[derive(Default)]
struct Entries {
    by_key: HashMap<Digest, Entry>,
    /// The keys of the entries that have lost their holds, the oldest first.
    loose: VecDeque<Digest>,
}

#[derive(Clone)]
pub(crate) struct KeptTemporaries {
    entries: Arc<Mutex<Entries>>,
    store: Store,
    transfers: DataManager,
}

/// Draws a key that nobody can guess. This blocks.
pub(super) fn new_key() -> io::Result<Digest> {
    let mut key = [0; 32];
    File::open("/dev/urandom")?.read_exact(&mut key)?;
    Ok(Digest(key))
}

impl KeptTemporaries {
    pub(crate) fn new(store: Store, transfers: DataManager) -> Self {
        Self { entries: Arc::default(), store, transfers }
    }

    /// Keeps the blobs of `hold`, and serves them to whoever knows `key`.
    pub(super) fn keep(&self, owner: Peer, key: Digest, hold: Hold) {
        let blobs = hold.blobs().clone();
        let shared = SharedBlobs::from(HashMap::from_iter(blobs.iter().map(|&blob| (blob, 1))));
        let share =
            share_sets(&self.transfers, share_ids::of_temporaries(key), vec![shared], Readers::KnowersOfId);
        self.entries.lock().by_key.insert(key, Entry { owner, blobs, hold: Some(hold), _share: share });
    }

    /// Holds the blobs that have this key, unless the key is unknown here. Some of them may have been evicted.
    pub(crate) fn hold(&self, key: Digest) -> Option<Hold> {
        let blobs = self.entries.lock().by_key.get(&key)?.blobs.clone();
        Some(self.store.hold(blobs))
    }

    pub(super) fn free(&self, owner: NodeId, key: Digest) {
        let mut entries = self.entries.lock();
        if entries.by_key.get(&key).is_some_and(|entry| entry.owner.node == owner) {
            entries.by_key.remove(&key);
        }
    }

    /// Turns the blobs into ordinary copies, which serve the owner's site until they are evicted. This blocks.
    pub(super) fn loosen(&self, key: Digest) {
        let mut entries = self.entries.lock();
        let Some(Entry { owner, hold: held @ Some(_), .. }) = entries.by_key.get_mut(&key) else { return };
        let (site, hold) = (owner.site, held.take());
        entries.loose.push_back(key);
        if entries.loose.len() > MAX_LOOSE
            && let Some(oldest) = entries.loose.pop_front()
        {
            entries.by_key.remove(&oldest);
        }
        drop(entries);
        for &blob in hold.iter().flat_map(Hold::blobs) {
            // A blob without a scope is deleted, and its task then runs again if it is needed.
            _ = self.store.share(blob, Scope::Jobs(site));
        }
    }
}
