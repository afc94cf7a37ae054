//! How a keeper waits for a task, and ends what is left of it.

use rustix::event::{PollFd, PollFlags, poll};
use rustix::fs::{Mode, OFlags};
use rustix::io::Errno;
use rustix::process::{Pid, Signal, WaitOptions, kill_process, kill_process_group, wait};

use super::{Verdict, sys};

/// Reaps orphans until the task's first process ends, or the node hangs up.
pub(super) fn wait_for(task: Pid) -> Result<Verdict, Errno> {
    let (node, exits) = (rustix::stdio::stdin(), sys::child_exits()?);
    loop {
        while let Some((pid, status)) = wait(WaitOptions::NOHANG)? {
            if pid == task {
                let exited = Verdict::Exited(status.exit_status().unwrap_or_default());
                return Ok(status.terminating_signal().map_or(exited, Verdict::Signaled));
            }
        }
        let mut events = [PollFd::new(&node, PollFlags::IN), PollFd::new(&exits, PollFlags::IN)];
        rustix::io::retry_on_intr(|| poll(&mut events, None))?;
        if !events[0].revents().is_empty() {
            return Ok(Verdict::Signaled(Signal::KILL.as_raw()));
        }
        rustix::io::read(&exits, &mut [0; size_of::<libc::signalfd_siginfo>()])?;
    }
}

/// Kills the keeper's children, and then theirs as it adopts them, until none is left that it may kill.
pub(super) fn kill_descendants(mut group: Option<Pid>) {
    loop {
        match wait(WaitOptions::NOHANG) {
            Ok(Some(_)) => continue,
            Ok(None) => {}
            Err(_) => return,
        }
        if let Some(group) = group.take() {
            let _ = kill_process_group(group, Signal::KILL);
        }
        if kill_children() != Ok(true) {
            return;
        }
        let _ = wait(WaitOptions::empty());
    }
}

/// Returns whether any was killed. A child's id stays its own until the keeper reaps it.
fn kill_children() -> Result<bool, Errno> {
    let list = rustix::fs::open(c"/proc/thread-self/children", OFlags::RDONLY, Mode::empty())?;
    let mut buffer = [0; 4096];
    let length = rustix::io::read(list, &mut buffer)?;
    // Each id ends in a space, unless the buffer cut it short.
    let words = buffer[..length].split_inclusive(|&byte| byte == b' ');
    let ids = words.filter_map(|word| str::from_utf8(word.strip_suffix(b" ")?).ok()?.parse().ok());
    Ok(ids.filter_map(Pid::from_raw).filter(|&child| kill_process(child, Signal::KILL).is_ok()).count() > 0)
}
