//! What a tracker tells the receivers that enter its swarm.

use std::io::{self, Read};

use serde::{Deserialize, Serialize};
use troc_cache::Store;
use troc_cache::internal::has_intact;
use troc_model::{BlobRef, Digest, Text, codec};

use crate::mesh::{Layout, TorrentId};
use crate::torrent::random_hex;

const HASH_BYTES: usize = size_of::<Digest>();

#[derive(Debug, Serialize, Deserialize)]
pub(crate) struct Description {
    /// Known only to the nodes that the tracker has admitted.
    key: Digest,
    /// The SHA-256 of each piece.
    hashes: Text,
}

impl Description {
    /// Hashes the pieces of a blob that this node holds, and makes a key. It fails if the file is damaged, so
    /// that no hash is of wrong bytes.
    pub(crate) async fn of(store: &Store, blob: BlobRef) -> io::Result<Self> {
        let layout =
            Layout::of(blob.size).ok_or_else(|| io::Error::other("its size does not suit a swarm"))?;
        let opened = store.clone();
        let hash_pieces = move || {
            let mut file = opened.open_blob(blob)?;
            let (mut hashes, mut buffer) = (Vec::new(), vec![0; layout.piece_bytes() as usize]);
            for piece in 0..layout.count() {
                let bytes = &mut buffer[..layout.bytes_of(piece) as usize];
                file.read_exact(bytes)?;
                hashes.extend(Digest::of(bytes).0);
            }
            io::Result::Ok(hashes)
        };
        let hashes = tokio::task::spawn_blocking(hash_pieces).await??;
        if !has_intact(store, blob).await? {
            return Err(io::Error::other("it was damaged while it was read"));
        }
        Ok(Self { key: Digest::of(random_hex().as_bytes()), hashes: Text(hashes) })
    }

    /// The pieces of the blob, if this has a hash for each of them.
    pub(super) fn layout(&self, blob: BlobRef) -> Option<Layout> {
        Layout::of(blob.size).filter(|layout| self.hashes.len() == layout.count() as usize * HASH_BYTES)
    }

    /// The id depends on the blob too, so that no tracker can give it to a torrent of another blob.
    pub(super) fn torrent_id(&self, blob: BlobRef) -> TorrentId {
        TorrentId(Digest::of(&codec::encode(&("troc swarm 1", self.key, blob))))
    }

    pub(super) fn matches(&self, piece: u32, bytes: &[u8]) -> bool {
        self.hashes.chunks(HASH_BYTES).nth(piece as usize) == Some(&Digest::of(bytes).0[..])
    }
}
