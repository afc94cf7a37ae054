//! What troc's own crates share. It is not offered to other programs, and may change in any version.
//!
//! The tasks and reports here have no encoding. The wire, the journal and the API each convert them to
//! types of their own, so a field can be added here without changing a format.

mod build;
pub mod bundle;
pub mod frames;
mod instant;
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

pub use self::usage::{DiskOfRuns, DiskState, RunUsage};
pub use build::{Build, Capabilities, Capability, Version};
pub use instant::Instant;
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
    Description, Glibc, Inherited, InputPattern, JobOptions, LOCALE_VARIABLES, Platform, Software,
    TaskOptions, TaskSoftware, is_link_path, join_folders, spec_for_first_release,
};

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
