//! Running a command that may fail or hang, as one does whose node suffers a fault.

use std::fs::File;
use std::io::{Read, Seek};
use std::process::{Command, Stdio};
use std::time::Duration;

use anyhow::Result;

use crate::interrupt::poll;
use crate::process;

pub(super) struct Ended {
    /// The exit code, or `None` if a signal ended the command or it was given up.
    pub(super) code: Option<i32>,
    pub(super) stdout: String,
    pub(super) stderr: String,
}

/// Runs the command to its end, or kills it once `gives_up` is true.
pub(super) fn run(command: &mut Command, gives_up: impl Fn() -> bool) -> Result<Ended> {
    const PAUSE: Duration = Duration::from_millis(20);
    let (stdout, stderr) = (tempfile::tempfile()?, tempfile::tempfile()?);
    command.stdin(Stdio::null()).stdout(stdout.try_clone()?).stderr(stderr.try_clone()?);
    let mut child = process::spawn(command)?;
    let waited = poll(PAUSE, Duration::MAX, || Ok((child.try_wait()?.is_some() || gives_up()).then_some(())));
    _ = child.kill();
    let status = child.wait()?;
    waited?;
    Ok(Ended { code: status.code(), stdout: text(stdout)?, stderr: text(stderr)? })
}

fn text(mut file: File) -> Result<String> {
    let mut bytes = Vec::new();
    file.rewind()?;
    file.read_to_end(&mut bytes)?;
    Ok(String::from_utf8_lossy(&bytes).trim().into())
}
