//! What is to go into a bundle, and where its bytes are.

use std::collections::hash_map::Entry;
use std::collections::{BTreeMap, HashMap};
use std::fs::File;
use std::io;
use std::os::unix::fs::FileExt;
use std::path::PathBuf;
use std::sync::Arc;

use troc_model::internal::bundle::{Listing, Member, MemberKind};
use troc_model::{Stamp, Text};

use crate::known_blobs::FileVersion;

/// Each file, folder and link, by its path from the bundle's root. The root's own path is empty.
pub type Contents = BTreeMap<PathBuf, Item>;

/// One file, folder or link.
#[derive(Clone, Debug)]
pub struct Item {
    /// Its mode and time.
    pub stamp: Stamp,
    /// What it is.
    pub kind: ItemKind,
}

impl Item {
    /// A folder that is in a bundle only because it leads to something.
    pub const PARENT_FOLDER: Self =
        Self { stamp: Stamp { mode: 0o755, modified_ns: 0 }, kind: ItemKind::Folder };

    /// The size of a regular file, and 0 for anything else.
    pub fn size(&self) -> u64 {
        if let ItemKind::File(origin) = &self.kind { origin.size() } else { 0 }
    }
}

/// What is at a path.
#[derive(Clone, Debug)]
pub enum ItemKind {
    /// A folder.
    Folder,
    /// A regular file.
    File(Origin),
    /// A symbolic link, with its target.
    Link(Text),
}

/// Where a file's bytes are.
#[derive(Clone, Debug)]
pub enum Origin {
    /// In a file of this machine.
    File(PathBuf, FileVersion),
    /// In a part of a bundle's one temporary file.
    Spool {
        /// That file.
        file: Arc<File>,
        /// Where the part starts.
        offset: u64,
        /// How long the part is.
        size: u64,
    },
    /// In memory.
    Bytes(Vec<u8>),
}

/// Identifies a file. All its hard links have the same identity.
#[derive(PartialEq, Eq, Hash)]
enum Identity {
    Inode(((u32, u32), u64)),
    SpoolOffset(u64),
}

impl Origin {
    /// How many bytes there are.
    pub fn size(&self) -> u64 {
        match self {
            Self::File(_, version) => version.size(),
            Self::Spool { size, .. } => *size,
            Self::Bytes(bytes) => bytes.len() as u64,
        }
    }

    /// Fills a buffer with the bytes from an offset on.
    pub(super) fn read_at(&self, buffer: &mut [u8], start: u64) -> io::Result<()> {
        match self {
            Self::File(path, version) => {
                let read = File::open(path).and_then(|file| {
                    if file.metadata()?.len() != version.size() {
                        return Err(io::Error::other("it changed while it was being read"));
                    }
                    file.read_exact_at(buffer, start)
                });
                read.map_err(|error| io::Error::new(error.kind(), format!("{}: {error}", path.display())))
            }
            Self::Spool { file, offset, .. } => file.read_exact_at(buffer, offset + start),
            Self::Bytes(bytes) => {
                buffer.copy_from_slice(&bytes[start as usize..][..buffer.len()]);
                Ok(())
            }
        }
    }

    fn identity(&self) -> Option<Identity> {
        match self {
            Self::File(_, version) => Some(Identity::Inode(version.identity())),
            Self::Spool { offset, size: 1.., .. } => Some(Identity::SpoolOffset(*offset)),
            Self::Spool { .. } | Self::Bytes(_) => None,
        }
    }
}

/// Lists the contents, in their order. Each further name of a file becomes a hard link.
pub(super) fn list(contents: &Contents) -> io::Result<Listing> {
    let mut first_names = HashMap::new();
    let mut members = Vec::with_capacity(contents.len());
    for (path, Item { stamp, kind }) in contents {
        let path = Text::from(path.as_path());
        let kind = match kind {
            ItemKind::Folder => MemberKind::Folder,
            ItemKind::Link(target) => MemberKind::Link(target.clone()),
            ItemKind::File(origin) => match origin.identity().map(|identity| first_names.entry(identity)) {
                Some(Entry::Occupied(first)) => MemberKind::HardLink(Text::clone(first.get())),
                Some(Entry::Vacant(place)) => {
                    place.insert(path.clone());
                    MemberKind::File(origin.size())
                }
                None => MemberKind::File(origin.size()),
            },
        };
        members.push(Member { path, stamp: *stamp, kind });
    }
    Listing::new(members).map_err(io::Error::other)
}
