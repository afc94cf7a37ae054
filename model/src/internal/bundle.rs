//! A bundle: software's files, compressed in chunks so that a small change leaves most chunks as they were.
//!
//! A bundle travels as an ordinary folder, so the data plane, the cache and the journal need not know of it. Each
//! file of that folder is one zstd frame:
//!
//! | name | holds |
//! | --- | --- |
//! | `listing-N` | the next [`Member`]s, in the [`codec`]. They are sorted by path |
//! | `data-N` | the next bytes of all regular files, which follow each other in [`Listing::data_order`] |
//!
//! The `bytes` of the folder's [`Input`](crate::Input) is the disk that the bundle takes once it is unpacked.

use std::collections::HashSet;

use serde::{Deserialize, Serialize};

use crate::{Content, Entry, EntryKind, Stamp, Text, Tree, TreeError, codec};

/// The most disk that an unpacked bundle may take.
pub const MAX_BUNDLE_BYTES: u64 = 64 << 30;
/// The most that one chunk holds before it is compressed.
pub const MAX_CHUNK_BYTES: usize = 8 << 20;
/// What the names of the listing's chunks start with.
pub const LISTING_CHUNK: &str = "listing-";
/// What the names of the chunks of data start with.
pub const DATA_CHUNK: &str = "data-";
/// A file at the top of each bundle that is not an image. It lists the paths in the bundle that appear in a
/// task's file system, each followed by a NUL byte. The folders that lead to them do not appear.
pub const MOUNTS_FILE: &str = ".mounts";
/// The libraries in the folders under this one are added to the cache of a task's dynamic loader.
pub const SYSTEM_LIBRARIES_FOLDER: &str = "/.libraries/system";
/// The most paths that [`MOUNTS_FILE`] may list.
pub const MAX_MOUNTS: usize = 4096;
/// Each member is taken to need a whole number of blocks of this size, and at least one.
const BLOCK_BYTES: u64 = 4096;

/// One file, folder or link of a bundle. It is stored and sent as it is, so its fields can never change.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Member {
    /// Relative to the bundle's root, whose own path is empty.
    pub path: Text,
    /// The member's mode and time.
    pub stamp: Stamp,
    /// What is there.
    pub kind: MemberKind,
}

/// What is at a path of a bundle.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum MemberKind {
    /// A folder.
    Folder,
    /// A regular file of this size.
    File(u64),
    /// A symbolic link, with its target. It is never followed.
    Link(Text),
    /// One more name for the regular file at this earlier path.
    HardLink(Text),
}

impl Member {
    /// The size of a regular file, and 0 for anything else.
    pub fn size(&self) -> u64 {
        if let MemberKind::File(size) = self.kind { size } else { 0 }
    }

    /// Encodes some members as one chunk of a listing.
    pub fn encode_all(members: &[Self]) -> Vec<u8> {
        codec::encode(&members)
    }
}

/// The disk that a member is taken to need, given its [size](Member::size).
pub fn disk_bytes_for(size: u64) -> u64 {
    size.max(1).div_ceil(BLOCK_BYTES).saturating_mul(BLOCK_BYTES)
}

/// The members of a bundle. They are safe to write out in order, as the entries of a [`Tree`] are.
#[derive(Debug)]
pub struct Listing(Vec<Member>);

impl Listing {
    /// Checks the members.
    pub fn new(members: Vec<Member>) -> Result<Self, TreeError> {
        let mut files = HashSet::new();
        let mut entries = Vec::with_capacity(members.len());
        for Member { path, stamp, kind } in &members {
            match kind {
                MemberKind::File(_) => {
                    files.insert(path);
                }
                MemberKind::HardLink(file) if !files.contains(file) => {
                    return Err(TreeError::BadEntry {
                        path: path.clone(),
                        problem: "is a hard link to no file",
                    });
                }
                _ => {}
            }
            let is_folder = *kind == MemberKind::Folder;
            let kind = if is_folder {
                EntryKind::Folder(*stamp)
            } else {
                EntryKind::File(*stamp, Content::default())
            };
            entries.push(Entry { path: path.clone(), kind });
        }
        Tree::new(entries)?;
        Ok(Self(members))
    }

    /// The members, each after its parent.
    pub fn members(&self) -> &[Member] {
        &self.0
    }

    /// The disk that the unpacked bundle takes.
    pub fn disk_bytes(&self) -> u64 {
        self.0.iter().map(|member| disk_bytes_for(member.size())).fold(0, u64::saturating_add)
    }

    /// The indices of the regular files, oldest first. Newly installed files therefore come at the end of the
    /// data, wherever they are in the listing, and leave the earlier chunks as they were.
    pub fn data_order(&self) -> Vec<usize> {
        let is_file = |index: &usize| matches!(self.0[*index].kind, MemberKind::File(_));
        let mut order: Vec<usize> = (0..self.0.len()).filter(is_file).collect();
        order.sort_by_key(|&index| self.0[index].stamp.modified_ns.div_euclid(1_000_000_000));
        order
    }
}
