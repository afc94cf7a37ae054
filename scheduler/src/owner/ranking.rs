//! The order in which an owner gives out slots: first between users, then between a user's jobs, and then between a
//! job's backlogs.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};

use troc_model::JobId;
use troc_model::internal::Instant;

use super::backlog::Backlog;
use super::job::OwnedJob;

use crate::fair_share::UserRank;
use crate::internal::{BacklogId, Settings};

/// The rank of a job among the jobs of its user. The job with the lowest rank gets that user's next slot. The fields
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
    /// The ranks of the jobs that could use a slot.
    by_user: BTreeMap<String, BTreeSet<JobRank>>,
    by_job: BTreeMap<JobId, RankedJob>,
    backlog_count: usize,
}

impl Ranking {
    pub(super) fn is_empty(&self) -> bool {
        self.by_job.is_empty()
    }

    pub(super) fn job_count(&self) -> usize {
        self.by_job.len()
    }

    pub(super) fn job_count_of(&self, user: &str) -> usize {
        self.by_user.get(user).map_or(0, BTreeSet::len)
    }

    pub(super) fn backlog_count(&self) -> usize {
        self.backlog_count
    }

    pub(super) fn user_count(&self) -> usize {
        self.by_user.len()
    }

    /// The users whose jobs could use a slot.
    pub(super) fn users(&self) -> impl Iterator<Item = &str> {
        self.by_user.keys().map(String::as_str)
    }

    pub(super) fn first_job_of(&self, user: &str) -> Option<JobRank> {
        self.by_user.get(user)?.first().copied()
    }

    /// A user's backlogs that could use a slot, in their order.
    pub(super) fn of_user(&self, user: &str) -> impl Iterator<Item = BacklogRank> + use<'_> {
        self.by_user
            .get(user)
            .into_iter()
            .flatten()
            .flat_map(|rank| &self.by_job[&rank.job].backlogs)
            .copied()
    }

    /// The backlogs that could use a slot, in no particular order.
    pub(super) fn iter(&self) -> impl Iterator<Item = BacklogRank> {
        self.by_job.values().flat_map(|ranked| &ranked.backlogs).copied()
    }

    /// The backlogs that could use a slot. The first gets the next one.
    pub(super) fn in_order<'a>(
        &'a self,
        load_of: &dyn Fn(&str) -> f64,
        settings: &Settings,
    ) -> impl Iterator<Item = BacklogRank> + use<'a> {
        let firsts = self.by_user.values().filter_map(BTreeSet::first);
        let highest_priority = firsts.map(|first| first.priority.0).max().unwrap_or_default();
        let priority_factor = settings.priority_factor();
        let mut queues =
            Vec::from_iter(self.by_user.iter().map(|(user, jobs)| (load_of(user), jobs.iter().peekable())));
        let next_job = move || {
            let heads = queues.iter_mut().enumerate().filter_map(|(index, (load, jobs))| {
                let job = **jobs.peek()?;
                let user = UserRank::new(*load, job.priority.0, highest_priority, priority_factor);
                Some((job.wants_only_second_runs, user, job, index))
            });
            let (.., index) = heads.reduce(|best, other| if other < best { other } else { best })?;
            queues[index].1.next()
        };
        std::iter::from_fn(next_job).flat_map(|rank| &self.by_job[&rank.job].backlogs).copied()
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
        if !self.by_user.contains_key(job.user()) {
            self.by_user.insert(job.user().into(), BTreeSet::new());
        }
        let Some(order) = self.by_user.get_mut(job.user()) else { return };
        if let Some(rank) = ranked.rank {
            order.remove(&rank);
        }
        let Some(first) = ranked.backlogs.first() else {
            if order.is_empty() {
                self.by_user.remove(job.user());
            }
            self.by_job.remove(&job.id());
            return;
        };
        order.insert(*ranked.rank.insert(JobRank {
            wants_only_second_runs: first.wants_only_second_runs,
            priority: Reverse(job.controls().priority),
            slots_in_use: job.tally().slots,
            runs_changed_at: job.runs_changed_at(),
            sequence: job.sequence(),
            job: job.id(),
        }));
    }
}
