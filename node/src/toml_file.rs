//! Reading a TOML file as people save it, with errors that point at the line.

use std::fs::File;
use std::io::{self, Read};
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use troc_model::units::Size;
use troc_model::without_mark;

use crate::failure::{refuse, refused};

/// Gives `None` if there is no such file.
pub(crate) fn read(path: &Path, most: Size) -> Result<Option<String>> {
    let (mut bytes, name) = (Vec::new(), path.display());
    match File::open(path).and_then(|file| file.take(most.0 + 1).read_to_end(&mut bytes)) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(None),
        Err(error) => refuse!("cannot read {name}: {error}"),
        Ok(length) if length as u64 > most.0 => refuse!("{name} is larger than {most}, which is the limit"),
        Ok(_) => {}
    }
    String::from_utf8(without_mark(&bytes).into()).map(Some).map_err(|error| {
        let start = error.utf8_error().valid_up_to();
        refused(format!(
            "{}it is not UTF-8; save the file as that",
            place(path, error.as_bytes(), Some(start..start))
        ))
    })
}

/// What an error starts with.
pub(crate) fn place(path: &Path, text: impl AsRef<[u8]>, span: Option<Range<usize>>) -> String {
    let before = &text.as_ref()[..span.map_or(0, |span| span.start)];
    format!("{}, line {}: ", path.display(), before.iter().filter(|&&byte| byte == b'\n').count() + 1)
}

/// For a parser's error, which quotes the line.
pub(crate) fn malformed(path: &Path, error: impl std::fmt::Display) -> anyhow::Error {
    let error = error.to_string();
    let hint = match error.contains(['\u{201c}', '\u{201d}', '\u{201e}', '\u{2018}', '\u{2019}']) {
        true => "\nthat line has curly quotes; TOML takes only straight ones",
        false => "",
    };
    refused(format!("{}: {}{hint}", path.display(), error.trim_end()))
}

/// The known word that was most likely meant, if any is near.
pub(crate) fn nearest<T: AsRef<str>>(typed: &str, known: impl IntoIterator<Item = T>) -> Option<T> {
    let typed: String = typed.chars().take(100).collect();
    let distances = known.into_iter().map(|word| (strsim::osa_distance(&typed, word.as_ref()), word));
    let near = distances.filter(|(distance, _)| *distance <= (typed.len() / 3).clamp(1, 3));
    near.min_by_key(|(distance, _)| *distance).map(|(_, word)| word)
}
