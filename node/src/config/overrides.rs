//! A setting that is given as `KEY=VALUE`, and not in the file.

use serde::{Deserialize, Serialize};
use toml_edit::Item;

/// One setting from the command line.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
pub(crate) struct Override {
    pub(crate) key: String,
    pub(crate) value: String,
}

impl Override {
    /// Parses the value as TOML. A value that is not TOML is taken as text without its quotes.
    pub(super) fn to_item(&self) -> Item {
        Item::Value(self.value.parse().unwrap_or_else(|_| self.value.as_str().into()))
    }
}

impl std::str::FromStr for Override {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE, like transfer.prefer=ftp")?;
        Ok(Self { key: plain_key(key), value: value.trim().into() })
    }
}

/// A typed key in lower case. In a key of `[quotas]`, it also drops the quotes that TOML needs around a login with
/// dots.
pub(crate) fn plain_key(typed: &str) -> String {
    let key = typed.trim().to_lowercase();
    if key.starts_with("quotas.") { key.replace(['"', '\''], "") } else { key }
}
