//! The options of `troc node` that stand for settings, and the record of those of the last start.

use std::path::{Path, PathBuf};
use std::{fmt, fs, io};

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};

use super::Override;
use crate::home;

/// The keys of `[node]` that have an option of the same name.
const KEYS_WITH_OPTIONS: [&str; 5] = ["listen", "memory", "name", "profile", "slots"];

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(crate) struct StartOptions {
    /// The file of settings, if it is not the home's own.
    pub(super) config: Option<PathBuf>,
    /// The settings from the command line, which win over those in the file.
    pub(super) overrides: Vec<Override>,
}

impl StartOptions {
    /// Reads the record. A home without one was last started with no options.
    pub(super) fn read(record: &Path) -> Result<Self> {
        match fs::read(record) {
            Err(error) if matches!(error.kind(), io::ErrorKind::NotFound | io::ErrorKind::NotADirectory) => {
                Ok(Self::default())
            }
            read => Ok(serde_json::from_slice(&read?)?),
        }
    }

    /// Writes the record, unless it has these options already.
    pub(super) fn write(&self, record: &Path) -> Result<()> {
        if Self::read(record).is_ok_and(|recorded| recorded == *self) {
            return Ok(());
        }
        home::replace(record, &serde_json::to_vec_pretty(self)?)
            .with_context(|| format!("cannot write {}", record.display()))
    }

    pub(crate) fn is_empty(&self) -> bool {
        self.config.is_none() && self.overrides.is_empty()
    }

    /// The options among these that `later` does not give again, with any value.
    pub(crate) fn dropped_by(&self, later: &Self) -> Self {
        let mut dropped = self.clone();
        dropped.overrides.retain(|old| later.overrides.iter().all(|new| new.key != old.key));
        if later.config.is_some() {
            dropped.config = None;
        }
        dropped
    }

    /// Drops the overrides of a key, and of the keys inside it if it is a table.
    pub(super) fn drop_key(&mut self, key: &str) {
        let key = key.to_lowercase();
        let inner_prefix = format!("{key}.");
        self.overrides.retain(|other| other.key != key && !other.key.starts_with(&inner_prefix));
    }
}

/// Writes the options as a user would type them.
impl fmt::Display for StartOptions {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let quote = |text: &str| shlex::try_quote(text).map_or_else(|_| format!("{text:?}"), String::from);
        let mut options = Vec::new();
        if let Some(file) = &self.config {
            options.push(format!("--config {}", quote(&file.to_string_lossy())));
        }
        for Override { key, value } in &self.overrides {
            options.push(match key.strip_prefix("node.") {
                Some(name) if KEYS_WITH_OPTIONS.contains(&name) => format!("--{name} {}", quote(value)),
                _ => format!("--set {key}={}", quote(value)),
            });
        }
        f.write_str(&options.join(" "))
    }
}
