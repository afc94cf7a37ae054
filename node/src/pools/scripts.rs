//! The `command` provider: the administrator's three scripts. Values reach them as variables, so they
//! stay text.

use anyhow::Result;

use super::{Provider, nonsense};

async fn run(
    provider: &Provider,
    key: &str,
    script: &str,
    name: Option<&str>,
    input: &str,
) -> Result<String> {
    let mut command = provider.command("sh");
    command.arg("-ec").arg(script.replace("\r\n", "\n")).envs(name.map(|name| ("TROC_NODE", name)));
    command.env("TROC_POOL", &provider.pool).env("TROC_PREFIX", provider.prefix());
    command.env("TROC_SLOTS", provider.config.terms.slots.to_string());
    provider.run(&format!("the `{key}` command"), &mut command, input).await
}

pub(super) async fn start(provider: &Provider, name: &str, token: &str) -> Result<()> {
    run(provider, "start", &provider.config.start, Some(name), &format!("{token}\n")).await.map(drop)
}

/// An error message that is taken for an empty list would make every node seem gone.
pub(super) async fn list(provider: &Provider) -> Result<Vec<String>> {
    let printed = run(provider, "list", &provider.config.list, None, "").await?;
    let name = |line: &str| match line.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
        true => Ok(line.to_string()),
        false => nonsense(line, "one name on a line"),
    };
    printed.lines().map(str::trim).map(name).collect()
}

pub(super) async fn stop(provider: &Provider, name: &str) -> Result<()> {
    run(provider, "stop", &provider.config.stop, Some(name), "").await.map(drop)
}
