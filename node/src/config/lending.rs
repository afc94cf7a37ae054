//! The settings whose keys are the administrator's own: properties, sensors and rules.

use std::collections::BTreeMap;
use std::ops::Range;
use std::time::Duration;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use toml_edit::{Item, TableLike};
use troc_model::rules::{
    ANY_NAME, BUILT_IN_CONTEXT, BUILT_IN_PROPERTIES, Kind, MAX_LABELS, MAX_RULES, Name, Realm, Rule,
    RuleError, RuleSpec, Value, check_name,
};
use troc_model::units::Span;

use super::Config;
use crate::failure::{refuse, refused};
use crate::toml_file;

const SECTIONS: [&str; 4] = ["rules", "site_rules", "sensors", "properties"];
const MAX_SENSORS: usize = 64;
const LEAST_PERIOD: Span = Span(Duration::from_millis(100));

/// A command that prints a value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sensor {
    pub(crate) command: Vec<String>,
    pub(crate) every: Span,
    pub(crate) timeout: Span,
    /// Whether it prints a word rather than an amount.
    pub(crate) text: bool,
}

impl Default for Sensor {
    fn default() -> Self {
        Self { command: Vec::new(), every: Span::secs(5), timeout: Span::secs(5), text: false }
    }
}

/// Gives the start of an error about what is at a span.
type Place<'a> = &'a dyn Fn(Option<Range<usize>>) -> String;

/// A rule, with its place and those of its constraints.
struct Written(RuleSpec, String, Vec<String>);

/// What has been read so far. A rule can be checked only once all sensors are known.
#[derive(Default)]
pub(super) struct Draft {
    rules: Vec<Written>,
    site_rules: Vec<Written>,
    sensors: BTreeMap<String, (Sensor, String)>,
    properties: BTreeMap<String, String>,
}

pub(super) fn owns(key: &str) -> bool {
    SECTIONS
        .iter()
        .any(|section| key.split('.').next().is_some_and(|first| first.eq_ignore_ascii_case(section)))
}

/// Quotes around a number are forgiven, and so is their lack.
fn scalar(item: &Item) -> Result<String, String> {
    match item.as_value() {
        Some(toml_edit::Value::String(text)) => Ok(text.value().trim().into()),
        Some(toml_edit::Value::Integer(number)) => Ok(number.value().to_string()),
        Some(toml_edit::Value::Float(number)) => Ok(number.value().to_string()),
        Some(toml_edit::Value::Boolean(flag)) => Ok(flag.value().to_string()),
        _ => Err("expected text, a number, true or false".into()),
    }
}

fn flag(item: &Item) -> Result<bool, String> {
    scalar(item)?.to_lowercase().parse().map_err(|_| "expected true or false".into())
}

type Spanned = (String, Option<Range<usize>>);

/// A list of texts, or one alone.
fn texts(item: &Item) -> Result<Vec<Spanned>, String> {
    let values: Vec<_> =
        item.as_array().map_or_else(|| item.as_value().into_iter().collect(), |all| all.iter().collect());
    let texts = values.into_iter().map(|value| Some((value.as_str()?.into(), value.span())));
    texts
        .collect::<Option<_>>()
        .filter(|_| item.is_value())
        .ok_or("expected a list of texts in quotes".into())
}

impl Draft {
    pub(super) fn apply(
        &mut self,
        key: &str,
        item: &Item,
        span: Option<Range<usize>>,
        place: Place,
    ) -> Result<()> {
        let (key, here) = (key.to_lowercase(), place(span.or(item.span())));
        let applied = match (key.split_once('.').unwrap_or((&key, "")), item.as_table_like()) {
            (("rules", ""), _) => return rules(item, &here, place).map(|rules| self.rules = rules),
            (("site_rules", ""), _) => return rules(item, &here, place).map(|rules| self.site_rules = rules),
            (("sensors" | "properties", rest), Some(table)) => {
                if key.starts_with("sensors.") && !rest.contains('.') {
                    self.sensors.insert(rest.into(), (Sensor::default(), here));
                }
                let span = |name| table.key(name).and_then(toml_edit::Key::span);
                return table.iter().try_for_each(|(name, item)| {
                    self.apply(&format!("{key}.{name}"), item, span(name), place)
                });
            }
            (("properties", name), None) => self.set_property(name, item),
            (("sensors", rest), None) => self.set_sensor(rest, item, &here),
            _ => Err("rules are set all at once, like rules=[{ require = [\"context.load < 1\"] }]".into()),
        };
        applied.map_err(|problem| refused(format!("{here}bad value for `{key}`: {problem}")))
    }

    fn set_property(&mut self, name: &str, item: &Item) -> Result<(), String> {
        if BUILT_IN_PROPERTIES.iter().any(|(built_in, _)| *built_in == name) {
            return Err("every node has a property of that name".into());
        }
        let text = check_name(name).and_then(|()| scalar(item))?;
        text.parse::<Value>()?;
        self.properties.insert(name.into(), text);
        (self.properties.len() <= MAX_LABELS)
            .then_some(())
            .ok_or(format!("a node has at most {MAX_LABELS} properties"))
    }

    fn set_sensor(&mut self, rest: &str, item: &Item, here: &str) -> Result<(), String> {
        let (name, key) = rest.split_once('.').ok_or("a sensor is a table, like [sensors.presence]")?;
        let (sensor, _) = self.sensors.entry(name.into()).or_insert_with(|| (Sensor::default(), here.into()));
        let time = || match scalar(item)?.parse()? {
            time if time < LEAST_PERIOD => Err(format!("it must be at least {LEAST_PERIOD}")),
            time => Ok(time),
        };
        match (key, item.as_str()) {
            ("command", Some(script)) => sensor.command = ["sh", "-c", script].map(String::from).into(),
            ("command", None) => sensor.command = texts(item)?.into_iter().map(|(word, _)| word).collect(),
            ("every", _) => sensor.every = time()?,
            ("timeout", _) => sensor.timeout = time()?,
            ("text", _) => sensor.text = flag(item)?,
            _ => return Err("a sensor has the keys command, every, timeout and text".into()),
        }
        Ok(())
    }

    pub(super) fn finish(self, config: &mut Config) -> Result<()> {
        for (name, (sensor, place)) in self.sensors {
            let checked = match check_name(&name) {
                _ if sensor.command.is_empty() => Err("it needs a command".into()),
                _ if config.sensors.len() == MAX_SENSORS => Err(format!("a node has at most {MAX_SENSORS}")),
                checked => checked,
            };
            checked.map_err(|problem| refused(format!("{place}bad sensor `{name}`: {problem}")))?;
            config.sensors.insert(name, sensor);
        }
        config.properties = self.properties;
        // The site's other nodes may have sensors that this one lacks.
        config.site_rules = check(self.site_rules, |rule| rule.parse(ANY_NAME))?;
        config.rules = check(self.rules, |rule| rule.parse(&|name| config.kind_of(name)))?;
        Ok(())
    }
}

fn rules(item: &Item, here: &str, place: Place) -> Result<Vec<Written>> {
    let tables: Option<Vec<(&dyn TableLike, _)>> = match (item.as_array_of_tables(), item.as_array()) {
        (Some(tables), _) => {
            Some(tables.iter().map(|table| (table as &dyn TableLike, table.span())).collect())
        }
        (_, Some(values)) => values
            .iter()
            .map(|value| Some((value.as_inline_table()? as &dyn TableLike, value.span())))
            .collect(),
        _ => item.as_table_like().map(|table| vec![(table, item.span())]),
    };
    let Some(tables) = tables else {
        refuse!("{here}bad rules: each is a table, like [[rules]] or {{ require = [\"context.load < 1\"] }}")
    };
    if tables.len() > MAX_RULES {
        refuse!("{here}bad rules: there may be at most {MAX_RULES}");
    }
    tables.into_iter().map(|(table, span)| rule(table, place(span), place)).collect()
}

fn rule(table: &dyn TableLike, here: String, place: Place) -> Result<Written> {
    let (mut spec, mut places) = (RuleSpec::default(), Vec::new());
    for (key, item) in table.iter() {
        let mut constraints = || {
            let placed = texts(item)?.into_iter().map(|(text, span)| (text, place(span)));
            let (texts, found): (Vec<_>, Vec<_>) = placed.unzip();
            places.extend(found);
            Ok(texts)
        };
        let read: Result<(), String> = match &*key.to_lowercase() {
            "require" => constraints().map(|texts| spec.require = texts),
            "restrict" => constraints().map(|texts| spec.restrict = texts),
            "hard" => flag(item).map(|is_hard| spec.hard = is_hard),
            "weight" => {
                let weight = scalar(item).ok().and_then(|text| text.parse().ok());
                weight
                    .map(|weight| spec.weight = Some(weight))
                    .ok_or("expected a number, like 2 or 0.5".into())
            }
            _ => Err("a rule has the keys require or restrict, and weight or hard".into()),
        };
        let span = table.key(key).and_then(toml_edit::Key::span);
        read.map_err(|problem| refused(format!("{}bad `{key}` in a rule: {problem}", place(span))))?;
    }
    Ok(Written(spec, here, places))
}

fn check(rules: Vec<Written>, parse: impl Fn(&RuleSpec) -> Result<Rule, RuleError>) -> Result<Vec<RuleSpec>> {
    let check = |Written(spec, here, places)| {
        let Err(error) = parse(&spec) else { return Ok(spec) };
        let mut constraints = spec.require.iter().chain(&spec.restrict).zip(&places);
        let faulty =
            constraints.find(|(text, _)| error.place.as_ref().is_some_and(|(faulty, _)| faulty == *text));
        refuse!("{}bad rule: {error}", faulty.map_or(&here, |(_, place)| place))
    };
    rules.into_iter().map(check).collect()
}

impl Config {
    /// A name that this node's own rule has for context must be that of a sensor, or it is a slip.
    fn kind_of(&self, name: &Name) -> Result<Option<Kind>, String> {
        match (name.realm, self.sensors.get(&name.key)) {
            (Realm::Node | Realm::Job, _) => Ok(None),
            (_, Some(sensor)) => Ok(sensor.text.then_some(Kind::Text)),
            (Realm::Either, None) if self.properties.contains_key(&name.key) => Ok(None),
            (_, None) => {
                let known = BUILT_IN_CONTEXT
                    .iter()
                    .map(|(name, _)| *name)
                    .chain(self.sensors.keys().map(String::as_str));
                Err(match toml_file::nearest(&name.key, known) {
                    Some(meant) => format!("there is no such context; did you mean context.{meant}?"),
                    None => format!(
                        "there is no such context; add [sensors.{}] with a command that prints it",
                        name.key
                    ),
                })
            }
        }
    }

    /// Those of the profile, and the administrator's own.
    pub(crate) fn node_rules(&self) -> Vec<Rule> {
        let profile = self.node.profile.rules();
        profile
            .iter()
            .chain(&self.rules)
            .map(|rule| rule.parse(ANY_NAME).expect("rules are checked on loading"))
            .collect()
    }
}
