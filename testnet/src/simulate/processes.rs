//! A task's process: how far it gets, what signals do to it, and what it leaves.

use std::time::Duration;

use anyhow::{Context, Result, ensure};
use troc_model::internal::{DiskState, Exits, Instant, Needs, Outcome, Report, SigtermReaction};
use troc_model::{BlobRef, Content, Digest, INLINE_BYTES, Input, Stamp, codec};
use troc_scheduler::internal::run::{Event, ProcessEnd, Signal};
use troc_scheduler::internal::{Ending, RunId, TICK};

use super::audit::right_answer;
use super::node::index_of;
use super::runs::{Run, RunChange, RunKey};
use super::temporaries::made_inputs_of;
use super::world::{MOMENT, World};

/// What a shell exits with when it cannot find a program.
const COMMAND_NOT_FOUND: i32 = 127;
const SIGKILL: i32 = 9;

pub(super) struct Process {
    state: State,
    /// How long the process had computed before its state last changed.
    computed: Duration,
    was_terminated: bool,
    /// Whether the process was killed, or crashed as it saved. It then leaves its state half written.
    is_cut_short: bool,
    /// How long the process will have computed when its keeper dies, if that is to happen.
    keeper_dies_after: Option<Duration>,
    /// Counts the exits that have been planned. Only the latest takes place.
    timer: u64,
}

#[derive(Clone, Copy, PartialEq)]
enum State {
    Computing {
        since: Instant,
    },
    Paused,
    /// The process has been terminated or killed, and no longer takes its slots.
    Exiting,
    Gone,
}

impl Process {
    fn time_computed(&self, now: Instant) -> Duration {
        match self.state {
            State::Computing { since } => self.computed + (now - since),
            State::Paused | State::Exiting | State::Gone => self.computed,
        }
    }

    /// What the node learns of a process that is gone.
    fn end(&self) -> ProcessEnd {
        let exits = if self.is_cut_short { Exits::Broken } else { Exits::Orderly };
        if self.keeper_dies_after.is_some() {
            ProcessEnd::Lost("its keeper died".into())
        } else if self.was_terminated {
            ProcessEnd::Terminated(exits)
        } else {
            let outcome = if self.is_cut_short { Outcome::Signaled(SIGKILL) } else { Outcome::Exited(0) };
            ProcessEnd::Unasked { outcome, elapsed: self.computed, reaction: SigtermReaction::Dies, exits }
        }
    }
}

impl Run {
    pub(super) fn is_computing(&self) -> bool {
        self.process.as_ref().is_some_and(|process| matches!(process.state, State::Computing { .. }))
    }

    pub(super) fn has_live_process(&self) -> bool {
        self.process.as_ref().is_some_and(|process| process.state != State::Gone)
    }

    /// What the run's process takes of its node. A paused process keeps its memory and disk.
    pub(super) fn in_use(&self) -> Needs {
        if self.is_computing() {
            self.task.needs
        } else if self.has_live_process() {
            Needs { cpus: 0, ..self.task.needs }
        } else {
            Needs::default()
        }
    }

    /// How much of the task is done, on a node of speed 1.
    fn done(&self, now: Instant, speed: f64) -> Duration {
        let computed = self.process.as_ref().map_or(Duration::ZERO, |process| process.time_computed(now));
        self.done_before + computed.mul_f64(speed)
    }
}

impl World<'_> {
    fn process_mut(&mut self, index: usize, key: RunKey) -> Result<&mut Process> {
        let process = self.run_mut(index, key)?.process.as_mut();
        process
            .with_context(|| format!("n{index} acts on the process of {:?}, which has not started", key.id))
    }

    pub(super) fn start_process(&mut self, index: usize, key: RunKey) -> Result<()> {
        self.check_sandbox(index, key)?;
        self.check_made_inputs(index, key)?;
        let keeper_dies_after = self
            .fault_occurs(self.scenario.faults.keeper_deaths)
            .then(|| self.time_to_finish(index, key).mul_f64(self.rng.f64()));
        let run = self.run_mut(index, key)?;
        ensure!(run.process.is_none(), "n{index} starts the process of {:?} twice", key.id);
        run.process = Some(Process {
            state: State::Paused,
            computed: Duration::ZERO,
            was_terminated: false,
            is_cut_short: false,
            keeper_dies_after,
            timer: 0,
        });
        let is_resumed = !run.done_before.is_zero();
        self.summary.runs += 1;
        self.summary.resumed += u64::from(is_resumed);
        self.summary.stranger_runs += u64::from(self.are_strangers(index, index_of(key.owner)));
        self.signal_process(index, key, Signal::Resume)
    }

    pub(super) fn signal_process(&mut self, index: usize, key: RunKey, signal: Signal) -> Result<()> {
        let process = self.process_mut(index, key)?;
        match (signal, process.state) {
            (_, State::Exiting | State::Gone) | (Signal::Resume, State::Computing { .. }) => Ok(()),
            (Signal::Pause, _) => self.change_process(index, key, State::Paused, None),
            (Signal::Resume, State::Paused) => {
                let time_to_loss =
                    process.keeper_dies_after.map(|time| time.saturating_sub(process.computed));
                let time = time_to_loss.unwrap_or_else(|| self.time_to_finish(index, key));
                self.changed_nodes.insert(index);
                self.change_process(index, key, State::Computing { since: self.now }, Some(time))
            }
            (Signal::Terminate, _) => {
                process.was_terminated = true;
                let mut time = self.job_of(key.id.job).kind.save_time.0.max(MOMENT);
                if self.fault_occurs(self.scenario.faults.failed_saves) {
                    self.process_mut(index, key)?.is_cut_short = true;
                    time = time.mul_f64(self.rng.f64());
                }
                self.change_process(index, key, State::Exiting, Some(time))
            }
        }
    }

    pub(super) fn kill_process(&mut self, index: usize, key: RunKey) -> Result<()> {
        let process = self.process_mut(index, key)?;
        if process.state == State::Gone {
            return Ok(());
        }
        process.is_cut_short = true;
        self.change_process(index, key, State::Exiting, Some(MOMENT))
    }

    pub(super) fn end_process(&mut self, index: usize, key: RunKey, timer: u64) -> Result<()> {
        let run = self.run_mut(index, key)?;
        let waits_for_disk = run.is_computing() && run.usage.disk == DiskState::Waiting;
        let process = self.process_mut(index, key)?;
        if process.timer != timer {
            return Ok(());
        }
        if waits_for_disk {
            return self.plan_run_step(TICK, index, key, RunChange::ProcessExits { timer });
        }
        process.is_cut_short |= process.keeper_dies_after.is_some();
        self.change_process(index, key, State::Gone, None)?;
        let end = self.process_mut(index, key)?.end();
        self.handle_run_event(index, key, Event::ProcessEnded(end))
    }

    /// Puts a process in a new state. That cancels the exit that was planned, and may plan another.
    fn change_process(
        &mut self,
        index: usize,
        key: RunKey,
        state: State,
        exit_after: Option<Duration>,
    ) -> Result<()> {
        let now = self.now;
        let needs = self.run_mut(index, key)?.task.needs;
        let process = self.process_mut(index, key)?;
        process.computed = process.time_computed(now);
        process.timer += 1;
        let timer = process.timer;
        if let State::Computing { since } = std::mem::replace(&mut process.state, state) {
            self.summary.count_slot_time(
                &self.nodes[index],
                &self.nodes[index_of(key.owner)],
                needs,
                since..now,
            );
        }
        if let Some(delay) = exit_after {
            self.plan_run_step(delay, index, key, RunChange::ProcessExits { timer })?;
        }
        Ok(())
    }

    fn time_to_finish(&self, index: usize, key: RunKey) -> Duration {
        let node = &self.nodes[index];
        if node.kind.broken {
            return MOMENT;
        }
        let speed = node.kind.speed();
        let done = node.memory.runs[&key].done(self.now, speed);
        self.job_of(key.id.job).time_of(key.id.task).saturating_sub(done).div_f64(speed).max(MOMENT)
    }

    /// Copies a task's state, which says how far the task has got. A task that was cut short leaves a
    /// torn state. The audit is not told of that one, so a run that starts from it is a violation.
    pub(super) fn copy_checkpoint(&mut self, index: usize, key: RunKey) -> Result<()> {
        let id = self.within_job(key.id);
        let now = self.now;
        let kind = self.nodes[index].kind;
        let size = self.job_of(key.id.job).kind.checkpoint_size.0;
        let process = self.process_mut(index, key)?;
        let is_torn = process.is_cut_short;
        let run = self.run_mut(index, key)?;
        ensure!(
            !run.is_computing(),
            "n{index} copies the checkpoint of {id:?} while the task may write to it"
        );
        let done = run.done(now, kind.speed());
        if !kind.broken {
            let inputs = made_inputs_of(&run.task);
            let digest = Digest::of(&codec::encode(&(id.job, id.task, done, is_torn, &inputs)));
            let content = Content::Blob(BlobRef { digest, size });
            run.state_in_folder = Some(Input::File { content, stamp: Stamp { mode: 0o644, modified_ns: 0 } });
            if !is_torn {
                self.audit.on_saved(digest, id, done, inputs);
            }
        }
        let run = self.run_mut(index, key)?;
        run.offers.copied_checkpoint = run.state_in_folder.clone();
        Ok(())
    }

    pub(super) fn collect_result(&mut self, index: usize, key: RunKey) -> Result<Ending> {
        let process = self.process_mut(index, key)?;
        let ran_to_its_end = process.state == State::Gone && !process.was_terminated && !process.is_cut_short;
        ensure!(ran_to_its_end, "n{index} takes a result from {:?}, which has not run to its end", key.id);
        let elapsed_ms = process.computed.as_millis() as u64;
        let mut report = Report { elapsed_ms, ..self.make_report(index, key.id) };
        self.leave_temporaries(index, key, &mut report)?;
        let ending = Ending::new(report, None);
        self.run_mut(index, key)?.offers.collected = Some(ending.fingerprint);
        Ok(ending)
    }

    fn make_report(&mut self, index: usize, id: RunId) -> Report {
        let node = &self.nodes[index];
        let job = self.job_of(id.job).kind;
        if node.kind.broken {
            return Report::bare(Outcome::Exited(COMMAND_NOT_FOUND));
        }
        if self.rng.f64() < job.failures.0 {
            return Report::bare(Outcome::Exited(1));
        }
        let lie = || Content::Inline(format!("a lie of site {}", node.site).into());
        let stdout = if node.kind.lies { lie() } else { right_answer(self.backlogs[&id.job], id.task) };
        let report = Report { stdout, ..Report::bare(Outcome::Exited(0)) };
        let output = || Content::Blob(BlobRef { digest: report.fingerprint(None), size: job.output_size.0 });
        Report { outputs: (job.output_size.0 > INLINE_BYTES).then(output), ..report }
    }
}

#[cfg(test)]
mod tests {
    use crate::simulate::{Scenario, simulate};

    #[test]
    fn no_run_starts_from_a_torn_state_whatever_cuts_a_task_short() {
        for (save_time, faults) in
            [("5s", "failed_saves = 0"), ("1s", "failed_saves = 0.5"), ("1s", "keeper_deaths = 0.5")]
        {
            let text = format!(
                "scheduler = {{ grace = '2s' }}
                faults = {{ until = '5m', drains = {{ every = '30s', lasts = '5s' }}, {faults} }}
                nodes = [{{ site = 'a', slots = 0 }}, {{ site = 'a', count = 2, slots = 2 }}]
                [[jobs]]
                site = 'a'
                tasks = 4
                time = '3m'
                checkpoints = true
                checkpoint_every = '10s'
                save_time = '{save_time}'"
            );
            let scenario = Scenario::parse(&text).unwrap();
            let mut resumed = 0;
            for seed in 1..=5 {
                let summary = simulate(&scenario, seed, None).unwrap();
                assert_eq!(summary.succeeded, 4, "{summary}");
                resumed += summary.resumed;
            }
            assert!(resumed > 5, "{faults}: {resumed}");
        }
    }
}
