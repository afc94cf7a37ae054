//! Data goes to stdout, and everything else to stderr.

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::Result;
use comfy_table::{ColumnConstraint, ContentArrangement, Table, presets};
use serde::Serialize;

use super::Context;

const NARROWEST: u16 = 40;
const SHORT_CELL: u16 = 21;

/// Prints a line of data.
macro_rules! out {
    ($($line:tt)*) => {{
        use std::io::Write as _;
        writeln!(std::io::stdout(), $($line)*)
    }};
}
pub(super) use out;

/// Prints a hint, a warning or an error. A lost terminal does not stop the command.
macro_rules! note {
    ($($line:tt)*) => {{
        use std::io::Write as _;
        _ = writeln!(std::io::stderr(), "troc: {}", format_args!($($line)*));
    }};
}
pub(super) use note;

pub(super) fn is_broken_pipe(error: &anyhow::Error) -> bool {
    error.downcast_ref::<io::Error>().is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Prints a value as one line of JSON.
pub(super) fn json(value: &impl Serialize) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    serde_json::to_writer(&mut out, value).map_err(io::Error::from)?;
    writeln!(out)?;
    Ok(out.flush()?)
}

/// Text from users or peers, on one line and unable to steer a terminal.
pub(super) fn plain(text: impl std::fmt::Display) -> String {
    let escape = |c: char| if c.is_control() { c.escape_default().to_string() } else { c.into() };
    text.to_string().chars().map(escape).collect()
}

pub(super) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// On a terminal, cells wrap so that it fits. Elsewhere a row is one line.
fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> Result<()> {
    let mut table = Table::new();
    table.load_style(presets::NOTHING).add_rows(rows.into_iter().map(|row| row.map(plain)));
    // A serial console says that it is 0 wide.
    if io::stdout().is_terminal() && table.width() >= Some(NARROWEST) {
        table.set_content_arrangement(ContentArrangement::Dynamic);
    }
    // Ids, states and dates stay whole, if that leaves room for the rest.
    let widths = table.column_max_content_widths();
    let least: u16 = widths.iter().map(|&width| if width <= SHORT_CELL { width + 2 } else { 10 }).sum();
    let has_room = table.width().is_some_and(|width| least <= width);
    for column in table.column_iter_mut() {
        if has_room && widths[column.index] <= SHORT_CELL {
            column.set_constraint(ColumnConstraint::ContentWidth);
        }
        column.set_padding((0, if column.index + 1 < N { 2 } else { 0 }));
    }
    Ok(out!("{}", table.trim_fmt())?)
}

pub(super) fn headed_table<const N: usize>(
    header: [&str; N],
    rows: impl Iterator<Item = [String; N]>,
) -> Result<()> {
    table([header.map(Into::into)].into_iter().chain(rows))
}

/// Prints labelled values, one to a line.
pub(super) fn fields<'a>(fields: impl IntoIterator<Item = (&'a str, String)>) -> Result<()> {
    table(fields.into_iter().map(|(label, value)| [format!("{label}:"), value]))
}

impl Context {
    /// Prints a value as JSON if that was asked for, and otherwise in its own way.
    pub(super) fn report(&self, value: &impl Serialize, as_text: impl FnOnce() -> Result<()>) -> Result<()> {
        if self.json { json(value) } else { as_text() }
    }

    /// Prints a value as JSON if that was asked for, and otherwise only says what was done.
    pub(super) fn confirm(&self, value: &impl Serialize, done: impl std::fmt::Display) -> Result<()> {
        self.report(value, || {
            note!("{done}");
            Ok(())
        })
    }

    /// Prints a list as JSON or as a table. In place of an empty table, it says `none`.
    pub(super) fn list<T: Serialize, const N: usize>(
        &self,
        items: &[T],
        none: &str,
        header: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> Result<()> {
        if items.is_empty() {
            return self.confirm(&items, none);
        }
        self.report(&items, || headed_table(header, items.iter().map(row)))
    }
}
