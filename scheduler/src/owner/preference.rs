//! Which nodes a job would rather have: the best for long tasks, and only enough for a deadline.

use std::collections::BTreeSet;
use std::time::Duration;

use troc_model::{NodeId, TaskNumber};

use super::Owner;
use super::backlog::Backlog;
use super::roster::Link;
use crate::context::Context;
use crate::indices::ASSUMED_TIME;
use crate::internal::{Decision, TICK};

/// For a task of this length, the choice of a node is worth a moment.
const LONG_TASK: Duration = Duration::from_secs(60);
/// How long waiting tasks are kept for a better node that does not take them.
const PATIENCE: Duration = Duration::from_secs(3);
/// Indices are not exact enough to tell closer nodes apart.
const MARGIN: f64 = 1.03;
/// The share of the time left that a plan may use.
const PLANNED_SHARE: f64 = 0.8;

impl Backlog {
    /// As measured, or else as its user has hinted.
    pub(super) fn task_time(&self) -> Option<Duration> {
        self.times.mean().or(self.request.time).or(self.request.checkpoints.then_some(ASSUMED_TIME))
    }

    pub(super) fn is_choosy(&self) -> bool {
        self.deadline.is_some() || self.has_soft_rules || self.task_time() >= Some(LONG_TASK)
    }

    /// Of the long tasks that were interrupted, the one that a slot does most for: one that no quiet node
    /// may bring back, and then the one with the most left to do. Any other task stays as it was chosen.
    pub(super) fn most_urgent(&self, chosen: TaskNumber) -> TaskNumber {
        if self.histories.get(&chosen).is_none_or(|history| history.interrupted.is_none())
            || !self.is_choosy()
        {
            return chosen;
        }
        let waiting = self.histories.iter().filter(|(task, _)| self.pending.contains(**task));
        let ranked = waiting.filter_map(|(&task, history)| {
            history.interrupted.map(|(may_return, since)| (may_return, self.saved_work(task), since, task))
        });
        ranked.min().map_or(chosen, |(.., task)| task)
    }

    fn worth_of(&self, link: &Link, cx: &Context) -> f64 {
        link.indices.worth(self.task_time().unwrap_or_default(), &cx.settings)
    }
}

impl Owner {
    /// Whether a job keeps its waiting tasks from a node, as better ones have room for them all.
    pub(super) fn defers(&self, backlog: &Backlog, link: &Link, cx: &Context) -> bool {
        let (waiting, since) =
            (backlog.pending.len(), backlog.stirred.max(backlog.waiting_since.unwrap_or_default()));
        if waiting > self.roster.slots
            || !backlog.is_choosy()
            || cx.now > since + PATIENCE
            || backlog.pending.has_work_for(link.peer.node)
        {
            return false;
        }
        let mut assessments = backlog.opinions.values().filter_map(|opinion| opinion.assessment.as_ref());
        let is_forwarded = assessments.any(|assessment| assessment.decision == Decision::Forward);
        let rank = |link: &Link, margin: f64| {
            let is_sought =
                is_forwarded && link.assessment(backlog).is_some_and(|found| found.meets_heaviest);
            (is_sought, backlog.worth_of(link, cx) * margin)
        };
        let (own, needs) = (rank(link, MARGIN), backlog.needs());
        let room = |other: &Link| {
            let hoped = other.want.filter(|_| other.asked.is_some_and(|asked| cx.now < asked + TICK));
            let slots = hoped.map_or(other.grant.slots, |want| want.slots).saturating_sub(other.load.cpus);
            let is_better = slots >= needs.cpus
                && (other.load + needs).fits(other.capacity)
                && rank(other, 1.0) > own
                && self.may_give(backlog, other, cx)
                && !backlog.pauses.contains_key(&other.peer.node);
            if is_better { u64::from(slots / needs.cpus) } else { 0 }
        };
        self.roster.links.values().map(room).sum::<u64>() >= waiting.max(1)
    }

    /// A node's worth to a job, against that of the average node.
    pub(super) fn relative_worth(&self, backlog: &Backlog, link: &Link, cx: &Context) -> f64 {
        let average = self.roster.average.worth(backlog.task_time().unwrap_or_default(), &cx.settings);
        (backlog.worth_of(link, cx) / average).clamp(0.25, 4.0)
    }

    /// Chooses anew the nodes of each job that has a deadline.
    pub(super) fn recruit(&mut self, cx: &Context) {
        self.roster.recount();
        let due =
            self.turns.iter().map(|turn| &self.jobs[&turn.job]).filter(|backlog| backlog.deadline.is_some());
        for (job, recruits) in due.map(|backlog| (backlog.id, self.recruits(backlog, cx))).collect::<Vec<_>>()
        {
            self.jobs.entry(job).and_modify(|backlog| backlog.recruits = recruits);
        }
    }

    /// The best nodes that can end the job in time. There are none if it needs all that it can get.
    fn recruits(&self, backlog: &Backlog, cx: &Context) -> Option<BTreeSet<NodeId>> {
        let left = backlog.deadline?.checked_sub(cx.now)?.mul_f64(PLANNED_SHARE);
        if backlog.quorum() > 1 || !backlog.particular.is_empty() || !backlog.has_waiting() {
            return None;
        }
        // Until a task has ended, the longest run is taken to be half done.
        let longest = || backlog.runs.values().map(|run| run.progress(cx.now)).max().unwrap_or_default();
        let time =
            backlog.times.mean().or(backlog.request.time).unwrap_or_else(|| longest().saturating_mul(2));
        let time = time.max(Duration::from_millis(1));
        let is_able = |link: &&Link| {
            link.unfitness(backlog, cx).or_else(|| link.reluctance(backlog)).is_none()
                && !backlog.pauses.contains_key(&link.peer.node)
        };
        let able = self.roster.links.values().filter(is_able);
        let mut able: Vec<(f64, &Link)> = able.map(|link| (backlog.worth_of(link, cx), link)).collect();
        able.sort_by(|(one, _), (other, _)| other.total_cmp(one));
        let best = able.first()?.1.indices.performance();
        let (mut recruits, mut tasks) = (BTreeSet::new(), (backlog.pending.len() + backlog.active) as f64);
        for (_, link) in able {
            let rounds = (left.div_duration_f64(time) * (link.indices.performance() / best).min(1.0)).floor();
            tasks -= rounds * f64::from(link.places_for(backlog));
            recruits.insert(link.peer.node);
            if tasks <= 0.0 {
                return Some(recruits);
            }
        }
        None
    }
}

impl Link {
    /// How many of a job's tasks it can be counted on to run at once.
    fn places_for(&self, backlog: &Backlog) -> u32 {
        let cpus = backlog.needs().cpus;
        let is_withholding =
            self.asked.is_none() && self.want.is_some_and(|want| want.slots > self.allowance());
        let slots = if is_withholding { self.allowance() } else { self.capacity.cpus };
        let of_other_jobs = self.load.cpus.saturating_sub(self.runs_of(backlog.id) * cpus);
        (slots.saturating_sub(of_other_jobs) / cpus).max(self.runs_of(backlog.id).min(slots / cpus))
    }
}
