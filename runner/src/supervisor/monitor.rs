//! Watches a running task: stores what it prints, carries out the node's cues, and checks its limits.

use std::io::{Read, Write};
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, wait};

use super::logs::{Logs, Stream};
use super::run_clock::RunClock;
use super::usage_meter::UsageMeter;
use super::{Supervisor, processes};
use crate::protocol::{self, Cue, ExitReason, Limit};

pub(super) struct Monitor<'a> {
    supervisor: &'a Supervisor,
    first_process: Pid,
    time_limit: Option<Duration>,
    clock: RunClock,
    was_terminated: bool,
}

impl<'a> Monitor<'a> {
    pub(super) fn new(
        supervisor: &'a Supervisor,
        first_process: Pid,
        time_limit: Option<Duration>,
        clock: RunClock,
    ) -> Self {
        Self { supervisor, first_process, time_limit, clock, was_terminated: false }
    }

    pub(super) fn elapsed(&self) -> Duration {
        self.clock.elapsed()
    }

    /// True if the task has had [`Cue::Terminate`].
    pub(super) fn was_terminated(&self) -> bool {
        self.was_terminated
    }

    /// Returns when the task's first process ends, the task goes over a limit, or the node closes the socket.
    ///
    /// After [`Cue::Terminate`] it waits for the task's last process, and not for the first. A shell exits
    /// at once, while its children may still be saving their state.
    pub(super) fn wait_for_end(&mut self, logs: &mut Logs, meter: &mut UsageMeter) -> ExitReason {
        loop {
            if let Err(reason) = self.handle_events(logs, meter) {
                return reason;
            }
        }
    }

    /// Waits until something happens or a check is due, and deals with it. An error ends the task.
    fn handle_events(&mut self, logs: &mut Logs, meter: &mut UsageMeter) -> Result<(), ExitReason> {
        let deadline = self.time_limit.and_then(|limit| self.clock.deadline(limit));
        let wake_at = deadline.map_or(meter.next_check(), |deadline| deadline.min(meter.next_check()));
        let timeout =
            Timespec::try_from(wake_at.saturating_duration_since(Instant::now())).unwrap_or_default();
        let mut sources = [
            PollFd::new(logs.reader(Stream::Stdout), PollFlags::IN),
            PollFd::new(logs.reader(Stream::Stderr), PollFlags::IN),
            PollFd::new(&self.supervisor.child_exits, PollFlags::IN),
            PollFd::new(&self.supervisor.node, PollFlags::IN),
        ];
        match poll(&mut sources, Some(&timeout)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(ExitReason::SetupFailed(format!("cannot watch it: {errno}"))),
        }
        let [has_stdout, has_stderr, has_child_exit, has_cue] =
            sources.map(|source| !source.revents().is_empty());
        if has_stdout {
            logs.store_chunk(Stream::Stdout)?;
        }
        if has_stderr {
            logs.store_chunk(Stream::Stderr)?;
        }
        if has_child_exit {
            self.handle_child_exits()?;
        }
        if has_cue {
            self.handle_cue()?;
        }
        if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Err(ExitReason::OverLimit(Limit::Time));
        }
        if self.clock.is_paused() {
            // A process can escape a pause by forking at that very moment, or by waking itself.
            processes::signal_all(Signal::STOP);
        }
        meter.run_due_checks().map_err(ExitReason::OverLimit)
    }

    /// Reaps the children that have ended. An error ends the task.
    fn handle_child_exits(&self) -> Result<(), ExitReason> {
        let mut pending_signal = [0; size_of::<libc::signalfd_siginfo>()];
        let _ = rustix::io::read(&self.supervisor.child_exits, &mut pending_signal);
        if self.was_terminated {
            if processes::reap_and_check_for_children() {
                return Ok(());
            }
            return Err(ExitReason::Signaled(Signal::TERM.as_raw()));
        }
        while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
            if pid != self.first_process {
                continue;
            }
            if let Some(code) = status.exit_status() {
                return Err(ExitReason::Exited(code));
            }
            if let Some(signal) = status.terminating_signal() {
                return Err(ExitReason::Signaled(signal));
            }
        }
        Ok(())
    }

    /// Carries out the node's next cue. If the node has closed the socket, the error says to kill the task.
    fn handle_cue(&mut self) -> Result<(), ExitReason> {
        let killed = |_| ExitReason::Signaled(Signal::KILL.as_raw());
        let mut node = &self.supervisor.node;
        let mut encoded = [0];
        node.read_exact(&mut encoded).map_err(killed)?;
        match protocol::decode(&encoded).map_err(killed)? {
            Cue::Pause => {
                self.clock.pause();
                processes::signal_all(Signal::STOP);
            }
            Cue::Resume => {
                self.clock.resume();
                processes::signal_all(Signal::CONT);
            }
            Cue::Terminate => {
                self.clock.resume();
                self.was_terminated = true;
                processes::signal_all(Signal::TERM);
                processes::signal_all(Signal::CONT);
            }
        }
        node.write_all(&protocol::CUE_DONE).map_err(killed)
    }
}
