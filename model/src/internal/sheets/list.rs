//! Lists, which have one value on each line.

use bstr::ByteSlice;

use super::lines::{Lines, check_visible, decode, read_text};
use super::odd_rows::{is_colour, is_number};
use super::warnings::{Kind, Warnings, excerpt};
use super::{SheetError, SheetOptions, Warning};
use crate::Text;
use crate::list::List;

/// Each line that is not blank, with its number.
pub(crate) fn list_values(text: &[u8]) -> impl Iterator<Item = (u64, &[u8])> {
    Lines::of(text).filter(|(_, value)| !value.trim().is_empty())
}

/// Reads a list. A value is its whole line, because spaces and quotes may be part of a file's name.
pub fn read_list(bytes: &[u8], options: &SheetOptions) -> Result<(Vec<Text>, Vec<Warning>), SheetError> {
    let (values, warnings) = read_long_list(bytes, options)?;
    Ok((values.iter().map(Text::from).collect(), warnings))
}

/// Does what [`read_list`] does, for a list that may have millions of values.
pub fn read_long_list(bytes: &[u8], options: &SheetOptions) -> Result<(List, Vec<Warning>), SheetError> {
    let mut warnings = Warnings::default();
    let text = read_text(bytes, &mut warnings)?;
    let warns_of_comments =
        options.comment.is_none() && !list_values(&text).all(|(_, value)| is_colour(value));
    let mut values = List::default();
    for (line, value) in list_values(&text) {
        if is_comment(value, options) {
            continue;
        }
        if warns_of_comments && value.trim_start().starts_with(b"#") {
            warnings.add_comment(line, value);
        } else {
            check_value(value, line, &mut warnings);
        }
        values.push(value);
    }
    Ok((values, warnings.0))
}

/// Finds where [`read_list`] skips blank lines or comments before a value. For each such gap, this gives the
/// value's index and its line.
pub fn gaps_in_list(bytes: &[u8], options: &SheetOptions) -> Vec<(usize, u64)> {
    let text = decode(bytes);
    let lines = list_values(&text).filter(|(_, value)| !is_comment(value, options)).map(|(line, _)| line);
    let mut last_line = 0;
    lines.enumerate().filter(|&(_, line)| line > std::mem::replace(&mut last_line, line) + 1).collect()
}

fn is_comment(value: &[u8], options: &SheetOptions) -> bool {
    options.comment_mark().is_some_and(|mark| value.trim_start().starts_with(mark))
}

fn check_value(value: &[u8], line: u64, warnings: &mut Warnings) {
    check_visible(value, line, warnings);
    if value.trim().len() < value.len() {
        warnings.add(Kind::Padding, line, || {
            format!("the spaces around {} are kept, on line {line}", Text::from(value).shell_word())
        });
    }
    if let [b'"', inside @ .., b'"'] = value
        && !inside.contains(&b'"')
    {
        warnings.add(Kind::KeptQuotes, line, || {
            format!("the quotes around {} are kept, on line {line}; `--table` reads CSV", excerpt(value))
        });
    }
    let is_size = |size: &[u8]| is_number(size.trim_end_with(|unit| "KMGT".contains(unit)));
    if line == 1 && value.strip_prefix(b"total ").is_some_and(is_size) {
        warnings.add_not_data(line, value, "the first line of `ls -l`");
    } else if value.ends_with(b":") {
        warnings.add_not_data(line, value, "a heading, as `ls` prints for each folder");
    } else if value.starts_with(b"```") {
        warnings.add_not_data(line, value, "Markdown");
    }
}
