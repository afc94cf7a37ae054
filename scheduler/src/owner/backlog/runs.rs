//! The runs of one job, with the counts and the index that are kept of them.

use std::collections::{BTreeMap, BTreeSet};

use troc_model::internal::Instant;
use troc_model::{JobId, NodeId, TaskNumber};

use super::run::{CheckpointTransfer, PhaseReport, Run, RunState};
use crate::internal::RunId;
use crate::message::{Phase, Serial};
use crate::owner::ensure::ensure;
use crate::workload::InputId;

pub(crate) struct Runs {
    job: JobId,
    by_id: BTreeMap<RunId, Run>,
    /// How many runs are [active](is_active).
    active: u64,
    failures_being_stored: u64,
    /// The runs that have started and have not been found to straggle, by the time of their start.
    by_start: BTreeSet<(Instant, RunId)>,
}

/// Whether a run takes slots or waits for them, and so counts towards the job's `max_running`.
fn is_active(id: RunId, run: &Run) -> bool {
    !id.is_prefetch() && !run.is_storing()
}

impl Runs {
    pub(super) fn new(job: JobId) -> Self {
        Self { job, by_id: BTreeMap::new(), active: 0, failures_being_stored: 0, by_start: BTreeSet::new() }
    }

    pub(crate) fn len(&self) -> usize {
        self.by_id.len()
    }

    /// How many runs take slots or wait for them.
    pub(crate) fn active(&self) -> u64 {
        self.active
    }

    pub(crate) fn failures_being_stored(&self) -> u64 {
        self.failures_being_stored
    }

    pub(crate) fn get(&self, id: RunId) -> Option<&Run> {
        self.by_id.get(&id)
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (RunId, &Run)> {
        self.by_id.iter().map(|(&id, run)| (id, run))
    }

    /// The runs that take slots or wait for them.
    pub(crate) fn iter_active(&self) -> impl Iterator<Item = (RunId, &Run)> {
        self.iter().filter(|&(id, run)| is_active(id, run))
    }

    pub(crate) fn of_task(&self, task: TaskNumber) -> impl Iterator<Item = (RunId, &Run)> {
        let lowest = RunId::new(self.job, task, 0, Serial::default());
        self.by_id.range(lowest..).take_while(move |(id, _)| id.task == task).map(|(&id, run)| (id, run))
    }

    pub(crate) fn has_run_of(&self, task: TaskNumber) -> bool {
        self.of_task(task).next().is_some()
    }

    /// Whether there is any run but prefetches, which sort first.
    pub(super) fn has_run_of_a_task(&self) -> bool {
        self.by_id.last_key_value().is_some_and(|(id, _)| !id.is_prefetch())
    }

    /// The earliest start among the runs that have not been found to straggle.
    pub(crate) fn earliest_start(&self) -> Option<Instant> {
        self.by_start.first().map(|&(since, _)| since)
    }

    /// Takes a run that started before `limit` out of the index by start, so that it is found only once.
    pub(super) fn pop_started_before(&mut self, limit: Instant) -> Option<RunId> {
        if self.earliest_start()? >= limit {
            return None;
        }
        self.by_start.pop_first().map(|(_, id)| id)
    }

    pub(super) fn insert(&mut self, id: RunId, run: Run) {
        self.active += u64::from(is_active(id, &run));
        self.failures_being_stored += u64::from(run.has_failed());
        self.by_id.insert(id, run);
    }

    pub(super) fn remove(&mut self, id: RunId) -> Option<Run> {
        let run = self.by_id.remove(&id)?;
        self.active -= u64::from(is_active(id, &run));
        self.failures_being_stored -= u64::from(run.has_failed());
        if let RunState::Running { since } = run.state {
            self.by_start.remove(&(since, id));
        }
        Some(run)
    }

    /// Notes that a run is past staging, and in this phase. Gives the inputs that have arrived, if the
    /// run was staging until now.
    pub(super) fn advance(&mut self, id: RunId, phase: Phase, now: Instant) -> Option<Vec<InputId>> {
        let run = self.by_id.get_mut(&id)?;
        let mut arrived = None;
        if run.state == RunState::Staging {
            run.state = RunState::Ready { since: now };
            arrived = Some(std::mem::take(&mut run.inputs_in_transit));
        }
        if let Some(work) = phase.work() {
            run.last_report = Some(PhaseReport { phase, at: now });
            if run.is_ready() {
                let claimed_start = now - work.saturating_sub(run.starting_work);
                let since = run.assigned_at.map_or(claimed_start, |assigned| claimed_start.max(assigned));
                run.state = RunState::Running { since };
                self.by_start.insert((since, id));
            }
        }
        arrived
    }

    pub(super) fn mark_recalled(&mut self, id: RunId, for_node: NodeId) {
        if let Some(run) = self.by_id.get_mut(&id) {
            run.recalled_for = Some(for_node);
        }
    }

    pub(super) fn checkpoint_transfer(&mut self, id: RunId) -> Option<&mut CheckpointTransfer> {
        self.by_id.get_mut(&id).filter(|run| is_active(id, run)).map(|run| &mut run.checkpoints)
    }

    pub(super) fn check_invariants(&self) -> Result<(), String> {
        let mut active = 0;
        let mut failures = 0;
        for (id, run) in self.iter() {
            active += u64::from(is_active(id, run));
            failures += u64::from(run.has_failed());
            ensure!(id.job == self.job, "it has {id:?} of another job");
            let is_staging = run.state == RunState::Staging;
            ensure!(is_staging || !id.is_prefetch(), "the prefetch {id:?} is {:?}", run.state);
            ensure!(is_staging || run.inputs_in_transit.is_empty(), "{id:?} is staged, but awaits inputs");
        }
        ensure!(active == self.active, "it counts {} active runs, but has {active}", self.active);
        ensure!(
            failures == self.failures_being_stored,
            "it counts {} failures that are being stored, but has {failures}",
            self.failures_being_stored
        );
        for &(since, id) in &self.by_start {
            let state = self.get(id).map(|run| run.state);
            ensure!(
                state == Some(RunState::Running { since }),
                "{id:?} is listed as started, but is {state:?}"
            );
        }
        Ok(())
    }
}
