//! Which blobs a node keeps, and which go next. This does no IO.
//!
//! A blob is *owned* while something holds it, and then counts against no limit. Otherwise it is a
//! *copy*, kept for the scopes that it was fetched for. A copy that no task has pinned can be
//! evicted. A blob with no hold, pin or scope is garbage, and goes at once.

use std::collections::{BTreeMap, BTreeSet};
use std::ops::Bound;

use lru::LruCache;
use troc_model::units::Size;
use troc_model::{BlobRef, Digest, Scope};

/// From this size on, a copy that was used more than once is not evicted for a smaller one.
const LARGE_BYTES: u64 = 1 << 20;

/// How many copies a node keeps.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Limits {
    /// The size of all copies, pinned or not.
    pub max_bytes: u64,
    /// The number of copies that are not pinned.
    pub max_files: usize,
}

/// The innermost level that a blob is in.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Level {
    /// On disk because this node owns it.
    Known,
    /// A copy that may be evicted.
    Supplying,
    /// Pinned.
    Working,
}

/// One blob on disk.
#[derive(Clone, Copy, Debug)]
pub struct Listing {
    /// Which.
    pub blob: BlobRef,
    /// Its level.
    pub level: Level,
    /// Whether something holds it.
    pub owned: bool,
}

/// Totals in bytes.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Usage {
    /// Owned blobs on disk.
    pub owned: u64,
    /// Copies on disk.
    pub copies: u64,
    /// Pinned copies, on disk or expected.
    pub pinned: u64,
}

/// Why blobs cannot be pinned.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
pub enum Refusal {
    /// They would not fit in an empty cache.
    #[error("{} of data does not fit this node's cache of {}; raise cache.max_bytes", Size(*needed), Size(*max))]
    TooLarge {
        /// Their size.
        needed: u64,
        /// The limit.
        max: u64,
    },
    /// They will fit once others are unpinned.
    #[error("the cache is full of blobs that are in use")]
    Full,
}

#[derive(Debug, Default)]
struct Entry {
    on_disk: bool,
    holds: u32,
    pins: u32,
    uses: u32,
    scopes: Vec<Scope>,
}

impl Entry {
    /// `None` unless it is on disk.
    fn level(&self) -> Option<Level> {
        self.on_disk.then_some(match (self.pins, self.holds) {
            (1.., _) => Level::Working,
            (0, 0) => Level::Supplying,
            (0, 1..) => Level::Known,
        })
    }

    /// What a blob of this size adds to each total.
    fn usage(&self, size: u64) -> Usage {
        let when = |condition: bool| if condition { size } else { 0 };
        Usage {
            owned: when(self.on_disk && self.holds > 0),
            copies: when(self.on_disk && self.holds == 0),
            pinned: when(self.pins > 0 && self.holds == 0),
        }
    }

    fn is_expected(&self) -> bool {
        self.pins > 0 && !self.on_disk
    }
}

/// The index of a cache. After any change, the caller deletes what [`Levels::take_dropped`] gives.
#[derive(Debug)]
pub struct Levels {
    limits: Limits,
    /// The size is part of the key, so that a peer that lies about it disturbs no other entry.
    entries: BTreeMap<BlobRef, Entry>,
    /// The evictable copies, with the time of their last use.
    ordinary: LruCache<BlobRef, u64>,
    /// The same for those that are large and often used.
    valued: LruCache<BlobRef, u64>,
    clock: u64,
    usage: Usage,
    /// The size of the blobs that are pinned, and not yet on disk.
    expected_bytes: u64,
    /// The number and size of the blobs at each level.
    tallies: [(u64, u64); 3],
    dropped: Vec<(BlobRef, Vec<Scope>)>,
}

impl Levels {
    /// An empty index.
    pub fn new(limits: Limits) -> Self {
        Self {
            limits,
            entries: BTreeMap::new(),
            ordinary: LruCache::unbounded(),
            valued: LruCache::unbounded(),
            clock: 0,
            usage: Usage::default(),
            expected_bytes: 0,
            tallies: Default::default(),
            dropped: Vec::new(),
        }
    }

    /// The limits.
    pub fn limits(&self) -> Limits {
        self.limits
    }

    /// Changes the limits, and evicts what no longer fits.
    pub fn set_limits(&mut self, limits: Limits) {
        self.limits = limits;
        self.trim(u64::MAX);
    }

    /// The totals.
    pub fn usage(&self) -> Usage {
        self.usage
    }

    /// The number and the size of the blobs at a level.
    pub fn tally(&self, level: Level) -> (u64, u64) {
        self.tallies[level as usize]
    }

    /// Whether a blob is on disk.
    pub fn contains(&self, blob: BlobRef) -> bool {
        self.stored(blob).is_some()
    }

    /// The blob on disk that has this digest.
    pub fn find(&self, digest: Digest) -> Option<BlobRef> {
        let sizes = BlobRef { digest, size: 0 }..=BlobRef { digest, size: u64::MAX };
        self.entries.range(sizes).find(|(_, entry)| entry.on_disk).map(|(blob, _)| *blob)
    }

    /// Whether a blob is on disk and owned.
    pub fn owns(&self, blob: BlobRef) -> bool {
        self.stored(blob).is_some_and(|entry| entry.holds > 0)
    }

    /// The scopes that a blob is kept for.
    pub fn scopes(&self, blob: BlobRef) -> &[Scope] {
        self.stored(blob).map_or(&[], |entry| &entry.scopes)
    }

    /// Every blob on disk.
    pub fn list(&self) -> impl Iterator<Item = Listing> + '_ {
        self.list_after(None)
    }

    /// Those whose digest is greater than this, in order.
    pub fn list_after(&self, digest: Option<Digest>) -> impl Iterator<Item = Listing> + '_ {
        let start =
            digest.map_or(Bound::Unbounded, |digest| Bound::Excluded(BlobRef { digest, size: u64::MAX }));
        let entries = self.entries.range((start, Bound::Unbounded));
        entries.filter_map(|(&blob, entry)| {
            Some(Listing { blob, level: entry.level()?, owned: entry.holds > 0 })
        })
    }

    /// Owns a blob, which need not have arrived yet, until a matching [`Levels::release`].
    pub fn hold(&mut self, blob: BlobRef) {
        self.change(blob, |entry| entry.holds += 1);
    }

    /// Ends one hold.
    pub fn release(&mut self, blob: BlobRef) {
        self.change(blob, |entry| entry.holds = entry.holds.saturating_sub(1));
        self.trim(blob.size);
    }

    /// Pins all of these blobs or none, so that two tasks never each wait with half of theirs.
    /// This evicts nothing: room is made when a blob has [`arrived`](Levels::arrived).
    pub fn pin(&mut self, blobs: &BTreeSet<BlobRef>) -> Result<(), Refusal> {
        if self.cache_bytes_lacking(blobs)? > 0 {
            return Err(Refusal::Full);
        }
        for &blob in blobs {
            self.change(blob, |entry| {
                (entry.pins, entry.uses) = (entry.pins + 1, entry.uses.saturating_add(1))
            });
        }
        Ok(())
    }

    /// Ends one [`Levels::pin`] of these blobs.
    pub fn unpin(&mut self, blobs: &BTreeSet<BlobRef>) {
        for &blob in blobs {
            self.change(blob, |entry| entry.pins -= 1);
            self.trim(blob.size);
        }
    }

    /// Notes that a blob is on disk and verified, and makes room for it.
    pub fn arrived(&mut self, blob: BlobRef, scopes: &[Scope]) {
        self.change(blob, |entry| {
            entry.on_disk = true;
            entry.scopes.extend(scopes);
            entry.scopes.sort();
            entry.scopes.dedup();
        });
        self.trim(blob.size);
    }

    /// Stops keeping a blob for a scope.
    pub fn withdraw(&mut self, blob: BlobRef, scope: Scope) {
        self.change(blob, |entry| entry.scopes.retain(|kept| *kept != scope));
    }

    /// Drops a blob whatever its level, as its file is damaged.
    pub fn discard(&mut self, blob: BlobRef) {
        let mut scopes = None;
        self.change(blob, |entry| {
            scopes = std::mem::take(&mut entry.on_disk).then(|| std::mem::take(&mut entry.scopes))
        });
        self.dropped.extend(scopes.map(|scopes| (blob, scopes)));
    }

    /// The copies that may be evicted.
    pub fn evictable(&self) -> impl Iterator<Item = BlobRef> + '_ {
        self.ordinary.iter().chain(&self.valued).map(|(blob, _)| *blob)
    }

    /// The blobs that have left the cache since the last call, with the scopes that they had.
    pub fn take_dropped(&mut self) -> Vec<(BlobRef, Vec<Scope>)> {
        std::mem::take(&mut self.dropped)
    }

    pub(crate) fn expected_bytes(&self) -> u64 {
        self.expected_bytes
    }

    pub(crate) fn evictable_bytes(&self) -> u64 {
        self.tally(Level::Supplying).1
    }

    /// Whether something holds a blob, which need not be on disk.
    pub(crate) fn is_held(&self, blob: BlobRef) -> bool {
        self.entries.get(&blob).is_some_and(|entry| entry.holds > 0)
    }

    pub(crate) fn pins(&self, blob: BlobRef) -> u32 {
        self.entries.get(&blob).map_or(0, |entry| entry.pins)
    }

    /// How many bytes must be unpinned before these blobs fit within the limit. It fails if they never can.
    pub(crate) fn cache_bytes_lacking(&self, blobs: &BTreeSet<BlobRef>) -> Result<u64, Refusal> {
        let needed = self.size_of(blobs, |entry| entry.holds == 0);
        let max = self.limits.max_bytes;
        if needed > max {
            return Err(Refusal::TooLarge { needed, max });
        }
        let new = self.size_of(blobs, |entry| entry.holds == 0 && entry.pins == 0);
        Ok(if new == 0 { 0 } else { self.usage.pinned.saturating_add(new).saturating_sub(max) })
    }

    /// How much spare disk it takes to pin these blobs. If any must be fetched, that includes the copies
    /// among them, which cannot be evicted to make room for the others.
    pub(crate) fn disk_bytes_to_pin(&self, blobs: &BTreeSet<BlobRef>) -> u64 {
        if self.size_of(blobs, |entry| entry.pins == 0 && !entry.on_disk) == 0 {
            return 0;
        }
        self.size_of(blobs, |entry| entry.pins == 0 && (!entry.on_disk || entry.holds == 0))
    }

    pub(crate) fn evict_least_recently_used(&mut self) -> Option<BlobRef> {
        let victim = self.victim_for(u64::MAX)?;
        self.discard(victim);
        Some(victim)
    }

    /// The size of those of `blobs` that are unknown, or whose entry passes the test.
    fn size_of(&self, blobs: &BTreeSet<BlobRef>, counts: fn(&Entry) -> bool) -> u64 {
        let counted = blobs.iter().filter(|blob| self.entries.get(blob).is_none_or(counts));
        counted.map(|blob| blob.size).fold(0, u64::saturating_add)
    }

    fn stored(&self, blob: BlobRef) -> Option<&Entry> {
        self.entries.get(&blob).filter(|entry| entry.on_disk)
    }

    /// Every change goes through here, which keeps the totals and lists true.
    fn change(&mut self, blob: BlobRef, change: impl FnOnce(&mut Entry)) {
        let entry = self.entries.entry(blob).or_default();
        let (before, old_level) = (entry.usage(blob.size), entry.level());
        let expected = |entry: &Entry| if entry.is_expected() { blob.size } else { 0 };
        let expected_before = expected(entry);
        change(entry);
        let unused = entry.holds == 0 && entry.pins == 0;
        if unused && entry.scopes.is_empty() && std::mem::take(&mut entry.on_disk) {
            self.dropped.push((blob, Vec::new()));
        }
        let after = entry.usage(blob.size);
        // Wrapping, as the size of a blob that has not arrived is only a peer's word.
        let adjust = |total: &mut u64, before, after| *total = total.wrapping_sub(before).wrapping_add(after);
        adjust(&mut self.usage.owned, before.owned, after.owned);
        adjust(&mut self.usage.copies, before.copies, after.copies);
        adjust(&mut self.usage.pinned, before.pinned, after.pinned);
        adjust(&mut self.expected_bytes, expected_before, expected(entry));
        for (level, (blobs, bytes)) in self.tallies.iter_mut().enumerate() {
            let [was, is] =
                [old_level, entry.level()].map(|at| u64::from(at.is_some_and(|at| at as usize == level)));
            adjust(blobs, was, is);
            adjust(bytes, was * blob.size, is * blob.size);
        }

        self.ordinary.pop(&blob);
        self.valued.pop(&blob);
        if unused && entry.on_disk {
            self.clock += 1;
            let is_valued = blob.size >= LARGE_BYTES && entry.uses > 1;
            (if is_valued { &mut self.valued } else { &mut self.ordinary }).put(blob, self.clock);
        } else if unused {
            self.entries.remove(&blob);
        }
    }

    /// Evicts until the limits hold, on behalf of a blob of this size.
    fn trim(&mut self, for_size: u64) {
        while self.usage.copies > self.limits.max_bytes
            || self.ordinary.len() + self.valued.len() > self.limits.max_files
        {
            let Some(victim) = self.victim_for(for_size) else { return };
            self.discard(victim);
        }
    }

    /// The copy to evict next, on behalf of a blob of this size.
    fn victim_for(&self, size: u64) -> Option<BlobRef> {
        match (self.ordinary.peek_lru(), self.valued.peek_lru()) {
            (Some((ordinary, used)), Some((_, other))) if size < LARGE_BYTES || used < other => {
                Some(*ordinary)
            }
            (_, Some((blob, _))) | (Some((blob, _)), None) => Some(*blob),
            (None, None) => None,
        }
    }
}
