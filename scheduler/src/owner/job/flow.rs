//! Which tasks of a pipeline may start, and where their temporaries are.

use std::collections::BTreeMap;
use std::sync::Arc;

use troc_model::internal::{Graph, Holding};
use troc_model::{NodeId, RangeSet, TaskNumber};

use crate::internal::{Awaited, PipelineState};
use crate::owner::ensure::ensure;

/// The temporaries of a task that has succeeded.
struct Kept {
    holding: Holding,
    /// How many of the tasks that may read them have not succeeded.
    readers_left: usize,
}

pub(crate) struct Flow {
    graph: Arc<Graph>,
    succeeded: RangeSet,
    /// The tasks that have failed or were canceled.
    stopped: RangeSet,
    /// The tasks that wait for others.
    blocked: RangeSet,
    /// Those of the blocked tasks that depend on a stopped one, as of the last [`Self::find_skipped`].
    skipped: RangeSet,
    is_skipped_outdated: bool,
    /// For each task, how many of its makers have not succeeded.
    makers_left: Vec<u32>,
    /// For each step, how many of its tasks have not succeeded.
    tasks_left: Vec<u64>,
    /// For each step, whether the steps that it comes after have succeeded in full. That stays so if one of their
    /// tasks runs again.
    has_begun: Vec<bool>,
    kept: BTreeMap<TaskNumber, Kept>,
    /// The temporaries that nobody needs any more, and whose holders have yet to be told.
    freed: Vec<Holding>,
    /// The tasks that run again to make their temporaries, so that no stored result will do.
    remaking: RangeSet,
    /// The tasks that made different bytes when they ran again. Their temporaries are kept until the whole pipeline has
    /// succeeded, because freeing them earlier can start an endless loop. Suppose two such tasks share a reader. One
    /// runs again and changes its bytes, so the reader runs again, and needs the freed temporary of the other. That
    /// one then runs again and changes its bytes too, and so on.
    unsteady: RangeSet,
}

impl Flow {
    /// `unfinished` are the tasks that have no result and are not stopped. None is blocked yet.
    pub(super) fn new(state: PipelineState, unfinished: &RangeSet) -> Self {
        let PipelineState { graph, stopped, temporaries, .. } = state;
        let mut succeeded = unfinished.gaps(1..graph.tasks() + 1);
        succeeded.remove_all(&stopped);
        let makers_left =
            |task| graph.makers_of(task).iter().filter(|maker| !succeeded.contains(maker.task())).count();
        let tasks_left: Vec<u64> =
            graph.steps().iter().map(|step| succeeded.gaps(step.tasks.clone()).len()).collect();
        let mut flow = Self {
            makers_left: [0]
                .into_iter()
                .chain((1..=graph.tasks()).map(|task| makers_left(task) as u32))
                .collect(),
            has_begun: graph
                .steps()
                .iter()
                .map(|step| step.after.iter().all(|&earlier| tasks_left[earlier] == 0))
                .collect(),
            tasks_left,
            succeeded,
            stopped,
            blocked: RangeSet::default(),
            skipped: RangeSet::default(),
            is_skipped_outdated: true,
            kept: BTreeMap::new(),
            freed: Vec::new(),
            remaking: RangeSet::default(),
            unsteady: RangeSet::default(),
            graph,
        };
        for (task, holding) in temporaries {
            if flow.succeeded.contains(task) {
                flow.keep(task, holding);
            }
        }
        // The holders were told of these before.
        flow.freed.clear();
        flow
    }

    pub(crate) fn graph(&self) -> &Graph {
        &self.graph
    }

    pub(crate) fn skipped(&self) -> &RangeSet {
        &self.skipped
    }

    pub(crate) fn has_blocked(&self) -> bool {
        !self.blocked.is_empty()
    }

    pub(super) fn has_blocked_in(&self, step: usize) -> bool {
        self.blocked.within(self.graph.steps()[step].tasks.clone()).next().is_some()
    }

    pub(super) fn is_remaking(&self, task: TaskNumber) -> bool {
        self.remaking.contains(task)
    }

    /// Where a task's temporaries are, unless they are gone.
    pub(crate) fn holding_of(&self, task: TaskNumber) -> Option<Holding> {
        self.kept.get(&task).map(|kept| kept.holding)
    }

    /// The tasks whose temporaries are on a node.
    pub(crate) fn makers_at(&self, node: NodeId) -> RangeSet {
        self.kept.iter().filter(|(_, kept)| kept.holding.node == node).map(|(&task, _)| task).collect()
    }

    pub(crate) fn take_freed(&mut self) -> Vec<Holding> {
        std::mem::take(&mut self.freed)
    }

    fn may_start(&self, task: TaskNumber) -> bool {
        self.makers_left[task as usize] == 0 && self.has_begun[self.graph.step_of(task)]
    }

    /// Blocks those of some tasks that must wait for others, and gives the rest.
    pub(super) fn admit(&mut self, tasks: &RangeSet) -> RangeSet {
        let mut ready = RangeSet::default();
        for task in tasks.iter() {
            if self.may_start(task) {
                ready.insert(task);
            } else {
                self.blocked.insert(task);
                self.is_skipped_outdated = true;
            }
        }
        ready
    }

    /// Notes a success, whose temporaries are at `holding`. Gives the tasks that no longer wait.
    pub(super) fn on_succeeded(&mut self, task: TaskNumber, holding: Option<Holding>) -> RangeSet {
        let graph = self.graph.clone();
        self.succeeded.insert(task);
        self.remaking.remove(task);
        if let Some(holding) = holding {
            self.keep(task, holding);
        }
        for maker in graph.makers_of(task).iter().filter(|maker| maker.is_temporary()) {
            if let Some(kept) = self.kept.get_mut(&maker.task()) {
                kept.readers_left -= 1;
                if kept.readers_left == 0 && !self.unsteady.contains(maker.task()) {
                    self.free(maker.task());
                }
            }
        }
        // The temporaries of unsteady tasks have been kept until now.
        if self.succeeded.len() == graph.tasks() {
            self.freed.extend(std::mem::take(&mut self.kept).into_values().map(|kept| kept.holding));
        }
        let mut candidates = RangeSet::default();
        for reader in graph.readers_of(task) {
            self.makers_left[reader.task() as usize] -= 1;
            candidates.insert(reader.task());
        }
        let step = graph.step_of(task);
        self.tasks_left[step] -= 1;
        for &later in graph.steps()[step].before.iter().filter(|_| self.tasks_left[step] == 0) {
            let later_step = &graph.steps()[later];
            if !self.has_begun[later] && later_step.after.iter().all(|&earlier| self.tasks_left[earlier] == 0)
            {
                self.has_begun[later] = true;
                candidates.insert_range(later_step.tasks.clone());
            }
        }
        let ready =
            candidates.intersection(&self.blocked).iter().filter(|&task| self.may_start(task)).collect();
        self.blocked.remove_all(&ready);
        ready
    }

    fn keep(&mut self, task: TaskNumber, holding: Holding) {
        let readers = self.graph.readers_of(task).iter();
        match readers
            .filter(|reader| reader.is_temporary() && !self.succeeded.contains(reader.task()))
            .count()
        {
            0 if !self.unsteady.contains(task) => self.freed.push(holding),
            readers_left => _ = self.kept.insert(task, Kept { holding, readers_left }),
        }
    }

    fn free(&mut self, task: TaskNumber) {
        self.freed.extend(self.kept.remove(&task).map(|kept| kept.holding));
    }

    /// Notes that tasks have failed or were canceled. One that has succeeded stays as it is.
    pub(super) fn on_stopped(&mut self, tasks: &RangeSet) {
        let mut tasks = tasks.clone();
        tasks.remove_all(&tasks.intersection(&self.succeeded));
        self.blocked.remove_all(&tasks);
        self.stopped.insert_all(&tasks);
        self.is_skipped_outdated = true;
    }

    /// Takes back what came of some tasks, which the caller then [admits](Self::admit) again. Gives the tasks
    /// that read the outputs of those that had succeeded.
    pub(super) fn undo(&mut self, tasks: &RangeSet) -> RangeSet {
        let graph = self.graph.clone();
        let mut readers = RangeSet::default();
        for task in tasks.intersection(&self.succeeded).iter() {
            self.succeeded.remove(task);
            self.tasks_left[graph.step_of(task)] += 1;
            self.free(task);
            for reader in graph.readers_of(task) {
                self.makers_left[reader.task() as usize] += 1;
                readers.insert(reader.task());
            }
            for maker in graph.makers_of(task).iter().filter(|maker| maker.is_temporary()) {
                self.kept.entry(maker.task()).and_modify(|kept| kept.readers_left += 1);
            }
        }
        self.stopped.remove_all(tasks);
        self.blocked.remove_all(tasks);
        self.is_skipped_outdated = true;
        readers
    }

    /// Notes that tasks which have succeeded must run to make their temporaries again. Gives those tasks.
    pub(crate) fn begin_remaking(&mut self, makers: &RangeSet) -> RangeSet {
        let makers = makers.intersection(&self.succeeded);
        self.remaking.insert_all(&makers);
        makers
    }

    /// Notes that a task made different bytes when it ran again, so that its temporaries are kept from now on.
    pub(crate) fn mark_unsteady(&mut self, task: TaskNumber) {
        self.unsteady.insert(task);
    }

    /// Forgets the temporaries of the `makers`. Gives two sets: the tasks that may read those temporaries, and the
    /// makers that must run again now, as a blocked reader needs them. Any other reader notices the loss when it is
    /// looked up.
    pub(crate) fn lose(&mut self, makers: &RangeSet) -> (RangeSet, RangeSet) {
        let (mut readers, mut awaited) = (RangeSet::default(), RangeSet::default());
        for maker in makers.iter() {
            self.free(maker);
            for reader in self.graph.readers_of(maker).iter().filter(|reader| reader.is_temporary()) {
                readers.insert(reader.task());
                if self.blocked.contains(reader.task()) && !self.skipped.contains(reader.task()) {
                    awaited.insert(maker);
                }
            }
        }
        (readers, awaited)
    }

    /// A task's readers, their readers, and so on. The first set has them all, and the second only those that are not
    /// stopped.
    pub(crate) fn descendants_of(&self, task: TaskNumber) -> (RangeSet, RangeSet) {
        let mut all = RangeSet::default();
        let mut to_visit = vec![task];
        while let Some(maker) = to_visit.pop() {
            for reader in self.graph.readers_of(maker).iter().map(|reader| reader.task()) {
                if !all.contains(reader) {
                    all.insert(reader);
                    to_visit.push(reader);
                }
            }
        }
        let mut not_stopped = all.clone();
        not_stopped.remove_all(&self.stopped);
        (all, not_stopped)
    }

    /// Finds anew which blocked tasks depend on a stopped one, if that may have changed.
    pub(crate) fn find_skipped(&mut self) {
        if !std::mem::take(&mut self.is_skipped_outdated) {
            return;
        }
        self.skipped = RangeSet::default();
        let mut is_step_visited = vec![false; self.graph.steps().len()];
        let mut to_visit: Vec<TaskNumber> =
            if self.has_blocked() { self.stopped.iter().collect() } else { Vec::new() };
        while let Some(task) = to_visit.pop() {
            let step = self.graph.step_of(task);
            let is_first_of_step = !std::mem::replace(&mut is_step_visited[step], true);
            let later_steps = if is_first_of_step { &self.graph.steps()[step].before[..] } else { &[] };
            let waiting_steps = later_steps.iter().filter(|&&later| !self.has_begun[later]);
            let of_later_steps = waiting_steps.flat_map(|&later| self.graph.steps()[later].tasks.clone());
            for dependent in
                self.graph.readers_of(task).iter().map(|reader| reader.task()).chain(of_later_steps)
            {
                if self.blocked.contains(dependent) && !self.skipped.contains(dependent) {
                    self.skipped.insert(dependent);
                    to_visit.push(dependent);
                }
            }
        }
    }

    /// What a task, or else the first blocked task, waits for.
    pub(crate) fn awaited_by(&self, task: Option<TaskNumber>) -> Option<Awaited> {
        let task = task.or(self.blocked.first()).filter(|&task| self.blocked.contains(task))?;
        let makers = self.graph.makers_of(task).iter().map(|maker| maker.task());
        let step = self.graph.step_of(task);
        let steps = self.graph.steps()[step].after.iter().filter(|&&earlier| self.tasks_left[earlier] > 0);
        Some(Awaited {
            task,
            makers: makers.filter(|&maker| !self.succeeded.contains(maker)).collect(),
            steps: steps
                .filter(|_| !self.has_begun[step])
                .map(|&earlier| self.graph.steps()[earlier].name.clone())
                .collect(),
            is_skipped: self.skipped.contains(task),
        })
    }

    /// `under_way` is how many tasks are ready, being looked up, or in backlogs.
    pub(super) fn check_invariants(&self, under_way: u64) -> Result<(), String> {
        let counted = self.succeeded.len() + self.stopped.len() + self.blocked.len() + under_way;
        ensure!(counted == self.graph.tasks(), "its {} tasks are in {counted} states", self.graph.tasks());
        if let Some(task) = self.blocked.iter().find(|&task| self.may_start(task)) {
            return Err(format!("task {task} is blocked, though it waits for nothing"));
        }
        ensure!(
            self.kept.keys().all(|&task| self.succeeded.contains(task)),
            "it keeps temporaries of no result"
        );
        Ok(())
    }
}
