//! Work on files that the caller does not wait for. One thread deletes, and another flushes.

use std::fs::File;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering::SeqCst};
use std::sync::{Arc, Weak, mpsc};
use std::time::SystemTime;

use tokio::sync::oneshot;
use troc_model::{BlobRef, Digest, Scope};

use crate::disk::remove;
use crate::store::Shared;
use crate::{Store, unpacked};

/// How many flushes and records of use may wait. Any more are left undone, which costs at most a check or a
/// wrong order of eviction after a restart.
const MAX_OPTIONAL: usize = 128;

/// A blob that has left the index, with the scopes that it had.
pub(crate) type Dropped = (BlobRef, Vec<Scope>);

enum Deletion {
    Files(Vec<Dropped>),
    /// Called once all earlier deletions are done.
    Mark(Box<dyn FnOnce() + Send>),
}

/// A chore that is left undone if too many are waiting.
enum Optional {
    Flush(Digest, File),
    RecordUse(Vec<Digest>, SystemTime),
}

pub(crate) struct Chores {
    /// This queue needs no bound, as each blob in it has just left the index.
    deletions: mpsc::Sender<Deletion>,
    optional: mpsc::SyncSender<Optional>,
    /// The size of the blobs that have left the index, and whose files still take room on the disk.
    bytes_to_delete: AtomicU64,
}

/// The receiving ends of [`Chores`].
pub(crate) struct Queues {
    deletions: mpsc::Receiver<Deletion>,
    optional: mpsc::Receiver<Optional>,
}

impl Chores {
    pub(crate) fn new() -> (Self, Queues) {
        let (deletions, deletion_queue) = mpsc::channel();
        let (optional, optional_queue) = mpsc::sync_channel(MAX_OPTIONAL);
        let chores = Self { deletions, optional, bytes_to_delete: AtomicU64::new(0) };
        (chores, Queues { deletions: deletion_queue, optional: optional_queue })
    }

    pub(crate) fn expect_deletion(&self, dropped: &[Dropped]) {
        self.bytes_to_delete.fetch_add(dropped.iter().map(|(blob, _)| blob.size).sum(), SeqCst);
    }

    pub(crate) fn bytes_to_delete(&self) -> u64 {
        self.bytes_to_delete.load(SeqCst)
    }

    pub(crate) fn delete(&self, dropped: Vec<Dropped>) {
        if !dropped.is_empty() {
            _ = self.deletions.send(Deletion::Files(dropped));
        }
    }

    pub(crate) async fn until_deleted(&self) {
        let (mark, reached) = oneshot::channel();
        _ = self.deletions.send(Deletion::Mark(Box::new(move || _ = mark.send(()))));
        _ = reached.await;
    }

    /// Like [`Self::until_deleted`], but this blocks.
    pub(crate) fn wait_until_deleted(&self) {
        let (mark, reached) = mpsc::channel();
        _ = self.deletions.send(Deletion::Mark(Box::new(move || _ = mark.send(()))));
        _ = reached.recv();
    }

    pub(crate) fn flush(&self, digest: Digest, file: File) {
        _ = self.optional.try_send(Optional::Flush(digest, file));
    }

    pub(crate) fn record_use(&self, digests: Vec<Digest>) {
        if !digests.is_empty() {
            _ = self.optional.try_send(Optional::RecordUse(digests, SystemTime::now()));
        }
    }
}

impl Queues {
    /// Starts the threads, which end with the store. What they leave undone is found when it is next opened.
    pub(crate) fn start(self, store: &Store) -> io::Result<()> {
        let spawn = |name: &str| std::thread::Builder::new().name(name.into());
        let shared = Arc::downgrade(&store.0);
        spawn("cache-delete").spawn(move || keep_deleting(&shared, self.deletions))?;
        let shared = Arc::downgrade(&store.0);
        spawn("cache-flush").spawn(move || keep_flushing(&shared, self.optional))?;
        Ok(())
    }
}

fn keep_deleting(shared: &Weak<Shared>, queue: mpsc::Receiver<Deletion>) {
    for deletion in queue {
        let Some(store) = shared.upgrade().map(Store) else { return };
        match deletion {
            Deletion::Files(dropped) => store.delete_files(dropped),
            Deletion::Mark(on_reached) => on_reached(),
        }
    }
}

fn keep_flushing(shared: &Weak<Shared>, queue: mpsc::Receiver<Optional>) {
    for chore in queue {
        let Some(shared) = shared.upgrade() else { return };
        match chore {
            Optional::Flush(digest, file) => _ = shared.files.flush(digest, &file),
            Optional::RecordUse(digests, used_at) => {
                for digest in digests {
                    if !shared.trees.touch(digest, used_at) {
                        _ = shared.files.lock(digest).touch(&shared.disk.blob(digest), used_at);
                    }
                }
            }
        }
    }
}

impl Store {
    /// Deletes the files of blobs that have left the index, unless they have been stored again. This blocks.
    pub(crate) fn delete_files(&self, dropped: Vec<Dropped>) {
        for (blob, scopes) in dropped {
            let path = self.0.disk.blob(blob.digest);
            // Freeing a large file takes long. It happens when this is closed, after the lock is released.
            let last_handle = File::open(&path);
            let mut locked = self.0.files.lock(blob.digest);
            let scopes_if_back =
                self.levels(|levels| levels.find(blob.digest).map(|back| levels.scopes(back).to_vec()));
            let mut tree_folder = None;
            if scopes_if_back.is_none() {
                tree_folder = self.0.trees.forget(blob.digest);
                remove(&path);
                locked.forget_seal();
            }
            let kept_scopes = scopes_if_back.unwrap_or_default();
            for scope in scopes.into_iter().filter(|scope| !kept_scopes.contains(scope)) {
                remove(&self.0.disk.marker(blob.digest, scope));
            }
            drop(locked);
            drop(last_handle);
            if let Some(folder) = tree_folder {
                unpacked::folder::remove(&folder);
            }
            self.0.chores.bytes_to_delete.fetch_sub(blob.size, SeqCst);
            _ = self.0.dropped.send(blob);
        }
    }
}
