//! The cache still reads and writes the files of version 0.1.0, and gives a folder the same digest.
#![cfg(test)]

use std::collections::BTreeMap;
use std::fs::{self, File, Permissions};
use std::io::{self, Read};
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::time::{Duration, SystemTime};

use bytes::Bytes;
use troc_cache::{Limits, Sink, Store, snapshot};
use troc_hostile::golden::Golden;
use troc_model::{BlobRef, Digest, GridId, Scope, SiteId};

const LIMITS: Limits = Limits { max_bytes: 1000, max_files: 10 };
const BLOBS: [(&str, Scope); 3] = [
    ("of the site", Scope::Site),
    ("of a grid", Scope::Grid(GridId([0x61; 32]))),
    ("of a job", Scope::Jobs(SiteId([0x51; 32]))),
];
/// The blob whose download was interrupted after five bytes.
const INTERRUPTED: &[u8] = b"0123456789";

/// The content of each file, by its path.
fn released_files() -> BTreeMap<String, String> {
    let lines = include_str!("golden/files.txt").lines().filter(|line| !line.starts_with('#'));
    let files = lines.map(|line| line.split_once(' ').unwrap_or((line, "")));
    files.map(|(path, content)| (path.into(), content.into())).collect()
}

#[tokio::test]
async fn a_cache_has_the_files_of_the_first_release() {
    let root = tempfile::tempdir().unwrap();
    let store = Store::open(root.path(), LIMITS, []).unwrap();
    for (text, scope) in BLOBS {
        let blob = BlobRef::of(text.as_bytes());
        let _pins = store.reserve([blob].into()).await.unwrap();
        let mut incoming = store.receive(blob).await.unwrap();
        incoming.append(Bytes::from_static(text.as_bytes())).await.unwrap();
        incoming.commit(Some(scope)).await.unwrap();
    }
    let mut incoming = store.receive(BlobRef::of(INTERRUPTED)).await.unwrap();
    incoming.append(Bytes::from_static(&INTERRUPTED[..5])).await.unwrap();
    drop(incoming);

    let mut files = BTreeMap::new();
    for entry in walkdir::WalkDir::new(root.path()) {
        let path = entry.unwrap().into_path();
        if path.is_file() {
            let name = path.strip_prefix(root.path()).unwrap().display().to_string();
            files.insert(name, fs::read_to_string(&path).unwrap());
        }
    }
    assert_eq!(files, released_files());
}

#[tokio::test]
async fn a_cache_of_the_first_release_opens_with_its_blobs_scopes_and_interrupted_downloads() {
    let root = tempfile::tempdir().unwrap();
    for (name, content) in released_files() {
        let path = root.path().join(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(path, content).unwrap();
    }
    let store = Store::open(root.path(), LIMITS, []).unwrap();
    for (text, scope) in BLOBS {
        let blob = BlobRef::of(text.as_bytes());
        assert_eq!(io::read_to_string(store.open_blob(blob).unwrap()).unwrap(), text);
        assert_eq!(store.levels(|levels| levels.scopes(blob).to_vec()), [scope]);
    }

    let blob = BlobRef::of(INTERRUPTED);
    let _pins = store.reserve([blob].into()).await.unwrap();
    let mut incoming = store.receive(blob).await.unwrap();
    incoming.append(Bytes::from_static(&INTERRUPTED[5..])).await.unwrap();
    incoming.commit(Some(Scope::Site)).await.unwrap();
    assert_eq!(io::read_to_string(store.open_blob(blob).unwrap()).unwrap().as_bytes(), INTERRUPTED);
}

struct HashingSink;

impl Sink for HashingSink {
    fn put(&mut self, mut source: impl Read + Send + 'static) -> io::Result<BlobRef> {
        let mut bytes = Vec::new();
        source.read_to_end(&mut bytes)?;
        Ok(BlobRef::of(&bytes))
    }
}

fn set_stamp(path: &Path, mode: u32) {
    fs::set_permissions(path, Permissions::from_mode(mode)).unwrap();
    File::open(path)
        .unwrap()
        .set_modified(SystemTime::UNIX_EPOCH + Duration::from_secs(1_700_000_000))
        .unwrap();
}

/// Two sites agree on a task's outputs only if they pack the same files in the same way.
#[test]
fn a_folder_is_packed_as_in_the_first_release() {
    let root = tempfile::tempdir().unwrap();
    let ends_a_pack =
        (0..).map(|number| format!("c{number}")).find(|name| Digest::of(name.as_bytes()).0[0] == 0);
    let sizes = [
        ("a-inline", 2000),
        ("b-packed", 49),
        (&ends_a_pack.unwrap(), 100),
        ("d-largest-packed", (64 << 10) - 1),
        ("e-whole", 64 << 10),
    ];
    for (name, size) in sizes {
        let path = root.path().join(name);
        fs::write(&path, vec![name.as_bytes()[0]; size]).unwrap();
        set_stamp(&path, 0o644);
    }
    std::os::unix::fs::symlink("e-whole", root.path().join("link")).unwrap();
    set_stamp(root.path(), 0o755);

    let input = snapshot(root.path(), &mut HashingSink).unwrap();
    Golden::open("tests/golden/snapshot.txt").check("folder", &input);
}
