//! Warnings of rows that fit a table's header, but that may not be meant as tasks.

use std::collections::BTreeSet;

use bstr::ByteSlice;

use super::layout::IsUsed;
use super::lines::check_visible;
use super::warnings::{Kind, Warnings, excerpt};
use crate::{Table, Text};

/// The first cell of a row that sums up others.
const TOTALS: [&str; 4] = ["total", "totals", "subtotal", "grand total"];
/// Labels that mark a total only in the last row, because elsewhere they may be the names of methods.
const FINAL_TOTALS: [&str; 3] = ["sum", "mean", "average"];
const MISSING_NUMBERS: [&str; 3] = ["", "na", "n/a"];

/// Where a table's row is in its file.
pub(super) struct Source<'a> {
    pub(super) line: u64,
    pub(super) last_line: u64,
    pub(super) text: &'a [u8],
}

/// Whether the text is a number, with a decimal point or a decimal comma.
pub(super) fn is_number(text: &[u8]) -> bool {
    text.to_str().is_ok_and(|text| text.replace(',', ".").parse::<f64>().is_ok())
}

/// Whether the text is a colour such as `#ff0000`.
pub(super) fn is_colour(text: &[u8]) -> bool {
    let is_hex =
        |digits: &[u8]| matches!(digits.len(), 3 | 6 | 8) && digits.iter().all(u8::is_ascii_hexdigit);
    text.strip_prefix(b"#").is_some_and(is_hex)
}

/// Warns of each row that may not be meant as a task. `sources` has one entry for each of the table's rows.
pub(super) fn check_rows(
    table: &Table,
    sources: &[Source],
    warns_of_comments: bool,
    is_used: IsUsed,
    warnings: &mut Warnings,
) {
    let Table { columns, rows } = table;
    let is_named = |&column: &usize| !columns[column].is_empty() && is_used(&columns[column]);
    let used: Vec<usize> = (0..columns.len()).filter(is_named).collect();
    let names: BTreeSet<Vec<u8>> = columns.iter().map(|name| name.to_ascii_lowercase()).collect();
    let warns_of_comments = warns_of_comments && !rows.iter().all(|row| is_colour(&row[0]));
    let lone_cells_are_rare = 2 * rows.iter().filter(|row| has_one_value(row)).count() <= rows.len();
    let rows_of_words = find_rows_of_words(table);

    for (index, (row, &Source { line, text, .. })) in rows.iter().zip(sources).enumerate() {
        if warns_of_comments && row[0].starts_with(b"#") {
            warnings.add_comment(line, text);
            continue;
        }
        check_visible(text, line, warnings);
        let empty_column = used.iter().find(|&&column| row[column].is_empty());
        if let Some(&column) = empty_column {
            warnings.add(Kind::EmptyCell, line, || {
                format!(
                    "row {} has no {}, on line {line}, and is run all the same",
                    index + 1,
                    columns[column]
                )
            });
        }
        let repeats_a_name = used.iter().any(|&column| row[column].eq_ignore_ascii_case(&columns[column]));
        if repeats_a_name || row.iter().all(|cell| names.contains(&cell.to_ascii_lowercase())) {
            warnings.add(Kind::SecondHeader, line, || {
                format!(
                    "line {line}, {}, looks like another header, but is run, \
                     and the rows under it are read with the first header's columns",
                    excerpt(text)
                )
            });
        } else if columns.len() > 1 && is_total(row, index + 1 == rows.len()) {
            warnings.add_not_data(line, text, "a total");
        } else if empty_column.is_some() {
            continue;
        } else if columns.len() > 2 && lone_cells_are_rare && has_one_value(row) || text.starts_with(b"```") {
            warnings.add_not_data(line, text, "a note");
        } else if rows_of_words.contains(&index) && index == 0 {
            warnings.add_not_data(line, text, "a row of units");
        } else if rows_of_words.contains(&index) && sources[index - 1].last_line + 1 < line {
            warnings.add_not_data(line, text, "the header of another table");
        } else if columns.len() == 1 && index == 0 && row[0].contains(&b'\t') {
            warnings.add(Kind::RowNames, line, || {
                format!("line {line} has a tab, but the header has one name, so each whole line is one value")
            });
        }
    }
}

fn is_one_of(cell: &[u8], words: &[&str]) -> bool {
    words.iter().any(|word| cell.eq_ignore_ascii_case(word.as_bytes()))
}

fn has_one_value(row: &[Text]) -> bool {
    row.iter().filter(|cell| !cell.is_empty()).count() == 1
}

fn is_total(row: &[Text], is_last: bool) -> bool {
    let Some(label) = row.iter().find(|cell| !cell.is_empty()) else { return false };
    let label = label.strip_suffix(b":").unwrap_or(label);
    is_one_of(label, &TOTALS) || (is_last && is_one_of(label, &FINAL_TOTALS))
}

/// Finds each row that has the only word in a column of numbers. There is none if some column has nothing but
/// numbers, since then every row has a number.
fn find_rows_of_words(table: &Table) -> BTreeSet<usize> {
    let mut found = BTreeSet::new();
    if table.columns.len() < 2 || table.rows.len() < 3 {
        return found;
    }
    for column in 0..table.columns.len() {
        let mut words =
            table.rows.iter().map(|row| &row[column]).enumerate().filter(|(_, cell)| !is_number(cell));
        match (words.next(), words.next()) {
            (None, _) => return BTreeSet::new(),
            (Some((index, word)), None) if !is_one_of(word, &MISSING_NUMBERS) => found.extend([index]),
            _ => {}
        }
    }
    found
}
