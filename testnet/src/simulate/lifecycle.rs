//! The start and the end of a node's process.

use std::time::Duration;

use anyhow::Result;
use troc_model::internal::{Build, Instant};
use troc_scheduler::internal::{Event, Scheduler, TICK};

use super::disks::RESERVE_BYTES;
use super::journal::Write;
use super::node::identity;
use super::world::{Local, Step, World};

impl World<'_> {
    /// Starts a node from what it has on disk, unless it is up or has left for good.
    pub(super) fn start_node(&mut self, index: usize) -> Result<()> {
        let node = &mut self.nodes[index];
        if node.scheduler.is_some() || node.is_gone {
            return Ok(());
        }
        if node.kind.upgrades && node.is_restarted() && node.peer.build == Build::FIRST {
            node.peer.build = Build::CURRENT;
            self.summary.upgrades += 1;
        }
        if node.kind.disk.is_some() {
            node.memory.space.set_reserve(RESERVE_BYTES);
        }
        let peer = node.peer;
        let settings = self.scenario.settings(node.kind);
        node.scheduler = Some(Scheduler::new(peer, node.life, node.kind.capacity(), settings));
        self.note(index, format_args!("starts as {peer:?}"))?;
        self.describe_machine(index)?;
        self.read_presence_sensor(index)?;
        self.tend_disk(index)?;
        self.read_journal(index)?;
        self.start_comparing(index);
        self.handle_event(index, Event::Tick)?;
        // Nodes do not tick in step.
        let phase = TICK.mul_f64(self.rng.f64());
        self.after(phase, index, Local::Tick);
        Ok(())
    }

    /// Ends a node's process, with its tasks and its unfinished writes.
    pub(super) fn kill_node(&mut self, index: usize) -> Result<()> {
        self.drop_runs(index)?;
        self.drop_member(index);
        for run in Vec::from_iter(self.nodes[index].memory.incoming_results.keys().copied()) {
            self.end_incoming_result(index, run)?;
        }
        let node = &mut self.nodes[index];
        node.scheduler = None;
        node.asleep_until = Instant::ORIGIN;
        node.life += 1;
        for write in std::mem::take(&mut node.memory).writes {
            // A submitter that gets no answer tries again.
            if let Write::Job(order) = write {
                self.plan(TICK, Step::SubmitJob(order));
            }
        }
        Ok(())
    }

    /// Brings a node back with a new id and a new site, and has it submit its jobs anew.
    pub(super) fn change_identity(&mut self, index: usize) -> Result<()> {
        self.handle_event(index, Event::Stopping)?;
        self.kill_node(index)?;
        let node = &mut self.nodes[index];
        node.peer = identity(index, node.site, self.rng.u64(..), node.peer.build);
        node.accounts.clear();
        let every = node.kind.new_identity_every;
        for job in std::mem::take(&mut node.unfinished) {
            self.plan(Duration::ZERO, Step::SubmitJob(self.jobs[&job].order));
        }
        if let Some(every) = every {
            self.plan(every.0, Step::ChangeIdentity(index));
        }
        self.start_node(index)
    }
}
