//! Recognizes files that have not changed, so that they need not be read again.
//!
//! The kernel sets a file's time of change (`ctime`) with every write, and no program can set it back. So the blob
//! that was made of a file stands for that file while its [version](FileVersion) stays the same.

use std::io;
use std::path::Path;
use std::time::{Duration, SystemTime};

use rustix::fs::{AtFlags, CWD, FileType, StatxFlags, StatxTimestamp, statx};
use serde::Serialize;
use troc_model::{BlobRef, Digest, Stamp, codec};

use crate::mapped_files::may_be_mapped;

/// What becomes of the links in a folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Links {
    /// A link stays a link.
    Keep,
    /// A link is replaced by what it leads to. This is only for a user's own folders, never for a task's.
    Follow,
}

const NANOSECONDS: i64 = 1_000_000_000;
/// Two writes that are closer together than this may get the same time, on a file system with fine times.
const FINE_RESOLUTION: Duration = Duration::from_millis(20);
/// Like [`FINE_RESOLUTION`], for a file system that counts only whole seconds, or every other second.
const COARSE_RESOLUTION: Duration = Duration::from_secs(2);

/// A file's identity, size, mode and times. Any change to the file gives it another version.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize)]
pub struct FileVersion {
    device: (u32, u32),
    inode: u64,
    size: u64,
    mode: u32,
    modified_ns: i64,
    changed_ns: i64,
}

impl FileVersion {
    /// Reads the version of what is at a path. A network file system is made to ask its server.
    pub fn read(path: &Path, links: Links) -> io::Result<Self> {
        let follow = if links == Links::Follow { AtFlags::empty() } else { AtFlags::SYMLINK_NOFOLLOW };
        let found = statx(CWD, path, follow | AtFlags::STATX_FORCE_SYNC, StatxFlags::BASIC_STATS)?;
        let nanoseconds = |time: StatxTimestamp| {
            time.tv_sec.saturating_mul(NANOSECONDS).saturating_add(time.tv_nsec.into())
        };
        Ok(Self {
            device: (found.stx_dev_major, found.stx_dev_minor),
            inode: found.stx_ino,
            size: found.stx_size,
            mode: found.stx_mode.into(),
            modified_ns: nanoseconds(found.stx_mtime),
            changed_ns: nanoseconds(found.stx_ctime),
        })
    }

    /// The file's size.
    pub fn size(&self) -> u64 {
        self.size
    }

    /// The file's mode and time.
    pub fn stamp(&self) -> Stamp {
        Stamp { mode: self.mode & 0o777, modified_ns: self.modified_ns }
    }

    /// Whether it is a regular file.
    pub fn is_file(&self) -> bool {
        FileType::from_raw_mode(self.mode) == FileType::RegularFile
    }

    /// The same for all names of one file, and for no other file.
    pub(crate) fn identity(&self) -> ((u32, u32), u64) {
        (self.device, self.inode)
    }

    /// Says whether any later write is sure to give the file another version. Only then may what is read of
    /// the file be remembered. If the file has only just changed, this may wait up to 20 ms to be sure.
    pub fn wait_until_stable(&self) -> bool {
        let changed = SystemTime::UNIX_EPOCH + Duration::from_nanos(self.changed_ns.max(0).unsigned_abs());
        let Ok(age) = changed.elapsed() else { return false };
        if self.changed_ns % NANOSECONDS == 0 && age <= COARSE_RESOLUTION {
            return false;
        }
        std::thread::sleep(FINE_RESOLUTION.saturating_sub(age));
        !may_be_mapped(self.inode, changed)
    }
}

/// The key under which to remember something that was made from these sources.
pub fn key_of(sources: &impl Serialize) -> Digest {
    Digest::of(&codec::encode(sources))
}

/// The blobs that were made earlier, by the keys of their sources.
pub trait KnownBlobs {
    /// Gives the blobs that were remembered under a key, if all of them are still in the sink.
    fn recall(&mut self, key: Digest) -> io::Result<Option<Vec<BlobRef>>>;

    /// Remembers the blobs that have just been put in the sink.
    fn remember(&mut self, key: Digest, blobs: Vec<BlobRef>);

    /// Like [`recall`](Self::recall), for a key that stands for one blob.
    fn recall_one(&mut self, key: Digest) -> io::Result<Option<BlobRef>> {
        Ok(self.recall(key)?.and_then(|blobs| blobs.first().copied()))
    }
}
