//! `troc config`.

use std::collections::BTreeSet;
use std::path::PathBuf;

use anyhow::Result;
use troc_model::SiteId;

use super::print::out;
use super::{Context, Succeeded};
use crate::api::{PeerInfo, SettingChanged};
use crate::config::{Config, Override, Source};
use crate::failure::{refuse, refused};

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
            let mut change: Override =
                value.map_or(key.clone(), |value| format!("{key}={value}")).parse().map_err(refused)?;
            if change.key == "scheduler.donate_to" && !change.value.starts_with('[') {
                change.value = site_ids(context, &change.value)?;
            }
            let changed = match context.connect()? {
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
    match context.connect()? {
        Some(client) => client.get("/config"),
        None => Source::of(&context.home).load(),
    }
}

/// Turns a list of sites into one of ids. A name is only a label, so it must be one site's alone.
fn site_ids(context: &Context, list: &str) -> Result<String> {
    let id = |site: &str| -> Result<String> {
        if site.parse::<SiteId>().is_ok() {
            return Ok(site.into());
        }
        let peers: Vec<PeerInfo> = context.running_node()?.get("/peers")?;
        let ids: BTreeSet<SiteId> =
            peers.iter().filter(|peer| peer.site == site).map(|peer| peer.site_id).collect();
        match Vec::from_iter(ids)[..] {
            [id] => Ok(id.to_string()),
            [] => refuse!("no live site is named `{site}`; `troc peers --json` gives names and ids"),
            _ => refuse!("several sites are named `{site}`; give the id from `troc peers --json`"),
        }
    };
    Ok(list
        .split(',')
        .map(str::trim)
        .filter(|site| !site.is_empty())
        .map(id)
        .collect::<Result<Vec<_>>>()?
        .join(","))
}
