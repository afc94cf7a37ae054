//! One task of a job.

use std::path::Path;
use std::time::Duration;

use bstr::ByteSlice;

use super::{Inherited, Needs, Resources, TaskSoftware};
use crate::{Checkpointing, Input, Job, Output, Text};

/// A task's place in its job, from 1.
pub type TaskNumber = u64;

/// All that a supplier needs to know to run one task.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Task {
    /// The program and its arguments.
    pub argv: Vec<Text>,
    /// Variables to add to a clean environment.
    pub env: Vec<(Text, Text)>,
    /// What the task inherits from its submitter's shell. None of it is in `env`.
    pub inherited: Inherited,
    /// What must appear at which path.
    pub inputs: Vec<(Text, Input)>,
    /// The paths of those inputs that the task may change.
    pub writable_inputs: Vec<Text>,
    /// The environments, programs and image that the task runs with.
    pub software: TaskSoftware,
    /// The GPUs and other counted resources that the task needs.
    pub resources: Resources,
    /// The numbers of the GPUs that the task's supplier has given it. They are never sent.
    pub gpu_units: Vec<u32>,
    /// What to bring back.
    pub outputs: Vec<Output>,
    /// The slots, memory and disk that the task takes.
    pub needs: Needs,
    /// How long the task may run.
    pub time: Option<Duration>,
    /// Whether the task needs the network.
    pub network: bool,
    /// The paths of the node's own files that the task needs.
    pub uses: Vec<Text>,
    /// How the task saves its state and continues from it, if it can.
    pub checkpoint: Option<Checkpointing>,
}

impl Task {
    /// Expands one task of a job. The task must not be one that the job skips.
    pub fn of(job: &Job, task: TaskNumber) -> Self {
        job.expand_task(task)
    }

    /// Takes out of the inherited `PATH` the folders that lie neither in the task's `uses` nor in its inputs.
    /// Their names tell of the submitter, and are of no use at another site.
    pub fn withhold_private_folders(&mut self) {
        let Some(path) = self.inherited.path.take() else { return };
        let provided = || self.uses.iter().chain(self.inputs.iter().map(|(path, _)| path));
        let is_used = |folder: &Path| provided().any(|outer| folder.starts_with(outer.as_path()));
        let kept: Vec<&[u8]> =
            path.split_str(":").filter(|&folder| is_used(Text::from(folder).as_path())).collect();
        self.inherited.path = (!kept.is_empty()).then(|| Text(kept.join(&b':')));
    }

    /// The state that an earlier run has saved for this task.
    pub fn saved_state(&self) -> Option<&Input> {
        Some(&self.checkpoint.as_ref()?.from.as_ref()?.state)
    }

    /// The inputs, the saved state and the software, which must be on the node before the task starts.
    pub fn shipped(&self) -> impl Iterator<Item = &Input> {
        self.placed().chain(self.software.all_bundles())
    }

    /// The inputs and the saved state, which are put in the task's folder.
    pub fn placed(&self) -> impl Iterator<Item = &Input> {
        self.inputs.iter().map(|(_, input)| input).chain(self.saved_state())
    }
}
