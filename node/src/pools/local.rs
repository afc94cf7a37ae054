//! The provider `local`: nodes on the manager's machine, each with a home folder inside the manager's.

use std::path::Path;
use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result};

use super::Provider;
use crate::blocking::blocking;
use crate::home::Home;

/// How often, and at what interval, to check whether a node that was told to stop has exited.
const EXIT_CHECKS: usize = 20;
const EXIT_CHECK_PERIOD: Duration = Duration::from_millis(100);

async fn node_home(provider: &Provider, name: &str) -> Result<Home> {
    let path = provider.homes.join(name);
    blocking(move || Home::locate(Some(path))).await
}

async fn has_running_node(home: &Home) -> Result<bool> {
    let home = home.clone();
    blocking(move || Ok(home.is_taken())).await
}

pub(super) async fn start(provider: &Provider, name: &str, token: &str) -> Result<()> {
    let mut command = provider.command(&provider.troc);
    command.args(["node", "--detach", "--home"]).arg(node_home(provider, name).await?.root());
    command.args(provider.node_arguments(name, provider.listen));
    provider.run("`troc node`", &mut command, token).await?;
    Ok(())
}

/// Returns the names of the homes in which a node is running.
pub(super) async fn list(provider: &Provider) -> Result<Vec<String>> {
    let homes = provider.homes.clone();
    blocking(move || running_nodes(&homes)).await
}

fn running_nodes(homes: &Path) -> Result<Vec<String>> {
    let entries = match fs::read_dir(homes) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("cannot read {}", homes.display()))?,
    };
    let mut names = Vec::new();
    for entry in entries {
        let entry = entry?;
        if Home::locate(Some(entry.path()))?.is_taken() {
            names.push(entry.file_name().to_string_lossy().into_owned());
        }
    }
    Ok(names)
}

/// Stops a node, and removes its home once the node has exited.
pub(super) async fn stop(provider: &Provider, name: &str) -> Result<()> {
    let home = node_home(provider, name).await?;
    if has_running_node(&home).await? {
        let mut command = provider.command(&provider.troc);
        command.args(["node", "stop", "--home"]).arg(home.root());
        let stopped = provider.run("`troc node stop`", &mut command, "").await;
        // A node that is already leaving closes its socket a moment before it exits, so the command may fail.
        // That failure counts only if the node stays.
        if !wait_for_exit(&home).await? {
            return stopped.map(drop);
        }
    }
    blocking(move || match fs::remove_dir_all(home.root()) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => Ok(()),
        removed => removed.with_context(|| format!("cannot remove {}", home.root().display())),
    })
    .await
}

/// Waits briefly for the node in a home to exit, and returns true if it has.
async fn wait_for_exit(home: &Home) -> Result<bool> {
    for _ in 0..EXIT_CHECKS {
        if !has_running_node(home).await? {
            return Ok(true);
        }
        tokio::time::sleep(EXIT_CHECK_PERIOD).await;
    }
    Ok(!has_running_node(home).await?)
}
