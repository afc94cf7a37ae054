//! Writes or removes one setting in a parsed file, and keeps the file's comments and the letter case of its keys.

use std::path::Path;

use anyhow::Result;
use toml_edit::{DocumentMut, Item, TableLike};

use super::Override;
use super::builder::{ConfigBuilder, is_free_form};
use crate::failure::refuse;

/// Writes a setting into a document. `path` is the document's file, for errors.
pub(super) fn write_setting(document: &mut DocumentMut, change: &Override, path: &Path) -> Result<()> {
    if is_free_form(&change.key) {
        write_free_form(document, change)
    } else {
        write_fixed(document, change, path)
    }
}

/// Removes a key from a table or from the tables in it, and says whether it was there. A part of a key may have dots.
pub(super) fn remove_setting(table: &mut dyn TableLike, key: &str) -> bool {
    if table.remove(&key_as_written(table, key)).is_some() {
        return true;
    }
    key.match_indices('.').any(|(dot, _)| {
        let inner = table.get_mut(&key_as_written(table, &key[..dot])).and_then(Item::as_table_like_mut);
        inner.is_some_and(|inner| remove_setting(inner, &key[dot + 1..]))
    })
}

/// Writes a setting of the form `SECTION.NAME`, with its value in the type that the key takes.
fn write_fixed(document: &mut DocumentMut, change: &Override, path: &Path) -> Result<()> {
    let (section, name) = change.key.split_once('.').unwrap_or(("", &change.key));
    let section = key_as_written(document.as_table(), section);
    let Some(table) = document.entry(&section).or_insert(toml_edit::table()).as_table_like_mut() else {
        refuse!("{}: `{section}` must be a section, written [{section}]", path.display());
    };
    let name = key_as_written(table, name);
    let understood = ConfigBuilder::new()?.apply_fixed_override(change)?;
    let mut value: toml_edit::Value = understood.to_string().parse()?;
    let item = table.entry(&name).or_insert(Item::None);
    if let Some(old) = item.as_value() {
        // This keeps the spaces around the old value, and the comment after it.
        *value.decor_mut() = old.decor().clone();
    }
    *item = Item::Value(value);
    Ok(())
}

/// Writes a setting whose key may have any number of parts, and adds the tables that lead to it.
fn write_free_form(document: &mut DocumentMut, change: &Override) -> Result<()> {
    let mut item = document.as_item_mut();
    for name in change.key.split('.') {
        if item.is_none() {
            let mut table = toml_edit::Table::new();
            table.set_implicit(true);
            *item = Item::Table(table);
        }
        let Some(table) = item.as_table_like_mut() else {
            refuse!("`{}` is not a key that can be set", change.key)
        };
        let name = key_as_written(table, name);
        item = table.entry(&name).or_insert(Item::None);
    }
    *item = change.to_item();
    Ok(())
}

/// Returns a key in the letter case in which the table has it.
/// A key that the table lacks is returned as it is.
fn key_as_written(table: &dyn TableLike, key: &str) -> String {
    let mut written_keys = table.iter().map(|(written, _)| written);
    written_keys.find(|written| written.eq_ignore_ascii_case(key)).unwrap_or(key).into()
}
