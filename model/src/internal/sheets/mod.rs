//! Lists and tables of values, read as editors, spreadsheets, scripts and sequencers write them.
//!
//! No row is lost, merged or invented in silence. A file that can be read in two ways gives a [`Warning`] or
//! a [`SheetError`], and both name the line.

mod error;
mod layout;
mod lines;
mod list;
mod merged_rows;
mod odd_rows;
mod rows;
mod sections;
mod table;
mod warnings;

pub use error::{RaggedCause, SheetError};
pub(crate) use lines::decode;
pub(crate) use list::list_values;
pub use list::{gaps_in_list, read_list, read_long_list};
pub use table::read_table;
pub use warnings::Warning;

/// What the user has said about how to read lists and tables.
#[derive(Clone, Debug, Default)]
pub struct SheetOptions {
    /// Rows that start with this mark are skipped. An empty mark skips no row. With `None`, a row that starts
    /// with `#` is kept, with a warning.
    pub comment: Option<String>,
    /// What quotes mean. With `None`, they are those of CSV, but may not merge lines that look like rows.
    pub quotes: Option<Quotes>,
}

impl SheetOptions {
    fn comment_mark(&self) -> Option<&[u8]> {
        self.comment.as_deref().map(str::as_bytes).filter(|mark| !mark.is_empty())
    }
}

/// What a quote at the start of a table's cell means.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Quotes {
    /// The cell goes on to the closing quote, on whichever line that is.
    Csv,
    /// The quote is part of the value, unless another ends the cell on the same line.
    Line,
}
