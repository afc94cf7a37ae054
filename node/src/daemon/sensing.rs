//! When sensors are read: steadily while a rule uses them, and otherwise only when someone asks.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use tokio::sync::OwnedMutexGuard;
use tokio::task::JoinHandle;
use tokio_util::task::AbortOnDropHandle;
use troc_model::rules::{BUILT_IN_CONTEXT, Value};
use troc_scheduler::{Event, Observation};

use super::Node;
use crate::api::ContextValue;
use crate::sensors::{BuiltIn, command};

/// How long an answer waits for sensors that no rule uses.
const ANSWER_PATIENCE: Duration = Duration::from_millis(500);
const BUILT_IN_PATIENCE: Duration = Duration::from_secs(5);
/// The scheduler works these out itself.
const DERIVED: [&str; 2] = ["free_cores", "guests"];

#[derive(Default)]
pub(super) struct Sensing {
    /// Each is locked while it is read, so that one which hangs is not started again and again.
    sensors: Mutex<BTreeMap<String, Arc<tokio::sync::Mutex<Sensor>>>>,
    watchers: Mutex<BTreeMap<String, AbortOnDropHandle<()>>>,
    /// Why those are missing that are.
    problems: Mutex<BTreeMap<String, String>>,
}

#[derive(Default)]
struct Sensor {
    built_in: BuiltIn,
    read: Option<Instant>,
}

impl Sensing {
    fn sensor(&self, name: &str) -> Arc<tokio::sync::Mutex<Sensor>> {
        self.sensors.lock().entry(name.into()).or_default().clone()
    }
}

impl Node {
    fn period_of(&self, name: &str) -> Duration {
        self.config.read().sensors.get(name).map_or_else(|| BuiltIn::period(name), |sensor| sensor.every.0)
    }

    pub(super) fn watch_sensors(self: &Arc<Self>, names: BTreeSet<String>) {
        let mut watchers = self.sensing.watchers.lock();
        for (name, _) in watchers.extract_if(.., |name, _| !names.contains(name)) {
            // This closes what it has open.
            self.sensing.sensors.lock().remove(&name);
        }
        for name in names {
            let (node, key) = (self.clone(), name.clone());
            let watch = async move {
                while !node.stop.is_cancelled() {
                    let next = tokio::time::Instant::now() + node.period_of(&name);
                    node.read_sensor(&name, node.sensing.sensor(&name).lock_owned().await, true).await;
                    tokio::time::sleep_until(next).await;
                }
            };
            watchers.entry(key).or_insert_with(|| AbortOnDropHandle::new(tokio::spawn(watch)));
        }
    }

    /// Makes sensors whose settings have changed start afresh.
    pub(super) fn restart_sensors(self: &Arc<Self>) {
        // The scheduler changes what is watched under this lock too.
        let _engine = self.engine.lock();
        let watched = self.sensing.watchers.lock().keys().cloned().collect();
        self.watch_sensors(BTreeSet::new());
        self.sensing.sensors.lock().clear();
        self.watch_sensors(watched);
    }

    async fn read_sensor(
        self: &Arc<Self>,
        name: &str,
        mut sensor: OwnedMutexGuard<Sensor>,
        is_watched: bool,
    ) {
        sensor.read = Some(Instant::now());
        let command = self.config.read().sensors.get(name).cloned();
        let read = async {
            if let Some(command) = &command {
                return command::read(command, self.config_folder()).await;
            }
            let (home, name) = (self.home.clone(), name.to_string());
            let read = tokio::task::spawn_blocking(move || sensor.built_in.read(&name, is_watched, &home));
            tokio::time::timeout(BUILT_IN_PATIENCE, read)
                .await
                .map_err(|_| anyhow!("the system does not answer"))??
        };
        let Some(read): Option<Result<Value>> = self.stop.run_until_cancelled(read).await else { return };
        let problem = read.as_ref().err().map(|error| format!("{error:#}"));
        let before = match problem.clone() {
            Some(problem) => self.sensing.problems.lock().insert(name.into(), problem),
            None => self.sensing.problems.lock().remove(name),
        };
        if let Some(problem) = problem.filter(|_| before.is_none() && (is_watched || command.is_some())) {
            tracing::warn!("context.{name} is missing: {problem}");
        }
        self.handle(Event::Observed(
            name.into(),
            Observation { value: read.ok(), period: self.period_of(name) },
        ));
    }

    /// Reads those of these sensors that are due and not watched, and waits a moment for them.
    pub(super) async fn read_sensors(self: &Arc<Self>, names: impl IntoIterator<Item = String>) {
        let read = |name: String| -> Option<JoinHandle<()>> {
            let is_watched = self.sensing.watchers.lock().contains_key(&name);
            let sensor = self.sensing.sensor(&name).try_lock_owned().ok().filter(|_| !is_watched)?;
            let (is_due, node) =
                (sensor.read.is_none_or(|read| read.elapsed() >= self.period_of(&name)), self.clone());
            is_due.then(|| tokio::spawn(async move { node.read_sensor(&name, sensor, false).await }))
        };
        let reads: Vec<_> = names.into_iter().filter_map(read).collect();
        _ = tokio::time::timeout(ANSWER_PATIENCE, futures::future::join_all(reads)).await;
    }

    pub(crate) async fn read_all_sensors(self: &Arc<Self>) {
        let mut names: BTreeSet<String> = self.config.read().sensors.keys().cloned().collect();
        names.extend(
            BUILT_IN_CONTEXT
                .iter()
                .filter(|(name, _)| !DERIVED.contains(name))
                .map(|(name, _)| name.to_string()),
        );
        self.read_sensors(names).await;
    }

    /// As last read.
    pub(super) fn context(&self) -> Vec<ContextValue> {
        let context = self.engine.lock().scheduler.context();
        let problems = self.sensing.problems.lock();
        let describe = |(name, known): (String, Option<(Value, f64)>)| ContextValue {
            problem: problems.get(&name).filter(|_| known.is_none()).cloned(),
            value: known.as_ref().map(|(value, _)| value.to_string()),
            quality: known.map_or(0.0, |(_, quality)| quality),
            name,
        };
        context.into_iter().map(describe).collect()
    }
}
