//! A node's disk: the real model of its space, what tasks write to it, and what else fills it.
//!
//! A node whose scenario gives no `disk` has all the room that it needs, and is never measured.

use std::time::Duration;

use anyhow::{Result, ensure};
use troc_cache::internal::NoDisk;
use troc_model::internal::{DiskState, Needs, RunUsage};
use troc_scheduler::internal::run::{self, Trust};
use troc_scheduler::internal::{Event, Scheduler};

use super::node::Node;
use super::runs::RunKey;
use super::world::{Step, World};

/// The default of `node.min_free_disk`, which every node with a `disk` has.
pub(super) const RESERVE_BYTES: u64 = 64 << 20;

impl Node<'_> {
    /// What the node's own files take: its blobs, and the folders and results of its runs.
    fn used_disk_bytes(&self) -> u64 {
        self.cached_bytes + self.memory.runs.values().map(|run| run.usage.disk_bytes).sum::<u64>()
    }

    /// The free space, as the cache's `Space` expects it. A simulated blob takes its room only once it has
    /// arrived whole, so nothing need be added for downloads that are under way.
    pub(super) fn free_disk_bytes(&self) -> u64 {
        let taken = || self.used_disk_bytes() + self.filler_bytes;
        self.kind.disk.map_or(u64::MAX, |size| size.0.saturating_sub(taken()))
    }

    /// Whether a download that has had room made for it could be written to its end.
    pub(super) fn can_write_download(&self, bytes: u64) -> bool {
        self.memory.space.may_go_on_writing(self.free_disk_bytes().saturating_sub(bytes))
    }
}

impl World<'_> {
    /// Has another program take all of a disk's free space, or a part of it, for some time.
    pub(super) fn fill_disk(&mut self, index: usize, length: Duration) {
        let node = &mut self.nodes[index];
        if node.kind.disk.is_none() {
            return;
        }
        let free_bytes = node.free_disk_bytes();
        let beyond_reserve = free_bytes.saturating_sub(RESERVE_BYTES);
        let bytes = if self.rng.bool() { free_bytes } else { self.rng.u64(..=beyond_reserve) };
        node.filler_bytes += bytes;
        self.plan(length, Step::FreeDisk { index, bytes });
    }

    /// Does what a node does with its disk at each tick.
    pub(super) fn tend_disk(&mut self, index: usize) -> Result<()> {
        if self.nodes[index].kind.disk.is_none() {
            return Ok(());
        }
        self.report_capacity(index)?;
        let runs = self.nodes[index].memory.runs.iter();
        let waiting = runs.filter(|(_, run)| run.usage.disk == DiskState::Waiting && run.is_computing());
        for key in Vec::from_iter(waiting.map(|(&key, _)| key)) {
            self.let_task_grow(index, key)?;
        }
        self.advance_staging(index)
    }

    fn report_capacity(&mut self, index: usize) -> Result<()> {
        let node = &mut self.nodes[index];
        if node.kind.disk.is_none() {
            return Ok(());
        }
        let free_bytes = node.free_disk_bytes();
        let disk = node.memory.space.spare_bytes(&node.cache, free_bytes);
        node.memory.space.evict_for(0, &mut node.cache, free_bytes);
        let capacity = Needs { disk, ..node.kind.capacity() };
        self.check_cache(index)?;
        self.handle_event(index, Event::CapacityChanged(capacity))?;
        self.note_disk_of_runs(index);
        Ok(())
    }

    pub(super) fn note_disk_of_runs(&mut self, index: usize) {
        let node = &mut self.nodes[index];
        if node.kind.disk.is_some() {
            node.memory
                .space
                .set_runs(node.scheduler.as_ref().map(Scheduler::disk_of_runs).unwrap_or_default());
        }
    }

    /// Has a task take its memory, and write all that it writes. Its keeper stops it at the floor of free space.
    pub(super) fn let_task_grow(&mut self, index: usize, key: RunKey) -> Result<()> {
        let job = self.job_of(key.id.job).kind;
        let node = &self.nodes[index];
        let Some(run) = node.memory.runs.get(&key) else { return Ok(()) };
        let room_bytes = node.free_disk_bytes().saturating_sub(node.memory.space.floor_bytes());
        let disk_bytes = job.writes.0.min(run.usage.disk_bytes.saturating_add(room_bytes));
        let disk = if disk_bytes < job.writes.0 { DiskState::Waiting } else { DiskState::Enough };
        // Only a guest's memory is measured, and its keeper ends one that takes more than the node has.
        let is_guest = run.life.trust() == Trust::Guest;
        let memory_bytes = if is_guest { job.takes_memory.0.min(node.kind.capacity().memory) } else { 0 };
        let usage = RunUsage { memory_bytes, disk_bytes, disk };
        if usage == run.usage {
            return Ok(());
        }
        self.summary.waits_for_disk += u64::from(disk == DiskState::Waiting);
        self.run_mut(index, key)?.usage = usage;
        self.report_usage(index, key, usage)
    }

    /// Makes room for the copy of a run's output, and counts the copy as the run's.
    pub(super) fn copy_output(&mut self, index: usize, key: RunKey) -> Result<Result<(), NoDisk>> {
        let bytes = self.job_of(key.id.job).kind.output_size.0;
        let node = &mut self.nodes[index];
        if node.kind.disk.is_none() || bytes == 0 {
            return Ok(Ok(()));
        }
        let free_bytes = node.free_disk_bytes();
        if let Err(lack) = node.memory.space.begin_copy(bytes, &mut node.cache, free_bytes) {
            return Ok(Err(lack));
        }
        node.memory.space.end_copy(bytes);
        self.run_mut(index, key)?.usage.disk_bytes += bytes;
        self.check_cache(index)?;
        let usage = self.run_mut(index, key)?.usage;
        self.report_usage(index, key, usage).map(Ok)
    }

    /// Tells the scheduler that a run cannot go on, and gives the event that ends the run's action.
    pub(super) fn run_out_of_disk(&mut self, index: usize, key: RunKey) -> Result<run::Event> {
        let node = &self.nodes[index];
        let spare_bytes = node.memory.space.spare_bytes(&node.cache, node.free_disk_bytes());
        let used = self.run_mut(index, key)?.usage;
        let usage = RunUsage { disk_bytes: used.disk_bytes + spare_bytes, disk: DiskState::RanOut, ..used };
        self.report_usage(index, key, usage)?;
        Ok(run::Event::Failed { reason: "the disk is full".into(), lacked_source: false })
    }

    fn report_usage(&mut self, index: usize, key: RunKey, usage: RunUsage) -> Result<()> {
        self.changed_nodes.insert(index);
        self.report_capacity(index)?;
        self.handle_event(index, Event::RunMeasured(key.owner, key.id, usage))?;
        self.note_disk_of_runs(index);
        Ok(())
    }

    /// Removes a run's folder, and measures the disk if that was not empty.
    pub(super) fn remove_folder(&mut self, index: usize, key: RunKey) -> Result<()> {
        let output_bytes = self.job_of(key.id.job).kind.output_size.0;
        let run = self.run_mut(index, key)?;
        run.has_folder = false;
        let kept_bytes = if run.offers.collected.is_some() { output_bytes } else { 0 };
        let had_bytes = run.usage.disk_bytes;
        run.usage = RunUsage { disk_bytes: kept_bytes.min(had_bytes), ..RunUsage::default() };
        if had_bytes > 0 {
            run.is_reporting_removal = true;
            self.report_capacity(index)?;
            self.run_mut(index, key)?.is_reporting_removal = false;
        }
        Ok(())
    }

    /// Checks that a node's own files leave the reserve free, and that its guests take no more memory than it has.
    pub(super) fn check_room(&self, index: usize) -> Result<()> {
        let node = &self.nodes[index];
        if let Some(size) = node.kind.disk {
            let used = node.used_disk_bytes();
            ensure!(
                used <= size.0.saturating_sub(RESERVE_BYTES),
                "n{index} has written {used} bytes into its reserve"
            );
        }
        let computing = node.memory.runs.values().filter(|run| run.is_computing());
        let memory: u64 = computing.map(|run| run.usage.memory_bytes).sum();
        ensure!(
            memory <= node.kind.capacity().memory,
            "the guests of n{index} take {memory} bytes of memory"
        );
        Ok(())
    }
}
