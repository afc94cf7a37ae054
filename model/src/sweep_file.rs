//! Lists and tables of values, read as editors and spreadsheets save them.

use std::borrow::Cow;

use bstr::ByteSlice;

use crate::{Table, Text};

/// The largest list or table.
pub const MAX_SWEEP_FILE_BYTES: u64 = 256 << 20;
const SEPARATORS: [u8; 4] = [b',', b';', b'\t', b'|'];

/// Why a file is not a table.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum SweepFileError {
    /// There is nothing under the header.
    #[error("it needs a header with the columns' names, and at least one row under it")]
    NoRows,
    /// A row does not fit the header.
    #[error(
        "line {line} has {cells} cells, but the header on line {header_line} has {columns}; \
         quote cells that hold {separator:?}, and remove notes between or under the rows"
    )]
    Ragged {
        /// Where the row starts.
        line: u64,
        /// Its cells.
        cells: usize,
        /// Where the header is.
        header_line: u64,
        /// The header's cells.
        columns: usize,
        /// What separates cells.
        separator: char,
    },
    /// Two columns have one name.
    #[error("two columns are named `{0}`; rename one")]
    DuplicateColumn(Text),
    /// A quoted cell runs to the end of the file.
    #[error("a quote on line {0} is never closed")]
    OpenQuote(u64),
    /// It is a workbook or some other binary file.
    #[error("it is not text; save it as CSV")]
    NotText,
}

/// A byte-order mark says which encoding the file is in. Without one its bytes are kept as they
/// are, since they may be file names.
pub fn without_mark(bytes: &[u8]) -> Cow<'_, [u8]> {
    match encoding_rs::Encoding::for_bom(bytes) {
        Some((encoding, _)) => Cow::Owned(encoding.decode(bytes).0.into_owned().into_bytes()),
        None => Cow::Borrowed(bytes),
    }
}

/// One value per line that is not blank, whatever ends the lines.
pub fn parse_list(bytes: &[u8]) -> Vec<Text> {
    let text = without_mark(bytes);
    let lines = text.split(|byte| matches!(byte, b'\n' | b'\r'));
    lines.filter(|line| !line.trim().is_empty()).map(Text::from).collect()
}

struct Row {
    line: u64,
    cells: Vec<Text>,
}

impl Row {
    /// Spreadsheets pad every row to the widest, so empty cells at the end say nothing.
    fn width(&self) -> usize {
        self.cells.iter().rposition(|cell| !cell.is_empty()).map_or(0, |last| last + 1)
    }

    fn filled(&self) -> usize {
        self.cells.iter().filter(|cell| !cell.is_empty()).count()
    }
}

fn rows(text: &[u8], separator: u8) -> impl Iterator<Item = Row> + '_ {
    let mut builder = csv::ReaderBuilder::new();
    builder.delimiter(separator).has_headers(false).flexible(true);
    // Reading from memory, with rows of any length, cannot fail.
    let records = builder.from_reader(text).into_byte_records().map_while(Result::ok);
    let rows = records.map(move |record| {
        // A record's position is that of the line ends and blank lines before it.
        let (line, byte) = record.position().map_or((1, 0), |at| (at.line(), at.byte() as usize));
        let skipped = text[byte..].iter().take_while(|byte| matches!(byte, b'\n' | b'\r'));
        let line = line + skipped.filter(|&&byte| byte == b'\n').count() as u64;
        Row { line, cells: record.iter().map(|cell| cell.trim().into()).collect() }
    });
    rows.filter(|row| row.width() > 0)
}

/// Where the header is among the first rows: the first to name a column that the job mentions, or
/// else the first that is more than a one-cell title.
fn find_header(rows: &[Row], mentioned: &impl Fn(&[u8]) -> bool) -> (usize, usize) {
    let named = |row: &Row| row.cells.iter().filter(|cell| !cell.is_empty() && mentioned(cell)).count();
    let most = rows.iter().map(named).max().unwrap_or(0);
    let is_header = |row: &Row| if most > 0 { named(row) == most } else { row.filled() > 1 };
    (rows.iter().position(is_header).unwrap_or(0), most)
}

/// Reads a table with a header. `mentioned` says whether the job has a placeholder of some name,
/// which tells the header from a title and the separator from a decimal comma.
pub fn parse_table(bytes: &[u8], mentioned: impl Fn(&[u8]) -> bool) -> Result<Table, SweepFileError> {
    const SAMPLE_ROWS: usize = 50;
    let text = without_mark(bytes);
    if text.contains(&0) {
        return Err(SweepFileError::NotText);
    }
    // Excel reads and writes a first line that names the separator.
    let declared = text.strip_prefix(b"sep=").and_then(|rest| rest.first().copied());
    let skip = usize::from(declared.is_some());
    let judge = |separator: u8| {
        let sample: Vec<Row> = rows(&text, separator).skip(skip).take(SAMPLE_ROWS).collect();
        let (at, named) = find_header(&sample, &mentioned);
        let columns = sample.get(at).map_or(0, Row::width);
        let fits = sample.iter().skip(at).all(|row| row.width() <= columns && row.cells.len() >= columns);
        // A split that appears only below the first row is no evidence for a separator.
        ((named, columns > 1 && at == 0, fits && columns > 1, fits, columns), at, separator)
    };
    let candidates = SEPARATORS.into_iter().rev().filter(|_| declared.is_none()).chain(declared);
    let (_, at, separator) =
        candidates.map(judge).max_by_key(|(score, ..)| *score).ok_or(SweepFileError::NoRows)?;

    let mut rows = rows(&text, separator).skip(skip + at);
    let header = rows.next().ok_or(SweepFileError::NoRows)?;
    let columns = header.cells[..header.width()].to_vec();
    let mut names = std::collections::HashSet::new();
    if let Some(name) = columns.iter().find(|name| !name.is_empty() && !names.insert(*name)) {
        return Err(SweepFileError::DuplicateColumn(name.clone()));
    }
    let mut table = Table { columns, rows: Vec::new() };
    let mut last_line = header.line;
    for mut row in rows {
        last_line = row.line;
        let columns = table.columns.len();
        if row.width() > columns || row.cells.len() < columns {
            let (line, cells, header_line) = (row.line, row.cells.len(), header.line);
            return Err(SweepFileError::Ragged {
                line,
                cells,
                header_line,
                columns,
                separator: separator.into(),
            });
        }
        row.cells.truncate(columns);
        // Files that were joined together repeat their header.
        if row.cells != table.columns {
            table.rows.push(row.cells);
        }
    }
    let last_cell = table.rows.last().and_then(|row| row.last());
    if text.find_iter("\"").count() % 2 == 1 && last_cell.is_some_and(|cell| cell.contains(&b'\n')) {
        return Err(SweepFileError::OpenQuote(last_line));
    }
    if table.rows.is_empty() {
        return Err(SweepFileError::NoRows);
    }
    drop_blank_columns(&mut table);
    Ok(table)
}

/// A sheet whose table does not start in its first column is saved with empty ones before it.
fn drop_blank_columns(table: &mut Table) {
    for column in (0..table.columns.len()).rev() {
        if table.columns[column].is_empty() && table.rows.iter().all(|row| row[column].is_empty()) {
            table.columns.remove(column);
            table.rows.iter_mut().for_each(|row| drop(row.remove(column)));
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn table(text: &str) -> Result<Table, SweepFileError> {
        parse_table(text.as_bytes(), |name| name.eq_ignore_ascii_case(b"seed") || name == b"rate")
    }

    fn texts(values: &[&str]) -> Vec<Text> {
        values.iter().map(|&value| value.into()).collect()
    }

    #[test]
    fn a_list_is_the_same_however_it_was_saved() {
        let utf16: Vec<u8> = "\u{feff}a\r\nb\r\nc\r\n".encode_utf16().flat_map(u16::to_le_bytes).collect();
        for bytes in [b"a\nb\nc\n", "\u{feff}a\r\nb\r\n\r\nc".as_bytes(), b"a\rb\r \rc", &utf16] {
            assert_eq!(parse_list(bytes), texts(&["a", "b", "c"]), "{bytes:?}");
        }
    }

    #[test]
    fn a_table_is_the_same_however_it_was_saved() {
        let clean = table("seed,rate\n1,0.5\n2,a b\n").unwrap();
        assert_eq!(clean.rows, [texts(&["1", "0.5"]), texts(&["2", "a b"])]);
        for text in [
            "\u{feff}seed;rate\r\n1;0.5\r\n2;\"a b\"\r\n",
            "seed\trate\n\n1\t0.5\n\t\n2\ta b",
            "Runs, March;\n;\nseed;rate\n1;0.5\n;\n2;a b\n",
            "sep=;\nseed;rate\n1;0.5\n2;a b\n",
            ",seed, rate,,\n,1, 0.5,,\n,2, a b,,\n",
            "seed,rate\n1,0.5\nseed,rate\n2,a b\n",
        ] {
            assert_eq!(table(text).as_ref(), Ok(&clean), "{text:?}");
        }
    }

    #[test]
    fn a_decimal_comma_is_not_a_separator() {
        assert_eq!(table("seed;rate\n1;0,5\n").unwrap().rows, [texts(&["1", "0,5"])]);
        assert_eq!(table("rate\n0,5\n1,5\n").unwrap().rows, [texts(&["0,5"]), texts(&["1,5"])]);
    }

    #[test]
    fn a_broken_table_is_refused_with_its_line() {
        for (text, message) in [
            ("seed,rate\r\n1,2\r\n\r\n3,4,5\r\n", "line 4 has 3 cells"),
            ("seed,rate\n1,2\nTotal\n", "line 3 has 1 cells"),
            ("seed,rate\n1,\"2\n3,4\n", "quote on line 2"),
            ("seed,seed\n1,2\n", "two columns"),
            ("seed,rate\n", "at least one row"),
            ("PK\u{3}\u{4}\0", "save it as CSV"),
        ] {
            let error = table(text).unwrap_err().to_string();
            assert!(error.contains(message), "{text:?}: {error}");
        }
    }
}
