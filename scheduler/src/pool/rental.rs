//! One rented node: its stage, its bill, and what it and its manager tell each other.

use std::time::Duration;

use serde::{Deserialize, Serialize};
use troc_model::NodeId;

use super::Settings;

/// How far a rental is, the least first.
#[derive(
    Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize, schemars::JsonSchema,
)]
#[serde(rename_all = "lowercase")]
pub enum Stage {
    /// It is being written to the journal. The provider knows nothing of it yet.
    Planned,
    /// It has been requested, and has not joined.
    Starting,
    /// It takes tasks.
    Ready,
    /// It finishes its tasks, and takes no more.
    Draining,
    /// It is kept until the provider no longer lists it.
    Stopping,
}

/// What a rented node says of itself, every few seconds.
#[derive(Clone, Copy, Debug, Default, Serialize, Deserialize)]
pub struct Report {
    /// Its slots in use.
    pub running: u32,
    /// How long it has had no task.
    pub idle_for: Duration,
    /// It drains of its own accord, and for good.
    pub is_retiring: bool,
    /// It takes no tasks, and holds no task or result.
    pub is_drained: bool,
}

/// The answer to a [`Report`].
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub enum Orders {
    /// It is still rented.
    Stay {
        /// Whether it is to take no more tasks.
        drain: bool,
        /// It leaves if it gets no answer for so long.
        orphan_after: Duration,
        /// It leaves after so long unless it hears otherwise, as the budget may cover no more.
        leave_in: Option<Duration>,
    },
    /// It is not.
    Leave,
}

/// A node that may exist.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Rental {
    /// How far it is.
    pub stage: Stage,
    /// When it was requested, and its first billing period began.
    pub requested: Duration,
    /// Known once it has joined.
    pub node: Option<NodeId>,
    pub(super) price: f64,
    pub(super) billing: Duration,
    /// The billing periods that are set aside for it in the budget.
    pub(super) funded: u64,
    /// When it last showed that it exists, if it ever has.
    pub(super) seen: Option<Duration>,
    /// When its rent ended.
    pub(super) ended: Option<Duration>,
    /// Its last.
    #[serde(skip)]
    pub report: Report,
    #[serde(skip)]
    pub(super) watch: Watch,
}

/// What is found out anew after a restart.
#[derive(Clone, Debug, Default)]
pub(super) struct Watch {
    pub(super) heard: Duration,
    pub(super) is_unfunded: bool,
    /// The provider is being asked to start or stop it.
    pub(super) is_called: bool,
    /// The list that is being made began after the last such call.
    pub(super) is_listable: bool,
    /// The last list lacked it, and it has not been heard since.
    pub(super) is_unlisted: bool,
    /// Its start failed, so it is stopped only once a list has said whether it must be paid for.
    pub(super) is_in_doubt: bool,
    /// When the provider was last asked to stop it.
    pub(super) stopped: Option<Duration>,
}

impl Rental {
    pub(super) fn new(now: Duration, stage: Stage, settings: &Settings) -> Self {
        let (price, billing, (report, watch)) = (settings.price, settings.billing.0, Default::default());
        Self {
            stage,
            requested: now,
            node: None,
            price,
            billing,
            funded: 1,
            seen: None,
            ended: None,
            report,
            watch,
        }
    }

    /// After a restart. A node that was on disk may have been requested.
    pub(super) fn resume(&mut self, now: Duration) {
        self.stage = self.stage.max(Stage::Starting);
        (self.report, self.watch) = (Report::default(), Watch { heard: now, ..Watch::default() });
    }

    /// Says whether the provider had denied that it exists.
    pub(super) fn hear(&mut self, now: Duration, node: NodeId, report: Report) -> bool {
        self.stage = self.stage.max(if report.is_retiring { Stage::Draining } else { Stage::Ready });
        if self.stage == Stage::Draining && report.is_drained {
            self.stage = Stage::Stopping;
        }
        (self.node, self.report, self.seen, self.watch.heard) = (Some(node), report, Some(now), now);
        std::mem::take(&mut self.watch.is_unlisted)
    }

    /// The billing periods that have begun before a time. The end of one is not yet the next.
    pub(super) fn periods(&self, time: Duration) -> u64 {
        (time.saturating_sub(self.requested).as_nanos().div_ceil(self.billing.as_nanos()) as u64).max(1)
    }

    pub(super) fn end_of(&self, periods: u64) -> Duration {
        self.requested + Duration::from_nanos_u128(self.billing.as_nanos() * u128::from(periods))
    }

    /// What is left of its billing period at a time.
    pub(super) fn paid_ahead(&self, time: Duration) -> Duration {
        self.end_of(self.periods(time)).saturating_sub(time)
    }

    /// Its rent so far.
    pub fn cost(&self, now: Duration) -> f64 {
        self.price * self.periods(self.ended.unwrap_or(now)) as f64
    }
}
