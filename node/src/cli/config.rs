//! `troc config`.

use std::path::PathBuf;

use anyhow::Result;

use super::client::Client;
use super::print::out;
use super::{Context, Succeeded};
use crate::api::SettingChanged;
use crate::config::{Config, Override, Source};
use crate::failure::refused;

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Print every setting: the running node's, or else the file's over the defaults
    Show,
    /// Check a file of settings
    Check {
        /// The file [default: config.toml in the home folder]
        file: Option<PathBuf>,
        /// The same, as `troc node` takes it
        #[arg(long, value_name = "FILE", conflicts_with = "file")]
        config: Option<PathBuf>,
        /// Override one setting
        #[arg(long, value_name = "KEY=VALUE")]
        set: Vec<Override>,
    },
    /// Write one setting to the file, and apply it to the running node
    Set {
        /// Such as transfer.prefer; KEY=VALUE works too
        key: String,
        /// Such as ftp
        #[arg(allow_negative_numbers = true)]
        value: Option<String>,
    },
}

pub(super) fn run(context: &Context, command: Command) -> Result<Succeeded> {
    let home = &context.home;
    match command {
        Command::Show => {
            let config = current(context)?;
            context.report(&config, || Ok(out!("{}", toml::to_string(&config)?.trim_end())?))?;
        }
        Command::Check { file, config, set } => {
            let source = Source::new(home, file.or(config), set)?;
            let verdict =
                if source.file.exists() { "is valid" } else { "does not exist, so the defaults apply" };
            context.confirm(&source.load()?, format!("{} {verdict}", source.file.display()))?;
        }
        Command::Set { key, value } => {
            let change: Override =
                value.map_or(key.clone(), |value| format!("{key}={value}")).parse().map_err(refused)?;
            let changed = match Client::connect(home)? {
                Some(client) => client.post("/config", &change)?,
                None => {
                    let (_lock, mut source) = (home.lock()?, Source::of(home));
                    source.set(&change)?;
                    SettingChanged { file: source.file, applied: false }
                }
            };
            let effect =
                if changed.applied { "the node uses it now" } else { "it applies at the node's next start" };
            context.confirm(
                &changed,
                format!("{} is set in {}; {effect}", change.key, changed.file.display()),
            )?;
        }
    }
    Ok(true)
}

/// The running node's settings, or else those that it would start with.
pub(super) fn current(context: &Context) -> Result<Config> {
    match Client::connect(&context.home)? {
        Some(client) => client.get("/config"),
        None => Source::of(&context.home).load(),
    }
}
