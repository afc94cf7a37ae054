//! Runs an administrator's command in a process group of its own, so that it can be killed with its children.

use std::io;
use std::process::ExitStatus;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::process::{Child, Command};

/// With this id, a new process leads a new process group.
const NEW_GROUP: i32 = 0;

/// Dropping this value kills the whole group, unless the command has been waited for.
pub(crate) struct ProcessGroup {
    pub(crate) leader: Child,
}

impl ProcessGroup {
    pub(crate) fn spawn(command: &mut Command) -> io::Result<Self> {
        Ok(Self { leader: command.process_group(NEW_GROUP).spawn()? })
    }

    /// Waits for the command itself, and not for what it has started in the background.
    pub(crate) async fn wait(&mut self) -> io::Result<ExitStatus> {
        self.leader.wait().await
    }
}

impl Drop for ProcessGroup {
    fn drop(&mut self) {
        if let Some(group) = self.leader.id().and_then(|id| Pid::from_raw(id as i32)) {
            _ = kill_process_group(group, Signal::KILL);
        }
    }
}
