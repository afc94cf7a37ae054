//! Why a list or a table is refused.

use std::fmt;

use crate::Text;

/// Why a file is not a list or a table.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
#[allow(missing_docs)]
pub enum SheetError {
    #[error("it needs a header with the columns' names, and at least one row under it")]
    NoRows,
    #[error("it is not text, but a workbook or an archive; save it as CSV")]
    Workbook,
    #[error("it is not text, but compressed; unpack it, or pipe it in and give `-` as its name")]
    Compressed,
    #[error(
        "it is not text: line {line} has a NUL byte; save it as CSV or plain text in UTF-8, \
         and give `find` -print, not -print0"
    )]
    NulByte { line: u64 },
    #[error("line {line} has {cells} cells, but the header on line {header_line} has {columns}; {cause}")]
    Ragged { line: u64, cells: usize, header_line: u64, columns: usize, separator: char, cause: RaggedCause },
    #[error("two columns are named `{name}` on line {line}; rename one")]
    DuplicateColumn { line: u64, name: Text },
    #[error("a quote on line {line} is never closed; if it is part of a value, give `--quotes line`")]
    OpenQuote { line: u64 },
    #[error(
        "a quote on line {line} is closed only in the middle of a cell on line {last_line}; \
         if it is part of a value, give `--quotes line`"
    )]
    StrayQuote { line: u64, last_line: u64 },
    #[error(
        "a quote on line {line} is closed only on line {last_line}, which makes one row of lines that each \
         look like a row; give `--quotes line` if the quotes are part of the values, or `--quotes csv` if \
         they enclose one cell"
    )]
    MergedRows { line: u64, last_line: u64 },
}

/// The likely reason why a row does not fit the header. It is displayed as the remedy.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum RaggedCause {
    /// The row starts with `#`.
    Comment,
    /// Every row has one cell more than the header.
    RowNames,
    /// The row has too many cells, which this character separates.
    Long(char),
    /// The row has too few cells, and a quote that does not enclose a whole cell.
    Quote,
    /// The row has too few cells.
    Short,
}

impl fmt::Display for RaggedCause {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Comment => f.write_str("if it is a comment, give `--comment '#'`"),
            Self::RowNames => f.write_str(
                "every row has one more, so add the missing name to the header. \
                 If R wrote the table, it is that of the first column, which has the row names",
            ),
            Self::Long(separator) => write!(f, "quote cells that hold {separator:?}, and name every column"),
            Self::Quote => f.write_str("if its quotes are part of the values, give `--quotes line`"),
            Self::Short => f.write_str("add the missing cells, and remove notes between or under the rows"),
        }
    }
}
