//! A file's bytes as text, and its numbered lines. A line ends with LF, CRLF or CR.

use std::borrow::Cow;

use bstr::ByteSlice;

use super::SheetError;
use super::warnings::{Kind, Warnings};
use crate::internal::typography::OddCharacter;

const BYTE_ORDER_MARK: &[u8] = "\u{feff}".as_bytes();

/// Decodes a file that has a byte-order mark. Any other is kept as it is, since it may hold file names.
pub(crate) fn decode(bytes: &[u8]) -> Cow<'_, [u8]> {
    match encoding_rs::Encoding::for_bom(bytes) {
        Some((encoding, _)) => Cow::Owned(encoding.decode(bytes).0.into_owned().into_bytes()),
        None => Cow::Borrowed(bytes),
    }
}

/// Decodes a file, and refuses one that is not text.
pub(super) fn read_text<'a>(bytes: &'a [u8], warnings: &mut Warnings) -> Result<Cow<'a, [u8]>, SheetError> {
    let text = decode(bytes);
    let line_at = |offset: usize| 1 + count_line_ends(&text[..offset]);
    if let Some(offset) = text.find_byte(0) {
        return Err(match bytes {
            [b'P', b'K', 3, 4, ..] | [0xd0, 0xcf, 0x11, 0xe0, ..] => SheetError::Workbook,
            [0x1f, 0x8b, ..] => SheetError::Compressed,
            _ => SheetError::NulByte { line: line_at(offset) },
        });
    }
    if let Err(error) = str::from_utf8(&text) {
        let line = line_at(error.valid_up_to());
        warnings.add(Kind::Encoding, line, || {
            format!("line {line} is not UTF-8, and tasks get its bytes as they are; save the file as UTF-8")
        });
    }
    Ok(text)
}

/// Warns if a value has a character that shows as nothing.
pub(super) fn check_visible(value: &[u8], line: u64, warnings: &mut Warnings) {
    if let Some(odd) = value.chars().filter_map(OddCharacter::of).find(OddCharacter::is_invisible) {
        warnings.add(Kind::Invisible, line, || format!("line {line} has {odd}, which is kept in the value"));
    }
}

pub(super) fn count_line_ends(text: &[u8]) -> u64 {
    let single_bytes = text.iter().filter(|byte| matches!(byte, b'\n' | b'\r')).count();
    let pairs = text.windows(2).filter(|pair| pair == b"\r\n").count();
    (single_bytes - pairs) as u64
}

/// The part of a file that has yet to be read.
#[derive(Clone, Copy)]
pub(super) struct Lines<'a> {
    pub(super) rest: &'a [u8],
    /// The number of the line on which `rest` starts.
    pub(super) number: u64,
}

impl<'a> Lines<'a> {
    pub(super) fn of(text: &'a [u8]) -> Self {
        Self { rest: text, number: 1 }
    }

    /// Files that were joined together each start with a byte-order mark.
    pub(super) fn skip_byte_order_mark(&mut self) {
        self.rest = self.rest.strip_prefix(BYTE_ORDER_MARK).unwrap_or(self.rest);
    }

    /// Goes past the line end that `rest` starts with, and gives it. It is empty at the end of the file.
    pub(super) fn take_line_end(&mut self) -> &'a [u8] {
        let length = if self.rest.starts_with(b"\r\n") { 2 } else { self.rest.len().min(1) };
        let (line_end, rest) = self.rest.split_at(length);
        self.rest = rest;
        self.number += 1;
        line_end
    }
}

impl<'a> Iterator for Lines<'a> {
    /// A line's number and its text.
    type Item = (u64, &'a [u8]);

    fn next(&mut self) -> Option<Self::Item> {
        if self.rest.is_empty() {
            return None;
        }
        self.skip_byte_order_mark();
        let number = self.number;
        let (text, rest) = self.rest.split_at(self.rest.find_byteset(b"\r\n").unwrap_or(self.rest.len()));
        self.rest = rest;
        self.take_line_end();
        Some((number, text))
    }
}
