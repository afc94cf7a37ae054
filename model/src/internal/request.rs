//! A job, as rules see it.

use std::collections::BTreeMap;
use std::time::Duration;

use super::{Limits, Needs, Task};
use crate::Plan;
use crate::rules::{JOB_PROPERTIES, MAX_LABELS, Rule, Value, check_name};

/// What a node must know of a job to judge whether its tasks may run there.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct Request {
    /// The job's name.
    pub name: Option<String>,
    /// Whether the job was submitted on the node that owns it. On that node, the rules of the node and of its
    /// site do not bind such a job.
    pub is_from_here: bool,
    /// The slots, memory and disk that each task takes.
    pub needs: Needs,
    /// How long the longest task may run.
    pub time: Option<Duration>,
    /// Whether a task needs the network.
    pub network: bool,
    /// Whether a task can continue from a checkpoint.
    pub checkpoints: bool,
    /// The job's labels, which rules read as `job.KEY`.
    pub labels: BTreeMap<String, String>,
    /// The job's requirements.
    pub require: Vec<String>,
    /// The job's restrictions.
    pub avoid: Vec<String>,
}

impl Request {
    /// Describes a job.
    pub fn of(plan: &Plan, is_from_here: bool) -> Self {
        let spec = plan.spec();
        let limits = Limits::of(plan);
        Self {
            name: spec.name.clone(),
            is_from_here,
            needs: limits.needs(),
            time: limits.time.map(|time| time.first.0),
            network: spec.network,
            checkpoints: spec.checkpoint.is_some(),
            labels: spec.labels.clone(),
            require: spec.require.clone(),
            avoid: spec.avoid.clone(),
        }
    }

    /// Whether a task takes what this request says, and runs for no longer than it says.
    pub fn covers(&self, task: &Task) -> bool {
        (self.needs, self.network, self.checkpoints) == (task.needs, task.network, task.checkpoint.is_some())
            && self.time.is_none_or(|most| task.time.is_some_and(|time| time <= most))
    }

    /// Makes this request say what a task really takes.
    pub fn fit_to(&mut self, task: &Task) {
        self.needs = task.needs;
        self.time = task.time;
        self.network = task.network;
        self.checkpoints = task.checkpoint.is_some();
    }

    /// Checks the job's name and labels, and parses its requirements and restrictions into rules.
    pub fn rules(&self) -> Result<Vec<Rule>, String> {
        if self.labels.len() > MAX_LABELS {
            return Err(format!("a job may have at most {MAX_LABELS} labels"));
        }
        if self.name.as_ref().is_some_and(|name| name.len() > crate::job::MAX_NAME_BYTES) {
            return Err("the job's name is too long".into());
        }
        for (key, value) in &self.labels {
            let checked = if JOB_PROPERTIES.iter().any(|(name, _)| name == key) {
                Err("every job has a property of that name".into())
            } else {
                check_name(key).and_then(|()| value.parse::<Value>())
            };
            checked
                .map_err(|problem| format!("--label {:.64}: {problem}", key.escape_debug().to_string()))?;
        }
        Rule::of_job(&self.require, &self.avoid)
    }
}
