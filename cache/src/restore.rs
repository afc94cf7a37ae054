//! From blobs back to files and folders.

use std::collections::BTreeSet;
use std::fs::{self, File, OpenOptions, Permissions};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::os::unix::fs::{OpenOptionsExt, PermissionsExt};
use std::path::Path;
use std::time::{Duration, SystemTime};

use troc_model::{BlobRef, Content, EntryKind, Input, MAX_TREE_BYTES, Stamp, Tree, TreeError};

use crate::snapshot::MAX_PACK_BYTES;
use crate::{PathError, Store};

/// Where blobs come from.
pub trait Source {
    /// Writes out a whole blob.
    fn copy_to(&self, blob: BlobRef, out: &mut impl Write) -> io::Result<()>;
}

impl Source for Store {
    fn copy_to(&self, blob: BlobRef, out: &mut impl Write) -> io::Result<()> {
        let mut file = self.open_blob(blob)?;
        let copied = io::copy(&mut file, out);
        // The file may have been damaged while it was copied.
        self.check(blob, &file)?;
        copied.map(drop)
    }
}

impl Store {
    /// Reads some content from an offset on. If its file is damaged meanwhile, the last read fails.
    pub fn read(&self, content: &Content, from: u64) -> io::Result<Box<dyn Read + Send>> {
        let from = from.min(content.size());
        let (blob, start) = match *content {
            Content::Inline(ref bytes) => {
                return Ok(Box::new(io::Cursor::new(bytes[from as usize..].to_vec())));
            }
            Content::Blob(blob) => (blob, from),
            Content::Packed { pack, offset, .. } => (pack, offset.saturating_add(from)),
        };
        let mut file = self.open_blob(blob)?;
        file.seek(SeekFrom::Start(start))?;
        Ok(Box::new(CheckedReader { store: self.clone(), blob, file: file.take(content.size() - from) }))
    }
}

/// Checks a blob's file once more before it gives the last bytes.
struct CheckedReader {
    store: Store,
    blob: BlobRef,
    file: io::Take<File>,
}

impl Read for CheckedReader {
    fn read(&mut self, buffer: &mut [u8]) -> io::Result<usize> {
        if self.file.limit() == 0 {
            return Ok(0);
        }
        let length = self.file.read(buffer)?;
        if length == 0 || self.file.limit() == 0 {
            self.store.check(self.blob, self.file.get_ref())?;
        }
        Ok(length)
    }
}

/// Writes out contents, files and folders. It never replaces or writes through what is there.
pub struct Restorer<'a, S> {
    source: &'a S,
    /// A pack's files follow each other in a tree, so one pack at a time is enough.
    pack: Option<(BlobRef, Vec<u8>)>,
}

impl<'a, S: Source> Restorer<'a, S> {
    /// Reads from this source.
    pub fn new(source: &'a S) -> Self {
        Self { source, pack: None }
    }

    /// Writes out some content.
    pub fn write(&mut self, content: &Content, out: &mut impl Write) -> io::Result<()> {
        match *content {
            Content::Inline(ref bytes) => out.write_all(bytes),
            Content::Blob(blob) => self.source.copy_to(blob, out),
            Content::Packed { pack, offset, size } => {
                let bytes = self.pack(pack)?;
                let part = bytes.get(offset as usize..).and_then(|rest| rest.get(..size as usize));
                out.write_all(part.ok_or_else(|| io::Error::other("a file lies outside its blob"))?)
            }
        }
    }

    fn pack(&mut self, pack: BlobRef) -> io::Result<&[u8]> {
        if pack.size > MAX_PACK_BYTES {
            return Err(io::Error::other("a pack of small files is larger than 8 MiB"));
        }
        let loaded = match self.pack.take() {
            Some(loaded) if loaded.0 == pack => loaded,
            _ => {
                let mut bytes = Vec::with_capacity(pack.size as usize);
                self.source.copy_to(pack, &mut bytes)?;
                (pack, bytes)
            }
        };
        Ok(&self.pack.insert(loaded).1)
    }

    /// Reads and checks an encoded tree.
    pub fn tree(&mut self, encoded: &Content) -> io::Result<Tree> {
        if encoded.size() > MAX_TREE_BYTES as u64 {
            return Err(io::Error::other(TreeError::TooLarge));
        }
        let mut bytes = Vec::new();
        self.write(encoded, &mut bytes)?;
        Tree::decode(&bytes).map_err(io::Error::other)
    }

    /// Every blob that an input is made of.
    pub fn blobs(&mut self, input: &Input) -> io::Result<BTreeSet<BlobRef>> {
        let mut blobs = match input {
            Input::File { .. } => BTreeSet::new(),
            Input::Folder { tree, .. } => self.tree(tree)?.blobs(),
        };
        blobs.extend(input.content().blob());
        Ok(blobs)
    }

    /// Creates a file or a link, or an empty folder that still lacks its [stamp](Self::stamp).
    pub fn create(&mut self, path: &Path, kind: &EntryKind) -> Result<(), PathError> {
        let created = match kind {
            EntryKind::Folder(_) => fs::create_dir(path),
            EntryKind::Link(target) => std::os::unix::fs::symlink(target.as_path(), path),
            EntryKind::File(stamp, content) => {
                OpenOptions::new().write(true).create_new(true).mode(0o600).open(path).and_then(|mut file| {
                    self.write(content, &mut file)?;
                    apply(*stamp, &file)
                })
            }
        };
        created.map_err(PathError::at(path))
    }

    /// Sets the mode and time of a file, or of a folder once nothing more will be put in it.
    pub fn stamp(path: &Path, stamp: Stamp) -> Result<(), PathError> {
        File::open(path).and_then(|file| apply(stamp, &file)).map_err(PathError::at(path))
    }

    /// Creates a file, or a folder with all that is in it. A folder may be there already, empty.
    pub fn input(&mut self, path: &Path, input: &Input) -> Result<(), PathError> {
        self.input_unless(path, input, |_, _, _| Ok(false))
    }

    /// Like [`input`](Self::input), but a file that is a whole blob is first offered to `places`, which says
    /// whether it has put something at that path itself.
    pub fn input_unless(
        &mut self,
        path: &Path,
        input: &Input,
        mut places: impl FnMut(&Path, BlobRef, Stamp) -> io::Result<bool>,
    ) -> Result<(), PathError> {
        let mut create = |restorer: &mut Self, path: &Path, kind: &EntryKind| match *kind {
            EntryKind::File(stamp, Content::Blob(blob))
                if places(path, blob, stamp).map_err(PathError::at(path))? =>
            {
                Ok(())
            }
            _ => restorer.create(path, kind),
        };
        let tree = match input {
            Input::File { content, stamp } => {
                return create(self, path, &EntryKind::File(*stamp, content.clone()));
            }
            Input::Folder { tree, .. } => self.tree(tree).map_err(PathError::at(path))?,
        };
        let exists = path.symlink_metadata().is_ok_and(|found| found.is_dir());
        for entry in tree.entries().iter().skip(usize::from(exists)) {
            create(self, &path.join(entry.path.as_path()), &entry.kind)?;
        }
        stamp_folders(path, &tree)
    }
}

/// Sets the modes and times of a tree's folders, once all that is in them has been created under `root`.
pub(crate) fn stamp_folders(root: &Path, tree: &Tree) -> Result<(), PathError> {
    for entry in tree.entries().iter().rev() {
        if let EntryKind::Folder(stamp) = entry.kind {
            Restorer::<Store>::stamp(&root.join(entry.path.as_path()), stamp)?;
        }
    }
    Ok(())
}

pub(crate) fn apply(stamp: Stamp, file: &File) -> io::Result<()> {
    let since = Duration::from_nanos(stamp.modified_ns.unsigned_abs());
    let epoch = SystemTime::UNIX_EPOCH;
    file.set_modified(if stamp.modified_ns < 0 { epoch - since } else { epoch + since })?;
    // No peer gets to set the user or group id bits.
    file.set_permissions(Permissions::from_mode(stamp.mode & 0o777))
}
