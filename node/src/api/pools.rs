//! Pools, and the nodes that they rent.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troc_model::NodeId;
use troc_scheduler::pool::{Stage, Step};

use crate::config::ProviderKind;

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct PoolStatus {
    pub(crate) name: String,
    pub(crate) provider: ProviderKind,
    pub(crate) min: u32,
    pub(crate) max: u32,
    /// The release policy.
    pub(crate) release: String,
    /// The rent so far, with every billing period that has begun.
    pub(crate) cost: f64,
    pub(crate) budget: Option<f64>,
    /// The tasks' mean delay at the last round.
    pub(crate) delay_ms: Option<u64>,
    /// What the pool made of that.
    pub(crate) verdict: Option<String>,
    pub(crate) problems: Vec<PoolProblem>,
    pub(crate) nodes: Vec<RentedNode>,
    /// The latest, the newest first.
    pub(crate) decisions: Vec<PoolDecision>,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct PoolProblem {
    pub(crate) text: String,
    /// How long the provider is left alone because of it.
    pub(crate) retry_in_ms: u64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct RentedNode {
    pub(crate) name: String,
    /// Known once it has joined.
    pub(crate) id: Option<NodeId>,
    pub(crate) state: Stage,
    /// Its slots in use.
    pub(crate) running: u32,
    pub(crate) requested: String,
    pub(crate) cost: f64,
}

#[derive(Serialize, Deserialize, JsonSchema)]
pub(crate) struct PoolDecision {
    pub(crate) time: String,
    pub(crate) action: Step,
    /// Their names.
    pub(crate) nodes: Vec<String>,
    pub(crate) reason: String,
}
