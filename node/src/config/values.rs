//! Reads values as people type them. Wrong letter case is forgiven, and so are missing or needless quotes.

use serde::de::DeserializeOwned;
use toml::{Table, Value};
use toml_edit::Item;

use super::location::ByteRange;

/// Lists what a value may have been meant as. Interpretations of the same type as the default come first.
pub(super) fn interpretations(value: &Value, default: &Value) -> Vec<Value> {
    let Some(text) = value.as_str() else { return vec![value.clone()] };
    let mut interpretations = Vec::new();
    for text in [text.to_string(), text.to_lowercase()] {
        if let Ok(unquoted) = text.parse::<Value>() {
            interpretations.push(unquoted);
        }
        interpretations.push(Value::String(text));
    }
    if default.is_array() {
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        interpretations.push(items.collect::<Vec<_>>().into());
    }
    interpretations.sort_by_key(|interpretation| !interpretation.same_type(default));
    interpretations
}

/// Stores in `table` the first of the candidates with which the table is a valid `T`, and returns that
/// candidate. If none fits, the error is the problem with the first.
pub(super) fn store_first_valid<T: DeserializeOwned>(
    table: &mut Table,
    candidates: Vec<Value>,
    store: impl Fn(&mut Table, Value),
) -> Result<Value, String> {
    let mut first_problem = None;
    for candidate in candidates {
        store(table, candidate.clone());
        let Err(error) = table.clone().try_into::<T>() else { return Ok(candidate) };
        if first_problem.is_none() {
            first_problem = Some(error.message().to_string());
        }
    }
    Err(first_problem.unwrap_or_default())
}

/// Reads a string, a number or a boolean as text.
pub(super) fn read_scalar(item: &Item) -> Result<String, String> {
    match item.as_value() {
        Some(toml_edit::Value::String(text)) => Ok(text.value().trim().into()),
        Some(toml_edit::Value::Integer(number)) => Ok(number.value().to_string()),
        Some(toml_edit::Value::Float(number)) => Ok(number.value().to_string()),
        Some(toml_edit::Value::Boolean(flag)) => Ok(flag.value().to_string()),
        _ => Err("expected text, a number, true or false".into()),
    }
}

pub(super) fn read_bool(item: &Item) -> Result<bool, String> {
    read_scalar(item)?.to_lowercase().parse().map_err(|_| "expected true or false".into())
}

/// One string of a list, and where it is written.
pub(super) struct ListedString {
    pub(super) text: String,
    pub(super) range: ByteRange,
}

/// Reads a list of strings. A single string is read as a list of one.
pub(super) fn read_strings(item: &Item) -> Result<Vec<ListedString>, String> {
    const PROBLEM: &str = "expected a list of texts in quotes";
    let values = match item.as_value().ok_or(PROBLEM)? {
        toml_edit::Value::Array(array) => array.iter().collect(),
        single => vec![single],
    };
    let mut strings = Vec::new();
    for value in values {
        strings.push(ListedString { text: value.as_str().ok_or(PROBLEM)?.into(), range: value.span() });
    }
    Ok(strings)
}

/// Lists a table's keys for an error message.
pub(super) fn list_keys(table: &Table) -> String {
    table.keys().cloned().collect::<Vec<_>>().join(", ")
}
