//! Reads the tables of `rules` or `site_rules`, and checks each rule.

use anyhow::Result;
use toml_edit::{Item, TableLike};
use troc_model::rules::{MAX_RULES, Rule, RuleError, RuleSpec};

use super::location::{ByteRange, Origin, key_range};
use super::values::{read_bool, read_scalar, read_strings};
use crate::failure::{refuse, refused};

/// A rule whose constraints have not been parsed yet.
pub(super) struct UncheckedRule {
    spec: RuleSpec,
    /// The file and line of the rule.
    location: String,
    /// The file and line of each constraint.
    constraint_locations: Vec<String>,
}

/// The table of one rule, and where it is written.
struct RuleTable<'a> {
    table: &'a dyn TableLike,
    range: ByteRange,
}

/// Reads a list of rules, which is written at `location`.
pub(super) fn read_rules(item: &Item, location: &str, origin: Origin) -> Result<Vec<UncheckedRule>> {
    let Some(tables) = rule_tables(item) else {
        refuse!(
            "{location}bad rules: each is a table, like [[rules]] or {{ require = [\"context.load < 1\"] }}"
        )
    };
    if tables.len() > MAX_RULES {
        refuse!("{location}bad rules: there may be at most {MAX_RULES}");
    }
    tables.into_iter().map(|table| UncheckedRule::read(table, origin)).collect()
}

/// Finds the tables in `[[rules]]`, in a list of inline tables, or in a single table.
fn rule_tables(item: &Item) -> Option<Vec<RuleTable<'_>>> {
    if let Some(tables) = item.as_array_of_tables() {
        Some(tables.iter().map(|table| RuleTable { table, range: table.span() }).collect())
    } else if let Some(values) = item.as_array() {
        values
            .iter()
            .map(|value| Some(RuleTable { table: value.as_inline_table()?, range: value.span() }))
            .collect()
    } else {
        Some(vec![RuleTable { table: item.as_table_like()?, range: item.span() }])
    }
}

impl UncheckedRule {
    fn read(RuleTable { table, range }: RuleTable, origin: Origin) -> Result<Self> {
        let mut rule = Self {
            spec: RuleSpec::default(),
            location: origin.location(range),
            constraint_locations: Vec::new(),
        };
        for (key, item) in table.iter() {
            rule.set(&key.to_lowercase(), item, origin).map_err(|problem| {
                refused(format!("{}bad `{key}` in a rule: {problem}", origin.location(key_range(table, key))))
            })?;
        }
        Ok(rule)
    }

    fn set(&mut self, key: &str, item: &Item, origin: Origin) -> Result<(), String> {
        match key {
            "require" => self.spec.require = self.read_constraints(item, origin)?,
            "restrict" => self.spec.restrict = self.read_constraints(item, origin)?,
            "hard" => self.spec.hard = read_bool(item)?,
            "weight" => {
                let weight = read_scalar(item).ok().and_then(|text| text.parse().ok());
                self.spec.weight = Some(weight.ok_or("expected a number, like 2 or 0.5")?);
            }
            _ => return Err("a rule has the keys require or restrict, and weight or hard".into()),
        }
        Ok(())
    }

    /// Returns the texts of a list of constraints, and records their locations.
    fn read_constraints(&mut self, item: &Item, origin: Origin) -> Result<Vec<String>, String> {
        let mut texts = Vec::new();
        for constraint in read_strings(item)? {
            self.constraint_locations.push(origin.location(constraint.range));
            texts.push(constraint.text);
        }
        Ok(texts)
    }

    /// Returns the location of the constraint that an error is about, or else that of the whole rule.
    fn location_of(&self, error: &RuleError) -> &str {
        let Some((faulty_text, _column)) = &error.place else { return &self.location };
        let texts = self.spec.require.iter().chain(&self.spec.restrict);
        let faulty = texts.zip(&self.constraint_locations).find(|(text, _)| *text == faulty_text);
        faulty.map_or(&self.location, |(_, location)| location)
    }
}

/// Returns the rules if `parse` accepts every one of them.
pub(super) fn check_rules(
    rules: Vec<UncheckedRule>,
    parse: impl Fn(&RuleSpec) -> Result<Rule, RuleError>,
) -> Result<Vec<RuleSpec>> {
    let mut specs = Vec::new();
    for rule in rules {
        if let Err(error) = parse(&rule.spec) {
            refuse!("{}bad rule: {error}", rule.location_of(&error));
        }
        specs.push(rule.spec);
    }
    Ok(specs)
}
