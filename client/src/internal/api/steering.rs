//! Changes to a job after its submission.

use schemars::JsonSchema;
use serde::{Deserialize, Serialize};
use troc_model::TaskNumber;
use troc_model::internal::Limits;

use super::JobStatus;

/// Some of a job's tasks.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(deny_unknown_fields)]
pub struct ChosenTasks {
    /// The first and last task of each range.
    pub tasks: Vec<[TaskNumber; 2]>,
}

/// Which failed or canceled tasks to run again, and with what.
#[derive(Clone, Debug, Default, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Retry {
    /// The first and last task of each range. With no range, all tasks are meant.
    pub tasks: Vec<[TaskNumber; 2]>,
    pub limits: Limits,
}

/// What to change of a job that has not ended. What is left out stays as it is.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct Update {
    /// These hold for each run that starts from now on, of the tasks that the job has now.
    pub limits: Limits,
    pub priority: Option<i32>,
    pub max_running: Option<u64>,
}

/// What came of canceling or retrying some tasks.
#[derive(Clone, Debug, Serialize, Deserialize, JsonSchema)]
pub struct ChangedTasks {
    #[serde(flatten)]
    pub job: JobStatus,
    /// How many tasks were canceled, or will run again.
    pub changed: u64,
}
