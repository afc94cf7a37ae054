//! One task, and what came of it.

use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::{
    BlobRef, Checkpointing, Content, Digest, Entry, EntryKind, Hasher, Input, Needs, Output, Stamp, Text,
    Tree, codec,
};

/// A task's place in its job, from 1.
pub type TaskNumber = u64;

/// All that a supplier needs to know to run one task.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Task {
    /// The program and its arguments.
    pub argv: Vec<Text>,
    /// Variables to add to a clean environment.
    pub env: Vec<(Text, Text)>,
    /// What must appear at which path.
    pub inputs: Vec<(Text, Input)>,
    /// What to bring back.
    pub outputs: Vec<Output>,
    /// What it takes of its node.
    pub needs: Needs,
    /// How long it may run.
    pub time: Option<Duration>,
    /// Whether it needs the network.
    pub network: bool,
    /// What it needs of the node's own files.
    pub uses: Vec<Text>,
    /// How it goes on from an earlier run, if it can.
    pub checkpoint: Option<Checkpointing>,
}

impl Task {
    /// The state that an earlier run has left for it.
    pub fn saved_state(&self) -> Option<&Input> {
        Some(&self.checkpoint.as_ref()?.from.as_ref()?.state)
    }

    /// All that must be on its node before it starts.
    pub fn shipped(&self) -> impl Iterator<Item = &Input> {
        self.inputs.iter().map(|(_, input)| input).chain(self.saved_state())
    }
}

/// How a run of a task ended.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "snake_case")]
pub enum Outcome {
    /// The process exited with this status.
    Exited(i32),
    /// This signal ended the process.
    Signaled(i32),
    /// The task failed for a reason of its own, such as a missing output.
    Failed(String),
    /// The node could not stage or launch it.
    Unable(String),
}

impl Outcome {
    /// Whether the task succeeded.
    pub fn is_success(&self) -> bool {
        *self == Self::Exited(0)
    }

    /// Whether another node might do better. A shell exits with 126 or 127 for a program that it
    /// cannot run or find.
    pub fn blames_node(&self) -> bool {
        matches!(self, Self::Unable(_) | Self::Exited(126 | 127))
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Exited(code) => write!(f, "exit code {code}"),
            Self::Signaled(signal) => write!(f, "killed by signal {signal}"),
            Self::Failed(reason) | Self::Unable(reason) => f.write_str(reason),
        }
    }
}

/// The result of one run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
pub struct Report {
    /// How it ended.
    pub outcome: Outcome,
    /// How long its process ran, in milliseconds.
    pub elapsed_ms: u64,
    /// What it printed.
    pub stdout: Content,
    /// What it printed as errors.
    pub stderr: Content,
    /// The encoded tree of its outputs, laid out as [`Output`] says.
    pub outputs: Option<Content>,
}

impl Report {
    /// A report of a run that left nothing.
    pub fn bare(outcome: Outcome) -> Self {
        Self { outcome, elapsed_ms: 0, stdout: Content::default(), stderr: Content::default(), outputs: None }
    }

    /// What two runs must have in common to agree: the outcome, stdout, and the names, bytes and
    /// executability of the outputs, whose decoded tree is given. Times and stderr may differ.
    pub fn fingerprint(&self, outputs: Option<&Tree>) -> Digest {
        let plain = |stamp: &Stamp| Stamp { mode: stamp.mode & 0o100, modified_ns: 0 };
        let mut hasher = Hasher::default();
        hasher.update(&codec::encode(&(&self.outcome, &self.stdout)));
        for Entry { path, kind } in outputs.map_or(&[][..], Tree::entries) {
            let kind = match kind {
                EntryKind::Folder(stamp) => EntryKind::Folder(plain(stamp)),
                EntryKind::File(stamp, content) => EntryKind::File(plain(stamp), content.clone()),
                EntryKind::Link(_) => kind.clone(),
            };
            hasher.update(&codec::encode(&(path, kind)));
        }
        hasher.finish()
    }

    /// The blobs that it names directly. The tree of outputs may name more.
    pub fn blobs(&self) -> impl Iterator<Item = BlobRef> + '_ {
        [&self.stdout, &self.stderr].into_iter().chain(&self.outputs).filter_map(Content::blob)
    }
}
