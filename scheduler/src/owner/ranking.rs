//! The order in which an owner's jobs, and the backlogs of each, get slots.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use troc_model::JobId;
use troc_model::internal::Instant;

use super::backlog::Backlog;
use super::job::OwnedJob;
use crate::internal::BacklogId;

/// The rank of a job that could use a slot. The job with the lowest rank gets the next one: the fields
/// are compared in their order, so jobs of one priority get equal shares, and take turns beyond that.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct JobRank {
    /// Second runs get only the slots that no waiting task takes.
    wants_only_second_runs: bool,
    pub(super) priority: Reverse<i32>,
    slots_in_use: u64,
    runs_changed_at: Instant,
    sequence: u64,
    pub(super) job: JobId,
}

/// The rank of a backlog among those of its job.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct BacklogRank {
    pub(super) wants_only_second_runs: bool,
    depth: Reverse<usize>,
    sequence: u64,
    pub(super) backlog: BacklogId,
}

impl BacklogRank {
    /// A backlog has a rank only while it could use a slot.
    pub(super) fn of(backlog: &Backlog) -> Option<Self> {
        backlog.tasks().could_use_slot().then(|| Self {
            wants_only_second_runs: !backlog.tasks().has_waiting(),
            depth: Reverse(backlog.terms().depth),
            sequence: backlog.terms().sequence,
            backlog: backlog.id(),
        })
    }
}

#[derive(Default)]
struct RankedJob {
    rank: Option<JobRank>,
    backlogs: BTreeSet<BacklogRank>,
}

#[derive(Default)]
pub(super) struct Ranking {
    order: BTreeSet<JobRank>,
    by_job: BTreeMap<JobId, RankedJob>,
    backlog_count: usize,
}

impl Ranking {
    pub(super) fn is_empty(&self) -> bool {
        self.order.is_empty()
    }

    pub(super) fn job_count(&self) -> usize {
        self.order.len()
    }

    pub(super) fn backlog_count(&self) -> usize {
        self.backlog_count
    }

    pub(super) fn first_job(&self) -> Option<JobRank> {
        self.order.first().copied()
    }

    /// The backlogs that could use a slot. The first gets the next one.
    pub(super) fn iter(&self) -> impl Iterator<Item = BacklogRank> {
        self.order.iter().flat_map(|rank| &self.by_job[&rank.job].backlogs).copied()
    }

    /// The slots by which a job is ranked, if it is.
    pub(super) fn slots_of(&self, job: JobId) -> Option<u64> {
        Some(self.by_job.get(&job)?.rank?.slots_in_use)
    }

    pub(super) fn contains(&self, job: JobId, rank: BacklogRank) -> bool {
        self.by_job.get(&job).is_some_and(|ranked| ranked.backlogs.contains(&rank))
    }

    /// Ranks a job anew, one of whose backlogs has had the rank `before` and now has the rank `after`.
    pub(super) fn update(&mut self, job: &OwnedJob, before: Option<BacklogRank>, after: Option<BacklogRank>) {
        let ranked = self.by_job.entry(job.id()).or_default();
        if before != after {
            self.backlog_count -= usize::from(before.is_some_and(|rank| ranked.backlogs.remove(&rank)));
            self.backlog_count += usize::from(after.is_some_and(|rank| ranked.backlogs.insert(rank)));
        }
        if let Some(rank) = ranked.rank {
            self.order.remove(&rank);
        }
        let Some(first) = ranked.backlogs.first() else {
            self.by_job.remove(&job.id());
            return;
        };
        self.order.insert(*ranked.rank.insert(JobRank {
            wants_only_second_runs: first.wants_only_second_runs,
            priority: Reverse(job.controls().priority),
            slots_in_use: job.tally().slots,
            runs_changed_at: job.runs_changed_at(),
            sequence: job.sequence(),
            job: job.id(),
        }));
    }
}
