//! `troc config show`: every setting, with where it comes from.

use anyhow::Result;
use serde::Serialize;
use toml_edit::{DocumentMut, Item};
use troc_client::internal::api::{SettingSource, SettingSources};
use troc_client::internal::{Error as ClientError, printable};

use crate::cli::Context;
use crate::cli::print::out;
use crate::config::{Config, Source};

#[derive(Serialize)]
struct Shown {
    #[serde(flatten)]
    config: Config,
    /// A running node of an older version does not say.
    #[serde(skip_serializing_if = "Option::is_none")]
    origins: Option<SettingSources>,
}

pub(super) fn run(context: &Context) -> Result<()> {
    let shown = match context.try_connect()? {
        Some(client) => {
            let origins = match client.setting_sources() {
                Err(ClientError::NotFound(_)) => None,
                sources => Some(sources?),
            };
            Shown { config: client.settings()?, origins }
        }
        None => {
            let mut source = Source::of_last_start(&context.home)?;
            Shown { config: source.load_for(&context.home)?, origins: Some(source.sources()?) }
        }
    };
    context.report(&shown, || {
        let mut document: DocumentMut = toml::to_string(&shown.config)?.parse()?;
        if let Some(origins) = &shown.origins {
            document.iter_mut().for_each(|(section, item)| add_comments(&section, item, origins));
            for (key, reason) in &origins.ignored {
                out!(
                    "# {}",
                    printable(format!("The site's {key} = {} is not used: {reason}", origins.site[key]))
                )?;
            }
        }
        Ok(out!("{}", document.to_string().trim_end())?)
    })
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
