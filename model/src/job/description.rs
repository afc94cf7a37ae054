//! All that a user says of a job, and its JSON.

use std::fmt;
use std::sync::Arc;

use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeSeed, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::options::is_default;
use super::{JobError, JobOptions, JobSpec, LongList, Plan, invalid};
use crate::list::List;
use crate::{BlobRef, Group, RemoteUrl, Text};

/// A job as its user describes it.
// In JSON, `options` is one more key among those of the spec. The first release refuses an unknown key there,
// so it never runs a job without its options.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, JsonSchema)]
#[schemars(rename = "JobSpec", deny_unknown_fields)]
pub struct Description {
    #[serde(flatten)]
    pub spec: JobSpec,
    #[serde(default, skip_serializing_if = "is_default")]
    pub options: JobOptions,
}

impl Description {
    /// The whole description of a plan.
    pub fn of(plan: &Plan) -> Self {
        Self { spec: plan.spec_without_long_lists(), options: plan.options().clone() }
    }

    /// Checks the description.
    pub fn into_plan(self) -> Result<Plan, JobError> {
        Plan::with_options(self.spec, self.options)
    }

    /// Gives the long lists their values. `read` gives the bytes of a blob.
    pub fn load_lists<E>(&mut self, mut read: impl FnMut(BlobRef) -> Result<Vec<u8>, E>) -> Result<(), E> {
        for list in &mut self.options.lists {
            list.values = Some(Arc::new(List::from_bytes(read(list.blob)?)));
        }
        Ok(())
    }

    /// What the description says of its whole job and of any further batches, without its tasks and their files.
    pub fn header(&self) -> Self {
        let Self { spec, options } = self;
        let JobSpec { retries, site_only, grid, cpus, memory, disk, time, network, priority, .. } = *spec;
        let JobSpec { max_running, halt_after, verify, checkpoint_every, deadline, .. } = *spec;
        let JobOptions { most_memory, most_disk, most_time, keep_failed, reuse, open, .. } = *options;
        Self {
            spec: JobSpec {
                name: spec.name.clone(),
                uses: spec.uses.clone(),
                env: spec.env.clone(),
                require: spec.require.clone(),
                avoid: spec.avoid.clone(),
                labels: spec.labels.clone(),
                checkpoint: spec.checkpoint.clone(),
                retries,
                site_only,
                grid,
                cpus,
                memory,
                disk,
                time,
                network,
                priority,
                max_running,
                halt_after,
                verify,
                checkpoint_every,
                deadline,
                ..JobSpec::default()
            },
            options: JobOptions {
                resources: options.resources.clone(),
                after_jobs: options.after_jobs.clone(),
                ends_with_client: options.ends_with_client,
                more_grids: options.more_grids.clone(),
                most_memory,
                most_disk,
                most_time,
                keep_failed,
                reuse,
                open,
                ..JobOptions::default()
            },
        }
    }

    /// Whether this describes an open job that has no tasks until some are added.
    pub fn is_empty_open_job(&self) -> bool {
        self.options.open && self.spec.command.is_empty() && self.spec.tasks.is_empty()
    }

    /// Checks a description of which [`is_empty_open_job`](Self::is_empty_open_job) is true.
    pub fn check_without_tasks(&self) -> Result<(), JobError> {
        let Self { spec, options } = self;
        if !(spec.inputs.is_empty()
            && spec.outputs.is_empty()
            && spec.sweep.is_empty()
            && options.software.is_empty())
        {
            return invalid(
                "an open job without a command has no inputs, outputs, sweep or software; give those to `troc add`",
            );
        }
        let mut with_command = self.clone();
        with_command.spec.command.push("true".into());
        with_command.into_plan().map(drop)
    }

    /// Makes this the description of a batch of the open job that `job` describes. The batch takes the job's needs,
    /// unless it has its own, and adds to the job's variables and rules.
    pub fn inherit_from(&mut self, job: &Self) -> Result<(), JobError> {
        let Self { spec, options } = self;
        let of_whole_job = [
            ("--name", spec.name.is_some()),
            ("--priority", spec.priority != 0),
            ("--max-running", spec.max_running.is_some()),
            ("--halt-after", spec.halt_after.is_some()),
            ("--deadline", spec.deadline.is_some()),
            ("--grid", spec.grid.is_some() || !options.more_grids.is_empty()),
            ("`ends_with_client`", options.ends_with_client),
            ("--after", !options.after_jobs.is_empty()),
            ("a step", options.step.is_some()),
            ("a range to skip", !spec.skip.is_empty()),
        ];
        if let Some((option, _)) = of_whole_job.into_iter().find(|(_, is_given)| *is_given) {
            return invalid(format!("{option} is for a whole job, and cannot be added to one"));
        }
        spec.name.clone_from(&job.spec.name);
        spec.grid = job.spec.grid;
        options.more_grids.clone_from(&job.options.more_grids);
        spec.site_only |= job.spec.site_only;
        spec.verify = spec.verify.max(job.spec.verify);
        spec.network |= job.spec.network;
        spec.cpus = spec.cpus.or(job.spec.cpus);
        if spec.retries == 0 {
            spec.retries = job.spec.retries;
        }
        if spec.memory.is_none() {
            (spec.memory, options.most_memory) = (job.spec.memory, job.options.most_memory);
        }
        if spec.disk.is_none() {
            (spec.disk, options.most_disk) = (job.spec.disk, job.options.most_disk);
        }
        if spec.time.is_none() {
            (spec.time, options.most_time) = (job.spec.time, job.options.most_time);
        }
        if spec.checkpoint.is_none() {
            spec.checkpoint.clone_from(&job.spec.checkpoint);
        }
        spec.checkpoint_every = spec.checkpoint_every.or(job.spec.checkpoint_every);
        spec.env.splice(..0, job.spec.env.iter().cloned());
        spec.uses.splice(..0, job.spec.uses.iter().cloned());
        spec.require.splice(..0, job.spec.require.iter().cloned());
        spec.avoid.splice(..0, job.spec.avoid.iter().cloned());
        for (key, value) in &job.spec.labels {
            spec.labels.entry(key.clone()).or_insert_with(|| value.clone());
        }
        for (name, &units) in &job.options.resources {
            options.resources.entry(name.clone()).or_insert(units);
        }
        options.keep_failed |= job.options.keep_failed;
        options.reuse |= job.options.reuse;
        options.open = true;
        Ok(())
    }

    /// Removes the logins of these inputs wherever the job spells them.
    pub fn strip_logins<'a>(&mut self, inputs: impl IntoIterator<Item = &'a Text>) {
        let inputs = Vec::from_iter(inputs);
        if inputs.iter().any(|input| RemoteUrl::login(input).is_some()) {
            // A long list's blob would keep the logins.
            for LongList { group, values, .. } in std::mem::take(&mut self.options.lists) {
                if let Some(Group::Values(inline) | Group::Paired(inline)) = self.spec.sweep.get_mut(group) {
                    *inline = values.iter().flat_map(|list| list.iter()).map(Text::from).collect();
                }
            }
        }
        self.spec.strip_logins(inputs);
        let of_tasks = self.options.tasks.iter_mut().flat_map(|task| &mut task.writable_inputs);
        for input in self.options.writable_inputs.iter_mut().chain(of_tasks) {
            *input = RemoteUrl::without_login(input);
        }
    }
}

impl From<JobSpec> for Description {
    fn from(spec: JobSpec) -> Self {
        Self { spec, options: JobOptions::default() }
    }
}

/// A derived reader would buffer the flattened spec with all its values, and accept a mistyped key.
impl<'de> Deserialize<'de> for Description {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(DescriptionVisitor)
    }
}

struct DescriptionVisitor;

impl<'de> Visitor<'de> for DescriptionVisitor {
    type Value = Description;

    fn expecting(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("a job's description")
    }

    fn visit_map<A: MapAccess<'de>>(self, entries: A) -> Result<Description, A::Error> {
        let mut options = JobOptions::default();
        let spec_entries = SpecEntries { entries, options: &mut options };
        let spec = JobSpec::deserialize(MapAccessDeserializer::new(spec_entries))?;
        Ok(Description { spec, options })
    }
}

/// Passes on the entries of a description, apart from `options`, which it reads itself.
struct SpecEntries<'a, A> {
    entries: A,
    options: &'a mut JobOptions,
}

impl<'de, A: MapAccess<'de>> MapAccess<'de> for SpecEntries<'_, A> {
    type Error = A::Error;

    fn next_key_seed<K: DeserializeSeed<'de>>(&mut self, seed: K) -> Result<Option<K::Value>, A::Error> {
        while let Some(key) = self.entries.next_key::<String>()? {
            if key != "options" {
                return seed.deserialize(key.into_deserializer()).map(Some);
            }
            *self.options = self.entries.next_value()?;
        }
        Ok(None)
    }

    fn next_value_seed<V: DeserializeSeed<'de>>(&mut self, seed: V) -> Result<V::Value, A::Error> {
        self.entries.next_value_seed(seed)
    }
}
