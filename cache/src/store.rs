//! The cache on disk: [`Levels`], with its decisions carried out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File};
use std::io;
use std::path::Path;
use std::sync::atomic::AtomicU64;
use std::sync::{Arc, mpsc};

use parking_lot::Mutex;
use tokio::sync::{Notify, broadcast};
use troc_model::{BlobRef, Digest, Scope};

use crate::disk::Disk;
use crate::loans::Loans;
use crate::{Hold, Levels, Limits, Pins, Refusal};

/// Slow work on a file that nobody needs to wait for.
enum Chore {
    Flush(Digest, File),
    /// Closing the last handle of a large deleted file takes long.
    Close(File),
}

pub(crate) struct Shared {
    pub(crate) disk: Disk,
    pub(crate) arriving: Mutex<BTreeSet<BlobRef>>,
    pub(crate) uploads: AtomicU64,
    pub(crate) loans: Arc<Loans>,
    /// Files are renamed and deleted under this lock, so that index and folder agree.
    levels: Mutex<Levels>,
    /// What was pushed ahead of the tasks that will need it, by the digest that it was pushed as.
    pushed: Mutex<BTreeMap<Digest, BTreeSet<BlobRef>>>,
    unpinned: Notify,
    /// Waiting reservations queue here, so that small ones do not starve a large one.
    turn: tokio::sync::Mutex<()>,
    dropped: broadcast::Sender<BlobRef>,
    chores: mpsc::SyncSender<Chore>,
}

/// A cheap handle to a node's blobs.
#[derive(Clone)]
pub struct Store(pub(crate) Arc<Shared>);

impl Store {
    /// Opens a cache and finds what it held. `owned` has a blob once for each lasting hold on it.
    pub fn open(root: &Path, limits: Limits, owned: impl IntoIterator<Item = BlobRef>) -> io::Result<Self> {
        let disk = Disk::open(root)?;
        let found = disk.scan()?;
        let (chores, queue) = mpsc::sync_channel(128);
        let loans = Arc::new(Loans::default());
        let flusher = loans.clone();
        std::thread::Builder::new().name("cache".into()).spawn(move || {
            for chore in queue {
                match chore {
                    // A blob that stays unflushed is verified at the next start.
                    Chore::Flush(digest, file) => drop(flusher.flush(digest, &file)),
                    Chore::Close(file) => drop(file),
                }
            }
        })?;
        let store = Self(Arc::new(Shared {
            disk,
            arriving: Mutex::default(),
            uploads: AtomicU64::new(0),
            loans,
            levels: Mutex::new(Levels::new(limits)),
            pushed: Mutex::default(),
            unpinned: Notify::new(),
            turn: tokio::sync::Mutex::default(),
            dropped: broadcast::channel(1024).0,
            chores,
        }));
        store.change(|levels| {
            owned.into_iter().for_each(|blob| levels.hold(blob));
            found.iter().for_each(|(blob, scopes)| levels.arrived(*blob, scopes));
        });
        store.trim_partials(limits.max_bytes)?;
        Ok(store)
    }

    /// Looks at the index.
    pub fn levels<T>(&self, look: impl FnOnce(&Levels) -> T) -> T {
        look(&self.0.levels.lock())
    }

    /// Changes the limits, and evicts what no longer fits.
    pub fn set_limits(&self, limits: Limits) {
        self.change(|levels| levels.set_limits(limits));
        self.0.unpinned.notify_waiters();
    }

    /// Tells of every blob that leaves the cache.
    pub fn watch_dropped(&self) -> broadcast::Receiver<BlobRef> {
        self.0.dropped.subscribe()
    }

    /// Opens a whole, verified blob.
    pub fn open_blob(&self, blob: BlobRef) -> io::Result<File> {
        self.levels(|levels| match levels.contains(blob) {
            true => File::open(self.0.disk.blob(blob.digest)),
            false => Err(io::Error::new(
                io::ErrorKind::NotFound,
                format!("blob {} is not in the cache", blob.digest),
            )),
        })
    }

    /// Owns these blobs until the guard is dropped.
    pub fn hold(&self, blobs: impl IntoIterator<Item = BlobRef>) -> Hold {
        let mut hold = Hold { store: self.clone(), blobs: BTreeSet::new() };
        blobs.into_iter().for_each(|blob| hold.add(blob));
        hold
    }

    /// Ends one lasting hold on each of these blobs.
    pub fn release(&self, blobs: impl IntoIterator<Item = BlobRef>) {
        self.change(|levels| blobs.into_iter().for_each(|blob| levels.release(blob)));
    }

    /// Pins all of these blobs together, as soon as they fit. It fails only if they never can.
    pub async fn reserve(&self, blobs: BTreeSet<BlobRef>) -> Result<Pins, Refusal> {
        let needs_no_room = self.levels(|levels| blobs.iter().all(|&blob| levels.owns(blob)));
        let _turn = if needs_no_room { None } else { Some(self.0.turn.lock().await) };
        loop {
            let unpinned = self.0.unpinned.notified();
            match self.change(|levels| levels.pin(&blobs)) {
                Ok(()) => return Ok(Pins { store: self.clone(), blobs }),
                Err(Refusal::Full) => {
                    // A task that is here now matters more than one that may come.
                    let pushed = self.0.pushed.lock().pop_first();
                    match pushed {
                        Some((_, blobs)) => self.unpin(&blobs),
                        None => unpinned.await,
                    }
                }
                Err(refusal) => return Err(refusal),
            }
        }
    }

    /// Keeps what was pushed ahead in the working set, until [`Store::unpush`] or until a task has
    /// no other room.
    pub fn keep_pushed(&self, digest: Digest, mut pins: Pins) {
        let earlier = self.0.pushed.lock().insert(digest, std::mem::take(&mut pins.blobs));
        // Dropping the guard ends an earlier push of the same, and wakes tasks that wait for room.
        pins.blobs = earlier.unwrap_or_default();
    }

    /// Makes what was pushed ahead an ordinary copy.
    pub fn unpush(&self, digest: Digest) {
        let pushed = self.0.pushed.lock().remove(&digest);
        self.unpin(&pushed.unwrap_or_default());
    }

    /// Keeps a blob that is already here for one more scope.
    pub fn share(&self, blob: BlobRef, scope: Scope) -> io::Result<()> {
        self.change(|levels| {
            if levels.contains(blob) {
                File::create(self.0.disk.marker(blob.digest, scope))?;
                levels.arrived(blob, &[scope]);
            }
            Ok(())
        })
    }

    /// Stops keeping a blob for a scope.
    pub fn withdraw(&self, blob: BlobRef, scope: Scope) {
        self.change(|levels| {
            remove(&self.0.disk.marker(blob.digest, scope));
            levels.withdraw(blob, scope);
        });
    }

    /// Waits until these blobs would survive a loss of power.
    pub fn flush(&self, blobs: &BTreeSet<BlobRef>) -> io::Result<()> {
        if blobs.is_empty() {
            return Ok(());
        }
        blobs.iter().try_for_each(|&blob| self.0.loans.flush(blob.digest, &self.open_blob(blob)?))?;
        self.0.disk.flush_names()
    }

    /// Reads a blob again, and drops it if it no longer has its digest. Says whether it is intact.
    pub fn verify(&self, blob: BlobRef) -> bool {
        self.0.disk.is_intact(blob.digest)
            || self.change(|levels| {
                let evicted_meanwhile = !levels.contains(blob);
                levels.discard(blob);
                evicted_meanwhile
            })
    }

    /// Evicts every copy that is not pinned, and gives what went.
    pub fn clear(&self) -> Vec<BlobRef> {
        self.change(|levels| {
            let victims: Vec<BlobRef> = levels.evictable().collect();
            victims.iter().for_each(|&blob| levels.discard(blob));
            victims
        })
    }

    /// Deletes interrupted downloads until the rest take at most so many bytes, and gives the bytes freed.
    pub fn trim_partials(&self, max_bytes: u64) -> io::Result<u64> {
        let arriving = self.0.arriving.lock();
        let active: Vec<_> = arriving.iter().map(|&blob| self.0.disk.partial(blob)).collect();
        self.0.disk.trim_partials(max_bytes, &active)
    }

    /// Makes a verified file visible as a blob. It replaces a file that is there, which mends one
    /// that was damaged.
    pub(crate) fn publish(
        &self,
        file: File,
        path: &Path,
        blob: BlobRef,
        scope: Option<Scope>,
    ) -> io::Result<()> {
        if self.levels(|levels| levels.owns(blob)) {
            // What it replaces may have been promised to be durable.
            self.0.loans.flush(blob.digest, &file)?;
        }
        self.change(|levels| {
            self.0.loans.replace(blob.digest, &file, path, &self.0.disk.blob(blob.digest))?;
            let marked = scope.map(|scope| File::create(self.0.disk.marker(blob.digest, scope))).transpose();
            levels.arrived(blob, scope.as_slice());
            marked
        })?;
        if scope.is_some() {
            drop(self.0.chores.try_send(Chore::Flush(blob.digest, file)));
        }
        Ok(())
    }

    pub(crate) fn unpin(&self, blobs: &BTreeSet<BlobRef>) {
        self.change(|levels| {
            // A blob that never arrived has no time to record.
            blobs
                .iter()
                .for_each(|blob| drop(self.0.loans.touch(blob.digest, &self.0.disk.blob(blob.digest))));
            levels.unpin(blobs);
        });
        self.0.unpinned.notify_waiters();
    }

    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut Levels) -> T) -> T {
        let mut levels = self.0.levels.lock();
        let result = change(&mut levels);
        for (blob, scopes) in levels.take_dropped() {
            let path = self.0.disk.blob(blob.digest);
            let last_handle = File::open(&path);
            remove(&path);
            scopes.into_iter().for_each(|scope| remove(&self.0.disk.marker(blob.digest, scope)));
            drop(last_handle.map(|file| self.0.chores.try_send(Chore::Close(file))));
            drop(self.0.dropped.send(blob));
        }
        result
    }
}

/// A file that cannot be deleted wastes space, and harms nothing else.
pub(crate) fn remove(path: &Path) {
    if let Err(error) = fs::remove_file(path)
        && error.kind() != io::ErrorKind::NotFound
    {
        tracing::warn!(path = %path.display(), %error, "cannot delete a file of the cache");
    }
}
