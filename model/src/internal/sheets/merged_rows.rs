//! Telling a cell with line ends from two stray quotes.
//!
//! A note `"fresh` and, some rows later, a note `disc of 4"` are valid CSV for one long cell. The sign of such
//! a mistake is that the cell's lines would each fit the header as a row.

use bstr::ByteSlice;

use super::layout::Layout;
use super::lines::{Lines, count_line_ends};
use super::rows::{Dialect, QuoteFault, Row, rows};
use super::warnings::{Kind, Warnings, excerpt};
use super::{Quotes, SheetError};

/// Refuses a row in which a quote that no CSV writer made has taken in other lines.
pub(super) fn refuse_stray_quote(row: &Row) -> Result<(), SheetError> {
    match row.fault {
        Some(QuoteFault::NeverClosed { line }) => Err(SheetError::OpenQuote { line }),
        Some(QuoteFault::ClosedInsideCell { line, last_line }) => {
            Err(SheetError::StrayQuote { line, last_line })
        }
        Some(QuoteFault::PartOfCell) if count_line_ends(row.text.trim_end()) > 0 => {
            Err(SheetError::StrayQuote { line: row.line, last_line: row.last_line })
        }
        Some(QuoteFault::PartOfCell) | None => Ok(()),
    }
}

/// Checks the quotes of a row, for a user who has not said what quotes mean. The row is refused if it is
/// probably several, and gets a warning if it may be.
pub(super) fn check_quotes(
    row: &Row,
    columns: usize,
    layout: &Layout,
    warnings: &mut Warnings,
) -> Result<(), SheetError> {
    let Row { line, last_line, .. } = *row;
    if let Some(QuoteFault::PartOfCell) = row.fault {
        warnings.add(Kind::DroppedQuotes, line, || {
            let text = excerpt(row.text.trim());
            format!(
                "line {line}, {text}, has quotes that are dropped from a value; `--quotes line` keeps them"
            )
        });
    }
    let (header, dialect) = (layout.header(), layout.dialect);
    if last_line == line || is_from_csv_writer(row, header) {
        return Ok(());
    }
    let mut lines = 0;
    let mut fitting = 0;
    for part in rows(Lines::of(row.text), Dialect { quotes: Quotes::Line, ..dialect }) {
        if part.fits(columns) {
            fitting += 1;
        } else if part.is_comment || part.starts_with("#") {
            continue;
        }
        lines += 1;
    }
    if fitting == lines && lines > 1 && !is_prose(row, header, dialect.separator) {
        return Err(SheetError::MergedRows { line, last_line });
    }
    // A spreadsheet's cell has no tabs.
    let has_tabs = dialect.separator == b'\t' && cells_with_line_ends(row).any(|cell| cell.contains(&b'\t'));
    if has_tabs || (fitting > 1 && 2 * fitting >= lines) {
        warnings.add(Kind::MergedRows, line, || {
            format!(
                "a quote on line {line} makes one row of all up to line {last_line}; give `--quotes line` if \
                 the quotes are part of the values, or `--quotes csv` if they enclose one cell"
            )
        });
    }
    Ok(())
}

/// Whether a program has evidently written the row. Some quote every cell. Excel and Python end a row with
/// CRLF, and a line within a cell with LF.
fn is_from_csv_writer(row: &Row, header: &Row) -> bool {
    let ends_with_crlf = row.line_end == b"\r\n" && header.line_end == b"\r\n";
    (row.is_all_quoted() && row.cells.len() > 1) || (ends_with_crlf && !row.text.contains(&b'\r'))
}

/// Whether the separators within the row's cells are punctuation: each has a space after it, unlike those in
/// the header.
fn is_prose(row: &Row, header: &Row, separator: u8) -> bool {
    let is_punctuated = |text: &[u8]| {
        let mut after_separators = text.split(|&byte| byte == separator).skip(1);
        after_separators.all(|text| separator != b'\t' && text.first().is_some_and(u8::is_ascii_whitespace))
    };
    let mut cells = cells_with_line_ends(row).peekable();
    cells.peek().is_some() && cells.all(is_punctuated) && (header.width() == 1 || !is_punctuated(header.text))
}

fn cells_with_line_ends<'a>(row: &'a Row) -> impl Iterator<Item = &'a [u8]> {
    row.cells.iter().map(|cell| &cell[..]).filter(|cell| cell.find_byteset(b"\r\n").is_some())
}
