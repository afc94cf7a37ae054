//! Lists and tables of values, read as editors and spreadsheets save them. This is the public layer over
//! `internal::sheets`, which also takes options and gives warnings.

use std::borrow::Cow;

use crate::internal::sheets::{self, SheetError, SheetOptions};
use crate::{Table, Text};

/// The largest list or table.
pub const MAX_SWEEP_FILE_BYTES: u64 = 256 << 20;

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
    /// A stray quote would take other rows into its cell.
    #[error("a quote on line {0} is never closed, or takes other rows into its cell")]
    OpenQuote(u64),
    /// It is a workbook or some other binary file.
    #[error("it is not text; save it as CSV")]
    NotText,
}

/// A byte-order mark says which encoding the file is in. Without one its bytes are kept as they
/// are, since they may be file names.
pub fn without_mark(bytes: &[u8]) -> Cow<'_, [u8]> {
    sheets::decode(bytes)
}

/// One value per line that is not blank, whatever ends the lines.
pub fn parse_list(bytes: &[u8]) -> Vec<Text> {
    sheets::list_values(&without_mark(bytes)).map(|(_, value)| value.into()).collect()
}

/// Reads a table with a header. `mentioned` says whether the job has a placeholder of some name,
/// which tells the header from a title and the separator from a decimal comma.
pub fn parse_table(bytes: &[u8], mentioned: impl Fn(&[u8]) -> bool) -> Result<Table, SweepFileError> {
    match sheets::read_table(bytes, &SheetOptions::default(), &mentioned) {
        Ok((table, _warnings)) => Ok(table),
        Err(SheetError::NoRows) => Err(SweepFileError::NoRows),
        Err(SheetError::Workbook | SheetError::Compressed | SheetError::NulByte { .. }) => {
            Err(SweepFileError::NotText)
        }
        Err(SheetError::Ragged { line, cells, header_line, columns, separator, .. }) => {
            Err(SweepFileError::Ragged { line, cells, header_line, columns, separator })
        }
        Err(SheetError::DuplicateColumn { name, .. }) => Err(SweepFileError::DuplicateColumn(name)),
        Err(
            SheetError::OpenQuote { line }
            | SheetError::StrayQuote { line, .. }
            | SheetError::MergedRows { line, .. },
        ) => Err(SweepFileError::OpenQuote(line)),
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
