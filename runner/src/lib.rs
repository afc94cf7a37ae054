//! Runs one task as a process in its own folder.
//!
//! A [`Runner`] makes a [`Workspace`] for each task. The caller copies the inputs in, runs the task and
//! reads its outputs. `layout` decides where each path lies, `arrange` puts the files there, `view` plans
//! the mounts, `keeper` starts and ends the processes, and `collect` finds what they made.

mod arrange;
mod collect;
mod folder;
mod glob;
mod keeper;
mod layout;
mod process;
mod runner;
mod settings;
mod terms;
mod view;
mod workspace;

pub use collect::{OutputError, Produced};
pub use layout::PrepareError;
pub use runner::Runner;
pub use settings::{Mode, Settings};
pub use terms::{Terms, Trust};
pub use workspace::{Ended, Launch, Workspace};
