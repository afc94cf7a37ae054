//! What lets a task go on where it left off.

use std::time::Duration;

use serde::{Deserialize, Serialize};

use crate::{Input, Text};

/// A snapshot of the path in which a task keeps its state.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpoint {
    /// The file or folder.
    pub state: Input,
    /// How long the task had run by then, in all its runs.
    pub work: Duration,
}

/// How a task is carried over to its next run.
#[derive(Clone, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub struct Checkpointing {
    /// Where it keeps its state.
    pub path: Text,
    /// How often that is saved while it runs.
    pub every: Option<Duration>,
    /// What is to be at the path when it starts.
    pub from: Option<Checkpoint>,
}
