//! The provider `command`: the administrator's scripts `start`, `list` and `stop`.
//!
//! Values reach the scripts as environment variables, so the shell never takes a value for code.

use anyhow::Result;

use super::Provider;
use super::error_text::unexpected_output;

pub(super) async fn start(provider: &Provider, name: &str, token: &str) -> Result<()> {
    run_script(provider, "start", &provider.config.start, Some(name), &format!("{token}\n")).await?;
    Ok(())
}

pub(super) async fn list(provider: &Provider) -> Result<Vec<String>> {
    let printed = run_script(provider, "list", &provider.config.list, None, "").await?;
    let mut names = Vec::new();
    for line in printed.lines().map(str::trim) {
        // If an error message were taken for a list without this pool's names, every node would seem gone.
        if !line.chars().all(|c| c.is_ascii_alphanumeric() || "-_.".contains(c)) {
            return Err(unexpected_output(line, "one name on a line"));
        }
        names.push(line.to_string());
    }
    Ok(names)
}

pub(super) async fn stop(provider: &Provider, name: &str) -> Result<()> {
    run_script(provider, "stop", &provider.config.stop, Some(name), "").await?;
    Ok(())
}

/// Runs a script, and returns its stdout. `key` is the setting that holds the script.
async fn run_script(
    provider: &Provider,
    key: &str,
    script: &str,
    node_name: Option<&str>,
    input: &str,
) -> Result<String> {
    let mut command = provider.command("sh");
    command.arg("-ec").arg(script.replace("\r\n", "\n"));
    if let Some(name) = node_name {
        command.env("TROC_NODE", name);
    }
    command.env("TROC_POOL", &provider.pool);
    command.env("TROC_PREFIX", provider.name_prefix());
    command.env("TROC_SLOTS", provider.config.terms.slots.to_string());
    provider.run(&format!("the `{key}` command"), &mut command, input).await
}
