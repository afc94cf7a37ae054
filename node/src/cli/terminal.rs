//! Passing this command's stdin and stdout to a task. A terminal is not passed itself: the task gets a new one, so it
//! cannot type into the user's shell.

use std::fs::File;
use std::io::{self, IsTerminal};
use std::os::fd::AsFd;

use anyhow::{Context, Result};
use rustix::pty::{self, OpenptFlags};
use rustix::termios::{self, OptionalActions, Termios};
use troc_runner::internal::Console;

/// The user's terminal, which gets its settings back when this is dropped.
pub(super) struct RawTerminal(Termios);

impl Drop for RawTerminal {
    fn drop(&mut self) {
        _ = termios::tcsetattr(io::stdin(), OptionalActions::Drain, &self.0);
    }
}

/// The end of a task's terminal that this command reads and writes.
pub(super) struct TaskTerminal(File);

/// Makes the console of this process's tasks. It is a new terminal if stdin is one.
pub(super) fn attach_console() -> Result<Option<TaskTerminal>> {
    if !io::stdin().is_terminal() {
        Console {
            input: io::stdin().as_fd().try_clone_to_owned()?,
            output: io::stdout().as_fd().try_clone_to_owned()?,
        }
        .attach();
        return Ok(None);
    }
    let flags = OpenptFlags::RDWR | OpenptFlags::NOCTTY | OpenptFlags::CLOEXEC;
    let outer = pty::openpt(flags).context("cannot make a terminal")?;
    pty::unlockpt(&outer)?;
    termios::tcsetwinsize(&outer, termios::tcgetwinsize(io::stdin())?)?;
    let inner = pty::ioctl_tiocgptpeer(&outer, flags)?;
    Console { input: inner.try_clone()?, output: inner }.attach();
    Ok(Some(TaskTerminal(outer.into())))
}

impl TaskTerminal {
    /// Starts to copy the user's keys to the task, and its output back.
    pub(super) fn connect(self) -> Result<RawTerminal> {
        let saved = termios::tcgetattr(io::stdin())?;
        let mut raw = saved.clone();
        raw.make_raw();
        termios::tcsetattr(io::stdin(), OptionalActions::Now, &raw)?;
        let terminal = RawTerminal(saved);
        // The standard library's stdout would hold a prompt back until its line ends.
        let mut screen = File::from(io::stdout().as_fd().try_clone_to_owned()?);
        let (mut to_task, mut from_task) = (self.0.try_clone()?, self.0);
        std::thread::spawn(move || io::copy(&mut io::stdin(), &mut to_task));
        std::thread::spawn(move || io::copy(&mut from_task, &mut screen));
        Ok(terminal)
    }
}
