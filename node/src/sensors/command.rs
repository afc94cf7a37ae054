//! Reads a sensor that an administrator has added, by running its command.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use troc_model::rules::Value;

use crate::config::Sensor;
use crate::process_group::ProcessGroup;

const MAX_PRINTED_BYTES: u64 = 4096;
/// An error quotes at most this much of what a command printed.
const MAX_QUOTED_CHARS: usize = 40;

/// Runs a sensor's command in `folder`, and returns the value that the command prints.
pub(crate) async fn read(sensor: &Sensor, folder: &Path) -> Result<Value> {
    let (program, arguments) = sensor.command.split_first().context("it has no command")?;
    let mut command = Command::new(program);
    command.args(arguments).current_dir(folder);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut process = ProcessGroup::spawn(&mut command).with_context(|| format!("cannot run `{program}`"))?;
    let Ok(printed) = tokio::time::timeout(sensor.timeout.0, wait_for_stdout(&mut process)).await else {
        bail!("it did not end within {}", sensor.timeout);
    };
    parse_value(&String::from_utf8_lossy(&printed?), sensor)
}

/// Waits for a command to succeed, and returns what it printed.
async fn wait_for_stdout(process: &mut ProcessGroup) -> Result<Vec<u8>> {
    let stdout = process.leader.stdout.take().context("it has no stdout")?;
    let mut printed = Vec::new();
    let length = stdout.take(MAX_PRINTED_BYTES + 1).read_to_end(&mut printed).await?;
    ensure!(length as u64 <= MAX_PRINTED_BYTES, "it printed more than {MAX_PRINTED_BYTES} bytes");
    let status = process.wait().await?;
    ensure!(status.success(), "it ended with {status}");
    Ok(printed)
}

fn parse_value(printed: &str, sensor: &Sensor) -> Result<Value> {
    let quoted: String = printed.trim().chars().take(MAX_QUOTED_CHARS).collect();
    let value =
        printed.parse::<Value>().map_err(|problem| anyhow!("it printed {quoted:?}, and {problem}"))?;
    if sensor.text {
        return Ok(Value::Text(printed.trim().into()));
    }
    if matches!(value, Value::Text(_)) {
        bail!("it printed {quoted:?}, which is no number, size, duration, true or false");
    }
    Ok(value)
}
