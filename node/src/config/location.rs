//! Says where a setting was written, so that an error can name the file and the line.
//!
//! A *location* is the text that such an error starts with, like `config.toml, line 3: `. A setting from the
//! command line has an empty location.

use std::ops::Range;
use std::path::Path;

use toml_edit::{Key, TableLike};

use crate::toml_file;

/// The bytes of a key or a value in a file, if they are known.
pub(super) type ByteRange = Option<Range<usize>>;

/// Where the settings that are being read come from.
#[derive(Clone, Copy)]
pub(super) enum Origin<'a> {
    File { path: &'a Path, text: &'a str },
    CommandLine,
}

impl Origin<'_> {
    pub(super) fn location(self, range: ByteRange) -> String {
        match self {
            Self::File { path, text } => toml_file::place(path, text, range),
            Self::CommandLine => String::new(),
        }
    }
}

/// Returns where one of a table's keys is written.
pub(super) fn key_range(table: &dyn TableLike, key: &str) -> ByteRange {
    table.key(key).and_then(Key::span)
}
