//! The warnings about one file. There is one of each kind, however many lines it is true of.

use std::fmt;

use bstr::ByteSlice;

const MAX_OTHER_LINES_NAMED: usize = 10;
const MAX_EXCERPT_CHARS: usize = 60;

/// Something in a list or a table that its author may have meant otherwise.
#[derive(Debug, PartialEq, Eq)]
pub struct Warning {
    kind: Kind,
    /// What is odd about the first such line.
    message: String,
    other_lines: Vec<u64>,
    unnamed_lines: u64,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Kind {
    Comment,
    DroppedQuotes,
    EmptyCell,
    Encoding,
    Header,
    Invisible,
    KeptQuotes,
    MergedRows,
    NotData,
    Padding,
    RepeatedHeader,
    RowNames,
    SecondHeader,
    Section,
}

impl fmt::Display for Warning {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        let lines: Vec<String> = self.other_lines.iter().map(u64::to_string).collect();
        match (&lines[..], self.unnamed_lines) {
            ([], _) => Ok(()),
            ([line], _) => write!(f, ". See also line {line}"),
            (_, 0) => write!(f, ". See also lines {}", lines.join(", ")),
            (_, more) => write!(f, ". See also lines {} and {more} more", lines.join(", ")),
        }
    }
}

#[derive(Default)]
pub(super) struct Warnings(pub(super) Vec<Warning>);

impl Warnings {
    pub(super) fn add(&mut self, kind: Kind, line: u64, message: impl FnOnce() -> String) {
        match self.0.iter_mut().find(|warning| warning.kind == kind) {
            None => {
                self.0.push(Warning { kind, message: message(), other_lines: Vec::new(), unnamed_lines: 0 })
            }
            Some(warning) if warning.other_lines.len() < MAX_OTHER_LINES_NAMED => {
                warning.other_lines.push(line)
            }
            Some(warning) => warning.unnamed_lines += 1,
        }
    }

    /// Warns of a row that starts with `#`, and is run.
    pub(super) fn add_comment(&mut self, line: u64, text: &[u8]) {
        self.add(Kind::Comment, line, || {
            let row = excerpt(text);
            format!("line {line}, {row}, looks like a comment, but is run; `--comment '#'` skips such rows")
        });
    }

    /// Warns of a row that is run, though it looks like `what`.
    pub(super) fn add_not_data(&mut self, line: u64, text: &[u8], what: &str) {
        self.add(Kind::NotData, line, || {
            format!(
                "line {line}, {}, looks like {what}, but is run; remove it if it is no task",
                excerpt(text)
            )
        });
    }
}

/// The start of some text, in backticks.
pub(super) fn excerpt(text: &[u8]) -> String {
    let mut characters = text.chars();
    let start: String = characters.by_ref().take(MAX_EXCERPT_CHARS).collect();
    format!("`{start}{}`", if characters.next().is_some() { "..." } else { "" })
}
