//! Files of the cache that are damaged, and files that are deleted in the background.
#![cfg(test)]

use std::fs::{self, File, Permissions};
use std::io::{self, Cursor, Read};
use std::os::unix::fs::{FileExt, PermissionsExt};
use std::path::{Path, PathBuf};

use troc_cache::internal::{self, check_loan, has_intact, is_lost_blob, until_deleted};
use troc_cache::{Hold, HoldingSink, Limits, Sink, Source, Store};
use troc_model::{BlobRef, Content, Scope, Stamp};

const LIMITS: Limits = Limits { max_bytes: 1 << 30, max_files: 100 };
const STAMP: Stamp = Stamp { mode: 0o644, modified_ns: 1_000_000_007 };
const BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug)]
enum Damage {
    Truncated,
    Extended,
    Changed,
    Deleted,
}

const DAMAGES: [Damage; 4] = [Damage::Truncated, Damage::Extended, Damage::Changed, Damage::Deleted];

impl Damage {
    /// Leaves the file's mode and time of modification as they were.
    fn apply(self, path: &Path) {
        let before = path.metadata().unwrap();
        fs::set_permissions(path, Permissions::from_mode(0o600)).unwrap();
        let file = File::options().write(true).open(path).unwrap();
        match self {
            Self::Truncated => file.set_len(before.len() / 2).unwrap(),
            Self::Extended => file.set_len(before.len() + 1).unwrap(),
            Self::Changed => file.write_all_at(b"oops", before.len() / 2).unwrap(),
            Self::Deleted => fs::remove_file(path).unwrap(),
        }
        file.set_modified(before.modified().unwrap()).unwrap();
        file.set_permissions(before.permissions()).unwrap();
    }
}

struct Cache {
    store: Store,
    hold: Hold,
    blob: BlobRef,
    path: PathBuf,
    root: tempfile::TempDir,
}

impl Cache {
    /// A cache with one flushed blob, whose time of change differs from that of any later write.
    fn new() -> Self {
        let root = tempfile::tempdir().unwrap();
        let store = Store::open(root.path(), LIMITS, []).unwrap();
        let mut hold = store.hold([]);
        let blob = put(&mut hold);
        store.flush(hold.blobs()).unwrap();
        let_the_file_clock_tick();
        Self { store, hold, blob, path: root.path().join(format!("blobs/{}", blob.digest)), root }
    }
}

fn put(hold: &mut Hold) -> BlobRef {
    HoldingSink(hold).put(Cursor::new(vec![7; BYTES])).unwrap()
}

/// Before Linux 6.13, files get their times from a clock that ticks every few milliseconds.
fn let_the_file_clock_tick() {
    let now = || tempfile::tempfile().unwrap().metadata().unwrap().modified().unwrap();
    let start = now();
    while now() == start {}
}

#[test]
fn every_way_to_read_a_blob_notices_damage_and_storing_it_again_mends_it() {
    let uses: [fn(&Store, BlobRef) -> io::Result<()>; 5] = [
        |store, blob| store.open_blob(blob).map(drop),
        |store, blob| store.copy_to(blob, &mut io::sink()),
        |store, blob| store.lend(blob, STAMP).map(drop),
        |store, pack| store.read(&Content::Packed { pack, offset: 0, size: 9 }, 0).map(drop),
        |store, blob| store.flush(&[blob].into()),
    ];
    for damage in DAMAGES {
        for use_blob in uses {
            let Cache { store, mut hold, blob, path, root: _root } = Cache::new();
            damage.apply(&path);
            assert!(is_lost_blob(&use_blob(&store, blob).unwrap_err()), "{damage:?}");
            assert!(!store.levels(|levels| levels.contains(blob)) && !path.exists());
            put(&mut hold);
            use_blob(&store, blob).unwrap();
        }
    }
}

#[tokio::test]
async fn damage_is_noticed_after_a_restart_and_a_mended_blob_has_one_entry() {
    for damage in DAMAGES {
        let Cache { store, hold: _hold, blob, path, root } = Cache::new();
        store.share(blob, Scope::Site).unwrap();
        damage.apply(&path);
        let store = Store::open(root.path(), LIMITS, [blob]).unwrap();
        assert!(!has_intact(&store, blob).await.unwrap(), "{damage:?}");
        put(&mut store.hold([]));
        store.clear();
        until_deleted(&store).await;
        assert_eq!(store.levels(|levels| levels.find(blob.digest)), Some(blob));
        assert!(store.verify(blob));
    }
}

#[test]
fn damage_during_a_read_or_a_loan_is_noticed_at_its_end() {
    for damage in [Damage::Truncated, Damage::Changed] {
        let Cache { store, mut hold, blob, path, root: _root } = Cache::new();
        let mut reader = store.read(&Content::Blob(blob), 0).unwrap();
        let loan = store.lend(blob, STAMP).unwrap().unwrap();
        check_loan(&loan).unwrap();
        let_the_file_clock_tick();
        damage.apply(&path);
        // Mending the blob does not hide what the reader and the borrower have read.
        put(&mut hold);
        assert!(is_lost_blob(&reader.read_to_end(&mut Vec::new()).unwrap_err()));
        assert!(is_lost_blob(&check_loan(&loan).unwrap_err()));
        check_loan(&store.lend(blob, STAMP).unwrap().unwrap()).unwrap();
    }
}

#[tokio::test]
async fn a_blob_that_is_used_again_and_again_is_not_read_again() {
    let read_by_this_thread = || {
        let counts = fs::read_to_string("/proc/thread-self/io").unwrap();
        counts.lines().find_map(|line| line.strip_prefix("rchar: ")).unwrap().parse::<usize>().unwrap()
    };
    let Cache { hold: _hold, blob, root, .. } = Cache::new();
    let store = Store::open(root.path(), LIMITS, [blob]).unwrap();
    let before = read_by_this_thread();
    for _ in 0..20 {
        let _pins = store.reserve([blob].into()).await.unwrap();
        check_loan(&store.lend(blob, STAMP).unwrap().unwrap()).unwrap();
        store.flush(&[blob].into()).unwrap();
    }
    assert_eq!((read_by_this_thread() - before) / BYTES, 1);
}

#[test]
fn a_blob_is_served_without_waiting_for_a_check_and_reported_if_it_needs_one() {
    let Cache { store, hold: _hold, blob, path, root: _root } = Cache::new();
    let mut suspects = internal::watch_suspects(&store);
    store.reader(blob).unwrap();
    assert!(suspects.is_empty());
    Damage::Changed.apply(&path);
    store.reader(blob).unwrap();
    assert_eq!(suspects.try_recv(), Ok(blob));
}

#[tokio::test]
async fn a_blob_that_is_stored_again_before_its_file_is_deleted_stays() {
    let root = tempfile::tempdir().unwrap();
    let store = Store::open(root.path(), LIMITS, []).unwrap();
    let put_all = |numbers: &mut dyn Iterator<Item = u32>| {
        let mut hold = store.hold([]);
        for number in numbers {
            HoldingSink(&mut hold).put(Cursor::new(number.to_le_bytes())).unwrap();
        }
        hold
    };
    let mut hold = put_all(&mut (0..500));
    for _ in 0..4 {
        drop(hold);
        hold = put_all(&mut (0..500).step_by(2));
    }
    until_deleted(&store).await;
    assert!(hold.blobs().iter().all(|&blob| store.open_blob(blob).is_ok()));
    assert_eq!(fs::read_dir(root.path().join("blobs")).unwrap().count(), 250);
}
