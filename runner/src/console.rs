//! Lets a person work in a task's sandbox.

use std::io;
use std::os::fd::OwnedFd;
use std::process::Stdio;
use std::sync::OnceLock;

static ATTACHED: OnceLock<Console> = OnceLock::new();

/// What a task reads and writes if its [`Provisions`](crate::internal::Provisions) say so. A terminal here becomes the
/// task's controlling terminal, so it must be a new one that no session has.
pub struct Console {
    /// The task's stdin.
    pub input: OwnedFd,
    /// The task's stdout and stderr.
    pub output: OwnedFd,
}

impl Console {
    /// Makes this the console of the whole process, unless that has one. Call it before making a runner.
    pub fn attach(self) {
        let _ = ATTACHED.set(self);
    }
}

/// The stdout and the stderr of a new supervisor, which are how it gets the console's input and output.
pub(crate) fn streams_for_supervisor() -> io::Result<(Stdio, Stdio)> {
    Ok(match ATTACHED.get() {
        Some(Console { input, output }) => (input.try_clone()?.into(), output.try_clone()?.into()),
        None => (Stdio::null(), Stdio::null()),
    })
}
