//! Reads the `[pools.NAME]` tables.

use std::collections::BTreeMap;

use anyhow::Result;
use toml::{Table, Value};
use toml_edit::Item;

use super::location::{ByteRange, Origin, key_range};
use super::pool_config::{CheckOverrides, PoolConfig};
use super::values::{interpretations, list_keys, store_first_valid};
use crate::failure::{refuse, refused};
use crate::toml_file;

pub(super) const SECTION: &str = "pools";
const MAX_POOLS: usize = 16;
/// A pool's name is part of its nodes' names, which must be short enough to be host names.
const MAX_NAME_BYTES: usize = 32;
const REQUIRED_KEYS: [&str; 2] = ["provider", "max"];

/// What has been read of each pool so far, by the pool's name.
#[derive(Default)]
pub(super) struct PoolTables(BTreeMap<String, UncheckedPool>);

struct UncheckedPool {
    /// Every key of a pool, with the default where the key has not been set.
    values: Table,
    /// The file and line at which the pool is first named.
    location: String,
    /// The file and line of each key that has been set.
    key_locations: BTreeMap<String, String>,
}

impl PoolTables {
    /// Applies one setting, or every setting in a table. `range` is where the key is written.
    pub(super) fn apply(&mut self, key: &str, item: &Item, range: ByteRange, origin: Origin) -> Result<()> {
        let key = key.to_lowercase();
        let location = origin.location(range.or(item.span()));
        // The whole key is `pools.NAME.FIELD`.
        let mut parts = key.splitn(3, '.').skip(1);
        let name = parts.next();
        let field = parts.next();
        if let (Some(name), Some(field)) = (name, field) {
            let pool = self.get_or_add(name, &location)?;
            if !pool.values.contains_key(field) {
                refuse!("{location}unknown key `{key}`; {}", pool.suggest_key(name, field));
            }
            pool.set(field, item)
                .map_err(|problem| refused(format!("{location}bad value for `{key}`: {problem}")))?;
            pool.key_locations.insert(field.into(), location);
            return Ok(());
        }
        let Some(table) = item.as_table_like() else {
            refuse!(
                "{location}bad value for `{key}`: a pool is a table with a name, like [pools.cluster], or \
                 {{ provider = \"local\", max = 4 }} with quotes around text"
            )
        };
        if let Some(name) = name {
            // Even an empty table adds the pool, so that its missing keys are reported.
            self.get_or_add(name, &location)?;
        }
        for (subkey, item) in table.iter() {
            self.apply(&format!("{key}.{subkey}"), item, key_range(table, subkey), origin)?;
        }
        Ok(())
    }

    fn get_or_add(&mut self, name: &str, location: &str) -> Result<&mut UncheckedPool> {
        if !is_valid_name(name) {
            refuse!(
                "{location}{name:?} cannot name a pool: use up to {MAX_NAME_BYTES} letters and digits, \
                 with - or _ between"
            );
        }
        if self.0.len() == MAX_POOLS && !self.0.contains_key(name) {
            refuse!("{location}a node has at most {MAX_POOLS} pools");
        }
        let values = Table::try_from(PoolConfig::default())?;
        let new_pool = UncheckedPool { values, location: location.into(), key_locations: BTreeMap::new() };
        Ok(self.0.entry(name.into()).or_insert(new_pool))
    }

    /// Checks each pool, and returns the pools by name.
    pub(super) fn finish(self, check_overrides: CheckOverrides) -> Result<BTreeMap<String, PoolConfig>> {
        let mut pools = BTreeMap::new();
        for (name, UncheckedPool { values, location, key_locations }) in self.0 {
            if let Some(key) = REQUIRED_KEYS.into_iter().find(|key| !key_locations.contains_key(*key)) {
                let example = format!("pools.{name} = {{ provider = \"local\", max = 4 }}");
                refuse!("{location}the pool `{name}` lacks `{key}`; the least is {example}");
            }
            let pool: PoolConfig = values.try_into()?;
            if let Err((key, problem)) = pool.check(check_overrides) {
                let location = key_locations.get(key).unwrap_or(&location);
                refuse!("{location}bad value for `pools.{name}.{key}`: {problem}");
            }
            pools.insert(name, pool);
        }
        Ok(pools)
    }
}

fn is_valid_name(name: &str) -> bool {
    name.len() <= MAX_NAME_BYTES
        && name.starts_with(|first: char| first.is_ascii_alphanumeric())
        && name.chars().all(|c| c.is_ascii_alphanumeric() || "-_".contains(c))
}

impl UncheckedPool {
    /// Sets a key that a pool is known to have.
    fn set(&mut self, key: &str, item: &Item) -> Result<(), String> {
        let value = item.as_value().ok_or("it is not a table")?;
        let without_comments = value.clone().decorated("", "").to_string();
        let value: Value = without_comments.parse().map_err(|_| "it cannot be read")?;
        let candidates = match (&self.values[key], value) {
            (_, Value::String(text)) if key == "sbatch" => {
                vec![shlex::split(&text).ok_or("a quote is not closed")?.into()]
            }
            // A single string is one item. It is not split at commas, because the items may contain commas.
            (Value::Array(_), text @ Value::String(_)) => vec![Value::Array(vec![text])],
            // Without quotes, the scripts `true` and `false` are booleans.
            (Value::String(_), flag @ Value::Boolean(_)) => vec![flag.to_string().into()],
            (current, value) => interpretations(&value, current),
        };
        store_first_valid::<PoolConfig>(&mut self.values, candidates, |values, candidate| {
            values[key] = candidate
        })?;
        Ok(())
    }

    /// Says what the user may have meant by an unknown key.
    fn suggest_key(&self, pool_name: &str, key: &str) -> String {
        match toml_file::nearest(key, self.values.keys()) {
            Some(meant) => format!("did you mean `pools.{pool_name}.{meant}`?"),
            None => format!("a pool has {}", list_keys(&self.values)),
        }
    }
}
