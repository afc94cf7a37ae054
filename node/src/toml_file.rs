//! Reading a TOML file that a person has written, with errors that name the line.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use troc_model::units::Size;
use troc_model::without_mark;

use crate::failure::{refuse, refused};

/// The quotation marks that word processors put in place of straight ones.
const CURLY_QUOTES: [char; 5] = ['\u{201c}', '\u{201d}', '\u{201e}', '\u{2018}', '\u{2019}'];
/// Only the start of a very long word is compared with known words, to bound the work.
const MAX_COMPARED_CHARS: usize = 100;
const MAX_TYPOS: usize = 3;

/// Reads a file's text, without any byte order mark. Gives `None` if there is no such file.
pub(crate) fn read(path: &Path, max_size: Size) -> Result<Option<String>> {
    let name = path.display();
    let mut bytes = Vec::new();
    match File::open(path).and_then(|file| file.take(max_size.0 + 1).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => refuse!("cannot read {name}: {error}"),
        Ok(length) if length as u64 > max_size.0 => {
            refuse!("{name} is larger than {max_size}, which is the limit")
        }
        Ok(_) => {}
    }
    match String::from_utf8(without_mark(&bytes).into()) {
        Ok(text) => Ok(Some(text)),
        Err(error) => {
            let offset = error.utf8_error().valid_up_to();
            refuse!(
                "{}it is not UTF-8; save the file as that",
                place(path, error.as_bytes(), Some(offset..offset))
            )
        }
    }
}

/// Gives "FILE, line N: " for the line on which `span` starts, to be put before an error message.
pub(crate) fn place(path: &Path, text: impl AsRef<[u8]>, span: Option<Range<usize>>) -> String {
    let before = &text.as_ref()[..span.map_or(0, |span| span.start)];
    let line = before.iter().filter(|&&byte| byte == b'\n').count() + 1;
    format!("{}, line {line}: ", path.display())
}

/// Makes the error for a file that does not parse. The parser's own error quotes the line.
pub(crate) fn malformed(path: &Path, error: impl std::fmt::Display) -> anyhow::Error {
    let error = error.to_string();
    let hint = if error.contains(CURLY_QUOTES) {
        "\nthat line has curly quotes; TOML takes only straight ones"
    } else {
        ""
    };
    refused(format!("{}: {}{hint}", path.display(), error.trim_end()))
}

/// Finds the known word that was most likely meant. A word may have one typo for every three letters.
pub(crate) fn nearest<T: AsRef<str>>(typed: &str, known: impl IntoIterator<Item = T>) -> Option<T> {
    let typed: String = typed.chars().take(MAX_COMPARED_CHARS).collect();
    let allowed_typos = (typed.len() / 3).clamp(1, MAX_TYPOS);
    let distances = known.into_iter().map(|word| (strsim::osa_distance(&typed, word.as_ref()), word));
    let near = distances.filter(|(distance, _)| *distance <= allowed_typos);
    near.min_by_key(|(distance, _)| *distance).map(|(_, word)| word)
}
