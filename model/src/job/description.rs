//! All that a user says of a job, and its JSON.

use std::fmt;

use schemars::JsonSchema;
use serde::de::value::MapAccessDeserializer;
use serde::de::{DeserializeSeed, IntoDeserializer, MapAccess, Visitor};
use serde::{Deserialize, Deserializer, Serialize};

use super::options::is_default;
use super::{JobError, JobOptions, JobSpec, Plan};
use crate::{RemoteUrl, Text};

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
        Self { spec: plan.to_spec(), options: plan.options().clone() }
    }

    /// Checks the description.
    pub fn into_plan(self) -> Result<Plan, JobError> {
        Plan::with_options(self.spec, self.options)
    }

    /// Removes the logins of these inputs wherever the job spells them.
    pub fn strip_logins<'a>(&mut self, inputs: impl IntoIterator<Item = &'a Text>) {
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
