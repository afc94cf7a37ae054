//! Timing commands that may take as little as a millisecond.

use std::fs::{self, File};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, bail};
use rustix::event::{PollFd, PollFlags, Timespec};
use rustix::process::{Pid, PidfdFlags, pidfd_open};

use crate::interrupt::{COARSE, poll};
use crate::process;

/// How long a command takes to succeed in a folder, which gets its log.
pub(super) fn time(name: &str, command: &mut Command, limit: Duration, folder: &Path) -> Result<Duration> {
    let (log, patience) = (folder.join("timed.log"), Timespec::try_from(COARSE)?);
    command.current_dir(folder).stdin(Stdio::null()).stdout(Stdio::null()).stderr(File::create(&log)?);
    let started = Instant::now();
    let mut child = process::spawn(command)?;
    let end = pidfd_open(Pid::from_child(&child), PidfdFlags::empty())?;
    let status = poll(Duration::ZERO, limit, || {
        // However this wait ends, the status says whether the command has.
        _ = rustix::event::poll(&mut [PollFd::new(&end, PollFlags::IN)], Some(&patience));
        Ok(child.try_wait()?)
    });
    let time = started.elapsed();
    _ = child.kill();
    child.wait()?;
    let status = status?.with_context(|| format!("{name} does not end within {limit:.0?}"))?;
    if !status.success() {
        let log = fs::read_to_string(log)?;
        bail!("{name} fails ({status}): {}", log.lines().last().unwrap_or_default());
    }
    Ok(time)
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::process::PATIENCE;

    #[test]
    fn only_a_command_that_succeeds_in_time_has_a_time() {
        let folder = tempfile::tempdir().unwrap();
        let run = |script, limit| time("it", Command::new("sh").args(["-c", script]), limit, folder.path());
        assert!(run("true", PATIENCE).is_ok());
        let failure = run("echo why >&2; exit 3", PATIENCE).unwrap_err();
        assert_eq!(failure.to_string(), "it fails (exit status: 3): why");
        assert!(run("exec sleep 600", Duration::ZERO).unwrap_err().to_string().contains("does not end"));
    }
}
