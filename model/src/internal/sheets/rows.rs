//! Splitting a table into rows and cells. Unlike a plain CSV reader, this tells how each row was quoted, which
//! is the evidence that a quote is a stray one.

use bstr::ByteSlice;

use super::Quotes;
use super::lines::{Lines, count_line_ends};
use crate::Text;

/// How a table is written.
#[derive(Clone, Copy)]
pub(super) struct Dialect<'a> {
    /// If this is a space, then several spaces count as one.
    pub(super) separator: u8,
    pub(super) quotes: Quotes,
    pub(super) comment_mark: Option<&'a [u8]>,
}

/// Quoting that no CSV writer makes.
#[derive(Clone, Copy)]
pub(super) enum QuoteFault {
    /// The quotes are in one line, but do not enclose the whole cell.
    PartOfCell,
    /// The quote on this line takes the rest of the file into its cell.
    NeverClosed { line: u64 },
    /// The cell spans these lines, and text follows its closing quote.
    ClosedInsideCell { line: u64, last_line: u64 },
}

#[derive(Default)]
pub(super) struct Row<'a> {
    pub(super) line: u64,
    /// A later line than `line` if a cell has line ends.
    pub(super) last_line: u64,
    /// The row as it is written, without its line end.
    pub(super) text: &'a [u8],
    pub(super) line_end: &'a [u8],
    /// The cells, each without its quotes and without spaces at its ends.
    pub(super) cells: Vec<Text>,
    pub(super) quoted_cells: usize,
    pub(super) fault: Option<QuoteFault>,
    /// Whether the first cell starts with the mark that the user gave for comments.
    pub(super) is_comment: bool,
}

impl Row<'_> {
    /// The number of cells up to the last that is not empty. Spreadsheets pad every row to the widest.
    pub(super) fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    /// The number of empty cells at the start.
    pub(super) fn indent(&self) -> usize {
        self.cells.iter().take_while(|cell| cell.is_empty()).count()
    }

    pub(super) fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }

    pub(super) fn fits(&self, columns: usize) -> bool {
        self.width() <= columns && self.cells.len() >= columns
    }

    pub(super) fn starts_with(&self, mark: &str) -> bool {
        self.cells[0].starts_with(mark.as_bytes())
    }

    pub(super) fn is_all_quoted(&self) -> bool {
        self.quoted_cells == self.cells.len()
    }
}

/// Gives the rows that are not blank. Each has at least one cell.
pub(super) fn rows<'a>(mut lines: Lines<'a>, dialect: Dialect<'a>) -> impl Iterator<Item = Row<'a>> {
    let all = std::iter::from_fn(move || (!lines.rest.is_empty()).then(|| read_row(&mut lines, dialect)));
    all.filter(|row| row.width() > 0)
}

fn read_row<'a>(lines: &mut Lines<'a>, mut dialect: Dialect) -> Row<'a> {
    lines.skip_byte_order_mark();
    let start = lines.rest;
    let is_marked = |text: &[u8]| dialect.comment_mark.is_some_and(|mark| text.starts_with(mark));
    if is_marked(without_indent(start)) {
        // A quote in a comment must not take in the rows after it.
        dialect.quotes = Quotes::Line;
    }
    let mut row = Row { line: lines.number, ..Row::default() };
    loop {
        if dialect.separator == b' ' {
            lines.rest = without_indent(lines.rest);
        }
        let cell = read_quoted_cell(lines, dialect, &mut row).unwrap_or_else(|| {
            let (cell, rest) = split_at_cell_end(lines.rest, dialect.separator);
            lines.rest = rest;
            cell.trim().into()
        });
        row.cells.push(cell);
        let Some(rest) = lines.rest.strip_prefix(&[dialect.separator]) else { break };
        lines.rest = rest;
    }
    row.is_comment = is_marked(&row.cells[0]);
    row.text = &start[..start.len() - lines.rest.len()];
    row.last_line = lines.number;
    row.line_end = lines.take_line_end();
    row
}

/// Reads the next cell if it is quoted, and records its quoting in the row.
fn read_quoted_cell(lines: &mut Lines, dialect: Dialect, row: &mut Row) -> Option<Text> {
    let inside = without_indent(lines.rest).strip_prefix(b"\"")?;
    let closing = find_closing_quote(inside);
    let (quoted, after) = closing.map_or((inside, &[][..]), |at| (&inside[..at], &inside[at + 1..]));
    let (tail, rest) = split_at_cell_end(after, dialect.separator);
    let is_whole_cell = closing.is_some() && tail.trim().is_empty();
    let (line, last_line) = (lines.number, lines.number + count_line_ends(quoted));

    let opens_csv_cell = dialect.quotes == Quotes::Csv && lines.rest.starts_with(b"\"");
    if !(opens_csv_cell || is_whole_cell && last_line == line) {
        return None;
    }
    if closing.is_none() && count_line_ends(quoted.trim_end()) > 0 {
        row.fault = Some(QuoteFault::NeverClosed { line });
    } else if closing.is_some() && !is_whole_cell && last_line > line {
        row.fault = Some(QuoteFault::ClosedInsideCell { line, last_line });
    } else if !is_whole_cell {
        row.fault.get_or_insert(QuoteFault::PartOfCell);
    }
    row.quoted_cells += 1;
    *lines = Lines { rest, number: last_line };
    let mut cell = quoted.replace("\"\"", "\"");
    cell.extend(tail);
    Some(cell.trim().into())
}

/// Finds the first quote that is not doubled.
fn find_closing_quote(text: &[u8]) -> Option<usize> {
    let mut start = 0;
    loop {
        let quote = start + text[start..].find_byte(b'"')?;
        if text.get(quote + 1) != Some(&b'"') {
            return Some(quote);
        }
        start = quote + 2;
    }
}

fn split_at_cell_end(text: &[u8], separator: u8) -> (&[u8], &[u8]) {
    text.split_at(text.find_byteset([separator, b'\n', b'\r']).unwrap_or(text.len()))
}

fn without_indent(text: &[u8]) -> &[u8] {
    &text[text.iter().take_while(|&&byte| byte == b' ').count()..]
}
