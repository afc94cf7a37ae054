//! Reading the machine's context: the built-in sensors, and those that are commands.

pub(crate) mod command;
mod load;
mod power;
pub(crate) mod speed;
mod user;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use chrono::{Datelike, Local, Timelike};
use sysinfo::{Components, MemoryRefreshKind, System};
use troc_model::rules::{Unit, Value};

use crate::home::Home;

/// One built-in sensor, with what it remembers between readings.
#[derive(Default)]
pub(crate) struct BuiltIn {
    load: Option<load::Load>,
    user: Option<user::Devices>,
    thermometers: Option<Components>,
}

impl BuiltIn {
    /// How often one is read while a rule uses it.
    pub(crate) fn period(name: &str) -> Duration {
        Duration::from_millis(match name {
            "temperature" | "battery" => 5000,
            "load" => 1000,
            _ => 500,
        })
    }

    /// This blocks. A sensor that `is_watched` may keep files open until it is dropped.
    pub(crate) fn read(&mut self, name: &str, is_watched: bool, home: &Home) -> Result<Value> {
        let root = Path::new("/");
        Ok(match name {
            "free_memory" => Value::bytes(free_memory()?),
            "free_disk" => Value::bytes(home.free_bytes()),
            "load" => Value::number(load::Load::read(&mut self.load)?),
            "temperature" => Value::number(self.temperature()?),
            "battery" => Value::number(power::battery(root).context("the machine has no battery")?),
            "mains" => Value::Flag(power::is_on_mains(root)),
            "user_idle" => {
                let devices = is_watched.then(|| self.user.get_or_insert_with(user::Devices::default));
                Value::time(user::idle_time(root, devices)?)
            }
            "time_of_day" => Value::Amount(Local::now().num_seconds_from_midnight().into(), Unit::Clock),
            "weekday" => Value::number(Local::now().weekday().number_from_monday()),
            _ => bail!("there is no such sensor"),
        })
    }

    /// That of the hottest part.
    fn temperature(&mut self) -> Result<f32> {
        let parts = match &mut self.thermometers {
            Some(parts) => parts,
            none => none.insert(Components::new()?),
        };
        parts.refresh(true);
        let temperatures =
            parts.iter().filter_map(|part| part.temperature()).filter(|degrees| degrees.is_finite());
        temperatures.reduce(f32::max).context("the machine shows no thermometer")
    }
}

fn free_memory() -> Result<u64> {
    let mut system = System::new()?;
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    Ok(system.available_memory())
}
