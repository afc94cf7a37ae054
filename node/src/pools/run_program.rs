//! Runs one of a provider's programs, which may fail, hang or print without end.

use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, bail, ensure};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use troc_model::units::{Size, Span};

use super::error_text::end_of_stderr;
use crate::process_group::ProcessGroup;

const MAX_PRINTED: Size = Size::mib(1);
/// How long to go on reading after a program has exited. A process that the program has left in the
/// background may keep the pipes open for ever.
const READ_TIME_AFTER_EXIT: Duration = Duration::from_millis(200);

#[derive(Default)]
struct Printed {
    stdout: Vec<u8>,
    stderr: Vec<u8>,
}

/// Runs a command with `input` as its stdin, and returns its stdout. An error calls the command `title`, and
/// quotes the end of its stderr.
pub(super) async fn run_program(
    title: &str,
    command: &mut Command,
    input: &str,
    timeout: Span,
) -> Result<String> {
    command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
    let mut process = ProcessGroup::spawn(command).with_context(|| format!("cannot run {title}"))?;
    let mut printed = Printed::default();
    let error = match tokio::time::timeout(timeout.0, communicate(&mut process, input, &mut printed)).await {
        Ok(Ok(())) => return Ok(String::from_utf8_lossy(&printed.stdout).into()),
        Ok(Err(error)) => error,
        Err(_) => anyhow!("did not end within {timeout}"),
    };
    let stderr = end_of_stderr(&printed.stderr);
    if stderr.is_empty() {
        bail!("{title} {error}");
    }
    bail!("{title} {error}: {stderr}")
}

/// Writes a program's input, collects what it prints, and waits for it to succeed.
async fn communicate(process: &mut ProcessGroup, input: &str, printed: &mut Printed) -> Result<()> {
    let mut stdin = process.leader.stdin.take().context("has no stdin")?;
    let stdout = process.leader.stdout.take().context("has no stdout")?;
    let stderr = process.leader.stderr.take().context("has no stderr")?;
    let write_input = async move {
        // A program need not read its input, so a broken pipe is no error.
        _ = stdin.write_all(input.as_bytes()).await;
        Ok(())
    };
    let mut serve_pipes = std::pin::pin!(async {
        let read_stdout = read_to_limit(stdout, &mut printed.stdout);
        let read_stderr = read_to_limit(stderr, &mut printed.stderr);
        tokio::try_join!(write_input, read_stdout, read_stderr)
    });
    let status = tokio::select! {
        served = &mut serve_pipes => {
            served?;
            process.wait().await?
        }
        status = process.wait() => {
            if let Ok(served) = tokio::time::timeout(READ_TIME_AFTER_EXIT, serve_pipes).await {
                served?;
            }
            status?
        }
    };
    ensure!(status.success(), "ended with {status}");
    Ok(())
}

/// Reads a pipe to its end. What has been read stays in `bytes` even if the future is dropped.
async fn read_to_limit(pipe: impl AsyncRead + Unpin, bytes: &mut Vec<u8>) -> Result<()> {
    let mut pipe = pipe.take(MAX_PRINTED.0 + 1);
    while pipe.read_buf(bytes).await? > 0 {}
    ensure!(pipe.limit() > 0, "printed more than {MAX_PRINTED}");
    Ok(())
}
