//! What the cache knows of each blob's file: whether it is as it was when it was last hashed, and whether it
//! is lent.
//!
//! The kernel sets a file's time of change (`ctime`) with every write, and no program can set it back. So a file
//! need not be hashed again while that time stays the same. The cache's own changes to a file's mode or times
//! set it too. They are all made here, under the file's lock, and keep the file's *seal* valid. A seal is the
//! record that a file had the right bytes at a certain time of change.

use std::collections::{HashMap, HashSet};
use std::fs::{self, File, Metadata, Permissions};
use std::io;
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use parking_lot::{Condvar, Mutex, MutexGuard};
use troc_model::{Digest, Stamp};

use crate::disk::{FLUSHED_MODE, UNFLUSHED_MODE};
use crate::restore::apply;

/// A disk can lose bits with no write, so a file is hashed again at its first use after this time.
pub(crate) const SEAL_LIFETIME: Duration = Duration::from_secs(86_400);
/// Files share this many locks, so that work on one file seldom holds up work on another.
const LOCKS: usize = 64;

/// What differs after any write to a file.
#[derive(Clone, Copy, PartialEq)]
struct Version {
    inode: u64,
    size: u64,
    changed: (i64, i64),
}

impl Version {
    fn of(metadata: &Metadata) -> Self {
        Self {
            inode: metadata.ino(),
            size: metadata.len(),
            changed: (metadata.ctime(), metadata.ctime_nsec()),
        }
    }
}

/// The version of a file that had the right bytes.
struct Seal {
    version: Version,
    /// `None` while the file is being hashed.
    hashed_at: Option<Instant>,
}

struct Lent {
    stamp: Stamp,
    loans: usize,
    is_flushed: bool,
    /// How often the blob has been found damaged since it was first lent.
    damage_count: u64,
}

#[derive(Default)]
struct Records {
    seals: HashMap<Digest, Seal>,
    lent: HashMap<Digest, Lent>,
    being_hashed: HashSet<Digest>,
}

#[derive(Default)]
struct Group {
    records: Mutex<Records>,
    hashing_ended: Condvar,
}

pub(crate) struct Files([Group; LOCKS]);

impl Default for Files {
    fn default() -> Self {
        Self(std::array::from_fn(|_| Group::default()))
    }
}

/// The right to rename, delete or change one blob's file and its markers.
pub(crate) struct LockedFile<'a> {
    digest: Digest,
    records: MutexGuard<'a, Records>,
    hashing_ended: &'a Condvar,
}

impl Files {
    pub(crate) fn lock(&self, digest: Digest) -> LockedFile<'_> {
        let group = &self.0[usize::from(digest.0[0]) % LOCKS];
        LockedFile { digest, records: group.records.lock(), hashing_ended: &group.hashing_ended }
    }

    /// Makes a blob's bytes durable, unless they already are.
    pub(crate) fn flush(&self, digest: Digest, file: &File) -> io::Result<()> {
        if file.metadata()?.permissions().readonly() {
            return Ok(());
        }
        file.sync_data()?;
        self.mark_flushed(digest, file)
    }

    /// Notes that a blob's bytes are durable.
    pub(crate) fn mark_flushed(&self, digest: Digest, file: &File) -> io::Result<()> {
        let mut locked = self.lock(digest);
        match locked.records.lent.get_mut(&digest) {
            Some(lent) => lent.is_flushed = true,
            None => locked.change(file, || file.set_permissions(Permissions::from_mode(FLUSHED_MODE)))?,
        }
        Ok(())
    }
}

impl LockedFile<'_> {
    /// Whether the file is known to have the right bytes.
    pub(crate) fn is_sealed(&self, metadata: &Metadata) -> bool {
        self.records.seals.get(&self.digest).is_some_and(|seal| {
            seal.version == Version::of(metadata)
                && seal.hashed_at.is_some_and(|at| at.elapsed() < SEAL_LIFETIME)
        })
    }

    pub(crate) fn forget_seal(&mut self) {
        self.records.seals.remove(&self.digest);
    }

    /// Waits while another thread hashes the file, as that probably spares this thread the work.
    pub(crate) fn wait_for_hashing(&mut self) {
        let digest = self.digest;
        self.hashing_ended.wait_while(&mut self.records, |records| records.being_hashed.contains(&digest));
    }

    /// Runs `is_intact` without the lock, and seals the file if it is intact and was not written meanwhile.
    /// Gives false if it is damaged.
    pub(crate) fn hash(&mut self, file: &File, is_intact: impl Fn() -> io::Result<bool>) -> io::Result<bool> {
        let before = file.metadata()?;
        // A file that has been replaced has no name any more, and must not get the seal of its successor.
        if before.nlink() > 0 {
            self.records.seals.insert(self.digest, Seal { version: Version::of(&before), hashed_at: None });
        }
        self.records.being_hashed.insert(self.digest);
        let found = MutexGuard::unlocked(&mut self.records, is_intact);
        self.records.being_hashed.remove(&self.digest);
        self.hashing_ended.notify_all();
        if !found? {
            return Ok(false);
        }
        let after = Version::of(&file.metadata()?);
        if let Some(seal) = self.records.seals.get_mut(&self.digest).filter(|seal| seal.version == after) {
            seal.hashed_at = Some(Instant::now());
        }
        Ok(true)
    }

    /// Changes a file's mode or times. A seal that was valid before the change stays valid.
    fn change(&mut self, file: &File, change: impl FnOnce() -> io::Result<()>) -> io::Result<()> {
        let before = Version::of(&file.metadata()?);
        change()?;
        if let Some(seal) = self.records.seals.get_mut(&self.digest).filter(|seal| seal.version == before) {
            seal.version = Version { size: before.size, ..Version::of(&file.metadata()?) };
        }
        Ok(())
    }

    /// Records a use, so that the order of eviction survives a restart.
    pub(crate) fn touch(&mut self, path: &Path, used_at: SystemTime) -> io::Result<()> {
        if self.is_lent() {
            return Ok(());
        }
        let file = File::open(path)?;
        self.change(&file, || file.set_modified(used_at))
    }

    /// Moves a verified `file` into the blob's place. If the blob is lent, the file gets the owner, mode and
    /// time of the file that it replaces.
    pub(crate) fn replace(&mut self, file: &File, from: &Path, to: &Path) -> io::Result<()> {
        if let Some(lent) = self.records.lent.get_mut(&self.digest) {
            lent.is_flushed = Permissions::from_mode(lent.stamp.mode).readonly();
            if lent.is_flushed {
                file.sync_data()?;
            }
            if let Ok(old) = to.metadata() {
                std::os::unix::fs::fchown(file, Some(old.uid()), Some(old.gid()))?;
            }
            apply(lent.stamp, file)?;
        }
        fs::rename(from, to)?;
        let seal = Seal { version: Version::of(&file.metadata()?), hashed_at: Some(Instant::now()) };
        self.records.seals.insert(self.digest, seal);
        Ok(())
    }

    pub(crate) fn is_lent(&self) -> bool {
        self.records.lent.contains_key(&self.digest)
    }

    /// Counts a loan, and gives the file its stamp. Gives false if the file is lent with another stamp.
    pub(crate) fn begin_loan(&mut self, file: &File, stamp: Stamp) -> io::Result<bool> {
        match self.records.lent.get_mut(&self.digest) {
            Some(lent) if lent.stamp == stamp => lent.loans += 1,
            Some(_) => return Ok(false),
            None => {
                let is_flushed = file.metadata()?.permissions().readonly();
                self.change(file, || apply(stamp, file))?;
                self.records.lent.insert(self.digest, Lent { stamp, loans: 1, is_flushed, damage_count: 0 });
            }
        }
        Ok(true)
    }

    /// Ends a loan. After the last one, the file gets the cache's own mode and time back.
    pub(crate) fn end_loan(&mut self, path: &Path) -> io::Result<()> {
        let Some(lent) = self.records.lent.get_mut(&self.digest) else { return Ok(()) };
        lent.loans -= 1;
        if lent.loans > 0 {
            return Ok(());
        }
        let mode = if lent.is_flushed { FLUSHED_MODE } else { UNFLUSHED_MODE };
        self.records.lent.remove(&self.digest);
        let file = File::open(path)?;
        self.change(&file, || {
            file.set_modified(SystemTime::now())?;
            file.set_permissions(Permissions::from_mode(mode))
        })
    }

    /// A number that changes if the file is found damaged while it is lent.
    pub(crate) fn damage_count(&self) -> u64 {
        self.records.lent.get(&self.digest).map_or(0, |lent| lent.damage_count)
    }

    pub(crate) fn count_damage(&mut self) {
        if let Some(lent) = self.records.lent.get_mut(&self.digest) {
            lent.damage_count += 1;
        }
    }
}
