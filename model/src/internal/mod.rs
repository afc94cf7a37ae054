//! What troc's own crates share. It is not offered to other programs, and may change in any version.
//!
//! The tasks and reports here have no encoding. The wire, the journal and the API each convert them to
//! types of their own, so a field can be added here without changing a format.

mod build;
pub mod bundle;
pub mod byte_limit;
pub mod frames;
mod instant;
mod limits;
pub(crate) mod needs;
mod outcome;
mod request;
mod resources;
pub mod sheets;
mod stop_signals;
pub(crate) mod task;
pub mod typography;
mod unpacking;
mod usage;

pub use self::usage::{DiskOfRuns, DiskState, RunUsage, Usage};
pub use build::{Build, Capabilities, Capability, Version};
pub use instant::Instant;
pub use limits::{Amendments, Growing, Limits};
pub use needs::Needs;
pub use outcome::{Failure, FailureKind, Outcome, Report};
pub use request::Request;
pub use resources::{
    GPUS, MAX_RESOURCE_KINDS, MAX_RESOURCE_UNITS, Resources, Stock, check_needed_resources,
    check_resource_name,
};
pub use stop_signals::{Exits, STOP_SIGNALS, SigtermReaction};
pub use task::Task;
pub use unpacking::is_worth_unpacking;

pub use crate::job::{
    Description, Glibc, Inherited, InputPattern, JobOptions, JobPlan, LOCALE_VARIABLES, ListBytes, LongList,
    Platform, Software, Step, TaskOptions, TaskSoftware, is_link_path, join_folders, spec_for_first_release,
};
pub use crate::list::List;
pub use crate::pipeline::{
    Edge, Graph, GraphStep, HeldInput, Holding, MadeFile, MadeInput, Makers, NamePattern, Overlap,
    Temporaries, identity_of_temporary, made_inputs, plain_path,
};
pub use crate::text::shell_line;

/// Those of a task's inputs that it may change, as typed.
pub fn writable_paths(plan: &crate::Plan, task: crate::TaskNumber) -> Vec<crate::Text> {
    plan.writable_paths(task)
}

/// The names of all that must be on a task's node: its inputs as typed, and the job's software.
pub fn shipped_names(plan: &crate::Plan, task: crate::TaskNumber) -> Vec<crate::Text> {
    plan.shipped_names(task)
}

/// The options of a job that the first release does not have.
pub fn options_of(plan: &crate::Plan) -> &JobOptions {
    plan.options()
}
