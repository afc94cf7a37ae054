//! Watches a running task: stores what it prints, carries out the node's cues, and checks its limits.

use std::io::{Read, Write};
use std::os::fd::AsFd;
use std::os::unix::process::ExitStatusExt;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::net::{SendFlags, send};
use rustix::process::{Pid, Signal};
use troc_model::internal::{Exits, SigtermReaction};

use super::logs::{Logs, Stream};
use super::processes::Process;
use super::reaper::Reaper;
use super::run_clock::RunClock;
use super::sampler::Sampler;
use super::sys::Reaped;
use super::usage_meter::UsageMeter;
use super::warm_socket::WarmSocket;
use super::{Supervisor, processes, sigterm_reaction};
use crate::protocol::{self, Cue, ExitReason, Limit, TaskNews};

/// After a stop signal from outside, the node's [`Cue::Terminate`] must follow within this time. Otherwise the
/// signal was not meant for the whole node, and the task is lost.
const CUE_AFTER_SIGNAL_TIMEOUT: Duration = Duration::from_secs(3);
/// A supervisor that wakes this much too late was frozen along with its task, as by `scontrol suspend`. If it
/// had been frozen alone, its parent would have killed it.
const LATENESS_OF_A_FREEZE: Duration = Duration::from_secs(1);

pub(super) struct Monitor<'a> {
    supervisor: &'a Supervisor,
    first_process: Pid,
    time_limit: Option<Duration>,
    clock: RunClock,
    /// True between [`Cue::Pause`] and the next cue.
    is_paused_by_node: bool,
    was_terminated: bool,
    /// When the supervisor first got a stop signal from outside.
    signaled_at: Option<Instant>,
    reaction: SigtermReaction,
    /// How the processes have ended since the task was told to stop.
    exits: Exits,
    pub(super) reaper: Reaper,
    sampler: Sampler,
}

impl<'a> Monitor<'a> {
    pub(super) fn new(
        supervisor: &'a Supervisor,
        first_process: Pid,
        time_limit: Option<Duration>,
        clock: RunClock,
    ) -> Self {
        Self {
            supervisor,
            first_process,
            time_limit,
            clock,
            is_paused_by_node: false,
            was_terminated: false,
            signaled_at: None,
            reaction: SigtermReaction::Dies,
            exits: Exits::DiedOfStopSignal,
            reaper: Reaper::default(),
            sampler: Sampler::new(Duration::ZERO),
        }
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.clock.elapsed()
    }

    /// The processor time of all the task's processes. `live` are those that have not been reaped.
    pub(super) fn cpu_time(&self, live: &[Process]) -> Duration {
        self.reaper.cpu_time + live.iter().map(Process::cpu_time).sum()
    }

    /// Begins to time the next task of a warm process, whose earlier tasks have taken `earlier_cpu_time`.
    pub(super) fn restart_clock(&mut self, earlier_cpu_time: Duration) {
        self.sampler = Sampler::new(earlier_cpu_time);
        self.clock = RunClock::start();
    }

    /// True if the task has had [`Cue::Terminate`].
    pub(super) fn was_terminated(&self) -> bool {
        self.was_terminated
    }

    /// True if the supervisor has had a stop signal from outside.
    pub(super) fn was_signaled(&self) -> bool {
        self.signaled_at.is_some()
    }

    pub(super) fn reaction(&self) -> SigtermReaction {
        self.reaction
    }

    pub(super) fn exits(&self) -> Exits {
        self.exits
    }

    /// Returns when the task's first process ends or has answered on `socket`, the task goes over a limit, or the node
    /// closes its own socket.
    ///
    /// After [`Cue::Terminate`] or a stop signal it waits for the task's last process, and not for the first.
    /// A shell exits at once, while its children may still be saving their state.
    pub(super) fn wait_for_end(
        &mut self,
        logs: &mut Logs,
        meter: &mut UsageMeter,
        mut socket: Option<&mut WarmSocket>,
    ) -> ExitReason {
        loop {
            if let Err(reason) = self.handle_events(logs, meter, socket.as_deref_mut()) {
                return reason;
            }
        }
    }

    /// Waits until something happens or a check is due, and deals with it. An error ends the task.
    fn handle_events(
        &mut self,
        logs: &mut Logs,
        meter: &mut UsageMeter,
        socket: Option<&mut WarmSocket>,
    ) -> Result<(), ExitReason> {
        let wake_at = self.deadline().map_or(meter.next_check(), |deadline| deadline.min(meter.next_check()));
        let timeout =
            Timespec::try_from(wake_at.saturating_duration_since(Instant::now())).unwrap_or_default();
        // Without a socket, the last source waits for nothing.
        let (answers, answer_flags) = match &socket {
            Some(socket) => (socket.own_end(), PollFlags::IN),
            None => (self.supervisor.signals.as_fd(), PollFlags::empty()),
        };
        let mut sources = [
            PollFd::new(logs.reader(Stream::Stdout), PollFlags::IN),
            PollFd::new(logs.reader(Stream::Stderr), PollFlags::IN),
            PollFd::new(&self.supervisor.signals, PollFlags::IN),
            PollFd::new(&self.supervisor.node, PollFlags::IN),
            PollFd::new(&answers, answer_flags),
        ];
        match poll(&mut sources, Some(&timeout)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(ExitReason::Lost(format!("cannot watch it: {errno}"))),
        }
        let lateness = wake_at.elapsed();
        if lateness > LATENESS_OF_A_FREEZE {
            self.clock.leave_out(lateness);
        }
        let [has_stdout, has_stderr, has_signal, has_cue, has_answer] =
            sources.map(|source| !source.revents().is_empty());
        if has_stdout {
            logs.store_chunk(Stream::Stdout)?;
        }
        if has_stderr {
            logs.store_chunk(Stream::Stderr)?;
        }
        if let Some(socket) = socket.filter(|_| has_answer) {
            socket.store_chunk()?;
        }
        if has_signal {
            self.handle_signals()?;
        }
        if has_cue {
            self.handle_cue(meter)?;
        }
        if self.deadline().is_some_and(|deadline| deadline <= Instant::now()) {
            return Err(ExitReason::OverLimit(Limit::Time));
        }
        if !self.was_terminated && self.signaled_at.is_some_and(|at| at.elapsed() > CUE_AFTER_SIGNAL_TIMEOUT)
        {
            return Err(ExitReason::Lost("its keeper was told to stop".into()));
        }
        // A task that ends before the meter's first check is never looked at, and so pays nothing for this.
        if self.reaction != SigtermReaction::Traps && meter.next_process_check() <= Instant::now() {
            self.reaction = self.reaction.max(sigterm_reaction::observe(self.first_process));
        }
        meter.run_due_checks(logs).map_err(ExitReason::OverLimit)?;
        self.stop_or_continue(meter);
        self.report_usage(meter);
        if let Some(session_priority) = &self.supervisor.session_priority
            && self.sampler.is_due()
        {
            session_priority.lower();
            let sample = self.sampler.take(self.cpu_time(&processes::list()), meter.memory_bytes());
            self.try_to_send(&TaskNews::Sample(sample));
        }
        Ok(())
    }

    fn deadline(&self) -> Option<Instant> {
        self.clock.deadline(self.time_limit?)
    }

    /// Keeps the task's processes and its clock stopped while it is paused or waits for disk.
    fn stop_or_continue(&mut self, meter: &UsageMeter) {
        if self.is_paused_by_node || meter.must_wait_for_disk() {
            self.clock.pause();
            // This is repeated, as a process can escape by forking at that very moment, or by waking itself.
            processes::signal_all(Signal::STOP);
        } else if self.clock.is_paused() {
            self.clock.resume();
            processes::signal_all(Signal::CONT);
        }
    }

    /// This never waits, so that the task's limits hold while the node is frozen. A socket takes so short a
    /// message either whole or not at all. Says whether the message was sent.
    fn try_to_send(&self, news: &TaskNews) -> bool {
        let flags = SendFlags::DONTWAIT | SendFlags::NOSIGNAL;
        protocol::frame(news).is_ok_and(|message| send(&self.supervisor.node, &message, flags).is_ok())
    }

    fn report_usage(&self, meter: &mut UsageMeter) {
        if let Some(usage) = meter.news()
            && self.try_to_send(&TaskNews::Usage(usage))
        {
            meter.on_reported(usage);
        }
    }

    /// Notes a stop signal, and reaps the children that have ended. An error ends the task.
    pub(super) fn handle_signals(&mut self) -> Result<(), ExitReason> {
        if self.supervisor.signals.take_and_check_for_stop() && !self.was_signaled() {
            self.signaled_at = Some(Instant::now());
            if self.was_terminated {
                // The task gets this signal too, in the middle of saving its state.
                self.exits = Exits::Broken;
            }
        }
        if self.was_terminated || self.was_signaled() {
            return self.reap_stopping_task();
        }
        while let Ok(Some(Reaped { id, status, .. })) = self.reaper.reap_ended() {
            if id != Some(self.first_process) {
                continue;
            }
            if let Some(code) = status.code() {
                return Err(ExitReason::Exited(code));
            }
            if let Some(signal) = status.signal() {
                return Err(ExitReason::Signaled(signal));
            }
        }
        Ok(())
    }

    /// Reaps the children of a task that was told to stop. The error says that none is left.
    fn reap_stopping_task(&mut self) -> Result<(), ExitReason> {
        while let Some(Reaped { status, .. }) =
            self.reaper.reap_ended().map_err(|_| ExitReason::Signaled(Signal::TERM.as_raw()))?
        {
            let by_signal = status.signal().map(Exits::of_signal);
            let exit = status.code().map(Exits::of_status).or(by_signal).unwrap_or(Exits::Broken);
            self.exits = self.exits.max(exit);
        }
        Ok(())
    }

    /// Carries out the node's next cue. If the node has closed the socket, the error says to kill the task.
    fn handle_cue(&mut self, meter: &UsageMeter) -> Result<(), ExitReason> {
        let killed = |_| ExitReason::Signaled(Signal::KILL.as_raw());
        let supervisor = self.supervisor;
        let mut node = &supervisor.node;
        let mut encoded = [0];
        node.read_exact(&mut encoded).map_err(killed)?;
        let cue: Cue = protocol::decode(&encoded).map_err(killed)?;
        self.is_paused_by_node = cue == Cue::Pause;
        if cue == Cue::Terminate {
            self.was_terminated = true;
            // A second signal could kill the very process that is saving the task's state.
            if !self.was_signaled() {
                processes::signal_all(Signal::TERM);
            }
        }
        // Pausing the clock makes `stop_or_continue` always send a signal. So `Resume` and `Terminate` also
        // continue processes that have stopped themselves.
        self.clock.pause();
        self.stop_or_continue(meter);
        node.write_all(&protocol::CUE_DONE).map_err(killed)
    }
}
