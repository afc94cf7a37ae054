//! The model of a node's disk: what may be written, what must wait, and which copies give way. This does no IO.
//!
//! ```text
//!  ├── taken ─────────────────────────────┼─ spare ──────────────────────────┼─ expected ─┼─ floor ─┤
//!   others' files, owned blobs,            copies that may be evicted, and     pinned blobs  the reserve,
//!   pinned copies, what runs have written  free space. Part may be promised    on their way  and a margin
//! ```
//!
//! Every byte is in one part. So what a run has written is no longer promised to it, and a blob that has
//! arrived is no longer expected.

use std::collections::{BTreeMap, BTreeSet};

use troc_model::BlobRef;
use troc_model::internal::DiskOfRuns;
use troc_model::units::Size;

use crate::{Levels, Refusal};

/// Tasks are stopped this far above the reserve, as they go on writing until they are next checked.
const MARGIN_BYTES: u64 = 8 << 20;
/// Copies are evicted ahead of need until the spare disk divided by this is free, so that a task seldom waits.
const FREE_PART_OF_SPARE: u64 = 8;
const MOST_FREED_AHEAD_BYTES: u64 = 256 << 20;

/// The disk lacks room for something.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error(
    "{} of data does not fit the {} that this node's disk has beyond node.min_free_disk; free some disk there",
    Size(*needed_bytes),
    Size(*room_bytes)
)]
pub struct NoDisk {
    /// How much was to be written.
    pub needed_bytes: u64,
    /// How much could be.
    pub room_bytes: u64,
}

/// Why blobs have not been pinned.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum NoRoom {
    /// There will be room once other blobs are unpinned, or runs end. The request keeps its place.
    NotYet,
    /// The blobs would not fit in an empty cache.
    InCache(Refusal),
    /// The disk lacks room, and the node cannot make any. For owned blobs, it lacks room at this moment.
    OnDisk(NoDisk),
}

/// Names one request to pin blobs. An earlier request has a lower ticket.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Ticket(u64);

/// Decides what the disk under a cache has room for.
///
/// Methods take `free_bytes`: the disk's free space, plus the part of each expected blob that has been written.
/// After a method that changes the [`Levels`], the caller deletes what [`Levels::take_dropped`] gives.
#[derive(Debug, Default)]
pub struct Space {
    /// None if the disk is not looked after, so that only the cache's limits apply.
    reserve_bytes: Option<u64>,
    runs: DiskOfRuns,
    /// The size of the files that runs are copying.
    copying_bytes: u64,
    last_ticket: u64,
    waiting: BTreeMap<Ticket, BTreeSet<BlobRef>>,
    /// The requests that were granted while an earlier one waited, and are still pinned.
    overtakers: BTreeMap<Ticket, BTreeSet<BlobRef>>,
}

impl Space {
    /// Sets how much of the disk must stay free.
    pub fn set_reserve(&mut self, bytes: u64) {
        self.reserve_bytes = Some(bytes);
    }

    /// Notes what the node's runs now take.
    pub fn set_runs(&mut self, runs: DiskOfRuns) {
        self.runs = runs;
    }

    /// The free space at which tasks and downloads must stop writing.
    pub fn floor_bytes(&self) -> u64 {
        self.reserve_bytes.map_or(0, |reserve| reserve.saturating_add(MARGIN_BYTES))
    }

    /// Whether a download may go on while the disk has `really_free_bytes`. Room was made for it, but a task or
    /// another program may have taken that since. It may use half of the margin, so tasks are stopped first.
    pub fn may_go_on_writing(&self, really_free_bytes: u64) -> bool {
        really_free_bytes >= self.floor_bytes().saturating_sub(MARGIN_BYTES / 2)
    }

    /// How much more the node could write if it evicted every copy that it may. With none, the disk is full.
    pub fn spare_bytes(&self, levels: &Levels, free_bytes: u64) -> u64 {
        if self.reserve_bytes.is_none() {
            return u64::MAX;
        }
        let kept = self.floor_bytes().saturating_add(levels.expected_bytes());
        free_bytes.saturating_add(levels.evictable_bytes()).saturating_sub(kept)
    }

    /// The spare disk that is not promised to a run, and so could take blobs.
    pub fn unpromised_bytes(&self, levels: &Levels, free_bytes: u64) -> u64 {
        self.spare_bytes(levels, free_bytes).saturating_sub(self.promised_bytes())
    }

    /// How much must be free for `coming_bytes` to be written, beside all that is expected or promised.
    pub(crate) fn needed_free_bytes(&self, coming_bytes: u64, levels: &Levels) -> u64 {
        let parts = [self.floor_bytes(), levels.expected_bytes(), self.promised_bytes(), coming_bytes];
        parts.into_iter().fold(0, u64::saturating_add)
    }

    /// Evicts copies until `coming_bytes` could be written, beside all that is expected or promised.
    pub fn evict_for(&self, coming_bytes: u64, levels: &mut Levels, mut free_bytes: u64) {
        if self.reserve_bytes.is_none() {
            return;
        }
        let ahead = (self.spare_bytes(levels, free_bytes) / FREE_PART_OF_SPARE).min(MOST_FREED_AHEAD_BYTES);
        let wanted_bytes = self.needed_free_bytes(coming_bytes, levels).saturating_add(ahead);
        while free_bytes < wanted_bytes
            && let Some(evicted) = levels.evict_least_recently_used()
        {
            free_bytes += evicted.size;
        }
    }

    /// Makes room for a file that a run is about to copy, and keeps that room from others until
    /// [`end_copy`](Self::end_copy). A run may copy into the room that is promised to runs.
    pub fn begin_copy(
        &mut self,
        needed_bytes: u64,
        levels: &mut Levels,
        free_bytes: u64,
    ) -> Result<(), NoDisk> {
        let room_bytes = self.spare_bytes(levels, free_bytes).saturating_sub(self.copying_bytes);
        if needed_bytes > room_bytes {
            return Err(NoDisk { needed_bytes, room_bytes });
        }
        self.copying_bytes += needed_bytes;
        self.evict_for(0, levels, free_bytes);
        Ok(())
    }

    /// Ends a copy of this size, whether or not it was written.
    pub fn end_copy(&mut self, bytes: u64) {
        self.copying_bytes -= bytes;
    }

    fn promised_bytes(&self) -> u64 {
        self.runs.promised_bytes.saturating_add(self.copying_bytes)
    }

    /// Begins a request to pin blobs. It must be [ended](Self::end_request), whatever comes of it.
    pub fn new_request(&mut self) -> Ticket {
        self.last_ticket += 1;
        Ticket(self.last_ticket)
    }

    /// Forgets a request that is given up, or whose blobs are being unpinned.
    pub fn end_request(&mut self, ticket: Ticket) {
        self.waiting.remove(&ticket);
        self.overtakers.remove(&ticket);
    }

    /// Pins all of a request's blobs or none, and makes room on the disk for those that are missing.
    ///
    /// A request that fits overtakes one that waits. But once only such overtakers keep the first waiting
    /// request out, no further one passes it. So nothing waits needlessly, and a large request is not starved.
    pub fn pin(
        &mut self,
        ticket: Ticket,
        blobs: &BTreeSet<BlobRef>,
        levels: &mut Levels,
        free_bytes: u64,
    ) -> Result<(), NoRoom> {
        let decision = self.decide(ticket, blobs, levels, free_bytes);
        if decision == Err(NoRoom::NotYet) {
            self.waiting.entry(ticket).or_insert_with(|| blobs.clone());
            return decision;
        }
        self.waiting.remove(&ticket);
        decision?;
        let is_anything_missing = levels.disk_bytes_to_pin(blobs) > 0;
        levels.pin(blobs).map_err(NoRoom::InCache)?;
        if self.waiting.range(..ticket).next().is_some() {
            self.overtakers.insert(ticket, blobs.clone());
        }
        if is_anything_missing {
            self.evict_for(0, levels, free_bytes);
        }
        Ok(())
    }

    fn decide(
        &self,
        ticket: Ticket,
        blobs: &BTreeSet<BlobRef>,
        levels: &Levels,
        free_bytes: u64,
    ) -> Result<(), NoRoom> {
        let lacking_bytes = self.lacking_bytes(blobs, levels, free_bytes)?;
        let takes_room_from_copies = blobs.iter().any(|&blob| !levels.is_held(blob));
        if lacking_bytes > 0 || takes_room_from_copies && self.is_turn_of_earlier(ticket, levels, free_bytes)
        {
            return Err(NoRoom::NotYet);
        }
        Ok(())
    }

    /// How many bytes the cache or the disk must get back before these blobs can be pinned. It is an error
    /// if waiting for that would not help.
    fn lacking_bytes(
        &self,
        blobs: &BTreeSet<BlobRef>,
        levels: &Levels,
        free_bytes: u64,
    ) -> Result<u64, NoRoom> {
        let in_cache = levels.cache_bytes_lacking(blobs).map_err(NoRoom::InCache)?;
        let needed_bytes = levels.disk_bytes_to_pin(blobs);
        let room_bytes = self.unpromised_bytes(levels, free_bytes);
        let on_disk = needed_bytes.saturating_sub(room_bytes);
        let of_runs = self.runs.written_bytes.saturating_add(self.promised_bytes());
        let coming_back = levels.usage().pinned.saturating_add(of_runs);
        // Whoever fetches owned blobs, such as a result, does its own waiting, and tells the user.
        let are_owned = blobs.iter().all(|&blob| levels.is_held(blob));
        if on_disk > if are_owned { 0 } else { coming_back } {
            return Err(NoRoom::OnDisk(NoDisk { needed_bytes, room_bytes }));
        }
        Ok(in_cache.max(on_disk))
    }

    /// Whether the first waiting request is earlier than `ticket`, and would fit if nothing had overtaken it.
    fn is_turn_of_earlier(&self, ticket: Ticket, levels: &Levels, free_bytes: u64) -> bool {
        let Some((&first, blobs)) = self.waiting.range(..ticket).next() else { return false };
        let mut pins_of_overtakers: BTreeMap<BlobRef, u32> = BTreeMap::new();
        for &blob in self.overtakers.range(first..).flat_map(|(_, blobs)| blobs) {
            *pins_of_overtakers.entry(blob).or_default() += 1;
        }
        pins_of_overtakers.retain(|&blob, &mut pins| pins == levels.pins(blob) && !levels.is_held(blob));
        let kept_by_overtakers = pins_of_overtakers.keys().map(|blob| blob.size).fold(0, u64::saturating_add);
        self.lacking_bytes(blobs, levels, free_bytes).is_ok_and(|lacking| lacking <= kept_by_overtakers)
    }
}
