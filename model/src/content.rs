//! How files and folders are referred to.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{Digest, Text};

/// Content of at most this size travels inside messages, which costs less than fetching it.
pub const INLINE_BYTES: u64 = 4096;

/// A blob's name and size.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash, Serialize, Deserialize, JsonSchema)]
pub struct BlobRef {
    /// The SHA-256 of its bytes.
    pub digest: Digest,
    /// How many bytes it has.
    pub size: u64,
}

impl BlobRef {
    /// The reference to these bytes.
    pub fn of(bytes: &[u8]) -> Self {
        Self { digest: Digest::of(bytes), size: bytes.len() as u64 }
    }
}

/// Some bytes, or where they are.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Content {
    /// The bytes themselves.
    Inline(Text),
    /// A whole blob.
    Blob(BlobRef),
    /// Part of a blob into which a folder's small files were packed.
    Packed {
        /// The blob.
        pack: BlobRef,
        /// Where the part starts.
        offset: u64,
        /// How long the part is.
        size: u64,
    },
}

impl Default for Content {
    fn default() -> Self {
        Self::Inline(Text::default())
    }
}

impl Content {
    /// How many bytes it stands for.
    pub fn size(&self) -> u64 {
        match self {
            Self::Inline(bytes) => bytes.len() as u64,
            Self::Blob(blob) => blob.size,
            Self::Packed { size, .. } => *size,
        }
    }

    /// The blob needed to read it.
    pub fn blob(&self) -> Option<BlobRef> {
        match self {
            Self::Inline(_) => None,
            Self::Blob(blob) | Self::Packed { pack: blob, .. } => Some(*blob),
        }
    }
}

/// A file's mode and modification time. They belong to whatever names the file, not to its blob.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Stamp {
    /// The permission bits.
    pub mode: u32,
    /// Nanoseconds since 1970.
    pub modified_ns: i64,
}

/// A snapshot of a file or folder that tasks read.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Input {
    /// A file.
    File {
        /// Its bytes.
        content: Content,
        /// Its mode and time.
        stamp: Stamp,
    },
    /// A folder.
    Folder {
        /// Its encoded [`Tree`](crate::Tree).
        tree: Content,
        /// The size of all its files.
        bytes: u64,
    },
}

impl Input {
    /// The file's bytes, or the folder's encoded tree.
    pub fn content(&self) -> &Content {
        match self {
            Self::File { content, .. } | Self::Folder { tree: content, .. } => content,
        }
    }

    /// The same, to replace.
    pub fn content_mut(&mut self) -> &mut Content {
        match self {
            Self::File { content, .. } | Self::Folder { tree: content, .. } => content,
        }
    }

    /// The size of the file, or of all files of the folder.
    pub fn bytes(&self) -> u64 {
        match self {
            Self::File { content, .. } => content.size(),
            Self::Folder { bytes, .. } => *bytes,
        }
    }
}
