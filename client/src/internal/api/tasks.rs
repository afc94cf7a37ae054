//! A job's tasks: their results, their logs, and when they ran.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troc_model::internal::{Inherited, TaskSoftware};
use troc_model::{Content, Input, JobId, NodeId, Output, Report, TaskNumber, Text};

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

/// Where a stream of results starts.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct StreamQuery {
    /// The `seq` of the last result that the client has.
    pub after: u64,
    /// Give each result with its `answer`.
    pub answers: bool,
}

/// A line of a stream of results.
#[derive(Clone, Debug, Serialize)]
pub struct StreamedResult {
    #[serde(flatten)]
    pub result: TaskResult,
    /// The bytes of the task's first output, if that is a file. For a warm process, they are its answer.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub answer: Option<Content>,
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
    #[serde(flatten)]
    pub usage: TaskUsage,
    /// The job in which the task ran, if this job has reused that result.
    #[serde(default)]
    pub reused_from: Option<JobId>,
    /// The encoded tree of what a failed task left, if the job has `keep_failed`. Its entry `0` is the task's folder.
    #[serde(default)]
    pub failed_folder: Option<Content>,
}

/// What a run used. A node of version 0.1.0 reports none of it.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TaskUsage {
    /// The most memory that the task's processes took at once.
    pub peak_memory_bytes: Option<u64>,
    /// The processor time of all the task's processes.
    pub cpu_ms: Option<u64>,
    /// How long it took to fetch the inputs and the software, and to make the task's folder.
    pub staging_ms: Option<u64>,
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
    /// The name of the task's step, if its job is a pipeline.
    #[serde(default)]
    pub step: Option<String>,
    /// Where the task runs, if it does.
    #[serde(default)]
    pub running: Option<RunningTask>,
}

/// Which page of a job's tasks to list.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TasksQuery {
    /// The number of the last task of the previous page. An empty page is the last.
    pub after: TaskNumber,
    /// List only the tasks that run.
    pub running: bool,
    /// List only the tasks that have failed.
    pub failed: bool,
}

/// Which of a job's tasks to search, by their state.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum TaskFilter {
    Running,
    Succeeded,
    Failed,
}

/// What to look for among a job's tasks.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct TaskSearch {
    /// Find the tasks with this text in a value or in their step's name, or in their command if they have
    /// no value. Case does not matter. Without a text, every task is found.
    pub search: String,
    /// Look only at the tasks in this state.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub state: Option<TaskFilter>,
    /// The `next` of the previous page.
    pub after: TaskNumber,
    /// The most tasks to list. The default is 256, and no page has more.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub limit: Option<Limit>,
}

/// A page of the tasks that a search has found. One request looks at no more than a million tasks, so a page may
/// be short, or empty, and yet not the last.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct FoundTasks {
    pub tasks: Vec<TaskStatus>,
    /// The task after which the search goes on. The last page has none.
    pub next: Option<TaskNumber>,
}

/// A run that did not give its task the result, or whose result a retry has replaced.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Attempt {
    /// Attempts that were stored later have a higher `seq`.
    pub seq: u64,
    pub task: TaskNumber,
    pub attempt: u32,
    /// The name of the node that had the run.
    pub node: String,
    /// Why the run ended, for people.
    pub cause: String,
    /// The kind of failure, such as `out_of_memory`, if the task failed for a reason of its own.
    pub kind: Option<String>,
    /// When the attempt, or the result that a retry has replaced, was stored, in milliseconds since 1970.
    pub ended_ms: u64,
    pub elapsed_ms: u64,
    pub peak_memory_bytes: Option<u64>,
    /// Whether the run was canceled, and what it had printed is kept.
    pub has_logs: bool,
}

/// Which page of a job's attempts to list.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct AttemptsQuery {
    /// The `seq` of the last attempt of the previous page. An empty page is the last.
    pub after: u64,
    /// List only the attempts at this task.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub task: Option<TaskNumber>,
}

/// All that a node needs to make a task's sandbox. The job's `/blobs` has its files while this connection lasts.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct TaskSetup {
    pub command: Vec<Text>,
    pub env: Vec<(Text, Text)>,
    pub inherited: Inherited,
    pub inputs: Vec<(Text, Input)>,
    pub writable_inputs: Vec<Text>,
    pub software: TaskSoftware,
    /// What the task brings back, and its temporaries.
    pub outputs: Vec<Output>,
    pub cpus: u32,
    /// The task's memory limit, or 0.
    pub memory_bytes: u64,
    /// The task's disk limit, or 0.
    pub disk_bytes: u64,
    pub gpus: u32,
    pub network: bool,
    pub uses: Vec<Text>,
    /// Whether the task sees none of the paths that its node exposes.
    pub is_sealed: bool,
    /// Where the task keeps its state, if it does.
    pub checkpoint: Option<Text>,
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
    #[serde(flatten)]
    pub usage: TaskUsage,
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
