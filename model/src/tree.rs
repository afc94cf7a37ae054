//! A folder as data.

use std::collections::{BTreeSet, HashMap};

use bstr::ByteSlice;
use serde::{Deserialize, Serialize};

use crate::{BlobRef, Content, Stamp, Text, codec};

/// The most files, folders and links in one tree.
pub const MAX_TREE_ENTRIES: usize = 1_000_000;
/// The largest encoded tree.
pub const MAX_TREE_BYTES: usize = 256 << 20;
const MAX_PATH_BYTES: usize = 4000;

/// One file, folder or link.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Entry {
    /// Relative to the root, whose own path is empty.
    pub path: Text,
    /// What is there.
    pub kind: EntryKind,
}

/// What is at a path.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum EntryKind {
    /// A folder.
    Folder(Stamp),
    /// A regular file.
    File(Stamp, Content),
    /// A symbolic link, with its target. It is never followed.
    Link(Text),
}

/// Why some entries or bytes are not a tree.
#[derive(Debug, thiserror::Error)]
pub enum TreeError {
    /// It is past a limit.
    #[error("a folder may hold at most {MAX_TREE_ENTRIES} files, listed in at most 256 MiB")]
    TooLarge,
    /// An entry is unsafe or inconsistent.
    #[error("bad folder listing: {path:?} {problem}")]
    BadEntry {
        /// The entry's path.
        path: Text,
        /// What is wrong with it.
        problem: &'static str,
    },
    /// The bytes are something else.
    #[error("not a folder listing")]
    Malformed,
}

/// A list of entries that is safe to write out in order: the root comes first, no path repeats or
/// leaves the root, and the parent of each is an earlier folder, so none passes through a link.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Tree(Vec<Entry>);

impl Tree {
    /// What every encoded tree starts with. It holds the format's version.
    pub const MAGIC: &[u8] = b"\0troc tree 1\0";

    /// Checks the entries.
    pub fn new(entries: Vec<Entry>) -> Result<Self, TreeError> {
        if entries.len() > MAX_TREE_ENTRIES {
            return Err(TreeError::TooLarge);
        }
        let Some((Entry { path, kind: EntryKind::Folder(_) }, rest)) = entries.split_first() else {
            return Err(TreeError::Malformed);
        };
        if !path.is_empty() {
            return Err(TreeError::Malformed);
        }
        let mut is_folder = HashMap::from([(&path[..], true)]);
        for entry in rest {
            let bad = |problem| Err(TreeError::BadEntry { path: entry.path.clone(), problem });
            let (parent, name) = entry.path.rsplit_once_str("/").unwrap_or((b"", &entry.path));
            if matches!(name, b"" | b"." | b"..") || name.contains(&0) || entry.path.starts_with(b"/") {
                return bad("is not a plain relative path");
            }
            if entry.path.len() > MAX_PATH_BYTES {
                return bad("is longer than 4000 bytes");
            }
            if is_folder.get(parent) != Some(&true) {
                return bad("is not inside a listed folder");
            }
            if is_folder.insert(&entry.path, matches!(entry.kind, EntryKind::Folder(_))).is_some() {
                return bad("is listed twice");
            }
            if let EntryKind::File(_, Content::Packed { pack, offset, size }) = entry.kind
                && offset.checked_add(size).is_none_or(|end| end > pack.size)
            {
                return bad("lies outside its blob");
            }
        }
        Ok(Self(entries))
    }

    /// Decodes and checks a tree.
    pub fn decode(bytes: &[u8]) -> Result<Self, TreeError> {
        let body = bytes.strip_prefix(Self::MAGIC).ok_or(TreeError::Malformed)?;
        let list_bytes_left = std::cell::Cell::new(MAX_TREE_ENTRIES * size_of::<Entry>());
        let entries = codec::decode_within::<_, MAX_TREE_BYTES>(body, &list_bytes_left);
        Self::new(entries.map_err(|_| TreeError::Malformed)?)
    }

    /// The bytes whose digest names the folder.
    pub fn encode(&self) -> Vec<u8> {
        [Self::MAGIC, &codec::encode(&self.0)].concat()
    }

    /// Its entries, each after its parent.
    pub fn entries(&self) -> &[Entry] {
        &self.0
    }

    /// The blobs that hold its files.
    pub fn blobs(&self) -> BTreeSet<BlobRef> {
        self.files().filter_map(Content::blob).collect()
    }

    /// The size of all its files.
    pub fn bytes(&self) -> u64 {
        self.files().map(Content::size).fold(0, u64::saturating_add)
    }

    fn files(&self) -> impl Iterator<Item = &Content> {
        self.0.iter().filter_map(|entry| match &entry.kind {
            EntryKind::File(_, content) => Some(content),
            _ => None,
        })
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    const STAMP: Stamp = Stamp { mode: 0o755, modified_ns: 0 };

    /// A trailing `/` makes a folder, and a trailing `@` a link.
    fn tree(paths: &[&str]) -> Result<Tree, TreeError> {
        let entry = |path: &str| match (path.strip_suffix('/'), path.strip_suffix('@')) {
            (Some(path), _) => Entry { path: path.into(), kind: EntryKind::Folder(STAMP) },
            (_, Some(path)) => Entry { path: path.into(), kind: EntryKind::Link("/etc".into()) },
            _ => Entry { path: path.into(), kind: EntryKind::File(STAMP, Content::default()) },
        };
        Tree::new(["/"].iter().chain(paths).map(|path| entry(path)).collect())
    }

    #[test]
    fn odd_names_survive_encoding() {
        let tree = tree(&["a b/", "a b/50%.dat", "-x", "é\n", "link@"]).unwrap();
        assert_eq!(Tree::decode(&tree.encode()).unwrap(), tree);
    }

    #[test]
    fn no_path_leaves_the_root() {
        let escapes: [&[&str]; 7] =
            [&["../x"], &["/x"], &["../"], &["a/", "a/../x"], &["a@", "a/passwd"], &["a@", "a/"], &["a/b"]];
        for paths in escapes {
            assert!(matches!(tree(paths), Err(TreeError::BadEntry { .. })), "{paths:?}");
        }
    }
}
