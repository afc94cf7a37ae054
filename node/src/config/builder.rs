//! Builds a [`Config`] by laying settings over the defaults, one at a time, so that an error can name the
//! setting and its line.

use std::collections::BTreeMap;
use std::path::Path;

use anyhow::Result;
use toml::{Table, Value};
use toml_edit::Item;
use troc_client::internal::api::SettingSource;
use troc_scheduler::internal::Quotas;

use super::location::{ByteRange, Origin, key_range};
use super::pool_tables::{self, PoolTables};
use super::resources::{self, ResourceSettings};
use super::rule_settings::{self, RuleSettings};
use super::values::{interpretations, list_keys, store_first_valid};
use super::{Config, Override, quotas};
use crate::failure::{refuse, refused};
use crate::toml_file;

pub(super) struct ConfigBuilder {
    /// The sections with fixed keys, as the settings so far have left them.
    sections: Table,
    /// The file and line at which each of the fixed keys was last set.
    locations: BTreeMap<String, String>,
    rule_settings: RuleSettings,
    resources: ResourceSettings,
    pools: PoolTables,
    quotas: Quotas,
    /// The source to record for the settings that are applied from now on.
    pub(super) source: SettingSource,
    /// The source of each key that has been set.
    sources: BTreeMap<String, SettingSource>,
}

/// True if a key is in a section whose keys the administrator chooses, such as `[sensors]`.
pub(super) fn is_free_form(key: &str) -> bool {
    is_in_section(key, pool_tables::SECTION)
        || is_in_section(key, quotas::SECTION)
        || rule_settings::SECTIONS.iter().chain(&resources::SECTIONS).any(|name| is_in_section(key, name))
}

fn is_in_section(key: &str, section: &str) -> bool {
    key.split('.').next().is_some_and(|first| first.eq_ignore_ascii_case(section))
}

impl ConfigBuilder {
    /// Starts from the defaults.
    pub(super) fn new() -> Result<Self> {
        Ok(Self {
            sections: Table::try_from(Config::default())?,
            locations: BTreeMap::new(),
            rule_settings: RuleSettings::default(),
            resources: ResourceSettings::default(),
            pools: PoolTables::default(),
            quotas: Quotas::default(),
            source: SettingSource::Option,
            sources: BTreeMap::new(),
        })
    }

    /// Applies every setting in the text of a file.
    pub(super) fn apply_file(&mut self, path: &Path, text: &str) -> Result<()> {
        // The text is parsed twice, because only a `Document` knows where each key is written.
        let document = toml_file::parse(path, text)?;
        let values: Table = text.parse().map_err(|error| toml_file::malformed(path, error))?;
        let origin = Origin::File { path, text };
        for (section, item) in document.iter() {
            let section_range = key_range(document.as_table(), section);
            if is_free_form(section) {
                self.apply_free_form(section, item, section_range, origin)?;
            } else if let Some(table) = item.as_table_like() {
                for (name, _) in table.iter() {
                    let location = origin.location(key_range(table, name));
                    self.apply_fixed(&format!("{section}.{name}"), &values[section][name], &location)?;
                }
            } else {
                // No key belongs outside a section, so this gives an error that suggests the right key.
                self.apply_fixed(section, &values[section], &origin.location(section_range))?;
            }
        }
        Ok(())
    }

    pub(super) fn apply_overrides(&mut self, overrides: &[Override]) -> Result<()> {
        for change in overrides {
            if is_free_form(&change.key) {
                self.apply_free_form(&change.key, &change.to_item(), None, Origin::CommandLine)?;
            } else {
                self.apply_fixed_override(change)?;
            }
        }
        Ok(())
    }

    /// Applies an override of a fixed key, and returns the value as it was understood.
    pub(super) fn apply_fixed_override(&mut self, change: &Override) -> Result<Value> {
        self.apply_fixed(&change.key, &change.value.as_str().into(), &Origin::CommandLine.location(None))
    }

    /// Checks the settings against each other, and returns them with their sources.
    pub(super) fn finish(self) -> Result<(Config, BTreeMap<String, SettingSource>)> {
        let mut config: Config = self.sections.try_into()?;
        self.rule_settings.finish(&mut config)?;
        self.resources.finish(&mut config)?;
        config.pools = self.pools.finish(check_overrides)?;
        config.quotas = self.quotas;
        if let Err((key, problem)) = config.check() {
            let location = self.locations.get(&key).map_or("", String::as_str);
            refuse!("{location}bad value for `{key}`: {problem}");
        }
        Ok((config, self.sources))
    }

    /// Notes the source of a key, or of every key in a table.
    fn note_source(&mut self, key: &str, item: &Item) {
        match item.as_table_like() {
            Some(table) => {
                table.iter().for_each(|(name, item)| self.note_source(&format!("{key}.{name}"), item))
            }
            None => _ = self.sources.insert(key.to_lowercase(), self.source),
        }
    }

    fn apply_free_form(&mut self, key: &str, item: &Item, range: ByteRange, origin: Origin) -> Result<()> {
        self.note_source(key, item);
        if is_in_section(key, quotas::SECTION) {
            quotas::apply(&mut self.quotas, key, item, range, origin)
        } else if is_in_section(key, pool_tables::SECTION) {
            self.pools.apply(key, item, range, origin)
        } else if resources::SECTIONS.iter().any(|section| is_in_section(key, section)) {
            self.resources.apply(key, item, range, origin)
        } else {
            self.rule_settings.apply(key, item, range, origin)
        }
    }

    /// Sets a fixed key, and returns the value as it was understood.
    fn apply_fixed(&mut self, key: &str, value: &Value, location: &str) -> Result<Value> {
        let key = key.to_lowercase();
        let (section, name) = key.split_once('.').unwrap_or(("", &key));
        let Some(current) = self.sections.get(section).and_then(|table| table.get(name)) else {
            refuse!("{location}unknown key `{key}`; {}", self.suggest_key(section, name));
        };
        let candidates = interpretations(value, current);
        let store = |sections: &mut Table, candidate| sections[section][name] = candidate;
        let stored = store_first_valid::<Config>(&mut self.sections, candidates, store)
            .map_err(|problem| refused(format!("{location}bad value for `{key}`: {problem}")))?;
        self.sources.insert(key.clone(), self.source);
        self.locations.insert(key, location.into());
        Ok(stored)
    }

    /// Says what the user may have meant by an unknown key.
    fn suggest_key(&self, section: &str, name: &str) -> String {
        let mut known_keys = Vec::new();
        for (section, value) in &self.sections {
            if let Some(table) = value.as_table() {
                known_keys.extend(table.keys().map(|name| format!("{section}.{name}")));
            }
        }
        let similar = toml_file::nearest(&format!("{section}.{name}"), &known_keys);
        let in_other_section = || known_keys.iter().find(|key| key.ends_with(&format!(".{name}")));
        if let Some(key) = similar.or_else(in_other_section) {
            format!("did you mean `{key}`?")
        } else if let Some(table) = self.sections.get(section).and_then(Value::as_table) {
            format!("[{section}] has {}", list_keys(table))
        } else {
            format!("the sections are {}", list_keys(&self.sections))
        }
    }
}

/// Checks that a node would start with these overrides and no file.
fn check_overrides(overrides: &[Override]) -> Result<()> {
    let mut builder = ConfigBuilder::new()?;
    builder.apply_overrides(overrides)?;
    builder.finish()?;
    Ok(())
}
