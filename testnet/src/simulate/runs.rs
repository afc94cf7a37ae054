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
        /// When it last began or went on, unless it stands still.
        since: Option<Duration>,
        /// How long it had run before that.
        ran: Duration,
        fate: Fate,
    },
    /// After so many slot-milliseconds.
    Ended {
        work: u64,
    },
}

/// What ends a process.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Fate {
    Own,
    /// It saves its state first.
    Terminated,
    /// It was too slow at that.
    Killed,
    Discarded,
}

pub(super) struct Run {
    /// Orders runs by age, and tells apart two with one key. It changes when a planned end is called off.
    pub(super) serial: u64,
    pub(super) state: State,
    /// What must be in the cache.
    pub(super) blobs: BTreeSet<BlobRef>,
    owner: Peer,
    needs: Needs,
    /// How much of its task was done when it started, on a node of speed 1.
    base: Duration,
}

impl Run {
    /// How much of its task is done.
    pub(super) fn done(&self, now: Duration, speed: f64) -> Duration {
        let State::Running { since, ran, .. } = self.state else { return self.base };
        self.base + (ran + since.map_or(Duration::ZERO, |since| now - since)).mul_f64(speed)
    }
}

impl World<'_> {
    pub(super) fn stage(&mut self, index: usize, owner: Peer, id: RunId, task: &Task) -> Result<()> {
        let (serial, node) = (self.serial(), &mut self.nodes[index]);
        let blobs = task.shipped().filter_map(|input| input.content().blob());
        let base = task.saved_state().map_or(Ok(Duration::ZERO), |state| self.audit.done_in(state, id))?;
        // An owner has its inputs, and tiny ones come with the task.
        let blobs = blobs.filter(|blob| blob.size > INLINE_BYTES && owner.node != node.peer.node).collect();
        let run = Run { serial, state: State::Unpinned, blobs, owner, needs: task.needs, base };
        ensure!(node.memory.runs.insert((owner.node, id), run).is_none(), "n{index} stages {id:?} twice");
        self.advance_staging(index)
    }

    pub(super) fn start_run(&mut self, index: usize, key @ (_, id): RunKey) -> Result<()> {
        let node = &mut self.nodes[index];
        let run = node.memory.runs.get_mut(&key).filter(|run| run.state == State::Ready);
        let run = run.with_context(|| format!("n{index} starts {id:?}, which is not staged"))?;
        run.state = State::Running { since: None, ran: Duration::ZERO, fate: Fate::Own };
        node.memory.in_use = node.memory.in_use + Needs { cpus: 0, ..run.needs };
        let is_guest = run.owner.site != node.peer.site;
        ensure!(
            !(is_guest && self.jobs[&id.job].kind.site_only),
            "n{index} runs {id:?}, which is kept to its site"
        );
        self.summary.runs += 1;
        self.summary.resumed += u64::from(!run.base.is_zero());
        self.run_process(index, key)
    }

    /// Gives a process that stands still its slots, and plans its end.
    pub(super) fn run_process(&mut self, index: usize, key @ (_, id): RunKey) -> Result<()> {
        let node = &mut self.nodes[index];
        let Some(run) = node.memory.runs.get_mut(&key) else { return Ok(()) };
        if let State::Running { since, .. } = &mut run.state {
            *since = Some(self.now);
        }
        node.memory.in_use.cpus += run.needs.cpus;
        let (in_use, capacity, speed) = (node.memory.in_use, node.kind.capacity(), node.kind.speed());
        ensure!(in_use.fits(capacity), "n{index} uses {in_use:?} of {capacity:?}");

        let time =
            self.jobs[&id.job].time_of(id.task).saturating_sub(run.done(self.now, speed)).div_f64(speed);
        let (time, serial) = (if node.kind.broken { MOMENT } else { time.max(MOMENT) }, run.serial);
        self.after(time, index, Local::End(key, serial));
        self.check_user_is_alone(index)
    }

    /// Stops a process's work and frees its slots. It ends after a while, if one is given.
    pub(super) fn halt_process(
        &mut self,
        index: usize,
        key @ (owner, _): RunKey,
        new: Fate,
        end: Option<Duration>,
    ) {
        let (serial, memory) = (self.serial(), &mut self.nodes[index].memory);
        let Some(run) = memory.runs.get_mut(&key) else { return };
        let State::Running { since, ran, fate } = &mut run.state else { return };
        (*fate, run.serial) = (new, serial);
        if let Some(since) = since.take() {
            let needs = run.needs;
            *ran += self.now - since;
            memory.in_use.cpus -= needs.cpus;
            self.summary.on_run_ended(
                &self.nodes[index],
                &self.nodes[index_of(owner)],
                needs,
                since..self.now,
            );
        }
        end.inspect(|&time| self.after(time, index, Local::End(key, serial)));
    }

    pub(super) fn end_run(&mut self, index: usize, key @ (owner, id): RunKey, serial: u64) -> Result<()> {
        let run = self.nodes[index].memory.runs.get(&key).filter(|run| run.serial == serial);
        let Some(&Run { state: State::Running { since, ran, fate }, needs, .. }) = run else { return Ok(()) };
        let (time, is_discarded) =
            (ran + since.map_or(Duration::ZERO, |since| self.now - since), fate == Fate::Discarded);
        self.halt_process(index, key, fate, None);
        let node = &mut self.nodes[index];
        let site = node.peer.site;
        node.memory.in_use = node.memory.in_use - Needs { cpus: 0, ..needs };
        if matches!(fate, Fate::Terminated | Fate::Killed) {
            let state = self.snapshot(index, key).filter(|_| fate == Fate::Terminated);
            self.retire(index, key, 0)?;
            self.advance_staging(index)?;
            return self.tell(index, Event::Vacated(owner, id, state));
        }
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
            State::Running { .. } => {
                self.halt_process(index, key, Fate::Discarded, Some(MOMENT));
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
