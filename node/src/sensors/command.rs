//! A sensor that an administrator adds: a command that prints a value.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, anyhow, bail, ensure};
use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::AsyncReadExt;
use tokio::process::{Child, Command};
use troc_model::rules::Value;

use crate::config::Sensor;

const MAX_PRINTED_BYTES: u64 = 4096;
const SHOWN_CHARS: usize = 40;

/// Dropping it ends a command that is not over, with all that it started.
struct Running(Child);

impl Drop for Running {
    fn drop(&mut self) {
        if let Some(group) = self.0.id().and_then(|id| Pid::from_raw(id as i32)) {
            _ = kill_process_group(group, Signal::KILL);
        }
    }
}

pub(crate) async fn read(sensor: &Sensor, folder: &Path) -> Result<Value> {
    let (program, arguments) = sensor.command.split_first().context("it has no command")?;
    let mut command = Command::new(program);
    command.args(arguments).current_dir(folder).process_group(0);
    let spawned = command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null()).spawn();
    let mut running = Running(spawned.with_context(|| format!("cannot run `{program}`"))?);
    let ran = async {
        let (mut printed, stdout) = (Vec::new(), running.0.stdout.take().context("it has no stdout")?);
        let length = stdout.take(MAX_PRINTED_BYTES + 1).read_to_end(&mut printed).await?;
        ensure!(length as u64 <= MAX_PRINTED_BYTES, "it printed more than {MAX_PRINTED_BYTES} bytes");
        let status = running.0.wait().await?;
        ensure!(status.success(), "it ended with {status}");
        Ok(printed)
    };
    let late = |_| anyhow!("it did not end within {}", sensor.timeout);
    let printed = tokio::time::timeout(sensor.timeout.0, ran).await.map_err(late)??;
    let printed = String::from_utf8_lossy(&printed);
    let shown: String = printed.trim().chars().take(SHOWN_CHARS).collect();
    match printed.parse().map_err(|problem| anyhow!("it printed {shown:?}, and {problem}"))? {
        _ if sensor.text => Ok(Value::Text(printed.trim().into())),
        Value::Text(_) => bail!("it printed {shown:?}, which is no number, size, duration, true or false"),
        value => Ok(value),
    }
}
