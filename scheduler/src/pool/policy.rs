//! Which node to release.

use std::fmt;
use std::time::Duration;

use serde::{Deserialize, Serialize};

use super::{Date, Number, Rental, Work};

/// Which rented node is released first.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub enum Release {
    /// The node that was requested last.
    Newest,
    /// The node that was requested first.
    Oldest,
    /// The node that runs the fewest tasks.
    FewestTasks,
    /// The node with the least estimated work left.
    LeastWork,
    /// The node that is furthest into its billing period.
    Cheapest,
    /// The node that costs least to give up, and only as its paid period nears its end.
    Balanced,
}

/// Every release policy.
pub const POLICIES: [Release; 6] = [
    Release::Newest,
    Release::Oldest,
    Release::FewestTasks,
    Release::LeastWork,
    Release::Cheapest,
    Release::Balanced,
];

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

/// A rented node that could be released.
pub(super) struct Candidate<'a> {
    pub(super) number: Number,
    pub(super) rental: &'a Rental,
    pub(super) work: Work,
}

impl Candidate<'_> {
    /// The paid time that would be left once the node had drained and been stopped.
    pub(super) fn unused_paid_time(&self, now: Date, time_to_stop: Duration) -> Duration {
        if self.rental.price > 0.0 {
            self.rental.paid_time_left(now + self.work.longest + time_to_stop)
        } else {
            Duration::ZERO
        }
    }
}

impl Release {
    /// The node with the lowest rank is released first. Of equal nodes, the oldest has the lowest rank.
    pub(super) fn rank(self, node: &Candidate, now: Date, time_to_stop: Duration) -> (u128, Number) {
        let rank = match self {
            Self::Newest => (Number::MAX - node.number).into(),
            Self::Oldest => 0,
            Self::FewestTasks => node.work.tasks.into(),
            Self::LeastWork => node.work.left.as_nanos(),
            Self::Cheapest => node.rental.paid_time_left(now).as_nanos(),
            Self::Balanced => (node.unused_paid_time(now, time_to_stop) + node.work.done).as_nanos(),
        };
        (rank, node.number)
    }

    /// Why this policy has chosen one node over the others.
    pub(super) fn reason_for_choice(self) -> &'static str {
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
