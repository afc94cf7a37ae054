//! The batches of an open job, and the steps of a pipeline.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troc_model::internal::Description;
use troc_model::{Input, TaskNumber, Text};

use super::Counts;

/// A sweep or a list of tasks, as one part of a job.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Batch {
    pub spec: Description,
    /// Each input's path as it was typed, with a snapshot of the input.
    #[serde(default)]
    pub inputs: Vec<(Text, Input)>,
}

/// Batches to add to an open job, all or none.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct Addition {
    pub batches: Vec<Batch>,
}

/// Where a batch is in its job.
#[derive(Clone, Copy, Debug, Serialize, Deserialize, JsonSchema)]
pub struct AddedBatch {
    /// The number of the batch's first task. The others follow it.
    pub first_task: TaskNumber,
    /// How many tasks the batch has.
    pub tasks: u64,
    /// This is false if the job had a batch with that key already.
    pub is_new: bool,
}

/// Which page of a job's batches to list.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default)]
pub struct BatchesQuery {
    /// List the batches whose tasks have higher numbers than this. An empty page is the last.
    pub after: TaskNumber,
}

/// A batch as its job has it.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ListedBatch {
    pub first_task: TaskNumber,
    pub spec: Description,
}

/// Where one step of a pipeline stands. Any other job has a single step without a name.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct StepStatus {
    pub name: Option<String>,
    pub first_task: TaskNumber,
    /// How many tasks the step has.
    pub total: u64,
    pub tasks: Counts,
    /// The steps whose outputs this one reads, or that it comes after.
    pub waits_for: Vec<String>,
    /// There is none until a node has reported on a task.
    pub usage: Option<UsageSummary>,
}

/// What the runs that gave results have used, against what they had asked for.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize, JsonSchema)]
pub struct UsageSummary {
    /// How many runs these figures are of.
    pub runs: u64,
    /// The highest peak of any run.
    pub peak_memory_bytes: u64,
    pub mean_peak_memory_bytes: u64,
    /// The sum over all runs, like the next two.
    pub cpu_ms: u64,
    pub elapsed_ms: u64,
    pub staging_ms: u64,
    /// The sum of each run's time, multiplied by its slots.
    pub slot_ms: u64,
    /// The time of the longest run.
    pub longest_ms: u64,
    /// The most slots that a run had.
    pub asked_cpus: u32,
    /// The highest memory limit that a run had, if any had one.
    pub asked_memory_bytes: Option<u64>,
    /// The longest time limit that a run had, if any had one.
    pub asked_time_ms: Option<u64>,
}
