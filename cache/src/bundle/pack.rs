//! Compressing a bundle's chunks, and storing those that are new.

use std::io::{self, Cursor};
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::sync::mpsc;

use troc_model::internal::bundle::{DATA_CHUNK, LISTING_CHUNK, MAX_BUNDLE_BYTES};
use troc_model::units::Size;
use troc_model::{BlobRef, Content, Digest, Entry, EntryKind, Input, Text, Tree};

use super::chunks::{self, Chunk};
use super::contents::{self, Contents, Item, ItemKind};
use crate::Sink;
use crate::known_blobs::{KnownBlobs, key_of};

const ZSTD_LEVEL: i32 = 3;
const MAX_THREADS: usize = 8;

/// A bundle that has been stored.
pub struct Bundle {
    /// What a job names the bundle by.
    pub input: Input,
    /// Every blob that the bundle is made of.
    pub blobs: Vec<BlobRef>,
}

/// Stores a bundle. A chunk that `known` recalls is neither read nor stored again.
pub fn pack(contents: &Contents, sink: &mut impl Sink, known: &mut dyn KnownBlobs) -> io::Result<Bundle> {
    let listing = contents::list(contents)?;
    let bytes = listing.disk_bytes();
    if bytes > MAX_BUNDLE_BYTES {
        let limit = Size(MAX_BUNDLE_BYTES);
        return Err(io::Error::other(format!("it takes {}, and the limit is {limit}", Size(bytes))));
    }
    let items: Vec<&Item> = contents.values().collect();
    let files = listing.data_order().into_iter().filter_map(|index| match &items[index].kind {
        ItemKind::File(origin) => Some((&listing.members()[index], origin)),
        _ => None,
    });
    let mut chunks = chunks::of_listing(&listing);
    chunks.append(&mut chunks::of_data(files));
    let mut blobs = store_chunks(&chunks, sink, known)?;

    let stamp = Item::PARENT_FOLDER.stamp;
    let mut entries = vec![Entry { path: Text::default(), kind: EntryKind::Folder(stamp) }];
    for (number, (chunk, blob)) in chunks.iter().zip(&blobs).enumerate() {
        let kind = if matches!(chunk, Chunk::Listing(_)) { LISTING_CHUNK } else { DATA_CHUNK };
        entries.push(Entry {
            path: format!("{kind}{number}").into(),
            kind: EntryKind::File(stamp, Content::Blob(*blob)),
        });
    }
    let tree = put_unless_recalled(Tree::new(entries).map_err(io::Error::other)?.encode(), sink, known)?;
    blobs.push(tree);
    Ok(Bundle { input: Input::Folder { tree: Content::Blob(tree), bytes }, blobs })
}

/// Stores some bytes, unless the sink has had them before.
pub(crate) fn put_unless_recalled(
    bytes: Vec<u8>,
    sink: &mut impl Sink,
    known: &mut dyn KnownBlobs,
) -> io::Result<BlobRef> {
    let key = key_of(&("bytes", Digest::of(&bytes)));
    if let Some(blob) = known.recall_one(key)? {
        return Ok(blob);
    }
    let blob = sink.put(Cursor::new(bytes))?;
    known.remember(key, vec![blob]);
    Ok(blob)
}

/// Gives the blob of each chunk. Other threads read and compress the new chunks, while this one stores them.
fn store_chunks(
    chunks: &[Chunk],
    sink: &mut impl Sink,
    known: &mut dyn KnownBlobs,
) -> io::Result<Vec<BlobRef>> {
    let keys: Vec<Option<Digest>> = chunks.iter().map(Chunk::key).collect();
    let recall = |key: &Option<Digest>| key.map_or(Ok(None), |key| known.recall_one(key));
    let mut blobs: Vec<Option<BlobRef>> = keys.iter().map(recall).collect::<io::Result<_>>()?;
    let new: Vec<usize> = (0..chunks.len()).filter(|&index| blobs[index].is_none()).collect();
    let threads = std::thread::available_parallelism().map_or(1, usize::from).min(MAX_THREADS).min(new.len());
    let next = AtomicUsize::new(0);
    std::thread::scope(|scope| {
        let (sender, compressed_chunks) = mpsc::sync_channel(threads);
        for _ in 0..threads {
            let (sender, new, next) = (sender.clone(), &new, &next);
            scope.spawn(move || {
                while let Some(&index) = new.get(next.fetch_add(1, Relaxed)) {
                    let is_stable = chunks[index].wait_until_stable();
                    let compressed =
                        chunks[index].read().and_then(|bytes| zstd::bulk::compress(&bytes, ZSTD_LEVEL));
                    if sender.send((index, is_stable, compressed)).is_err() {
                        return;
                    }
                }
            });
        }
        drop(sender);
        for (index, is_stable, compressed) in compressed_chunks {
            let blob = sink.put(Cursor::new(compressed?))?;
            blobs[index] = Some(blob);
            if let Some(key) = keys[index].filter(|_| is_stable) {
                known.remember(key, vec![blob]);
            }
        }
        io::Result::Ok(())
    })?;
    Ok(blobs.into_iter().flatten().collect())
}
