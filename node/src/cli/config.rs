//! `troc config`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use troc_client::internal::api::{self, SettingChanged};
use troc_model::SiteId;

use super::print::out;
use super::{Context, Succeeded};
use crate::config::{Config, Override, Source};
use crate::failure::{refuse, refused};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Print every setting: the running node's, or else those that a start without options would have
    Show,
    /// Check a file of settings
    Check {
        /// The file [default: config.toml in the home folder]
        file: Option<PathBuf>,
        /// The file, given as it is to `troc node`
        #[arg(long, value_name = "FILE", conflicts_with = "file")]
        config: Option<PathBuf>,
        /// Override one setting
        #[arg(long, value_name = "KEY=VALUE")]
        set: Vec<Override>,
    },
    /// Write one setting to the file, and apply it to the running node
    Set {
        /// The setting, such as transfer.prefer; KEY=VALUE works too
        key: String,
        /// The new value, such as ftp
        #[arg(allow_negative_numbers = true)]
        value: Option<String>,
    },
}

pub(super) fn run(context: &Context, command: Command) -> Result<Succeeded> {
    match command {
        Command::Show => {
            let config = current(context)?;
            context.report(&config, || Ok(out!("{}", toml::to_string(&config)?.trim_end())?))?;
        }
        Command::Check { file, config, set } => {
            let source = Source::new(&context.home, file.or(config), set)?;
            let verdict =
                if source.file.exists() { "is valid" } else { "does not exist, so the defaults apply" };
            context.confirm(&source.load()?, format!("{} {verdict}", source.file.display()))?;
        }
        Command::Set { key, value: Some(value) } => set(context, &format!("{key}={value}"))?,
        Command::Set { key: assignment, value: None } => set(context, &assignment)?,
    }
    Ok(true)
}

/// Changes the setting that is given as `KEY=VALUE`.
fn set(context: &Context, assignment: &str) -> Result<()> {
    let mut change: Override = assignment.parse().map_err(refused)?;
    let is_toml_array = change.value.starts_with('[');
    if change.key == "scheduler.donate_to" && !is_toml_array {
        change.value = site_ids(context, &change.value)?;
    }
    let changed = match context.try_connect()? {
        Some(client) => {
            client.change_setting(&api::Override { key: change.key.clone(), value: change.value })?
        }
        None => {
            let _lock = context.lock_home()?;
            let mut source = Source::of_last_start(&context.home)?;
            source.set(&change)?;
            SettingChanged { file: source.file, applied: false }
        }
    };
    let effect = if changed.applied { "the node uses it now" } else { "it applies at the node's next start" };
    context.confirm(&changed, format!("{} is set in {}; {effect}", change.key, changed.file.display()))
}

/// Gets the running node's settings, or else the settings that a node would start with.
pub(super) fn current(context: &Context) -> Result<Config> {
    match context.try_connect()? {
        Some(client) => Ok(client.settings()?),
        None => Source::of_last_start(&context.home)?.load(),
    }
}

/// Turns a comma-separated list of sites' names or ids into a list of their ids.
fn site_ids(context: &Context, list: &str) -> Result<String> {
    let mut ids = Vec::new();
    for site in list.split(',').map(str::trim).filter(|site| !site.is_empty()) {
        let is_id = site.parse::<SiteId>().is_ok();
        ids.push(if is_id { site.to_string() } else { find_site(context, site)?.to_string() });
    }
    Ok(ids.join(","))
}

/// Finds the live site of this name. Any site can take any name, so the name must be that of only one.
fn find_site(context: &Context, name: &str) -> Result<SiteId> {
    let peers = context.connect()?.peers()?;
    let ids: BTreeSet<SiteId> =
        peers.iter().filter(|peer| peer.site == name).map(|peer| peer.site_id).collect();
    match Vec::from_iter(ids)[..] {
        [id] => Ok(id),
        [] => refuse!("no live site is named `{name}`; `troc peers --json` gives names and ids"),
        _ => refuse!("several sites are named `{name}`; give the id from `troc peers --json`"),
    }
}
