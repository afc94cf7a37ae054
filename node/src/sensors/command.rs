//! A sensor that an administrator adds: a command that prints a value.

use std::path::Path;
use std::process::Stdio;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::io::AsyncReadExt;
use tokio::process::Command;
use troc_model::rules::Value;

use crate::config::Sensor;
use crate::process_group::ProcessGroup;

const MAX_PRINTED_BYTES: u64 = 4096;
const SHOWN_CHARS: usize = 40;

pub(crate) async fn read(sensor: &Sensor, folder: &Path) -> Result<Value> {
    let (program, arguments) = sensor.command.split_first().context("it has no command")?;
    let mut command = Command::new(program);
    command.args(arguments).current_dir(folder);
    command.stdin(Stdio::null()).stdout(Stdio::piped()).stderr(Stdio::null());
    let mut running = ProcessGroup::spawn(&mut command).with_context(|| format!("cannot run `{program}`"))?;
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
