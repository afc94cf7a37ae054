//! Jobs: submitting and listing them, and why they wait.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troc_model::internal::Description;
use troc_model::{Input, JobId, NodeId, Report, TaskNumber, Text};

use super::Batch;
use super::{Limit, NodeAssessment};

/// A job to be run.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Submission {
    pub spec: Description,
    /// Each input's path as it was typed, with a snapshot of the input. The snapshots' blobs must have been
    /// uploaded by the same user.
    #[serde(default)]
    pub inputs: Vec<(Text, Input)>,
    /// The further steps of a pipeline. `spec` is then its first step, and says what holds for the whole job.
    #[serde(default, skip_serializing_if = "Vec::is_empty")]
    pub later_steps: Vec<Batch>,
}

/// The state of a job or of a task.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum State {
    Queued,
    Running,
    Succeeded,
    Failed,
    Canceled,
    /// The job was told not to run this task, or what it waits for has failed or was canceled.
    Skipped,
}

impl State {
    /// Whether nothing more will happen, unless the job is retried.
    pub fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }

    /// The state of a task that has ended with this report.
    pub fn of(report: &Report) -> Self {
        if report.outcome.is_success() { Self::Succeeded } else { Self::Failed }
    }
}

display_as_in_json!(State);

/// How many of a job's tasks are in each state.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct Counts {
    pub queued: u64,
    pub running: u64,
    pub succeeded: u64,
    pub failed: u64,
    pub canceled: u64,
    pub skipped: u64,
}

impl Counts {
    /// How many tasks have a result or were skipped.
    pub fn done(&self) -> u64 {
        self.succeeded + self.failed + self.skipped
    }
}

/// Prints the counts that are not zero, such as "3 succeeded, 1 running".
impl std::fmt::Display for Counts {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        let counts = [
            (self.succeeded, State::Succeeded),
            (self.failed, State::Failed),
            (self.canceled, State::Canceled),
            (self.skipped, State::Skipped),
            (self.running, State::Running),
            (self.queued, State::Queued),
        ];
        let parts =
            counts.iter().filter(|(count, _)| *count > 0).map(|(count, state)| format!("{count} {state}"));
        f.write_str(&parts.collect::<Vec<_>>().join(", "))
    }
}

/// Where a job stands.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct JobStatus {
    pub id: JobId,
    /// The job's number among the jobs of its owner, in the order of submission.
    pub seq: u64,
    pub name: Option<String>,
    /// The user who submitted the job.
    pub user: String,
    /// The start of the command, for people.
    pub command: String,
    pub state: State,
    /// How many tasks the job has.
    pub total: u64,
    pub tasks: Counts,
    /// Whether the job takes further batches of tasks.
    #[serde(default)]
    pub open: bool,
    /// Whether the job has steps or was ever open. Its tasks are then described by `/batches`, and not by `/spec`.
    #[serde(default)]
    pub has_batches: bool,
    /// Whether tasks are waiting, and no known node with slots may run them.
    pub lacks_nodes: bool,
    /// How many nodes are fetching or unpacking the job's inputs or software.
    #[serde(default)]
    pub nodes_setting_up: u64,
    /// Why the job cannot go on for now: its owner starts no task, or a result waits at its supplier.
    pub held: Option<String>,
    /// The nodes that were given a task of this job, and would not or could not run it.
    pub left_out: Vec<LeftOut>,
    /// When the job was submitted, in RFC 3339.
    pub submitted: String,
    /// When the job ended, in RFC 3339.
    pub ended: Option<String>,
}

/// A node that gets no more tasks of a job.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
pub struct LeftOut {
    /// The node's name.
    pub node: String,
    pub reason: String,
}

/// A node whose results of a job `--verify` has outvoted.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Dissenter {
    /// The node and its site, as in a result's `dissenters`.
    pub node: String,
    /// On how many tasks it was outvoted.
    pub tasks: u64,
    /// The lowest of those tasks.
    pub first_task: TaskNumber,
}

/// A node of this site that owns a job, or that can be given one to own.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Owner {
    pub id: NodeId,
    pub name: String,
}

/// A job of any node of this site.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct SiteJob {
    #[serde(flatten)]
    pub job: JobStatus,
    /// The name of the node that owns the job.
    pub owner: String,
    pub owner_id: NodeId,
}

/// Which jobs come first in a list.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Age {
    #[default]
    Oldest,
    Newest,
}

/// Which jobs to list, by how far they have come.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum JobFilter {
    /// Those that are queued or running.
    Unfinished,
    Succeeded,
    /// Those that have failed, or were skipped because a job that they waited for has failed.
    Failed,
    Canceled,
}

/// Which page of jobs to list.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct JobsQuery {
    /// Which jobs come first.
    pub order: Age,
    /// The `seq` of the last job of the previous page.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub after: Option<u64>,
    /// The most jobs to list, by default 1,000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<Limit>,
    /// List only the jobs with this text in their id, name, user or the start of their command. The case of
    /// ASCII letters does not matter.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub search: Option<String>,
    /// List only the jobs in this state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<JobFilter>,
}

/// For how long a job has worked.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct WorkingTime {
    /// The time in which at least one of the job's tasks ran, with the attempts that gave no result.
    pub working_ms: u64,
}

/// When to answer with a job's status.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StatusQuery {
    /// Delay the answer for a moment, or until the job ends.
    pub wait: bool,
}

/// How much of a job's description to give.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct SpecQuery {
    /// Include the key `options`, which a command line of version 0.1.0 cannot read.
    pub options: bool,
}

/// What to explain.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct ExplainQuery {
    /// Explain this task, and not the whole job.
    pub task: Option<TaskNumber>,
}

/// Why a job or a task waits, or why it failed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Explained {
    pub job: JobId,
    pub task: Option<TaskNumber>,
    /// The state of the task if one was asked about, and otherwise of the job.
    pub state: State,
    pub reasons: Vec<Reason>,
    /// Each rule's score on each node. There are none once the job has ended.
    pub assessments: Vec<NodeAssessment>,
}

/// One reason why a job or a task waits, or why it failed.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Reason {
    /// The kind of reason, for programs.
    pub code: String,
    /// The reason, for people.
    pub text: String,
    /// What would help.
    pub remedy: Option<String>,
}
