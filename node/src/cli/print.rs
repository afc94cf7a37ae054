//! Printing lines, tables and JSON. Data goes to stdout, and everything else to stderr.

use std::io::{self, BufWriter, IsTerminal, Write};

use anyhow::Result;
use comfy_table::{ColumnConstraint, ContentArrangement, Table, presets};
use serde::Serialize;
use troc_client::internal::{Error as ClientError, printable};
use troc_model::units::Span;

use super::Context;

/// Cells do not wrap on a narrower terminal. A serial console, for one, says that its width is 0.
const MIN_TERMINAL_WIDTH: u16 = 40;
/// Ids, states and dates are no wider than this. A column of such cells does not wrap if there is room.
const SHORT_COLUMN_WIDTH: u16 = 21;
/// The least room that a column needs if it wraps.
const MIN_WRAPPED_WIDTH: u16 = 10;
const COLUMN_GAP: u16 = 2;

/// Prints a line of data.
macro_rules! out {
    ($($line:tt)*) => {{
        use std::io::Write as _;
        writeln!(std::io::stdout(), $($line)*)
    }};
}
pub(super) use out;

/// Prints a hint, a warning or an error. The command goes on even if stderr is closed.
macro_rules! note {
    ($($line:tt)*) => {{
        use std::io::Write as _;
        _ = writeln!(std::io::stderr(), "troc: {}", format_args!($($line)*));
    }};
}
pub(super) use note;

pub(super) fn is_broken_pipe(error: &anyhow::Error) -> bool {
    let io_error = match error.downcast_ref() {
        Some(ClientError::Io(error)) => Some(error),
        _ => error.downcast_ref::<io::Error>(),
    };
    io_error.is_some_and(|error| error.kind() == io::ErrorKind::BrokenPipe)
}

/// Prints a value as one line of JSON.
pub(super) fn json(value: &impl Serialize) -> Result<()> {
    let mut out = BufWriter::new(io::stdout().lock());
    serde_json::to_writer(&mut out, value).map_err(io::Error::from)?;
    writeln!(out)?;
    Ok(out.flush()?)
}

/// A number with its noun, such as "1 task" or "2 tasks".
pub(super) fn count(number: u64, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}

/// A time for people: in whole seconds from a minute on, and in milliseconds below one second.
pub(super) fn duration(ms: u64) -> String {
    match ms {
        ..1000 => format!("{ms}ms"),
        1000..60_000 => format!("{:.1}s", ms as f64 / 1000.0),
        _ => Span::secs(ms / 1000).to_string(),
    }
}

/// Joins names with commas, and makes them safe to print, as other nodes have chosen them.
pub(super) fn names(names: &[String]) -> String {
    printable(names.join(", "))
}

pub(super) fn yes_or_no(is_so: bool) -> String {
    if is_so { "yes" } else { "no" }.into()
}

/// Prints a table. On a terminal, cells wrap so that the table fits. Elsewhere each row is one line.
pub(super) fn table<Row: IntoIterator<Item = String>>(rows: impl IntoIterator<Item = Row>) -> Result<()> {
    let mut table = Table::new();
    table
        .load_style(presets::NOTHING)
        .add_rows(rows.into_iter().map(|row| Vec::from_iter(row.into_iter().map(printable))));
    if io::stdout().is_terminal() && table.width() >= Some(MIN_TERMINAL_WIDTH) {
        table.set_content_arrangement(ContentArrangement::Dynamic);
    }
    let widths = table.column_max_content_widths();
    let room_needed =
        |&width: &u16| if width <= SHORT_COLUMN_WIDTH { width + COLUMN_GAP } else { MIN_WRAPPED_WIDTH };
    let needed: u16 = widths.iter().map(room_needed).sum();
    let short_columns_fit = table.width().is_some_and(|available| needed <= available);
    for column in table.column_iter_mut() {
        if short_columns_fit && widths[column.index] <= SHORT_COLUMN_WIDTH {
            column.set_constraint(ColumnConstraint::ContentWidth);
        }
        let is_last = column.index + 1 == widths.len();
        column.set_padding((0, if is_last { 0 } else { COLUMN_GAP }));
    }
    Ok(out!("{}", table.trim_fmt())?)
}

pub(super) fn table_with_header<const N: usize>(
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
    /// Prints a value as JSON if that was asked for, and otherwise calls `as_text`.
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

    /// Prints a list as JSON or as a table. In place of an empty table, it prints the note `if_empty`.
    pub(super) fn list<T: Serialize, const N: usize>(
        &self,
        items: &[T],
        if_empty: &str,
        header: [&str; N],
        row: impl Fn(&T) -> [String; N],
    ) -> Result<()> {
        if items.is_empty() {
            return self.confirm(&items, if_empty);
        }
        self.report(&items, || table_with_header(header, items.iter().map(row)))
    }
}
