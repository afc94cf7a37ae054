//! Finding room in the cache and on its disk: [`Space`], with its decisions carried out.

use std::collections::BTreeSet;
use std::io;

use troc_model::internal::DiskOfRuns;
use troc_model::{BlobRef, Digest};

use crate::space::{NoDisk, NoRoom, Space};
use crate::{Levels, Pins, Refusal, Store};

/// A reading of the disk is repeated up to this often, if a blob arrives or leaves meanwhile.
const MAX_READINGS: usize = 3;

/// What the cache's disk has room for.
#[derive(Clone, Copy, Debug)]
pub struct Room {
    /// How much more could be written if every copy were evicted that may be. With none, the disk is full.
    pub spare_bytes: u64,
    /// The part of `spare_bytes` that is not promised to a run.
    pub unpromised_bytes: u64,
}

#[derive(Default)]
struct Reading {
    /// The disk's free space, plus what active downloads and unpackings have written, plus `lingering_bytes`.
    free_bytes: u64,
    /// What can be freed without evicting anything: the files of dropped blobs, and interrupted downloads.
    lingering_bytes: u64,
}

impl From<NoDisk> for io::Error {
    fn from(lack: NoDisk) -> Self {
        Self::new(io::ErrorKind::StorageFull, lack)
    }
}

impl Store {
    /// Pins all of these blobs together, as soon as they fit. It fails only if they never can.
    pub async fn reserve(&self, blobs: BTreeSet<BlobRef>) -> Result<Pins, Refusal> {
        // Only a store that was given a reserve through the internal module can lack disk.
        let too_large = |lack: NoDisk| Refusal::TooLarge { needed: lack.needed_bytes, max: lack.room_bytes };
        self.reserve_on_disk(blobs).await?.map_err(too_large)
    }

    /// Like [`Self::reserve`], but the inner error says that the disk lacks room.
    pub(crate) async fn reserve_on_disk(
        &self,
        blobs: BTreeSet<BlobRef>,
    ) -> Result<Result<Pins, NoDisk>, Refusal> {
        // The guard ends the request, also if this future is dropped.
        let ticket = self.0.space.lock().new_request();
        let mut pins = Pins { store: self.clone(), ticket, blobs: BTreeSet::new() };
        loop {
            let room_changed = self.0.room_changed.notified();
            let (answer, must_tidy) =
                self.decide(0, |space, levels, free| space.pin(ticket, &blobs, levels, free));
            match answer {
                Ok(()) => {
                    pins.blobs = blobs;
                    // A request may have waited only because it was this one's turn.
                    self.0.room_changed.notify_waiters();
                    if must_tidy {
                        let store = self.clone();
                        _ = tokio::task::spawn_blocking(move || store.delete_lingering_files()).await;
                    }
                    return Ok(Ok(pins));
                }
                Err(NoRoom::NotYet) => {
                    // A task that is here now matters more than one that may come.
                    let pushed = self.0.pushed.lock().pop_first();
                    match pushed {
                        Some((_, blobs)) => self.unpin(&blobs),
                        None => room_changed.await,
                    }
                }
                Err(NoRoom::InCache(refusal)) => return Err(refusal),
                Err(NoRoom::OnDisk(lack)) => return Ok(Err(lack)),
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

    pub(crate) fn unpin(&self, blobs: &BTreeSet<BlobRef>) {
        let copies = self.change(|levels| {
            levels.unpin(blobs);
            let is_copy = |blob: &&BlobRef| levels.contains(**blob) && !levels.owns(**blob);
            blobs.iter().filter(is_copy).map(|blob| blob.digest).collect()
        });
        self.0.chores.record_use(copies);
        self.0.room_changed.notify_waiters();
    }

    pub(crate) fn set_disk_of_runs(&self, runs: DiskOfRuns) {
        self.0.space.lock().set_runs(runs);
    }

    /// Reads the disk, evicts the copies that are in the way, and has waiting requests try again. This blocks.
    pub(crate) fn measure_room(&self) -> Room {
        let (mut room, must_tidy) = self.evict_for(0);
        if must_tidy {
            self.delete_lingering_files();
        }
        while room.spare_bytes == 0 {
            let Some((_, pushed)) = self.0.pushed.lock().pop_first() else { break };
            self.unpin(&pushed);
            room = self.evict_for(0).0;
        }
        self.0.room_changed.notify_waiters();
        room
    }

    /// Evicts copies until so many bytes can be written, as far as there are any to evict. This blocks.
    pub(crate) fn give_way_to(&self, bytes: u64) {
        if self.evict_for(bytes).1 {
            self.delete_lingering_files();
        }
    }

    /// Evicts copies for bytes that a run is about to write. It fails if they would take the reserve. This blocks.
    pub(crate) fn claim_for_copy(&self, bytes: u64) -> Result<(), NoDisk> {
        let (answer, must_tidy) = self.decide(0, |space, levels, free| space.begin_copy(bytes, levels, free));
        if must_tidy {
            self.delete_lingering_files();
        }
        answer
    }

    /// Evicts copies until `bytes` could be written. Also says whether lingering files must be deleted first.
    fn evict_for(&self, bytes: u64) -> (Room, bool) {
        self.decide(bytes, |space, levels, free| {
            let spare_bytes = space.spare_bytes(levels, free);
            let unpromised_bytes = space.unpromised_bytes(levels, free);
            space.evict_for(bytes, levels, free);
            Room { spare_bytes, unpromised_bytes }
        })
    }

    /// Reads the disk, and calls `decide` with its free bytes. Also says whether lingering files must be deleted
    /// to make room for the expected blobs and for `coming_bytes` more.
    fn decide<T>(
        &self,
        coming_bytes: u64,
        decide: impl FnOnce(&mut Space, &mut Levels, u64) -> T,
    ) -> (T, bool) {
        let has_reserve = self.0.space.lock().floor_bytes() > 0;
        let reading = if has_reserve { self.read_disk() } else { Reading::default() };
        let mut space = self.0.space.lock();
        self.change(|levels| {
            let decision = decide(&mut space, levels, reading.free_bytes);
            let really_free_bytes = reading.free_bytes.saturating_sub(reading.lingering_bytes);
            (decision, has_reserve && really_free_bytes < space.needed_free_bytes(coming_bytes, levels))
        })
    }

    fn read_disk(&self) -> Reading {
        let index_now = || self.levels(|levels| (levels.usage(), self.0.chores.bytes_to_delete()));
        let mut reading = Reading::default();
        for _ in 0..MAX_READINGS {
            let before @ (_, dropped_bytes) = index_now();
            let active = self.0.arriving.lock().clone();
            let (arrived_bytes, interrupted_bytes) = self.0.disk.partial_bytes(&active);
            let lingering_bytes = dropped_bytes + interrupted_bytes;
            let free_bytes = self
                .0
                .disk
                .free_bytes()
                .saturating_add(arrived_bytes + self.0.trees.written_bytes() + lingering_bytes);
            reading = Reading { free_bytes, lingering_bytes };
            if index_now() == before {
                break;
            }
        }
        reading
    }

    fn delete_lingering_files(&self) {
        if let Err(error) = self.trim_partials(0) {
            tracing::warn!(%error, "cannot delete the interrupted downloads");
        }
        self.0.chores.wait_until_deleted();
    }
}
