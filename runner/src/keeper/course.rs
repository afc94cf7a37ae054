//! Pausing, resuming and asking a task to end, and the time that it has run.

use std::io::{Read, Write};
use std::os::unix::net::UnixStream;
use std::time::{Duration, Instant};

use rustix::process::{Signal, kill_process};

use super::{meter, sys};
use crate::orders::{self, Cue};

pub(super) struct Course {
    /// When it last began or went on, unless it is paused.
    since: Option<Instant>,
    /// How long it had run before that.
    earlier: Duration,
    pub(super) is_terminated: bool,
}

impl Course {
    pub(super) fn begin() -> Self {
        Self { since: Some(Instant::now()), earlier: Duration::ZERO, is_terminated: false }
    }

    /// Pauses are not counted.
    pub(super) fn elapsed(&self) -> Duration {
        self.earlier + self.since.map_or(Duration::ZERO, |since| since.elapsed())
    }

    /// When it will have run for so long, if it is running.
    pub(super) fn reaches(&self, time: Duration) -> Option<Instant> {
        self.since?.checked_add(time.saturating_sub(self.earlier))
    }

    /// Carries out the node's next cue. There is none once the node has hung up.
    pub(super) fn follow(&mut self, mut node: &UnixStream) -> Option<()> {
        let mut byte = [0];
        node.read_exact(&mut byte).ok()?;
        let cue: Cue = orders::decode(&byte).ok()?;
        (self.earlier, self.since) = (self.elapsed(), (cue != Cue::Pause).then(Instant::now));
        if cue == Cue::Terminate {
            self.is_terminated = true;
            signal_all(Signal::TERM);
        }
        signal_all(if cue == Cue::Pause { Signal::STOP } else { Signal::CONT });
        node.write_all(&orders::DONE).ok()
    }

    /// Stops what has escaped a pause, by forking just then or by waking itself.
    pub(super) fn enforce(&self) {
        if self.since.is_none() {
            signal_all(Signal::STOP);
        }
    }
}

fn signal_all(signal: Signal) {
    if !sys::signal_namespace(signal) {
        meter::process_ids().for_each(|process| _ = kill_process(process, signal));
    }
}
