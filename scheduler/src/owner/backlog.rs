//! The tasks of one job that have no result yet, and whether each runs again after a mishap.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use troc_model::{Content, Job, NodeId, Outcome, RangeSet, Report, TaskNumber};

use crate::RunId;

/// A task that was lost so often is taken for the cause.
const MAX_LOSSES: u32 = 10;
/// Past this, nodes that have failed the job get no new task of it until others have caught up.
const MAX_BOUNCED: usize = 256;
const LONGEST_PAUSE: Duration = Duration::from_secs(64);

/// What happened to a task before. Most tasks never get one.
#[derive(Default)]
struct History {
    runs: u32,
    failures: u32,
    losses: u32,
    unable: BTreeSet<NodeId>,
}

/// A node that could not stage or launch a task of the job.
struct Pause {
    length: Duration,
    until: Duration,
}

/// A run that is at a supplier, or whose result is being stored.
pub(super) struct Run {
    pub(super) supplier: NodeId,
    pub(super) storing: bool,
}

pub(super) struct Backlog {
    pub(super) job: Arc<Job>,
    /// Its place among the jobs, by age.
    pub(super) order: u64,
    /// Whether a survey has ended since it was opened. Until then there may be more nodes to try.
    pub(super) surveyed: bool,
    pub(super) runs: BTreeMap<RunId, Run>,
    waiting: RangeSet,
    /// Tasks that wait for another node than those that were unable, with the last such report.
    bounced: BTreeMap<TaskNumber, (NodeId, Report)>,
    histories: BTreeMap<TaskNumber, History>,
    pauses: BTreeMap<NodeId, Pause>,
}

impl Backlog {
    pub(super) fn new(job: Arc<Job>, order: u64) -> Self {
        Self {
            job,
            order,
            surveyed: false,
            runs: BTreeMap::new(),
            waiting: RangeSet::default(),
            bounced: BTreeMap::new(),
            histories: BTreeMap::new(),
            pauses: BTreeMap::new(),
        }
    }

    pub(super) fn add(&mut self, tasks: &RangeSet) {
        tasks.ranges().for_each(|range| self.waiting.insert_range(range));
    }

    pub(super) fn has_waiting(&self) -> bool {
        !self.waiting.is_empty() || !self.bounced.is_empty()
    }

    /// Which of a task's runs the current one is.
    pub(super) fn attempt(&self, task: TaskNumber) -> u32 {
        self.histories.get(&task).map_or(0, |history| history.runs) + 1
    }

    /// Whether a node gets tasks that have not bounced. One that has failed the job gets a pause,
    /// unless all have: then the fault may lie with some tasks, and the others must get their turn.
    pub(super) fn trusts(&self, now: Duration, node: NodeId, mut all: impl Iterator<Item = NodeId>) -> bool {
        self.pauses.get(&node).is_none_or(|pause| {
            self.bounced.len() < MAX_BOUNCED
                && (now >= pause.until || all.all(|other| self.pauses.contains_key(&other)))
        })
    }

    /// The tasks that a node could take, the first first.
    pub(super) fn offer(&self, node: NodeId, trusted: bool) -> impl Iterator<Item = TaskNumber> + '_ {
        let bounced = self.bounced.keys().copied().filter(move |&task| !self.was_unable(node, task));
        bounced.chain(trusted.then(|| self.waiting.ranges().flatten()).into_iter().flatten())
    }

    fn was_unable(&self, node: NodeId, task: TaskNumber) -> bool {
        self.histories.get(&task).is_some_and(|history| history.unable.contains(&node))
    }

    pub(super) fn take(&mut self, task: TaskNumber) {
        if self.bounced.remove(&task).is_none() {
            self.waiting.remove(task);
        }
    }

    /// A task never started, or its supplier left in good order.
    pub(super) fn put_back(&mut self, task: TaskNumber) {
        self.waiting.insert(task);
    }

    /// A run was lost. It gives the task's result if that has happened too often.
    pub(super) fn on_lost(&mut self, task: TaskNumber, reason: &str) -> Option<Report> {
        let history = self.histories.entry(task).or_default();
        history.losses += 1;
        if history.losses >= MAX_LOSSES {
            let reason = format!("it was lost {MAX_LOSSES} times; the last time, {reason}");
            return Some(Report::bare(Outcome::Failed(reason)));
        }
        history.runs += 1;
        self.waiting.insert(task);
        None
    }

    /// A run has ended. It gives the report back if that is the task's result. `all` are the nodes
    /// that may run the job.
    pub(super) fn on_report(
        &mut self,
        now: Duration,
        node: NodeId,
        task: TaskNumber,
        mut report: Report,
        mut all: impl Iterator<Item = NodeId>,
    ) -> Option<Report> {
        if !report.outcome.blames_node() {
            self.pauses.remove(&node);
            let failures = self.histories.get(&task).map_or(0, |history| history.failures);
            if report.outcome.is_success() || failures >= self.job.plan().spec().retries {
                return Some(report);
            }
            let history = self.histories.entry(task).or_default();
            history.failures += 1;
            history.runs += 1;
            self.waiting.insert(task);
            return None;
        }
        let length = self.pauses.get(&node).map_or(Duration::from_secs(1), |pause| pause.length * 2);
        self.pauses.insert(node, Pause { length: length.min(LONGEST_PAUSE / 2), until: now + length });
        let history = self.histories.entry(task).or_default();
        history.unable.insert(node);
        if self.surveyed && all.all(|other| history.unable.contains(&other)) {
            return Some(report);
        }
        history.runs += 1;
        // The supplier is about to drop the blobs.
        report.outputs = None;
        for log in [&mut report.stdout, &mut report.stderr].into_iter().filter(|log| log.blob().is_some()) {
            *log = Content::default();
        }
        self.bounced.insert(task, (node, report));
        None
    }

    /// Takes out the tasks that every one of these nodes was unable to run, with their last reports.
    pub(super) fn take_hopeless(
        &mut self,
        all: impl Iterator<Item = NodeId> + Clone,
    ) -> Vec<(TaskNumber, NodeId, Report)> {
        let is_hopeless = |&task: &TaskNumber| all.clone().all(|node| self.was_unable(node, task));
        let tasks: Vec<_> =
            self.bounced.keys().copied().filter(|task| self.surveyed && is_hopeless(task)).collect();
        let take = |task| {
            self.histories.entry(task).and_modify(|history| history.runs -= 1);
            self.bounced.remove(&task).map(|(node, report)| (task, node, report))
        };
        tasks.into_iter().filter_map(take).collect()
    }

    /// A task's result is on disk.
    pub(super) fn on_stored(&mut self, task: TaskNumber) {
        self.histories.remove(&task);
    }
}
