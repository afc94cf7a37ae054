//! A job at its owner: its batches and controls, and the tasks that are not yet in a backlog.
//!
//! An unfinished task is *blocked* while it waits for other tasks, and is then *ready*. If it reads what others have
//! made, or may be reused, it is *looked up* next. At last it is *fed* to the backlog for its needs. It comes back
//! from there, and is ready again, if its limits or its inputs change.

mod class;
mod flow;
mod lookups;

use std::collections::{BTreeMap, BTreeSet};

use troc_model::internal::{Amendments, Holding, Instant, Limits, Task, options_of, shipped_names};
use troc_model::{Checkpoint, JobId, RangeSet, TaskNumber, Text};

use self::flow::Flow;
use self::lookups::Lookups;
use super::backlog::{Backlog, Bounds, History, Home, Searched};
use super::ensure::ensure;
use crate::context::Context;
use crate::internal::{
    Action, AttemptCounts, BacklogId, Batch, Controls, JobPast, LoadedJob, Lookup, Provision, TaskLookup,
};
use crate::message::Serial;

/// Beyond those that run, this many tasks of one batch may have been looked up. That bounds the memory for their
/// inputs, and still leaves the backlog a choice of tasks.
const LOOKAHEAD: u64 = 2048;
/// A lookup has this many tasks, unless fewer are ready.
const TASKS_PER_LOOKUP: u64 = 128;

/// Whether the owner can serve a job's inputs.
pub(crate) enum InputHealth {
    /// An input is damaged, and a copy is being looked for.
    BeingMended,
    /// All inputs are whole, apart from those at these paths.
    Settled { lost: BTreeSet<Text> },
}

/// Counts of the runs of one backlog, or of all backlogs of a job.
#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub(crate) struct Tally {
    /// The runs that take slots or wait for them.
    pub(crate) active: u64,
    pub(crate) slots: u64,
    pub(crate) gpus: u64,
    failures_being_stored: u64,
}

impl Tally {
    pub(crate) fn of(backlog: &Backlog) -> Self {
        let active = backlog.runs().active();
        let slots = active * u64::from(backlog.needs().cpus);
        let gpus = active * u64::from(backlog.gpus());
        Self { active, slots, gpus, failures_being_stored: backlog.runs().failures_being_stored() }
    }

    /// This tally, with one part of it replaced by another.
    pub(crate) fn replacing(self, before: Self, after: Self) -> Self {
        Self {
            active: self.active - before.active + after.active,
            slots: self.slots - before.slots + after.slots,
            gpus: self.gpus - before.gpus + after.gpus,
            failures_being_stored: self.failures_being_stored - before.failures_being_stored
                + after.failures_being_stored,
        }
    }
}

/// Tasks of one batch that go into one backlog.
pub(crate) struct Feed {
    pub(crate) batch: Batch,
    pub(crate) tasks: RangeSet,
    /// What has been changed of their limits.
    pub(crate) change: Limits,
    /// Only a single task can have a home.
    pub(crate) home: Option<Home>,
}

pub(crate) struct OwnedJob {
    id: JobId,
    user: String,
    /// A job that was opened later has a higher number.
    sequence: u64,
    is_from_here: bool,
    deadline: Option<Instant>,
    controls: Controls,
    amendments: Amendments,
    /// The batches that have unfinished tasks, or all steps of a pipeline, by their first tasks.
    batches: BTreeMap<TaskNumber, Batch>,
    flow: Option<Flow>,
    ready: RangeSet,
    lookups: Lookups,
    fed: RangeSet,
    /// The histories of the unfinished tasks that are in no backlog.
    histories: BTreeMap<TaskNumber, History>,
    stored_failures: u64,
    tally: Tally,
    runs_changed_at: Instant,
    pub(crate) backlogs: BTreeSet<BacklogId>,
    pub(crate) input_health: InputHealth,
    /// What earlier runs have shown. It decides how each backlog tries out its first tasks.
    pub(crate) past: JobPast,
    /// How much of the grid has been searched since the job was opened.
    pub(crate) searched: Searched,
    /// Until this time, suppliers may yet list runs that were assigned before this node restarted.
    pub(crate) reconciles_until: Option<Instant>,
    /// A run that was assigned before this serial is not adopted. A retraction or a retry has taken results back
    /// since, so the run may have read outdated inputs, or may be the one whose result was taken back.
    pub(crate) adopts_runs_from: Serial,
    /// While this is set, the job is not closed.
    pub(crate) is_kept_open: bool,
    /// Whether a user has changed `max_running`, so that the job may have more runs than that allows.
    pub(crate) may_exceed_max_running: bool,
    /// The tasks whose temporaries a reader could not fetch.
    pub(crate) unreachable_makers: RangeSet,
}

impl OwnedJob {
    /// Makes a job that has no tasks yet.
    pub(crate) fn new(loaded: &mut LoadedJob, sequence: u64, cx: &Context) -> Self {
        Self {
            id: loaded.id,
            user: std::mem::take(&mut loaded.user),
            sequence,
            is_from_here: loaded.is_from_here,
            deadline: loaded.deadline.map(|allowed| cx.now() + allowed.saturating_sub(loaded.age)),
            controls: loaded.controls,
            amendments: std::mem::take(&mut loaded.amendments),
            batches: BTreeMap::new(),
            flow: loaded.pipeline.take().map(|state| Flow::new(state, &loaded.tasks)),
            ready: RangeSet::default(),
            lookups: Lookups::default(),
            fed: RangeSet::default(),
            histories: BTreeMap::new(),
            stored_failures: 0,
            tally: Tally::default(),
            runs_changed_at: Instant::ORIGIN,
            backlogs: BTreeSet::new(),
            input_health: InputHealth::Settled { lost: BTreeSet::new() },
            past: JobPast::default(),
            searched: Searched::Nothing,
            reconciles_until: loaded.resumed.then(|| cx.now() + cx.settings.lost_after.0),
            adopts_runs_from: Serial::default(),
            is_kept_open: false,
            may_exceed_max_running: false,
            unreachable_makers: RangeSet::default(),
        }
    }

    pub(crate) fn id(&self) -> JobId {
        self.id
    }

    pub(crate) fn user(&self) -> &str {
        &self.user
    }

    pub(crate) fn sequence(&self) -> u64 {
        self.sequence
    }

    pub(crate) fn controls(&self) -> Controls {
        self.controls
    }

    pub(crate) fn set_controls(&mut self, controls: Controls) {
        self.may_exceed_max_running |= controls.max_running != self.controls.max_running;
        self.controls = controls;
    }

    pub(crate) fn tally(&self) -> Tally {
        self.tally
    }

    pub(crate) fn runs_changed_at(&self) -> Instant {
        self.runs_changed_at
    }

    pub(crate) fn flow(&self) -> Option<&Flow> {
        self.flow.as_ref()
    }

    pub(crate) fn flow_mut(&mut self) -> Option<&mut Flow> {
        self.flow.as_mut()
    }

    pub(crate) fn batches(&self) -> impl Iterator<Item = &Batch> {
        self.batches.values()
    }

    /// The batch of a task that is unfinished.
    pub(crate) fn batch_of(&self, task: TaskNumber) -> &Batch {
        let (_, batch) = self.batches.range(..=task).next_back().expect("an unfinished task has its batch");
        batch
    }

    /// The tasks that are in backlogs.
    pub(crate) fn fed(&self) -> &RangeSet {
        &self.fed
    }

    pub(crate) fn set_stored_failures(&mut self, count: u64) {
        self.stored_failures = count;
    }

    /// Notes that a backlog, whose tally was `before`, has changed.
    pub(crate) fn on_backlog_changed(&mut self, before: Tally, backlog: &Backlog) {
        self.tally = self.tally.replacing(before, Tally::of(backlog));
        self.runs_changed_at = self.runs_changed_at.max(backlog.runs_changed_at());
    }

    /// Whether a change to one backlog changes the [bounds](Self::bounds_for) of the others.
    pub(crate) fn has_shared_bounds(&self) -> bool {
        self.controls.max_running.is_some() || self.controls.halt_after.is_some()
    }

    pub(crate) fn bounds_for(&self, backlog: &Backlog) -> Bounds {
        let Controls { priority, max_running, halt_after, is_held, .. } = self.controls;
        let elsewhere = self.tally.replacing(Tally::of(backlog), Tally::default());
        Bounds {
            priority,
            max_running,
            active_elsewhere: max_running.map_or(0, |_| elsewhere.active),
            failures_to_halt: halt_after
                .map(|most| most.saturating_sub(self.stored_failures + elsewhere.failures_being_stored)),
            is_paused: is_held || self.is_being_mended(),
        }
    }

    pub(crate) fn is_being_mended(&self) -> bool {
        matches!(self.input_health, InputHealth::BeingMended)
    }

    /// Whether as many failures are on disk as halt the job.
    pub(crate) fn must_halt(&self) -> bool {
        self.controls.halt_after.is_some_and(|most| self.stored_failures >= most)
    }

    /// Whether no task is ready, being looked up or in a backlog, and none can be added. Some may still be blocked.
    pub(crate) fn is_finished(&self) -> bool {
        !self.controls.is_open
            && self.ready.is_empty()
            && self.lookups.asked().is_empty()
            && self.fed.is_empty()
    }

    /// Whether a backlog of this step that has no task is likely to get more.
    pub(crate) fn expects_tasks_for(&self, step: Option<usize>) -> bool {
        let is_blocked = self.flow.as_ref().zip(step).is_some_and(|(flow, step)| flow.has_blocked_in(step));
        self.controls.is_open || is_blocked || !self.ready.is_empty() || !self.lookups.asked().is_empty()
    }

    /// The limits of a task's next run.
    pub(crate) fn limits_of(&self, task: TaskNumber) -> Limits {
        let batch = self.batch_of(task);
        Limits::of_task(batch.plan(), batch.place_of(task)).changed_by(self.amendments.of(task))
    }

    pub(crate) fn amend(&mut self, tasks: &RangeSet, change: Limits) {
        tasks.ranges().for_each(|range| self.amendments.add(range, change));
    }

    pub(crate) fn provision_of(&self, task: TaskNumber) -> Option<&Provision> {
        self.lookups.provision_of(task)
    }

    /// Expands a task that is in a backlog.
    pub(crate) fn expand(&self, task: TaskNumber) -> Task {
        let mut expanded = self.expand_without_made_inputs(task);
        if let Some((flow, provision)) = self.flow.as_ref().zip(self.provision_of(task)) {
            expanded.add_made_inputs(&provision.inputs, |maker| flow.holding_of(maker));
        }
        expanded
    }

    pub(crate) fn expand_without_made_inputs(&self, task: TaskNumber) -> Task {
        let batch = self.batch_of(task);
        Task::with_limits(batch.job(), batch.place_of(task), self.amendments.of(task))
    }

    pub(crate) fn program_of(&self, task: TaskNumber) -> Text {
        let batch = self.batch_of(task);
        batch.plan().argv(batch.place_of(task)).into_iter().next().unwrap_or_default()
    }

    /// The path of one of a task's inputs that is damaged at the owner and could not be mended, if any is.
    pub(crate) fn lost_input_of(&self, task: TaskNumber) -> Option<Text> {
        let InputHealth::Settled { lost } = &self.input_health else { return None };
        let batch = self.batch_of(task);
        shipped_names(batch.plan(), batch.place_of(task)).into_iter().find(|path| lost.contains(path))
    }

    pub(crate) fn add_batch(&mut self, batch: Batch) {
        self.batches.entry(batch.first).or_insert(batch);
    }

    /// Gives tasks that are in no backlog what they have from earlier runs.
    pub(crate) fn restore(
        &mut self,
        tasks: &RangeSet,
        checkpoints: BTreeMap<TaskNumber, Checkpoint>,
        counts: BTreeMap<TaskNumber, AttemptCounts>,
    ) {
        for (task, checkpoint) in checkpoints.into_iter().filter(|(task, _)| tasks.contains(*task)) {
            self.histories.entry(task).or_default().set_checkpoint(checkpoint);
        }
        for (task, counts) in counts.into_iter().filter(|(task, _)| tasks.contains(*task)) {
            self.histories.entry(task).or_default().restore_counts(counts);
        }
    }

    pub(crate) fn forget_checkpoint(&mut self, task: TaskNumber) {
        self.histories.entry(task).and_modify(History::forget_checkpoint);
    }

    /// Makes tasks ready, or blocks those that wait for others.
    pub(crate) fn admit(&mut self, tasks: &RangeSet) {
        match &mut self.flow {
            Some(flow) => self.ready.insert_all(&flow.admit(tasks)),
            None => self.ready.insert_all(tasks),
        }
    }

    /// Takes back tasks that have been removed from their backlogs, with their histories.
    pub(crate) fn take_back(&mut self, tasks: &RangeSet, histories: Vec<(TaskNumber, History)>) {
        self.fed.remove_all(tasks);
        self.lookups.forget(tasks);
        self.histories.extend(histories);
        self.admit(tasks);
    }

    /// Admits again those of the `tasks` that are ready or being looked up, as their limits or inputs have changed.
    pub(crate) fn reconsider(&mut self, tasks: &RangeSet) {
        let mut affected = tasks.intersection(&self.ready);
        self.ready.remove_all(&affected);
        affected.insert_all(&tasks.intersection(self.lookups.asked()));
        self.take_back(&affected, Vec::new());
    }

    /// Forgets tasks, which must be in no backlog, with all that was known of them.
    fn forget(&mut self, tasks: &RangeSet) {
        self.ready.remove_all(tasks);
        self.fed.remove_all(tasks);
        self.lookups.forget(tasks);
        for range in tasks.ranges() {
            self.histories.extract_if(range, |_, _| true).for_each(drop);
        }
    }

    /// Notes that tasks, which are in no backlog, need no result.
    pub(crate) fn cancel(&mut self, tasks: &RangeSet) {
        self.forget(tasks);
        match &mut self.flow {
            Some(flow) => flow.on_stopped(tasks),
            None => Vec::from_iter(self.batches.keys().copied())
                .into_iter()
                .for_each(|first| self.drop_batch_if_finished(first)),
        }
    }

    /// Makes tasks that are in no backlog start afresh, whatever has come of them. Gives the tasks that read the
    /// outputs which this takes back.
    pub(crate) fn restart(&mut self, tasks: &RangeSet) -> RangeSet {
        self.forget(tasks);
        let readers = self.flow.as_mut().map(|flow| flow.undo(tasks)).unwrap_or_default();
        self.admit(tasks);
        readers
    }

    /// Notes that a task's result is on disk. A success may have left temporaries at `holding`.
    pub(crate) fn on_stored(&mut self, task: TaskNumber, has_failed: bool, holding: Option<Holding>) {
        let tasks = RangeSet::from(task..task + 1);
        self.forget(&tasks);
        self.stored_failures += u64::from(has_failed);
        match &mut self.flow {
            Some(flow) if has_failed => flow.on_stopped(&tasks),
            Some(flow) => self.ready.insert_all(&flow.on_succeeded(task, holding)),
            None => self.drop_batch_if_finished(self.batch_of(task).first),
        }
    }

    fn drop_batch_if_finished(&mut self, first: TaskNumber) {
        let tasks = self.batches[&first].tasks();
        if [&self.fed, &self.ready, self.lookups.asked()]
            .iter()
            .all(|set| set.within(tasks.clone()).next().is_none())
        {
            self.batches.remove(&first);
        }
    }

    /// Starts lookups for the ready tasks that need one, and gives the other ready tasks for their backlogs.
    pub(crate) fn advance(&mut self, cx: &mut Context) -> Vec<Feed> {
        let mut feeds = Vec::new();
        let mut next = 0;
        let first_from =
            |ready: &RangeSet, task| ready.within(task..u64::MAX).next().map(|range| range.start);
        while let Some(task) = first_from(&self.ready, next) {
            let batch = self.batch_of(task).clone();
            next = batch.tasks().end;
            if self.needs_lookups(&batch) {
                while self.look_up_more(&batch, cx) {}
                continue;
            }
            let mut by_change: Vec<(Limits, RangeSet)> = Vec::new();
            for (range, change) in
                self.ready.within(batch.tasks()).flat_map(|range| self.amendments.split(range))
            {
                match by_change.iter_mut().find(|(other, _)| *other == change) {
                    Some((_, tasks)) => tasks.insert_range(range),
                    None => by_change.push((change, range.into())),
                }
            }
            self.ready.remove_range(batch.tasks());
            for (change, tasks) in by_change {
                self.fed.insert_all(&tasks);
                feeds.push(Feed { batch: batch.clone(), tasks, change, home: None });
            }
        }
        feeds
    }

    fn needs_lookups(&self, batch: &Batch) -> bool {
        let reads_outputs = self.flow.as_ref().is_some_and(|flow| {
            let graph = flow.graph();
            graph.steps()[graph.step_of(batch.first)].has_makers
        });
        reads_outputs || options_of(batch.plan()).reuse
    }

    /// Asks for one lookup of a batch's ready tasks, and says whether there were any and there was room for them.
    fn look_up_more(&mut self, batch: &Batch, cx: &mut Context) -> bool {
        if self.lookups.count_of_batch(batch.first) + TASKS_PER_LOOKUP > LOOKAHEAD + 2 * self.tally.active {
            return false;
        }
        let tasks: RangeSet =
            self.ready.within(batch.tasks()).flatten().take(TASKS_PER_LOOKUP as usize).collect();
        if tasks.is_empty() {
            return false;
        }
        self.ready.remove_all(&tasks);
        let ticket = self.lookups.ask(batch.first, &tasks);
        let describe = |task| TaskLookup {
            task,
            makers: self
                .flow
                .iter()
                .flat_map(|flow| flow.graph().makers_of(task))
                .map(|maker| maker.task())
                .collect(),
            change: self.amendments.of(task),
            may_reuse: !self.flow.as_ref().is_some_and(|flow| flow.is_remaking(task)),
        };
        let tasks = tasks.iter().map(describe).collect();
        cx.act(Action::LookUp(Box::new(Lookup { job: self.id, ticket, batch: batch.clone(), tasks })));
        true
    }

    pub(crate) fn awaits_lookup(&self, task: TaskNumber, ticket: u64) -> bool {
        self.lookups.is_awaited(task, ticket)
    }

    /// The makers of the temporaries that a task would read with this provision, and that are gone.
    pub(crate) fn makers_of_lost_inputs(&self, provision: &Provision) -> RangeSet {
        let is_gone = |maker| self.flow.as_ref().is_none_or(|flow| flow.holding_of(maker).is_none());
        provision
            .inputs
            .iter()
            .filter(|input| input.file.is_temporary && is_gone(input.maker))
            .map(|input| input.maker)
            .collect()
    }

    /// Takes the answer to a task's lookup, and gives the task for its backlog.
    pub(crate) fn on_looked_up(&mut self, task: TaskNumber, provision: Provision, now: Instant) -> Feed {
        let mut bytes_by_node = BTreeMap::new();
        for input in provision.inputs.iter().filter(|input| input.file.is_temporary) {
            if let Some(holding) = self.flow.as_ref().and_then(|flow| flow.holding_of(input.maker)) {
                let bytes: &mut u64 = bytes_by_node.entry(holding.node).or_default();
                *bytes = bytes.saturating_add(input.file.input.bytes());
            }
        }
        self.lookups.on_answered(task, provision);
        self.fed.insert(task);
        Feed {
            batch: self.batch_of(task).clone(),
            tasks: (task..task + 1).into(),
            change: self.amendments.of(task),
            home: Home::new(bytes_by_node, now),
        }
    }

    /// Hands over the histories of tasks that go into a backlog.
    pub(crate) fn take_histories(&mut self, tasks: &RangeSet) -> Vec<(TaskNumber, History)> {
        tasks
            .ranges()
            .flat_map(|range| Vec::from_iter(self.histories.extract_if(range, |_, _| true)))
            .collect()
    }

    /// `backlogs` are all of this job's.
    pub(crate) fn check_invariants(&self, backlogs: &[&Backlog]) -> Result<(), String> {
        let in_backlogs: u64 = backlogs.iter().map(|backlog| backlog.tasks().unfinished()).sum();
        ensure!(
            in_backlogs == self.fed.len(),
            "it has fed {} tasks, but its backlogs have {in_backlogs}",
            self.fed.len()
        );
        let tally = backlogs
            .iter()
            .fold(Tally::default(), |sum, backlog| sum.replacing(Tally::default(), Tally::of(backlog)));
        ensure!(tally == self.tally, "it counts {:?}, but its backlogs have {tally:?}", self.tally);
        ensure!(
            backlogs.iter().all(|backlog| backlog.bounds() == self.bounds_for(backlog)),
            "a backlog has outdated bounds"
        );
        if !self.is_kept_open {
            ensure!(!self.is_finished(), "it is open, though every task has its result");
            ensure!(!self.must_halt(), "it is open, though enough tasks have failed to halt it");
        }
        if let Some(most) = self.controls.max_running.filter(|_| !self.may_exceed_max_running) {
            // A run that was found at its supplier was running anyway, and may exceed the limit.
            let active = backlogs.iter().flat_map(|backlog| backlog.runs().iter_active());
            let assigned = active.filter(|(_, run)| run.assigned_at.is_some()).count();
            ensure!(assigned as u64 <= most, "it was given {assigned} runs, though max_running is {most}");
        }
        let under_way = self.ready.len() + self.lookups.asked().len() + self.fed.len();
        self.flow.as_ref().map_or(Ok(()), |flow| flow.check_invariants(under_way))
    }
}
