//! A job's tasks: their results, their logs, and when they ran.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troc_model::{NodeId, Report, TaskNumber, Text};

use super::{JobStatus, Limit, State};

/// The order in which results are listed.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Order {
    /// In the order in which they were stored. The query's `after` is a result's `seq`.
    #[default]
    Ended,
    /// In the order of their tasks. The query's `after` is a task's number.
    Task,
}

/// Which page of a job's results to list.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct ResultsQuery {
    pub order: Order,
    /// The `seq` or the task of the last result of the previous page.
    pub after: u64,
    /// The most results to list. The default is 256, and no page has more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<Limit>,
    /// List only the results of failed tasks.
    pub failed: bool,
    /// If there is no result to list, wait a moment for one. In task order, also end the page before the
    /// first task that has not ended.
    pub wait: bool,
}

/// The result of one task.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TaskResult {
    /// Results that were stored later have a higher `seq`.
    pub seq: u64,
    pub task: TaskNumber,
    pub attempt: u32,
    /// The name of the node that ran the task.
    pub node: String,
    pub node_id: NodeId,
    /// The nodes that got another result and were outvoted, if the job has `verify`.
    pub dissenters: Vec<String>,
    /// When the result was stored, in milliseconds since 1970.
    pub ended_ms: u64,
    pub report: Report,
}

/// A page of a job's results.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ResultsPage {
    /// The job's status when the results were read.
    pub job: JobStatus,
    pub results: Vec<TaskResult>,
    /// Whether more results are ready than fit on this page.
    pub more: bool,
}

/// Where one task stands.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TaskStatus {
    pub task: TaskNumber,
    pub state: State,
    /// The task's values from the job's sweep.
    pub values: Vec<Text>,
    /// The program and its arguments.
    pub command: Vec<Text>,
    pub result: Option<TaskResult>,
}

/// One of a task's two logs.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Log {
    Stdout,
    Stderr,
}

display_as_in_json!(Log);

/// Which part of a log to get.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct LogQuery {
    /// How many bytes to leave out at the start.
    pub offset: u64,
    /// The most bytes to give. A task that still runs gives at most 256 KiB at a time.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<u64>,
    /// Give nothing unless the log is from this attempt.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub attempt: Option<u32>,
}

/// Which page of a timeline to get.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct TimelineQuery {
    /// List the tasks that ended after this `seq`. By default, the latest are listed.
    pub after: Option<u64>,
    /// The most ended tasks to list, by default 1,000.
    pub limit: Option<Limit>,
}

/// When and where a job's tasks ran. Times are by the owner's clock, in milliseconds since 1970.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Timeline {
    pub now_ms: u64,
    /// The tasks that have ended, in the order of their `seq`.
    pub ended: Vec<EndedTask>,
    pub running: Vec<RunningTask>,
    /// Whether more tasks have ended than fit on this page.
    pub more: bool,
}

/// A task in a timeline that has ended.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct EndedTask {
    pub seq: u64,
    pub task: TaskNumber,
    pub node: String,
    pub node_id: NodeId,
    pub state: State,
    pub started_ms: u64,
    pub ended_ms: u64,
}

/// A task in a timeline that is running.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RunningTask {
    pub task: TaskNumber,
    pub attempt: u32,
    pub node: String,
    pub node_id: NodeId,
    /// When the process started. This equals `now_ms` while the task's inputs or its result are on their way.
    pub started_ms: u64,
}
