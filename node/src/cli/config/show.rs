//! `troc config show`: every setting, with where it comes from.

use anyhow::Result;
use toml_edit::{DocumentMut, Item};
use troc_client::internal::api::{SettingSource, SettingSources};
use troc_client::internal::{Error as ClientError, printable};

use crate::cli::Context;
use crate::cli::print::out;
use crate::config::{Config, Source};
use crate::failure::refuse;

pub(super) fn run(context: &Context) -> Result<()> {
    let (config, origins) = load(context)?;
    context.report(&config, || {
        let mut document: DocumentMut = toml::to_string(&config)?.parse()?;
        if let Some(origins) = &origins {
            document.iter_mut().for_each(|(section, item)| add_comments(&section, item, origins));
            note_ignored(origins)?;
        }
        Ok(out!("{}", document.to_string().trim_end())?)
    })
}

/// Prints each key that the site, the file or an option sets, with its value and its source.
pub(super) fn run_for_sources(context: &Context) -> Result<()> {
    let (config, Some(origins)) = load(context)? else {
        refuse!(
            "the running node is of an older version, which does not say; `troc node restart` starts this one"
        )
    };
    context.report(&origins, || {
        if origins.sources.is_empty() {
            out!("Every setting has its default.")?;
        }
        let values = toml::Value::try_from(&config)?;
        for key in origins.sources.keys() {
            let value = value_at(&values, key).map(|value| format!(" = {value}")).unwrap_or_default();
            out!("{}  # {}", printable(format!("{key}{value}")), origin_of(key, &origins))?;
        }
        note_ignored(&origins)
    })
}

/// Finds a key in nested tables. A part of a key may have dots.
fn value_at<'a>(table: &'a toml::Value, key: &str) -> Option<&'a toml::Value> {
    let in_inner_table = |(dot, _)| value_at(table.get(&key[..dot])?, &key[dot + 1..]);
    table.get(key).or_else(|| key.match_indices('.').find_map(in_inner_table))
}

/// The settings, and their sources unless the running node is of a version that does not say.
fn load(context: &Context) -> Result<(Config, Option<SettingSources>)> {
    let Some(client) = context.try_connect()? else {
        let mut source = Source::of_last_start(&context.home)?;
        return Ok((source.load_for(&context.home)?, Some(source.sources()?)));
    };
    let origins = match client.setting_sources() {
        Err(ClientError::NotFound(_)) => None,
        sources => Some(sources?),
    };
    Ok((client.settings()?, origins))
}

fn note_ignored(origins: &SettingSources) -> Result<()> {
    for (key, reason) in &origins.ignored {
        out!("# {}", printable(format!("The site's {key} = {} is not used: {reason}", origins.site[key])))?;
    }
    Ok(())
}

/// Writes after each value where it comes from.
fn add_comments(key: &str, item: &mut Item, origins: &SettingSources) {
    match item {
        Item::Value(value) => value.decor_mut().set_suffix(format!("  # {}", origin_of(key, origins))),
        Item::Table(table) => {
            table.iter_mut().for_each(|(name, item)| add_comments(&format!("{key}.{name}"), item, origins))
        }
        Item::ArrayOfTables(tables) => {
            let items = tables.iter_mut().flat_map(|table| table.iter_mut());
            items.for_each(|(_, item)| add_comments(key, item, origins));
        }
        Item::None => {}
    }
}

fn origin_of(key: &str, origins: &SettingSources) -> String {
    let key = key.to_lowercase();
    let source = origins.sources.get(&key).copied().unwrap_or(SettingSource::Default);
    match origins.site.get(&key) {
        Some(value) if matches!(source, SettingSource::File | SettingSource::Option) => {
            format!("{source}, in place of the site's {}", printable(value))
        }
        _ => source.to_string(),
    }
}
