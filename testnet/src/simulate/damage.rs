//! Copies that turn out to be damaged when a node checks them before a use.

use anyhow::Result;
use troc_model::BlobRef;
use troc_scheduler::internal::run::Event;

use super::runs::RunKey;
use super::staging::Inputs;
use super::world::World;

impl World<'_> {
    /// Checks a run's copies. With the scenario's chance, one is damaged, and leaves the cache although it is pinned.
    pub(super) fn check_copies(&mut self, index: usize, key: RunKey) -> Result<()> {
        let chance = self.scenario.faults.damaged_blobs;
        if chance.0 == 0.0 || !self.fault_occurs(chance) {
            return Ok(());
        }
        // Whatever the cache has dropped before must be deleted first, so that only the damaged copy is left to drop.
        self.check_cache(index)?;
        let node = &mut self.nodes[index];
        let Some(run) = node.memory.runs.get(&key).filter(|run| run.inputs.is_pinned()) else {
            return Ok(());
        };
        let copies: Vec<BlobRef> =
            run.blobs.iter().copied().filter(|&blob| node.cache.contains(blob)).collect();
        let Some(damaged) = self.rng.choice(copies) else { return Ok(()) };
        node.cache.discard(damaged);
        node.cache.take_dropped();
        node.cached_bytes -= damaged.size;
        for run in node.memory.runs.values_mut() {
            run.has_lost_input |= run.inputs == Inputs::Pinned && run.blobs.contains(&damaged);
        }
        self.holders.entry(damaged).or_default().remove(&index);
        self.summary.faults += 1;
        self.summary.damaged_blobs += 1;
        self.note(index, format_args!("! Damage to {}", damaged.digest))
    }

    /// Checks the copies that a run is about to use or has used. If one was damaged since the run fetched it, this
    /// gives the event that ends the run's action.
    pub(super) fn failure_by_damage(&mut self, index: usize, key: RunKey) -> Result<Option<Event>> {
        self.check_copies(index, key)?;
        let failure = || Event::Failed { reason: "an input was damaged".into(), lacked_source: true };
        Ok(self.run_mut(index, key)?.has_lost_input.then(failure))
    }
}
