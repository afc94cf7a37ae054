//! The provider `local`: nodes on the manager's machine, each with a home folder inside the manager's.

use std::time::Duration;
use std::{fs, io};

use anyhow::{Context, Result};

use super::Provider;
use crate::blocking::blocking;
use crate::home::Home;

/// How often, and at what interval, to check whether a node that was told to stop has exited.
const EXIT_CHECKS: usize = 20;
const EXIT_CHECK_PERIOD: Duration = Duration::from_millis(100);

fn node_home(provider: &Provider, name: &str) -> Result<Home> {
    Home::locate(Some(provider.homes.join(name)))
}

pub(super) async fn start(provider: &Provider, name: &str, token: &str) -> Result<()> {
    let mut command = provider.command(&provider.troc);
    command.args(["node", "--detach", "--home"]).arg(node_home(provider, name)?.root());
    command.args(provider.node_arguments(name, provider.listen));
    provider.run("`troc node`", &mut command, token).await?;
    Ok(())
}

/// Returns the names of the homes in which a node is running.
pub(super) fn list(provider: &Provider) -> Result<Vec<String>> {
    let entries = match fs::read_dir(&provider.homes) {
        Err(error) if error.kind() == io::ErrorKind::NotFound => return Ok(Vec::new()),
        entries => entries.with_context(|| format!("cannot read {}", provider.homes.display()))?,
    };
    let mut names = Vec::new();
    for entry in entries {
        let name = entry?.file_name().to_string_lossy().into_owned();
        if node_home(provider, &name)?.is_taken() {
            names.push(name);
        }
    }
    Ok(names)
}

/// Stops a node, and removes its home once the node has exited.
pub(super) async fn stop(provider: &Provider, name: &str) -> Result<()> {
    let home = node_home(provider, name)?;
    if home.is_taken() {
        let mut command = provider.command(&provider.troc);
        command.args(["node", "stop", "--home"]).arg(home.root());
        let stopped = provider.run("`troc node stop`", &mut command, "").await;
        // A node that is already leaving closes its socket a moment before it exits, so the command may fail.
        // That failure counts only if the node stays.
        if !wait_for_exit(&home).await {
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
async fn wait_for_exit(home: &Home) -> bool {
    for _ in 0..EXIT_CHECKS {
        if !home.is_taken() {
            return true;
        }
        tokio::time::sleep(EXIT_CHECK_PERIOD).await;
    }
    !home.is_taken()
}
