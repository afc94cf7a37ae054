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

use crate::bundle::put_unless_recalled;
use crate::known_blobs::{FileVersion, KnownBlobs, Links, key_of};

/// Files under this size are packed.
pub const SMALL_BYTES: u64 = 64 << 10;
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
    snapshot_with(path, Links::Keep, sink, None)
}

/// Like [`snapshot`], with a choice about the links inside a folder. What `known` recalls is not read again.
pub fn snapshot_with<'a>(
    path: &Path,
    links: Links,
    sink: &'a mut impl Sink,
    known: Option<&'a mut dyn KnownBlobs>,
) -> Result<Input, PathError> {
    let at = PathError::at(path);
    let metadata = fs::metadata(path).map_err(&at)?;
    let mut builder = TreeBuilder { links, known, ..TreeBuilder::new(sink) };
    if metadata.is_file() {
        let blob = builder.put_file(path).map_err(&at)?;
        return Ok(Input::File { content: Content::Blob(blob), stamp: stamp(&metadata) });
    }
    if !metadata.is_dir() {
        return Err(at(not_a_file()));
    }
    // The final dot makes the walk start inside the folder, also if a link leads there.
    builder.add(Path::new(""), &path.join("."))?;
    builder.end_pack(path)?;
    let (tree, encoded) = builder.take_tree().map_err(&at)?;
    let blob = match builder.known {
        Some(known) => put_unless_recalled(encoded, builder.sink, known),
        None => builder.sink.put(Cursor::new(encoded)),
    };
    Ok(Input::Folder { tree: Content::Blob(blob.map_err(&at)?), bytes: tree.bytes() })
}

/// The key under which the blob of a whole file is remembered.
pub fn file_key(version: &FileVersion) -> Digest {
    key_of(&("file", version))
}

fn not_a_file() -> io::Error {
    io::Error::other("it is a pipe, socket or device; only files, folders and links can be shipped")
}

fn stamp(metadata: &Metadata) -> Stamp {
    let modified_ns = metadata.mtime().saturating_mul(1_000_000_000).saturating_add(metadata.mtime_nsec());
    Stamp { mode: metadata.mode() & 0o777, modified_ns }
}

struct UnreadFile {
    /// The index of the file's entry.
    index: usize,
    path: PathBuf,
    version: FileVersion,
}

/// Builds a [`Tree`] from files on disk.
pub struct TreeBuilder<'a, S> {
    sink: &'a mut S,
    links: Links,
    known: Option<&'a mut dyn KnownBlobs>,
    entries: Vec<Entry>,
    /// The files of the next pack. If there is a [`KnownBlobs`], they are read only if it does not recall the
    /// pack.
    unread: Vec<UnreadFile>,
    unread_bytes: u64,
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
            known: None,
            entries: Vec::new(),
            unread: Vec::new(),
            unread_bytes: 0,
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
            let name = Text::from(name.as_path());
            // One name in 256 ends a pack.
            let is_chosen = Digest::of(&name).0[0] == 0;
            self.add_one(name, found.path()).map_err(PathError::at(found.path()))?;
            if is_chosen || self.pack.len() as u64 + self.unread_bytes + SMALL_BYTES > MAX_PACK_BYTES {
                self.end_pack(found.path())?;
            }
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
        self.entries.push(Entry { path: name, kind });
        Ok(())
    }

    /// The content of the next entry. That of a packed file is filled in when its pack ends.
    fn content(&mut self, path: &Path, size: u64) -> io::Result<Content> {
        if size >= SMALL_BYTES {
            return self.put_file(path).map(Content::Blob);
        }
        let index = self.entries.len();
        if self.known.is_some() && size > self.inline_bytes_left {
            let version = FileVersion::read(path, Links::Follow)?;
            if version.size() == size {
                self.unread_bytes += size;
                self.unread.push(UnreadFile { index, path: path.into(), version });
                return Ok(Content::default());
            }
            return Err(io::Error::other("it changed while it was being read"));
        }
        let offset = self.pack.len();
        let size = File::open(path)?.take(size).read_to_end(&mut self.pack)? as u64;
        if size <= self.inline_bytes_left {
            self.inline_bytes_left -= size;
            return Ok(Content::Inline(Text(self.pack.split_off(offset))));
        }
        self.packed.push((index, offset as u64, size));
        Ok(Content::default())
    }

    /// Stores a whole file as a blob, unless it is remembered.
    fn put_file(&mut self, path: &Path) -> io::Result<BlobRef> {
        let Some(known) = &mut self.known else { return self.sink.put_file(File::open(path)?, path) };
        let version = FileVersion::read(path, Links::Follow)?;
        if let Some(blob) = known.recall_one(file_key(&version))? {
            return Ok(blob);
        }
        let is_stable = version.wait_until_stable();
        let blob = self.sink.put_file(File::open(path)?, path)?;
        if is_stable && blob.size == version.size() {
            known.remember(file_key(&version), vec![blob]);
        }
        Ok(blob)
    }

    /// `current` is the path that an error of the sink is said to be about.
    fn end_pack(&mut self, current: &Path) -> Result<(), PathError> {
        let pack = if !self.unread.is_empty() {
            self.pack_unread_files(current)?
        } else if !self.packed.is_empty() {
            self.put_pack().map_err(PathError::at(current))?
        } else {
            return Ok(());
        };
        for (index, offset, size) in self.packed.drain(..) {
            if let EntryKind::File(_, content) = &mut self.entries[index].kind {
                *content = Content::Packed { pack, offset, size };
            }
        }
        Ok(())
    }

    fn put_pack(&mut self) -> io::Result<BlobRef> {
        self.sink.put(Cursor::new(std::mem::take(&mut self.pack)))
    }

    fn pack_unread_files(&mut self, current: &Path) -> Result<BlobRef, PathError> {
        let files = std::mem::take(&mut self.unread);
        self.unread_bytes = 0;
        let key = key_of(&("pack", files.iter().map(|file| file.version).collect::<Vec<_>>()));
        let recalled = self.known.as_mut().map_or(Ok(None), |known| known.recall_one(key));
        if let Some(pack) = recalled.map_err(PathError::at(current))? {
            let mut offset = 0;
            for UnreadFile { index, version, .. } in files {
                self.packed.push((index, offset, version.size()));
                offset += version.size();
            }
            return Ok(pack);
        }
        let mut may_remember = true;
        for UnreadFile { index, path, version } in files {
            may_remember &= version.wait_until_stable();
            let offset = self.pack.len() as u64;
            let read =
                File::open(&path).and_then(|file| file.take(version.size()).read_to_end(&mut self.pack));
            let size = read.map_err(PathError::at(&path))? as u64;
            may_remember &= size == version.size();
            self.packed.push((index, offset, size));
        }
        let pack = self.put_pack().map_err(PathError::at(current))?;
        if let Some(known) = self.known.as_mut().filter(|_| may_remember) {
            known.remember(key, vec![pack]);
        }
        Ok(pack)
    }

    /// The tree and its encoding, which the caller has yet to store.
    pub fn finish(mut self) -> io::Result<(Tree, Vec<u8>)> {
        self.end_pack(Path::new("")).map_err(|error| error.cause)?;
        self.take_tree()
    }

    fn take_tree(&mut self) -> io::Result<(Tree, Vec<u8>)> {
        let tree = Tree::new(std::mem::take(&mut self.entries)).map_err(io::Error::other)?;
        let encoded = tree.encode();
        // Decoding counts a few dozen bytes more for each entry than the encoding takes.
        if encoded.len() + 64 * tree.entries().len() > MAX_TREE_BYTES {
            return Err(io::Error::other(TreeError::TooLarge));
        }
        Ok((tree, encoded))
    }
}
