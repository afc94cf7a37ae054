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

/// Prints the source of each key that the site, the file or an option sets.
pub(super) fn run_for_sources(context: &Context) -> Result<()> {
    let (_, Some(origins)) = load(context)? else {
        refuse!(
            "the running node is of an older version, which does not say; `troc node restart` starts this one"
        )
    };
    context.report(&origins, || {
        if origins.sources.is_empty() {
            out!("Every setting has its default.")?;
        }
        for key in origins.sources.keys() {
            out!("{}  # {}", printable(key), origin_of(key, &origins))?;
        }
        note_ignored(&origins)
    })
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
