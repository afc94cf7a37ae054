//! What troc's own crates share. It is not offered to other programs, and may change in any version.

use std::collections::{BTreeSet, HashSet};
use std::error::Error;
use std::fs::File;
use std::io;
use std::ops::Range;
use std::path::Path;

use tokio::sync::broadcast;
use troc_model::internal::DiskOfRuns;
use troc_model::{BlobRef, Digest, Scope};

pub use crate::bundle::{Bundle, Contents, Item, ItemKind, Origin, pack};
use crate::checks::Lost;
pub use crate::copy_room::CopyRoom;
use crate::disk::Disk;
pub use crate::known_blobs::{FileVersion, KnownBlobs, Links, key_of};
pub use crate::memo::Memo;
pub use crate::moving_sink::MovingSink;
pub use crate::reserving::Room;
pub use crate::snapshot::{SMALL_BYTES, file_key, snapshot_with};
pub use crate::space::{NoDisk, NoRoom, Space, Ticket};
pub use crate::turns::Turns;
pub use crate::unpacked::{Packed, Packing, Unpacked};
use crate::{BlobReader, Loan, PathError, Pins, Refusal, Store};

/// Whether an error says that a blob is damaged, or is not in the cache.
pub fn is_lost_blob(error: &(dyn Error + 'static)) -> bool {
    let cause = error.downcast_ref::<PathError>().map(|error| &error.cause).or(error.downcast_ref());
    cause.and_then(io::Error::get_ref).is_some_and(|cause| cause.is::<Lost>())
}

/// Whether the cache has a blob with the right bytes. A damaged blob is dropped. Any hashing is done on
/// another thread.
pub async fn has_intact(store: &Store, blob: BlobRef) -> io::Result<bool> {
    if !store.levels(|levels| levels.contains(blob)) {
        return Ok(false);
    }
    if store.is_sealed(blob) {
        return Ok(true);
    }
    let store = store.clone();
    match tokio::task::spawn_blocking(move || store.open_blob(blob)).await? {
        Ok(_) => Ok(true),
        Err(error) if is_lost_blob(&error) => Ok(false),
        Err(error) => Err(error),
    }
}

/// Whether a blob has passed a check lately, and its file has not changed since. This hashes nothing.
pub fn is_known_intact(store: &Store, blob: BlobRef) -> bool {
    store.is_sealed(blob)
}

/// Opens a blob for a receiver that checks the digest itself. This does not wait for a check here.
pub fn open_unchecked(store: &Store, blob: BlobRef) -> io::Result<File> {
    store.open_unchecked(blob)
}

/// Opens the file of a download that is under way, for reading only.
pub fn open_arriving(store: &Store, blob: BlobRef) -> io::Result<File> {
    File::open(store.0.disk.partial(blob))
}

/// Fails if the disk is down to its reserve. Call it before writing this range of a download.
pub fn check_free_disk(store: &Store, range: Range<u64>) -> io::Result<()> {
    store.check_free_disk(range.start, range.end)
}

/// Reads a whole blob for a receiver that does not check the digest. The last read fails if the file is
/// damaged by then.
pub fn checked_reader(store: &Store, blob: BlobRef) -> io::Result<BlobReader> {
    store.checked_reader(blob)
}

/// Fails if a lent file was damaged during the loan, so that its borrower may have read wrong bytes. This
/// blocks.
pub fn check_loan(loan: &Loan) -> io::Result<()> {
    loan.check()
}

/// Tells of each blob that is served without a check although it needs one, and of each that fails a check.
pub fn watch_suspects(store: &Store) -> broadcast::Receiver<BlobRef> {
    store.0.suspects.subscribe()
}

/// Waits until the files of the blobs that were dropped before this call have been deleted. That covers blobs
/// dropped by a release, an unpinning or a lower limit.
pub async fn until_deleted(store: &Store) {
    store.0.chores.until_deleted().await;
}

/// Waits until what [`Store::share`] and [`Store::withdraw`] have done would survive a loss of power. This
/// blocks.
pub fn flush_scopes(store: &Store) -> io::Result<()> {
    store.0.disk.flush_markers()
}

/// Makes again any of the cache's folders that has been deleted. This blocks.
pub fn restore_folders(store: &Store) -> io::Result<()> {
    store.0.disk.create_folders()
}

/// Whether a cache has ever been opened in this folder.
pub fn exists(root: &Path) -> bool {
    Disk::exists(root)
}

/// Lists the blobs of a cache that is not open, each with its scopes. This blocks.
pub fn stored_blobs(root: &Path) -> io::Result<Vec<(BlobRef, Vec<Scope>)>> {
    Ok(Disk::open(root)?
        .scan()?
        .into_iter()
        .filter(|found| found.tree.is_none())
        .map(|found| (found.blob, found.scopes))
        .collect())
}

/// Sets how much of the cache's disk must stay free, and gives the free space at which writing must stop. Until
/// this is called, the store looks only at its limits.
pub fn set_reserve(store: &Store, bytes: u64) -> u64 {
    let mut space = store.0.space.lock();
    space.set_reserve(bytes);
    space.floor_bytes()
}

/// Tells the store what runs take of its disk.
pub fn set_disk_of_runs(store: &Store, runs: DiskOfRuns) {
    store.set_disk_of_runs(runs);
}

/// Reads the disk, evicts the copies that are in the way, and has waiting requests try again. This blocks.
pub fn measure_room(store: &Store) -> Room {
    store.measure_room()
}

/// Like [`Store::reserve`], but the inner error says that the disk lacks room.
pub async fn reserve_on_disk(
    store: &Store,
    blobs: BTreeSet<BlobRef>,
) -> Result<Result<Pins, NoDisk>, Refusal> {
    store.reserve_on_disk(blobs).await
}

/// Whether an entry of the cache is an unpacked tree, and not a blob.
pub fn is_unpacked_tree(store: &Store, entry: BlobRef) -> bool {
    store.0.trees.contains(entry.digest)
}

/// The digests of the listings whose unpacked trees are kept for a scope.
pub fn unpacked_listings(store: &Store, scope: Scope) -> HashSet<Digest> {
    store.unpacked_listings(scope)
}
