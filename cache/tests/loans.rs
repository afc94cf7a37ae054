//! Blobs whose own files are lent to tasks.
#![cfg(test)]

use std::fs;
use std::io::Cursor;
use std::os::unix::fs::MetadataExt;
use std::path::Path;

use troc_cache::{Hold, HoldingSink, Limits, Restorer, Sink, Store, snapshot};
use troc_model::{BlobRef, Stamp};

const LIMITS: Limits = Limits { max_bytes: 1 << 20, max_files: 10 };
const STAMP: Stamp = Stamp { mode: 0o644, modified_ns: 1_000_000_007 };
const LARGE_BYTES: usize = 100 << 10;

fn put(hold: &mut Hold, bytes: usize) -> BlobRef {
    HoldingSink(hold).put(Cursor::new(vec![7; bytes])).unwrap()
}

fn stamp(path: &Path) -> Stamp {
    let found = path.metadata().unwrap();
    Stamp { mode: found.mode() & 0o777, modified_ns: found.mtime() * 1_000_000_000 + found.mtime_nsec() }
}

#[test]
fn a_blob_is_lent_with_one_stamp_at_a_time() {
    let root = tempfile::tempdir().unwrap();
    let store = Store::open(root.path(), LIMITS, []).unwrap();
    let mut hold = store.hold([]);
    let (blob, other) = (put(&mut hold, LARGE_BYTES), Stamp { mode: 0o755, ..STAMP });
    let [first, second] = [(); 2].map(|()| store.lend(blob, STAMP).unwrap().unwrap());
    drop(first);
    assert!(store.lend(blob, other).unwrap().is_none());
    assert_eq!(stamp(second.path()), STAMP);
    drop(second);
    assert_eq!(stamp(store.lend(blob, other).unwrap().unwrap().path()), other);
    assert!(store.lend(blob, Stamp { mode: 0o044, ..STAMP }).unwrap().is_none());
    assert!(store.lend(put(&mut hold, 100), STAMP).unwrap().is_none());
}

#[tokio::test]
async fn the_caches_own_marks_wait_for_the_end_of_a_loan() {
    let root = tempfile::tempdir().unwrap();
    let store = Store::open(root.path(), LIMITS, []).unwrap();
    let mut hold = store.hold([]);
    let blob = put(&mut hold, LARGE_BYTES);
    let path = store.lend(blob, STAMP).unwrap().unwrap().path().to_owned();
    assert_eq!(stamp(&path).mode, 0o600);

    let loan = store.lend(blob, STAMP).unwrap();
    put(&mut hold, LARGE_BYTES);
    store.flush(&[blob].into()).unwrap();
    drop(store.reserve([blob].into()).await.unwrap());
    assert_eq!(stamp(&path), STAMP);
    drop(loan);
    assert_eq!(stamp(&path).mode, 0o400);
    assert!(stamp(&path).modified_ns > STAMP.modified_ns);
}

#[test]
fn only_the_large_files_of_a_folder_are_left_to_the_caller() {
    let root = tempfile::tempdir().unwrap();
    let [cache, from, to] = ["cache", "from", "to"].map(|name| root.path().join(name));
    let store = Store::open(&cache, LIMITS, []).unwrap();
    fs::create_dir(&from).unwrap();
    fs::write(from.join("large"), vec![7; LARGE_BYTES]).unwrap();
    fs::write(from.join("small"), "small").unwrap();
    let mut hold = store.hold([]);
    let input = snapshot(&from, &mut HoldingSink(&mut hold)).unwrap();
    let mut offered = Vec::new();
    let take = |path: &Path, blob: BlobRef, _| {
        offered.push((path.to_owned(), blob.size));
        Ok(true)
    };
    Restorer::new(&store).input_unless(&to, &input, take).unwrap();
    assert_eq!(offered, [(to.join("large"), LARGE_BYTES as u64)]);
    assert!(to.join("small").exists() && !to.join("large").exists());
}
