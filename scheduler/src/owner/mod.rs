//! The owner: it announces demand, fills the slots that it is leased, and accepts one result a task.

mod backlog;
mod canvass;
mod checkpoints;
mod explain;
mod history;
mod leases;
mod load;
mod opinions;
mod pending;
mod placement;
mod preference;
mod relief;
mod results;
mod roster;
mod timing;

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use troc_model::{JobId, NodeId};

use self::backlog::{Backlog, Hold, Reach};
use self::canvass::Canvass;
use self::placement::Turn;
use self::roster::Roster;
use self::timing::Rate;
use crate::context::Context;
use crate::indices::Indices;
use crate::internal::{Action, Opening, Peer, RunId};
use crate::message::{ToSupplier, Want};

/// How long a new job waits to hear where its inputs are.
const PROBE_TIME: Duration = Duration::from_millis(300);
/// How long one that is particular about its nodes waits to hear from them.
const CHOOSING_TIME: Duration = Duration::from_secs(1);
/// How many of a job's inputs, the largest, suppliers are asked about.
const MAX_PROBED: usize = 4096;

pub(crate) struct Owner {
    jobs: BTreeMap<JobId, Backlog>,
    /// The jobs that could use a slot, the next to be served first.
    turns: BTreeSet<Turn>,
    /// The jobs that have a [`Hold`].
    held: BTreeSet<JobId>,
    roster: Roster,
    /// The runs for which this node is sending an input out for the first time, each with the time
    /// after which it is taken to be stuck.
    admitted: BTreeMap<RunId, Duration>,
    rate: Rate,
    opened: u64,
    canvass: Canvass,
    has_stopped: bool,
}

impl Owner {
    pub(crate) fn new(own: Peer, slots: u32) -> Self {
        let mut roster = Roster::default();
        roster.meet(own, slots);
        Self {
            jobs: BTreeMap::new(),
            turns: BTreeSet::new(),
            held: BTreeSet::new(),
            roster,
            admitted: BTreeMap::new(),
            rate: Rate::default(),
            opened: 0,
            canvass: Canvass::default(),
            has_stopped: false,
        }
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.jobs.is_empty()
    }

    pub(crate) fn indices(&self, node: NodeId) -> Indices {
        self.roster.links.get(&node).map(|link| link.indices).unwrap_or_default()
    }

    fn nodes(&self) -> Vec<NodeId> {
        self.roster.links.keys().copied().collect()
    }

    pub(crate) fn on_opened(
        &mut self,
        Opening { id, workload, tasks, failed, resumed, is_from_here, age, checkpoints }: Opening,
        cx: &mut Context,
    ) {
        self.opened += 1;
        cx.served.arrived += tasks.len();
        let is_new = !self.jobs.contains_key(&id);
        self.jobs.entry(id).or_insert_with(|| {
            let mut backlog = Backlog::new(id, workload, is_from_here, self.opened, cx.settings.grouping);
            backlog.arrived = cx.now;
            backlog.knew_suppliers = self.roster.links.len() > 1;
            backlog.deadline = backlog.spec().deadline.map(|time| cx.now + time.0.saturating_sub(age));
            if resumed {
                backlog.hold = Some(Hold::Reconciling(cx.now + cx.settings.lost_after.0));
            } else if backlog.is_choosy() {
                backlog.hold = Some(Hold::Choosing(cx.now + CHOOSING_TIME));
                cx.wake_at(cx.now + CHOOSING_TIME);
            } else if cx.settings.affinity && !backlog.workload.items.is_empty() {
                backlog.hold = Some(Hold::Probing(cx.now + PROBE_TIME));
                cx.wake_at(cx.now + PROBE_TIME);
            }
            self.held.extend(backlog.hold.map(|_| id));
            backlog
        });
        self.change(id, cx, |backlog, _, _| {
            backlog.failed = failed;
            backlog.pending.add(&tasks);
            for (task, checkpoint) in checkpoints.into_iter().filter(|(task, _)| tasks.contains(*task)) {
                backlog.histories.entry(task).or_default().on_checkpoint(checkpoint);
            }
        });
        self.canvass(true, cx);
        self.make_way_for(id, cx);
        for node in self.nodes() {
            self.fill(node, cx);
            if is_new {
                self.probe(id, node, cx);
            }
            self.consult(node, Some(id), cx);
        }
    }

    /// Asks a supplier which of a job's inputs it holds.
    fn probe(&mut self, job: JobId, node: NodeId, cx: &mut Context) {
        let (Some(backlog), Some(link)) = (self.jobs.get_mut(&job), self.roster.links.get(&node)) else {
            return;
        };
        let blobs: Vec<_> = backlog.workload.items.iter().take(MAX_PROBED).map(|item| item.blob).collect();
        if cx.settings.affinity
            && !blobs.is_empty()
            && node != cx.own.node
            && link.unfitness(backlog, cx).is_none()
        {
            backlog.probing.insert(node);
            cx.tell_supplier(node, ToSupplier::Probe { job, blobs });
        }
    }

    /// Lets the jobs go on that have heard what they waited for.
    fn lift_holds(&mut self, cx: &mut Context) {
        let (mut lifted, unheard) = (false, &self.roster.unheard);
        self.held.retain(|job| {
            let Some(backlog) = self.jobs.get_mut(job) else { return false };
            let is_over = match backlog.hold {
                None => false,
                Some(Hold::Reconciling(end) | Hold::Probing(end) | Hold::Choosing(end)) if cx.now >= end => {
                    true
                }
                Some(Hold::Reconciling(_)) => backlog.reach == Reach::All && unheard.is_empty(),
                Some(Hold::Choosing(_)) => {
                    let has_judged = backlog.opinions.values().all(|opinion| opinion.assessment.is_some());
                    backlog.reach > Reach::None
                        && unheard.is_empty()
                        && backlog.probing.is_empty()
                        && has_judged
                }
                Some(Hold::Probing(_)) => {
                    (backlog.reach > Reach::None || backlog.knew_suppliers) && backlog.probing.is_empty()
                }
            };
            lifted |= backlog.hold.take_if(|_| is_over).is_some();
            backlog.hold.is_some()
        });
        if lifted {
            self.recruit(cx);
            self.offer_work(cx);
        }
    }

    pub(crate) fn on_woken(&mut self, cx: &mut Context) {
        self.lift_holds(cx);
        self.offer_work(cx);
    }

    pub(crate) fn on_canceled(&mut self, id: JobId, cx: &mut Context) {
        for node in self.drop_job(id, cx) {
            self.fill(node, cx);
        }
    }

    /// Gives the suppliers that had runs of it.
    fn drop_job(&mut self, id: JobId, cx: &mut Context) -> BTreeSet<NodeId> {
        let Some(backlog) = self.jobs.remove(&id) else { return BTreeSet::new() };
        self.turns.remove(&Turn::of(&backlog));
        for (&run, at) in &backlog.runs {
            self.admitted.remove(&run);
            self.roster.release(at.supplier.node, run, false, cx);
        }
        cx.act(Action::CloseJob(id));
        backlog.runs.values().map(|run| run.supplier.node).collect()
    }

    pub(crate) fn on_tick(&mut self, cx: &mut Context) {
        self.admitted.retain(|_, stuck| cx.now < *stuck);
        self.lift_holds(cx);
        self.find_stragglers(cx);
        if !self.turns.is_empty() {
            self.recruit(cx);
        }
        let any_has_rules = self.jobs.values().any(Backlog::has_rules);
        for node in self.nodes() {
            let Some(link) = self.roster.links.get_mut(&node) else { continue };
            // Its own messages may still arrive, on a new connection from a new address.
            if link.unread.take_if(|(_, sent)| cx.now >= *sent + cx.settings.lost_after.0).is_some() {
                cx.act(Action::Redial(node));
            }
            let judges = any_has_rules || link.grant.is_ruled;
            if link.asked.is_some_and(|asked| cx.now >= asked + cx.settings.lost_after.0) {
                self.drop_supplier(node, Some("its node stopped answering"), cx);
            } else if link.is_engaged() || !self.turns.is_empty() {
                self.refill(node, true, cx);
            } else if !self.roster.queueing.is_empty() {
                self.fill(node, cx);
            }
            if judges {
                self.consult(node, None, cx);
            }
        }
        self.fail_hopeless(cx);
        self.replicate(cx);
        self.conclude_round(cx);
        if self.jobs.is_empty() { self.rest(cx) } else { self.canvass(false, cx) }
    }

    pub(crate) fn excuse_silence(&mut self) {
        self.roster.links.values_mut().for_each(|link| (link.asked, link.unread) = (None, None));
    }

    pub(crate) fn on_moved(&mut self, cx: &mut Context) {
        self.canvass = Canvass::default();
        self.roster.links.entry(cx.own.node).and_modify(|link| link.peer = cx.own);
        for node in self.nodes() {
            if node != cx.own.node {
                self.drop_supplier(node, None, cx);
            }
        }
    }

    /// Suppliers keep their runs, for this node's next start to find.
    pub(crate) fn on_stopping(&mut self, cx: &mut Context) {
        for node in self.nodes() {
            if self.roster.links[&node].is_engaged() {
                self.roster.demand(node, Want::default(), 0, false, cx);
            }
        }
        (self.jobs, self.turns) = Default::default();
        (self.roster, self.has_stopped) = (Roster::default(), true);
    }

    /// Changes a job, keeps its turn in step, and closes it when nothing is left of it.
    fn change<T>(
        &mut self,
        id: JobId,
        cx: &mut Context,
        change: impl FnOnce(&mut Backlog, &mut Roster, &mut Context) -> T,
    ) -> Option<T> {
        let backlog = self.jobs.get_mut(&id)?;
        self.turns.remove(&Turn::of(backlog));
        let runs = backlog.runs.len();
        let result = change(backlog, &mut self.roster, cx);
        if backlog.runs.len() != runs {
            backlog.stirred = cx.now;
        }
        backlog.waiting_since = backlog.has_waiting().then(|| backlog.waiting_since.unwrap_or(cx.now));
        if !backlog.has_waiting() && backlog.runs.keys().next_back().is_none_or(|run| run.is_prefetch()) {
            self.drop_job(id, cx);
        } else if backlog.spec().halt_after.is_some_and(|most| backlog.failed >= most) {
            cx.act(Action::HaltJob(id));
            self.drop_job(id, cx);
        } else if backlog.has_waiting() || !backlog.stragglers.is_empty() {
            self.turns.insert(Turn::of(backlog));
        }
        Some(result)
    }
}
