//! From files and folders to blobs.
//!
//! A folder's small files are packed together into larger blobs, so that it costs a few transfers
//! and a few files in each cache rather than thousands. Packs end after files chosen by name, so
//! changing, adding or removing a file changes one pack and leaves the others cached.

use std::fs::{self, File, Metadata};
use std::io::{self, Cursor, Read};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use troc_model::{
    BlobRef, Content, Digest, Entry, EntryKind, INLINE_BYTES, Input, MAX_TREE_BYTES, MAX_TREE_ENTRIES, Stamp,
    Text, Tree, TreeError,
};

/// Files under this size are packed.
pub(crate) const SMALL_BYTES: u64 = 64 << 10;
/// No pack is larger.
pub(crate) const MAX_PACK_BYTES: u64 = 8 << 20;

/// Where blobs go.
pub trait Sink {
    /// Stores all that the source gives.
    fn put(&mut self, source: impl Read + Send + 'static) -> io::Result<BlobRef>;

    /// Stores a whole file, which was opened at `path`.
    fn put_file(&mut self, file: File, _path: &Path) -> io::Result<BlobRef> {
        self.put(file)
    }

    /// Stores all that the source gives, unless it is small enough to travel inside a message.
    fn put_content(&mut self, mut source: impl Read + Send + 'static) -> io::Result<Content> {
        let mut start = Vec::new();
        source.by_ref().take(INLINE_BYTES + 1).read_to_end(&mut start)?;
        if start.len() as u64 <= INLINE_BYTES {
            return Ok(Content::Inline(Text(start)));
        }
        self.put(Cursor::new(start).chain(source)).map(Content::Blob)
    }
}

/// An error, with the file that it is about.
#[derive(Debug, thiserror::Error)]
#[error("{}: {cause}", path.display())]
pub struct PathError {
    /// The file.
    pub path: PathBuf,
    /// What went wrong.
    pub cause: io::Error,
}

impl PathError {
    /// For `map_err`.
    pub fn at(path: &Path) -> impl Fn(io::Error) -> Self + '_ {
        |cause| Self { path: path.into(), cause }
    }
}

/// Takes a snapshot of a file or folder. A link is followed only if it is the path itself.
pub fn snapshot(path: &Path, sink: &mut impl Sink) -> Result<Input, PathError> {
    snapshot_with(path, Links::Keep, sink)
}

/// What becomes of the links in a folder.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Links {
    /// A link stays a link.
    Keep,
    /// A link is replaced by what it leads to. This is only for a user's own folders, never for a task's.
    Follow,
}

/// Like [`snapshot`], with a choice about the links inside a folder.
pub fn snapshot_with(path: &Path, links: Links, sink: &mut impl Sink) -> Result<Input, PathError> {
    let at = PathError::at(path);
    let metadata = fs::metadata(path).map_err(&at)?;
    if metadata.is_file() {
        let blob = File::open(path).and_then(|file| sink.put_file(file, path)).map_err(&at)?;
        return Ok(Input::File { content: Content::Blob(blob), stamp: stamp(&metadata) });
    }
    if !metadata.is_dir() {
        return Err(at(not_a_file()));
    }
    let mut builder = TreeBuilder { links, ..TreeBuilder::new(sink) };
    // The final dot makes the walk start inside the folder, also if a link leads there.
    builder.add(Path::new(""), &path.join("."))?;
    let (tree, encoded) = builder.finish().map_err(&at)?;
    let blob = sink.put(Cursor::new(encoded)).map_err(&at)?;
    Ok(Input::Folder { tree: Content::Blob(blob), bytes: tree.bytes() })
}

fn not_a_file() -> io::Error {
    io::Error::other("it is a pipe, socket or device; only files, folders and links can be shipped")
}

fn stamp(metadata: &Metadata) -> Stamp {
    let modified_ns = metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec());
    Stamp { mode: metadata.mode() & 0o777, modified_ns }
}

/// Builds a [`Tree`] from files on disk.
pub struct TreeBuilder<'a, S> {
    sink: &'a mut S,
    links: Links,
    entries: Vec<Entry>,
    pack: Vec<u8>,
    /// The entries whose bytes are in `pack`, with their offsets and sizes.
    packed: Vec<(usize, u64, u64)>,
    /// The first few tiny files stay in the tree itself, so that a small output needs no blob.
    inline_bytes_left: u64,
}

impl<'a, S: Sink> TreeBuilder<'a, S> {
    /// Starts a tree. The root must be added first, under the empty path.
    pub fn new(sink: &'a mut S) -> Self {
        Self {
            sink,
            links: Links::Keep,
            entries: Vec::new(),
            pack: Vec::new(),
            packed: Vec::new(),
            inline_bytes_left: INLINE_BYTES / 2,
        }
    }

    /// Adds a folder without what is in it.
    pub fn add_empty(&mut self, name: &Path, folder: &Path) -> Result<(), PathError> {
        let metadata = fs::metadata(folder).map_err(PathError::at(folder))?;
        self.entries.push(Entry { path: name.into(), kind: EntryKind::Folder(stamp(&metadata)) });
        Ok(())
    }

    /// Adds a file, a link, or a folder with all that is in it.
    pub fn add(&mut self, name: &Path, source: &Path) -> Result<(), PathError> {
        let walk =
            walkdir::WalkDir::new(source).follow_root_links(false).follow_links(self.links == Links::Follow);
        for found in walk.sort_by_file_name() {
            let found = found.map_err(|error| {
                let path = error.path().unwrap_or(source).into();
                PathError {
                    path,
                    cause: error.into_io_error().unwrap_or_else(|| io::Error::other("it loops")),
                }
            })?;
            let inside = found.path().strip_prefix(source).unwrap_or(found.path());
            let name: PathBuf = name.components().chain(inside.components()).collect();
            self.add_one(name.as_path().into(), found.path()).map_err(PathError::at(found.path()))?;
        }
        Ok(())
    }

    fn add_one(&mut self, name: Text, source: &Path) -> io::Result<()> {
        if self.entries.len() >= MAX_TREE_ENTRIES {
            return Err(io::Error::other(TreeError::TooLarge));
        }
        let metadata = match self.links {
            Links::Keep => fs::symlink_metadata(source)?,
            Links::Follow => fs::metadata(source)?,
        };
        let kind = if metadata.is_dir() {
            EntryKind::Folder(stamp(&metadata))
        } else if metadata.is_symlink() {
            EntryKind::Link(fs::read_link(source)?.as_path().into())
        } else if metadata.is_file() {
            EntryKind::File(stamp(&metadata), self.content(source, metadata.len())?)
        } else {
            return Err(not_a_file());
        };
        // One name in 256 ends a pack.
        let ends_pack = Digest::of(&name).0[0] == 0 || self.pack.len() as u64 + SMALL_BYTES > MAX_PACK_BYTES;
        self.entries.push(Entry { path: name, kind });
        if ends_pack { self.end_pack() } else { Ok(()) }
    }

    fn content(&mut self, path: &Path, size: u64) -> io::Result<Content> {
        let file = File::open(path)?;
        if size >= SMALL_BYTES {
            return self.sink.put_file(file, path).map(Content::Blob);
        }
        let offset = self.pack.len();
        let size = file.take(size).read_to_end(&mut self.pack)? as u64;
        if size <= self.inline_bytes_left {
            self.inline_bytes_left -= size;
            return Ok(Content::Inline(Text(self.pack.split_off(offset))));
        }
        self.packed.push((self.entries.len(), offset as u64, size));
        Ok(Content::default())
    }

    fn end_pack(&mut self) -> io::Result<()> {
        if self.packed.is_empty() {
            return Ok(());
        }
        let pack = self.sink.put(Cursor::new(std::mem::take(&mut self.pack)))?;
        for (index, offset, size) in self.packed.drain(..) {
            if let EntryKind::File(_, content) = &mut self.entries[index].kind {
                *content = Content::Packed { pack, offset, size };
            }
        }
        Ok(())
    }

    /// The tree and its encoding, which the caller has yet to store.
    pub fn finish(mut self) -> io::Result<(Tree, Vec<u8>)> {
        self.end_pack()?;
        let tree = Tree::new(self.entries).map_err(io::Error::other)?;
        let encoded = tree.encode();
        // Decoding counts a few dozen bytes more for each entry than the encoding takes.
        if encoded.len() + 64 * tree.entries().len() > MAX_TREE_BYTES {
            return Err(io::Error::other(TreeError::TooLarge));
        }
        Ok((tree, encoded))
    }
}
