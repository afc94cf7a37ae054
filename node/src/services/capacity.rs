//! The slots, memory and disk that the node has for tasks.

use std::io;
use std::os::unix::fs::MetadataExt;
use std::sync::Arc;

use anyhow::Result;
use tokio::sync::Mutex;
use troc_cache::Store;
use troc_cache::internal::{CopyRoom, NoDisk, measure_room, restore_folders, set_disk_of_runs, set_reserve};
use troc_model::internal::{DiskOfRuns, Needs};
use troc_model::units::Size;
use troc_scheduler::internal::{Event, TICK};

use super::scheduler_handle::SchedulerHandle;
use super::settings::Settings;
use crate::blocking::blocking;
use crate::home::{self, Home};

#[derive(Clone)]
pub(crate) struct Capacity(Arc<Shared>);

struct Shared {
    home: Home,
    store: Store,
    /// Whether the tasks' folders are on the cache's disk. Either may be a mount of its own.
    is_one_disk: bool,
    settings: Settings,
    scheduler: SchedulerHandle,
    /// Locked from a measurement until the scheduler has been told, so that an older measurement never
    /// follows a newer one.
    was_disk_full: Mutex<bool>,
}

pub(crate) struct Measurement {
    pub(crate) free_disk_bytes: u64,
    /// What tasks may use. Its `disk` is what they could still write if the cache's copies were evicted.
    pub(crate) for_tasks: Needs,
    /// How large a result could be fetched.
    pub(super) room_for_results_bytes: u64,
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
    /// The folders of the cache and of the tasks must exist.
    pub(crate) fn new(
        home: Home,
        store: Store,
        settings: Settings,
        scheduler: SchedulerHandle,
    ) -> Result<Self> {
        let is_one_disk = home.cache().metadata()?.dev() == home.work().metadata()?.dev();
        Ok(Self(Arc::new(Shared {
            home,
            store,
            is_one_disk,
            settings,
            scheduler,
            was_disk_full: Mutex::new(false),
        })))
    }

    /// Tells the cache the current `node.min_free_disk`, and gives the free space at which tasks must stop
    /// writing.
    pub(super) fn free_disk_floor_bytes(&self) -> u64 {
        set_reserve(&self.0.store, self.0.settings.current().node.min_free_disk.0)
    }

    /// Tells the cache how much disk the scheduler has set aside for runs, so that downloads leave it free.
    pub(super) fn note_disk_of_runs(&self, runs: DiskOfRuns) {
        if self.0.is_one_disk {
            set_disk_of_runs(&self.0.store, runs);
        }
    }

    /// Gives a function that finds room for the next file to be copied into a task's folder, or out of it. That
    /// function blocks.
    pub(super) fn room_for_copies(&self) -> impl FnMut(u64) -> io::Result<()> + use<> {
        let capacity = self.clone();
        let mut on_disk_of_cache = self.0.is_one_disk.then(|| CopyRoom::new(&self.0.store));
        move |needed_bytes| {
            if let Some(room) = &mut on_disk_of_cache {
                return Ok(room.make_room(needed_bytes)?);
            }
            let room_bytes = capacity.room_on_disk_of_tasks();
            if needed_bytes > room_bytes { Err(NoDisk { needed_bytes, room_bytes }.into()) } else { Ok(()) }
        }
    }

    fn room_on_disk_of_tasks(&self) -> u64 {
        home::free_bytes_at(&self.0.home.work()).saturating_sub(self.free_disk_floor_bytes())
    }

    /// Measures the capacity, and evicts the copies that are in the way of `node.min_free_disk` or of tasks.
    pub(crate) async fn measure(&self) -> Result<Measurement> {
        let capacity = self.clone();
        blocking(move || Ok(capacity.measure_blocking())).await
    }

    fn measure_blocking(&self) -> Measurement {
        let Shared { home, store, is_one_disk, settings, .. } = &*self.0;
        let node = &settings.current().node;
        set_reserve(store, node.min_free_disk.0);
        let room = measure_room(store);
        // A task's result goes into the cache, so a full disk under the cache stops tasks too.
        let disk = if *is_one_disk || room.spare_bytes == 0 {
            room.spare_bytes
        } else {
            self.room_on_disk_of_tasks()
        };
        Measurement {
            free_disk_bytes: home.free_bytes(),
            for_tasks: Needs {
                cpus: node.slots.min(troc_runner::internal::most_runs()),
                memory: node.memory.0,
                disk,
            },
            room_for_results_bytes: room.unpromised_bytes,
        }
    }

    /// Measures the capacity, and tells the scheduler. The measurement reaches the scheduler before any
    /// event that the caller sends afterwards.
    pub(super) async fn report(&self) {
        let mut was_disk_full = self.0.was_disk_full.lock().await;
        let Ok(measurement) = self.measure().await else { return };
        let is_disk_full = measurement.is_stopped_by_disk();
        if is_disk_full && !*was_disk_full {
            tracing::warn!("taking no tasks, as the free disk is down to node.min_free_disk");
        } else if !is_disk_full && *was_disk_full {
            tracing::info!(free = %Size(measurement.for_tasks.disk), "taking tasks again");
        }
        *was_disk_full = is_disk_full;
        self.0.scheduler.tell(Event::CapacityChanged(measurement.for_tasks)).await;
    }

    pub(crate) async fn keep_reporting(self) {
        loop {
            // A cleaner or a user may delete a folder. If it cannot be made again, the work that needs it says so.
            let Shared { home, store, .. } = &*self.0;
            let (home, store) = (home.clone(), store.clone());
            _ = blocking(move || Ok(home.restore_folders().and_then(|()| restore_folders(&store))?)).await;
            self.report().await;
            tokio::time::sleep(TICK).await;
        }
    }
}
