//! Running one of a provider's programs, which may fail, hang or print without end.

use std::ffi::OsStr;
use std::process::Stdio;
use std::time::Duration;

use anyhow::{Context, Result, anyhow, ensure};
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWriteExt};
use tokio::process::Command;
use troc_discovery::Token;
use troc_model::units::Size;

use super::Provider;
use crate::process_group::ProcessGroup;

const MAX_PRINTED: Size = Size::mib(1);
/// What a program has left in the background may keep its output open.
const LINGER: Duration = Duration::from_millis(200);
const SHOWN_CHARS: usize = 300;

/// A script that traces itself prints its token.
pub(super) fn without_tokens(text: &str) -> String {
    let mut parts = text.split(Token::PREFIX);
    let is_encoded = |c: char| c.is_ascii_alphanumeric() || "-_".contains(c);
    let first = parts.next().unwrap_or_default().to_string();
    parts.fold(first, |text, part| text + "TOKEN" + part.trim_start_matches(is_encoded))
}

async fn collect(from: impl AsyncRead + Unpin, printed: &mut Vec<u8>) -> Result<()> {
    let mut from = from.take(MAX_PRINTED.0 + 1);
    while from.read_buf(printed).await? > 0 {}
    ensure!(from.limit() > 0, "printed more than {MAX_PRINTED}");
    Ok(())
}

impl Provider {
    pub(super) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        // A node that it starts must not take this one's home.
        command.current_dir(&self.folder).env_remove("TROC_HOME");
        command
    }

    /// Gives its stdout. An error has the end of its stderr.
    pub(super) async fn run(&self, title: &str, command: &mut Command, input: &str) -> Result<String> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped());
        let mut group = ProcessGroup::spawn(command).with_context(|| format!("cannot run {title}"))?;
        let pipes = group.0.stdin.take().zip(group.0.stdout.take()).zip(group.0.stderr.take());
        let ((mut stdin, stdout), stderr) = pipes.context("it has no pipes")?;
        let (mut printed, mut complaint) = (Vec::new(), Vec::new());
        let ran = async {
            let feed = async move {
                // It need not read its input.
                _ = stdin.write_all(input.as_bytes()).await;
                Ok(())
            };
            let talk = async {
                tokio::try_join!(feed, collect(stdout, &mut printed), collect(stderr, &mut complaint))
            };
            let mut talk = std::pin::pin!(talk);
            let status = tokio::select! {
                talked = &mut talk => {
                    talked?;
                    group.0.wait().await?
                }
                status = group.0.wait() => {
                    tokio::time::timeout(LINGER, talk).await.ok().transpose()?;
                    status?
                }
            };
            ensure!(status.success(), "ended with {status}");
            Ok(())
        };
        let limit = self.config.terms.timeout;
        let ran = tokio::time::timeout(limit.0, ran).await;
        let Err(error) = ran.unwrap_or_else(|_| Err(anyhow!("did not end within {limit}"))) else {
            return Ok(String::from_utf8_lossy(&printed).into());
        };
        let complaint = without_tokens(&String::from_utf8_lossy(&complaint));
        let complaint = complaint.split_whitespace().collect::<Vec<_>>().join(" ");
        let start = complaint.char_indices().nth_back(SHOWN_CHARS).map_or(0, |(start, _)| start);
        let colon = if complaint.is_empty() { "" } else { ": " };
        Err(anyhow!("{title} {error}{colon}{}", complaint[start..].replace(char::is_control, "?")))
    }
}
