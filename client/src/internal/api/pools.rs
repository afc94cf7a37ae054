//! Pools, and the nodes that they rent.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troc_model::NodeId;

/// A pool from which this node rents other nodes.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PoolStatus {
    pub name: String,
    pub provider: ProviderKind,
    /// The fewest nodes that the pool keeps.
    pub min: u32,
    /// The most nodes that the pool rents.
    pub max: u32,
    /// The policy by which the pool releases nodes.
    pub release: String,
    /// The rent so far, including every billing period that has begun.
    pub cost: f64,
    pub budget: Option<f64>,
    /// The mean delay of tasks, when the pool last measured it.
    pub delay_ms: Option<u64>,
    /// What the pool concluded from that delay, for people.
    pub verdict: Option<String>,
    pub problems: Vec<PoolProblem>,
    pub nodes: Vec<RentedNode>,
    /// The pool's latest decisions, the newest first.
    pub decisions: Vec<PoolDecision>,
}

/// What starts and stops a pool's nodes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum ProviderKind {
    Local,
    Slurm,
    Command,
}

/// A failure of a pool's provider.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PoolProblem {
    pub text: String,
    /// How long the pool waits before it tries the provider again.
    pub retry_in_ms: u64,
}

/// A node that a pool has rented.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct RentedNode {
    pub name: String,
    /// The node's id, once it has joined.
    pub id: Option<NodeId>,
    pub state: Stage,
    /// The provider's reason, while it keeps the node waiting in its queue.
    #[serde(default)]
    pub queue_reason: Option<String>,
    /// How many of the node's slots are in use.
    pub running: u32,
    /// When the node was requested, in RFC 3339.
    pub requested: String,
    pub cost: f64,
}

/// The stages of a rented node's life, in order.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// The rental is being written to the journal. The provider knows nothing of it yet.
    Planned,
    /// The node has been requested, and has not joined.
    Starting,
    /// The node takes tasks.
    Ready,
    /// The node finishes its tasks, and takes no more.
    Draining,
    /// The node is being stopped, and the provider still lists it.
    Stopping,
}

/// Something that a pool has decided.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct PoolDecision {
    /// When the pool decided, in RFC 3339.
    pub time: String,
    pub action: Step,
    /// The names of the nodes concerned.
    pub nodes: Vec<String>,
    pub reason: String,
}

/// What a pool can decide.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Step {
    /// To request nodes.
    Rent,
    /// To put draining nodes back to work.
    Recall,
    /// To drain nodes, and then stop them.
    Release,
    /// To stop nodes without waiting.
    Stop,
}

display_as_in_json!(ProviderKind, Stage, Step);
