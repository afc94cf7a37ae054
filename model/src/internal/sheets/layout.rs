//! Finding a table's separator and its header. The best evidence for both is the columns that the job uses.

use std::cmp::Reverse;

use bstr::ByteSlice;

use super::lines::Lines;
use super::odd_rows::is_number;
use super::rows::{Dialect, Row, rows};
use super::warnings::{Kind, Warnings, excerpt};
use super::{Quotes, SheetOptions};
use crate::Text;
use crate::internal::typography::OddCharacter;

/// If two separators suit a table equally, the later one in this list is taken.
const SEPARATORS: [u8; 4] = [b'|', b'\t', b';', b','];
/// How many rows are looked at, after any comments at the top.
const SAMPLE_ROWS: usize = 50;
/// This is large because a VCF file has a comment above its header for each contig.
const MAX_COMMENTS_ABOVE_HEADER: usize = 100_000;
/// The first columns of QIIME, BIOM and VCF, whose headers look like comments.
const HEADERS_LIKE_COMMENTS: [&str; 4] = ["#SampleID", "#Sample ID", "#OTU ID", "#CHROM"];

/// Says whether the job has a placeholder of some name.
pub(super) type IsUsed<'a> = &'a dyn Fn(&[u8]) -> bool;

/// The name of the column under a heading. `#CHROM` is named `CHROM` if that is what the job calls it.
pub(super) fn column_name(heading: &[u8], is_used: IsUsed) -> Text {
    let is_invisible = |character| OddCharacter::of(character).is_some_and(|odd| odd.is_invisible());
    let heading = heading.trim_with(|character| character.is_whitespace() || is_invisible(character));
    let unmarked = heading.trim_start_with(|character| character == '#' || character == ' ');
    if !unmarked.is_empty() && is_used(unmarked) && !is_used(heading) {
        unmarked.into()
    } else {
        heading.into()
    }
}

/// One way to read the top of a table.
pub(super) struct Layout<'a> {
    pub(super) dialect: Dialect<'a>,
    /// The first rows. There is at least one.
    sample: Vec<Row<'a>>,
    /// How many rows are above the header.
    pub(super) header_index: usize,
    /// How many of the header's cells the job uses by name.
    pub(super) used_columns: usize,
}

impl<'a> Layout<'a> {
    /// Finds the best layout, with the separator if the file has declared one. A blank table has none.
    pub(super) fn find(
        lines: Lines<'a>,
        declared: Option<u8>,
        options: &'a SheetOptions,
        is_used: IsUsed,
    ) -> Option<Self> {
        let quotes = options.quotes.unwrap_or(Quotes::Csv);
        let with = |separator| {
            Self::with(lines, Dialect { separator, quotes, comment_mark: options.comment_mark() }, is_used)
        };
        if let Some(separator) = declared {
            return with(separator);
        }
        let best = SEPARATORS.into_iter().map(with).collect::<Option<Vec<_>>>()?;
        let best = best.into_iter().max_by_key(Self::score)?;
        if best.header().width() > 1 {
            return Some(best);
        }
        // Names and values often have spaces, so those separate cells only on strong evidence.
        let is_evident = |spaced: &Self| {
            let header = spaced.header();
            let has_quoted_names = header.is_all_quoted() && header.width() > 1 && spaced.header_index == 0;
            has_quoted_names || spaced.used_columns > best.used_columns.max(1)
        };
        with(b' ').filter(is_evident).or(Some(best))
    }

    fn with(lines: Lines<'a>, dialect: Dialect<'a>, is_used: IsUsed) -> Option<Self> {
        let mut rows = rows(lines, dialect).peekable();
        let comments = std::iter::from_fn(|| rows.next_if(is_like_comment));
        let mut sample: Vec<Row> = comments.take(MAX_COMMENTS_ABOVE_HEADER).collect();
        sample.extend(rows.take(SAMPLE_ROWS));

        // `{1}` and `{#}` say nothing of a cell that holds `1` or `#`.
        let is_evidence = |name: &Text| name.chars().any(char::is_alphabetic) && is_used(name);
        let count_used =
            |row: &Row| row.cells.iter().map(|cell| column_name(cell, is_used)).filter(is_evidence).count();
        let rank = |(index, row): (usize, &Row)| (count_used(row), !is_remark(row), Reverse(index));
        let (used_columns, _, Reverse(index)) = sample.iter().enumerate().map(rank).max()?;
        let header_index = if used_columns > 0 { index } else { guess_header(&sample) };
        Some(Self { dialect, sample, header_index, used_columns })
    }

    pub(super) fn header(&self) -> &Row<'a> {
        &self.sample[self.header_index]
    }

    pub(super) fn rows_above_header(&self) -> &[Row<'a>] {
        &self.sample[..self.header_index]
    }

    fn first_rows(&self) -> impl Iterator<Item = &Row<'a>> {
        self.sample[self.header_index + 1..].iter().filter(|row| !is_like_comment(row))
    }

    fn score(&self) -> (usize, bool, bool, bool, usize) {
        let columns = self.header().width();
        let fits = self.first_rows().all(|row| row.fits(columns));
        // A split that appears only below the first row is no evidence for a separator.
        let splits_first_row = columns > 1 && self.rows_above_header().iter().all(is_like_comment);
        (self.used_columns, splits_first_row, fits && columns > 1, fits, columns)
    }

    /// Whether each of the first rows has one cell more than the header, as when R writes row names.
    pub(super) fn lacks_one_name(&self) -> bool {
        let columns = self.header().cells.len() + 1;
        self.first_rows().all(|row| row.cells.len() == columns)
            && self.first_rows().any(|row| row.width() == columns)
    }

    /// Whether the table is as R's `write.table` writes it by default: with quoted names for the columns, and
    /// a quoted name at the start of each row.
    pub(super) fn has_row_names(&self) -> bool {
        self.lacks_one_name()
            && self.header().is_all_quoted()
            && self.first_rows().all(|row| row.text.starts_with(b"\""))
    }

    /// Warns if the header, or a row above it, may have been meant as a task.
    pub(super) fn check_header(&self, warnings: &mut Warnings) {
        let header = self.header();
        let is_as_full = |row: &Row| row.filled() >= header.filled();
        let mut above = self.rows_above_header().iter().filter(|row| !row.starts_with("##"));
        let is_doubtful = if self.used_columns > 0 {
            above.any(|row| is_as_full(row) && !is_like_comment(row))
        } else {
            above.any(|row| !is_like_comment(row) || (is_as_full(row) && row.filled() > 1))
                || header.starts_with("# ")
                || self.first_rows().next().is_some_and(|next| is_like_data(header, next))
        };
        if is_doubtful {
            warnings.add(Kind::Header, header.line, || {
                let remedy = match header.starts_with("#") && !header.is_comment {
                    true => "if it is a comment, give `--comment '#'`",
                    false => {
                        "if that is wrong, start the table with the names that the job's placeholders use"
                    }
                };
                let (line, text) = (header.line, excerpt(header.text));
                format!(
                    "line {line}, {text}, is taken for the header, and only the rows under it run; {remedy}"
                )
            });
        }
    }
}

fn is_like_comment(row: &Row) -> bool {
    row.is_comment || row.starts_with("#")
}

/// Whether the row is almost certainly a comment. Such a row is the header only if no other suits as well.
fn is_remark(row: &Row) -> bool {
    row.is_comment || row.starts_with("##") || row.starts_with("# ")
}

/// Finds the header of a table whose columns the job does not name. It is the first row that is more than a
/// title, or a comment above that row if the row is evidently data.
fn guess_header(sample: &[Row]) -> usize {
    let is_known = |row: &Row| HEADERS_LIKE_COMMENTS.iter().any(|name| row.cells[0].0 == name.as_bytes());
    let is_candidate = |row: &Row| is_known(row) || !(row.is_comment || row.starts_with("##"));
    let first_wide = sample.iter().position(|row| is_candidate(row) && row.filled() > 1);
    let index = first_wide.or_else(|| sample.iter().position(is_candidate)).unwrap_or(0);
    if let [first, second, ..] = &sample[index..]
        && is_like_data(first, second)
    {
        let is_header = |row: &Row| row.is_comment && row.filled() > 1 && row.filled() == first.width();
        return sample[..index].iter().rposition(is_header).unwrap_or(index);
    }
    index
}

/// Whether a row resembles the next one too much to be a header, as `s1,a.fq` resembles `s2,b.fq`.
fn is_like_data(row: &Row, next: &Row) -> bool {
    let without_digits =
        |cell: &Text| cell.iter().copied().filter(|byte| !byte.is_ascii_digit()).collect::<Vec<_>>();
    let extension = |cell: &Text| cell.rsplit_once_str(".").map(|(_, extension)| extension.to_vec());
    let has_digit = |cell: &Text| cell.iter().any(u8::is_ascii_digit);
    row.cells.iter().zip(&next.cells).filter(|(cell, _)| !cell.is_empty()).any(|(cell, below)| {
        cell == below
            || (cell.contains(&b'/') && below.contains(&b'/'))
            || (is_number(cell) && is_number(below))
            || (has_digit(cell) && without_digits(cell) == without_digits(below))
            || (extension(cell).is_some() && extension(cell) == extension(below))
    })
}
