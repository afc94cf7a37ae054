//! The cache on disk: [`Levels`], with its decisions carried out.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::File;
use std::io;
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicU64, Ordering};

use parking_lot::Mutex;
use tokio::sync::{Notify, broadcast};
use troc_model::{BlobRef, Digest, Scope};

use crate::chores::{Chores, Dropped};
use crate::disk::{Disk, remove};
use crate::files::Files;
use crate::space::Space;
use crate::unpacked::Trees;
use crate::{Hold, Levels, Limits};

/// A long list of blobs is released in steps of this many, so that others get the index in between.
const RELEASES_PER_STEP: usize = 1024;
/// With more blobs to flush than this, the whole file system is flushed, which waits for the disk only once.
const MAX_SINGLE_FLUSHES: usize = 512;

pub(crate) struct Shared {
    pub(crate) disk: Disk,
    pub(crate) arriving: Mutex<BTreeSet<BlobRef>>,
    uploads: AtomicU64,
    /// A blob's file is locked before the index, never after it.
    pub(crate) files: Files,
    /// No disk work is done under this lock, because async threads take it.
    levels: Mutex<Levels>,
    /// What was pushed ahead of the tasks that will need it, by the digest that it was pushed as.
    pub(crate) pushed: Mutex<BTreeMap<Digest, BTreeSet<BlobRef>>>,
    /// This is locked before the index, and no disk work is done under it either.
    pub(crate) space: Mutex<Space>,
    /// Wakes the requests that wait for room.
    pub(crate) room_changed: Notify,
    pub(crate) dropped: broadcast::Sender<BlobRef>,
    /// The blobs that were served without a check, and those that have failed one.
    pub(crate) suspects: broadcast::Sender<BlobRef>,
    pub(crate) chores: Chores,
    pub(crate) trees: Trees,
}

/// A cheap handle to a node's blobs.
///
/// Holding, releasing, pinning and changing the limits do no disk work. A blob that they drop leaves the index
/// at once, and another thread deletes its file.
#[derive(Clone)]
pub struct Store(pub(crate) Arc<Shared>);

impl Store {
    /// Opens a cache and finds what it held. `owned` has a blob once for each lasting hold on it.
    pub fn open(root: &Path, limits: Limits, owned: impl IntoIterator<Item = BlobRef>) -> io::Result<Self> {
        let disk = Disk::open(root)?;
        let found = disk.scan()?;
        let (chores, queues) = Chores::new();
        let store = Self(Arc::new(Shared {
            disk,
            arriving: Mutex::default(),
            uploads: AtomicU64::new(0),
            files: Files::default(),
            levels: Mutex::new(Levels::new(limits)),
            pushed: Mutex::default(),
            space: Mutex::default(),
            room_changed: Notify::new(),
            dropped: broadcast::channel(1024).0,
            suspects: broadcast::channel(1024).0,
            chores,
            trees: Trees::default(),
        }));
        for (folder, label) in found.iter().filter_map(|found| found.tree.clone()) {
            store.0.trees.insert_found(folder, label);
        }
        queues.start(&store)?;
        store.change(|levels| {
            owned.into_iter().for_each(|blob| levels.hold(blob));
            found.iter().for_each(|found| levels.arrived(found.blob, &found.scopes));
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
        self.0.room_changed.notify_waiters();
    }

    /// Tells of every blob that leaves the cache.
    pub fn watch_dropped(&self) -> broadcast::Receiver<BlobRef> {
        self.0.dropped.subscribe()
    }

    /// Owns these blobs until the guard is dropped.
    pub fn hold(&self, blobs: impl IntoIterator<Item = BlobRef>) -> Hold {
        let mut hold = Hold { store: self.clone(), blobs: BTreeSet::new() };
        blobs.into_iter().for_each(|blob| hold.add(blob));
        hold
    }

    /// Ends one lasting hold on each of these blobs.
    pub fn release(&self, blobs: impl IntoIterator<Item = BlobRef>) {
        for step in Vec::from_iter(blobs).chunks(RELEASES_PER_STEP) {
            self.change(|levels| step.iter().for_each(|&blob| levels.release(blob)));
        }
    }

    /// Keeps a blob that is already here for one more scope.
    pub fn share(&self, blob: BlobRef, scope: Scope) -> io::Result<()> {
        let _file = self.0.files.lock(blob.digest);
        // The hold keeps the blob from being evicted while its marker is made.
        let _hold = self.hold([blob]);
        if self.levels(|levels| levels.contains(blob)) {
            File::create(self.0.disk.marker(blob.digest, scope))?;
            self.change(|levels| levels.arrived(blob, &[scope]));
        }
        Ok(())
    }

    /// Stops keeping a blob for a scope.
    pub fn withdraw(&self, blob: BlobRef, scope: Scope) {
        let _file = self.0.files.lock(blob.digest);
        remove(&self.0.disk.marker(blob.digest, scope));
        self.change(|levels| levels.withdraw(blob, scope));
    }

    /// Waits until these blobs would survive a loss of power.
    pub fn flush(&self, blobs: &BTreeSet<BlobRef>) -> io::Result<()> {
        if blobs.is_empty() {
            return Ok(());
        }
        let mut unflushed = Vec::new();
        for &blob in blobs {
            let metadata = self.open_blob(blob)?.metadata()?;
            if !metadata.permissions().readonly() {
                unflushed.push((blob, metadata.ino()));
            }
        }
        let is_flushed_at_once = unflushed.len() > MAX_SINGLE_FLUSHES;
        if is_flushed_at_once {
            self.0.disk.flush_all()?;
        }
        for (blob, inode) in unflushed {
            let file = self.open_blob(blob)?;
            // Another upload of the same bytes may have replaced the file.
            if is_flushed_at_once && file.metadata()?.ino() == inode {
                self.0.files.mark_flushed(blob.digest, &file)?;
            } else {
                self.0.files.flush(blob.digest, &file)?;
            }
        }
        self.0.disk.flush_names()
    }

    /// Evicts every copy that is not pinned, and gives what went.
    pub fn clear(&self) -> Vec<BlobRef> {
        let (victims, dropped) = self.change_index(|levels| {
            let victims: Vec<BlobRef> = levels.evictable().collect();
            victims.iter().for_each(|&blob| levels.discard(blob));
            victims
        });
        self.delete_files(dropped);
        victims
    }

    /// Deletes interrupted downloads until the rest take at most so many bytes, and gives the bytes freed.
    pub fn trim_partials(&self, max_bytes: u64) -> io::Result<u64> {
        // Deleting a large file takes long, so under the lock the files are only moved away.
        let mut moved = Vec::new();
        let arriving = self.0.arriving.lock();
        let active: Vec<_> = arriving.iter().map(|&blob| self.0.disk.partial(blob)).collect();
        let freed = self.0.disk.trim_partials(max_bytes, &active, |path| {
            let aside = self.new_upload_path();
            // A full disk may have no room for the new name.
            std::fs::rename(path, &aside).or_else(|_| std::fs::remove_file(path))?;
            moved.push(aside);
            Ok(())
        });
        drop(arriving);
        moved.iter().for_each(|path| remove(path));
        freed
    }

    /// Makes a verified file visible as a blob. It replaces a file that is there, which mends one that was
    /// damaged. Gives the blobs that were evicted for it. The caller must delete their files.
    pub(crate) fn publish(
        &self,
        file: File,
        path: &Path,
        blob: BlobRef,
        scope: Option<Scope>,
    ) -> io::Result<Vec<Dropped>> {
        if self.0.files.lock(blob.digest).is_lent() {
            // The borrowers of the file that is replaced must learn whether it was damaged.
            _ = self.open_blob(blob);
        }
        if self.levels(|levels| levels.owns(blob)) {
            // What it replaces may have been promised to be durable.
            self.0.files.flush(blob.digest, &file)?;
        }
        let place = self.0.disk.blob(blob.digest);
        // The room of a replaced file is freed when this is closed, which is after the lock is released.
        let _replaced = File::open(&place);
        let mut locked = self.0.files.lock(blob.digest);
        locked.replace(&file, path, &place)?;
        let marked = scope.map(|scope| File::create(self.0.disk.marker(blob.digest, scope))).transpose();
        let ((), dropped) = self.change_index(|levels| {
            // A file that was cut or extended while the node was stopped is listed with its wrong size.
            if let Some(misfit) = levels.find(blob.digest).filter(|&found| found != blob) {
                levels.discard(misfit);
            }
            levels.arrived(blob, scope.as_slice());
        });
        drop(locked);
        if let Err(error) = marked {
            self.0.chores.delete(dropped);
            return Err(error);
        }
        if scope.is_some() {
            self.0.chores.flush(blob.digest, file);
        }
        Ok(dropped)
    }

    /// A new, unused path in the cache's folder, for a file that is not a blob yet.
    pub(crate) fn new_upload_path(&self) -> PathBuf {
        self.0.disk.upload(self.0.uploads.fetch_add(1, Ordering::Relaxed))
    }

    /// Changes the index, and has the files of the blobs that it drops deleted in the background.
    pub(crate) fn change<T>(&self, change: impl FnOnce(&mut Levels) -> T) -> T {
        let (result, dropped) = self.change_index(change);
        self.0.chores.delete(dropped);
        result
    }

    /// Changes the index, and gives the blobs that it has dropped. The caller must delete their files.
    pub(crate) fn change_index<T>(&self, change: impl FnOnce(&mut Levels) -> T) -> (T, Vec<Dropped>) {
        let mut levels = self.0.levels.lock();
        let result = change(&mut levels);
        let dropped = levels.take_dropped();
        self.0.chores.expect_deletion(&dropped);
        (result, dropped)
    }
}
