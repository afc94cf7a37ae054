//! Reads a node's rules, and the sensors and properties that the rules refer to.

use std::collections::BTreeMap;

use anyhow::Result;
use toml_edit::Item;
use troc_model::rules::{
    ANY_NAME, BUILT_IN_CONTEXT, BUILT_IN_PROPERTIES, Kind, MAX_LABELS, Name, Realm, Value, check_name,
};

use super::location::{ByteRange, Origin, key_range};
use super::rule_tables::{UncheckedRule, check_rules, read_rules};
use super::values::read_scalar;
use super::{Config, Sensor};
use crate::failure::refused;
use crate::toml_file;

pub(super) const SECTIONS: [&str; 4] = ["rules", "site_rules", "sensors", "properties"];
const MAX_SENSORS: usize = 64;

/// What has been read of the [`SECTIONS`] so far. A rule can be checked only once all sensors are known.
#[derive(Default)]
pub(super) struct RuleSettings {
    rules: Vec<UncheckedRule>,
    site_rules: Vec<UncheckedRule>,
    sensors: BTreeMap<String, UncheckedSensor>,
    properties: BTreeMap<String, String>,
}

struct UncheckedSensor {
    sensor: Sensor,
    /// The file and line at which the sensor's settings start.
    location: String,
}

impl UncheckedSensor {
    fn new(location: &str) -> Self {
        Self { sensor: Sensor::default(), location: location.into() }
    }
}

impl RuleSettings {
    /// Applies one setting, or every setting in a table. `range` is where the key is written.
    pub(super) fn apply(&mut self, key: &str, item: &Item, range: ByteRange, origin: Origin) -> Result<()> {
        let key = key.to_lowercase();
        let location = origin.location(range.or(item.span()));
        let bad_value = |problem: String| refused(format!("{location}bad value for `{key}`: {problem}"));
        let (section, subkey) = key.split_once('.').unwrap_or((&key, ""));
        match (section, item.as_table_like()) {
            ("rules", _) if subkey.is_empty() => self.rules = read_rules(item, &location, origin)?,
            ("site_rules", _) if subkey.is_empty() => self.site_rules = read_rules(item, &location, origin)?,
            ("sensors" | "properties", Some(table)) => {
                let is_whole_sensor = key.starts_with("sensors.") && !subkey.contains('.');
                if is_whole_sensor {
                    // A sensor's table replaces any earlier sensor of that name.
                    self.sensors.insert(subkey.into(), UncheckedSensor::new(&location));
                }
                for (name, item) in table.iter() {
                    self.apply(&format!("{key}.{name}"), item, key_range(table, name), origin)?;
                }
            }
            ("properties", None) => self.set_property(subkey, item).map_err(bad_value)?,
            ("sensors", None) => self.set_sensor_key(subkey, item, &location).map_err(bad_value)?,
            _ => {
                let problem = "rules are set all at once, like rules=[{ require = [\"context.load < 1\"] }]";
                return Err(bad_value(problem.into()));
            }
        }
        Ok(())
    }

    fn set_property(&mut self, name: &str, item: &Item) -> Result<(), String> {
        if BUILT_IN_PROPERTIES.iter().any(|(built_in, _)| *built_in == name) {
            return Err("every node has a property of that name".into());
        }
        check_name(name)?;
        let text = read_scalar(item)?;
        text.parse::<Value>()?;
        self.properties.insert(name.into(), text);
        if self.properties.len() > MAX_LABELS {
            return Err(format!("a node has at most {MAX_LABELS} properties"));
        }
        Ok(())
    }

    /// `subkey` is the sensor's name and one of its keys, like `presence.every`.
    fn set_sensor_key(&mut self, subkey: &str, item: &Item, location: &str) -> Result<(), String> {
        let (name, key) = subkey.split_once('.').ok_or("a sensor is a table, like [sensors.presence]")?;
        let unchecked = self.sensors.entry(name.into()).or_insert_with(|| UncheckedSensor::new(location));
        unchecked.sensor.set(key, item)
    }

    /// Checks the sensors and the rules, and puts all that was read in `config`.
    pub(super) fn finish(self, config: &mut Config) -> Result<()> {
        for (name, UncheckedSensor { sensor, location }) in self.sensors {
            let checked = if sensor.command.is_empty() {
                Err("it needs a command".into())
            } else if config.sensors.len() == MAX_SENSORS {
                Err(format!("a node has at most {MAX_SENSORS}"))
            } else {
                check_name(&name)
            };
            checked.map_err(|problem| refused(format!("{location}bad sensor `{name}`: {problem}")))?;
            config.sensors.insert(name, sensor);
        }
        config.properties = self.properties;
        // A site's rule may use any name, because the site's other nodes may have sensors that this one
        // lacks.
        config.site_rules = check_rules(self.site_rules, |rule| rule.parse(ANY_NAME))?;
        config.rules = check_rules(self.rules, |rule| rule.parse(&|name| kind_of_name(config, name)))?;
        Ok(())
    }
}

/// Returns the kind of value that a name in one of the node's own rules stands for, if that is known.
/// A name of context that no sensor has is an error, because it is most likely misspelt.
fn kind_of_name(config: &Config, name: &Name) -> Result<Option<Kind>, String> {
    if matches!(name.realm, Realm::Node | Realm::Job) {
        return Ok(None);
    }
    if let Some(sensor) = config.sensors.get(&name.key) {
        return Ok(sensor.text.then_some(Kind::Text));
    }
    if matches!(name.realm, Realm::Either) && config.properties.contains_key(&name.key) {
        return Ok(None);
    }
    let built_in = BUILT_IN_CONTEXT.iter().map(|(name, _)| *name);
    let known_names = built_in.chain(config.sensors.keys().map(String::as_str));
    Err(match toml_file::nearest(&name.key, known_names) {
        Some(meant) => format!("there is no such context; did you mean context.{meant}?"),
        None => format!("there is no such context; add [sensors.{}] with a command that prints it", name.key),
    })
}
