//! What a node observes, and how rules score.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troc_model::NodeId;

/// Something that the node observes, such as its load.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ContextValue {
    /// A rule names the value as `context.NAME`.
    pub name: String,
    /// This is null if the node cannot observe the value.
    pub value: Option<String>,
    /// How far the value can be trusted, from 0 to 1. It falls as the observation ages.
    pub quality: f64,
    /// Why the value is missing, if that is known.
    pub problem: Option<String>,
}

/// Who set a rule.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Author {
    Node,
    Site,
    Job,
}

/// A rule with its score.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Scored {
    pub author: Author,
    /// The rule's text, which starts with `require`, `restrict` or `avoid`.
    pub rule: String,
    /// The weight of a soft rule. A hard rule has no weight.
    pub weight: Option<f64>,
    /// How far the rule's constraints hold, from 0 to 1.
    pub score: f64,
    /// The context that the rule needs, and that the node cannot observe.
    pub missing: Vec<String>,
    /// Whether the rule is hard and forbids the tasks.
    pub bars: bool,
}

/// A rule of a node or site that depends on the job, and so has no score without one.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Unscored {
    pub author: Author,
    /// The rule's text.
    pub rule: String,
    /// The weight of a soft rule. A hard rule has no weight.
    pub weight: Option<f64>,
}

/// What a node does with a job's tasks.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub enum Decision {
    /// The node runs the tasks.
    Run,
    /// The node declines the tasks, and the owner turns first to nodes that meet the job's heaviest rules.
    Forward,
    /// The node declines the tasks for now, and their priority at this node rises.
    Wait,
    /// A hard rule forbids the tasks.
    Barred,
}

display_as_in_json!(Author, Decision);

/// How a job scores against the rules on a node.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct Assessment {
    pub decision: Decision,
    /// The combined score of the soft rules.
    pub score: f64,
    /// The score that the job needs in order to run.
    pub threshold: f64,
    /// What the job has gained by waiting.
    pub priority: f64,
    /// Whether the node meets the job's heaviest requirement and restriction.
    pub meets_heaviest: bool,
    /// The score of each rule.
    pub rules: Vec<Scored>,
}

/// How a job scores against the rules on the named node.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct NodeAssessment {
    pub node: String,
    pub node_id: NodeId,
    #[serde(flatten)]
    pub assessment: Assessment,
}
