//! Context, what rules make of it, and draining.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troc_model::NodeId;
use troc_scheduler::Assessment;

/// Something that the node observes.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct ContextValue {
    /// Rules know it as `context.NAME`.
    pub(crate) name: String,
    /// There is none if it is missing.
    pub(crate) value: Option<String>,
    /// From 0 to 1. It falls with the observation's age.
    pub(crate) quality: f64,
    /// Why it is missing, if that is known.
    pub(crate) problem: Option<String>,
}

/// What the rules say of a job on one node.
#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct NodeAssessment {
    pub(crate) node: String,
    pub(crate) node_id: NodeId,
    #[serde(flatten)]
    pub(crate) assessment: Assessment,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct Drained {
    /// Whether the node takes no tasks.
    pub(crate) drained: bool,
    /// Whether checkpoints or results are still on their way to their owners.
    pub(crate) handing_over: bool,
    /// How many tasks are paused.
    pub(crate) paused: u32,
}
