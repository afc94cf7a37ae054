//! Unpacking a tree into the cache.

use std::fs;
use std::io;
use std::os::unix::fs::lchown;
use std::path::Path;
use std::sync::atomic::Ordering::SeqCst;

use serde::Serialize;
use troc_model::internal::bundle::disk_bytes_for;
use troc_model::{BlobRef, Digest, EntryKind, Input, JobId, Scope};

use super::Unpacked;
use super::checks::Seal;
use super::folder::{self, Label, ROOT};
use super::survey::WrittenFiles;
use crate::checks::Lost;
use crate::known_blobs::key_of;
use crate::{Restorer, Store, bundle};

/// A file takes about 80 bytes in a folder's listing, and up to 4 KiB more than its size on the disk.
const SLACK_PER_LISTING_BYTE: u64 = 50;

/// How the files of an input are stored in its blobs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub enum Packing {
    /// In compressed chunks, as software is.
    Bundle,
    /// Uncompressed, as an ordinary input folder is.
    Folder,
}

/// An input that can be unpacked.
#[derive(Clone, Debug)]
pub struct Packed {
    input: Input,
    packing: Packing,
    listing: Digest,
    entry: BlobRef,
}

impl Packed {
    /// Gives `None` unless the input is a folder whose listing is a blob.
    pub fn new(input: &Input, packing: Packing) -> Option<Self> {
        let Input::Folder { tree, bytes } = input else { return None };
        let listing = tree.blob()?;
        let slack =
            if packing == Packing::Folder { listing.size.saturating_mul(SLACK_PER_LISTING_BYTE) } else { 0 };
        let size = bytes.saturating_add(slack);
        // With its bits inverted, this is not the digest of any bytes that someone could find.
        let digest = Digest(key_of(&("unpacked", listing, bytes, packing)).0.map(|byte| !byte));
        Some(Self { input: input.clone(), packing, listing: listing.digest, entry: BlobRef { digest, size } })
    }

    /// The input.
    pub fn input(&self) -> &Input {
        &self.input
    }

    /// The entry that the unpacked tree has in the cache's index. Pinning it reserves the tree's room.
    pub fn entry(&self) -> BlobRef {
        self.entry
    }

    /// Finds the unpacked tree, if the cache keeps it for this scope.
    pub fn find(&self, store: &Store, scope: Scope) -> Option<Unpacked> {
        store.find_unpacked(self.entry, scope)
    }

    /// Like [`find`](Self::find), but fails with the error for a lost blob if the tree has been evicted or
    /// dropped.
    pub fn require(&self, store: &Store, scope: Scope) -> io::Result<Unpacked> {
        self.find(store, scope).ok_or_else(|| Lost::Absent(self.entry.digest).into())
    }

    /// Unpacks the input for a job unless that has been done, and keeps the tree for one more scope. The caller has
    /// pinned the [entry](Self::entry) and all the input's blobs. The files are given to `owner`, if there is one.
    pub async fn unpack(
        &self,
        store: &Store,
        job: JobId,
        scope: Scope,
        owner: Option<u32>,
    ) -> io::Result<Unpacked> {
        let turn = store.0.trees.turns.take(self.entry).await;
        if let Some(tree) = self.find(store, scope) {
            return Ok(tree);
        }
        let (packed, store) = (self.clone(), store.clone());
        let unpacking = tokio::task::spawn_blocking(move || {
            // The caller may give up, and drop its pins. The tree is finished for the next run all the same.
            let _hold = store.hold([packed.entry]);
            let _turn = turn;
            if !store.levels(|levels| levels.contains(packed.entry)) {
                packed.add_to(&store, job, owner)?;
            }
            store.share(packed.entry, scope)?;
            packed.require(&store, scope)
        });
        unpacking.await?
    }

    fn add_to(&self, store: &Store, job: JobId, owner: Option<u32>) -> io::Result<()> {
        let (trees, parent) = (&store.0.trees, store.0.disk.trees());
        let unfinished = parent.join(format!("unfinished-{}", fastrand::u64(..)));
        let mut written_bytes = 0;
        let on_created = |path: &Path, disk_bytes: u64| {
            trees.written_bytes.fetch_add(disk_bytes, SeqCst);
            written_bytes += disk_bytes;
            store.check_free_disk(written_bytes - disk_bytes, written_bytes)?;
            owner.map_or(Ok(()), |owner| lchown(path, Some(owner), Some(owner)))
        };
        let added = self.write(store, &unfinished, on_created).and_then(|written| {
            let (mut seal, checksum) = Seal::of_new(&unfinished.join(ROOT), &written)?;
            seal.add_job(job);
            let label = Label { entry: self.entry, listing: self.listing, checksum };
            let folder = parent.join(label.new_name());
            fs::rename(&unfinished, &folder)?;
            let _file = store.0.files.lock(self.entry.digest);
            let earlier = trees.insert(folder, label, Some(seal));
            store.change(|levels| levels.arrived(self.entry, &[]));
            Ok(earlier)
        });
        trees.written_bytes.fetch_sub(written_bytes, SeqCst);
        folder::remove(&unfinished);
        if let Some(earlier) = added? {
            folder::remove(&earlier);
        }
        Ok(())
    }

    fn write(
        &self,
        store: &Store,
        folder: &Path,
        mut on_created: impl FnMut(&Path, u64) -> io::Result<()>,
    ) -> io::Result<WrittenFiles> {
        fs::create_dir_all(folder)?;
        let root = folder.join(ROOT);
        if self.packing == Packing::Bundle {
            return bundle::unpack(store, &self.input, &root, on_created);
        }
        let mut restorer = Restorer::new(store);
        let tree = restorer.tree(self.input.content())?;
        if tree.bytes() > self.input.bytes() {
            return Err(io::Error::other("a folder is larger than it is said to be"));
        }
        for entry in tree.entries() {
            let path = root.join(entry.path.as_path());
            restorer.create(&path, &entry.kind).map_err(|error| error.cause)?;
            let size = if let EntryKind::File(_, content) = &entry.kind { content.size() } else { 0 };
            on_created(&path, disk_bytes_for(size))?;
        }
        crate::restore::stamp_folders(&root, &tree).map_err(|error| error.cause)?;
        Ok(WrittenFiles::new())
    }
}
