//! The keys of a job file with their values, read as forgivingly as is safe. Errors name the line.

use std::fmt::Display;
use std::ops::Range;
use std::path::Path;

use anyhow::Result;
use toml_edit::{Item, TableLike, Value};
use troc_model::Text;

use crate::failure::{refuse, refused};
use crate::toml_file;

/// The keys whose `NAME=VALUE` words may also be written as a table.
const KEYS_WITH_PAIRS: [&str; 3] = ["env", "label", "resource"];

/// A job file's text.
#[derive(Clone, Copy)]
pub(super) struct SourceText<'a> {
    pub(super) path: &'a Path,
    pub(super) text: &'a str,
}

impl<'a> SourceText<'a> {
    /// Lists a table's entries, each of which must have one of the `known` keys. The error for an unknown key
    /// ends with a similar key, or else with `hint`.
    pub(super) fn entries(
        self,
        table: &'a dyn TableLike,
        known: &[&'a str],
        hint: &str,
    ) -> Result<Vec<Entry<'a>>> {
        let mut entries = Vec::<Entry>::new();
        for (typed_key, item) in table.iter() {
            let span = table.key(typed_key).and_then(toml_edit::Key::span).or(item.span());
            let location = || toml_file::place(self.path, self.text, span.clone());
            let normal_key = typed_key.to_lowercase().replace('_', "-");
            let Some(key) = find_key(&normal_key, known) else {
                let hint = match toml_file::nearest(&normal_key, known) {
                    Some(similar) => format!("did you mean `{}`?", similar.replace('-', "_")),
                    None => hint.into(),
                };
                refuse!("{}unknown key `{typed_key}`; {hint}", location());
            };
            if entries.iter().any(|entry| entry.key == key) {
                refuse!("{}`{typed_key}` is given twice", location());
            }
            entries.push(Entry { key, item, source: self, typed_key, span });
        }
        Ok(entries)
    }
}

/// Finds a known key, also if the user wrote its plural or its singular.
fn find_key<'a>(key: &str, known: &[&'a str]) -> Option<&'a str> {
    // `file` is not taken for `files`, because it may be meant as the option `--file`.
    if key == "file" {
        return None;
    }
    let plural = format!("{key}s");
    let singular = if key == "temporaries" { "temporary" } else { key.trim_end_matches('s') };
    [key, &plural, singular].into_iter().find_map(|form| known.iter().copied().find(|&known| known == form))
}

/// One key of a job file, with its value.
pub(super) struct Entry<'a> {
    /// The key in its known spelling.
    pub(super) key: &'a str,
    pub(super) item: &'a Item,
    pub(super) source: SourceText<'a>,
    typed_key: &'a str,
    span: Option<Range<usize>>,
}

impl<'a> Entry<'a> {
    /// The file and the line, as the start of an error message.
    pub(super) fn location(&self) -> String {
        toml_file::place(self.source.path, self.source.text, self.span.clone())
    }

    pub(super) fn bad_value(&self, problem: impl Display) -> anyhow::Error {
        refused(format!("{}bad value for `{}`: {problem:#}", self.location(), self.typed_key))
    }

    /// Reads one value, or a list of values, as words.
    pub(super) fn words(&self) -> Result<Vec<String>> {
        if KEYS_WITH_PAIRS.contains(&self.key)
            && let Some(pairs) = self.item.as_table_like()
        {
            return pairs.iter().map(|(name, item)| self.pair_as_word(name, item)).collect();
        }
        match self.item.as_value() {
            Some(Value::Array(values)) => values.iter().map(|value| self.value_as_word(value)).collect(),
            Some(value) => Ok(vec![self.value_as_word(value)?]),
            None => Err(self.bad_value(format!("expected `{} = ...`, not a section", self.typed_key))),
        }
    }

    pub(super) fn texts(&self) -> Result<Vec<Text>> {
        Ok(self.words()?.into_iter().map(Text::from).collect())
    }

    pub(super) fn one_word(&self) -> Result<String> {
        match <[String; 1]>::try_from(self.words()?) {
            Ok([word]) => Ok(word),
            Err(_) => Err(self.bad_value("expected one value")),
        }
    }

    pub(super) fn boolean(&self) -> Result<bool> {
        self.one_word()?.to_lowercase().parse().map_err(|_| self.bad_value("expected true or false"))
    }

    /// Reads `[[key]]` sections, a list of inline tables, or a single table.
    pub(super) fn tables(&self) -> Result<Vec<&'a dyn TableLike>> {
        let tables: Option<Vec<&dyn TableLike>> = match self.item {
            Item::ArrayOfTables(tables) => Some(tables.iter().map(|table| table as &dyn TableLike).collect()),
            Item::Value(Value::Array(values)) => {
                values.iter().map(|value| Some(value.as_inline_table()? as &dyn TableLike)).collect()
            }
            other => other.as_table_like().map(|table| vec![table]),
        };
        tables.ok_or_else(|| self.bad_value(format!("start each with a line [[{}]]", self.key)))
    }

    fn pair_as_word(&self, name: &str, item: &Item) -> Result<String> {
        let value = item.as_value().ok_or_else(|| self.bad_value("expected text"))?;
        Ok(format!("{name}={}", self.value_as_word(value)?))
    }

    fn value_as_word(&self, value: &Value) -> Result<String> {
        match value {
            Value::String(text) => Ok(text.value().clone()),
            Value::Integer(number) => Ok(number.value().to_string()),
            Value::Array(_) | Value::InlineTable(_) => {
                Err(self.bad_value("expected text or a number, or a list of those"))
            }
            // A decimal number or a date stays as it was typed, so `1.10` does not become `1.1`.
            other => Ok(self.source.text[other.span().unwrap_or_default()].into()),
        }
    }
}
