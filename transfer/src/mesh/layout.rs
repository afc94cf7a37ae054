//! How a blob is cut into pieces.

use std::ops::Range;

/// Fewer pieces would leave uplinks idle while the first ones spread, and more would cost messages.
const USUAL_PIECES: u64 = 256;
const SMALLEST_PIECE_BYTES: u64 = 64 << 10;
/// Pieces are larger than this only where a blob would otherwise have over [`MAX_PIECES`].
pub(crate) const LARGE_PIECE_BYTES: u64 = 1 << 20;
pub(crate) const MAX_PIECES: u64 = 32_768;
/// A piece is verified in memory, and those of a blob of this size take 32 MiB each.
const MAX_BLOB_BYTES: u64 = 1 << 40;

/// The pieces of one blob. They follow from its size alone, so the rule is part of the protocol.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Layout {
    size: u64,
    piece_bytes: u64,
}

impl Layout {
    /// Gives `None` for a blob that is empty, or too large for a swarm.
    pub fn of(size: u64) -> Option<Self> {
        let usual = (size / USUAL_PIECES).clamp(SMALLEST_PIECE_BYTES, LARGE_PIECE_BYTES);
        let piece_bytes = usual.max(size.div_ceil(MAX_PIECES)).next_power_of_two();
        (1..=MAX_BLOB_BYTES).contains(&size).then_some(Self { size, piece_bytes })
    }

    /// How many pieces there are.
    pub fn count(self) -> u32 {
        self.size.div_ceil(self.piece_bytes) as u32
    }

    /// The size of every piece but the last.
    pub(crate) fn piece_bytes(self) -> u64 {
        self.piece_bytes
    }

    /// Where a piece lies in the blob. The range is empty for a piece past the end.
    pub fn range(self, piece: u32) -> Range<u64> {
        let start = (u64::from(piece) * self.piece_bytes).min(self.size);
        start..(start + self.piece_bytes).min(self.size)
    }

    /// The pieces that lie wholly within the blob's first so many bytes.
    pub fn pieces_within(self, bytes: u64) -> Range<u32> {
        0..if bytes >= self.size { self.count() } else { (bytes / self.piece_bytes) as u32 }
    }

    /// The size of one piece.
    pub fn bytes_of(self, piece: u32) -> u64 {
        let range = self.range(piece);
        range.end - range.start
    }
}
