//! Runs one task in a sandbox.
//!
//! A [`Runner`] makes a [`Workspace`] for each task. The caller puts the inputs in the workspace, runs the
//! task, and reads its outputs.
//!
//! A workspace borrows a *sandbox* from a pool. A sandbox is a folder and a *supervisor*: a process that
//! builds the namespaces once, and then starts and watches one task after another.
//!
//! | subject | modules |
//! | --- | --- |
//! | isolation | `isolation`, `isolation_probe`, `cgroup`, `refusal_notes` |
//! | what a task sees | `visible_paths`, `account`, `software` |
//! | a task's files | `layout`, `place_inputs`, `mounted_inputs`, `collect_outputs`, `checkpoint` |
//! | sandboxes, as the node uses them | `sandbox`, `sandbox_pool`, `supervisor_handle`, `resources` |
//! | a supervisor that is frozen or killed | `freeze_watch`, `orphans` |
//! | the supervisor process, and its messages | `supervisor`, `protocol` |
//! | starting a process that inherits no descriptors | `clean_spawn` |

mod account;
mod cgroup;
mod checkpoint;
mod clean_spawn;
mod collect_outputs;
mod console;
mod folder;
mod freeze_watch;
mod glob;
mod isolation;
mod isolation_probe;
mod layout;
mod mounted_inputs;
mod orphans;
mod outcome;
mod place_inputs;
mod prepare_error;
mod protocol;
mod refusal_notes;
mod released;
mod resources;
mod reused_folder;
mod runner;
mod sandbox;
mod sandbox_pool;
mod settings;
mod software;
mod supervisor;
mod supervisor_handle;
mod terms;
mod visible_paths;
mod workspace;
mod write_watch;

pub use checkpoint::SavedCopy;
pub use collect_outputs::{OutputError, Produced};
pub use prepare_error::PrepareError;
pub use protocol::Cue;
pub use released::Ended;
pub use runner::Runner;
pub use settings::{Mode, Settings};
pub use supervisor::keep_if_asked;
pub use terms::{Terms, Trust};
pub use workspace::{Launch, Workspace};

/// What troc's own crates share. It is not offered to other programs, and may change in any version.
#[doc(hidden)]
pub mod internal {
    pub use crate::clean_spawn::spawn_clean;
    pub use crate::console::Console;
    pub use crate::isolation::owner_of_shared_files;
    pub use crate::outcome::{Ended, output_failure, unstorable_output_failure};
    pub use crate::protocol::Sample;
    pub use crate::resources::{is_shortage, most_runs, raise_open_files_limit};
    pub use crate::runner::{mountable_folders, prepare_task};
    pub use crate::software::{GpuAccess, SoftwareTrees};
    pub use crate::terms::Provisions;
    pub use crate::workspace::warm::{PassedFiles, has_warm_process};

    pub use crate::workspace::{
        files_left, mount_folder, note_unfinished_writes, run_task, save_checkpoint, watch_samples,
        watch_usage,
    };
}
