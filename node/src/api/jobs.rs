//! Jobs, their tasks and their results.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
pub(crate) use troc_client::internal::api::TaskResult;
use troc_model::{Input, JobId, JobSpec, NodeId, Report, TaskNumber, Text};

use super::Limit;

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Submission {
    pub(crate) spec: JobSpec,
    /// A snapshot for each input as typed. Its blobs were uploaded over the same connection.
    #[serde(default)]
    pub(crate) inputs: Vec<(Text, Input)>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    Queued,
    Running,
    Succeeded,
    Failed,
    Canceled,
    /// Of a task that its job was told not to run.
    Skipped,
}

impl State {
    pub(crate) fn has_ended(self) -> bool {
        !matches!(self, Self::Queued | Self::Running)
    }

    pub(crate) fn of(report: &Report) -> Self {
        if report.outcome.is_success() { Self::Succeeded } else { Self::Failed }
    }
}

impl std::fmt::Display for State {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
pub(crate) struct Counts {
    pub(crate) queued: u64,
    pub(crate) running: u64,
    pub(crate) succeeded: u64,
    pub(crate) failed: u64,
    pub(crate) canceled: u64,
    pub(crate) skipped: u64,
}

impl Counts {
    pub(crate) fn done(&self) -> u64 {
        self.succeeded + self.failed + self.skipped
    }
}

/// The counts that are not zero.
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

#[derive(Clone, Serialize, Deserialize, JsonSchema)]
pub(crate) struct JobStatus {
    pub(crate) id: JobId,
    /// Its place among its owner's jobs.
    pub(crate) seq: u64,
    pub(crate) name: Option<String>,
    /// Who submitted it.
    pub(crate) user: String,
    /// The start of the command, for people.
    pub(crate) command: String,
    pub(crate) state: State,
    pub(crate) total: u64,
    pub(crate) tasks: Counts,
    /// Tasks wait, and no known node with slots may run them.
    pub(crate) lacks_nodes: bool,
    /// Nodes that were given a task of it and would or could not run that.
    pub(crate) left_out: Vec<LeftOut>,
    /// RFC 3339, like `ended`.
    pub(crate) submitted: String,
    pub(crate) ended: Option<String>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize, JsonSchema)]
pub(crate) struct LeftOut {
    pub(crate) node: String,
    pub(crate) reason: String,
}

/// A node of this site that owns a job, or may.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Owner {
    pub(crate) id: NodeId,
    pub(crate) name: String,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct SiteJob {
    #[serde(flatten)]
    pub(crate) job: JobStatus,
    pub(crate) owner: String,
    pub(crate) owner_id: NodeId,
}

#[derive(Clone, Copy, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Age {
    #[default]
    Oldest,
    Newest,
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct JobsQuery {
    /// Which come first.
    pub(crate) order: Age,
    /// The last `seq` of the page before.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) after: Option<u64>,
    /// By default 1,000.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) limit: Option<Limit>,
}

#[derive(Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct StatusQuery {
    /// Hold the answer for a moment, or until the job ends.
    pub(crate) wait: bool,
}

#[derive(Clone, Copy, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Order {
    /// As the results were stored. `after` is a result's `seq`.
    #[default]
    Ended,
    /// By task number, which `after` is too.
    Task,
}

#[derive(Clone, Copy, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct ResultsQuery {
    pub(crate) order: Order,
    pub(crate) after: u64,
    /// By default 256, which is also the most.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) limit: Option<Limit>,
    /// Only those of failed tasks.
    pub(crate) failed: bool,
    /// Hold an empty answer for a moment. In task order, also stop at a task that has yet to end.
    pub(crate) wait: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct ResultsPage {
    /// As it stood when the results were read.
    pub(crate) job: JobStatus,
    pub(crate) results: Vec<TaskResult>,
    /// Whether the page was too small for all that there is.
    pub(crate) more: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct TaskStatus {
    pub(crate) task: TaskNumber,
    pub(crate) state: State,
    pub(crate) values: Vec<Text>,
    /// The program and its arguments.
    pub(crate) command: Vec<Text>,
    pub(crate) result: Option<TaskResult>,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Log {
    Stdout,
    Stderr,
}

impl std::fmt::Display for Log {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        self.serialize(f)
    }
}

#[derive(Clone, Copy, Default, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct LogQuery {
    /// How many bytes to leave out.
    pub(crate) offset: u64,
    /// The most bytes to give. A task that still runs gives at most 256 KiB at a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) limit: Option<u64>,
    /// Give nothing of any other attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub(crate) attempt: Option<u32>,
}

#[derive(Clone, Copy, Deserialize, JsonSchema)]
pub(crate) struct TimelineQuery {
    /// Give the tasks that ended after this `seq`, rather than the latest.
    pub(crate) after: Option<u64>,
    /// By default 1,000.
    pub(crate) limit: Option<Limit>,
}

/// Times are the owner's, in milliseconds since 1970.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Timeline {
    pub(crate) now_ms: u64,
    /// In the order of their `seq`.
    pub(crate) ended: Vec<EndedTask>,
    pub(crate) running: Vec<RunningTask>,
    /// Whether the page was too small for all that have ended.
    pub(crate) more: bool,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct EndedTask {
    pub(crate) seq: u64,
    pub(crate) task: TaskNumber,
    pub(crate) node: String,
    pub(crate) node_id: NodeId,
    pub(crate) state: State,
    pub(crate) started_ms: u64,
    pub(crate) ended_ms: u64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct RunningTask {
    pub(crate) task: TaskNumber,
    pub(crate) attempt: u32,
    pub(crate) node: String,
    pub(crate) node_id: NodeId,
    /// It is `now_ms` while the task's inputs or its result are on their way.
    pub(crate) started_ms: u64,
}

#[derive(Deserialize, JsonSchema)]
pub(crate) struct ExplainQuery {
    pub(crate) task: Option<TaskNumber>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Explained {
    pub(crate) job: JobId,
    pub(crate) task: Option<TaskNumber>,
    /// The task's, or else the job's.
    pub(crate) state: State,
    pub(crate) reasons: Vec<Reason>,
    /// Each rule's score on each node, while the job is open.
    pub(crate) assessments: Vec<super::NodeAssessment>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Reason {
    /// Its kind, for programs.
    pub(crate) code: String,
    pub(crate) text: String,
    pub(crate) remedy: Option<String>,
}
