//! The order in which an owner's jobs get slots.

use std::cmp::Reverse;

use troc_model::JobId;
use troc_model::internal::Instant;

use super::backlog::Backlog;

/// The rank of a job that could use a slot. The job with the lowest rank gets the next one: the fields
/// are compared in their order, so jobs of one priority get equal shares, and take turns beyond that.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct JobRank {
    /// Second runs get only the slots that no waiting task takes.
    pub(super) wants_only_second_runs: bool,
    pub(super) priority: Reverse<i32>,
    slots_in_use: u64,
    runs_changed_at: Instant,
    sequence: u64,
    pub(super) job: JobId,
}

impl JobRank {
    pub(super) fn of(backlog: &Backlog) -> Self {
        Self {
            wants_only_second_runs: !backlog.tasks().has_waiting(),
            priority: Reverse(backlog.spec().priority),
            slots_in_use: backlog.runs().active() * u64::from(backlog.needs().cpus),
            runs_changed_at: backlog.runs_changed_at(),
            sequence: backlog.job().sequence,
            job: backlog.id(),
        }
    }
}
