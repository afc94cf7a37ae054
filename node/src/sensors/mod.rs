//! Reads the state of the machine, which rules call its context. A sensor is built in, or is a command.

pub(crate) mod command;
mod load;
mod logind;
mod power;
pub(crate) mod speed;
mod user_idle;

use std::path::Path;
use std::time::Duration;

use anyhow::{Context, Result, bail};
use chrono::{Datelike, Local, Timelike};
use sysinfo::{Components, MemoryRefreshKind, System};
use troc_model::rules::{Unit, Value};

pub(crate) use self::user_idle::{DesktopView, IDLE_REMEDY, desktop_view};
use crate::cgroup_limits::Cgroups;
use crate::home::Home;

/// One built-in sensor, with what it remembers between readings.
#[derive(Default)]
pub(crate) struct BuiltIn {
    load: Option<load::LoadMeter>,
    desktop: user_idle::Desktop,
    thermometers: Option<Components>,
}

impl BuiltIn {
    /// Returns how often the named sensor is read while a rule uses it.
    pub(crate) fn period(name: &str) -> Duration {
        match name {
            "temperature" | "battery" => Duration::from_secs(5),
            "load" => Duration::from_secs(1),
            _ => Duration::from_millis(500),
        }
    }

    /// Reads the named sensor, which blocks. Set `is_watched` if the sensor is read regularly. It may then
    /// keep files open until it is dropped.
    pub(crate) fn read(&mut self, name: &str, is_watched: bool, home: &Home) -> Result<Value> {
        let root = Path::new("/");
        Ok(match name {
            "free_memory" => Value::bytes(free_memory()?),
            "free_disk" => Value::bytes(home.free_bytes()),
            "load" => Value::number(self.load()?),
            "temperature" => Value::number(self.temperature()?),
            "battery" => Value::number(power::battery_percent(root).context("the machine has no battery")?),
            "mains" => Value::Flag(power::is_on_mains(root)),
            "user_idle" => Value::time(user_idle::idle_time(root, &mut self.desktop, is_watched)?),
            "time_of_day" => Value::Amount(Local::now().num_seconds_from_midnight().into(), Unit::Clock),
            "weekday" => Value::number(Local::now().weekday().number_from_monday()),
            _ => bail!("there is no such sensor"),
        })
    }

    /// Returns how many cores are busy with other work than troc's. A measurement takes two samples, so the
    /// first reading is an estimate.
    fn load(&mut self) -> Result<f64> {
        if let Some(meter) = &mut self.load {
            return Ok(meter.measure());
        }
        self.load.insert(load::LoadMeter::start()?).estimate()
    }

    /// Returns the temperature of the machine's hottest part.
    fn temperature(&mut self) -> Result<f32> {
        let thermometers = match &mut self.thermometers {
            Some(thermometers) => thermometers,
            unopened => unopened.insert(Components::new()?),
        };
        thermometers.refresh(true);
        let temperatures = thermometers
            .iter()
            .filter_map(|thermometer| thermometer.temperature())
            .filter(|degrees| degrees.is_finite());
        temperatures.reduce(f32::max).context("the machine shows no thermometer")
    }
}

fn free_memory() -> Result<u64> {
    let mut system = System::new()?;
    system.refresh_memory_specifics(MemoryRefreshKind::nothing().with_ram());
    Ok(Cgroups::of_this_process().free_memory(system.available_memory()))
}
