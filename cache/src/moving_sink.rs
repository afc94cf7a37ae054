//! Storing what a run has left, without taking its room on the disk a second time.

use std::collections::{BTreeMap, BTreeSet};
use std::fs::{self, File, Permissions};
use std::io::{self, BufReader, Read};
use std::os::unix::fs::{MetadataExt, PermissionsExt};
use std::path::{Path, PathBuf};

use troc_model::{BlobRef, Hasher};

use crate::copy_room::CopyRoom;
use crate::disk::{BLOCK_BYTES, CHUNK_BYTES, UNFLUSHED_MODE, remove};
use crate::{Hold, HoldingSink, Sink};

/// The most that Linux gives as the names of a file's extended attributes.
const MAX_ATTRIBUTE_NAMES_BYTES: usize = 64 << 10;

/// Stores files that nobody will change or need again, owned by a hold. They are moved into the cache where that
/// can be done, and otherwise copied. A copy never takes the disk's reserve.
pub struct MovingSink<'a> {
    hold: &'a mut Hold,
    /// These are moved only at the end, as the same file may be given again.
    to_move: BTreeMap<BlobRef, PathBuf>,
    room: CopyRoom,
}

impl<'a> MovingSink<'a> {
    /// The blobs are added to `hold`.
    pub fn new(hold: &'a mut Hold) -> Self {
        Self { room: CopyRoom::new(&hold.store), hold, to_move: BTreeMap::new() }
    }

    /// Does what [`finish`](Self::finish) does, but leaves in place the files that `later` is to move.
    pub fn finish_before(mut self, later: &MovingSink) -> io::Result<()> {
        let taken_later: BTreeSet<&PathBuf> = later.to_move.values().collect();
        let shared = Vec::from_iter(self.to_move.extract_if(.., |_, path| taken_later.contains(path)));
        for (blob, path) in shared {
            self.copy(File::open(path)?, blob.size)?;
        }
        self.finish()
    }

    /// Moves the files. Only now are their blobs in the cache.
    pub fn finish(mut self) -> io::Result<()> {
        for (blob, path) in std::mem::take(&mut self.to_move) {
            let file = File::open(&path)?;
            let upload = self.hold.store.new_upload_path();
            if fs::rename(&path, &upload).is_err() {
                // The file is on another disk, or its folder is read-only.
                self.copy(file, blob.size)?;
                continue;
            }
            self.hold.add(blob);
            let store = &self.hold.store;
            let published =
                take_over(&file, &upload, blob).and_then(|()| store.publish(file, &upload, blob, None));
            store.delete_files(published.inspect_err(|_| remove(&upload))?);
        }
        Ok(())
    }

    fn copy(&mut self, source: impl Read + Send + 'static, size: u64) -> io::Result<BlobRef> {
        self.room.make_room(size)?;
        HoldingSink(self.hold).put(source)
    }
}

impl Sink for MovingSink<'_> {
    /// The source must be small enough to be held in memory, as a pack or a folder's listing is.
    fn put(&mut self, mut source: impl Read + Send + 'static) -> io::Result<BlobRef> {
        let mut bytes = Vec::new();
        let size = source.read_to_end(&mut bytes)? as u64;
        self.copy(io::Cursor::new(bytes), size)
    }

    fn put_file(&mut self, file: File, path: &Path) -> io::Result<BlobRef> {
        let metadata = file.metadata()?;
        // Through another name the blob could be changed. A file with holes takes less room than its blob counts as.
        if metadata.nlink() > 1 || metadata.blocks() * BLOCK_BYTES < metadata.len() {
            return self.copy(file, metadata.len());
        }
        let mut hasher = Hasher::default();
        let size = io::copy(&mut BufReader::with_capacity(CHUNK_BYTES, file), &mut hasher)?;
        let blob = BlobRef { digest: hasher.finish(), size };
        self.to_move.insert(blob, path.into());
        Ok(blob)
    }
}

/// Makes a task's file like one that the cache has written itself.
fn take_over(file: &File, path: &Path, blob: BlobRef) -> io::Result<()> {
    std::os::unix::fs::fchown(file, Some(rustix::process::geteuid().as_raw()), None)?;
    file.set_permissions(Permissions::from_mode(UNFLUSHED_MODE))?;
    // An access control list could keep later tasks from the blob. The system's own labels cannot be removed.
    let mut names = vec![0; MAX_ATTRIBUTE_NAMES_BYTES];
    let length = rustix::fs::flistxattr(file, &mut names[..]).unwrap_or(0);
    for name in names[..length].split(|&byte| byte == 0).filter(|name| !name.is_empty()) {
        _ = rustix::fs::fremovexattr(file, name);
    }
    // This frees any blocks that the task has allocated beyond the file's end.
    File::options().write(true).open(path)?.set_len(blob.size)
}
