//! The slots, memory and disk that the node has for tasks.

use std::sync::Arc;

use anyhow::Result;
use tokio::sync::Mutex;
use troc_model::internal::Needs;
use troc_model::units::Size;
use troc_scheduler::internal::{Event, TICK};

use super::scheduler_handle::SchedulerHandle;
use super::settings::Settings;
use crate::blocking::blocking;
use crate::home::Home;

#[derive(Clone)]
pub(crate) struct Capacity(Arc<Shared>);

struct Shared {
    home: Home,
    settings: Settings,
    scheduler: SchedulerHandle,
    /// Locked from a measurement until the scheduler has been told, so that an older measurement never
    /// follows a newer one.
    was_disk_full: Mutex<bool>,
}

pub(crate) struct Measurement {
    pub(crate) free_disk_bytes: u64,
    /// What tasks may use. Its `disk` is the free space beyond `node.min_free_disk`.
    pub(crate) for_tasks: Needs,
}

impl Measurement {
    pub(super) fn is_disk_full(&self) -> bool {
        self.for_tasks.disk == 0
    }

    /// Whether the node would take tasks if its disk were not full.
    pub(crate) fn is_stopped_by_disk(&self) -> bool {
        self.is_disk_full() && self.for_tasks.cpus > 0
    }
}

impl Capacity {
    pub(crate) fn new(home: Home, settings: Settings, scheduler: SchedulerHandle) -> Self {
        Self(Arc::new(Shared { home, settings, scheduler, was_disk_full: Mutex::new(false) }))
    }

    pub(crate) async fn measure(&self) -> Result<Measurement> {
        let home = self.0.home.clone();
        let free_disk_bytes = blocking(move || Ok(home.free_bytes())).await?;
        let node = &self.0.settings.current().node;
        let disk = free_disk_bytes.saturating_sub(node.min_free_disk.0);
        Ok(Measurement {
            free_disk_bytes,
            for_tasks: Needs {
                cpus: node.slots.min(troc_runner::internal::most_runs()),
                memory: node.memory.0,
                disk,
            },
        })
    }

    /// Measures the capacity, and tells the scheduler. The measurement reaches the scheduler before any
    /// event that the caller sends afterwards.
    pub(super) async fn report(&self) {
        let mut was_disk_full = self.0.was_disk_full.lock().await;
        let Ok(measurement) = self.measure().await else { return };
        let is_disk_full = measurement.is_stopped_by_disk();
        if is_disk_full && !*was_disk_full {
            tracing::warn!("taking no tasks, as less than node.min_free_disk is free");
        } else if !is_disk_full && *was_disk_full {
            tracing::info!(free = %Size(measurement.for_tasks.disk), "taking tasks again");
        }
        *was_disk_full = is_disk_full;
        self.0.scheduler.tell(Event::CapacityChanged(measurement.for_tasks)).await;
    }

    pub(crate) async fn keep_reporting(self) {
        loop {
            self.report().await;
            tokio::time::sleep(TICK).await;
        }
    }
}
