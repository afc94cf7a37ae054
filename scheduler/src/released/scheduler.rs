//! The released scheduler.

use std::time::Duration;

use troc_model::internal::{Build, Instant};
use troc_model::rules::Value;
use troc_model::{JobId, Needs, NodeId, SiteId, TaskNumber};

use super::{Action, Event, Explanation, Peer};
use crate::internal::{
    self, Assessment, Attendance, Favours, Progress, Role, RunId, Service, Settings, Unscored,
};
use crate::pool::Load;

/// All of one node's decisions about work.
///
/// Give it each event with [`handle`](Self::handle), then carry out what [`poll`](Self::poll)
/// gives, in order. The time is any clock that never goes back and that counts suspension. At a
/// start, give it the recorded accounts and the unfinished jobs before any message.
pub struct Scheduler(pub(crate) internal::Scheduler);

impl Scheduler {
    /// `incarnation` must be greater at each start of the node. Together with the node's id, it seeds the
    /// scheduler's random choices.
    pub fn new(own: Peer, incarnation: u64, capacity: Needs, settings: Settings) -> Self {
        let own = internal::Peer { build: Build::CURRENT, ..own.into() };
        Self(internal::Scheduler::new(own, incarnation, capacity.into(), settings))
    }

    /// Changes the settings.
    pub fn configure(&mut self, settings: Settings) {
        self.0.configure(settings);
    }

    /// Takes one event.
    pub fn handle(&mut self, now: Duration, event: Event) {
        self.0.handle(Instant::at(now), event.into());
    }

    /// The next thing to do.
    pub fn poll(&mut self) -> Option<Action> {
        std::iter::from_fn(|| self.0.poll()).find_map(Action::of)
    }

    /// Why an open job, or one of its tasks that has no result, is where it is.
    pub fn explain(&self, job: JobId, task: Option<TaskNumber>) -> Option<Explanation> {
        self.0.explain(job, task).map(Explanation::from)
    }

    /// Where a job stands, if it is open.
    pub fn progress(&self, job: JobId) -> Option<Progress> {
        self.0.progress(job)
    }

    /// The runs of a job that have a slot, each with its supplier and, if that is known, how long it has run.
    pub fn running(&self, job: JobId) -> Vec<(RunId, NodeId, Option<Duration>)> {
        self.0.running(job)
    }

    /// This site's dealings with each other site, as far as this node has heard of them.
    pub fn ledger(&self) -> impl Iterator<Item = (SiteId, Favours)> + '_ {
        self.0.ledger()
    }

    /// This node's roles in the tree of its site.
    pub fn roles(&self) -> Vec<Role> {
        self.0.roles()
    }

    /// Whether the node has found its site's tree, or has found that it is alone.
    pub fn is_placed(&self) -> bool {
        self.0.is_placed()
    }

    /// How many of this node's slots are in use.
    pub fn slots_in_use(&self) -> u32 {
        self.0.slots_in_use()
    }

    /// How many tasks are paused on this node.
    pub fn paused(&self) -> u32 {
        self.0.paused()
    }

    /// Whether the node runs tasks.
    pub fn service(&self) -> Service {
        self.0.service()
    }

    /// Why the node takes no work from other nodes, if it takes none.
    pub fn unavailable(&self) -> Option<String> {
        self.0.unavailable()
    }

    /// Whether every checkpoint and result that this node has, or is waiting for, has gone to its owner,
    /// apart from owners that do not answer.
    pub fn has_handed_over(&self) -> bool {
        self.0.has_handed_over()
    }

    /// What the site's pools need to know of this node's jobs.
    pub fn load(&self) -> Load {
        self.0.load()
    }

    /// The context that rules can read on this node: each name, with its value and quality
    /// unless it is missing.
    pub fn context(&self) -> Vec<(String, Option<(Value, f64)>)> {
        self.0.context()
    }

    /// What the rules of this node and its site say of any new job. Rules that depend on
    /// the job are left out.
    pub fn assessment(&self) -> Assessment {
        self.0.assessment()
    }

    /// The rules that [`Self::assessment`] leaves out.
    pub fn rules_per_job(&self) -> Vec<Unscored> {
        self.0.rules_per_job()
    }

    /// The attendance to give to the scheduler of the node's next start.
    pub fn attendance(&self) -> Attendance {
        self.0.attendance()
    }

    /// Whether the node has no open job, and no run or result of any owner.
    pub fn is_idle(&self) -> bool {
        self.0.is_idle()
    }
}
