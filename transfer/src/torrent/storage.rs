//! Lets librqbit read a blob, or write a download, through a file that is already open.

use std::fs::File;
use std::os::unix::fs::{FileExt, MetadataExt};
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering::Relaxed};

use anyhow::{Result, ensure};
use librqbit::storage::{BoxStorageFactory, StorageFactory, StorageFactoryExt, TorrentStorage};
use librqbit::{ManagedTorrentShared, TorrentMetadata};
use librqbit_core::lengths::ValidPieceIndex;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;

use crate::Protocol;
use crate::meter::Meter;

pub(super) struct Pieces {
    file: Arc<File>,
    meter: Arc<Meter>,
    /// False while librqbit checks a seed's file, when reads are not uploads.
    pub(super) is_uploading: AtomicBool,
    /// How much of the file must not change, as it has gone into the blob's digest.
    pub(super) sealed: RwLock<u64>,
    /// Bytes written or uploaded, which shows whether anything moves.
    pub(super) moved: AtomicU64,
    /// The pieces that have been verified since the caller last took them.
    pub(super) completed: Mutex<Vec<u32>>,
    pub(super) on_completed: Notify,
}

#[derive(Clone)]
pub(super) struct Storage(pub(super) Arc<Pieces>);

impl Storage {
    pub(super) fn new(file: Arc<File>, meter: Arc<Meter>, sealed: u64) -> Self {
        Self(Arc::new(Pieces {
            file,
            meter,
            is_uploading: AtomicBool::new(false),
            sealed: RwLock::new(sealed),
            moved: AtomicU64::new(0),
            completed: Mutex::default(),
            on_completed: Notify::new(),
        }))
    }

    /// Whether the file has lost its name, as when it was damaged and the blob has been stored anew.
    pub(super) fn is_deleted(&self) -> bool {
        self.0.file.metadata().is_ok_and(|found| found.nlink() == 0)
    }
}

impl StorageFactory for Storage {
    type Storage = Self;

    fn create(&self, _: &ManagedTorrentShared, _: &TorrentMetadata) -> Result<Self> {
        Ok(self.clone())
    }

    fn clone_box(&self) -> BoxStorageFactory {
        self.clone().boxed()
    }
}

impl TorrentStorage for Storage {
    fn init(&mut self, _: &ManagedTorrentShared, _: &TorrentMetadata) -> Result<()> {
        Ok(())
    }

    /// Reading past the end of a new download fails, which ends librqbit's first check at once.
    fn pread_exact(&self, _: usize, offset: u64, buffer: &mut [u8]) -> Result<()> {
        self.0.file.read_exact_at(buffer, offset)?;
        if self.0.is_uploading.load(Relaxed) {
            self.0.moved.fetch_add(buffer.len() as u64, Relaxed);
            self.0.meter.up.count(Protocol::Bittorrent, buffer.len());
            self.0.meter.up.charge(buffer.len());
        }
        Ok(())
    }

    fn pwrite_all(&self, _: usize, offset: u64, bytes: &[u8]) -> Result<()> {
        // Held throughout, so that no write lands after its place has been sealed.
        let sealed = self.0.sealed.read();
        let (old, new) = bytes.split_at(sealed.saturating_sub(offset).min(bytes.len() as u64) as usize);
        let mut kept = vec![0; old.len()];
        self.0.file.read_exact_at(&mut kept, offset)?;
        ensure!(kept == old, "a seed contradicts the bytes that have arrived");
        self.0.file.write_all_at(new, offset + old.len() as u64)?;
        self.0.moved.fetch_add(bytes.len() as u64, Relaxed);
        self.0.meter.down.count(Protocol::Bittorrent, bytes.len());
        self.0.meter.down.charge(bytes.len());
        Ok(())
    }

    fn on_piece_completed(&self, piece: ValidPieceIndex) -> Result<()> {
        self.0.completed.lock().push(piece.get());
        self.0.on_completed.notify_one();
        Ok(())
    }

    fn take(&self) -> Result<Box<dyn TorrentStorage>> {
        Ok(Box::new(self.clone()))
    }

    // The cache owns the file, its name and its length.

    fn ensure_file_length(&self, _: usize, _: u64) -> Result<()> {
        Ok(())
    }

    fn remove_file(&self, _: usize, _: &Path) -> Result<()> {
        Ok(())
    }

    fn remove_directory_if_empty(&self, _: &Path) -> Result<()> {
        Ok(())
    }
}
