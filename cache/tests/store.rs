//! The cache on a real disk.
#![cfg(test)]

use std::fs;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;

use bytes::Bytes;
use troc_cache::{ArrivalError, HoldingSink, Limits, Restorer, Sink, Store, snapshot};
use troc_model::{BlobRef, Scope};

const LIMITS: Limits = Limits { max_bytes: 10, max_files: 10 };

fn open(root: &Path) -> Store {
    Store::open(root, LIMITS, []).unwrap()
}

async fn download(store: &Store, blob: BlobRef, bytes: &'static [u8]) -> Result<(), ArrivalError> {
    let _pins = store.reserve([blob].into()).await.unwrap();
    let mut incoming = store.receive(blob).await.unwrap();
    incoming.append(Bytes::from_static(bytes)).await.unwrap();
    incoming.commit(Some(Scope::Site)).await
}

async fn keep(store: &Store, bytes: &'static [u8]) -> BlobRef {
    download(store, BlobRef::of(bytes), bytes).await.unwrap();
    BlobRef::of(bytes)
}

fn has(store: &Store, blob: BlobRef) -> bool {
    store.open_blob(blob).is_ok()
}

#[tokio::test]
async fn a_corrupt_download_is_rejected_and_evicts_nothing() {
    let root = tempfile::tempdir().unwrap();
    let store = open(root.path());
    let old = keep(&store, b"old blob").await;
    let new = BlobRef::of(b"new blob");
    assert!(matches!(download(&store, new, b"bad blob").await, Err(ArrivalError::Corrupt)));
    assert!(has(&store, old) && !has(&store, new));
    download(&store, new, b"new blob").await.unwrap();
    assert!(!has(&store, old) && has(&store, new));
    assert_eq!(fs::read_dir(root.path().join("blobs")).unwrap().count(), 1);
}

#[tokio::test]
async fn a_download_resumes_after_a_restart_and_is_unseen_until_whole() {
    let root = tempfile::tempdir().unwrap();
    let blob = BlobRef::of(b"0123456789");
    let store = open(root.path());
    let mut incoming = store.receive(blob).await.unwrap();
    incoming.append(Bytes::from_static(b"0123")).await.unwrap();
    let mut follower = incoming.reader();
    assert_eq!(follower.read_at(1, 99).await.unwrap(), "123");
    drop(incoming);
    assert!(follower.read_at(4, 99).await.is_err());

    let store = open(root.path());
    assert!(!has(&store, blob));
    download(&store, blob, b"456789").await.unwrap();
    assert!(store.verify(blob));
}

#[tokio::test]
async fn a_restart_finds_copies_and_owned_blobs_and_drops_the_rest() {
    let root = tempfile::tempdir().unwrap();
    let store = open(root.path());
    let (copy, torn) = (keep(&store, b"copy").await, keep(&store, b"torn").await);
    let mut hold = store.hold([]);
    let [owned, orphan] = [&b"owned"[..], b"orphan"].map(|bytes| HoldingSink(&mut hold).put(bytes).unwrap());
    hold.persist(&[owned, orphan]);
    // As a crash leaves a blob whose bytes had not reached the disk.
    let path = root.path().join(format!("blobs/{}", torn.digest));
    fs::remove_file(&path).unwrap();
    fs::write(&path, b"\0\0\0\0").unwrap();

    let store = Store::open(root.path(), LIMITS, [owned]).unwrap();
    assert_eq!([copy, owned, torn, orphan].map(|blob| has(&store, blob)), [true, true, false, false]);
    assert_eq!(store.levels(|levels| levels.scopes(copy).to_vec()), [Scope::Site]);
}

#[tokio::test]
async fn a_reservation_waits_for_room_and_takes_it_from_pushed_blobs() {
    let root = tempfile::tempdir().unwrap();
    let store = open(root.path());
    let (first, second) = (BlobRef::of(b"first!"), BlobRef::of(b"second"));
    let pins = store.reserve([first].into()).await.unwrap();
    let mut waiting = std::pin::pin!(store.reserve([second].into()));
    tokio::select! {
        biased;
        _ = &mut waiting => panic!("both fit"),
        () = std::future::ready(()) => store.keep_pushed(first.digest, pins),
    }
    let _pins = waiting.await.unwrap();
    assert_eq!(store.levels(|levels| levels.usage().pinned), 6);
}

fn listing(root: &Path) -> Vec<String> {
    let describe = |found: walkdir::DirEntry| {
        let (path, metadata) = (found.path(), found.metadata().unwrap());
        let detail = match fs::read_link(path) {
            Ok(target) => format!("-> {target:?}"),
            Err(_) => {
                format!("{:?} {:?} {:?}", metadata.permissions(), metadata.modified(), fs::read(path).ok())
            }
        };
        format!("{:?} {detail}", path.strip_prefix(root).unwrap())
    };
    walkdir::WalkDir::new(root)
        .sort_by_file_name()
        .into_iter()
        .map(|found| describe(found.unwrap()))
        .collect()
}

#[test]
fn a_folder_comes_back_the_same_from_a_few_blobs() {
    let root = tempfile::tempdir().unwrap();
    let (store, folder) = (open(&root.path().join("cache")), root.path().join("in"));
    fs::create_dir_all(folder.join("empty folder")).unwrap();
    for name in ["a b.txt", "50%.dat", "-x", "é", "line\nbreak"] {
        fs::write(folder.join(name), name).unwrap();
    }
    (0..2000)
        .for_each(|number| fs::write(folder.join(format!("n{number}")), format!("{number:100}")).unwrap());
    fs::write(folder.join("empty"), "").unwrap();
    fs::write(folder.join("large"), vec![7; 100_000]).unwrap();
    fs::set_permissions(folder.join("-x"), fs::Permissions::from_mode(0o755)).unwrap();
    std::os::unix::fs::symlink("/nowhere", folder.join("link")).unwrap();

    let mut hold = store.hold([]);
    let input = snapshot(&folder, &mut HoldingSink(&mut hold)).unwrap();
    Restorer::new(&store).input(&root.path().join("out"), &input).unwrap();
    assert_eq!(listing(&root.path().join("out")), listing(&folder));
    let blobs = hold.blobs().len();
    assert!((3..30).contains(&blobs), "{blobs}");

    fs::write(folder.join("n1500"), "changed and so of another length").unwrap();
    snapshot(&folder, &mut HoldingSink(&mut hold)).unwrap();
    assert_eq!(hold.blobs().len(), blobs + 2, "one pack and the tree");
}
