//! Which `troc` to run, and with what settings.

use std::fmt;
use std::path::PathBuf;
use std::str::FromStr;

use anyhow::{Result, ensure};
use serde::{Deserialize, Serialize};

use crate::programs;

/// One `--set KEY=VALUE`. Only `troc` knows which keys exist.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub(crate) struct Setting {
    pub(crate) key: String,
    pub(crate) value: String,
}

impl Setting {
    pub(crate) fn new(key: &str, value: impl ToString) -> Self {
        Self { key: key.into(), value: value.to_string() }
    }
}

impl FromStr for Setting {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let pair = text.split_once('=').filter(|(key, _)| key.starts_with(char::is_alphabetic));
        let (key, value) = pair.ok_or("write it as KEY=VALUE, like transfer.relay=false")?;
        Ok(Self::new(key.trim(), value))
    }
}

impl fmt::Display for Setting {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}={}", self.key, self.value)
    }
}

#[derive(clap::Args)]
pub(crate) struct NodeArgs {
    /// A setting for every node; may be repeated
    #[arg(long, value_name = "KEY=VALUE")]
    pub(crate) set: Vec<Setting>,
    /// The troc program [default: the one beside this program]
    #[arg(long, value_name = "PATH")]
    troc: Option<PathBuf>,
}

#[derive(Clone, Serialize, Deserialize)]
pub(crate) struct Launcher {
    pub(crate) troc: PathBuf,
    settings: Vec<Setting>,
}

impl NodeArgs {
    pub(crate) fn launcher(&self) -> Result<Launcher> {
        let troc = match &self.troc {
            Some(path) => std::path::absolute(path)?,
            None => std::env::current_exe()?.with_file_name("troc"),
        };
        ensure!(
            programs::is_executable(&troc),
            "there is no program at {}; build it with `cargo build -p troc`, or name it with --troc",
            troc.display()
        );
        programs::require("setpriv", "util-linux")?;
        Ok(Launcher { troc, settings: self.set.clone() })
    }
}

impl Launcher {
    /// A node's settings: those of its role, except where the user has set the same key.
    pub(crate) fn settings<'a>(&'a self, role: &'a [Setting]) -> impl Iterator<Item = &'a Setting> {
        role.iter().filter(|own| self.settings.iter().all(|set| set.key != own.key)).chain(&self.settings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_users_setting_replaces_that_of_the_role() {
        let launcher = Launcher { troc: "troc".into(), settings: vec!["a.b=x=y z".parse().unwrap()] };
        let role = [Setting::new("a.b", 1), Setting::new("a.c", 2)];
        let settings: Vec<_> = launcher.settings(&role).map(Setting::to_string).collect();
        assert_eq!(settings, ["a.c=2", "a.b=x=y z"]);
    }

    #[test]
    fn a_setting_needs_a_key_and_a_value() {
        for text in ["transfer.relay", "=1", "", "-x=1"] {
            assert!(text.parse::<Setting>().unwrap_err().contains("KEY=VALUE"), "{text}");
        }
    }
}
