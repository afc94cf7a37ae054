//! Bundles that are packed and unpacked again, and bundles that a hostile node has made.

use std::collections::HashMap;
use std::io::{self, Read, Write};
use std::os::unix::fs::MetadataExt;
use std::path::{Path, PathBuf};

use fastrand::Rng;
use troc_hostile::golden::Golden;
use troc_model::internal::bundle::{MAX_CHUNK_BYTES, Member, MemberKind};
use troc_model::{BlobRef, Content, Digest, Entry, EntryKind, Input, Stamp, Text, Tree};

use super::*;
use crate::known_blobs::KnownBlobs;
use crate::{Sink, Source};

const STAMP: Stamp = Stamp { mode: 0o755, modified_ns: 1_000_000_007 };

#[derive(Default)]
struct Blobs(HashMap<BlobRef, Vec<u8>>);

impl Sink for Blobs {
    fn put(&mut self, mut source: impl Read) -> io::Result<BlobRef> {
        let mut bytes = Vec::new();
        source.read_to_end(&mut bytes)?;
        let blob = BlobRef::of(&bytes);
        self.0.insert(blob, bytes);
        Ok(blob)
    }
}

impl Source for Blobs {
    fn copy_to(&self, blob: BlobRef, out: &mut impl Write) -> io::Result<()> {
        out.write_all(&self.0[&blob])
    }
}

struct NoKnownBlobs;

impl KnownBlobs for NoKnownBlobs {
    fn recall(&mut self, _: Digest) -> io::Result<Option<Vec<BlobRef>>> {
        Ok(None)
    }

    fn remember(&mut self, _: Digest, _: Vec<BlobRef>) {}
}

fn random_bytes(rng: &mut Rng, size: usize) -> Vec<u8> {
    let mut bytes = vec![0; size];
    rng.fill(&mut bytes);
    bytes
}

/// Folders, links and files, a few of which are larger than a chunk.
fn random_contents(rng: &mut Rng) -> Contents {
    let mut contents = Contents::from([(PathBuf::new(), Item::PARENT_FOLDER)]);
    let mut folders = vec![PathBuf::new()];
    for number in 0..rng.usize(..60) {
        let path = folders[rng.usize(..folders.len())]
            .join(format!("{}{number}", rng.choice(["a", "a-", "ü "]).unwrap()));
        let kind = match rng.u8(..100) {
            0 => ItemKind::File(Origin::Bytes(random_bytes(rng, MAX_CHUNK_BYTES + 1))),
            1..20 => ItemKind::Folder,
            20..30 => ItemKind::Link("/etc/../elsewhere".into()),
            _ => {
                let size = rng.choice([0, 1, 5000, 300_000]).unwrap();
                ItemKind::File(Origin::Bytes(random_bytes(rng, size)))
            }
        };
        if matches!(kind, ItemKind::Folder) {
            folders.push(path.clone());
        }
        let stamp = Stamp { mode: 0o700 | rng.u32(..0o100), modified_ns: rng.i64(0..1 << 60) };
        contents.insert(path, Item { stamp, kind });
    }
    contents
}

#[test]
fn what_is_unpacked_equals_what_was_packed() {
    for seed in 0..20 {
        let (contents, mut blobs) = (random_contents(&mut Rng::with_seed(seed)), Blobs::default());
        let bundle = pack(&contents, &mut blobs, &mut NoKnownBlobs).unwrap();
        let folder = tempfile::tempdir().unwrap();
        let (root, mut disk_bytes) = (folder.path().join("root"), 0);
        let on_created = |_: &Path, bytes| {
            disk_bytes += bytes;
            Ok(())
        };
        let checksums = unpack(&blobs, &bundle.input, &root, on_created).unwrap();
        assert_eq!(
            (walkdir::WalkDir::new(&root).into_iter().count(), disk_bytes),
            (contents.len(), bundle.input.bytes())
        );
        for (path, Item { stamp, kind }) in &contents {
            let path = root.join(path);
            let found = path.symlink_metadata().unwrap();
            assert_eq!(found.mtime() * 1_000_000_000 + found.mtime_nsec(), stamp.modified_ns, "{path:?}");
            assert!(found.is_symlink() || found.mode() & 0o7777 == stamp.mode, "{path:?}");
            match kind {
                ItemKind::Link(target) => assert_eq!(path.read_link().unwrap(), target.as_path()),
                ItemKind::File(Origin::Bytes(bytes)) => {
                    assert!(
                        std::fs::read(&path).unwrap() == *bytes && checksums[&path] == crc32fast::hash(bytes)
                    );
                }
                _ => assert!(found.is_dir()),
            }
        }
    }
}

#[test]
fn changing_adding_or_removing_one_file_leaves_most_chunks_as_they_were() {
    let mut rng = Rng::with_seed(1);
    let mut file =
        |size| Item { stamp: STAMP, kind: ItemKind::File(Origin::Bytes(random_bytes(&mut rng, size))) };
    let mut contents = Contents::from([(PathBuf::new(), Item::PARENT_FOLDER)]);
    contents.extend((0..2000).map(|number| (format!("{number:04}").into(), file(16_000))));
    let mut blobs = Blobs::default();
    let mut new_bytes_of = |contents: &Contents| {
        let stored = |blobs: &Blobs| blobs.0.values().map(Vec::len).sum::<usize>();
        let before = stored(&blobs);
        pack(contents, &mut blobs, &mut NoKnownBlobs).unwrap();
        stored(&blobs) - before
    };
    assert!(new_bytes_of(&contents) > 32_000_000);
    for name in ["0500", "0100-new"] {
        contents.insert(name.into(), file(20_000));
        assert!(new_bytes_of(&contents) < 4 << 20, "{name}");
    }
    contents.remove(Path::new("1500"));
    assert!(new_bytes_of(&contents) < 4 << 20);
}

fn member(path: &str, kind: MemberKind) -> Member {
    Member { path: path.into(), stamp: STAMP, kind }
}

/// Unpacks a root with these members and one chunk of data, and checks that nothing appears beside the root.
fn unpack_forged(members: Vec<Member>, data: &[u8], stated_bytes: u64) -> io::Result<()> {
    let mut blobs = Blobs::default();
    let listing = Member::encode_all(&[vec![member("", MemberKind::Folder)], members].concat());
    let mut entries = vec![Entry { path: Text::default(), kind: EntryKind::Folder(STAMP) }];
    for (name, bytes) in [("listing-0", &listing[..]), ("data-1", data)] {
        let blob = blobs.put(io::Cursor::new(zstd::bulk::compress(bytes, 1).unwrap())).unwrap();
        entries.push(Entry { path: name.into(), kind: EntryKind::File(STAMP, Content::Blob(blob)) });
    }
    let tree = Content::Blob(blobs.put(io::Cursor::new(Tree::new(entries).unwrap().encode())).unwrap());
    let folder = tempfile::tempdir().unwrap();
    let unpacked =
        unpack(&blobs, &Input::Folder { tree, bytes: stated_bytes }, &folder.path().join("root"), |_, _| {
            Ok(())
        });
    assert!(folder.path().read_dir().unwrap().all(|entry| entry.unwrap().file_name() == "root"));
    unpacked.map(drop)
}

#[test]
fn a_bundle_that_leads_outside_or_lies_about_its_size_is_refused() {
    let file = |path| member(path, MemberKind::File(1));
    let way_out = || member("link", MemberKind::Link("..".into()));
    unpack_forged(vec![file("file"), way_out()], b"x", 1 << 20).unwrap();
    for members in [
        vec![file("../file")],
        vec![file("/file")],
        vec![way_out(), file("link/file")],
        vec![way_out(), file("link")],
        vec![way_out(), member("other", MemberKind::HardLink("link".into()))],
        vec![member("other", MemberKind::HardLink("/etc/passwd".into()))],
        vec![member("longer than its data", MemberKind::File(2))],
        vec![member("larger than stated", MemberKind::File(u64::MAX))],
    ] {
        let error = unpack_forged(members.clone(), b"x", 1 << 20).unwrap_err();
        assert!(error.to_string().contains("malformed"), "{members:?}: {error}");
    }
    assert!(unpack_forged(vec![file("file")], &vec![0; MAX_CHUNK_BYTES + 1], 1 << 20).is_err());
}

#[test]
fn a_listing_keeps_its_bytes() {
    let members = [
        member("", MemberKind::Folder),
        member("file", MemberKind::File(300)),
        member("hard", MemberKind::HardLink("file".into())),
        member("link", MemberKind::Link("target".into())),
    ];
    Golden::open("tests/golden/bundle.txt").check_bytes("listing", &Member::encode_all(&members));
}
