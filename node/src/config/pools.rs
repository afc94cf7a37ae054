//! The `[pools.NAME]` tables.

use std::collections::BTreeMap;
use std::ops::Range;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use toml::{Table, Value};
use toml_edit::Item;
use troc_model::units::Span;
use troc_scheduler::pool::Settings;

use super::source::{self, Override};
use crate::failure::{refuse, refused};
use crate::toml_file;

const MAX_POOLS: usize = 16;
/// With the rest of a node's name, it must fit a host's name.
const MAX_NAME_BYTES: usize = 32;
/// Slurm warns a job at most 65,535 s ahead.
const LONGEST_DRAIN: Span = Span::secs(18 * 3600);

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, schemars::JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum ProviderKind {
    Local,
    Slurm,
    Command,
}

impl std::fmt::Display for ProviderKind {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.pad(&format!("{self:?}").to_lowercase())
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct PoolConfig {
    pub(crate) provider: ProviderKind,
    /// The name of the node that runs the pool, unless it is any that reads this.
    pub(crate) manager: String,
    #[serde(flatten)]
    pub(crate) terms: Settings,
    /// The rented nodes' own settings, as for `--set`.
    pub(crate) set: Vec<String>,
    /// Where troc is on Slurm's machines, unless that is where it is here.
    pub(crate) program: String,
    pub(crate) sbatch: Vec<String>,
    /// How long tasks get to finish before an allocation ends.
    pub(crate) drain_time: Span,
    pub(crate) start: String,
    pub(crate) list: String,
    pub(crate) stop: String,
}

impl Default for PoolConfig {
    fn default() -> Self {
        let (manager, terms, set, program, sbatch, start, list, stop) = Default::default();
        let (provider, drain_time) = (ProviderKind::Local, Span::secs(300));
        Self { provider, manager, terms, set, program, sbatch, drain_time, start, list, stop }
    }
}

impl PoolConfig {
    fn check(&self) -> Result<(), (&'static str, String)> {
        use ProviderKind::{Command, Local, Slurm};
        let (provider, scripts) =
            (self.provider, [("start", &self.start), ("list", &self.list), ("stop", &self.stop)]);
        let own_keys = [
            ("set", !self.set.is_empty(), provider == Local || provider == Slurm),
            ("program", !self.program.is_empty(), provider == Slurm),
            ("sbatch", !self.sbatch.is_empty(), provider == Slurm),
            ("drain_time", self.drain_time != Self::default().drain_time, provider == Slurm),
        ];
        let mut keys = own_keys
            .into_iter()
            .chain(scripts.map(|(key, script)| (key, !script.is_empty(), provider == Command)));
        if let Some((key, ..)) = keys.find(|(_, is_set, applies)| *is_set && !applies) {
            return Err((key, format!("the provider `{provider}` has no use for it")));
        }
        if let Some((key, _)) =
            scripts.iter().find(|(_, script)| provider == Command && script.trim().is_empty())
        {
            return Err((
                key,
                "the provider `command` needs a script for each of start, list and stop".into(),
            ));
        }
        if self.drain_time > LONGEST_DRAIN {
            return Err(("drain_time", format!("it may be at most {LONGEST_DRAIN}")));
        }
        // Such jobs would be several under one name, or out of `squeue`'s sight.
        let unfit = ["--array", "-a", "--clusters", "-M", "--wrap", "--wait", "-W"];
        let is_unfit = |word: &&String| {
            unfit.iter().any(|option| {
                word.split('=').next() == Some(option) || option.len() == 2 && word.starts_with(option)
            })
        };
        if let Some(word) = self.sbatch.iter().find(is_unfit) {
            return Err((
                "sbatch",
                format!("a node is one plain job on the default cluster, so leave out `{word}`"),
            ));
        }
        let overrides: Result<Vec<Override>, _> = self.set.iter().map(|setting| setting.parse()).collect();
        source::check(overrides.map_err(|problem| ("set", problem.into()))?)
            .map_err(|error| ("set", error.to_string()))?;
        self.terms.check()
    }
}

/// One pool's keys so far, and where each was.
struct Written {
    values: Table,
    places: BTreeMap<String, String>,
    place: String,
}

/// What has been read so far.
#[derive(Default)]
pub(super) struct Draft(BTreeMap<String, Written>);

pub(super) fn owns(key: &str) -> bool {
    key.split('.').next().is_some_and(|first| first.eq_ignore_ascii_case("pools"))
}

impl Draft {
    /// `place` gives the start of an error about what is at a span.
    pub(super) fn apply(
        &mut self,
        key: &str,
        item: &Item,
        span: Option<Range<usize>>,
        place: &dyn Fn(Option<Range<usize>>) -> String,
    ) -> Result<()> {
        let (key, here) = (key.to_lowercase(), place(span.or(item.span())));
        match (&key.splitn(3, '.').collect::<Vec<_>>()[..], item.as_table_like(), item.as_value()) {
            ([_, name @ ..], Some(table), _) if name.len() < 2 => {
                name.first().map(|name| self.pool(name, &here)).transpose()?;
                let span = |name| table.key(name).and_then(toml_edit::Key::span);
                table.iter().try_for_each(|(name, item)| {
                    self.apply(&format!("{key}.{name}"), item, span(name), place)
                })
            }
            ([_, name, field], _, value) => {
                let pool = self.pool(name, &here)?;
                if !pool.values.contains_key(*field) {
                    let hint = match toml_file::nearest(field, pool.values.keys()) {
                        Some(meant) => format!("did you mean `pools.{name}.{meant}`?"),
                        None => {
                            format!("a pool has {}", Vec::from_iter(pool.values.keys().cloned()).join(", "))
                        }
                    };
                    refuse!("{here}unknown key `{key}`; {hint}");
                }
                let set = value.ok_or("it is not a table".into()).and_then(|value| pool.set(field, value));
                set.map_err(|problem| refused(format!("{here}bad value for `{key}`: {problem}")))?;
                pool.places.insert(field.to_string(), here);
                Ok(())
            }
            _ => refuse!(
                "{here}bad value for `{key}`: a pool is a table with a name, like [pools.cluster], or \
                 {{ provider = \"local\", max = 4 }} with quotes around text"
            ),
        }
    }

    fn pool(&mut self, name: &str, here: &str) -> Result<&mut Written> {
        let is_plain = name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c));
        if !is_plain || name.len() > MAX_NAME_BYTES || !name.starts_with(|c: char| c.is_ascii_alphanumeric())
        {
            refuse!(
                "{here}{name:?} cannot name a pool: use up to {MAX_NAME_BYTES} letters and digits, with - or _ between"
            );
        }
        if self.0.len() == MAX_POOLS && !self.0.contains_key(name) {
            refuse!("{here}a node has at most {MAX_POOLS} pools");
        }
        let values = Table::try_from(PoolConfig::default())?;
        Ok(self.0.entry(name.into()).or_insert_with(|| Written {
            values,
            places: BTreeMap::new(),
            place: here.into(),
        }))
    }

    pub(super) fn finish(self) -> Result<BTreeMap<String, PoolConfig>> {
        let finish = |(name, Written { values, places, place }): (String, Written)| {
            if let Some(key) = ["provider", "max"].into_iter().find(|key| !places.contains_key(*key)) {
                let example = format!("pools.{name} = {{ provider = \"local\", max = 4 }}");
                refuse!("{place}the pool `{name}` lacks `{key}`; the least is {example}");
            }
            let pool: PoolConfig = values.try_into()?;
            if let Err((key, problem)) = pool.check() {
                refuse!("{}bad value for `pools.{name}.{key}`: {problem}", places.get(key).unwrap_or(&place));
            }
            Ok((name, pool))
        };
        self.0.into_iter().map(finish).collect()
    }
}

impl Written {
    fn set(&mut self, key: &str, value: &toml_edit::Value) -> Result<(), String> {
        let value: Value =
            value.clone().decorated("", "").to_string().parse().map_err(|_| "it cannot be read")?;
        let readings = match (&self.values[key], value) {
            (_, Value::String(text)) if key == "sbatch" => {
                vec![shlex::split(&text).ok_or("a quote is not closed")?.into()]
            }
            // Commas do not part the items, as options have them.
            (Value::Array(_), text @ Value::String(_)) => vec![Value::Array(vec![text])],
            (Value::String(_), flag @ Value::Boolean(_)) => vec![flag.to_string().into()],
            (default, value) => source::readings(&value, default),
        };
        let mut problem = None;
        for reading in readings {
            self.values[key] = reading;
            match self.values.clone().try_into::<PoolConfig>() {
                Ok(_) => return Ok(()),
                Err(error) => _ = problem.get_or_insert_with(|| error.message().to_string()),
            }
        }
        Err(problem.unwrap_or_default())
    }
}
