//! The settings of GPUs, and of the other resources that an administrator counts.

use std::collections::BTreeMap;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use toml_edit::Item;
use troc_model::internal::{MAX_RESOURCE_KINDS, MAX_RESOURCE_UNITS, Resources, check_resource_name};

use super::Config;
use super::location::{ByteRange, Origin, key_range};
use super::values::read_scalar;
use crate::failure::{refuse, refused};

const OF_NODE: &str = "resources";
const FOR_GUESTS: &str = "guest_resources";
pub(super) const SECTIONS: [&str; 2] = [OF_NODE, FOR_GUESTS];

/// The `[gpus]` settings.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct GpuSettings {
    /// The cards that tasks may use.
    pub(crate) cards: Vec<CardChoice>,
    /// Those of them that guests may use too.
    pub(crate) for_guests: Vec<CardChoice>,
}

impl Default for GpuSettings {
    fn default() -> Self {
        Self { cards: vec![CardChoice::All], for_guests: Vec::new() }
    }
}

/// Names one card, or all.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(try_from = "toml::Value", into = "String")]
pub(crate) enum CardChoice {
    All,
    /// The card's number, as `nvidia-smi` shows it.
    Index(u32),
    /// The card's UUID, or the start of it.
    Uuid(String),
}

impl CardChoice {
    pub(crate) fn parse(text: &str) -> Option<Self> {
        let text = text.trim();
        if text.eq_ignore_ascii_case("all") {
            return Some(Self::All);
        }
        let is_uuid = text.len() > "GPU-".len() && text.to_uppercase().starts_with("GPU-");
        text.parse().ok().map(Self::Index).or(is_uuid.then(|| Self::Uuid(text.into())))
    }

    pub(crate) fn names(&self, index: u32, uuid: &str) -> bool {
        match self {
            Self::All => true,
            Self::Index(chosen) => *chosen == index,
            Self::Uuid(start) => uuid.to_lowercase().starts_with(&start.to_lowercase()),
        }
    }
}

impl TryFrom<toml::Value> for CardChoice {
    type Error = &'static str;

    fn try_from(value: toml::Value) -> Result<Self, Self::Error> {
        let text = value.as_str().map_or_else(|| value.to_string(), String::from);
        Self::parse(&text).ok_or("a card is `all`, or a number or a UUID that `nvidia-smi -L` shows")
    }
}

impl From<CardChoice> for String {
    fn from(choice: CardChoice) -> Self {
        match choice {
            CardChoice::All => "all".into(),
            CardChoice::Index(index) => index.to_string(),
            CardChoice::Uuid(uuid) => uuid,
        }
    }
}

/// What has been read of the [`SECTIONS`] so far.
#[derive(Default)]
pub(super) struct ResourceSettings {
    of_node: Resources,
    /// Each count comes with the file and line at which it is set.
    for_guests: BTreeMap<String, (u32, String)>,
}

impl ResourceSettings {
    /// Applies one setting, or every setting in a table. `range` is where the key is written.
    pub(super) fn apply(&mut self, key: &str, item: &Item, range: ByteRange, origin: Origin) -> Result<()> {
        let key = key.to_lowercase();
        let location = origin.location(range.or(item.span()));
        let bad_value = |problem: String| refused(format!("{location}bad value for `{key}`: {problem}"));
        let Some((section, name)) = key.split_once('.') else {
            let table =
                item.as_table_like().ok_or_else(|| bad_value(format!("write it like {key}.matlab = 2")))?;
            return table.iter().try_for_each(|(name, item)| {
                self.apply(&format!("{key}.{name}"), item, key_range(table, name), origin)
            });
        };
        check_resource_name(name).map_err(bad_value)?;
        let count = read_scalar(item)
            .ok()
            .and_then(|text| text.parse().ok())
            .filter(|count| *count <= MAX_RESOURCE_UNITS);
        let count = count
            .ok_or_else(|| bad_value(format!("it must be a whole number from 0 to {MAX_RESOURCE_UNITS}")))?;
        if section == FOR_GUESTS {
            self.for_guests.insert(name.into(), (count, location.clone()));
        } else {
            self.of_node.insert(name.into(), count);
        }
        if self.of_node.len() > MAX_RESOURCE_KINDS {
            return Err(bad_value(format!("a node has at most {MAX_RESOURCE_KINDS} kinds of resource")));
        }
        Ok(())
    }

    pub(super) fn finish(self, config: &mut Config) -> Result<()> {
        for (name, (count, location)) in self.for_guests {
            let total = self.of_node.get(&name).copied().unwrap_or(0);
            if count > total {
                refuse!(
                    "{location}bad value for `{FOR_GUESTS}.{name}`: it is above {OF_NODE}.{name}, which is {total}"
                );
            }
            config.guest_resources.insert(name, count);
        }
        config.resources = self.of_node;
        Ok(())
    }
}
