//! The part of a `[pools.NAME]` table that does not depend on the provider.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use troc_model::MAX_SLOTS;
use troc_model::units::Span;

use super::Release;

pub(super) const MAX_NODES: u32 = 1000;

/// When a pool rents and releases, and what that costs.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
#[serde(default)]
#[non_exhaustive]
pub struct Settings {
    /// How many nodes the pool keeps even with no tasks.
    pub min: u32,
    /// The most nodes that the pool has at once, in any stage.
    pub max: u32,
    /// How many slots each node has.
    pub slots: u32,
    /// The price of one node for one billing period.
    pub price: f64,
    /// Rent is paid in whole periods of this length, from the request.
    pub billing: Span,
    /// The most that the pool ever spends, or 0 for no limit.
    pub budget: f64,
    /// How long a node usually takes to join.
    pub startup: Span,
    /// The time between rounds.
    pub interval: Span,
    /// The mean delay above which the pool rents a node.
    pub rent_above: Span,
    /// The mean delay below which the pool releases a node.
    pub release_below: Span,
    /// Which node is released first.
    pub release: Release,
    /// How long a call of the provider may take.
    pub timeout: Span,
    /// How long a node may take to join, not counting its time in the provider's queue.
    pub join_timeout: Span,
    /// How long a node and its manager may be out of touch before each gives the other up.
    pub orphan_after: Span,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            min: 0,
            max: 0,
            slots: 1,
            price: 0.0,
            billing: Span::secs(3600),
            budget: 0.0,
            startup: Span::secs(60),
            interval: Span::secs(30),
            rent_above: Span::secs(30),
            release_below: Span::secs(5),
            release: Release::Balanced,
            timeout: Span::secs(120),
            join_timeout: Span::secs(3600),
            orphan_after: Span::secs(600),
        }
    }
}

impl Settings {
    /// Finds a setting that cannot work, and gives its key with the reason.
    pub fn check(&self) -> Result<(), (&'static str, String)> {
        let is_amount = |amount: f64| (0.0..=1e12).contains(&amount);
        let too_short = "it must be at least 1s";
        let faults = [
            ("max", self.max > MAX_NODES, format!("it may be at most {MAX_NODES}")),
            ("min", self.min > self.max, format!("it is above max, which is {}", self.max)),
            ("slots", !(1..=MAX_SLOTS).contains(&self.slots), format!("it must be from 1 to {MAX_SLOTS}")),
            ("price", !is_amount(self.price), "it must be a number from 0 to 10^12".into()),
            ("budget", !is_amount(self.budget), "it must be a number from 0 to 10^12".into()),
            ("budget", self.budget > 0.0 && self.price == 0.0, "it limits nothing without a price".into()),
            ("billing", self.billing < Span::secs(1), too_short.into()),
            ("interval", self.interval < Span::secs(1), too_short.into()),
            ("timeout", self.timeout < Span::secs(1), too_short.into()),
            (
                "release_below",
                self.release_below.0.is_zero() || self.release_below > self.rent_above,
                format!("it must be above 0s, and at most rent_above, which is {}", self.rent_above),
            ),
            (
                "join_timeout",
                self.join_timeout <= self.startup,
                format!("it must be above startup, which is {}", self.startup),
            ),
            ("orphan_after", self.orphan_after < Span::secs(5), "it must be at least 5s".into()),
        ];
        match faults.into_iter().find(|(_, is_wrong, _)| *is_wrong) {
            Some((key, _, reason)) => Err((key, reason)),
            None => Ok(()),
        }
    }

    pub(super) fn has_budget(&self) -> bool {
        self.budget > 0.0
    }

    /// The time that is allowed for a node to hear of its release, and for the provider to stop it.
    pub(super) fn time_to_stop(&self) -> Duration {
        (self.interval.0 / 2).clamp(Duration::from_secs(3), Duration::from_secs(30))
    }
}
