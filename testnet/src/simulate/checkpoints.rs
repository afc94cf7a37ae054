//! Runs that are paused or asked to end, and their checkpoints' way to the owner.

use std::time::Duration;

use anyhow::{Context, Result, bail};
use troc_model::{BlobRef, Checkpoint, Content, Digest, Input, NodeId, Stamp, codec};
use troc_scheduler::{Cue, Event, RunId};

use super::journal::Write;
use super::node::index_of;
use super::runs::{Fate, RunKey, State};
use super::world::{Local, MOMENT, World};

impl World<'_> {
    pub(super) fn cue(&mut self, index: usize, key @ (owner, id): RunKey, cue: Cue) -> Result<()> {
        let run = self.nodes[index].memory.runs.get(&key);
        let state = run.with_context(|| format!("n{index} cues {id:?}, which it does not have"))?.state;
        let State::Running { since, fate, .. } = state else {
            bail!("n{index} cues {id:?}, which does not run")
        };
        match (cue, fate, since) {
            (Cue::Pause, Fate::Own, Some(_)) => {
                self.summary.pauses += 1;
                self.halt_process(index, key, Fate::Own, None);
            }
            (Cue::Resume, Fate::Own, None) => self.run_process(index, key)?,
            (Cue::Save, Fate::Own, Some(_)) => {
                let state = self.snapshot(index, key);
                self.after(MOMENT, index, Local::Tell(Event::Saved(owner, id, state)));
            }
            (Cue::Terminate, Fate::Own, _) => {
                let time = self.jobs[&id.job].kind.save_time.0.max(MOMENT);
                self.halt_process(index, key, Fate::Terminated, Some(time));
            }
            (Cue::Kill, Fate::Terminated, _) => self.halt_process(index, key, Fate::Killed, Some(MOMENT)),
            _ => bail!("n{index} gives {id:?} the cue {cue:?} out of turn"),
        }
        Ok(())
    }

    /// A task's state is how far it has got.
    pub(super) fn snapshot(&mut self, index: usize, key @ (_, id): RunKey) -> Option<Input> {
        let node = &self.nodes[index];
        let done =
            node.memory.runs.get(&key).filter(|_| !node.kind.broken)?.done(self.now, node.kind.speed());
        let digest = Digest::of(&codec::encode(&(id.job, id.task, done)));
        self.audit.on_saved(digest, id, done);
        let blob = BlobRef { digest, size: self.jobs[&id.job].kind.checkpoint_size.0 };
        Some(Input::File { content: Content::Blob(blob), stamp: Stamp { mode: 0o644, modified_ns: 0 } })
    }

    pub(super) fn keep(&mut self, index: usize, supplier: NodeId, id: RunId, checkpoint: Checkpoint) {
        let rate = self.nodes[index].rate().min(self.nodes[index_of(supplier)].rate());
        let time: Duration = rate.time_for(checkpoint.state.bytes());
        self.after(time, index, Local::FetchCheckpoint(supplier, id, checkpoint));
    }

    /// It arrives only if its supplier has kept it until now.
    pub(super) fn fetch_checkpoint(
        &mut self,
        index: usize,
        supplier: NodeId,
        id: RunId,
        checkpoint: Checkpoint,
    ) -> Result<()> {
        let supplier = index_of(supplier);
        let is_kept = self.nodes[supplier].memory.runs.contains_key(&(self.nodes[index].peer.node, id));
        if is_kept && self.connects(index, supplier) {
            self.write(index, Write::Checkpoint(id, checkpoint));
            return Ok(());
        }
        self.tell(index, Event::Kept(id, None))
    }
}
