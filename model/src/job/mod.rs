//! A job: one command template, a sweep over its values, and the inputs that these name.

mod checks;
mod description;
mod environment;
mod first_release;
mod form;
mod inputs;
mod job_plan;
mod long_list;
mod options;
mod plan;
mod software;
mod spec;

use std::collections::BTreeMap;

pub(crate) use self::checks::{BYTES_PER_WORD, MAX_TASK_BYTES};
pub use self::description::Description;
use self::environment::thread_variables;
pub use self::environment::{Inherited, LOCALE_VARIABLES};
pub use self::first_release::spec_for_first_release;
pub use self::inputs::InputPattern;
pub use self::job_plan::JobPlan;
pub use self::long_list::{ListBytes, LongList};
pub use self::options::{JobOptions, Step, TaskOptions};
pub use self::plan::Plan;
pub use self::software::{Glibc, Platform, Software, TaskSoftware, is_link_path, join_folders};
pub use self::spec::{JobSpec, ListedTask};
use crate::internal::{Limits, Task};
use crate::{Checkpointing, Content, Input, RemoteUrl, SweepError, TaskNumber, Text};

pub(crate) const MAX_NAME_BYTES: usize = 200;

/// Why a description is not a job.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum JobError {
    /// The sweep is wrong.
    #[error(transparent)]
    Sweep(#[from] SweepError),
    /// Something else is, as the text says.
    #[error("{0}")]
    Invalid(String),
}

pub(crate) fn invalid<T>(message: impl Into<String>) -> Result<T, JobError> {
    Err(JobError::Invalid(message.into()))
}

/// Where a task finds an input.
fn local_path(input: &Text) -> Text {
    let address = RemoteUrl::is_url(input).then(|| RemoteUrl::parse(input).ok()).flatten();
    address.map_or_else(|| input.clone(), |address| address.file_name())
}

/// A plan with a snapshot of every input.
#[derive(Clone, Debug)]
pub struct Job {
    plan: Plan,
    inputs: BTreeMap<Text, Input>,
}

impl Job {
    /// Checks that the snapshots, keyed by the inputs as typed, are those that the plan needs.
    pub fn new(plan: Plan, inputs: BTreeMap<Text, Input>) -> Result<Self, JobError> {
        if !plan.sharing()?.keys().eq(inputs.keys()) {
            return invalid("the snapshots are not those of the job's inputs");
        }
        let is_bundle = |name| matches!(inputs[name], Input::Folder { tree: Content::Blob(_), .. });
        if !plan.options().software.input_names().all(is_bundle) {
            return invalid("the job's software must be in bundles");
        }
        Ok(Self { plan, inputs })
    }

    /// Its description.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Its snapshots, keyed by the inputs as typed.
    pub fn inputs(&self) -> &BTreeMap<Text, Input> {
        &self.inputs
    }

    /// Expands one task, which is not skipped. `change` is what has been changed of its limits.
    pub(crate) fn expand_task(&self, task: TaskNumber, change: Limits) -> Task {
        let inputs = self.plan.input_paths(task).into_iter();
        let limits = Limits::of_task(&self.plan, task).changed_by(change);
        let JobOptions { inherited, software, resources, reuse, keep_failed, warm, .. } = self.plan.options();
        let mut given = self.plan.given_variables(task);
        given.extend(thread_variables(limits.cpus, &given));
        let argv = software.command_for(self.plan.argv_with_cpus(task, limits.cpus), &given);
        let env = software.variables_with(given);
        let inherited = match software.image {
            // An image need not have the submitter's programs, locale or time zone.
            Some(_) => Inherited { umask: inherited.umask, ..Inherited::default() },
            None => inherited.apart_from(&env),
        };
        Task {
            argv,
            env,
            inherited,
            software: software.for_task(&self.inputs),
            resources: resources.clone(),
            gpu_units: Vec::new(),
            writable_inputs: self.plan.writable_paths(task).iter().map(local_path).collect(),
            inputs: inputs.map(|path| (local_path(&path), self.inputs[&path].clone())).collect(),
            outputs: self.plan.outputs(task),
            temporaries: self.plan.temporaries(task),
            held_inputs: Vec::new(),
            job: None,
            is_sealed: *reuse && self.plan.spec().uses.is_empty(),
            keeps_failed_folder: *keep_failed,
            is_warm: *warm,
            needs: limits.needs(),
            time: limits.time.map(|time| time.first.0),
            saves_at_time_limit: self.plan.spec().checkpoint.is_some()
                && limits.time.is_some_and(|time| time.ceiling().is_some()),
            network: self.plan.spec().network,
            uses: self.plan.spec().uses.clone(),
            checkpoint: self.plan.checkpoint(task).map(|path| Checkpointing {
                path,
                every: self.plan.spec().checkpoint_every.map(|time| time.0),
                from: None,
            }),
        }
    }
}
