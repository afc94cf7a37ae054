//! Each node builds a torrent for itself, so all versions must build the same bytes to get the same info-hash.

use std::io::{Seek, Write};

use troc_hostile::golden::Golden;
use troc_model::{BlobRef, Digest};

use super::Metainfo;
use super::metainfo::piece_bytes;

#[test]
fn torrents_are_those_of_the_first_release() {
    let bytes: Vec<u8> = (0..=250).cycle().take(600 << 10).collect();
    let blob = BlobRef::of(&bytes);
    let mut file = tempfile::tempfile().unwrap();
    file.write_all(&bytes).unwrap();
    file.rewind().unwrap();
    let metainfo = Metainfo::of(blob, &file, Digest([0x5a; 32])).unwrap();

    let mut golden = Golden::open("tests/golden/torrent.txt");
    golden.check("metainfo", &metainfo);
    golden.check_bytes("torrent", &metainfo.encode(blob, None).unwrap());
    golden.check_bytes("exported-torrent", &metainfo.encode(blob, Some("http://tracker.example/a")).unwrap());
    let sizes = [1, 8 << 30, (8 << 30) + 1, 1 << 40];
    golden.check("piece-sizes", &sizes.map(|size| piece_bytes(BlobRef { size, ..blob })));
}
