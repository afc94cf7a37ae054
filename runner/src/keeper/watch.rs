//! How a keeper waits for a task, and ends what is left of it.

use std::fs;
use std::time::{Duration, Instant};

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, wait};

use super::course::Course;
use super::logs::Logs;
use super::meter::Meter;
use super::{Keeper, sys};
use crate::orders::{End, Excess};

/// Returns when the task's first process ends, the task goes over a limit, or the node hangs up.
/// A task that was asked to end has until its last process does, as a shell goes before its children.
pub(super) fn until_end(
    keeper: &Keeper,
    first: Pid,
    time: Option<Duration>,
    course: &mut Course,
    logs: &mut Logs,
    meter: &mut Meter,
) -> End {
    let mut step = || -> Result<(), End> {
        let deadline = time.and_then(|time| course.reaches(time));
        let wake = deadline.map_or(meter.due(), |deadline| deadline.min(meter.due()));
        let timeout = Timespec::try_from(wake.saturating_duration_since(Instant::now())).unwrap_or_default();
        let mut events = [
            PollFd::new(&logs.pipes[0].0, PollFlags::IN),
            PollFd::new(&logs.pipes[1].0, PollFlags::IN),
            PollFd::new(&keeper.child_exits, PollFlags::IN),
            PollFd::new(&keeper.node, PollFlags::IN),
        ];
        match poll(&mut events, Some(&timeout)) {
            Ok(_) | Err(Errno::INTR) => {}
            Err(errno) => return Err(End::NotStarted(format!("cannot watch it: {errno}"))),
        }
        let [stdout, stderr, exits, node] = events.map(|event| !event.revents().is_empty());
        for (stream, _) in [stdout, stderr].into_iter().enumerate().filter(|(_, is_ready)| *is_ready) {
            logs.carry(stream)?;
        }
        if exits {
            let _ = rustix::io::read(&keeper.child_exits, &mut [0; size_of::<libc::signalfd_siginfo>()]);
            if !course.is_terminated {
                reap(first)?;
            } else if !has_children() {
                return Err(End::Signaled(Signal::TERM.as_raw()));
            }
        }
        if node && course.follow(&keeper.node).is_none() {
            return Err(End::Signaled(Signal::KILL.as_raw()));
        }
        if deadline.is_some_and(|deadline| deadline <= Instant::now()) {
            return Err(End::Over(Excess::Time));
        }
        course.enforce();
        meter.look().map_err(End::Over)
    };
    loop {
        if let Err(end) = step() {
            return end;
        }
    }
}

/// Reaps orphans, until it meets the first process.
fn reap(first: Pid) -> Result<(), End> {
    while let Ok(Some((pid, status))) = wait(WaitOptions::NOHANG) {
        let end = status.exit_status().map(End::Exited).or(status.terminating_signal().map(End::Signaled));
        if let Some(end) = end.filter(|_| pid == first) {
            return Err(end);
        }
    }
    Ok(())
}

/// Reaps those that have ended, and says whether any is left.
pub(super) fn has_children() -> bool {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => {}
            Ok(None) => return true,
            Err(_) => return false,
        }
    }
}

/// Returns when no process is left that the keeper may kill.
pub(super) fn kill_all(group: Pid) {
    if sys::signal_namespace(Signal::KILL) {
        while !matches!(wait(WaitOptions::empty()), Err(Errno::CHILD)) {}
        return;
    }
    let _ = kill_process_group(group, Signal::KILL);
    // The keeper adopts the children of those that it kills.
    while has_children() && kill_children() {
        let _ = wait(WaitOptions::empty());
    }
}

/// Returns whether any was killed. A child's id stays its own until the keeper reaps it.
fn kill_children() -> bool {
    let ids = fs::read_to_string("/proc/thread-self/children").unwrap_or_default();
    let children = ids.split_whitespace().filter_map(|id| Pid::from_raw(id.parse().ok()?));
    children.filter(|&child| kill_process(child, Signal::KILL).is_ok()).count() > 0
}
