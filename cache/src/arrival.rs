//! Blobs on their way in: written, hashed and read by others all at once.

use std::fs::File;
use std::io;
use std::num::NonZeroU64;
use std::ops::Range;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::sync::Arc;

use bytes::Bytes;
use rustix::buffer::spare_capacity;
use rustix::io::{pread, retry_on_intr};
use tokio::sync::{mpsc, watch};
use tokio::task::JoinHandle;
use troc_model::{BlobRef, Digest, Hasher, Scope};

use crate::Store;
use crate::disk::{CHUNK_BYTES, Disk};

/// A download reads the disk's free space each time that it has grown by this much.
const DISK_CHECK_STEP_BYTES: u64 = 1 << 20;

/// Why a download was not stored.
#[derive(Debug, thiserror::Error)]
pub enum ArrivalError {
    /// The bytes are not the blob's. They have been deleted.
    #[error("the bytes do not match their digest")]
    Corrupt,
    /// This node's disk failed.
    #[error("cannot write to the cache: {0}")]
    Disk(#[from] io::Error),
}

enum ToHash {
    Bytes(Bytes),
    /// What is in the file already.
    Written(Range<u64>),
}

/// A download. Dropping it keeps what has arrived, for a later one to resume from.
pub struct Incoming {
    store: Store,
    blob: BlobRef,
    file: Arc<File>,
    len: watch::Sender<u64>,
    /// Hashing is the slowest step, so it has a thread of its own.
    hashing: Option<(mpsc::Sender<ToHash>, JoinHandle<io::Result<Digest>>)>,
}

impl Store {
    /// Starts or resumes the download of a blob, which the caller has pinned or holds.
    pub async fn receive(&self, blob: BlobRef) -> io::Result<Incoming> {
        let file = {
            let mut arriving = self.0.arriving.lock();
            let file = Arc::new(Disk::writable(&self.0.disk.partial(blob))?);
            arriving
                .insert(blob)
                .then_some(file)
                .ok_or_else(|| io::Error::other("it is already being fetched"))?
        };
        let (queue, chunks) = mpsc::channel(8);
        let hashed = file.clone();
        let hashing = Some((queue, tokio::task::spawn_blocking(move || hash(&hashed, chunks))));
        let mut incoming = Incoming { store: self.clone(), blob, file, len: watch::channel(0).0, hashing };
        let kept = match first_gap(&incoming.file)? {
            Some(gap) => gap,
            None => incoming.file.metadata()?.len(),
        };
        incoming.advance_to(kept.min(blob.size)).await?;
        Ok(incoming)
    }

    /// Fails if the disk is down to its reserve. The disk is read only if what is being written grows past a
    /// multiple of [`DISK_CHECK_STEP_BYTES`] on its way from `start` to `end`.
    pub(crate) fn check_free_disk(&self, start: u64, end: u64) -> io::Result<()> {
        if end / DISK_CHECK_STEP_BYTES <= start / DISK_CHECK_STEP_BYTES {
            return Ok(());
        }
        let free_bytes = self.0.disk.free_bytes();
        if self.0.space.lock().may_go_on_writing(free_bytes) {
            return Ok(());
        }
        Err(io::Error::new(io::ErrorKind::StorageFull, "the free disk is down to node.min_free_disk"))
    }

    /// Reads a whole blob for a receiver that checks the digest itself. This does not wait for a check here.
    pub fn reader(&self, blob: BlobRef) -> io::Result<BlobReader> {
        let file = Arc::new(self.open_unchecked(blob)?);
        Ok(BlobReader { size: blob.size, file, len: watch::channel(blob.size).1, checker: None })
    }

    /// Reads a whole blob for a receiver that does not check the digest. The last read fails if the file is
    /// damaged by then.
    pub(crate) fn checked_reader(&self, blob: BlobRef) -> io::Result<BlobReader> {
        Ok(BlobReader { checker: Some((self.clone(), blob)), ..self.reader(blob)? })
    }
}

/// Where the first hole of a file that was written out of order may begin. The file system knows holes only
/// by whole blocks, so the block before one may be part gap too.
fn first_gap(file: &File) -> io::Result<Option<u64>> {
    let metadata = file.metadata()?;
    // This fails for an empty file, which has no hole either.
    let hole =
        rustix::fs::seek(file, rustix::fs::SeekFrom::Hole(0)).ok().filter(|&hole| hole < metadata.len());
    Ok(hole.map(|hole| hole.saturating_sub(metadata.blksize())))
}

fn hash(file: &File, mut chunks: mpsc::Receiver<ToHash>) -> io::Result<Digest> {
    let mut hasher = Hasher::default();
    while let Some(chunk) = chunks.blocking_recv() {
        match chunk {
            ToHash::Bytes(bytes) => hasher.update(&bytes),
            ToHash::Written(range) => {
                for start in range.clone().step_by(CHUNK_BYTES) {
                    hasher.update(&read_at(file, start, range.end)?);
                }
            }
        }
    }
    Ok(hasher.finish())
}

fn read_at(file: &File, start: u64, end: u64) -> io::Result<Vec<u8>> {
    let len = (end - start).min(CHUNK_BYTES as u64) as usize;
    // Filling the buffer with zeros first would take a good part of the time of the read.
    let mut bytes = Vec::with_capacity(len);
    while bytes.len() < len {
        let offset = start + bytes.len() as u64;
        if retry_on_intr(|| pread(file, spare_capacity(&mut bytes), offset))? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        }
    }
    bytes.truncate(len);
    Ok(bytes)
}

impl Incoming {
    /// The blob that is expected.
    pub fn blob(&self) -> BlobRef {
        self.blob
    }

    /// How many bytes have arrived, from the start and without a gap.
    pub fn received(&self) -> u64 {
        *self.len.borrow()
    }

    /// Follows [`Incoming::received`].
    pub fn watch(&self) -> watch::Receiver<u64> {
        self.len.subscribe()
    }

    /// Reads the bytes as they arrive, before they are verified.
    pub fn reader(&self) -> BlobReader {
        BlobReader { size: self.blob.size, file: self.file.clone(), len: self.watch(), checker: None }
    }

    /// Adds the next bytes. If the future is dropped, they were added either whole or not at all.
    pub async fn append(&mut self, bytes: Bytes) -> io::Result<()> {
        let end = self.received() + bytes.len() as u64;
        self.store.check_free_disk(self.received(), end)?;
        self.file.write_all_at(&bytes, self.received())?;
        self.hash(ToHash::Bytes(bytes), end).await
    }

    /// The file, for a protocol that writes out of order and then calls [`Incoming::advance_to`].
    pub fn file(&self) -> Arc<File> {
        self.file.clone()
    }

    /// Notes that the file has been written up to here.
    pub async fn advance_to(&mut self, end: u64) -> io::Result<()> {
        let start = self.received();
        self.store.check_free_disk(self.received(), end)?;
        if end > start { self.hash(ToHash::Written(start..end), end).await } else { Ok(()) }
    }

    async fn hash(&mut self, chunk: ToHash, end: u64) -> io::Result<()> {
        let sent = match &self.hashing {
            Some((queue, _)) => queue.send(chunk).await.is_ok(),
            None => false,
        };
        if !sent {
            return Err(io::Error::other("cannot read back what was downloaded"));
        }
        self.len.send_replace(end);
        Ok(())
    }

    /// Verifies the blob and makes it visible, kept for a scope or else only while it is held.
    /// Only now is anything evicted for it.
    pub async fn commit(mut self, scope: Option<Scope>) -> Result<(), ArrivalError> {
        let Some((queue, hashing)) = self.hashing.take() else { return Err(ArrivalError::Corrupt) };
        drop(queue);
        let digest = hashing.await.map_err(io::Error::other)?;
        let path = self.store.0.disk.partial(self.blob);
        if !digest.is_ok_and(|digest| digest == self.blob.digest) || self.received() != self.blob.size {
            crate::disk::remove(&path);
            return Err(ArrivalError::Corrupt);
        }
        self.file.set_len(self.blob.size)?;
        let evicted = self.store.publish(self.file.try_clone()?, &path, self.blob, scope)?;
        if !evicted.is_empty() {
            let store = self.store.clone();
            tokio::task::spawn_blocking(move || store.delete_files(evicted))
                .await
                .map_err(io::Error::other)?;
        }
        Ok(())
    }
}

impl Drop for Incoming {
    fn drop(&mut self) {
        let parked = self.hashing.is_some();
        // A swarm can use the pieces past a gap, but only if the next download can tell that there is a gap.
        let must_cut = parked && !first_gap(&self.file).is_ok_and(|gap| gap.is_some());
        let cut = if must_cut { self.file.set_len(self.received()) } else { Ok(()) };
        self.store.0.arriving.lock().remove(&self.blob);
        let allowance = self.store.levels(|levels| levels.limits().max_bytes);
        if parked && let Err(error) = cut.and_then(|()| self.store.trim_partials(allowance)) {
            tracing::warn!(%error, "cannot tidy the interrupted downloads");
        }
    }
}

/// Reads a blob, waiting for bytes that have not arrived yet.
#[derive(Clone)]
pub struct BlobReader {
    size: u64,
    file: Arc<File>,
    len: watch::Receiver<u64>,
    /// If set, this store checks that the file is this blob, before the last bytes are given.
    checker: Option<(Store, BlobRef)>,
}

impl BlobReader {
    /// The size of the whole blob.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// Whether both read one file, as they do if this one's download has become the other's blob.
    pub fn is_same_file(&self, other: &Self) -> io::Result<bool> {
        Ok(self.file.metadata()?.ino() == other.file.metadata()?.ino())
    }

    /// Lets the kernel write out the first so many bytes, and take back their memory.
    pub fn page_out(&self, bytes: NonZeroU64) {
        _ = rustix::fs::fadvise(&self.file, 0, Some(bytes), rustix::fs::Advice::DontNeed);
    }
    /// Some bytes from this offset on, or none at the end. It fails if the download is given up.
    pub async fn read_at(&mut self, offset: u64, max_bytes: usize) -> io::Result<Bytes> {
        if offset >= self.size {
            return Ok(Bytes::new());
        }
        let given_up = |_| io::Error::new(io::ErrorKind::UnexpectedEof, "the download was given up");
        let len = *self.len.wait_for(|&len| len > offset).await.map_err(given_up)?;
        let bytes = read_at(&self.file, offset, len.min(offset + max_bytes as u64))?;
        if offset + bytes.len() as u64 == self.size
            && let Some((store, blob)) = self.checker.clone()
        {
            let file = self.file.clone();
            tokio::task::spawn_blocking(move || store.check(blob, &file)).await??;
        }
        Ok(bytes.into())
    }
}
