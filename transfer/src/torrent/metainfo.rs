//! Single-file, private, version 1 torrents.
//!
//! librqbit's own builder cannot mark a torrent private, and writes one hash too many for a size
//! that is a multiple of the piece length. Peers send only the hashes and a salt, and each builds
//! the torrent itself, so no peer chooses a file name, a length or a tracker.

use std::fs::File;
use std::io::{self, Read};

use aws_lc_rs::digest::{SHA1_FOR_LEGACY_USE_ONLY, SHA1_OUTPUT_LEN, digest};
use serde::{Deserialize, Serialize};
use troc_model::{BlobRef, Digest, Text};

/// librqbit reports progress by the piece, and a slow link should still finish one now and then.
const MIN_PIECE_BYTES: u64 = 256 << 10;
const MAX_PIECES: u64 = 32_768;

#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Metainfo {
    /// Keeps the info-hash from being worked out from the blob.
    pub(super) salt: Digest,
    hashes: Text,
}

pub(super) fn piece_bytes(blob: BlobRef) -> u64 {
    blob.size.div_ceil(MAX_PIECES).next_power_of_two().max(MIN_PIECE_BYTES)
}

impl Metainfo {
    pub(super) fn of(blob: BlobRef, file: &File, salt: Digest) -> io::Result<Self> {
        let (mut hashes, mut piece) = (Vec::new(), Vec::new());
        while file.take(piece_bytes(blob)).read_to_end(&mut piece)? > 0 {
            hashes.extend(digest(&SHA1_FOR_LEGACY_USE_ONLY, &piece).as_ref());
            piece.clear();
        }
        Ok(Self { salt, hashes: Text(hashes) })
    }

    /// The torrent file.
    pub(super) fn encode(&self, blob: BlobRef, tracker: Option<&str>) -> io::Result<Vec<u8>> {
        let (BlobRef { digest, size }, piece) = (blob, piece_bytes(blob));
        if size == 0 || self.hashes.len() as u64 != size.div_ceil(piece) * SHA1_OUTPUT_LEN as u64 {
            return Err(io::Error::other(
                "a torrent needs a file that is not empty, and a hash for each piece",
            ));
        }
        let announce = tracker.map(|url| format!("8:announce{}:{url}", url.len())).unwrap_or_default();
        let hashes = self.hashes.len();
        let start = format!(
            "d{announce}4:infod6:lengthi{size}e4:name64:{digest}12:piece lengthi{piece}e6:pieces{hashes}:"
        );
        let end = format!("7:privatei1e6:source64:{}ee", self.salt);
        Ok([start.as_bytes(), &self.hashes, end.as_bytes()].concat())
    }
}
