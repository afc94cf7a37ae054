//! The file behind a torrent: reading pieces for others, and storing those that arrive.

use std::collections::BTreeSet;
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};

use parking_lot::{Mutex, RwLock};
use tokio::sync::{Notify, mpsc};
use troc_cache::Store;
use troc_cache::internal::check_free_disk;
use troc_model::{BlobRef, NodeId};

use super::Description;
use crate::access::Claim;
use crate::mesh::{Distance, Layout, PieceSet};

/// What to tell the tracker of a neighbour. No distance means that it is lost.
pub(super) type Report = (NodeId, Option<Distance>);

pub(super) struct Torrent {
    pub(super) blob: BlobRef,
    pub(super) layout: Layout,
    /// Open for reading only, as a file that is open for writing cannot be run as a program.
    pub(super) file: File,
    /// This is `None` at a node that had the whole blob before.
    pub(super) arrival: Option<Arrival>,
}

/// The state that a download's task shares with the links that bring its pieces.
pub(super) struct Arrival {
    /// The right by which the tracker has admitted this node.
    pub(super) claim: Claim,
    pub(super) description: Description,
    /// This is `None` once the download has ended.
    pub(super) target: RwLock<Option<Target>>,
    /// The nodes that have sent a wrong piece.
    pub(super) liars: Mutex<BTreeSet<NodeId>>,
    pub(super) reports: mpsc::Sender<Report>,
    /// Whether bytes have come since the download's task last looked.
    pub(super) has_moved: AtomicBool,
    pub(super) fault: Mutex<Option<Fault>>,
    /// Wakes the download's task after a piece or a fault.
    pub(super) on_change: Notify,
}

pub(super) struct Target {
    pub(super) file: Arc<File>,
    /// How much of the file must not change, as it has gone into the blob's digest.
    pub(super) sealed: u64,
}

/// Why a download cannot go on, whoever sends its pieces.
pub(super) enum Fault {
    /// Bytes that had arrived before the swarm, and have gone into the digest, are wrong.
    WrongStart,
    Disk(io::Error),
}

impl Torrent {
    pub(super) fn has_been_lied_to_by(&self, node: NodeId) -> bool {
        self.arrival.as_ref().is_some_and(|arrival| arrival.liars.lock().contains(&node))
    }

    pub(super) fn read(&self, piece: u32) -> io::Result<Vec<u8>> {
        let mut bytes = vec![0; self.layout.bytes_of(piece) as usize];
        self.file.read_exact_at(&mut bytes, self.layout.range(piece).start)?;
        Ok(bytes)
    }

    /// The pieces that an earlier attempt has left in the file. This blocks.
    pub(super) fn find_pieces(&self, description: &Description) -> PieceSet {
        let len = self.file.metadata().map_or(0, |found| found.len());
        let is_right = |&piece: &u32| self.read(piece).is_ok_and(|bytes| description.matches(piece, &bytes));
        PieceSet::of(self.layout, self.layout.pieces_within(len).filter(is_right))
    }
}

impl Arrival {
    pub(super) fn note_movement(&self) {
        self.has_moved.store(true, Relaxed);
    }

    /// Writes a verified piece at its offset, and says whether it is now in the file.
    pub(super) fn store(&self, store: &Store, offset: u64, bytes: &[u8]) -> bool {
        // Held throughout, so that no write lands after its place has been sealed.
        let target = self.target.read();
        let Some(target) = &*target else { return false };
        let Err(fault) = target.write(store, offset, bytes) else { return true };
        self.fault.lock().get_or_insert(fault);
        self.on_change.notify_one();
        false
    }
}

impl Target {
    fn write(&self, store: &Store, offset: u64, bytes: &[u8]) -> Result<(), Fault> {
        let (old, new) = bytes.split_at(self.sealed.saturating_sub(offset).min(bytes.len() as u64) as usize);
        let mut kept = vec![0; old.len()];
        self.file.read_exact_at(&mut kept, offset).map_err(Fault::Disk)?;
        if kept != old {
            return Err(Fault::WrongStart);
        }
        check_free_disk(store, offset..offset + bytes.len() as u64).map_err(Fault::Disk)?;
        self.file.write_all_at(new, offset + old.len() as u64).map_err(Fault::Disk)
    }
}
