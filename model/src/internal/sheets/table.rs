//! Tables, which have a header and then a row for each task.

use std::cmp::Reverse;
use std::collections::BTreeSet;

use super::layout::{IsUsed, Layout, column_name};
use super::lines::{Lines, read_text};
use super::merged_rows::{check_quotes, refuse_stray_quote};
use super::odd_rows::{Source, check_rows};
use super::rows::{QuoteFault, Row, rows};
use super::sections::{self, Section};
use super::warnings::{Kind, Warnings, excerpt};
use super::{RaggedCause, SheetError, SheetOptions, Warning};
use crate::{Table, Text};

/// Reads a table. `is_used` says whether the job has a placeholder of some name, which tells the header from
/// a title, and the separator from a decimal comma.
pub fn read_table(
    bytes: &[u8],
    options: &SheetOptions,
    is_used: &dyn Fn(&[u8]) -> bool,
) -> Result<(Table, Vec<Warning>), SheetError> {
    let mut warnings = Warnings::default();
    let text = read_text(bytes, &mut warnings)?;
    let (lines, layout) =
        find_table(Lines::of(&text), options, is_used, &mut warnings).ok_or(SheetError::NoRows)?;
    layout.rows_above_header().iter().chain([layout.header()]).try_for_each(refuse_stray_quote)?;
    layout.check_header(&mut warnings);

    let header = layout.header();
    let mut table = Table { columns: read_columns(&layout, is_used, &mut warnings)?, rows: Vec::new() };
    let columns = table.columns.len();
    if options.quotes.is_none() {
        for row in layout.rows_above_header().iter().chain([header]).filter(|row| row.last_line > row.line) {
            check_quotes(row, columns, &layout, &mut warnings)?;
        }
    }
    let mut sources = Vec::new();
    for mut row in rows(lines, layout.dialect).skip(layout.header_index + 1) {
        if is_comment(&row, &layout) || (table.rows.is_empty() && is_part_of_header(&row, columns)) {
            continue;
        }
        refuse_stray_quote(&row)?;
        if repeats_header(&row, header, &mut warnings) {
            continue;
        }
        if options.quotes.is_none() {
            check_quotes(&row, columns, &layout, &mut warnings)?;
        }
        if !row.fits(columns) {
            return Err(ragged(&row, columns, &layout));
        }
        row.cells.truncate(columns);
        row.cells.shrink_to_fit();
        sources.push(Source { line: row.line, last_line: row.last_line, text: row.text });
        table.rows.push(row.cells);
    }
    if table.rows.is_empty() {
        return Err(SheetError::NoRows);
    }
    drop_blank_columns(&mut table);
    check_rows(&table, &sources, options.comment.is_none(), is_used, &mut warnings);
    Ok((table, warnings.0))
}

/// Finds the lines that hold the table, and their layout. In a sheet with sections, that is the section with
/// the most columns that the job uses.
fn find_table<'a>(
    mut lines: Lines<'a>,
    options: &'a SheetOptions,
    is_used: IsUsed,
    warnings: &mut Warnings,
) -> Option<(Lines<'a>, Layout<'a>)> {
    let declared = take_declared_separator(&mut lines);
    let find_layout = |lines| Layout::find(lines, declared, options, is_used);
    let sections = sections::split(lines);
    if sections.is_empty() {
        return Some((lines, find_layout(lines)?));
    }
    let mut tables: Vec<(&Section, Layout)> =
        sections.iter().filter_map(|section| Some((section, find_layout(section.body)?))).collect();
    tables.sort_by_key(|(section, layout)| {
        (layout.used_columns, section.has_main_data(), section.has_data(), Reverse(section.line))
    });
    let (chosen, layout) = tables.pop()?;
    tables.sort_by_key(|(section, _)| section.line);
    for (other, other_layout) in tables {
        let suits_as_well = !chosen.has_data() && other_layout.used_columns == layout.used_columns;
        let may_continue_chosen = other.line > chosen.line && !other.has_settings();
        if other.has_data() || suits_as_well || may_continue_chosen {
            warnings.add(Kind::Section, other.line, || {
                let (name, other_name) = (Text::from(chosen.name), Text::from(other.name));
                let remedy = if name != other_name && (other.has_data() || suits_as_well) {
                    "to run another section, use a column that only it has"
                } else {
                    "to run those too, put them directly under the others"
                };
                let line = other.line;
                format!(
                    "the rows of [{name}] are run, and not those of [{other_name}] on line {line}; {remedy}"
                )
            });
        }
    }
    Some((chosen.body, layout))
}

/// Excel reads a first line such as `sep=;`.
fn take_declared_separator(lines: &mut Lines) -> Option<u8> {
    let mut after_first = *lines;
    let (separator, padding) = after_first.next()?.1.strip_prefix(b"sep=")?.split_first()?;
    if !padding.iter().all(|byte| byte == separator || *byte == b' ') {
        return None;
    }
    *lines = after_first;
    Some(*separator)
}

fn read_columns(layout: &Layout, is_used: IsUsed, warnings: &mut Warnings) -> Result<Vec<Text>, SheetError> {
    let header = layout.header();
    let line = header.line;
    let mut columns: Vec<Text> =
        header.cells[..header.width()].iter().map(|cell| column_name(cell, is_used)).collect();
    let mut names = BTreeSet::new();
    if let Some(name) = columns.iter().find(|name| !name.is_empty() && !names.insert(*name)) {
        return Err(SheetError::DuplicateColumn { line, name: name.clone() });
    }
    if layout.has_row_names() {
        columns.insert(0, Text::default());
        warnings.add(Kind::RowNames, line, || {
            format!(
                "the header on line {line} lacks one name, so the first column is taken for R's row names"
            )
        });
    }
    Ok(columns)
}

/// A table need not start in its sheet's first column, and then its comments do not either.
fn is_comment(row: &Row, layout: &Layout) -> bool {
    let starts_with =
        |mark| row.indent() <= layout.header().indent() && row.cells[row.indent()].starts_with(mark);
    layout.dialect.comment_mark.is_some_and(starts_with)
}

/// Whether a row above the first task belongs to the header: QIIME's types of the columns, or a line of dashes
/// as in Markdown.
fn is_part_of_header(row: &Row, columns: usize) -> bool {
    let is_rule =
        |cell: &Text| cell.is_empty() || (cell.len() > 2 && cell.iter().all(|byte| b"-:+".contains(byte)));
    row.starts_with("#q2:") || (columns > 1 && row.cells.iter().all(is_rule))
}

/// Files that were joined together repeat their header. In a table of one column, that may be a value.
fn repeats_header(row: &Row, header: &Row, warnings: &mut Warnings) -> bool {
    let is_repeat = row.cells[..row.width()] == header.cells[..header.width()];
    if is_repeat && header.filled() == 1 {
        warnings.add(Kind::RepeatedHeader, row.line, || {
            format!("line {}, {}, repeats the header, and is not run", row.line, excerpt(row.text))
        });
    }
    is_repeat
}

fn ragged(row: &Row, columns: usize, layout: &Layout) -> SheetError {
    let separator = char::from(layout.dialect.separator);
    let cause = if row.starts_with("#") {
        RaggedCause::Comment
    } else if row.cells.len() < columns && matches!(row.fault, Some(QuoteFault::PartOfCell)) {
        RaggedCause::Quote
    } else if row.cells.len() < columns {
        RaggedCause::Short
    } else if layout.lacks_one_name() {
        RaggedCause::RowNames
    } else {
        RaggedCause::Long(separator)
    };
    let header_line = layout.header().line;
    SheetError::Ragged { line: row.line, cells: row.cells.len(), header_line, columns, separator, cause }
}

/// A sheet whose table does not start in its first column is saved with empty ones before it.
fn drop_blank_columns(table: &mut Table) {
    let has_text = |column: usize| {
        !table.columns[column].is_empty() || table.rows.iter().any(|row| !row[column].is_empty())
    };
    let is_kept: Vec<bool> = (0..table.columns.len()).map(has_text).collect();
    for cells in table.rows.iter_mut().chain([&mut table.columns]) {
        let mut is_kept = is_kept.iter();
        cells.retain(|_| is_kept.next() == Some(&true));
    }
}
