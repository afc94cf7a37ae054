//! Measures a task's use of the disk, and keeps the task out of the node's reserve of free space.
//!
//! The *floor* is the free space at which a task must stop writing. Reading the free space is cheap, and is done
//! more often as it nears the floor. Walking the task's folder is slow, so that is done only now and then, and
//! whenever the free space has fallen markedly.

use std::path::Path;
use std::time::{Duration, Instant, SystemTime};

use troc_model::internal::DiskState;

use super::check_period::after_slow_check;
use super::file_sizes::{self, FolderSize};
use super::processes;
use crate::protocol::{Limit, Limits};

/// The free space is read again before a task that writes this fast could reach the floor.
const FASTEST_WRITE_BYTES_PER_SECOND: f64 = 4e9;
/// The time until the first check. A task can write little in this time, and the shortest ones end within it.
const FIRST_PERIOD: Duration = Duration::from_millis(5);
const SHORTEST_PERIOD: Duration = Duration::from_millis(2);
const LONGEST_PERIOD: Duration = Duration::from_millis(250);
/// A task that has only just reached the floor may still be writing, and has little room left before the reserve.
const CLOSE_WATCH_TIME: Duration = Duration::from_secs(1);
const PERIOD_BELOW_FLOOR: Duration = Duration::from_millis(10);
/// How often the folder is walked if the task has a limit, or if the disk is full.
const CLOSE_WALK_PERIOD: Duration = Duration::from_millis(100);
const ROUTINE_WALK_PERIOD: Duration = Duration::from_secs(5);
/// The folder is walked when the free space has fallen by what there was above the floor, divided by this.
const MARKED_FALL_PART: u64 = 8;
const LEAST_MARKED_FALL_BYTES: u64 = 256 << 10;
/// A task may grow by this much below the floor, so that one which only logs its progress goes on.
const GROWTH_BELOW_FLOOR_BYTES: u64 = 1 << 20;
/// With less than this free, writes fail.
const FULL_DISK_BYTES: u64 = 1 << 20;
/// A file's time of change may be this much earlier than the change.
const FILE_TIME_LAG: Duration = Duration::from_millis(20);

pub(super) struct DiskMeter<'a> {
    limits: &'a Limits,
    task_folder: &'a Path,
    /// What the task's folder counted as before the task started. It is measured only if there is a limit.
    pub(super) initial_bytes: u64,
    /// The disk that the task's folder, unlinked files and logs take.
    pub(super) used_bytes: u64,
    pub(super) state: DiskState,
    /// The size of the task's logs, which lie outside its folder.
    pub(super) printed_bytes: u64,
    /// What the task used when the free space was last above the floor.
    used_above_floor_bytes: u64,
    last_above_floor: SystemTime,
    free_at_last_walk_bytes: Option<u64>,
    /// When writes were last known to work.
    last_had_room: SystemTime,
    pub(super) next_check: Instant,
    last_walk: Instant,
    last_walk_took: Duration,
}

impl<'a> DiskMeter<'a> {
    pub(super) fn new(limits: &'a Limits, task_folder: &'a Path) -> Self {
        let measure = |_| file_sizes::of_folder(task_folder).counted_bytes;
        Self {
            limits,
            task_folder,
            initial_bytes: limits.disk_bytes.map_or(0, measure),
            used_bytes: 0,
            printed_bytes: 0,
            state: DiskState::Enough,
            used_above_floor_bytes: 0,
            last_above_floor: SystemTime::now(),
            free_at_last_walk_bytes: None,
            last_had_room: SystemTime::now(),
            next_check: Instant::now() + FIRST_PERIOD,
            last_walk: Instant::now(),
            last_walk_took: Duration::ZERO,
        }
    }

    /// Checks a task that is running.
    pub(super) fn check(&mut self) -> Result<(), Limit> {
        let free_bytes = self.free_bytes();
        if self.is_walk_due(free_bytes) {
            self.walk(free_bytes, &processes::list())?;
        }
        if free_bytes >= FULL_DISK_BYTES {
            self.last_had_room = SystemTime::now();
        }
        let period = match free_bytes.checked_sub(self.limits.free_disk_floor_bytes) {
            Some(above_floor) => {
                self.state = DiskState::Enough;
                self.last_above_floor = SystemTime::now();
                let time_to_floor = above_floor as f64 / FASTEST_WRITE_BYTES_PER_SECOND;
                let longest =
                    if self.limits.disk_bytes.is_some() { CLOSE_WALK_PERIOD } else { LONGEST_PERIOD };
                Duration::from_secs_f64(time_to_floor).clamp(SHORTEST_PERIOD, longest)
            }
            None if self.last_above_floor.elapsed().is_ok_and(|time| time < CLOSE_WATCH_TIME) => {
                SHORTEST_PERIOD
            }
            None => PERIOD_BELOW_FLOOR,
        };
        self.next_check = Instant::now() + period;
        Ok(())
    }

    /// Checks what a task has left behind, once all its processes are gone.
    pub(super) fn check_after_exit(&mut self) -> Result<(), Limit> {
        let free_bytes = self.free_bytes();
        if self.limits.disk_bytes.is_some() || free_bytes < FULL_DISK_BYTES {
            self.walk(free_bytes, &[])?;
        }
        Ok(())
    }

    /// Begins to check a warm process's next task. The time between tasks does not count as a late check.
    pub(super) fn restart(&mut self) {
        self.next_check = Instant::now() + FIRST_PERIOD;
    }

    fn free_bytes(&self) -> u64 {
        free_bytes(rustix::fs::statvfs(self.task_folder))
    }

    fn is_walk_due(&mut self, free_bytes: u64) -> bool {
        let floor_bytes = self.limits.free_disk_floor_bytes;
        let is_first_check = self.free_at_last_walk_bytes.is_none();
        let free_before = *self.free_at_last_walk_bytes.get_or_insert(free_bytes);
        let marked_fall =
            (free_before.saturating_sub(floor_bytes) / MARKED_FALL_PART).max(LEAST_MARKED_FALL_BYTES);
        let has_fallen = free_before.saturating_sub(free_bytes) >= marked_fall;
        if free_bytes < floor_bytes && (has_fallen || is_first_check) {
            return true;
        }
        let period = if has_fallen {
            Duration::ZERO
        } else if self.limits.disk_bytes.is_some() || free_bytes < floor_bytes.max(FULL_DISK_BYTES) {
            CLOSE_WALK_PERIOD
        } else {
            // Nothing depends on this walk being in time, so a slow one is put off for as long as it takes.
            return self.last_walk.elapsed() >= ROUTINE_WALK_PERIOD.max(self.last_walk_took * 100);
        };
        self.last_walk.elapsed() >= after_slow_check(self.last_walk_took, period)
    }

    fn walk(&mut self, free_bytes: u64, processes: &[processes::Process]) -> Result<(), Limit> {
        let started = Instant::now();
        let device = file_sizes::device_of(self.task_folder);
        let mut size = file_sizes::of_folder(self.task_folder);
        size.add(file_sizes::of_unlinked_files(processes, |other| Some(other) == device));
        self.used_bytes = size.allocated_bytes.saturating_add(self.printed_bytes);
        self.free_at_last_walk_bytes = Some(free_bytes);
        self.last_walk = Instant::now();
        self.last_walk_took = started.elapsed();

        let added_bytes = size.counted_bytes.saturating_sub(self.initial_bytes);
        if self.limits.disk_bytes.is_some_and(|limit| size.has_hidden_part || added_bytes > limit) {
            return Err(Limit::Disk);
        }
        self.judge_growth(&size, free_bytes)
    }

    fn judge_growth(&mut self, size: &FolderSize, free_bytes: u64) -> Result<(), Limit> {
        // A write changes a file's time even if it fails. The task may have overlooked that failure, and
        // would then succeed with a file that is cut short.
        if free_bytes < FULL_DISK_BYTES && size.last_change >= Some(self.last_had_room - FILE_TIME_LAG) {
            self.state = DiskState::RanOut;
            return Err(Limit::FreeDisk);
        }
        // Walks are rare while there is room. Files that have not changed since then are no growth.
        if size.last_change < Some(self.last_above_floor - FILE_TIME_LAG) {
            self.used_above_floor_bytes = self.used_above_floor_bytes.max(size.allocated_bytes);
        }
        if free_bytes >= self.limits.free_disk_floor_bytes {
            self.used_above_floor_bytes = self.used_bytes;
        } else if size.has_hidden_part
            || self.used_bytes.saturating_sub(self.used_above_floor_bytes) > GROWTH_BELOW_FLOOR_BYTES
        {
            self.state = DiskState::Waiting;
        }
        Ok(())
    }
}

/// The free space of a file system. One that does not know its size says that it has no blocks at all.
pub(super) fn free_bytes(disk: rustix::io::Result<rustix::fs::StatVfs>) -> u64 {
    disk.ok()
        .filter(|disk| disk.f_blocks > 0)
        .map_or(u64::MAX, |disk| disk.f_bavail.saturating_mul(disk.f_frsize))
}
