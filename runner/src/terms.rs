//! What one task is allowed.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use troc_model::Text;
use troc_model::internal::Inherited;

use crate::software::{GpuAccess, SoftwareTrees};

/// Who submitted a task, which decides how much of the host the task sees.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
pub enum Trust {
    /// The node's own user submitted the task on this node.
    OwnUser,
    /// The task comes from the node's site.
    Site,
    /// The task comes from another site.
    Guest,
}

/// What one task is allowed.
#[derive(Clone, Debug)]
pub struct Terms {
    /// Who submitted the task.
    pub trust: Trust,
    /// True if the task needs the network.
    pub network: bool,
    /// The host's paths that the task needs to see.
    pub uses: Vec<Text>,
    /// The bytes of memory that the task's processes may take together.
    pub memory: Option<u64>,
    /// The bytes that the task may add to its folder.
    pub disk: Option<u64>,
    /// How long the task may run.
    pub time: Option<Duration>,
}

/// What a task is given besides its [`Terms`]. Those are a released type, and cannot get new fields.
#[derive(Clone, Debug, Default)]
pub struct Provisions {
    /// The paths of the inputs that the task may change, spelled as they are among its inputs.
    pub writable_inputs: Vec<Text>,
    /// What the task inherits from its submitter's shell. A variable in its [`Launch`](crate::Launch) wins.
    pub inherited: Inherited,
    /// A task that writes must stand still while the disk has less than this free.
    pub free_disk_floor_bytes: u64,
    /// Whether `USER` and `LOGNAME` name the task's user, unless its [`Launch`](crate::Launch) gives them.
    pub names_user: bool,
    /// The task's software. Without the full sandbox it is not mounted, and the task sees the host's files.
    pub software: SoftwareTrees,
    /// The folders that come first in the task's `PATH`, unless its [`Launch`](crate::Launch) gives one.
    pub program_folders: Vec<Text>,
    /// Links to make in the task's working folder, with their targets, where it has no input or output.
    pub links: Vec<(Text, Text)>,
    /// The task's GPUs.
    pub gpus: GpuAccess,
    /// Whether the task sees none of the paths in the setting `sandbox.expose`.
    pub hides_exposed_paths: bool,
    /// Whether the task reads and writes the [`Console`](crate::internal::Console), and has no logs.
    pub has_console: bool,
}

impl Terms {
    /// Makes terms with no network, no paths of the host and no limits.
    pub fn new(trust: Trust) -> Self {
        Self { trust, network: false, uses: Vec::new(), memory: None, disk: None, time: None }
    }
}
