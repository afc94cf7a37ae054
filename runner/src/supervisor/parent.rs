//! The process that stays outside a supervisor's namespaces, as the supervisor's parent.

use rustix::event::{PollFd, PollFlags, Timespec, poll};
use rustix::process::{Pid, Signal, WaitOptions, kill_process, waitpid};

use super::signals::Signals;
use crate::freeze_watch::{CHECK_PERIOD, ChildState, FreezeWatch};

/// Exits once the supervisor has. Until then it passes stop signals on, and kills a supervisor that is frozen.
pub(super) fn watch(supervisor: Pid, signals: &Signals) -> ! {
    let period = Timespec::try_from(CHECK_PERIOD).unwrap_or_default();
    let mut freeze_watch = FreezeWatch::default();
    loop {
        let state = ChildState::of(supervisor);
        if state == ChildState::Ended {
            let _ = waitpid(Some(supervisor), WaitOptions::empty());
            std::process::exit(0);
        }
        if freeze_watch.is_frozen(state) {
            let _ = kill_process(supervisor, Signal::KILL);
        }
        // A child that stops or ends sends a signal, so a running one needs no checks.
        let timeout = (state == ChildState::Stopped).then_some(&period);
        let _ = poll(&mut [PollFd::new(signals, PollFlags::IN)], timeout);
        if signals.take_and_check_for_stop() {
            let _ = kill_process(supervisor, Signal::TERM);
        }
    }
}
