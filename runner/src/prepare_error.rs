//! The reasons for which a runner refuses to prepare a task.

use std::io;

use troc_model::Text;

/// Why a task's folder cannot be made.
#[derive(Debug, thiserror::Error)]
pub enum PrepareError {
    /// The path of an input or output is one that no node could use.
    #[error("the path `{path}` {fault}")]
    Path {
        /// The path as the user typed it.
        path: Text,
        /// What is wrong with the path.
        fault: &'static str,
    },
    /// An output's pattern is not valid.
    #[error("{0}")]
    Glob(String),
    /// This node cannot put anything at an absolute path.
    #[error(
        "the absolute path `{0}` needs a mount namespace, which this node may not make; use a relative \
         path, or allow user namespaces on the node"
    )]
    Absolute(Text),
    /// The task is a guest, and would not get the full sandbox.
    #[error("this node takes no guests: {0}")]
    Guest(String),
    /// The task asks for the network, which this node does not allow.
    #[error("this node gives tasks no network; its administrator can set sandbox.network")]
    Network,
    /// The task would not find a path that it uses.
    #[error("`{0}`, named by --use, does not exist on this node or is not in its sandbox.expose")]
    NotOffered(Text),
    /// The node's disk failed, or the sandbox cannot be made.
    #[error("cannot make the task's sandbox: {0}")]
    Io(#[from] io::Error),
}
