//! Finding out, with few launches, that no node can launch a job's command, as when it is mistyped.
//!
//! Once a node has launched one task of a job, a task fails to launch only after every node has tried it.
//! Until then the job is on *trial*: each node tries two tasks, and a few *samples* from all over the job are
//! tried. If all of that fails, the other tasks fail too.

use std::collections::BTreeMap;
use std::time::Duration;

use troc_model::internal::{Instant, Outcome, Report};
use troc_model::{NodeId, RangeSet, TaskNumber, Text};

const SAMPLES: u64 = 8;
/// One failure may be the task's own, so each node tries this many tasks.
const TASKS_PER_NODE: u32 = 2;
/// With fewer equal failures than this, nothing is concluded about the tasks that were not launched.
const EQUAL_FAILURES_NEEDED: u32 = 4;
/// How long a trial waits for a busy or unknown node, after the last node that has had its first try.
const PATIENCE: Duration = Duration::from_secs(5);
/// New nodes that keep coming extend a trial to no more than this.
const LONGEST_TRIAL: Duration = Duration::from_secs(15);

#[derive(Clone, Copy, Default, PartialEq)]
pub(crate) enum TrialState {
    #[default]
    Open,
    /// A task has been launched, or the tasks have different programs.
    Passed,
    Failed,
}

/// The failures so far, which are all of one program.
struct Failures {
    program: Text,
    first_at: Instant,
    last_new_node_at: Instant,
    count_by_node: BTreeMap<NodeId, u32>,
    /// One failure that stands for all, with its node.
    example: (NodeId, Outcome),
    /// How many failures had the example's outcome.
    equal_count: u32,
}

#[derive(Default)]
pub(crate) struct LaunchTrial {
    state: TrialState,
    samples: Vec<TaskNumber>,
    /// A user who retries a job wants each task launched, whatever became of the others.
    is_retry: bool,
    /// Whether the owner has the job's program, if that is known.
    is_program_here: Option<bool>,
    failures: Option<Box<Failures>>,
}

impl LaunchTrial {
    pub(crate) fn state(&self) -> TrialState {
        self.state
    }

    /// Begins the trial afresh for these tasks, unless it has been passed.
    pub(crate) fn begin(&mut self, tasks: &RangeSet, is_retry: bool, is_program_here: Option<bool>) {
        if self.state != TrialState::Passed {
            *self = Self { samples: evenly_spaced(tasks), is_retry, is_program_here, ..Self::default() };
        }
    }

    pub(crate) fn pass(&mut self) {
        *self = Self { state: TrialState::Passed, ..Self::default() };
    }

    pub(crate) fn fail(&mut self) {
        self.state = TrialState::Failed;
    }

    /// Notes that a node could not launch a task that has this program.
    pub(crate) fn on_failure(&mut self, node: NodeId, program: Text, outcome: &Outcome, now: Instant) {
        if self.state == TrialState::Passed {
            return;
        }
        let failures = self.failures.get_or_insert_with(|| {
            Box::new(Failures {
                program: program.clone(),
                first_at: now,
                last_new_node_at: now,
                count_by_node: BTreeMap::new(),
                example: (node, outcome.clone()),
                equal_count: 0,
            })
        });
        if failures.program != program {
            return self.pass();
        }
        let count = failures.count_by_node.entry(node).or_default();
        *count += 1;
        if *count == 1 {
            failures.last_new_node_at = now;
        }
        if failures.example.1 == *outcome {
            failures.equal_count += 1;
        } else if failures.equal_count < EQUAL_FAILURES_NEEDED {
            // The example may have come from one odd node.
            failures.example = (node, outcome.clone());
            failures.equal_count = 1;
        }
    }

    pub(crate) fn has_failures(&self) -> bool {
        self.failures.is_some()
    }

    fn failures_at(&self, node: NodeId) -> u32 {
        self.failures
            .as_ref()
            .and_then(|failures| failures.count_by_node.get(&node))
            .map_or(0, |&count| count)
    }

    /// Whether the trial chooses a node's tasks, in place of the usual placement.
    pub(crate) fn chooses_for(&self, node: NodeId) -> bool {
        self.state == TrialState::Failed || self.failures_at(node) > 0
    }

    /// Whether a node has had fewer than [`TASKS_PER_NODE`] tries, counting the `runs` that it has now.
    pub(super) fn is_owed_a_try(&self, node: NodeId, runs: u32) -> bool {
        self.failures_at(node) + runs < TASKS_PER_NODE
    }

    pub(super) fn samples(&self) -> &[TaskNumber] {
        &self.samples
    }

    /// Whether to give up on the nodes that have not tried the job, when so many could run it. A node that cannot
    /// launch anything is always idle, so it is often the only one that has tried. Its failures count for the others
    /// only if there is further evidence.
    pub(crate) fn is_out_of_patience(&self, able_nodes: usize, now: Instant) -> bool {
        let Some(failures) = &self.failures else { return false };
        let failed_nodes = failures.count_by_node.len();
        let is_evident = match (self.is_program_here, &failures.example.1) {
            (Some(false), _) => true,
            // The program's name is right, so some busy node may well have it.
            (Some(true), Outcome::Unable(_)) => false,
            _ => failed_nodes >= 2 && failed_nodes * 2 >= able_nodes,
        };
        is_evident && now >= (failures.last_new_node_at + PATIENCE).min(failures.first_at + LONGEST_TRIAL)
    }

    /// Whether the failures are of this program.
    pub(crate) fn is_about(&self, program: &Text) -> bool {
        self.failures.as_ref().is_some_and(|failures| failures.program == *program)
    }

    /// Whether, after a failed trial, the remaining tasks fail without a launch. If not, each is launched once.
    pub(crate) fn spares_launches(&self) -> bool {
        !self.is_retry
            && self.failures.as_ref().is_some_and(|failures| failures.equal_count >= EQUAL_FAILURES_NEEDED)
    }

    /// The result of a task that fails without a launch, with the node that it is ascribed to.
    pub(crate) fn failure_without_launch(&self) -> Option<(NodeId, Report)> {
        let (node, example) = &self.failures.as_ref()?.example;
        let reason = format!(
            "not launched, as every other task that was tried failed to launch ({example}); `troc retry` launches it"
        );
        Some((*node, Report::bare(Outcome::Unable(reason))))
    }
}

/// The first and the last of some tasks, and a few at equal distances between them.
fn evenly_spaced(tasks: &RangeSet) -> Vec<TaskNumber> {
    let task_at = |mut position: u64| {
        for range in tasks.ranges() {
            if position < range.end - range.start {
                return Some(range.start + position);
            }
            position -= range.end - range.start;
        }
        None
    };
    let last = tasks.len().saturating_sub(1);
    (0..SAMPLES).filter_map(|step| task_at(last.saturating_mul(step) / (SAMPLES - 1))).collect()
}
