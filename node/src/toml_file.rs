//! Reading a TOML file that a person has written, with errors that name the line.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use toml_edit::{Document, TomlError};
use troc_model::internal::typography::{OddCharacter, Oddity};
use troc_model::units::Size;
use troc_model::without_mark;

use crate::failure::{refuse, refused};

/// Only the start of a very long word is compared with known words, to bound the work.
const MAX_COMPARED_CHARS: usize = 100;
const MAX_TYPOS: usize = 3;

/// Reads a file's text, without any byte order mark, and with LF for each line end. Gives `None` if there is
/// no such file.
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
        Ok(text) if text.contains('\0') => refuse!("{name}: it is not plain text; save the file as UTF-8"),
        Ok(text) => Ok(Some(text.replace("\r\n", "\n").replace('\r', "\n"))),
        Err(error) => {
            let offset = error.utf8_error().valid_up_to();
            refuse!(
                "{}it is not UTF-8; save the file as that",
                place(path, error.as_bytes(), Some(offset..offset))
            )
        }
    }
}

/// Gives "FILE, line N: " for the line on which `span` starts, to be put before an error message. It also
/// names any character of that line that looks like another, since the error may be due to that.
pub(crate) fn place(path: &Path, text: impl AsRef<[u8]>, span: Option<Range<usize>>) -> String {
    let (number, line) = line_at(text.as_ref(), span.as_ref().map_or(0, |span| span.start));
    let line = String::from_utf8_lossy(line);
    let mut odd_characters = characters(&line).filter_map(|(_, character, _)| OddCharacter::of(character));
    match odd_characters.next().filter(|_| span.is_some()) {
        Some(odd) => format!("{}, line {number}, which has {odd}: ", path.display()),
        None => format!("{}, line {number}: ", path.display()),
    }
}

/// Gives the number and the text of the line that has the byte at this offset.
fn line_at(text: &[u8], offset: usize) -> (usize, &[u8]) {
    let is_line_end = |byte: &u8| *byte == b'\n';
    let before = &text[..offset.min(text.len())];
    let start = before.iter().rposition(is_line_end).map_or(0, |line_end| line_end + 1);
    let number = before.iter().filter(|byte| is_line_end(byte)).count() + 1;
    (number, text[start..].split(is_line_end).next().unwrap_or_default())
}

/// Goes through a line up to its comment. Each item has the column, the character, and whether a string is open
/// after that character.
fn characters(line: &str) -> impl Iterator<Item = (usize, char, bool)> {
    let mut open_quote = None;
    let mut is_escaped = false;
    line.chars().zip(1..).map_while(move |(character, column)| {
        match (open_quote, character) {
            _ if is_escaped => is_escaped = false,
            (None, '#') => return None,
            (None, '"' | '\'') => open_quote = Some(character),
            (Some('"'), '\\') => is_escaped = true,
            (Some(quote), _) if quote == character => open_quote = None,
            _ => {}
        }
        Some((column, character, open_quote.is_some()))
    })
}

/// Parses a file's text.
pub(crate) fn parse<'a>(path: &Path, text: &'a str) -> Result<Document<&'a str>> {
    Document::parse(text).map_err(|error| match true_cause(text, &error) {
        Some(cause) => refused(format!("{}, {cause}", path.display())),
        None => malformed(path, error),
    })
}

/// Finds a cause of which the parser reports only the effect, and gives it with its line.
fn true_cause(text: &str, error: &TomlError) -> Option<String> {
    let (number, line) = line_at(text.as_bytes(), error.span()?.start);
    let line = str::from_utf8(line).ok()?;
    if line.starts_with("```") {
        return Some(format!("line {number}: that is Markdown; remove the lines with ``` around the text"));
    }
    let has_open_string = characters(line).last().is_some_and(|(_, _, is_in_string)| is_in_string);
    if line.contains('\\') && (error.message().contains("escape") || error.message().contains("unicode")) {
        return Some(format!(
            "line {number}: in double quotes, a backslash starts an escape such as \\n; \
             write / between folders, and put other text with backslashes in single quotes"
        ));
    }
    characters(line).find_map(|(column, character, is_in_string)| {
        let odd = OddCharacter::of(character)?;
        let fails_to_close = has_open_string && odd.oddity == Oddity::CurlyQuote;
        (!is_in_string || fails_to_close || character.is_control()).then(|| {
            format!("line {number}: column {column} has {odd}, which TOML does not take; {}", odd.remedy())
        })
    })
}

/// Makes the error for a file that does not parse. The parser's own error quotes the line.
pub(crate) fn malformed(path: &Path, error: impl std::fmt::Display) -> anyhow::Error {
    refused(format!("{}: {}", path.display(), error.to_string().trim_end()))
}

/// Finds the known word that was most likely meant. A word may have one typo for every three letters.
pub(crate) fn nearest<T: AsRef<str>>(typed: &str, known: impl IntoIterator<Item = T>) -> Option<T> {
    let typed: String = typed.chars().take(MAX_COMPARED_CHARS).collect();
    let allowed_typos = (typed.len() / 3).clamp(1, MAX_TYPOS);
    let distances = known.into_iter().map(|word| (strsim::osa_distance(&typed, word.as_ref()), word));
    let near = distances.filter(|(distance, _)| *distance <= allowed_typos);
    near.min_by_key(|(distance, _)| *distance).map(|(_, word)| word)
}
