//! Reading settings from a file and from flags, and changing one in the file.

use std::collections::BTreeMap;
use std::ops::Range;
use std::path::PathBuf;

use anyhow::{Context, Result};
use serde::{Deserialize, Serialize};
use toml::{Table, Value};
use toml_edit::{Document, DocumentMut, Item};
use troc_model::units::Size;

use super::{Config, lending, pools};
use crate::failure::{refuse, refused};
use crate::home::{self, Home};
use crate::toml_file;

const MAX_FILE: Size = Size::mib(1);

/// One setting from the command line.
#[derive(Clone, Debug, Serialize, Deserialize, schemars::JsonSchema)]
pub(crate) struct Override {
    pub(crate) key: String,
    pub(crate) value: String,
}

impl std::str::FromStr for Override {
    type Err = &'static str;

    fn from_str(text: &str) -> Result<Self, Self::Err> {
        let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE, like transfer.prefer=ftp")?;
        Ok(Self { key: key.trim().to_lowercase(), value: value.trim().into() })
    }
}

/// Where a node's settings come from.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub(crate) struct Source {
    pub(crate) file: PathBuf,
    overrides: Vec<Override>,
}

impl Source {
    /// The home's own file alone.
    pub(crate) fn of(home: &Home) -> Self {
        Self { file: home.config(), overrides: Vec::new() }
    }

    /// The home's own file need not exist, but a chosen one must.
    pub(crate) fn new(home: &Home, chosen: Option<PathBuf>, overrides: Vec<Override>) -> Result<Self> {
        let find = |file: PathBuf| {
            file.canonicalize().map_err(|error| refused(format!("cannot read {}: {error}", file.display())))
        };
        Ok(Self { file: chosen.map(find).transpose()?.unwrap_or_else(|| home.config()), overrides })
    }

    pub(crate) fn load(&self) -> Result<Config> {
        self.layers(&self.read()?)?.finish()
    }

    /// Writes one setting into the file, unless it is wrong. It also ends that key's override.
    pub(crate) fn set(&mut self, change: &Override) -> Result<Config> {
        let text = self.read()?;
        let mut document: DocumentMut = text.parse().map_err(|error| self.malformed(error))?;
        match is_nested(&change.key) {
            true => write_nested(&mut document, change)?,
            false => self.write(&mut document, change)?,
        }
        let overrides = self.overrides.iter().filter(|other| other.key != change.key).cloned().collect();
        let (changed, text) = (Self { file: self.file.clone(), overrides }, document.to_string());
        let config = changed.layers(&text)?.finish()?;
        home::replace(&self.file, text.as_bytes())
            .with_context(|| format!("cannot write {}", self.file.display()))?;
        *self = changed;
        Ok(config)
    }

    fn write(&self, document: &mut DocumentMut, change: &Override) -> Result<()> {
        let (section, name) = change.key.split_once('.').unwrap_or(("", &change.key));
        let as_written = |table: &dyn toml_edit::TableLike, name: &str| -> String {
            let mut keys = table.iter().map(|(key, _)| key);
            keys.find(|key| key.eq_ignore_ascii_case(name)).unwrap_or(name).into()
        };
        let section = as_written(document.as_table(), section);
        let Some(table) = document.entry(&section).or_insert(toml_edit::table()).as_table_like_mut() else {
            refuse!("{}: `{section}` must be a section, written [{section}]", self.file.display());
        };
        let name = as_written(table, name);
        let mut value: toml_edit::Value =
            Layers::new()?.apply(&change.key, change.value.as_str().into(), "")?.to_string().parse()?;
        let item = table.entry(&name).or_insert(Item::None);
        if let Some(old) = item.as_value() {
            *value.decor_mut() = old.decor().clone();
        }
        *item = Item::Value(value);
        Ok(())
    }

    fn read(&self) -> Result<String> {
        Ok(toml_file::read(&self.file, MAX_FILE)?.unwrap_or_default())
    }

    fn malformed(&self, error: impl std::fmt::Display) -> anyhow::Error {
        toml_file::malformed(&self.file, error)
    }

    fn layers(&self, text: &str) -> Result<Layers> {
        let document = Document::parse(text).map_err(|error| self.malformed(error))?;
        let values: Table = text.parse().map_err(|error| self.malformed(error))?;
        let place = |key: Option<&toml_edit::Key>| {
            toml_file::place(&self.file, text, key.and_then(toml_edit::Key::span))
        };
        let mut layers = Layers::new()?;
        for (section, item) in document.iter() {
            if is_nested(section) {
                let span = document.key(section).and_then(toml_edit::Key::span);
                layers.apply_nested(section, item, span, &|span| toml_file::place(&self.file, text, span))?;
                continue;
            }
            let Some(table) = item.as_table_like() else {
                layers.apply(section, values[section].clone(), &place(document.key(section)))?;
                continue;
            };
            for (name, _) in table.iter() {
                layers.apply(
                    &format!("{section}.{name}"),
                    values[section][name].clone(),
                    &place(table.key(name)),
                )?;
            }
        }
        for change @ Override { key, value } in &self.overrides {
            match is_nested(key) {
                true => layers.apply_nested(key, &item_of(change), None, &|_| String::new())?,
                false => _ = layers.apply(key, value.as_str().into(), "")?,
            }
        }
        Ok(layers)
    }
}

fn item_of(change: &Override) -> Item {
    Item::Value(change.value.parse().unwrap_or_else(|_| change.value.as_str().into()))
}

/// Puts a setting in a file, whose keys may be in any letter case.
fn write_nested(document: &mut DocumentMut, change: &Override) -> Result<()> {
    let mut item = document.as_item_mut();
    for name in change.key.split('.') {
        if item.is_none() {
            let mut table = toml_edit::Table::new();
            table.set_implicit(true);
            *item = Item::Table(table);
        }
        let Some(table) = item.as_table_like_mut() else {
            refuse!("`{}` is not a key that can be set", change.key)
        };
        let written = table.iter().map(|(key, _)| key).find(|key| key.eq_ignore_ascii_case(name));
        let name = written.unwrap_or(name).to_owned();
        item = table.entry(&name).or_insert(Item::None);
    }
    *item = item_of(change);
    Ok(())
}

/// Whether a key is in a section whose keys are the administrator's own.
fn is_nested(key: &str) -> bool {
    lending::owns(key) || pools::owns(key)
}

/// What a value may mean, the default's type first: quotes and letter case are forgiven.
pub(super) fn readings(value: &Value, default: &Value) -> Vec<Value> {
    let Some(text) = value.as_str() else { return vec![value.clone()] };
    let mut readings: Vec<Value> = [text.to_string(), text.to_lowercase()]
        .into_iter()
        .flat_map(|text| text.parse().into_iter().chain([Value::String(text)]))
        .collect();
    if default.is_array() {
        let items = text.split(',').map(str::trim).filter(|item| !item.is_empty());
        readings.push(items.collect::<Vec<_>>().into());
    }
    readings.sort_by_key(|reading| !reading.same_type(default));
    readings
}

/// Checks that a node would start with these over the defaults.
pub(super) fn check(overrides: Vec<Override>) -> Result<()> {
    Source { file: PathBuf::new(), overrides }.layers("")?.finish().map(drop)
}

/// The defaults, with settings laid over them one at a time, so that an error can name its place.
struct Layers {
    values: Table,
    places: BTreeMap<String, String>,
    lending: lending::Draft,
    pools: pools::Draft,
}

impl Layers {
    fn new() -> Result<Self> {
        Ok(Self {
            values: Table::try_from(Config::default())?,
            places: BTreeMap::new(),
            lending: Default::default(),
            pools: Default::default(),
        })
    }

    fn apply_nested(
        &mut self,
        key: &str,
        item: &Item,
        span: Option<Range<usize>>,
        place: &dyn Fn(Option<Range<usize>>) -> String,
    ) -> Result<()> {
        match pools::owns(key) {
            true => self.pools.apply(key, item, span, place),
            false => self.lending.apply(key, item, span, place),
        }
    }

    /// Gives the value as it was understood.
    fn apply(&mut self, key: &str, value: Value, place: &str) -> Result<Value> {
        let key = key.to_lowercase();
        let (section, name) = key.split_once('.').unwrap_or(("", &key));
        if self.values.get(section).and_then(|table| table.get(name)).is_none() {
            refuse!("{place}unknown key `{key}`; {}", self.suggestion(section, name));
        }
        let mut problem = None;
        for reading in readings(&value, &self.values[section][name]) {
            self.values[section][name] = reading.clone();
            match self.values.clone().try_into::<Config>() {
                Ok(_) => {
                    self.places.insert(key.clone(), place.into());
                    return Ok(reading);
                }
                Err(error) => _ = problem.get_or_insert_with(|| error.message().to_string()),
            }
        }
        refuse!("{place}bad value for `{key}`: {}", problem.unwrap_or_default())
    }

    fn suggestion(&self, section: &str, name: &str) -> String {
        let list = |table: &Table| table.keys().cloned().collect::<Vec<_>>().join(", ");
        let tables = self.values.iter().filter_map(|(section, table)| Some((section, table.as_table()?)));
        let keys: Vec<String> = tables
            .flat_map(|(section, table)| table.keys().map(move |name| format!("{section}.{name}")))
            .collect();
        let meant = toml_file::nearest(&format!("{section}.{name}"), &keys)
            .or_else(|| keys.iter().find(|key| key.ends_with(&format!(".{name}"))));
        match (meant, self.values.get(section).and_then(Value::as_table)) {
            (Some(key), _) => format!("did you mean `{key}`?"),
            (None, Some(table)) => format!("[{section}] has {}", list(table)),
            (None, None) => format!("the sections are {}", list(&self.values)),
        }
    }

    fn finish(self) -> Result<Config> {
        let mut config: Config = self.values.try_into()?;
        self.lending.finish(&mut config)?;
        config.pools = self.pools.finish()?;
        if let Err((key, problem)) = config.check() {
            refuse!("{}bad value for `{key}`: {problem}", self.places.get(&key).map_or("", String::as_str));
        }
        Ok(config)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn load(text: &str) -> Result<Config, String> {
        let source = Source { file: "c.toml".into(), overrides: Vec::new() };
        source.layers(text).and_then(Layers::finish).map_err(|error| error.to_string())
    }

    #[test]
    fn a_file_as_people_type_it_means_the_same_as_a_clean_one() {
        let clean = load("[transfer]\nprefer = \"bittorrent\"\nrelay = false\n[node]\nslots = 3").unwrap();
        assert_ne!(clean, Config::default());
        let typed =
            "\u{feff}[Transfer]\r\nPrefer = 'BitTorrent'\r\nrelay = \"False\"\r\n\r\n[node]\r\nslots = \"3\"";
        assert_eq!(load(typed).unwrap(), clean);
    }

    #[test]
    fn an_error_names_the_key_and_the_line() {
        for (text, expected) in [
            (
                "\n[cache]\nmax_byte = 1",
                "line 3: unknown key `cache.max_byte`; did you mean `cache.max_bytes`?",
            ),
            (
                "[tranfser]\nrelay = true",
                "line 2: unknown key `tranfser.relay`; did you mean `transfer.relay`?",
            ),
            ("[cache]\nsize = 1", "line 2: unknown key `cache.size`; [cache] has max_bytes, max_files"),
            ("[node]\nname = \u{201c}a\u{201d}", "curly quotes"),
            ("slots = 2", "line 1: unknown key `slots`; did you mean `node.slots`?"),
            ("[cache]\nmax_bytes = 'big'", "line 2: bad value for `cache.max_bytes`: `big` is not a size"),
            (
                "[transfer]\n\nsmall = '1GiB'",
                "line 3: bad value for `transfer.small`: it is above transfer.large",
            ),
            ("[node]\nslots = -1", "line 2: bad value for `node.slots`"),
            ("[node\n", "line 1"),
        ] {
            let error = load(text).unwrap_err();
            assert!(error.starts_with("c.toml") && error.contains(expected), "{error}");
        }
    }

    #[test]
    fn rules_as_people_type_them_mean_the_same_as_clean_ones() {
        let clean = "[properties.gpu]\ncount = 2\n[sensors.seen]\ncommand = ['sh', '-c', 'who']\n\
            [[rules]]\nrequire = ['context.seen > 1']\nweight = 2.0\nhard = false";
        let typed = "Rules = [{ Require = 'context.seen > 1', Weight = '2', hard = 'False' }]\n\
            Properties.GPU.count = '2'\nSensors.Seen = { Command = 'who', every = '5s' }";
        let config = load(clean).unwrap();
        assert_eq!((config.rules.len(), &*config.properties["gpu.count"]), (1, "2"));
        assert_eq!(load(typed).unwrap(), config);
        assert_eq!(load(&toml::to_string(&config).unwrap()).unwrap(), config);
        for (profile, rules) in [("desktop", 2), ("laptop", 4), ("server", 2)] {
            assert_eq!(load(&format!("node.profile = '{profile}'")).unwrap().node_rules().len(), rules);
        }
    }

    #[test]
    fn a_wrong_rule_or_sensor_is_refused_with_its_place() {
        for (text, expected) in [
            (
                "[[rules]]\nrequire = [\n'load < 1',\n'load << 2']",
                "line 4: bad rule: column 7 of `load << 2`",
            ),
            ("[[rules]]\nrestrict = ['context.batery < 4']", "line 2: bad rule: column 1 of"),
            ("[[rules]]\nrestrict = ['batery < 4']", "did you mean context.battery?"),
            ("[[rules]]\nrequire = ['context.presence > 4']", "add [sensors.presence]"),
            ("\n[[site_rules]]\nhard = true", "line 2: bad rule: it needs `require` or `restrict`"),
            ("[[rules]]\nrequire = ['load < 1']\nweight = 0", "line 1: bad rule: a weight is above 0"),
            ("[[rules]]\nrequire = ['load < 1']\nhardd = true", "line 3: bad `hardd` in a rule"),
            ("rules = ['load < 1']", "line 1: bad rules: each is a table"),
            ("\n[sensors.seen]\nevery = '1s'", "line 2: bad sensor `seen`: it needs a command"),
            ("[sensors.seen]\ncommand = 'who'\nevery = 5", "line 3: bad value for `sensors.seen.every`"),
            ("[properties]\ncores = 99", "line 2: bad value for `properties.cores`: every node has"),
        ] {
            let error = load(text).unwrap_err();
            assert!(error.starts_with("c.toml") && error.contains(expected), "{error}");
        }
    }

    #[test]
    fn setting_a_key_keeps_comments_and_a_wrong_value_changes_nothing() {
        let folder = tempfile::tempdir().unwrap();
        let mut source = Source { file: folder.path().join("c.toml"), overrides: Vec::new() };
        std::fs::write(&source.file, "# ours\n[transfer]\nprefer = \"oops\" # why\n").unwrap();
        source.set(&"transfer.prefer=FTP".parse().unwrap()).unwrap();
        source.set(&"transfer.small=1TiB".parse().unwrap()).unwrap_err();
        assert_eq!(source.read().unwrap(), "# ours\n[transfer]\nprefer = \"ftp\" # why\n");
    }
}
