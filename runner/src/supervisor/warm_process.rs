//! Gives one task after another to a warm process, and keeps that process stopped in between.

use std::time::Duration;

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::Signal;
use troc_model::internal::Exits;

use super::logs::Logs;
use super::monitor::Monitor;
use super::usage_meter::UsageMeter;
use super::warm_socket::WarmSocket;
use super::{Supervisor, processes};
use crate::protocol::{self, ExitReason, ExitReport, TaskNews, WarmTask};

/// How often to check that a process without a task is still stopped. It could have set a timer to wake itself.
const IDLE_CHECK_PERIOD: Timespec = Timespec { tv_sec: 1, tv_nsec: 0 };

/// A warm process that has been started, with all that watches it.
pub(super) struct WarmProcess<'a, 'b> {
    pub(super) supervisor: &'a Supervisor,
    pub(super) socket: &'b mut WarmSocket<'a>,
    pub(super) monitor: &'b mut Monitor<'a>,
    pub(super) logs: &'b mut Logs<'a>,
    pub(super) meter: &'b mut UsageMeter<'a>,
    /// The processor time that the earlier tasks have taken.
    pub(super) earlier_cpu_time: &'b mut Duration,
}

impl WarmProcess<'_, '_> {
    /// Runs tasks and reports each answer, until the process must end. Gives the reason for that.
    pub(super) fn serve(mut self, first: &WarmTask) -> ExitReason {
        let mut outcome = self.run(first);
        loop {
            match outcome.and_then(|()| self.wait_for_task()) {
                Err(reason) => return reason,
                Ok(task) => {
                    self.monitor.restart_clock(*self.earlier_cpu_time);
                    self.logs.restart();
                    self.meter.restart();
                    outcome = self.run(&task);
                }
            }
        }
    }

    fn run(&mut self, task: &WarmTask) -> Result<(), ExitReason> {
        self.socket
            .send(task)
            .map_err(|error| ExitReason::SetupFailed(format!("cannot pass its files: {error}")))?;
        processes::signal_all(Signal::CONT);
        match self.monitor.wait_for_end(self.logs, self.meter, Some(self.socket)) {
            ExitReason::Answered if !self.monitor.was_terminated() && !self.monitor.was_signaled() => {}
            ExitReason::Exited(0) => return Err(ExitReason::Unanswered),
            reason => return Err(reason),
        }
        processes::signal_all(Signal::STOP);
        let elapsed = self.monitor.elapsed();
        self.logs.drain()?;
        let all = processes::list();
        self.meter.check_after_answer(&all).map_err(ExitReason::OverLimit)?;
        let cpu_time = self.monitor.cpu_time(&all);
        let report = ExitReport {
            exits: Exits::of_status(0),
            usage: self.meter.last_usage(),
            peak_memory_bytes: self.meter.peak_memory_bytes(0, false),
            cpu_time: cpu_time.saturating_sub(std::mem::replace(self.earlier_cpu_time, cpu_time)),
            process_stays: true,
            ..ExitReport::new(ExitReason::Answered, elapsed)
        };
        super::send(&self.supervisor.node, &TaskNews::Exit(report)).map_err(|_| node_has_gone())
    }

    fn wait_for_task(&mut self) -> Result<WarmTask, ExitReason> {
        let Supervisor { node, signals, .. } = self.supervisor;
        loop {
            let mut sources = [PollFd::new(signals, PollFlags::IN), PollFd::new(node, PollFlags::IN)];
            let ready = rustix::io::retry_on_intr(|| poll(&mut sources, Some(&IDLE_CHECK_PERIOD)));
            let [has_signal, has_task] = sources.map(|source| !source.revents().is_empty());
            let has_ended =
                has_signal && (self.monitor.handle_signals().is_err() || self.monitor.was_signaled());
            let is_running = ready == Ok(0) && processes::list().iter().any(processes::Process::is_awake);
            if ready.is_err() || has_ended || is_running {
                return Err(ExitReason::Lost("its warm process ended while it had no task".into()));
            }
            if has_task {
                return protocol::receive(node).map_err(|_| node_has_gone());
            }
        }
    }
}

fn node_has_gone() -> ExitReason {
    ExitReason::Signaled(Signal::KILL.as_raw())
}
