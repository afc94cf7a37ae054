//! The form's sweep. Its lists and tables are read as the command line reads them.

use serde::Deserialize;
use troc_model::internal::sheets::{Quotes, SheetError, SheetOptions, Warning, read_list, read_table};
use troc_model::{Group, Text};

use super::fields::{in_form_terms, non_blank, parse_field};
use crate::placeholders::UsedNames;

#[derive(Deserialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum Sweep {
    Values(String),
    Range(String),
    /// The bytes of a table, in whichever encoding it was saved.
    Table(Text),
    /// The paths of files. Each task gets one of them, as its value and as its input.
    Files(Vec<String>),
}

/// Reads the fields that mean the same as `--comment` and `--quotes`.
pub(super) fn parse_sheet_options(comment: &str, quotes: &str) -> Result<SheetOptions, String> {
    let quotes = match &*quotes.trim().to_lowercase() {
        "" => None,
        "csv" => Some(Quotes::Csv),
        "line" => Some(Quotes::Line),
        _ => return Err("Quotes: expected `csv` or `line`".into()),
    };
    Ok(SheetOptions { comment: non_blank(comment).map(String::from), quotes })
}

impl Sweep {
    /// `templates` are the job's words that may have placeholders for a table's columns.
    pub(super) fn to_group(
        &self,
        templates: &[&Text],
        options: &SheetOptions,
        warnings: &mut Vec<String>,
    ) -> Result<Group, String> {
        match self {
            Self::Range(range) => {
                let range = parse_field("Range", range)?.ok_or("Range: give one, like 1-1000")?;
                Ok(Group::Range(range))
            }
            Self::Values(lines) => {
                let values = labeled("Values", read_list(lines.as_bytes(), options), warnings)?;
                if values.is_empty() {
                    Err("Values: give at least one value".into())
                } else {
                    Ok(Group::Values(values))
                }
            }
            Self::Table(bytes) => {
                let used_names = UsedNames::of(templates);
                let is_used = |column: &[u8]| used_names.contains(column);
                Ok(Group::Table(labeled("Table", read_table(bytes, options, &is_used), warnings)?))
            }
            Self::Files(paths) if paths.is_empty() => Err("Per file: add a file for each task".into()),
            Self::Files(paths) => Ok(Group::Values(paths.iter().map(|path| path.as_str().into()).collect())),
        }
    }
}

/// Puts a field's label before the error or the warnings about its list or table.
fn labeled<T>(
    label: &str,
    read: Result<(T, Vec<Warning>), SheetError>,
    warnings: &mut Vec<String>,
) -> Result<T, String> {
    let (content, found) = read.map_err(|error| format!("{label}: {}", in_form_terms(error)))?;
    warnings.extend(found.into_iter().map(|warning| format!("{label}: {}", in_form_terms(warning))));
    Ok(content)
}
