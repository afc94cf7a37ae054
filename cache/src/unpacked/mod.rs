//! Bundles and large folders that are unpacked once, for any number of tasks to mount.
//!
//! An unpacked tree has an entry in the cache's index, as a blob has. So it is counted, kept for scopes,
//! pinned and evicted by the same rules. The entry's digest is made up so that it matches no blob, and the
//! entry is never served to a peer.

mod checks;
pub(crate) mod folder;
mod survey;
mod writing;

use std::collections::{HashMap, HashSet};
use std::fs::File;
use std::io;
use std::path::PathBuf;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::SeqCst};
use std::time::SystemTime;

use parking_lot::Mutex;
use troc_model::{BlobRef, Digest, JobId, Scope};

use self::checks::Seal;
use self::folder::{Label, ROOT};
pub use self::writing::{Packed, Packing};
use crate::Store;
use crate::checks::Lost;
use crate::turns::Turns;

/// A cache's unpacked trees.
#[derive(Default)]
pub(crate) struct Trees {
    /// Each tree that is on the disk, by the digest of its entry.
    records: Mutex<HashMap<Digest, Arc<Record>>>,
    turns: Turns,
    /// The disk that the trees which are being unpacked have taken so far.
    written_bytes: AtomicU64,
}

struct Record {
    folder: PathBuf,
    label: Label,
    is_damaged: AtomicBool,
    /// The second of the last use that was recorded. Further uses in that second are not.
    used_in_second: AtomicU64,
    /// This is locked while the tree is checked.
    seal: Mutex<Option<Seal>>,
}

impl Trees {
    /// Records a tree, and gives the folder of an earlier copy, which the caller must remove.
    fn insert(&self, folder: PathBuf, label: Label, seal: Option<Seal>) -> Option<PathBuf> {
        let record =
            Record { folder, label, is_damaged: false.into(), used_in_second: 0.into(), seal: seal.into() };
        self.records.lock().insert(label.entry.digest, record.into()).map(|earlier| earlier.folder.clone())
    }

    /// Records a tree that was found at the start.
    pub(crate) fn insert_found(&self, folder: PathBuf, label: Label) {
        if let Some(duplicate) = self.insert(folder, label, None) {
            folder::remove(&duplicate);
        }
    }

    fn get(&self, digest: Digest) -> Option<Arc<Record>> {
        self.records.lock().get(&digest).cloned()
    }

    pub(crate) fn contains(&self, digest: Digest) -> bool {
        self.get(digest).is_some()
    }

    /// Forgets a tree, and gives its folder, which the caller must remove.
    pub(crate) fn forget(&self, digest: Digest) -> Option<PathBuf> {
        self.records.lock().remove(&digest).map(|record| record.folder.clone())
    }

    /// Records a use, so that the order of eviction survives a restart. Says whether there is such a tree.
    pub(crate) fn touch(&self, digest: Digest, used_at: SystemTime) -> bool {
        let Some(record) = self.get(digest) else { return false };
        let second = used_at.duration_since(SystemTime::UNIX_EPOCH).unwrap_or_default().as_secs();
        if record.used_in_second.swap(second, SeqCst) != second {
            _ = File::open(&record.folder).and_then(|folder| folder.set_modified(used_at));
        }
        true
    }

    pub(crate) fn written_bytes(&self) -> u64 {
        self.written_bytes.load(SeqCst)
    }
}

/// A tree in the cache. This does not keep it from being evicted.
#[derive(Clone)]
pub struct Unpacked {
    store: Store,
    record: Arc<Record>,
}

impl Unpacked {
    /// The tree's root, which the caller must not let anyone change.
    pub fn root(&self) -> PathBuf {
        self.record.folder.join(ROOT)
    }

    /// True if [`check`](Self::check) would pass without looking at the disk.
    pub fn is_known_intact(&self, job: JobId) -> bool {
        let is_sealed = self
            .record
            .seal
            .try_lock()
            .is_some_and(|seal| seal.as_ref().is_some_and(|seal| seal.is_valid_for(job)));
        is_sealed && !self.record.is_damaged.load(SeqCst)
    }

    /// Fails if the tree is damaged, so that a task of this job may read wrong bytes, or may have read them. The
    /// cache then drops the tree. This blocks.
    pub fn check(&self, job: JobId) -> io::Result<()> {
        let mut seal = self.record.seal.lock();
        if self.record.is_damaged.load(SeqCst) || !seal.as_ref().is_some_and(|seal| seal.is_valid_for(job)) {
            self.check_now(&mut seal)?;
        }
        if let Some(seal) = &mut *seal {
            seal.add_job(job);
        }
        Ok(())
    }

    fn check_now(&self, seal: &mut Option<Seal>) -> io::Result<()> {
        let Record { folder, label, is_damaged, .. } = &*self.record;
        if !is_damaged.load(SeqCst) && checks::renew(seal, &self.root(), label.checksum)? {
            return Ok(());
        }
        let _file = self.store.0.files.lock(label.entry.digest);
        let is_current =
            self.store.0.trees.get(label.entry.digest).is_some_and(|now| Arc::ptr_eq(&now, &self.record));
        if !is_damaged.swap(true, SeqCst)
            && is_current
            && self.store.levels(|levels| levels.contains(label.entry))
        {
            tracing::warn!(path = %folder.display(), "dropped an unpacked tree whose files were damaged or deleted");
            self.store.change(|levels| levels.discard(label.entry));
        }
        Err(Lost::DamagedTree.into())
    }
}

impl Store {
    /// Finds the tree that has this entry, if it is kept for the scope.
    pub(crate) fn find_unpacked(&self, entry: BlobRef, scope: Scope) -> Option<Unpacked> {
        let is_kept = self.levels(|levels| levels.scopes(entry).contains(&scope));
        let record = self.0.trees.get(entry.digest).filter(|_| is_kept)?;
        Some(Unpacked { store: self.clone(), record })
    }

    /// The digests of the listings whose trees are kept for a scope.
    pub(crate) fn unpacked_listings(&self, scope: Scope) -> HashSet<Digest> {
        let labels: Vec<Label> = self.0.trees.records.lock().values().map(|record| record.label).collect();
        self.levels(|levels| {
            let kept = labels.iter().filter(|label| levels.scopes(label.entry).contains(&scope));
            kept.map(|label| label.listing).collect()
        })
    }

    /// Reads a tree again, and drops it if it is damaged. Says whether it is intact, or gives `None` if the
    /// entry is no tree.
    pub(crate) fn verify_unpacked(&self, entry: BlobRef) -> Option<bool> {
        let tree = Unpacked { store: self.clone(), record: self.0.trees.get(entry.digest)? };
        // A tree that is deleted while it is read would seem damaged.
        let _hold = self.hold([entry]);
        let mut seal = tree.record.seal.lock();
        *seal = None;
        Some(!self.levels(|levels| levels.contains(entry)) || tree.check_now(&mut seal).is_ok())
    }
}
