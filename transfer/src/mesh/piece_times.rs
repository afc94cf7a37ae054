//! How quickly a node's own link moves a piece, whoever is at the other end.

use std::collections::VecDeque;
use std::time::Duration;

const REMEMBERED: usize = 16;
/// A link may let its first pieces through in a burst, so fewer than these say nothing.
const ENOUGH: usize = 8;

/// The times of the latest pieces in one direction.
#[derive(Default)]
pub(super) struct PieceTimes {
    latest: VecDeque<Duration>,
    /// The lower quartile of the latest times.
    pub(super) quick: Option<Duration>,
    /// The least that `quick` has been.
    pub(super) best: Option<Duration>,
}

impl PieceTimes {
    pub(super) fn add(&mut self, time: Duration) {
        self.latest.truncate(REMEMBERED - 1);
        self.latest.push_front(time);
        if self.latest.len() >= ENOUGH {
            let quick = *Vec::from(self.latest.clone()).select_nth_unstable(self.latest.len() / 4).1;
            self.quick = Some(quick);
            self.best = Some(self.best.map_or(quick, |best| best.min(quick)));
        }
    }
}
