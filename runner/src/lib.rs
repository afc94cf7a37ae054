//! Runs one task in a sandbox.
//!
//! A [`Runner`] makes a [`Workspace`] for each task. The caller puts the inputs in, runs the task and reads
//! its outputs. `layout` decides where each path lies, `arrange` and `lent` put the files there, and
//! `collect` finds what the task made. A workspace borrows a `cell` from the `pool`: a folder, and a `keeper`
//! process that builds the sandbox and takes `orders`. `isolation` finds what the machine allows, and `sight`
//! says what a task sees of it.

mod arrange;
mod cell;
mod cgroup;
mod checkpoint;
mod collect;
mod folder;
mod glob;
mod isolation;
mod keeper;
mod layout;
mod lent;
mod orders;
mod outcome;
mod pool;
mod process;
mod runner;
mod settings;
mod sight;
mod terms;
mod workspace;

pub use checkpoint::SavedCopy;
pub use collect::{OutputError, Produced};
pub use keeper::keep_if_asked;
pub use layout::PrepareError;
pub use orders::Cue;
pub use runner::Runner;
pub use settings::{Mode, Settings};
pub use terms::{Terms, Trust};
pub use workspace::{Ended, Launch, Workspace};
