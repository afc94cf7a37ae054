//! What the experiment varies, and what it measures of each day.

use serde::{Deserialize, Serialize};
use troc_scheduler::pool::Release;
pub(super) use troc_scheduler::pool::internal::POLICIES;

/// How the site serves its requests.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, clap::ValueEnum)]
#[serde(rename_all = "lowercase")]
pub(super) enum Setup {
    /// Requests are dealt round-robin to time-shared machines, and a released machine's requests are canceled
    Published,
    /// Each request is a job for troc's real schedulers, and a released node is drained
    Troc,
}

impl Setup {
    pub(super) const ALL: [Self; 2] = [Self::Published, Self::Troc];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::Published => "published",
            Self::Troc => "troc",
        }
    }

    /// What becomes of the requests at a node that is released.
    pub(super) fn ending(self) -> &'static str {
        match self {
            Self::Published => "interruption",
            Self::Troc => "draining",
        }
    }
}

/// When a pool gives back a node that it no longer needs.
#[derive(Clone, Copy, PartialEq, Serialize, Deserialize)]
#[serde(rename_all = "kebab-case")]
pub(super) enum Timing {
    AtOnce,
    EndOfPaidHour,
}

impl Timing {
    pub(super) const ALL: [Self; 2] = [Self::AtOnce, Self::EndOfPaidHour];

    pub(super) fn name(self) -> &'static str {
        match self {
            Self::AtOnce => "at once",
            Self::EndOfPaidHour => "as its paid hour ends",
        }
    }
}

#[derive(Clone, Copy, PartialEq)]
pub(super) struct Case {
    pub(super) setup: Setup,
    /// Which node is released.
    pub(super) policy: Release,
    pub(super) timing: Timing,
}

/// One day of one case, which is a row of the CSV file. Costs are in hours of one node.
#[derive(Serialize, Deserialize)]
pub(in crate::experiment) struct Row {
    pub(super) ending: String,
    pub(super) policy: Release,
    pub(super) seed: u64,
    pub(super) delay_s: f64,
    pub(super) deviation_s: f64,
    pub(super) over_limit_percent: f64,
    /// How often a request's run was given up.
    pub(super) interrupted: u64,
    /// The run time of the requests ÷ the time for which nodes were ready.
    pub(super) utilisation_percent: f64,
    pub(super) rented: u64,
    /// The most nodes at once, the site's own included.
    pub(super) peak: u64,
    pub(super) rent: f64,
    pub(super) penalty: f64,
    pub(super) cost: f64,
    pub(super) setup: Setup,
    pub(super) timing: Timing,
    pub(super) scale: u32,
}

impl Row {
    pub(super) fn case(&self) -> Case {
        Case { setup: self.setup, policy: self.policy, timing: self.timing }
    }
}
