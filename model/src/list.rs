//! A long list of values that takes hardly more memory than its file.

use std::fmt;

use bstr::ByteSlice;

/// The place of one value in this many is recorded. The others are found by reading on from there.
const VALUES_PER_MARK: u64 = 32;

/// Values without line feeds, each followed by one.
#[derive(Clone, Default, PartialEq, Eq)]
pub struct List {
    bytes: Vec<u8>,
    marks: Vec<usize>,
    len: u64,
}

impl List {
    /// Takes over what [`as_bytes`](Self::as_bytes) gave. Text after the last line feed is no value.
    pub fn from_bytes(mut bytes: Vec<u8>) -> Self {
        bytes.truncate(bytes.rfind_byte(b'\n').map_or(0, |last| last + 1));
        let mut list = Self::default();
        let mut start = 0;
        for end in bytes.find_iter("\n") {
            list.count_value_at(start);
            start = end + 1;
        }
        Self { bytes, ..list }
    }

    /// Adds a value, which must have no line feed.
    pub fn push(&mut self, value: &[u8]) {
        self.count_value_at(self.bytes.len());
        self.bytes.extend(value);
        self.bytes.push(b'\n');
    }

    fn count_value_at(&mut self, start: usize) {
        if self.len.is_multiple_of(VALUES_PER_MARK) {
            self.marks.push(start);
        }
        self.len += 1;
    }

    /// The values, one on each line.
    pub fn as_bytes(&self) -> &[u8] {
        &self.bytes
    }

    /// How many values there are.
    pub fn len(&self) -> u64 {
        self.len
    }

    /// Whether there is no value.
    pub fn is_empty(&self) -> bool {
        self.len == 0
    }

    /// The values, in order.
    pub fn iter(&self) -> impl Iterator<Item = &[u8]> {
        self.bytes.split(|&byte| byte == b'\n').take(self.len as usize)
    }

    /// The value with this index, from 0.
    pub(crate) fn get(&self, index: u64) -> &[u8] {
        let from_mark = &self.bytes[self.marks[(index / VALUES_PER_MARK) as usize]..];
        from_mark.split(|&byte| byte == b'\n').nth((index % VALUES_PER_MARK) as usize).unwrap_or_default()
    }
}

impl fmt::Debug for List {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a list of {} values", self.len)
    }
}
