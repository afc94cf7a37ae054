//! Bringing a run's inputs into the real cache levels, and checking what those decide.

use std::collections::BTreeSet;

use anyhow::{Result, ensure};
use troc_cache::Refusal;
use troc_model::{BlobRef, Scope};
use troc_scheduler::Event;

use super::node::index_of;
use super::runs::{RunKey, State};
use super::world::{Local, MOMENT, World};

impl World<'_> {
    /// Takes each of a node's runs as far towards being ready as it can go, the oldest first.
    pub(super) fn advance_staging(&mut self, index: usize) -> Result<()> {
        let runs = self.nodes[index].memory.runs.iter();
        let staging = runs.filter(|(_, run)| matches!(run.state, State::Unpinned | State::Fetching));
        let mut staging: Vec<(u64, RunKey)> = staging.map(|(&key, run)| (run.serial, key)).collect();
        staging.sort_unstable();
        staging.into_iter().try_for_each(|(_, key)| self.advance(index, key))
    }

    fn advance(&mut self, index: usize, key @ (owner, id): RunKey) -> Result<()> {
        let node = &mut self.nodes[index];
        let Some(run) = node.memory.runs.get_mut(&key) else { return Ok(()) };
        if run.state == State::Unpinned {
            match node.cache.pin(&run.blobs) {
                Ok(()) => run.state = State::Fetching,
                Err(Refusal::Full) => return Ok(()),
                Err(refusal) => return self.fail_staging(index, key, refusal.to_string(), false),
            }
            run.blobs.iter().for_each(|&blob| *node.memory.pins.entry(blob).or_default() += 1);
        }
        let missing: Vec<BlobRef> =
            run.blobs.iter().copied().filter(|&blob| !node.cache.contains(blob)).collect();
        if missing.is_empty() {
            run.state = State::Ready;
            self.after(MOMENT, index, Local::Tell(Event::Staged(owner, id)));
        }
        for blob in missing {
            self.fetch(index, blob, index_of(owner), self.jobs[&id.job].sharing(blob));
        }
        Ok(())
    }

    pub(super) fn unpin(&mut self, index: usize, blobs: &BTreeSet<BlobRef>) -> Result<()> {
        let node = &mut self.nodes[index];
        for &blob in blobs {
            if *node.memory.pins.entry(blob).and_modify(|pins| *pins -= 1).or_default() == 0 {
                node.memory.pins.remove(&blob);
                self.transfers.flows.remove(&(blob, index));
            }
        }
        node.cache.unpin(blobs);
        self.check_cache(index)
    }

    pub(super) fn on_fetched(&mut self, index: usize, blob: BlobRef, origin: usize) -> Result<()> {
        let scope = Scope::Jobs(self.nodes[origin].peer.site);
        self.nodes[index].cache.arrived(blob, &[scope]);
        self.nodes[index].cached_bytes += blob.size;
        self.transfers.holders.entry(blob).or_default().insert(index);
        self.check_cache(index)?;
        self.advance_staging(index)
    }

    pub(super) fn on_stalled(&mut self, index: usize, blob: BlobRef) -> Result<()> {
        let runs = self.nodes[index].memory.runs.iter();
        let waiting = runs.filter(|(_, run)| run.state == State::Fetching && run.blobs.contains(&blob));
        for key in waiting.map(|(&key, _)| key).collect::<Vec<_>>() {
            self.fail_staging(index, key, "the transfer of an input has stalled".into(), true)?;
        }
        self.advance_staging(index)
    }

    pub(super) fn empty_cache(&mut self, index: usize) -> Result<()> {
        let cache = &mut self.nodes[index].cache;
        cache.evictable().collect::<Vec<_>>().into_iter().for_each(|blob| cache.discard(blob));
        self.check_cache(index)
    }

    fn check_cache(&mut self, index: usize) -> Result<()> {
        let node = &mut self.nodes[index];
        for (blob, _) in node.cache.take_dropped() {
            ensure!(
                !node.memory.pins.contains_key(&blob),
                "n{index} evicts {}, which is pinned",
                blob.digest
            );
            node.cached_bytes -= blob.size;
            self.transfers.holders.entry(blob).or_default().remove(&index);
        }
        let (bytes, most) = (node.cached_bytes, node.cache.limits().max_bytes);
        ensure!(bytes <= most, "n{index} has {bytes} bytes in a cache of {most}");
        Ok(())
    }
}
