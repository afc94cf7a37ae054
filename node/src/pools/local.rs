//! Nodes on this machine, each with a home folder inside the manager's.

use std::{fs, io};

use anyhow::{Context, Result};

use super::Provider;
use crate::blocking::blocking;
use crate::home::Home;

fn home(provider: &Provider, name: &str) -> Result<Home> {
    Home::locate(Some(provider.homes.join(name)))
}

pub(super) async fn start(provider: &Provider, name: &str, token: &str) -> Result<()> {
    let mut command = provider.command(&provider.troc);
    command.args(["node", "--detach", "--home"]).arg(home(provider, name)?.root());
    provider
        .run("`troc node`", command.args(provider.node_arguments(name, provider.listen)), token)
        .await
        .map(drop)
}

pub(super) fn list(provider: &Provider) -> Result<Vec<String>> {
    let entries = match fs::read_dir(&provider.homes) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("cannot read {}", provider.homes.display()))?,
    };
    let mut names = Vec::new();
    for entry in entries {
        let name = entry?.file_name().to_string_lossy().into_owned();
        names.extend(home(provider, &name)?.is_taken().then_some(name));
    }
    Ok(names)
}

pub(super) async fn stop(provider: &Provider, name: &str) -> Result<()> {
    let (home, mut command) = (home(provider, name)?, provider.command(&provider.troc));
    if home.is_taken() {
        let stopped = provider
            .run("`troc node stop`", command.args(["node", "stop", "--home"]).arg(home.root()), "")
            .await;
        // A node that was told to leave has closed its socket a moment before it ends.
        for _ in 0..20 {
            if home.is_taken() {
                tokio::time::sleep(std::time::Duration::from_millis(100)).await;
            }
        }
        if home.is_taken() {
            return stopped.map(drop);
        }
    }
    blocking(move || match fs::remove_dir_all(home.root()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", home.root().display())),
    })
    .await
}
