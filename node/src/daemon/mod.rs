//! A running node: the wiring between the scheduler, the swarm, the cache, the runner and the journal.

mod bans;
mod capacity;
mod checkpoints;
mod data;
mod engine;
mod execute;
mod explain;
mod grid;
mod indices;
mod jobs;
mod leaving;
mod ledger;
mod lifecycle;
mod live_logs;
mod logging;
mod pools;
mod rented;
mod results;
mod rules;
mod sensing;
mod staging;
mod steering;
mod tasks;
mod tree;
mod upkeep;

use std::collections::BTreeMap;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::AtomicU64;

use anyhow::Result;
use parking_lot::{Mutex, RwLock};
use tokio::sync::Notify;
use tokio_util::sync::CancellationToken;
use tokio_util::task::TaskTracker;
use troc_cache::{Level, Store};
use troc_runner::Runner;
use troc_transfer::DataManager;

use self::engine::Engine;
use self::grid::Grid;
pub(crate) use self::lifecycle::{Mode, Options, run};
use crate::api::{CacheLevels, CacheUsage, FetchProgress, NodeStatus, SandboxStatus, SettingChanged, Tally};
use crate::blocking::blocking;
use crate::config::{Config, Override, Source};
use crate::dashboard::Dashboard;
use crate::home::{Home, Lock};
use crate::journal::Journal;

pub(crate) struct Node {
    pub(crate) home: Home,
    lock: Lock,
    mode: Mode,
    source: Mutex<Source>,
    /// The source's, to be had without its lock.
    config_file: PathBuf,
    pub(crate) config: RwLock<Config>,
    pub(crate) store: Store,
    pub(crate) journal: Journal,
    pub(crate) grid: Arc<Grid>,
    pub(crate) data: DataManager,
    runner: Runner,
    engine: Mutex<Engine>,
    /// Held through each change of a job, of published data or of the grid, so that the journal and
    /// the rest see such changes in the same order.
    changing: tokio::sync::Mutex<()>,
    changing_site_rules: Mutex<()>,
    sensing: sensing::Sensing,
    pools: pools::Pools,
    result_stored: Notify,
    job_closed: Notify,
    fetches: Mutex<BTreeMap<u64, FetchProgress>>,
    /// Has a token for each connection to the API.
    pub(crate) clients: TaskTracker,
    pub(crate) dashboard: Dashboard,
    runs: TaskTracker,
    /// How many runs here have failed, and how many have succeeded.
    pub(crate) runs_ended: [AtomicU64; 2],
    live_logs: live_logs::LiveLogs,
    pub(crate) stop: CancellationToken,
}

impl Node {
    pub(crate) fn status(&self) -> NodeStatus {
        let (discovery, config) = (self.grid.discovery(), self.config.read().node.clone());
        let credentials = discovery.credentials();
        let grids: Vec<String> = credentials.grids().iter().map(|pass| pass.grid_name().into()).collect();
        let (usage, limits) = self.store.levels(|levels| (levels.usage(), levels.limits()));
        let [known, supplying, working] = [Level::Known, Level::Supplying, Level::Working].map(|level| {
            let (blobs, bytes) = self.store.levels(|levels| levels.tally(level));
            Tally { blobs, bytes }
        });
        let (running, paused, unavailable, (rules, rules_per_job)) = {
            let scheduler = &self.engine.lock().scheduler;
            let rules = (scheduler.assessment().rules, scheduler.rules_per_job());
            (scheduler.slots_in_use(), scheduler.paused(), scheduler.unavailable(), rules)
        };
        let fetches = self.fetches.lock().values().cloned().collect();
        NodeStatus {
            id: self.grid.id,
            name: config.name,
            version: env!("CARGO_PKG_VERSION").into(),
            pid: std::process::id(),
            site: credentials.site_name().into(),
            site_id: credentials.site(),
            grid: grids.first().cloned(),
            grids,
            listen: discovery.listen_address(),
            reachability: discovery.reachability(),
            addresses: discovery.addresses().into_iter().filter(|address| address.is_direct()).collect(),
            relays: discovery.relays().into_iter().map(|relay| self.relay_info(relay)).collect(),
            relaying: discovery.relaying(),
            slots: config.slots,
            running,
            paused,
            unavailable,
            properties: self.properties().into_iter().map(|(key, value)| (key, value.to_string())).collect(),
            context: self.context(),
            rules,
            rules_per_job,
            disk_full: config.slots > 0 && self.capacity().disk == 0,
            free_disk_bytes: self.home.free_bytes(),
            sandbox: SandboxStatus::of(&self.runner),
            on_demand: self.mode == Mode::OnDemand,
            cache: CacheUsage {
                owned_bytes: usage.owned,
                copied_bytes: usage.copies,
                pinned_bytes: usage.pinned,
                max_bytes: limits.max_bytes,
                levels: CacheLevels { known, supplying, working },
            },
            transfer: self.data.counters(),
            transfers: self.data.transfers(),
            fetches,
        }
    }

    /// Where the administrator's commands run.
    fn config_folder(&self) -> &Path {
        self.config_file.parent().unwrap_or(&self.config_file)
    }

    /// Writes a setting to the node's file, and takes it up. This blocks.
    pub(crate) fn set(self: &Arc<Self>, change: &Override) -> Result<SettingChanged> {
        let mut source = self.source.lock();
        let config = self.config.read().updated(source.set(change)?);
        self.store.set_limits(config.cache.limits());
        self.data.set_policy(config.transfer.clone());
        self.runner.configure(config.sandbox.clone());
        self.engine.lock().scheduler.configure(config.scheduling(self.rental().is_some()));
        self.grid.discovery().set_limits(config.public);
        let sensors = config.sensors.clone();
        let before = std::mem::replace(&mut *self.config.write(), config);
        if before.sensors != sensors {
            self.restart_sensors();
        }
        self.configure_pools();
        self.take_up_rules()?;
        Ok(SettingChanged { file: source.file.clone(), applied: !Config::needs_restart(&change.key) })
    }
}
