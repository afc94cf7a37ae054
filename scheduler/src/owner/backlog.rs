//! The tasks of one job that have no result yet, and the runs that they have or need.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use troc_model::internal::{Needs, Outcome, Request};
use troc_model::{Checkpoint, GridId, JobId, JobSpec, NodeId, TaskNumber};

use super::checkpoints::Handover;
use super::history::History;
use super::opinions::Opinion;
use super::pending::Pending;
use super::timing::TaskTimes;
use crate::context::Context;
use crate::internal::{Peer, RunId, SupplierStatus, Workload};
use crate::message::{Phase, Serial};
use crate::workload::ItemId;

/// Past so many particular tasks, a node that could add to them gets no ordinary one.
const MAX_PARTICULAR: usize = 256;
/// The most work that is believed of a run whose start this node did not see.
const MOST_UNSEEN_WORK: Duration = Duration::from_secs(366 * 86_400);
const LONGEST_PAUSE: Duration = Duration::from_secs(64);

#[derive(Clone, Copy, PartialEq)]
pub(super) enum State {
    Staging,
    /// Since then, as for the next.
    Ready(Duration),
    Running(Duration),
    Storing {
        has_failed: bool,
    },
}

pub(super) struct Run {
    pub(super) supplier: Peer,
    /// Unknown for a run that was found at its supplier.
    pub(super) assigned: Option<Duration>,
    pub(super) state: State,
    /// The inputs that it is bringing to its supplier.
    pub(super) brings: Vec<ItemId>,
    /// The idle node for which it has been recalled.
    pub(super) heir: Option<NodeId>,
    /// The work in the checkpoint that it was given.
    pub(super) base: Duration,
    /// What its supplier last said of it, and when.
    pub(super) reported: (Phase, Duration),
    pub(super) handover: Handover,
}

impl Run {
    pub(super) fn new(supplier: Peer, assigned: Option<Duration>, brings: Vec<ItemId>) -> Self {
        let (base, handover, reported) =
            (Duration::ZERO, Handover::default(), (Phase::Staging, Duration::ZERO));
        Self { supplier, assigned, state: State::Staging, brings, heir: None, base, reported, handover }
    }

    /// No more of what its supplier claims than there has been time for.
    pub(super) fn believable(&self, work: Duration, now: Duration) -> Duration {
        work.min(self.assigned.map_or(MOST_UNSEEN_WORK, |assigned| self.base + (now - assigned)))
    }

    /// How long its task has run, in this run and before.
    pub(super) fn progress(&self, now: Duration) -> Duration {
        let work = match self.reported {
            (Phase::Running(work), time) => work.saturating_add(now - time),
            (phase, _) => phase.work().unwrap_or(self.base),
        };
        self.believable(work, now)
    }

    pub(super) fn is_storing(&self) -> bool {
        matches!(self.state, State::Storing { .. })
    }

    pub(super) fn has_failed(&self) -> bool {
        self.state == State::Storing { has_failed: true }
    }
}

/// Why a job holds back, with the time at which it stops doing so in any case.
#[derive(Clone, Copy, PartialEq)]
pub(super) enum Hold {
    /// It runs nothing until suppliers have said what they have of it.
    Reconciling(Duration),
    /// It moves no input until suppliers have said which they hold.
    Probing(Duration),
    /// It runs nothing until suppliers have said how good they are, and what the rules make of it.
    Choosing(Duration),
}

/// Which nodes have heard of the owner's demand since a job was opened.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Reach {
    None,
    /// There may be more to try.
    Some,
    All,
}

/// A node that could not stage or launch a task of the job.
pub(super) struct Pause {
    length: Duration,
    until: Duration,
    pub(super) outcome: Outcome,
}

pub(super) struct Backlog {
    pub(super) id: JobId,
    pub(super) workload: Arc<Workload>,
    pub(super) request: Arc<Request>,
    pub(super) has_soft_rules: bool,
    pub(super) opinions: BTreeMap<NodeId, Opinion>,
    pub(super) deadline: Option<Duration>,
    /// The nodes that are enough for that, unless it takes all.
    pub(super) recruits: Option<BTreeSet<NodeId>>,
    /// Its place among the jobs, by age.
    pub(super) order: u64,
    /// When it was opened.
    pub(super) arrived: Duration,
    pub(super) reach: Reach,
    /// Whether other nodes were known when it was opened.
    pub(super) knew_suppliers: bool,
    pub(super) hold: Option<Hold>,
    /// The nodes that have yet to say which inputs they hold.
    pub(super) probing: BTreeSet<NodeId>,
    pub(super) waiting_since: Option<Duration>,
    /// When a run last began or ended.
    pub(super) stirred: Duration,
    /// How many failures are stored.
    pub(super) failed: u64,
    /// How many are being stored.
    failing: u64,
    pub(super) pending: Pending,
    /// Tasks that wait for another node or site than they have had.
    pub(super) particular: BTreeSet<TaskNumber>,
    /// Tasks that could use a second run.
    pub(super) stragglers: BTreeSet<TaskNumber>,
    pub(super) runs: BTreeMap<RunId, Run>,
    /// How many of those are not being stored.
    pub(super) active: u64,
    /// The runs that have started and are not yet taken for stragglers, the oldest first.
    pub(super) started: BTreeSet<(Duration, RunId)>,
    pub(super) histories: BTreeMap<TaskNumber, History>,
    pub(super) pauses: BTreeMap<NodeId, Pause>,
    /// The nodes that have declined it, until when that holds, and why.
    pub(super) declines: BTreeMap<NodeId, (Duration, Arc<str>)>,
    pub(super) times: TaskTimes,
}

impl Backlog {
    pub(super) fn new(
        id: JobId,
        workload: Arc<Workload>,
        is_from_here: bool,
        order: u64,
        grouping: bool,
    ) -> Self {
        let request = Request::of(workload.job.plan(), is_from_here);
        Self {
            id,
            has_soft_rules: request.rules().is_ok_and(|rules| rules.iter().any(|rule| rule.weight.is_some())),
            request: request.into(),
            opinions: BTreeMap::new(),
            deadline: None,
            recruits: None,
            pending: Pending::new(workload.clone(), grouping),
            workload,
            order,
            arrived: Duration::ZERO,
            reach: Reach::None,
            knew_suppliers: false,
            hold: None,
            probing: BTreeSet::new(),
            waiting_since: None,
            stirred: Duration::ZERO,
            failed: 0,
            failing: 0,
            particular: BTreeSet::new(),
            stragglers: BTreeSet::new(),
            runs: BTreeMap::new(),
            active: 0,
            started: BTreeSet::new(),
            histories: BTreeMap::new(),
            pauses: BTreeMap::new(),
            declines: BTreeMap::new(),
            times: TaskTimes::default(),
        }
    }

    pub(super) fn spec(&self) -> &JobSpec {
        self.workload.job.plan().spec()
    }

    pub(super) fn needs(&self) -> Needs {
        self.workload.job.plan().task_needs()
    }

    /// Why the job's submitter does not want it on a node that is in these grids, if so.
    pub(super) fn exclusion(
        &self,
        peer: Peer,
        grids: Option<&[GridId]>,
        cx: &Context,
    ) -> Option<SupplierStatus> {
        let is_outside = |grid| !grids.is_some_and(|grids| grids.contains(&grid));
        match self.spec() {
            _ if peer.site == cx.own.site => None,
            spec if spec.site_only => Some(SupplierStatus::OtherSite),
            spec if spec.grid.is_none() => peer.is_stranger.then_some(SupplierStatus::Stranger),
            spec => spec.grid.is_some_and(is_outside).then_some(SupplierStatus::OtherGrid),
        }
    }

    /// How many sites must agree on a result.
    pub(super) fn quorum(&self) -> u32 {
        self.spec().verify.unwrap_or(1)
    }

    pub(super) fn has_waiting(&self) -> bool {
        self.pending.len() > 0 || !self.particular.is_empty()
    }

    pub(super) fn has_rules(&self) -> bool {
        !self.request.require.is_empty() || !self.request.avoid.is_empty()
    }

    /// Whether a task lacks a run.
    pub(super) fn waits(&self, task: TaskNumber) -> bool {
        self.pending.contains(task) || self.particular.contains(&task)
    }

    pub(super) fn checkpoint(&self, task: TaskNumber) -> Option<&Checkpoint> {
        self.histories.get(&task)?.checkpoint.as_ref()
    }

    /// The work in that.
    pub(super) fn saved_work(&self, task: TaskNumber) -> Duration {
        self.checkpoint(task).map_or(Duration::ZERO, |checkpoint| checkpoint.work)
    }

    /// How many more runs it may have now.
    pub(super) fn headroom(&self) -> u64 {
        match self.hold {
            Some(Hold::Reconciling(_) | Hold::Choosing(_)) => 0,
            // It is halted as soon as those failures are stored.
            _ if self.spec().halt_after.is_some_and(|most| self.failed + self.failing >= most) => 0,
            _ => self.spec().max_running.unwrap_or(u64::MAX).saturating_sub(self.active),
        }
    }

    pub(super) fn runs_of(&self, task: TaskNumber) -> impl Iterator<Item = (RunId, &Run)> + Clone {
        let first = RunId::new(self.id, task, 0, Serial::default());
        self.runs.range(first..).take_while(move |(id, _)| id.task == task).map(|(&id, run)| (id, run))
    }

    pub(super) fn next_attempt(&self, task: TaskNumber) -> u32 {
        let spent = self.histories.get(&task).map_or(0, |history| history.attempts);
        self.runs_of(task).map(|(id, _)| id.attempt).fold(spent, u32::max).saturating_add(1)
    }

    pub(super) fn add_run(&mut self, id: RunId, run: Run) {
        self.active += u64::from(!run.is_storing() && !id.is_prefetch());
        self.failing += u64::from(run.has_failed());
        self.runs.insert(id, run);
        self.reconsider(id.task);
    }

    /// The caller must [reconsider](Self::reconsider) the task, unless it has its result.
    pub(super) fn remove_run(&mut self, id: RunId) -> Option<Run> {
        let run = self.runs.remove(&id)?;
        self.active -= u64::from(!run.is_storing() && !id.is_prefetch());
        self.failing -= u64::from(run.has_failed());
        match run.state {
            State::Staging => self.pending.forget(run.supplier.node, &run.brings),
            State::Running(since) => _ = self.started.remove(&(since, id)),
            State::Ready(_) | State::Storing { .. } => {}
        }
        Some(run)
    }

    /// Has a task without a result wait for as many runs as it lacks.
    pub(super) fn reconsider(&mut self, task: TaskNumber) {
        if task == 0 {
            return;
        }
        let (history, runs) = (self.histories.get(&task), self.runs_of(task));
        let (is_open, live) = (!runs.clone().any(|(_, run)| run.is_storing()), runs.count() as u32);
        let votes = history.map_or(0, History::most_votes);
        let lacks_run = is_open && live + votes < self.quorum();
        let is_particular = live + votes > 0 || history.is_some_and(|history| !history.unable.is_empty());
        let straggles = is_open && live == 1 && history.is_some_and(|history| history.straggles);
        self.pending.set_waiting(task, lacks_run && !is_particular);
        for (tasks, is_in) in
            [(&mut self.particular, lacks_run && is_particular), (&mut self.stragglers, straggles)]
        {
            _ = if is_in { tasks.insert(task) } else { tasks.remove(&task) };
        }
    }

    /// Whether a task's past lets it run on a node.
    pub(super) fn allows(&self, task: TaskNumber, peer: Peer) -> bool {
        let clashes = |other: Peer| other.node == peer.node || self.quorum() > 1 && other.site == peer.site;
        let bars = |history: &History| history.unable.contains(&peer.node) || history.has_voted(peer.site);
        !self.histories.get(&task).is_some_and(bars)
            && !self.runs_of(task).any(|(_, run)| clashes(run.supplier))
    }

    /// Of these tasks, those that a node may run.
    pub(super) fn allowed<'a>(
        &'a self,
        tasks: &'a BTreeSet<TaskNumber>,
        peer: Peer,
    ) -> impl Iterator<Item = TaskNumber> + 'a {
        tasks.iter().copied().take(2 * MAX_PARTICULAR).filter(move |&task| self.allows(task, peer))
    }

    /// Whether a node gets ordinary tasks. One that has failed the job gets a pause, unless `all`
    /// have: then the fault may lie with some tasks, and the others must get their turn.
    pub(super) fn trusts(&self, now: Duration, node: NodeId, mut all: impl Iterator<Item = Peer>) -> bool {
        let has_room = self.particular.len() < MAX_PARTICULAR;
        match self.pauses.get(&node) {
            Some(pause) => {
                has_room && (now >= pause.until || all.all(|other| self.pauses.contains_key(&other.node)))
            }
            None => has_room || self.quorum() == 1,
        }
    }

    pub(super) fn pause(&mut self, now: Duration, node: NodeId, outcome: Outcome) {
        let length = self
            .pauses
            .get(&node)
            .map_or(Duration::from_secs(1), |pause| LONGEST_PAUSE.min(pause.length * 2));
        self.pauses.insert(node, Pause { length, until: now + length, outcome });
    }
}
