//! Runs a program of this machine, to read what it prints.

use std::process::{Command, Stdio};

use anyhow::{Context, Result, bail};

/// Runs a command, and gives what it prints. If it fails, the error has the last line of its stderr.
pub(crate) fn output_of(command: &mut Command) -> Result<Vec<u8>> {
    let program = command.get_program().display().to_string();
    let output = command.stdin(Stdio::null()).output().with_context(|| format!("cannot run {program}"))?;
    if !output.status.success() {
        let stderr = String::from_utf8_lossy(&output.stderr);
        bail!(
            "{program} failed ({}): {:.500}",
            output.status,
            stderr.trim().lines().last().unwrap_or_default()
        );
    }
    Ok(output.stdout)
}
