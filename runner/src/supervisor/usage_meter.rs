//! Checks what a task uses against the limits that the kernel does not enforce or does not report, and
//! decides when to report the task's usage to the node.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use rustix::process::Pid;
use troc_model::internal::{DiskState, RunUsage};

use super::check_period::after_slow_check;
use super::disk_meter::DiskMeter;
use super::logs::Logs;
use super::memory_meter::MemoryMeter;
use super::processes::{self, Process};
use super::temp_folders::TempFolders;
use crate::cgroup::Cgroup;
use crate::protocol::{Limit, Limits};

/// Memory is checked this often, because a process can fill about a gigabyte in a second.
const MEMORY_PERIOD: Duration = Duration::from_millis(20);
const PROCESS_PERIOD: Duration = Duration::from_millis(250);
/// The node is told when memory or disk has changed by the last reported amount divided by this, and by at least
/// [`LEAST_NEWS_BYTES`].
const NEWS_PART: u64 = 32;
const LEAST_NEWS_BYTES: u64 = 1 << 20;

/// Checks one task against its limits. The error of each check is the limit that the task has gone over.
pub(super) struct UsageMeter<'a> {
    limits: &'a Limits,
    cgroup: Option<&'a Cgroup<'a>>,
    memory: MemoryMeter<'a>,
    disk: DiskMeter<'a>,
    next_process_check: Instant,
    /// What the node was last told.
    reported: RunUsage,
}

impl<'a> UsageMeter<'a> {
    pub(super) fn new(
        limits: &'a Limits,
        task_folder: &'a Path,
        temp_folders: Option<&'a TempFolders>,
        cgroup: Option<&'a Cgroup>,
    ) -> Self {
        Self {
            limits,
            cgroup,
            memory: MemoryMeter::new(task_folder, temp_folders),
            disk: DiskMeter::new(limits, task_folder),
            next_process_check: Instant::now() + MEMORY_PERIOD,
            reported: RunUsage::default(),
        }
    }

    /// The size of the task's folder before the task started. It is measured only if there is a disk limit.
    pub(super) fn initial_disk_bytes(&self) -> u64 {
        self.disk.initial_bytes
    }

    /// Whether the task must stand still, as it has reached the node's reserve of free disk.
    pub(super) fn must_wait_for_disk(&self) -> bool {
        self.disk.state == DiskState::Waiting
    }

    /// Returns when to call [`run_due_checks`](Self::run_due_checks) next.
    pub(super) fn next_check(&self) -> Instant {
        self.disk.next_check.min(self.next_process_check)
    }

    pub(super) fn run_due_checks(&mut self, logs: &Logs) -> Result<(), Limit> {
        self.disk.printed_bytes = self.limits.printed_bytes - logs.bytes_left();
        let started = Instant::now();
        if self.next_process_check <= started {
            self.check_processes_and_memory(&processes::list())?;
            let period = if self.limits.memory_bytes.is_some() { MEMORY_PERIOD } else { PROCESS_PERIOD };
            self.next_process_check = Instant::now() + after_slow_check(started.elapsed(), period);
        }
        if self.disk.next_check <= Instant::now() {
            self.disk.check()?;
        }
        Ok(())
    }

    /// The task's memory, as last measured.
    pub(super) fn memory_bytes(&self) -> u64 {
        self.memory.used_bytes
    }

    /// When the task's processes are next looked at.
    pub(super) fn next_process_check(&self) -> Instant {
        self.next_process_check
    }

    /// The task's usage, if it differs markedly from what the node was last told.
    pub(super) fn news(&self) -> Option<RunUsage> {
        let usage = RunUsage {
            memory_bytes: self.limits.memory_bytes.map_or(0, |_| self.memory.used_bytes),
            disk_bytes: self.disk.used_bytes,
            disk: self.disk.state,
        };
        let differs =
            |now: u64, before: u64| now.abs_diff(before) >= (before / NEWS_PART).max(LEAST_NEWS_BYTES);
        let is_news = usage.disk != self.reported.disk
            || differs(usage.memory_bytes, self.reported.memory_bytes)
            || differs(usage.disk_bytes, self.reported.disk_bytes);
        is_news.then_some(usage)
    }

    pub(super) fn on_reported(&mut self, usage: RunUsage) {
        self.reported = usage;
    }

    /// The usage of a task whose processes are gone. They take no memory, and wait for nothing.
    pub(super) fn last_usage(&self) -> RunUsage {
        let usage = self.news().unwrap_or(self.reported);
        let disk = if usage.disk == DiskState::RanOut { usage.disk } else { DiskState::Enough };
        RunUsage { memory_bytes: 0, disk, ..usage }
    }

    /// The most memory that the task has taken. The measurements miss short peaks, which the kernel's record of the
    /// `largest_process` has, but that record includes mapped files.
    pub(super) fn peak_memory_bytes(&self, largest_process: u64, is_out_of_memory: bool) -> u64 {
        let peak = self.memory.peak_bytes.max(largest_process.saturating_sub(self.memory.peak_mapped_bytes));
        match self.limits.memory_bytes {
            Some(limit) if is_out_of_memory => peak.max(limit),
            Some(limit) => peak.min(limit),
            None => peak,
        }
    }

    /// Checks the processes that are left when the task ends. The first process counts even if it is gone,
    /// because a shell exits as soon as it cannot fork.
    pub(super) fn check_orphans(&mut self, first_process: Pid) -> Result<(), Limit> {
        let mut processes = processes::list();
        let first = PathBuf::from(format!("/proc/{}", first_process.as_raw_pid()));
        if !first.exists() {
            processes.push(Process { id: None, threads: vec![first], shares_parent_memory: false });
        }
        self.check_processes_and_memory(&processes)
    }

    /// Checks a warm process that has answered.
    pub(super) fn check_after_answer(&mut self, processes: &[Process]) -> Result<(), Limit> {
        if self.cgroup.is_some_and(Cgroup::was_oom_killed) {
            return Err(Limit::Memory);
        }
        self.check_processes_and_memory(processes)?;
        self.disk.check_after_exit()
    }

    /// Begins to measure a warm process's next task.
    pub(super) fn restart(&mut self) {
        self.reported = RunUsage::default();
        self.memory.peak_bytes = self.memory.used_bytes;
        self.next_process_check = Instant::now() + MEMORY_PERIOD;
        self.disk.restart();
    }

    /// Checks what the task has left behind, once all its processes are gone.
    pub(super) fn check_after_exit(&mut self) -> Result<(), Limit> {
        self.check_after_answer(&[])
    }

    fn check_processes_and_memory(&mut self, processes: &[Process]) -> Result<(), Limit> {
        let threads: usize = processes.iter().map(|process| process.threads.len()).sum();
        if threads > self.limits.processes as usize {
            return Err(Limit::Processes);
        }
        if processes.is_empty() && self.limits.memory_bytes.is_none() {
            return Ok(());
        }
        // Where there is a cgroup, the kernel enforces the limit, and the measurement is only for the node.
        let enforced_limit = self.limits.memory_bytes.filter(|_| self.cgroup.is_none()).unwrap_or(u64::MAX);
        if self.memory.measure(processes, enforced_limit) { Err(Limit::Memory) } else { Ok(()) }
    }
}
