//! What every kind of provider knows about its pool, and how it names and configures the pool's nodes.

use std::ffi::OsStr;
use std::net::{IpAddr, SocketAddr};
use std::path::PathBuf;

use anyhow::Result;
use tokio::process::Command;
use troc_model::NodeId;
use troc_scheduler::pool::Number;

use super::run_program::run_program;
use crate::config::PoolConfig;

/// With this port, a node picks free ports.
const ANY_PORT: u16 = 0;

/// One pool's provider. It keeps no state, so the caller makes a new one for each call.
pub(crate) struct Provider {
    /// The pool's name.
    pub(crate) pool: String,
    pub(crate) config: PoolConfig,
    /// The node that manages the pool.
    pub(crate) manager: NodeId,
    /// The address that the manager listens on.
    pub(crate) listen: IpAddr,
    /// The path of the running `troc` binary.
    pub(crate) troc: PathBuf,
    /// The folder that holds the homes of a local pool's nodes.
    pub(crate) homes: PathBuf,
    /// The folder in which the provider's programs run.
    pub(crate) folder: PathBuf,
}

/// Returns what the names of a pool's nodes start with. That includes the start of the manager's id, because
/// other managers may use the same cluster.
pub(crate) fn prefix(pool: &str, manager: NodeId) -> String {
    format!("{pool}-{manager:.6}-")
}

impl Provider {
    pub(super) fn name_prefix(&self) -> String {
        prefix(&self.pool, self.manager)
    }

    pub(super) fn node_name(&self, number: Number) -> String {
        format!("{}{number}", self.name_prefix())
    }

    /// Returns the arguments of `troc node` for a rented node, which reads its token from stdin. The node
    /// takes free ports, because several nodes may share a machine.
    pub(super) fn node_arguments(&self, name: &str, ip: IpAddr) -> Vec<String> {
        let mut arguments = vec![
            "--join=@/dev/stdin".into(),
            format!("--set=node.name={name}"),
            format!("--set=node.slots={}", self.config.terms.slots),
            format!("--set=node.listen={}", SocketAddr::new(ip, ANY_PORT)),
        ];
        arguments.extend(self.config.set.iter().map(|setting| format!("--set={setting}")));
        arguments
    }

    /// Makes the command for one of the provider's programs.
    pub(super) fn command(&self, program: impl AsRef<OsStr>) -> Command {
        let mut command = Command::new(program);
        // A node that the program starts must not take the manager's home.
        command.current_dir(&self.folder).env_remove("TROC_HOME");
        command
    }

    /// Runs a command within the pool's timeout, and returns its stdout. Errors call the command `title`.
    pub(super) async fn run(&self, title: &str, command: &mut Command, input: &str) -> Result<String> {
        run_program(title, command, input, self.config.terms.timeout).await
    }
}
