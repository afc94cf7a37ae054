//! Child processes that end with their handle, and whose failures quote their stderr.

use std::fs::File;
use std::io::{BufRead, BufReader};
use std::os::unix::fs::FileExt;
use std::os::unix::process::ExitStatusExt;
use std::process::{Child, ChildStdin, Command, ExitCode, ExitStatus, Stdio};
use std::sync::mpsc::{self, Receiver};
use std::time::{Duration, Instant};

use anyhow::{Context, Result, anyhow, ensure};
use rustix::process::{Pid, Signal, kill_process};

use crate::interrupt::{FINE, poll};

/// How long a command that should answer at once may take on a busy machine.
pub(crate) const PATIENCE: Duration = Duration::from_secs(120);

/// A line of a process's stdout, and when it came.
pub(crate) struct Line {
    pub(crate) at: Instant,
    pub(crate) text: String,
}

pub(crate) struct Process {
    name: String,
    child: Child,
    log: File,
    lines: Receiver<Line>,
}

impl Process {
    pub(crate) fn start(name: &str, command: &mut Command) -> Result<Self> {
        Self::start_with_log(name, command, tempfile::tempfile().context("cannot make a temporary file")?)
    }

    /// `log` takes the process's stderr, and must be readable.
    pub(crate) fn start_with_log(name: &str, command: &mut Command, log: File) -> Result<Self> {
        command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(log.try_clone()?);
        let mut child = spawn(command)?;
        let stdout = child.stdout.take().expect("stdout is piped");
        let (sender, lines) = mpsc::channel();
        std::thread::spawn(move || {
            let mut lines = BufReader::new(stdout).split(b'\n').map_while(Result::ok);
            lines.try_for_each(|line| {
                sender.send(Line { at: Instant::now(), text: String::from_utf8_lossy(&line).into() })
            })
        });
        Ok(Self { name: name.into(), child, log, lines })
    }

    pub(crate) fn id(&self) -> u32 {
        self.child.id()
    }

    /// The most memory that the process has had resident.
    pub(crate) fn peak_memory_bytes(&self) -> Result<u64> {
        let status = std::fs::read_to_string(format!("/proc/{}/status", self.id()))?;
        let kib = status.lines().find_map(|line| line.strip_prefix("VmHWM:")?.strip_suffix("kB"));
        Ok(kib.ok_or_else(|| self.blame("has ended"))?.trim().parse::<u64>()? << 10)
    }

    /// Its stdin is open until the process is waited for, or until the caller takes it.
    pub(crate) fn stdin(&mut self) -> &mut Option<ChildStdin> {
        &mut self.child.stdin
    }

    pub(crate) fn status(&mut self) -> Result<Option<ExitStatus>> {
        Ok(self.child.try_wait()?)
    }

    /// An error that says what the process did, and quotes the end of its stderr.
    pub(crate) fn blame(&self, deed: &str) -> anyhow::Error {
        const TAIL_BYTES: usize = 2000;
        let length = self.log.metadata().map_or(0, |log| log.len());
        let mut tail = [0; TAIL_BYTES];
        let read = self.log.read_at(&mut tail, length.saturating_sub(TAIL_BYTES as u64)).unwrap_or(0);
        let tail = String::from_utf8_lossy(&tail[..read]);
        let quote: String = tail.trim().lines().map(|line| format!("\n  {line}")).collect();
        anyhow!("{} {deed}{quote}", self.name)
    }

    pub(crate) fn ensure_running(&mut self) -> Result<()> {
        self.status()?.map_or(Ok(()), |status| Err(self.blame(&format!("has ended ({status})"))))
    }

    /// The next line, if there is one yet. It is an error if there will be none.
    pub(crate) fn next_line(&mut self) -> Result<Option<Line>> {
        match self.lines.try_recv() {
            Ok(line) => Ok(Some(line)),
            Err(mpsc::TryRecvError::Empty) => Ok(None),
            Err(mpsc::TryRecvError::Disconnected) => self.ensure_running().map(|()| None),
        }
    }

    pub(crate) fn wait_for_line(&mut self, limit: Duration) -> Result<Line> {
        let line = poll(FINE, limit, || self.next_line())?;
        line.ok_or_else(|| self.blame(&format!("says nothing within {limit:.0?}")))
    }

    /// Closes its stdin, waits for it to succeed, and gives the lines that were not yet taken.
    pub(crate) fn finish(&mut self, limit: Duration) -> Result<Vec<String>> {
        self.child.stdin = None;
        let status = poll(FINE, limit, || self.status())?;
        let status = status.ok_or_else(|| self.blame(&format!("does not end within {limit:.0?}")))?;
        ensure!(status.success(), self.blame(&format!("fails ({status})")));
        Ok(self.lines.iter().map(|line| line.text).collect())
    }

    pub(crate) fn terminate(&mut self) {
        terminate(&mut self.child);
    }

    pub(crate) fn kill(&mut self) {
        _ = self.child.kill();
        _ = self.child.wait();
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        self.kill();
    }
}

pub(crate) fn spawn(command: &mut Command) -> Result<Child> {
    command.spawn().with_context(|| format!("cannot run {}", command.get_program().display()))
}

/// Runs a short command, and gives its stdout.
pub(crate) fn output(name: &str, command: &mut Command) -> Result<String> {
    Ok(Process::start(name, command)?.finish(PATIENCE)?.join("\n"))
}

/// Sends SIGTERM, unless the child has been reaped, when its id may be another's.
pub(crate) fn terminate(child: &mut Child) {
    if let Ok(None) = child.try_wait() {
        _ = kill_process(Pid::from_child(child), Signal::TERM);
    }
}

/// The code by which a shell reports this status.
pub(crate) fn exit_code(status: ExitStatus) -> ExitCode {
    ExitCode::from(status.code().or(status.signal().map(|signal| 128 + signal)).unwrap_or(1) as u8)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn shell(script: &str) -> Process {
        Process::start("the script", Command::new("sh").args(["-c", script])).unwrap()
    }

    #[test]
    fn a_failure_names_the_status_and_quotes_stderr() {
        let error = shell("echo no such key >&2; exit 7").finish(PATIENCE).unwrap_err();
        assert_eq!(error.to_string(), "the script fails (exit status: 7)\n  no such key");
    }

    #[test]
    fn lines_come_while_it_runs_and_its_end_is_noticed() {
        let mut process = shell("echo first; read _; echo last");
        assert_eq!(process.wait_for_line(PATIENCE).unwrap().text, "first");
        *process.stdin() = None;
        assert_eq!(process.wait_for_line(PATIENCE).unwrap().text, "last");
        assert!(process.wait_for_line(PATIENCE).err().unwrap().to_string().contains("has ended"));
    }

    #[test]
    fn one_that_overruns_is_an_error_and_ends_with_its_handle() {
        let mut process = shell("exec sleep 600");
        assert!(process.finish(Duration::ZERO).unwrap_err().to_string().contains("does not end"));
        let folder = format!("/proc/{}", process.id());
        drop(process);
        assert!(!std::fs::exists(folder).unwrap());
    }
}
