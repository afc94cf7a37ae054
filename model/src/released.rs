//! The types of version 0.1.0 that cannot grow, as a thin layer over the richer ones in [`internal`].
//!
//! Programs use them, and they are the encodings of the first protocol, so no field or variant may be
//! added, removed or moved. A conversion from a richer type drops what the first release did not know.

use std::collections::BTreeMap;
use std::fmt;
use std::time::Duration;

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::internal::{self, FailureKind};
use crate::rules::Rule;
use crate::{BlobRef, Checkpointing, Content, Digest, Input, Job, Output, Plan, TaskNumber, Text, Tree};

/// What tasks need, or what a node has.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Needs {
    /// The number of slots.
    pub cpus: u32,
    /// Bytes of memory.
    pub memory: u64,
    /// Bytes of disk.
    pub disk: u64,
}

impl Needs {
    /// Whether `room` has at least this many slots, and this much memory and disk.
    pub fn fits(self, room: Self) -> bool {
        internal::Needs::from(self).fits(room.into())
    }
}

/// The sum saturates.
impl std::ops::Add for Needs {
    type Output = Self;

    fn add(self, other: Self) -> Self {
        (internal::Needs::from(self) + other.into()).into()
    }
}

/// The difference stops at zero.
impl std::ops::Sub for Needs {
    type Output = Self;

    fn sub(self, other: Self) -> Self {
        (internal::Needs::from(self) - other.into()).into()
    }
}

impl std::iter::Sum for Needs {
    fn sum<I: Iterator<Item = Self>>(all: I) -> Self {
        all.map(internal::Needs::from).sum::<internal::Needs>().into()
    }
}

impl From<Needs> for internal::Needs {
    fn from(needs: Needs) -> Self {
        Self { cpus: needs.cpus, memory: needs.memory, disk: needs.disk }
    }
}

impl From<internal::Needs> for Needs {
    fn from(needs: internal::Needs) -> Self {
        Self { cpus: needs.cpus, memory: needs.memory, disk: needs.disk }
    }
}

impl Plan {
    /// What each task needs of its node.
    pub fn needs(&self) -> Needs {
        internal::Limits::of(self).needs().into()
    }
}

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
    /// The slots, memory and disk that the task takes.
    pub needs: Needs,
    /// How long the task may run.
    pub time: Option<Duration>,
    /// Whether a task needs the network.
    pub network: bool,
    /// The paths of the node's own files that the task needs.
    pub uses: Vec<Text>,
    /// How the task saves its state and continues from it, if it can.
    pub checkpoint: Option<Checkpointing>,
}

impl Task {
    /// The state that an earlier run has saved for this task.
    pub fn saved_state(&self) -> Option<&Input> {
        Some(&self.checkpoint.as_ref()?.from.as_ref()?.state)
    }

    /// The inputs and the saved state, which must be on the node before the task starts.
    pub fn shipped(&self) -> impl Iterator<Item = &Input> {
        self.inputs.iter().map(|(_, input)| input).chain(self.saved_state())
    }
}

impl From<Task> for internal::Task {
    fn from(task: Task) -> Self {
        Self {
            argv: task.argv,
            env: task.env,
            inputs: task.inputs,
            outputs: task.outputs,
            needs: task.needs.into(),
            time: task.time,
            network: task.network,
            uses: task.uses,
            checkpoint: task.checkpoint,
            ..Self::default()
        }
    }
}

impl From<internal::Task> for Task {
    fn from(task: internal::Task) -> Self {
        Self {
            argv: task.argv,
            env: task.env,
            inputs: task.inputs,
            outputs: task.outputs,
            needs: task.needs.into(),
            time: task.time,
            network: task.network,
            uses: task.uses,
            checkpoint: task.checkpoint,
        }
    }
}

impl Job {
    /// Expands one task into its command, inputs and outputs. The task must not be one that the job skips.
    pub fn task(&self, task: TaskNumber) -> Task {
        self.expand_task(task, internal::Limits::default()).into()
    }
}

/// What a node must know of a job to judge whether its tasks may run there.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
pub struct Request {
    /// The job's name.
    pub name: Option<String>,
    /// Whether the job was submitted on the node that owns it. On that node, the rules of the node and of its
    /// site do not bind such a job.
    pub is_from_here: bool,
    /// The slots, memory and disk that each task takes.
    pub needs: Needs,
    /// How long the longest task may run.
    pub time: Option<Duration>,
    /// Whether a task needs the network.
    pub network: bool,
    /// Whether a task can continue from a checkpoint.
    pub checkpoints: bool,
    /// The job's labels, which rules read as `job.KEY`.
    pub labels: BTreeMap<String, String>,
    /// The job's requirements.
    pub require: Vec<String>,
    /// The job's restrictions.
    pub avoid: Vec<String>,
}

impl Request {
    /// Describes a job.
    pub fn of(plan: &Plan, is_from_here: bool) -> Self {
        internal::Request::of(plan, is_from_here).into()
    }

    /// Whether a task takes what this request says, and runs for no longer than it says.
    pub fn covers(&self, task: &Task) -> bool {
        internal::Request::from(self.clone()).covers(&task.clone().into())
    }

    /// Makes this request say what a task really takes.
    pub fn fit_to(&mut self, task: &Task) {
        let mut request = internal::Request::from(std::mem::take(self));
        request.fit_to(&task.clone().into());
        *self = request.into();
    }

    /// Checks the job's name and labels, and parses its requirements and restrictions into rules.
    pub fn rules(&self) -> Result<Vec<Rule>, String> {
        internal::Request::from(self.clone()).rules()
    }
}

impl From<Request> for internal::Request {
    fn from(request: Request) -> Self {
        Self {
            name: request.name,
            is_from_here: request.is_from_here,
            needs: request.needs.into(),
            time: request.time,
            network: request.network,
            checkpoints: request.checkpoints,
            labels: request.labels,
            require: request.require,
            avoid: request.avoid,
        }
    }
}

impl From<internal::Request> for Request {
    fn from(request: internal::Request) -> Self {
        Self {
            name: request.name,
            is_from_here: request.is_from_here,
            needs: request.needs.into(),
            time: request.time,
            network: request.network,
            checkpoints: request.checkpoints,
            labels: request.labels,
            require: request.require,
            avoid: request.avoid,
        }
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
        internal::Outcome::from(self.clone()).is_success()
    }

    /// Whether another node might do better.
    pub fn blames_node(&self) -> bool {
        internal::Outcome::from(self.clone()).blames_node()
    }
}

impl fmt::Display for Outcome {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        internal::Outcome::from(self.clone()).fmt(f)
    }
}

impl From<Outcome> for internal::Outcome {
    fn from(outcome: Outcome) -> Self {
        match outcome {
            Outcome::Exited(code) => Self::Exited(code),
            Outcome::Signaled(signal) => Self::Signaled(signal),
            Outcome::Failed(message) => Self::failed(FailureKind::Other, message),
            Outcome::Unable(reason) => Self::Unable(reason),
        }
    }
}

impl From<internal::Outcome> for Outcome {
    fn from(outcome: internal::Outcome) -> Self {
        match outcome {
            internal::Outcome::Exited(code) => Self::Exited(code),
            internal::Outcome::Signaled(signal) => Self::Signaled(signal),
            internal::Outcome::Failed(failure) => Self::Failed(failure.message),
            internal::Outcome::Unable(reason) => Self::Unable(reason),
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
        internal::Report::bare(outcome.into()).into()
    }

    /// What two runs must have in common to agree: the outcome, stdout, and the names, bytes and
    /// executability of the outputs, whose decoded tree is given. Times and stderr may differ.
    pub fn fingerprint(&self, outputs: Option<&Tree>) -> Digest {
        internal::Report::from(self.clone()).fingerprint(outputs)
    }

    /// The blobs that the report names directly. The tree of outputs may name more.
    pub fn blobs(&self) -> impl Iterator<Item = BlobRef> + '_ {
        [&self.stdout, &self.stderr].into_iter().chain(&self.outputs).filter_map(Content::blob)
    }
}

impl From<Report> for internal::Report {
    fn from(report: Report) -> Self {
        Self {
            elapsed_ms: report.elapsed_ms,
            stdout: report.stdout,
            stderr: report.stderr,
            outputs: report.outputs,
            ..Self::bare(report.outcome.into())
        }
    }
}

impl From<internal::Report> for Report {
    fn from(report: internal::Report) -> Self {
        Self {
            outcome: report.outcome.into(),
            elapsed_ms: report.elapsed_ms,
            stdout: report.stdout,
            stderr: report.stderr,
            outputs: report.outputs,
        }
    }
}
