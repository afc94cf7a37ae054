//! A run at its supplier: its process, and what that reports.

use std::collections::BTreeSet;
use std::time::Duration;

use anyhow::{Context, Result, ensure};
use troc_model::{BlobRef, Content, INLINE_BYTES, Needs, NodeId, Outcome, Report, Task};
use troc_scheduler::{Ending, Event, Peer, RunId};

use super::audit::{fingerprint, right_answer};
use super::node::index_of;
use super::world::{Local, MOMENT, World};

/// A run, with its owner.
pub(super) type RunKey = (NodeId, RunId);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    /// It waits for room in the cache.
    Unpinned,
    Fetching,
    Ready,
    Running {
        since: Duration,
        is_discarded: bool,
    },
    /// After so many slot-milliseconds.
    Ended {
        work: u64,
    },
}

pub(super) struct Run {
    /// Orders runs by age, and tells apart two with one key.
    pub(super) serial: u64,
    pub(super) state: State,
    /// What must be in the cache.
    pub(super) blobs: BTreeSet<BlobRef>,
    owner: Peer,
    needs: Needs,
}

impl World<'_> {
    pub(super) fn stage(&mut self, index: usize, owner: Peer, id: RunId, task: &Task) -> Result<()> {
        let (serial, node) = (self.serial(), &mut self.nodes[index]);
        let blobs = task.inputs.iter().filter_map(|(_, input)| input.content().blob());
        // An owner has its inputs, and tiny ones come with the task.
        let blobs = blobs.filter(|blob| blob.size > INLINE_BYTES && owner.node != node.peer.node).collect();
        let run = Run { serial, state: State::Unpinned, blobs, owner, needs: task.needs };
        ensure!(node.memory.runs.insert((owner.node, id), run).is_none(), "n{index} stages {id:?} twice");
        self.advance_staging(index)
    }

    pub(super) fn start_run(&mut self, index: usize, key @ (_, id): RunKey) -> Result<()> {
        let node = &mut self.nodes[index];
        let run = node.memory.runs.get_mut(&key).filter(|run| run.state == State::Ready);
        let run = run.with_context(|| format!("n{index} starts {id:?}, which is not staged"))?;
        run.state = State::Running { since: self.now, is_discarded: false };
        node.memory.in_use = node.memory.in_use + run.needs;
        let (in_use, capacity) = (node.memory.in_use, node.kind.capacity());
        ensure!(in_use.fits(capacity), "n{index} uses {in_use:?} of {capacity:?}");
        let job = &self.jobs[&id.job];
        let is_guest = run.owner.site != node.peer.site;
        ensure!(!(is_guest && job.kind.site_only), "n{index} runs {id:?}, which is kept to its site");

        let time = job.time_of(id.task).div_f64(node.kind.speed.map_or(1.0, |speed| speed.0));
        let (time, serial) = (if node.kind.broken { MOMENT } else { time.max(MOMENT) }, run.serial);
        self.summary.runs += 1;
        self.after(time, index, Local::End(key, serial));
        Ok(())
    }

    pub(super) fn end_run(&mut self, index: usize, key @ (owner, id): RunKey, serial: u64) -> Result<()> {
        let node = &mut self.nodes[index];
        let Some(run) = node.memory.runs.get(&key).filter(|run| run.serial == serial) else { return Ok(()) };
        let State::Running { since, is_discarded } = run.state else { return Ok(()) };
        let (needs, time, site) = (run.needs, self.now - since, node.peer.site);
        node.memory.in_use = node.memory.in_use - needs;
        self.summary.on_run_ended(&self.nodes[index], &self.nodes[index_of(owner)], needs, since..self.now);
        self.retire(index, key, time.as_millis() as u64 * u64::from(needs.cpus))?;

        let report = match is_discarded {
            true => Report::bare(Outcome::Signaled(9)),
            false => Report { elapsed_ms: time.as_millis() as u64, ..self.report(index, id) },
        };
        let ending = Ending { fingerprint: fingerprint(&report), report, lacked_source: false };
        if is_discarded {
            self.nodes[index].memory.runs.remove(&key);
        } else if !self.jobs[&id.job].done.contains(id.task) {
            self.audit.on_ended(id, site, ending.fingerprint);
        }
        self.advance_staging(index)?;
        self.tell(index, Event::Ended(owner, id, ending))
    }

    fn report(&mut self, index: usize, id: RunId) -> Report {
        let (node, job) = (&self.nodes[index], self.jobs[&id.job].kind);
        if node.kind.broken {
            return Report::bare(Outcome::Exited(127));
        }
        if self.rng.f64() < job.failures.0 {
            return Report::bare(Outcome::Exited(1));
        }
        let lie = || Content::Inline(format!("a lie of site {}", node.site).into());
        let stdout = if node.kind.lies { lie() } else { right_answer(id) };
        let report = Report { stdout, ..Report::bare(Outcome::Exited(0)) };
        let output = || Content::Blob(BlobRef { digest: fingerprint(&report), size: job.output_size.0 });
        Report { outputs: (job.output_size.0 > INLINE_BYTES).then(output), ..report }
    }

    pub(super) fn fail_staging(
        &mut self,
        index: usize,
        key: RunKey,
        reason: String,
        lacked_source: bool,
    ) -> Result<()> {
        self.retire(index, key, 0)?;
        let report = Report::bare(Outcome::Unable(reason));
        let ending = Ending { fingerprint: fingerprint(&report), report, lacked_source };
        self.after(MOMENT, index, Local::Tell(Event::Ended(key.0, key.1, ending)));
        Ok(())
    }

    /// Ends a run, and lets go of its inputs.
    fn retire(&mut self, index: usize, key: RunKey, work: u64) -> Result<()> {
        let Some(run) = self.nodes[index].memory.runs.get_mut(&key) else { return Ok(()) };
        let blobs = std::mem::take(&mut run.blobs);
        match std::mem::replace(&mut run.state, State::Ended { work }) {
            State::Unpinned => Ok(()),
            _ => self.unpin(index, &blobs),
        }
    }

    pub(super) fn discard(&mut self, index: usize, key @ (_, id): RunKey) -> Result<()> {
        let node = &mut self.nodes[index];
        let run = node.memory.runs.get_mut(&key);
        let run = run.with_context(|| format!("n{index} discards {id:?}, which it does not have"))?;
        match &mut run.state {
            State::Running { is_discarded, .. } => {
                *is_discarded = true;
                let serial = run.serial;
                self.after(MOMENT, index, Local::End(key, serial));
                return Ok(());
            }
            State::Ended { work } => self.audit.on_delivered(node.peer.node, run.owner.site, *work),
            State::Unpinned | State::Fetching | State::Ready => self.retire(index, key, 0)?,
        }
        self.nodes[index].memory.runs.remove(&key);
        self.advance_staging(index)
    }

    pub(super) fn drop_runs(&mut self, index: usize) -> Result<()> {
        let keys: Vec<RunKey> = self.nodes[index].memory.runs.keys().copied().collect();
        keys.into_iter().try_for_each(|key| self.retire(index, key, 0))
    }
}
