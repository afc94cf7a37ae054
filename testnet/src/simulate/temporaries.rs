//! Temporaries at their holders, and the runs that read them. A temporary's digest follows from its task and from that
//! task's inputs, unless the run was unsteady.

use std::time::Duration;

use anyhow::{Result, ensure};
use troc_model::internal::{Report, Task, Temporaries};
use troc_model::{BlobRef, Content, Digest, Input, Stamp, Text, codec};
use troc_scheduler::internal::run::Event;

use super::node::index_of;
use super::runs::{RunChange, RunKey};
use super::world::World;

/// The digests of the temporaries that a task reads, sorted.
pub(super) fn made_inputs_of(task: &Task) -> Vec<Digest> {
    let blobs = task.held_inputs.iter().filter_map(|held| task.inputs[held.index].1.content().blob());
    let mut digests = Vec::from_iter(blobs.map(|blob| blob.digest));
    digests.sort();
    digests
}

impl World<'_> {
    pub(super) fn begin_fetching_temporaries(&mut self, index: usize, key: RunKey) -> Result<()> {
        let task = &self.nodes[index].memory.runs[&key].task;
        let elsewhere = task.held_inputs.iter().filter(|held| index_of(held.holding.node) != index);
        let (mut time, mut moved) = (Duration::ZERO, 0);
        for held in elsewhere {
            let bytes = task.inputs[held.index].1.bytes();
            time += self.time_to_fetch(index, held.holding.node, bytes);
            moved += bytes;
        }
        self.summary.temporary_bytes_moved += moved;
        self.plan_run_step(time, index, key, RunChange::TemporariesArrive)
    }

    /// The fetch succeeds only if each holder still has its temporaries, and can be reached.
    pub(super) fn fetch_temporaries(&mut self, index: usize, key: RunKey) -> Result<()> {
        let run = &self.nodes[index].memory.runs[&key];
        let lost = run.task.held_inputs.iter().map(|held| held.holding).find(|holding| {
            let holder = index_of(holding.node);
            !(self.nodes[holder].memory.temporaries.contains(&holding.key)
                && (holder == index || self.connects(index, holder)))
        });
        match lost {
            Some(holding) => self.handle_run_event(
                index,
                key,
                Event::LackedTemporaries { reason: "a temporary is lost".into(), key: holding.key },
            ),
            None if key.owner == self.nodes[index].peer.node => {
                self.handle_run_event(index, key, Event::InputsFetched)
            }
            None => self.fetch_inputs(index, key),
        }
    }

    /// A task of a pipeline must start with one input from each of its makers, which an accepted run has made.
    pub(super) fn check_made_inputs(&self, index: usize, key: RunKey) -> Result<()> {
        let Some(pipeline) = &self.job_of(key.id.job).pipeline else { return Ok(()) };
        let inputs = made_inputs_of(&self.nodes[index].memory.runs[&key].task);
        ensure!(
            pipeline.has_accepted(key.id.task, &inputs),
            "n{index} starts {:?} with inputs that no accepted run has made",
            key.id
        );
        Ok(())
    }

    /// Adds its temporaries to the report of a success. Its stderr says which temporaries it has read.
    pub(super) fn leave_temporaries(&mut self, index: usize, key: RunKey, report: &mut Report) -> Result<()> {
        let kind = self.job_of(key.id.job).kind;
        if kind.steps.0 == 1 || !report.outcome.is_success() {
            return Ok(());
        }
        let variant = if self.rng.f64() < kind.unsteady.0 { self.rng.u64(..) } else { 0 };
        let (secret, id) = (Digest::of(&self.next_serial().to_be_bytes()), self.within_job(key.id));
        let task = &self.run_mut(index, key)?.task;
        let inputs = made_inputs_of(task);
        report.stderr = Content::Inline(Text(codec::encode(&inputs)));
        let Some(output) = task.temporaries.first() else { return Ok(()) };
        let blob = BlobRef {
            digest: Digest::of(&codec::encode(&(id.job, id.task, inputs, variant))),
            size: kind.temporary_size.0,
        };
        let file = Input::File { content: Content::Blob(blob), stamp: Stamp { mode: 0o644, modified_ns: 0 } };
        report.temporaries =
            Some(Box::new(Temporaries { key: secret, files: vec![(output.base().into(), file)] }));
        self.nodes[index].memory.temporaries.insert(secret);
        Ok(())
    }

    /// Lets a run's temporaries be evicted. In half of all cases they are, at once.
    pub(super) fn loosen_temporaries(&mut self, index: usize, key: Digest) {
        if self.rng.bool() {
            self.nodes[index].memory.temporaries.remove(&key);
        }
    }
}
