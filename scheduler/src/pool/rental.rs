//! One rented node: its stage, its bill, and what it and its manager tell each other.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use troc_model::NodeId;

use super::queue::Queue;
use super::{Date, Settings};

/// How far a rental is. The stages are ordered from the first to the last.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// The node is being written to the journal. The provider knows nothing of it yet.
    Planned,
    /// The node has been requested, and has not joined.
    Starting,
    /// The node takes tasks.
    Ready,
    /// The node finishes its tasks, and takes no more.
    Draining,
    /// The node is being stopped, and is kept in the book until the provider no longer lists it.
    Stopping,
}

/// What a rented node says of itself, every few seconds.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// How many of the node's slots are in use.
    pub running: u32,
    /// How long the node has had no task.
    pub idle_for: Duration,
    /// Whether the node drains of its own accord, and for good.
    pub is_retiring: bool,
    /// Whether the node takes no tasks, and holds no task or result.
    pub is_drained: bool,
}

/// The answer to a [`Report`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Orders {
    /// The node is still rented.
    Stay {
        /// Whether the node is to take no more tasks.
        drain: bool,
        /// The node leaves if it gets no answer for this long.
        orphan_after: Duration,
        /// The node leaves after this time unless it hears otherwise, as the budget may cover no more.
        leave_in: Option<Duration>,
    },
    /// The node is no longer rented.
    Leave,
}

/// A rented node that may exist. It is stored as JSON, so the names of its fields never change.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rental {
    /// How far the rental is.
    pub stage: Stage,
    /// When the node was requested and its first billing period began, as the time since the Unix epoch.
    pub requested: Date,
    /// The node's id, which is known once the node has joined.
    pub node: Option<NodeId>,
    /// The price of one billing period, as it was set when the node was requested.
    pub(super) price: f64,
    /// The length of one billing period, as it was set when the node was requested.
    pub(super) billing: Duration,
    /// How many billing periods are set aside for the node in the budget.
    pub(super) funded: u64,
    /// When the node last showed that it exists, if it ever has.
    pub(super) seen: Option<Date>,
    /// When the node's rent ended, if it has.
    pub(super) ended: Option<Date>,
    /// The node's time in the provider's queue, if a list has shown it there.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub(super) queue: Option<Queue>,
    /// The node's last report.
    #[serde(skip)]
    pub report: Report,
    #[serde(skip)]
    pub(super) tracking: Tracking,
}

/// What a pool tracks of a rented node only in memory, and finds out anew after a restart.
#[derive(Clone, Debug, Default)]
pub(super) struct Tracking {
    /// When the node last reported.
    pub(super) heard_at: Date,
    /// Whether the budget does not cover the node's next billing period.
    pub(super) is_unfunded: bool,
    /// Whether the provider is being asked to start or stop the node.
    pub(super) is_call_under_way: bool,
    /// Whether the provider's latest list began after the last call to start or stop the node had ended.
    pub(super) is_covered_by_list: bool,
    /// Whether the last list lacked the node, which has not reported since.
    pub(super) is_missing_from_list: bool,
    /// Whether the node's start has failed. Such a node is stopped only once a list has shown whether it
    /// must be paid for.
    pub(super) is_start_in_doubt: bool,
    /// When the provider was last asked to stop the node.
    pub(super) stop_called_at: Option<Date>,
}

impl Tracking {
    /// Notes a call to start or stop the node, whose effect a list that has already begun may not show.
    pub(super) fn begin_call(&mut self) {
        self.is_call_under_way = true;
        self.is_covered_by_list = false;
    }
}

impl Rental {
    pub(super) fn new(now: Date, stage: Stage, settings: &Settings) -> Self {
        Self {
            stage,
            requested: now,
            node: None,
            price: settings.price,
            billing: settings.billing.0,
            funded: 1,
            seen: None,
            ended: None,
            queue: None,
            report: Report::default(),
            tracking: Tracking::default(),
        }
    }

    /// Takes up the rental after a restart. A node that was only planned may have been requested since.
    pub(super) fn resume(&mut self, now: Date) {
        self.stage = self.stage.max(Stage::Starting);
        self.report = Report::default();
        self.tracking = Tracking { heard_at: now, ..Tracking::default() };
    }

    pub(super) fn on_report(&mut self, now: Date, node: NodeId, report: Report) {
        self.stage = self.stage.max(if report.is_retiring { Stage::Draining } else { Stage::Ready });
        if self.stage == Stage::Draining && report.is_drained {
            self.stage = Stage::Stopping;
        }
        self.node = Some(node);
        self.report = report;
        self.seen = Some(now);
        self.tracking.heard_at = now;
        self.tracking.is_missing_from_list = false;
    }

    /// Whether the node takes tasks, or is on its way to taking them.
    pub(super) fn is_serving(&self) -> bool {
        self.stage <= Stage::Ready
    }

    /// How many billing periods have begun before a date. The end of one period is not yet the next.
    pub(super) fn periods_begun(&self, date: Date) -> u64 {
        (date.saturating_sub(self.requested).as_nanos().div_ceil(self.billing.as_nanos()) as u64).max(1)
    }

    /// When a billing period ends. The first is period 1.
    pub(super) fn end_of_period(&self, period: u64) -> Date {
        self.requested + Duration::from_nanos_u128(self.billing.as_nanos() * u128::from(period))
    }

    /// What is left of the billing period that is running at a date.
    pub(super) fn paid_time_left(&self, date: Date) -> Duration {
        self.end_of_period(self.periods_begun(date)).saturating_sub(date)
    }

    /// The node's rent so far. `now` is the time since the Unix epoch.
    pub fn cost(&self, now: Date) -> f64 {
        self.price * self.periods_begun(self.ended.unwrap_or(now)) as f64
    }
}
