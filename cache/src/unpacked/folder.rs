//! The folder of one unpacked tree: its name and its removal.
//!
//! The tree itself is `trees/NAME/root`. The name says all that the cache must know of the tree after a restart, and
//! the time of the folder `NAME` says when the tree was last used.

use std::fs::{self, Permissions};
use std::io;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use troc_model::{BlobRef, Digest};
use walkdir::WalkDir;

/// The entry of a tree's folder that is the tree itself.
pub(super) const ROOT: &str = "root";

/// What the name of a tree's folder says.
#[derive(Clone, Copy)]
pub(crate) struct Label {
    /// The tree's entry in the cache's index.
    pub(crate) entry: BlobRef,
    /// The digest of the listing that the tree was unpacked from.
    pub(super) listing: Digest,
    /// The checksum of the new tree's contents.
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
