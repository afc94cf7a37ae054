//! One task of a job.

use std::collections::BTreeSet;
use std::path::Path;
use std::time::Duration;

use bstr::ByteSlice;

use super::{Inherited, Limits, Needs, Resources, TaskSoftware};
use crate::pipeline::{HeldInput, Holding, MadeInput, plain_path};
use crate::{Checkpointing, Input, Job, JobId, Output, Text};

/// A task's place in its job, from 1.
pub type TaskNumber = u64;

/// A warm process gets the inputs whose paths start like this as open files. They are not put in its folder.
const PASSED_PREFIX: &[u8] = b".passed/";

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
    /// What to keep on the node, for other tasks to read.
    pub temporaries: Vec<Output>,
    /// Those of the inputs that are temporaries, and so come from a worker and not from the owner.
    pub held_inputs: Vec<HeldInput>,
    /// The id by which users know the task's job, if the id of its run has another.
    pub job: Option<JobId>,
    /// Whether the task must see none of its node's own files, apart from the system's.
    pub is_sealed: bool,
    /// Whether to bring back what the task has left in its folder if it fails.
    pub keeps_failed_folder: bool,
    /// Whether the task is given to a *warm* process, which stays for the job's next task.
    pub is_warm: bool,
    /// Whether the task is handed back with its checkpoint when its `time` is over, and not killed.
    pub saves_at_time_limit: bool,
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
        job.expand_task(task, Limits::default())
    }

    /// The same, for a task whose limits have had this change.
    pub fn with_limits(job: &Job, task: TaskNumber, change: Limits) -> Self {
        job.expand_task(task, change)
    }

    /// Adds inputs that other tasks have made. Each takes the place of any snapshot at its path. `holding_of` says
    /// where a maker's temporaries are.
    pub fn add_made_inputs(
        &mut self,
        made: &[MadeInput],
        holding_of: impl Fn(TaskNumber) -> Option<Holding>,
    ) {
        let made_paths: BTreeSet<&Text> = made.iter().map(|input| &input.file.path).collect();
        self.inputs.retain(|(path, _)| made_paths.is_empty() || !made_paths.contains(&plain_path(path)));
        for MadeInput { file, maker, is_writable } in made {
            if let Some(holding) = holding_of(*maker).filter(|_| file.is_temporary) {
                self.held_inputs.push(HeldInput { index: self.inputs.len(), holding });
            }
            self.inputs.push((file.path.clone(), file.input.clone()));
            self.writable_inputs.extend(is_writable.then(|| file.path.clone()));
        }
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

    /// The name under which one of the task's inputs is passed to its warm process, if it is.
    pub fn passed_name<'a>(&self, path: &'a Text) -> Option<&'a [u8]> {
        path.strip_prefix(PASSED_PREFIX).filter(|_| self.is_warm)
    }

    /// Checks that a warm task needs nothing collected from its folder, because its process goes on using the folder.
    pub fn check_warm(&self) -> Result<(), String> {
        let needs_folder = self.outputs.len() > 1
            || self.checkpoint.is_some()
            || self.keeps_failed_folder
            || !self.temporaries.is_empty()
            || !self.held_inputs.is_empty();
        if self.is_warm && needs_folder {
            Err("a warm task can return nothing but its answer".into())
        } else {
            Ok(())
        }
    }

    /// Moves the passed inputs to the end, so that the other inputs have the same indices in
    /// [`without_passed_inputs`](Self::without_passed_inputs).
    pub fn put_passed_inputs_last(&mut self) {
        if self.is_warm {
            self.inputs.sort_by_key(|(path, _)| path.starts_with(PASSED_PREFIX));
        }
    }

    /// The task without the inputs that are passed. Tasks of one job can share a warm process if these are equal.
    pub fn without_passed_inputs(&self) -> Self {
        let mut lasting = self.clone();
        lasting.inputs.retain(|(path, _)| self.passed_name(path).is_none());
        lasting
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
