//! Bringing a run's inputs into the real cache levels, and checking what the levels decide.

use anyhow::{Result, ensure};
use troc_cache::internal::NoRoom;
use troc_model::{BlobRef, Scope};
use troc_scheduler::internal::run::Event;
use troc_transfer::internal::downloads_at_once;

use super::node::index_of;
use super::runs::{RunChange, RunKey};
use super::world::{MOMENT, World};

/// How far the staging of a run's inputs is.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Inputs {
    Unpinned,
    /// The inputs are to be pinned as soon as the cache has room for them.
    WaitingForRoom,
    /// The inputs are pinned, and some are missing.
    Fetching,
    /// The inputs are pinned, and the fetch has ended, well or badly.
    Pinned,
}

impl Inputs {
    pub(super) fn is_pinned(self) -> bool {
        matches!(self, Self::Fetching | Self::Pinned)
    }
}

impl World<'_> {
    pub(super) fn fetch_inputs(&mut self, index: usize, key: RunKey) -> Result<()> {
        self.run_mut(index, key)?.inputs = Inputs::WaitingForRoom;
        self.advance_staging(index)
    }

    /// Takes each of a node's runs as far towards being staged as it can go, the oldest first.
    pub(super) fn advance_staging(&mut self, index: usize) -> Result<()> {
        let runs = self.nodes[index].memory.runs.iter();
        let staging = runs.filter(|(_, run)| matches!(run.inputs, Inputs::WaitingForRoom | Inputs::Fetching));
        let mut staging: Vec<(u64, RunKey)> = staging.map(|(&key, run)| (run.serial, key)).collect();
        staging.sort_unstable();
        for (_, key) in staging {
            self.advance_run(index, key)?;
        }
        Ok(())
    }

    fn advance_run(&mut self, index: usize, key: RunKey) -> Result<()> {
        let Some(run) = self.nodes[index].memory.runs.get(&key) else { return Ok(()) };
        if run.inputs == Inputs::WaitingForRoom {
            self.pin_inputs(index, key)?;
        }
        let node = &mut self.nodes[index];
        let Some(run) = node.memory.runs.get_mut(&key).filter(|run| run.inputs == Inputs::Fetching) else {
            return Ok(());
        };
        let missing = run.blobs.iter().copied().filter(|&blob| !node.cache.contains(blob));
        let next: Vec<BlobRef> = missing.take(downloads_at_once(&run.blobs)).collect();
        if next.is_empty() {
            run.inputs = Inputs::Pinned;
            return self.plan_run_step(MOMENT, index, key, RunChange::ActionEnds(Event::InputsFetched));
        }
        // The owner serves a run that starts from a checkpoint as if no other task read its inputs.
        let is_resumed = run.task.saved_state().is_some();
        for blob in next {
            let sharing = if is_resumed { 1 } else { self.job_of(key.id.job).sharing(blob) };
            self.start_download(index, blob, key, sharing);
        }
        Ok(())
    }

    /// Pins a run's inputs if there is room for them, and fails the run if there never will be.
    fn pin_inputs(&mut self, index: usize, key: RunKey) -> Result<()> {
        let node = &mut self.nodes[index];
        let free_bytes = node.free_disk_bytes();
        let Some(run) = node.memory.runs.get_mut(&key) else { return Ok(()) };
        let reason = match node.memory.space.pin(run.ticket, &run.blobs, &mut node.cache, free_bytes) {
            Ok(()) => {
                run.inputs = Inputs::Fetching;
                for &blob in &run.blobs {
                    *node.memory.pins.entry(blob).or_default() += 1;
                }
                self.check_cache(index)?;
                return self.check_copies(index, key);
            }
            Err(NoRoom::NotYet) => return Ok(()),
            Err(NoRoom::InCache(refusal)) => refusal.to_string(),
            Err(NoRoom::OnDisk(lack)) => lack.to_string(),
        };
        run.inputs = Inputs::Unpinned;
        self.plan_run_step(
            MOMENT,
            index,
            key,
            RunChange::ActionEnds(Event::Failed { reason, lacked_source: false }),
        )
    }

    pub(super) fn on_downloaded(&mut self, index: usize, blob: BlobRef, key: RunKey) -> Result<()> {
        if !self.nodes[index].can_write_download(blob.size) {
            self.give_up_fetching(index, key)?;
            self.plan_run_step(MOMENT, index, key, RunChange::DiskRunsOut)?;
            return self.advance_staging(index);
        }
        self.changed_nodes.insert(index);
        let scope = Scope::Jobs(self.nodes[index_of(key.owner)].peer.site);
        self.nodes[index].cache.arrived(blob, &[scope]);
        self.nodes[index].cached_bytes += blob.size;
        self.holders.entry(blob).or_default().insert(index);
        self.check_cache(index)?;
        self.advance_staging(index)
    }

    /// Fails the staging of a run, as one of its downloads has used up its attempts.
    pub(super) fn on_download_failed(&mut self, index: usize, key: RunKey) -> Result<()> {
        self.give_up_fetching(index, key)?;
        let failure =
            Event::Failed { reason: "no source could deliver an input".into(), lacked_source: true };
        self.plan_run_step(MOMENT, index, key, RunChange::ActionEnds(failure))?;
        self.advance_staging(index)
    }

    fn give_up_fetching(&mut self, index: usize, key: RunKey) -> Result<()> {
        let run = self.run_mut(index, key)?;
        run.inputs = Inputs::Pinned;
        for blob in run.blobs.clone() {
            self.stop_download(index, blob, key)?;
        }
        Ok(())
    }

    /// Stops a run's downloads, and unpins its inputs if they are pinned.
    pub(super) fn release_inputs(&mut self, index: usize, key: RunKey) -> Result<()> {
        let run = self.run_mut(index, key)?;
        let is_pinned = run.inputs.is_pinned();
        run.inputs = Inputs::Unpinned;
        let ticket = run.ticket;
        let blobs = run.blobs.clone();
        self.nodes[index].memory.space.end_request(ticket);
        if !is_pinned {
            return Ok(());
        }
        for &blob in &blobs {
            self.stop_download(index, blob, key)?;
            let memory = &mut self.nodes[index].memory;
            let pins = memory.pins.entry(blob).or_default();
            *pins -= 1;
            if *pins == 0 {
                memory.pins.remove(&blob);
                memory.interrupted.remove(&blob);
            }
        }
        self.nodes[index].cache.unpin(&blobs);
        self.check_cache(index)
    }

    pub(super) fn empty_cache(&mut self, index: usize) -> Result<()> {
        let cache = &mut self.nodes[index].cache;
        for blob in Vec::from_iter(cache.evictable()) {
            cache.discard(blob);
        }
        self.check_cache(index)
    }

    /// A run's inputs must be pinned and in the cache when it starts, unless the node is their origin.
    pub(super) fn check_inputs_are_here(&self, index: usize, key: RunKey) -> Result<()> {
        let node = &self.nodes[index];
        let run = &node.memory.runs[&key];
        let is_here = |blob: &BlobRef| run.inputs == Inputs::Pinned && node.cache.contains(*blob);
        let has_inputs = key.owner == node.peer.node || run.blobs.iter().all(is_here);
        ensure!(has_inputs, "n{index} starts {:?} without its inputs", key.id);
        Ok(())
    }

    /// Deletes what the cache has dropped, and checks that it may have.
    pub(super) fn check_cache(&mut self, index: usize) -> Result<()> {
        let node = &mut self.nodes[index];
        for (blob, _) in node.cache.take_dropped() {
            ensure!(
                !node.memory.pins.contains_key(&blob),
                "n{index} evicts {}, which is pinned",
                blob.digest
            );
            node.cached_bytes -= blob.size;
            self.holders.entry(blob).or_default().remove(&index);
        }
        let bytes = node.cached_bytes - node.cache.usage().owned;
        let most = node.cache.limits().max_bytes;
        ensure!(bytes <= most, "n{index} has {bytes} bytes in a cache of {most}");
        Ok(())
    }
}
