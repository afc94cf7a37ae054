//! Checks of where a job may go, and of what its processes may take there. They compare what the
//! machines decide with what the scenario says.

use std::collections::BTreeMap;

use anyhow::{Result, ensure};
use troc_model::JobId;
use troc_model::internal::{Capabilities, Needs};
use troc_scheduler::internal::run::Trust;

use super::node::index_of;
use super::runs::{Run, RunKey};
use super::scenario::Grid;
use super::world::World;

impl World<'_> {
    /// Checks that a node may be sent a job's tasks, may be asked about its inputs, and may read them.
    pub(super) fn check_job_may_reach(&self, id: JobId, index: usize) -> Result<()> {
        let job = self.job_of(id);
        let owner = job.order.owner;
        let is_own_site = self.nodes[owner].site == self.nodes[index].site;
        ensure!(is_own_site || !job.kind.site_only, "job {id} is kept to its site, and reaches n{index}");
        let is_public = job.kind.grid == Some(Grid::Public);
        ensure!(
            is_public || !self.are_strangers(owner, index),
            "job {id} names no public grid, and reaches the stranger n{index}"
        );
        Ok(())
    }

    /// Checks that a node may start a run's process, with the trust that the run has.
    pub(super) fn check_sandbox(&self, index: usize, key: RunKey) -> Result<()> {
        let id = key.id;
        let node = &self.nodes[index];
        let job = self.job_of(id.job);
        let trust = node.memory.runs[&key].life.trust();
        let is_guest = self.nodes[job.order.owner].site != node.site;
        ensure!(is_guest == (trust == Trust::Guest), "n{index} gives {id:?} the wrong trust, {trust:?}");
        let is_users_own = job.order.owner == index && !job.kind.from_elsewhere;
        ensure!(
            is_users_own || trust != Trust::OwnUser,
            "n{index} trusts {id:?} as its own user's, but the job was submitted elsewhere"
        );
        ensure!(!is_guest || node.kind.full_sandbox, "n{index} runs the guest {id:?} without a full sandbox");
        ensure!(
            !job.kind.network || node.kind.allows_network,
            "n{index} runs {id:?}, but does not allow the network"
        );
        for path in &job.kind.uses {
            ensure!(node.kind.paths.contains(path), "n{index} runs {id:?}, but does not offer {path}");
        }
        let lacking = node.peer.build.lacks(Capabilities::required_by(job.batches[0].plan()));
        ensure!(lacking.is_empty(), "n{index} runs {id:?}, but does not understand all of it");
        Ok(())
    }

    /// Checks the processes with which a node goes on into the next instant. Signals that follow each
    /// other within one instant take no time, so the states between them do not count.
    pub(super) fn check_processes(&self, index: usize) -> Result<()> {
        let node = &self.nodes[index];
        let in_use: Needs = node.memory.runs.values().map(Run::in_use).sum();
        let capacity = node.kind.capacity();
        ensure!(in_use.fits(capacity), "n{index} uses {in_use:?} of {capacity:?}");
        self.check_room(index)?;
        self.check_strangers_slots(index)?;
        self.check_user_is_alone(index)
    }

    fn check_strangers_slots(&self, index: usize) -> Result<()> {
        let node = &self.nodes[index];
        let Some(most) = node.kind.stranger_slots.map(|slots| slots.0) else { return Ok(()) };
        let mut held: BTreeMap<usize, u32> = BTreeMap::new();
        for (key, run) in &node.memory.runs {
            *held.entry(index_of(key.owner)).or_default() += run.in_use().cpus;
        }
        for (owner, slots) in held {
            ensure!(
                slots <= most || !self.are_strangers(index, owner),
                "the stranger n{owner} holds {slots} slots of n{index}, which allows {most}"
            );
        }
        Ok(())
    }
}
