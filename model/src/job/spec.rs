//! A job as its user describes it.

use std::collections::{BTreeMap, BTreeSet};

use bstr::ByteSlice;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::units::{Size, Span};
use crate::{GridId, Group, RemoteUrl, TaskNumber, Text};

/// A job as its user describes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobSpec {
    /// A label by which commands can refer to the job.
    pub name: Option<String>,
    /// The program and its arguments, or with `shell` the words of a script.
    pub command: Vec<Text>,
    /// Run the command with `sh`.
    pub shell: bool,
    /// Leave all braces as they are.
    pub no_placeholders: bool,
    /// The values.
    pub sweep: Vec<Group>,
    /// Unlike tasks, in place of a command and a sweep.
    pub tasks: Vec<ListedTask>,
    /// The first and last of each range of tasks that are not to run. The others keep their numbers.
    pub skip: Vec<[TaskNumber; 2]>,
    /// Paths or addresses of what tasks read.
    pub inputs: Vec<Text>,
    /// Paths or globs of what tasks bring back.
    pub outputs: Vec<Text>,
    /// Absolute paths that tasks need to find on their nodes.
    pub uses: Vec<Text>,
    /// Whether tasks need the network.
    pub network: bool,
    /// How long a task may run.
    pub time: Option<Span>,
    /// Variables for each task.
    pub env: Vec<(Text, Text)>,
    /// How often a task runs again after a failure of its own.
    pub retries: u32,
    /// Keep tasks on the nodes of the owner's site.
    pub site_only: bool,
    /// Keep tasks on the owner's site and this grid.
    pub grid: Option<GridId>,
    /// How many slots a task takes. The default is one.
    pub cpus: Option<u32>,
    /// How much memory a task needs.
    pub memory: Option<Size>,
    /// How much disk a task needs.
    pub disk: Option<Size>,
    /// Among its site's jobs, a higher one is served first.
    pub priority: i32,
    /// The most tasks that run at once.
    pub max_running: Option<u64>,
    /// Cancel the job once so many tasks have failed.
    pub halt_after: Option<u64>,
    /// Accept a result only once so many different sites have got it.
    pub verify: Option<u32>,
    /// Rules that a node must meet. Each is hard unless it ends in a weight.
    pub require: Vec<String>,
    /// Rules that a node must not meet.
    pub avoid: Vec<String>,
    /// Properties that rules see as `job.KEY`.
    pub labels: BTreeMap<String, String>,
    /// The file or folder in which a task keeps its state, which goes with it from node to node.
    pub checkpoint: Option<Text>,
    /// How often that is also saved while the task runs.
    pub checkpoint_every: Option<Span>,
    /// How soon after its submission the job should end. It takes no more nodes than that needs.
    pub deadline: Option<Span>,
}

/// One of a job's unlike tasks. Its paths and variables add to the job's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListedTask {
    /// The program and its arguments, or with `shell` the words of a script.
    pub command: Vec<Text>,
    /// Run the command with `sh`.
    pub shell: bool,
    /// Paths or addresses of what it reads.
    pub inputs: Vec<Text>,
    /// Paths or globs of what it brings back.
    pub outputs: Vec<Text>,
    /// Its variables.
    pub env: Vec<(Text, Text)>,
    /// How long it may run, if not as long as the job says.
    pub time: Option<Span>,
}

impl JobSpec {
    /// The description of a job that has only this task.
    pub(super) fn with_only(&self, task: &ListedTask) -> Self {
        let mut spec = Self { command: task.command.clone(), shell: task.shell, ..self.clone() };
        spec.inputs.extend_from_slice(&task.inputs);
        spec.outputs.extend_from_slice(&task.outputs);
        spec.env.extend_from_slice(&task.env);
        spec.time = task.time.or(spec.time);
        spec
    }

    /// Removes the logins of these inputs wherever the job spells them, so that they reach neither
    /// the journal nor a peer.
    pub fn strip_logins<'a>(&mut self, inputs: impl IntoIterator<Item = &'a Text>) {
        let logins: BTreeSet<&[u8]> =
            inputs.into_iter().filter_map(|input| RemoteUrl::login(input)).collect();
        let values = self.sweep.iter_mut().flat_map(|group| match group {
            Group::Values(values) | Group::Paired(values) => values.iter_mut().collect(),
            Group::Table(table) => table.rows.iter_mut().flatten().collect(),
            Group::Range(_) => Vec::new(),
        });
        let env = self.env.iter_mut().map(|(_, value)| value);
        let listed =
            self.tasks.iter_mut().flat_map(|ListedTask { command, inputs, outputs, env, .. }| {
                command.iter_mut().chain(inputs).chain(outputs).chain(env.iter_mut().map(|(_, value)| value))
            });
        for text in self.command.iter_mut().chain(&mut self.outputs).chain(env).chain(values).chain(listed) {
            logins.iter().for_each(|login| text.0 = text.replace(login, "://"));
        }
        self.inputs.iter_mut().for_each(|input| *input = RemoteUrl::without_login(input));
    }
}
