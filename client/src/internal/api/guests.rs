//! The tasks that other sites run on the node.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troc_model::{JobId, SiteId, TaskNumber};

/// A run of another site's task on this node.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Guest {
    /// Counts the guests since the node started.
    pub id: u64,
    pub state: GuestState,
    /// The name that the task's site has given itself.
    pub site: String,
    pub site_id: SiteId,
    /// Whether the task's site shares only public grids with this node.
    pub stranger: bool,
    /// The name of the node that owns the task's job.
    pub owner: String,
    pub job: JobId,
    pub task: TaskNumber,
    /// The start of the command, for people.
    pub command: String,
    pub slots: u32,
    /// When the run started, in RFC 3339.
    pub started: String,
    /// How long the task has run, apart from pauses.
    pub elapsed_ms: u64,
    /// The task's memory now. Once the run has ended, the most that it had.
    pub memory_bytes: u64,
    /// The task's processor time.
    pub cpu_ms: u64,
    /// How many cores the task has kept busy in the last second. Once the run has ended, on average.
    pub cores: f64,
    /// When the run ended, in RFC 3339.
    pub ended: Option<String>,
    /// How the run ended, for people.
    pub outcome: Option<String>,
}

/// What a guest is doing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum GuestState {
    Running,
    Paused,
    /// The task has been asked to end, and may be saving a checkpoint.
    Leaving,
    Ended,
}

display_as_in_json!(GuestState);
