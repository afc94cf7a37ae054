//! The folder of one unpacked tree: its name, its checksums and its removal.
//!
//! The tree itself is `trees/NAME/root`. The name says all that the cache must know of the tree after a restart, and
//! the time of the folder `NAME` says when the tree was last used.

use std::fs::{self, File, Permissions};
use std::hash::{DefaultHasher, Hash, Hasher};
use std::io::{self, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::Path;

use troc_model::{BlobRef, Digest};
use walkdir::WalkDir;

use crate::disk::CHUNK_BYTES;

/// The entry of a tree's folder that is the tree itself.
pub(super) const ROOT: &str = "root";
const OWNER_MAY_READ: u32 = 0o400;

/// What the name of a tree's folder says.
#[derive(Clone, Copy)]
pub(crate) struct Label {
    /// The tree's entry in the cache's index.
    pub(crate) entry: BlobRef,
    /// The digest of the listing that the tree was unpacked from.
    pub(super) listing: Digest,
    /// What [`content_checksum`] gave for the new tree.
    pub(super) checksum: u64,
}

impl Label {
    /// Makes a name that no earlier copy of the tree had, so that nothing takes the new copy for a deleted one.
    pub(super) fn new_name(&self) -> String {
        let Self { entry, listing, checksum } = self;
        format!("{}.{}.{listing}.{checksum}.{}", entry.digest, entry.size, fastrand::u32(..))
    }

    pub(crate) fn parse(name: &str) -> Option<Self> {
        let mut parts = name.split('.');
        let entry = BlobRef { digest: parts.next()?.parse().ok()?, size: parts.next()?.parse().ok()? };
        Some(Self { entry, listing: parts.next()?.parse().ok()?, checksum: parts.next()?.parse().ok()? })
    }
}

/// A number that changes with any write in a tree. Finding it reads no file.
pub(super) fn change_marks(root: &Path) -> io::Result<u64> {
    let mut sum: u64 = 0;
    for entry in WalkDir::new(root) {
        let found = entry?.metadata()?;
        let mut hasher = DefaultHasher::new();
        (found.ino(), found.len(), found.ctime(), found.ctime_nsec()).hash(&mut hasher);
        sum = sum.wrapping_add(hasher.finish());
    }
    Ok(sum)
}

/// A checksum of the paths, modes and bytes in a tree. It guards against damage, and not against forgery.
pub(super) fn content_checksum(root: &Path) -> io::Result<u64> {
    let mut sum: u64 = 0;
    let mut buffer = vec![0; CHUNK_BYTES];
    for entry in WalkDir::new(root) {
        let entry = entry?;
        let found = entry.metadata()?;
        let mut crc = crc32fast::Hasher::new();
        crc.update(entry.path().strip_prefix(root).map_err(io::Error::other)?.as_os_str().as_encoded_bytes());
        crc.update(&found.mode().to_le_bytes());
        if found.is_symlink() {
            crc.update(fs::read_link(entry.path())?.as_os_str().as_encoded_bytes());
        } else if found.is_file() && found.len() > 0 && found.mode() & OWNER_MAY_READ != 0 {
            let mut file = File::open(entry.path())?;
            while let length @ 1.. = file.read(&mut buffer)? {
                crc.update(&buffer[..length]);
            }
        }
        sum = sum.wrapping_add(crc.finalize().into());
    }
    Ok(sum)
}

/// Removes a tree's folder, read-only folders included. What cannot be removed wastes space, and harms nothing else.
pub(crate) fn remove(folder: &Path) {
    for entry in WalkDir::new(folder).into_iter().flatten().filter(|entry| entry.file_type().is_dir()) {
        _ = fs::set_permissions(entry.path(), Permissions::from_mode(0o700));
    }
    if let Err(error) = fs::remove_dir_all(folder)
        && error.kind() != io::ErrorKind::NotFound
    {
        tracing::warn!(path = %folder.display(), %error, "cannot delete an unpacked tree of the cache");
    }
}
