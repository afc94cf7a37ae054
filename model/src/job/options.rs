//! The options that jobs have gained since the first release, whose [`JobSpec`](crate::JobSpec) cannot grow.
//!
//! The types here are sent in the API and stored in the journal as JSON. A new field needs a default, and is
//! left out while it has that default. A node refuses a job with a field that it does not know.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Inherited, LongList, Software};
use crate::internal::Resources;
use crate::units::{Size, Span};
use crate::{GridId, JobId, Text};

/// The options of a job that version 0.1.0 does not have.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobOptions {
    /// Run the command, or that of each listed task, as a script for `bash -euo pipefail`.
    #[serde(skip_serializing_if = "is_default")]
    pub bash: bool,
    /// Those of the job's `inputs` of which each task gets its own copy, to change as it likes.
    #[serde(skip_serializing_if = "is_default")]
    pub writable_inputs: Vec<Text>,
    /// Inputs that stand for any number of paths, each with those paths. An input is spelled here with a
    /// task's values filled in. In a glob, a `\` comes before each of `*?[]\` that is part of a value.
    #[serde(skip_serializing_if = "is_default")]
    pub input_matches: Vec<(Text, Vec<Text>)>,
    /// What tasks inherit from the shell in which the job was submitted.
    #[serde(skip_serializing_if = "is_default")]
    pub inherited: Inherited,
    /// The environments, programs and image that travel with the job.
    #[serde(skip_serializing_if = "is_default")]
    pub software: Software,
    /// How many `gpus`, and units of other counted resources, each task needs.
    #[serde(skip_serializing_if = "is_default")]
    pub resources: Resources,
    /// The options of the job's listed tasks, in the same order. The list may end early.
    #[serde(skip_serializing_if = "is_default")]
    pub tasks: Vec<TaskOptions>,
    /// `memory` doubles for a task that runs out of it, up to this.
    #[serde(skip_serializing_if = "is_default")]
    pub most_memory: Option<Size>,
    /// `disk` doubles for a task that runs out of it, up to this.
    #[serde(skip_serializing_if = "is_default")]
    pub most_disk: Option<Size>,
    /// `time` doubles for a task that runs out of it, up to this.
    #[serde(skip_serializing_if = "is_default")]
    pub most_time: Option<Span>,
    /// Bring back what a failed task has left in its folder.
    #[serde(skip_serializing_if = "is_default")]
    pub keep_failed: bool,
    /// Skip the tasks that the same user has run before, and hide the nodes' own files from the others.
    #[serde(skip_serializing_if = "is_default")]
    pub reuse: bool,
    /// The job takes further batches of tasks until it is closed. It may then start without a command.
    #[serde(skip_serializing_if = "is_default")]
    pub open: bool,
    /// A name of the sender's choosing. If a job or a batch of that name exists, sending it again changes nothing.
    #[serde(skip_serializing_if = "is_default")]
    pub key: Option<String>,
    /// The jobs of the same owner that must have succeeded before any task starts.
    #[serde(skip_serializing_if = "is_default")]
    pub after_jobs: Vec<JobId>,
    /// What the tasks are as a step of a pipeline, if they are one.
    #[serde(skip_serializing_if = "is_default")]
    pub step: Option<Step>,
    /// The groups of the sweep whose values are in blobs.
    #[serde(skip_serializing_if = "is_default")]
    pub lists: Vec<LongList>,
    /// The command's process stays for the job's next task, and answers each task over its stdin. The answer is the
    /// task's one output.
    #[serde(skip_serializing_if = "is_default")]
    pub warm: bool,
    /// Cancel the job once no client follows its stream of results.
    #[serde(skip_serializing_if = "is_default")]
    pub ends_with_client: bool,
    /// Further grids that tasks may go to, besides the job's `grid`.
    #[serde(skip_serializing_if = "is_default")]
    pub more_grids: Vec<GridId>,
}

/// The options that only a step of a pipeline has.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Step {
    /// The step's name, which no other step of its job has.
    pub name: String,
    /// The steps all of whose tasks must have succeeded before any task of this step starts.
    #[serde(skip_serializing_if = "is_default")]
    pub after: Vec<String>,
    /// Paths or globs of the outputs that stay on their workers, for other steps to read.
    #[serde(skip_serializing_if = "is_default")]
    pub temporaries: Vec<Text>,
    /// Those of the step's `inputs` that other tasks make, and that therefore have no snapshots.
    #[serde(skip_serializing_if = "is_default")]
    pub made_inputs: Vec<Text>,
}

/// The options of a listed task that version 0.1.0 does not have. They add to the job's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct TaskOptions {
    /// Run the command as a script for `bash -euo pipefail`.
    #[serde(skip_serializing_if = "is_default")]
    pub bash: bool,
    /// Those of the task's `inputs` of which it gets its own copy, to change as it likes.
    #[serde(skip_serializing_if = "is_default")]
    pub writable_inputs: Vec<Text>,
}

impl JobOptions {
    /// The options of one task: the job's, and its own if it is the listed task with this index.
    pub(super) fn of_task(&self, index: usize) -> TaskOptions {
        let mut options = self.tasks.get(index).cloned().unwrap_or_default();
        options.bash |= self.bash;
        options.writable_inputs.extend_from_slice(&self.writable_inputs);
        options
    }

    pub(crate) fn has_writable_inputs(&self) -> bool {
        !self.writable_inputs.is_empty() || self.tasks.iter().any(|task| !task.writable_inputs.is_empty())
    }
}

pub(super) fn is_default<T: Default + PartialEq>(value: &T) -> bool {
    *value == T::default()
}
