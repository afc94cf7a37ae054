//! The settings of one `[sensors.NAME]` table.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use toml_edit::Item;
use troc_model::units::Span;

use super::values::{read_bool, read_scalar, read_strings};

const MIN_DURATION: Span = Span(Duration::from_millis(100));

/// A sensor that the administrator adds: a command that prints a value.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub(crate) struct Sensor {
    pub(crate) command: Vec<String>,
    pub(crate) every: Span,
    pub(crate) timeout: Span,
    /// True if the command prints a word, and not an amount.
    pub(crate) text: bool,
}

impl Default for Sensor {
    fn default() -> Self {
        Self { command: Vec::new(), every: Span::secs(5), timeout: Span::secs(5), text: false }
    }
}

impl Sensor {
    /// Sets one of the sensor's keys. A command that is a single string is a script for `sh`.
    pub(super) fn set(&mut self, key: &str, item: &Item) -> Result<(), String> {
        match key {
            "command" => {
                self.command = match item.as_str() {
                    Some(script) => ["sh", "-c", script].map(String::from).into(),
                    None => read_strings(item)?.into_iter().map(|word| word.text).collect(),
                }
            }
            "every" => self.every = read_duration(item)?,
            "timeout" => self.timeout = read_duration(item)?,
            "text" => self.text = read_bool(item)?,
            _ => return Err("a sensor has the keys command, every, timeout and text".into()),
        }
        Ok(())
    }
}

fn read_duration(item: &Item) -> Result<Span, String> {
    let duration: Span = read_scalar(item)?.parse()?;
    if duration < MIN_DURATION {
        return Err(format!("it must be at least {MIN_DURATION}"));
    }
    Ok(duration)
}
