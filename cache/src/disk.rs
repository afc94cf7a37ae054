//! The cache's folder.
//!
//! | path | holds |
//! | --- | --- |
//! | `blobs/DIGEST` | a blob. It is writable until it has been flushed, and verified if found so |
//! | `scopes/DIGEST.SCOPE` | nothing; it says that the blob is kept for that scope |
//! | `partial/DIGEST.SIZE` | the start of a download, from which it can resume |
//! | `trees/` | [unpacked trees](crate::unpacked). Their entries have markers in `scopes/` too |
//! | `tmp/` | uploads, whose digest is not known yet |

use std::collections::{BTreeSet, HashMap, HashSet};
use std::fs::{self, File, OpenOptions, Permissions};
use std::io;
use std::os::unix::fs::{FileExt, MetadataExt, OpenOptionsExt, PermissionsExt};
use std::path::{Path, PathBuf};

use rustix::io::Errno;
use troc_model::{BlobRef, Digest, Hasher, Scope};

use crate::unpacked::folder::{self as tree_folder, Label};

/// How much is read or written at once.
pub(crate) const CHUNK_BYTES: usize = 256 << 10;
/// The unit in which `stat` counts a file's blocks.
pub(crate) const BLOCK_BYTES: u64 = 512;
pub(crate) const UNFLUSHED_MODE: u32 = 0o600;
pub(crate) const FLUSHED_MODE: u32 = 0o400;

/// A blob or an unpacked tree that is on the disk.
pub(crate) struct Found {
    pub(crate) blob: BlobRef,
    pub(crate) scopes: Vec<Scope>,
    /// The folder and label of a tree.
    pub(crate) tree: Option<(PathBuf, Label)>,
}

#[derive(Clone, Debug)]
pub(crate) struct Disk {
    root: PathBuf,
}

impl Disk {
    pub(crate) fn open(root: &Path) -> io::Result<Self> {
        let is_new = !Self::exists(root);
        let disk = Self { root: root.into() };
        disk.create_folders()?;
        if is_new {
            File::open(root)?.sync_all()?;
        }
        for upload in fs::read_dir(root.join("tmp"))? {
            fs::remove_file(upload?.path())?;
        }
        Ok(disk)
    }

    pub(crate) fn create_folders(&self) -> io::Result<()> {
        ["blobs", "scopes", "partial", "trees", "tmp"]
            .iter()
            .try_for_each(|name| fs::create_dir_all(self.root.join(name)))
    }

    /// Whether a cache has ever been opened in this folder.
    pub(crate) fn exists(root: &Path) -> bool {
        root.join("blobs").exists()
    }

    pub(crate) fn blob(&self, digest: Digest) -> PathBuf {
        self.root.join(format!("blobs/{digest}"))
    }

    pub(crate) fn trees(&self) -> PathBuf {
        self.root.join("trees")
    }

    pub(crate) fn partial(&self, blob: BlobRef) -> PathBuf {
        self.root.join(format!("partial/{}.{}", blob.digest, blob.size))
    }

    pub(crate) fn upload(&self, serial: u64) -> PathBuf {
        self.root.join(format!("tmp/{serial}"))
    }

    pub(crate) fn marker(&self, digest: Digest, scope: Scope) -> PathBuf {
        self.root.join(match scope {
            Scope::Site => format!("scopes/{digest}.site"),
            Scope::Grid(grid) => format!("scopes/{digest}.grid-{grid}"),
            Scope::Jobs(site) => format!("scopes/{digest}.jobs-{site}"),
        })
    }

    /// Opens a file for a blob that is being written.
    pub(crate) fn writable(path: &Path) -> io::Result<File> {
        OpenOptions::new().read(true).write(true).create(true).truncate(false).mode(UNFLUSHED_MODE).open(path)
    }

    pub(crate) fn free_bytes(&self) -> u64 {
        rustix::fs::statvfs(&self.root).map_or(0, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
    }

    /// The room that the downloads of the `active` blobs take, and the room that interrupted downloads take.
    pub(crate) fn partial_bytes(&self, active: &BTreeSet<BlobRef>) -> (u64, u64) {
        let active: HashSet<PathBuf> = active.iter().map(|&blob| self.partial(blob)).collect();
        let (mut active_bytes, mut interrupted_bytes) = (0, 0);
        for file in fs::read_dir(self.root.join("partial")).into_iter().flatten().flatten() {
            let bytes = file.metadata().map_or(0, |found| found.len().min(found.blocks() * BLOCK_BYTES));
            if active.contains(&file.path()) {
                active_bytes += bytes;
            } else {
                interrupted_bytes += bytes;
            }
        }
        (active_bytes, interrupted_bytes)
    }

    /// Makes the blobs' names durable.
    pub(crate) fn flush_names(&self) -> io::Result<()> {
        File::open(self.root.join("blobs"))?.sync_all()
    }

    /// Makes all that has been written to the cache's file system durable.
    pub(crate) fn flush_all(&self) -> io::Result<()> {
        Ok(rustix::fs::syncfs(File::open(self.root.join("blobs"))?)?)
    }

    /// Makes the creation and deletion of scope markers durable.
    pub(crate) fn flush_markers(&self) -> io::Result<()> {
        File::open(self.root.join("scopes"))?.sync_all()
    }

    /// The blobs and trees that are there, least recently used first.
    pub(crate) fn scan(&self) -> io::Result<Vec<Found>> {
        let mut scopes: HashMap<Digest, Vec<Scope>> = HashMap::new();
        for marker in fs::read_dir(self.root.join("scopes"))? {
            if let Some((digest, scope)) = marker?.file_name().to_str().and_then(parse_marker) {
                scopes.entry(digest).or_default().push(scope);
            }
        }
        let mut found = Vec::new();
        for file in fs::read_dir(self.root.join("blobs"))? {
            let file = file?;
            let Some(digest) = file.file_name().to_str().and_then(|name| name.parse().ok()) else { continue };
            let metadata = file.metadata()?;
            let blob = BlobRef { digest, size: metadata.len() };
            if metadata.permissions().readonly() || is_intact(&File::open(file.path())?, blob)? {
                if !metadata.permissions().readonly() {
                    File::open(file.path())?.sync_data()?;
                    fs::set_permissions(file.path(), Permissions::from_mode(FLUSHED_MODE))?;
                }
                let scopes = scopes.remove(&digest).unwrap_or_default();
                found.push((metadata.modified()?, Found { blob, scopes, tree: None }));
            } else {
                tracing::warn!(%digest, "dropping a blob that a crash left incomplete");
                fs::remove_file(file.path())?;
            }
        }
        for folder in fs::read_dir(self.trees())? {
            let folder = folder?;
            let Some(label) = folder.file_name().to_str().and_then(Label::parse) else {
                tree_folder::remove(&folder.path());
                continue;
            };
            let scopes = scopes.remove(&label.entry.digest).unwrap_or_default();
            let tree = Some((folder.path(), label));
            found.push((folder.metadata()?.modified()?, Found { blob: label.entry, scopes, tree }));
        }
        for (digest, scopes) in scopes {
            scopes.into_iter().try_for_each(|scope| fs::remove_file(self.marker(digest, scope)))?;
        }
        found.sort_by_key(|(used_at, found)| (*used_at, found.blob));
        Ok(found.into_iter().map(|(_, found)| found).collect())
    }

    /// Discards the oldest partial downloads, other than the active ones, down to an allowance.
    pub(crate) fn trim_partials(
        &self,
        max_bytes: u64,
        active: &[PathBuf],
        mut discard: impl FnMut(&Path) -> io::Result<()>,
    ) -> io::Result<u64> {
        const MAX_FILES: usize = 256;
        let mut parked = Vec::new();
        for file in fs::read_dir(self.root.join("partial"))? {
            let path = file?.path();
            if !active.contains(&path) {
                let metadata = path.metadata()?;
                parked.push((std::cmp::Reverse(metadata.modified()?), metadata.len(), path));
            }
        }
        parked.sort();
        let (mut kept, mut freed) = (0, 0);
        for (position, (_, size, path)) in parked.into_iter().enumerate() {
            if size > 0 && kept + size <= max_bytes && position < MAX_FILES {
                kept += size;
            } else {
                discard(&path)?;
                freed += size;
            }
        }
        Ok(freed)
    }
}

/// Reads a whole file, and says whether it has a blob's bytes. An error says nothing about the bytes.
pub(crate) fn is_intact(file: &File, blob: BlobRef) -> io::Result<bool> {
    if file.metadata()?.len() != blob.size {
        return Ok(false);
    }
    let mut hasher = Hasher::default();
    let mut buffer = vec![0; blob.size.min(CHUNK_BYTES as u64) as usize];
    for offset in (0..blob.size).step_by(CHUNK_BYTES) {
        let chunk = &mut buffer[..(blob.size - offset).min(CHUNK_BYTES as u64) as usize];
        match file.read_exact_at(chunk, offset) {
            Ok(()) => hasher.update(chunk),
            Err(error) if error.kind() == io::ErrorKind::UnexpectedEof => return Ok(false),
            // A bad sector, or a file system's own checksum that does not match.
            Err(error) if Errno::from_io_error(&error) == Some(Errno::IO) => return Ok(false),
            Err(error) => return Err(error),
        }
    }
    Ok(hasher.finish() == blob.digest)
}

/// A file that cannot be deleted wastes space, and harms nothing else.
pub(crate) fn remove(path: &Path) {
    if let Err(error) = fs::remove_file(path)
        && error.kind() != io::ErrorKind::NotFound
    {
        tracing::warn!(path = %path.display(), %error, "cannot delete a file of the cache");
    }
}

fn parse_marker(name: &str) -> Option<(Digest, Scope)> {
    let (digest, scope) = name.split_once('.')?;
    let scope = match scope.split_once('-') {
        None if scope == "site" => Scope::Site,
        Some(("grid", grid)) => Scope::Grid(grid.parse().ok()?),
        Some(("jobs", site)) => Scope::Jobs(site.parse().ok()?),
        _ => return None,
    };
    Some((digest.parse().ok()?, scope))
}
