//! Torrents built from the hashes and sizes of a peer that means harm.

use librqbit_core::torrent_metainfo::torrent_from_bytes;
use troc_hostile::fuzz_decoder;
use troc_model::{BlobRef, Digest, Text, codec};

use super::Metainfo;

#[test]
fn any_hashes_and_size_give_a_torrent_of_that_size_or_an_error() {
    let valid = [(1, 1), (600 << 10, 3)].map(|(size, pieces)| {
        let blob = BlobRef { digest: Digest::of(b"blob"), size };
        codec::encode(&(blob, Digest::of(b"salt"), Text(vec![b'e'; 20 * pieces])))
    });
    fuzz_decoder(&valid, 2 << 20, |bytes| {
        let Ok((blob, metainfo)) = codec::decode::<(BlobRef, Metainfo)>(bytes) else { return false };
        let Ok(torrent) = metainfo.encode(blob, None) else { return false };
        assert_eq!(torrent_from_bytes(&torrent).unwrap().info.data.length, Some(blob.size));
        true
    });
}
