//! When sensors are read. A sensor that a rule uses is watched, which means that it is read periodically.
//! Any other sensor is read only when someone asks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::time::Instant;
use tokio_util::task::AbortOnDropHandle;
use troc_client::internal::api::ContextValue;
use troc_model::rules::{BUILT_IN_CONTEXT, Value};
use troc_scheduler::internal::{Event, Observation};

use super::scheduler_handle::SchedulerHandle;
use super::settings::Settings;
use super::shutdown::Shutdown;
use super::watchdog::Watchdog;
use crate::home::Home;
use crate::sensors::{BuiltIn, command};

/// How long a client's answer waits for sensors that are not watched.
const ON_REQUEST_TIMEOUT: Duration = Duration::from_millis(500);
const BUILT_IN_TIMEOUT: Duration = Duration::from_secs(5);
/// The names in the context that the scheduler works out itself.
const DERIVED_CONTEXT: [&str; 2] = ["free_cores", "guests"];

/// The task that reads each watched sensor.
type Watchers = BTreeMap<String, AbortOnDropHandle<()>>;
/// A sensor is locked while it is read, so that a sensor which hangs is not started again and again.
type SharedSensor = Arc<tokio::sync::Mutex<SensorState>>;

#[derive(Clone)]
pub(crate) struct Sensors(Arc<Shared>);

struct Shared {
    watchers: Mutex<Watchers>,
    states: Mutex<BTreeMap<String, SharedSensor>>,
    /// Why each sensor that gave no value gave none.
    problems: Mutex<BTreeMap<String, String>>,
    home: Home,
    settings: Settings,
    scheduler: SchedulerHandle,
    shutdown: Shutdown,
    watchdog: Watchdog,
}

#[derive(Default)]
struct SensorState {
    built_in: BuiltIn,
    last_read: Option<Instant>,
}

#[derive(Clone, Copy, PartialEq)]
enum Occasion {
    Watching,
    OnRequest,
}

impl Sensors {
    pub(crate) fn new(
        home: Home,
        settings: Settings,
        scheduler: SchedulerHandle,
        shutdown: Shutdown,
        watchdog: Watchdog,
    ) -> Self {
        Self(Arc::new(Shared {
            watchers: Mutex::default(),
            states: Mutex::default(),
            problems: Mutex::default(),
            home,
            settings,
            scheduler,
            shutdown,
            watchdog,
        }))
    }

    /// Watches these sensors from now on, and no others.
    pub(super) fn watch(&self, names: BTreeSet<String>) {
        let mut watchers = self.0.watchers.lock();
        let unwanted: Vec<String> = watchers.keys().filter(|name| !names.contains(*name)).cloned().collect();
        watchers.retain(|name, _| names.contains(name));
        self.forget_states(|name| unwanted.contains(name));
        self.add_watchers(&mut watchers, names);
    }

    /// Makes every sensor start afresh, after the sensors' settings have changed.
    pub(crate) fn restart(&self) {
        let mut watchers = self.0.watchers.lock();
        let names = std::mem::take(&mut *watchers).into_keys().collect();
        self.forget_states(|_| true);
        self.add_watchers(&mut watchers, names);
    }

    fn forget_states(&self, should_forget: impl Fn(&String) -> bool) {
        let forgotten: Vec<_> = self.0.states.lock().extract_if(.., |name, _| should_forget(name)).collect();
        if !forgotten.is_empty() {
            // Closing a device that a sensor has open may block.
            tokio::task::spawn_blocking(|| drop(forgotten));
        }
    }

    fn add_watchers(&self, watchers: &mut Watchers, names: BTreeSet<String>) {
        for name in names {
            watchers.entry(name).or_insert_with_key(|name| {
                let watching = self.clone().keep_reading(name.clone());
                AbortOnDropHandle::new(tokio::spawn(self.0.watchdog.guard("watching a sensor", watching)))
            });
        }
    }

    async fn keep_reading(self, name: String) {
        while !self.0.shutdown.is_requested() {
            let next_reading = Instant::now() + self.period_of(&name);
            let state = self.state_of(&name).lock_owned().await;
            self.read_and_report(&name, state, Occasion::Watching).await;
            tokio::time::sleep_until(next_reading).await;
        }
    }

    /// Reads each of these sensors that is due and is not watched, and waits a moment for the readings.
    pub(super) async fn refresh(&self, names: impl IntoIterator<Item = String>) {
        let mut readings = Vec::new();
        for name in names {
            if self.0.watchers.lock().contains_key(&name) {
                continue;
            }
            let Ok(state) = self.state_of(&name).try_lock_owned() else { continue };
            if state.last_read.is_none_or(|last_read| last_read.elapsed() >= self.period_of(&name)) {
                let sensors = self.clone();
                readings.push(tokio::spawn(async move {
                    sensors.read_and_report(&name, state, Occasion::OnRequest).await;
                }));
            }
        }
        _ = tokio::time::timeout(ON_REQUEST_TIMEOUT, futures::future::join_all(readings)).await;
    }

    /// Refreshes every sensor, and gives what rules know as `context.NAME`.
    pub(crate) async fn read_context(&self) -> Vec<ContextValue> {
        let mut names: BTreeSet<String> = self.0.settings.current().sensors.keys().cloned().collect();
        for (name, _) in BUILT_IN_CONTEXT.iter() {
            if !DERIVED_CONTEXT.contains(name) {
                names.insert(name.to_string());
            }
        }
        self.refresh(names).await;
        let context = self.0.scheduler.ask(|scheduler| scheduler.context()).await;
        let problems = self.0.problems.lock();
        let mut values = Vec::new();
        for (name, observed) in context {
            values.push(match observed {
                Some((value, quality)) => {
                    ContextValue { name, value: Some(value.to_string()), quality, problem: None }
                }
                None => {
                    ContextValue { problem: problems.get(&name).cloned(), name, value: None, quality: 0.0 }
                }
            });
        }
        values
    }

    fn state_of(&self, name: &str) -> SharedSensor {
        self.0.states.lock().entry(name.into()).or_default().clone()
    }

    fn period_of(&self, name: &str) -> Duration {
        match self.0.settings.current().sensors.get(name) {
            Some(sensor) => sensor.every.0,
            None => BuiltIn::period(name),
        }
    }

    async fn read_and_report(&self, name: &str, state: OwnedMutexGuard<SensorState>, occasion: Occasion) {
        let Some(reading) = self.0.shutdown.unless_requested(self.read(name, state, occasion)).await else {
            return;
        };
        match &reading {
            Ok(_) => {
                self.0.problems.lock().remove(name);
            }
            Err(error) => {
                let is_new = self.0.problems.lock().insert(name.into(), format!("{error:#}")).is_none();
                // Many machines lack some built-in sensor, which matters only if a rule uses that sensor.
                let matters =
                    occasion == Occasion::Watching || self.0.settings.current().sensors.contains_key(name);
                if is_new && matters {
                    tracing::warn!("context.{name} is missing: {error:#}");
                }
            }
        }
        let observation = Observation { value: reading.ok(), period: self.period_of(name) };
        self.0.scheduler.tell(Event::SensorRead(name.into(), observation)).await;
    }

    async fn read(
        &self,
        name: &str,
        mut state: OwnedMutexGuard<SensorState>,
        occasion: Occasion,
    ) -> Result<Value> {
        state.last_read = Some(Instant::now());
        if let Some(sensor) = self.0.settings.current().sensors.get(name) {
            return command::read(sensor, self.0.settings.folder()).await;
        }
        let home = self.0.home.clone();
        let name = name.to_string();
        let is_watched = occasion == Occasion::Watching;
        let reading = tokio::task::spawn_blocking(move || state.built_in.read(&name, is_watched, &home));
        tokio::time::timeout(BUILT_IN_TIMEOUT, reading)
            .await
            .map_err(|_| anyhow!("the system does not answer"))??
    }
}
