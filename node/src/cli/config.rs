//! `troc config`.

mod show;

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use troc_client::internal::api::{self, SettingChanged};
use troc_client::internal::printable;
use troc_model::SiteId;

use super::print::note;
use super::{Context, Succeeded, site};
use crate::config::{Config, Override, Source, plain_key};
use crate::failure::{refuse, refused};

#[derive(clap::Subcommand)]
pub(super) enum Command {
    /// Print every setting and where it comes from: the running node's, or else those that a start would have
    Show {
        /// Print only the keys that do not have their defaults, and where each value comes from
        #[arg(long)]
        sources: bool,
    },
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
        /// Set a transfer, cache or scheduling policy, or a quota, for every node of this site
        #[arg(long)]
        site: bool,
    },
    /// Take one setting out of the file, so that the site's value or the default applies
    Unset {
        /// The setting, such as transfer.prefer
        #[arg(value_parser = clap::builder::NonEmptyStringValueParser::new())]
        key: String,
        /// Withdraw the site's value instead
        #[arg(long)]
        site: bool,
    },
}

pub(super) fn run(context: &Context, command: Command) -> Result<Succeeded> {
    match command {
        Command::Show { sources: false } => show::run(context)?,
        Command::Show { sources: true } => show::run_for_sources(context)?,
        Command::Check { file, config, set } => {
            let source = Source::new(&context.home, file.or(config), set)?;
            let verdict =
                if source.file.exists() { "is valid" } else { "does not exist, so the defaults apply" };
            context.confirm(&source.load()?, format!("{} {verdict}", source.file.display()))?;
        }
        Command::Set { key, value, site } => {
            let assignment = value.map_or(key.clone(), |value| format!("{key}={value}"));
            let Override { key, mut value } = assignment.parse().map_err(refused)?;
            let is_toml_array = value.starts_with('[');
            if key == "scheduler.donate_to" && !is_toml_array {
                value = site_ids(context, &value)?;
            }
            change(context, &with_site_id(context, key, &assignment)?, Some(value), site)?;
        }
        Command::Unset { key, site } => {
            change(context, &with_site_id(context, plain_key(&key), &key)?, None, site)?
        }
    }
    Ok(true)
}

/// Turns the key `quotas.sites.NAME.LIMIT` into `quotas.sites.ID.LIMIT`, and leaves any other key as it is. `key` is in
/// lower case, so the site's name is read from `typed`, which is the `KEY` or `KEY=VALUE` that the user typed.
fn with_site_id(context: &Context, key: String, typed: &str) -> Result<String> {
    const PREFIX: &str = "quotas.sites.";
    let Some((_, limit)) = key.strip_prefix(PREFIX).and_then(|rest| rest.rsplit_once('.')) else {
        return Ok(key);
    };
    let typed_key = typed.split('=').next().unwrap_or(typed).trim();
    let (name, _) = typed_key.get(PREFIX.len()..).and_then(|rest| rest.rsplit_once('.')).unwrap_or_default();
    Ok(format!("{PREFIX}{}.{limit}", site_id(context, name)?))
}

/// Sets a setting, or removes it if `value` is `None`.
fn change(context: &Context, key: &str, value: Option<String>, is_for_site: bool) -> Result<()> {
    let setting = value.map(|value| api::Override { key: key.into(), value });
    if is_for_site {
        return change_for_site(context, key, setting);
    }
    let changed = match (context.try_connect()?, &setting) {
        (Some(client), Some(setting)) => client.change_setting(setting)?,
        (Some(client), None) => client.unset(key)?,
        (None, _) => {
            let _lock = context.lock_home()?;
            let mut source = Source::of_last_start(&context.home)?;
            source.set(key, setting.as_ref().map(|setting| setting.value.as_str()))?;
            SettingChanged { file: source.file, applied: false }
        }
    };
    let done = if setting.is_some() { "is set" } else { "is no longer set" };
    let effect = if changed.applied { "the node uses it now" } else { "it applies at the node's next start" };
    context.confirm(&changed, format!("{key} {done} in {}; {effect}", changed.file.display()))
}

fn change_for_site(context: &Context, key: &str, setting: Option<api::Override>) -> Result<()> {
    let client = context.connect_or_restart()?;
    let (changed, done) = match &setting {
        Some(setting) => (client.change_site_setting(setting)?, "is set"),
        None => (client.unset_for_site(key)?, "is no longer set"),
    };
    context.confirm(&changed, format!("{key} {done} for the whole site"))?;
    for (node, reason) in &changed.not_used {
        note!("{}", printable(format!("{node} does not use it: {reason}")));
    }
    site::note_unreached(&changed.unreached);
    Ok(())
}

/// Gets the running node's settings, or else the settings that a node would start with.
pub(super) fn current(context: &Context) -> Result<Config> {
    match context.try_connect()? {
        Some(client) => Ok(client.settings()?),
        None => Source::of_last_start(&context.home)?.load_for(&context.home),
    }
}

/// Turns a comma-separated list of sites' names or ids into a list of their ids.
fn site_ids(context: &Context, list: &str) -> Result<String> {
    let sites = list.split(',').map(str::trim).filter(|site| !site.is_empty());
    let ids = sites.map(|site| Ok(site_id(context, site)?.to_string())).collect::<Result<Vec<_>>>()?;
    Ok(ids.join(","))
}

/// Reads a site's id, or finds the live site of this name. Any site can take any name, so the name must be that of only
/// one.
fn site_id(context: &Context, name: &str) -> Result<SiteId> {
    if let Ok(id) = name.parse() {
        return Ok(id);
    }
    let peers = context.connect()?.peers()?;
    let ids: BTreeSet<SiteId> =
        peers.iter().filter(|peer| peer.site == name).map(|peer| peer.site_id).collect();
    match Vec::from_iter(ids)[..] {
        [id] => Ok(id),
        [] => refuse!("no live site is named `{name}`; `troc peers --json` gives names and ids"),
        _ => refuse!("several sites are named `{name}`; give the id from `troc peers --json`"),
    }
}
