//! Which node to release.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Number, Rental, Work};

/// Which rented node is released first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Release {
    /// The one that was requested last.
    Newest,
    /// The one that was requested first.
    Oldest,
    /// The one that runs the fewest tasks.
    FewestTasks,
    /// The one with the least estimated work left.
    LeastWork,
    /// The one that is furthest into its billing period.
    Cheapest,
    /// The one that costs least to give up, and only as its paid period nears its end.
    Balanced,
}

impl fmt::Display for Release {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.pad(match self {
            Self::Newest => "newest",
            Self::Oldest => "oldest",
            Self::FewestTasks => "fewest-tasks",
            Self::LeastWork => "least-work",
            Self::Cheapest => "cheapest",
            Self::Balanced => "balanced",
        })
    }
}

pub(super) struct Candidate<'a> {
    pub(super) number: Number,
    pub(super) rental: &'a Rental,
    pub(super) work: Work,
}

impl Candidate<'_> {
    /// The paid time that would be left once it had drained and been stopped, which takes `margin`.
    pub(super) fn unused(&self, now: Duration, margin: Duration) -> Duration {
        match self.rental.price > 0.0 {
            true => self.rental.paid_ahead(now + self.work.longest + margin),
            false => Duration::ZERO,
        }
    }
}

impl Release {
    /// The lowest goes first. Between equals, that is the oldest.
    pub(super) fn rank(self, node: &Candidate, now: Duration, margin: Duration) -> (u128, Number) {
        let rank = match self {
            Self::Newest => (Number::MAX - node.number).into(),
            Self::Oldest => 0,
            Self::FewestTasks => node.work.tasks.into(),
            Self::LeastWork => node.work.left.as_nanos(),
            Self::Cheapest => node.rental.paid_ahead(now).as_nanos(),
            Self::Balanced => (node.unused(now, margin) + node.work.done).as_nanos(),
        };
        (rank, node.number)
    }

    /// Why it chose a node.
    pub(super) fn ground(self) -> &'static str {
        match self {
            Self::Newest => "it was requested last",
            Self::Oldest => "it was requested first",
            Self::FewestTasks => "it runs the fewest tasks",
            Self::LeastWork => "it has the least work left",
            Self::Cheapest => "it is furthest into its billing period",
            Self::Balanced => "it costs least to give up",
        }
    }
}
