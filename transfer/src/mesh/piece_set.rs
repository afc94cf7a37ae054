//! Sets of a blob's pieces.

use super::Layout;

/// Some of the pieces of one blob, as a bit for each.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct PieceSet {
    words: Vec<u64>,
    /// How many pieces the blob has.
    capacity: u32,
    len: u32,
}

/// The numbers of the bits that are set, in ascending order.
pub(super) fn pieces_in(words: impl Iterator<Item = u64>) -> impl Iterator<Item = u32> {
    words.zip(0..).filter(|&(word, _)| word != 0).flat_map(|(word, index): (u64, u32)| {
        let without_lowest = |&rest: &u64| Some(rest & (rest - 1)).filter(|&rest| rest != 0);
        std::iter::successors(Some(word), without_lowest).map(move |rest| 64 * index + rest.trailing_zeros())
    })
}

impl PieceSet {
    /// No piece.
    pub fn empty(layout: Layout) -> Self {
        Self { words: vec![0; layout.count().div_ceil(64) as usize], capacity: layout.count(), len: 0 }
    }

    /// Every piece.
    pub fn full(layout: Layout) -> Self {
        Self::of(layout, 0..layout.count())
    }

    /// These pieces, apart from those that the blob does not have.
    pub fn of(layout: Layout, pieces: impl IntoIterator<Item = u32>) -> Self {
        let mut set = Self::empty(layout);
        for piece in pieces {
            set.insert(piece);
        }
        set
    }

    /// Reads BitTorrent's form, in which the first piece is the highest bit of the first byte.
    pub(super) fn from_bitfield(layout: Layout, bytes: &[u8]) -> Self {
        let is_set =
            |piece: &u32| bytes.get(*piece as usize / 8).is_some_and(|byte| byte << (piece % 8) >= 0x80);
        Self::of(layout, (0..layout.count()).filter(is_set))
    }

    pub(super) fn to_bitfield(&self) -> Vec<u8> {
        let bytes = self.words.iter().flat_map(|word| word.reverse_bits().to_be_bytes());
        bytes.take(self.capacity.div_ceil(8) as usize).collect()
    }

    pub(super) fn words(&self) -> impl Iterator<Item = u64> {
        self.words.iter().copied()
    }

    pub(super) fn len(&self) -> u32 {
        self.len
    }

    /// Whether it has every piece of the blob.
    pub fn is_full(&self) -> bool {
        self.len == self.capacity
    }

    /// The size of its pieces together.
    pub fn bytes(&self, layout: Layout) -> u64 {
        let last = self.capacity - 1;
        let shortfall = if self.contains(last) { layout.piece_bytes() - layout.bytes_of(last) } else { 0 };
        u64::from(self.len) * layout.piece_bytes() - shortfall
    }

    /// How many bytes it has from the blob's start, without a gap.
    pub fn leading_bytes(&self, layout: Layout) -> u64 {
        layout.range(pieces_in(self.words().map(|word| !word)).next().unwrap_or(self.capacity)).start
    }

    /// Whether it has this piece.
    pub fn contains(&self, piece: u32) -> bool {
        self.words.get(piece as usize / 64).is_some_and(|word| word >> (piece % 64) & 1 == 1)
    }

    /// Adds a piece. Gives false if it was there, or if the blob has no such piece.
    pub fn insert(&mut self, piece: u32) -> bool {
        let is_new = piece < self.capacity && !self.contains(piece);
        if is_new {
            self.words[piece as usize / 64] |= 1 << (piece % 64);
            self.len += 1;
        }
        is_new
    }

    pub(super) fn remove(&mut self, piece: u32) {
        if self.contains(piece) {
            self.words[piece as usize / 64] &= !(1 << (piece % 64));
            self.len -= 1;
        }
    }

    /// The pieces, in ascending order.
    pub fn iter(&self) -> impl Iterator<Item = u32> {
        pieces_in(self.words())
    }

    /// The pieces of this set that are not in the other.
    pub(super) fn without<'a>(&'a self, other: &'a Self) -> impl Iterator<Item = u32> + 'a {
        pieces_in(self.words().zip(other.words()).map(|(own, other)| own & !other))
    }
}
