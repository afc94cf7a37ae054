//! Where a bundle's listing and data are cut into chunks.
//!
//! A cut is chosen by the name of the file before it. So a change to a few files moves only the cuts near them.

use std::io;

use troc_model::Digest;
use troc_model::internal::bundle::{Listing, MAX_CHUNK_BYTES, Member};

use super::Origin;
use crate::known_blobs::key_of;

/// A chunk of small files has at least this many bytes, so that even compressed it is large enough for
/// suppliers to relay.
const MIN_DATA_BYTES: u64 = 1 << 20;
/// On average, a chunk of small files ends this many bytes after [`MIN_DATA_BYTES`].
const MEAN_FURTHER_BYTES: u64 = 512 << 10;
/// A chunk of small files ends with the file that brings it to this size. A larger file has chunks of its
/// own.
const MAX_DATA_BYTES: u64 = 2 << 20;
const MEAN_LISTED_MEMBERS: u32 = 2048;
const MAX_LISTED_MEMBERS: usize = 16 << 10;
/// A longer chunk of the listing is halved.
const MAX_LISTED_BYTES: usize = MAX_CHUNK_BYTES / 2;

/// Some bytes of one file.
pub(super) struct Piece<'a> {
    origin: &'a Origin,
    start: u64,
    size: u64,
}

/// One chunk, before it is read and compressed.
pub(super) enum Chunk<'a> {
    Listing(Vec<u8>),
    Data(Vec<Piece<'a>>),
}

impl Chunk<'_> {
    /// The key under which the chunk's blob is remembered. There is none for bytes from a temporary file.
    pub(super) fn key(&self) -> Option<Digest> {
        let pieces = match self {
            Self::Listing(bytes) => return Some(key_of(&("listing chunk", Digest::of(bytes)))),
            Self::Data(pieces) => pieces,
        };
        let source = |Piece { origin, start, size }: &Piece| match origin {
            Origin::File(_, version) => Some((Some(*version), None, *start, *size)),
            Origin::Bytes(bytes) => Some((None, Some(Digest::of(bytes)), *start, *size)),
            Origin::Spool { .. } => None,
        };
        Some(key_of(&("data chunk", pieces.iter().map(source).collect::<Option<Vec<_>>>()?)))
    }

    /// Says whether the chunk's blob may be remembered under its key. Call this before reading the chunk. It
    /// may wait a moment for a file that has just changed.
    pub(super) fn wait_until_stable(&self) -> bool {
        let Self::Data(pieces) = self else { return true };
        pieces.iter().all(|piece| match piece.origin {
            Origin::File(_, version) => version.wait_until_stable(),
            Origin::Spool { .. } | Origin::Bytes(_) => true,
        })
    }

    pub(super) fn read(&self) -> io::Result<Vec<u8>> {
        let pieces = match self {
            Self::Listing(bytes) => return Ok(bytes.clone()),
            Self::Data(pieces) => pieces,
        };
        let mut bytes = vec![0; pieces.iter().map(|piece| piece.size as usize).sum()];
        let mut rest = &mut bytes[..];
        for Piece { origin, start, size } in pieces {
            let (buffer, after) = rest.split_at_mut(*size as usize);
            origin.read_at(buffer, *start)?;
            rest = after;
        }
        Ok(bytes)
    }
}

pub(super) fn of_listing(listing: &Listing) -> Vec<Chunk<'static>> {
    let ends_chunk = |member: &Member| crc32fast::hash(&member.path).is_multiple_of(MEAN_LISTED_MEMBERS);
    let stretches = listing.members().split_inclusive(ends_chunk);
    let mut chunks = Vec::new();
    for members in stretches.flat_map(|stretch| stretch.chunks(MAX_LISTED_MEMBERS)) {
        encode_within_limit(members, &mut chunks);
    }
    chunks
}

/// Encodes some members as one chunk, or as several if their paths are very long.
fn encode_within_limit(members: &[Member], chunks: &mut Vec<Chunk>) {
    let bytes = Member::encode_all(members);
    if bytes.len() <= MAX_LISTED_BYTES || members.len() == 1 {
        return chunks.push(Chunk::Listing(bytes));
    }
    for half in members.chunks(members.len().div_ceil(2)) {
        encode_within_limit(half, chunks);
    }
}

/// Cuts the files, which are given in the order of the data.
pub(super) fn of_data<'a>(files: impl Iterator<Item = (&'a Member, &'a Origin)>) -> Vec<Chunk<'a>> {
    let mut chunks = Vec::new();
    let mut pieces = Vec::new();
    let mut bytes = 0;
    for (member, origin) in files.filter(|(member, _)| member.size() > 0) {
        let size = member.size();
        if size > MAX_DATA_BYTES {
            chunks.push(std::mem::take(&mut pieces));
            bytes = 0;
            for start in (0..size).step_by(MAX_CHUNK_BYTES) {
                chunks.push(vec![Piece { origin, start, size: (size - start).min(MAX_CHUNK_BYTES as u64) }]);
            }
            continue;
        }
        pieces.push(Piece { origin, start: 0, size });
        bytes += size;
        let is_chosen = u64::from(crc32fast::hash(&member.path)) % MEAN_FURTHER_BYTES < size;
        if bytes >= MAX_DATA_BYTES || bytes >= MIN_DATA_BYTES && is_chosen {
            chunks.push(std::mem::take(&mut pieces));
            bytes = 0;
        }
    }
    chunks.push(pieces);
    chunks.into_iter().filter(|pieces| !pieces.is_empty()).map(Chunk::Data).collect()
}
