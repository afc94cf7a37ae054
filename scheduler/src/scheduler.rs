//! One node's owner, supplier, ledger and place in the tree, behind one door.

use std::time::Duration;

use troc_model::rules::Value;
use troc_model::{JobId, Needs, NodeId, SiteId, TaskNumber};

use crate::context::Context;
use crate::enquiry::Enquiries;
use crate::ledger::{Gossip, Ledger};
use crate::message::{Body, ToOwner};
use crate::owner::Owner;
use crate::pool::Load;
use crate::supplier::Supplier;
use crate::tree::Tree;
use crate::{
    Action, Assessment, Attendance, Event, Explanation, Favours, Message, Peer, Progress, Role, RunId,
    Search, Service, Settings, SiteRules, Unscored,
};

/// How often a scheduler needs an [`Event::Tick`].
pub const TICK: Duration = Duration::from_secs(1);
/// How often a node answers itself within one event, and how long it then pauses.
const MAX_OWN_ROUNDS: usize = 32;
const OWN_PAUSE: Duration = Duration::from_millis(50);

/// All of one node's decisions about work.
///
/// Give it each event with [`handle`](Self::handle), then carry out what [`poll`](Self::poll)
/// gives, in order. The time is any clock that never goes back and that counts suspension. At a
/// start, give it the recorded accounts and the unfinished jobs before any message.
pub struct Scheduler {
    context: Context,
    owner: Owner,
    supplier: Supplier,
    ledger: Ledger,
    gossip: Gossip,
    tree: Tree,
    enquiries: Enquiries,
    last_tick: Option<Duration>,
}

impl Scheduler {
    /// `incarnation` must be greater at each start of the node. With the node's id, it is the seed.
    pub fn new(own: Peer, incarnation: u64, capacity: Needs, settings: Settings) -> Self {
        Self {
            context: Context::new(own, incarnation, settings),
            owner: Owner::new(own, capacity.cpus),
            supplier: Supplier::new(capacity),
            ledger: Ledger::default(),
            gossip: Gossip::default(),
            tree: Tree::default(),
            enquiries: Enquiries::default(),
            last_tick: None,
        }
    }

    /// Changes the settings.
    pub fn configure(&mut self, settings: Settings) {
        self.context.settings = settings;
    }

    /// Takes one event.
    pub fn handle(&mut self, now: Duration, event: Event) {
        let Self { context: cx, owner, supplier, ledger, gossip, tree, enquiries, .. } = self;
        cx.now = now;
        match event {
            Event::Tick => {
                // A node that was suspended cannot blame others for the silence.
                if self.last_tick.replace(now).is_some_and(|last| now > last + 3 * TICK) {
                    owner.excuse_silence();
                    supplier.excuse_silence(now);
                    tree.excuse_silence(now);
                }
                tree.on_tick(supplier.summary(cx), cx);
                owner.on_tick(cx);
                supplier.on_tick(ledger, cx);
                gossip.on_tick(tree, ledger, cx);
                enquiries.on_tick(now);
                ledger.save(cx);
            }
            Event::Woken => owner.on_woken(cx),
            Event::Received(from, message) => self.deliver(from, message),
            Event::Opened(opening) => owner.on_opened(opening, cx),
            Event::Canceled(id) => owner.on_canceled(id, cx),
            Event::Found(peer, grids) if peer.site != cx.own.site => owner.on_found(peer, grids, cx),
            Event::Found(peer, _) => tree.on_found(peer, cx),
            Event::Searched(Search::Site) => tree.on_searched(),
            Event::Searched(Search::OtherSites) => owner.on_searched(cx),
            Event::Stored(run) => owner.on_stored(run, cx),
            Event::NotStored(run, reason) => owner.on_not_stored(run, &reason, cx),
            Event::Recorded(accounts) => ledger.on_recorded(accounts, cx.own.node),
            Event::Looked(node, job, places) => cx.tell_owner(node, ToOwner::Holding { job, places }),
            Event::Declined(node, run, reason) => supplier.on_declined(node, run, reason, ledger, cx),
            Event::Expelled(node) => {
                owner.drop_supplier(node, None, cx);
                supplier.on_expelled(node, ledger, cx);
            }
            Event::Staged(node, run) => supplier.on_staged(node, run, ledger, cx),
            Event::Ended(node, run, ending) => supplier.on_ended(node, run, ending, ledger, cx),
            Event::Saved(node, run, state) => supplier.on_saved(node, run, state, cx),
            Event::Vacated(node, run, state) => supplier.on_vacated(node, run, state, ledger, cx),
            Event::Kept(run, checkpoint) => owner.on_kept(run, checkpoint, cx),
            Event::Ruled(book) => supplier.on_conditions(|conditions| conditions.book = *book, ledger, cx),
            Event::SiteRuled(rules) => _ = self.adopt(rules),
            Event::Observed(sensor, observation) => {
                supplier.on_conditions(|conditions| conditions.observe(sensor, observation, now), ledger, cx);
            }
            Event::Gauged(gauges) => supplier.on_gauged(gauges),
            Event::Remembered(attendance) => {
                supplier.attendance = attendance;
                supplier.attendance.depart(now);
            }
            Event::Serving(service) => supplier.on_service(service, ledger, cx),
            Event::Enquired(node) => enquiries.ask(node, cx),
            Event::Resized(capacity) => supplier.on_resized(capacity, ledger, cx),
            Event::Moved(site) => {
                ledger.save(cx);
                if std::mem::replace(&mut cx.own.site, site) != site {
                    (*ledger, cx.site_rules) = Default::default();
                    supplier.on_conditions(|conditions| conditions.site_rules.clear(), ledger, cx);
                }
                tree.on_moved(cx);
                owner.on_moved(cx);
                supplier.on_moved(ledger, cx);
            }
            Event::Stopping => {
                tree.on_stopping(cx);
                owner.on_stopping(cx);
                supplier.on_stopping(ledger, cx);
                ledger.save(cx);
            }
        }
        self.deliver_own();
    }

    /// The owner and the supplier may never agree, as when a demand shrinks the lease that prompted it.
    /// Pausing lets in the events that end this.
    fn deliver_own(&mut self) {
        for _ in 0..MAX_OWN_ROUNDS {
            if self.context.to_self.is_empty() {
                return;
            }
            for message in std::mem::take(&mut self.context.to_self) {
                self.deliver(self.context.own, message);
            }
        }
        self.context.wake_at(self.context.now + OWN_PAUSE);
    }

    fn deliver(&mut self, from: Peer, Message { serial, body }: Message) {
        let Self { context: cx, ledger, .. } = self;
        self.tree.on_heard(from.node);
        match body {
            Body::Tree(message) => {
                self.tree.on_message(from, message, ledger, cx);
                self.tree.met.drain(..).for_each(|mate| Gossip::greet(mate, ledger, cx));
            }
            Body::Owner(message) => self.owner.on_message(from, serial, message, cx),
            Body::Supplier(message) => self.supplier.on_message(from, serial, message, ledger, cx),
            Body::Offer { round, slots } => self.owner.on_offer(from, round, slots, cx),
            Body::Sought { round, nodes, coverage } => {
                self.owner.on_sought(from, round, (nodes, coverage), cx)
            }
            Body::Ledger(message) => Gossip::on_message(from, message, ledger, cx),
            Body::SiteRules(_) if from.site != cx.own.site => {}
            Body::SiteRules(rules) if rules.version < cx.site_rules.version => {
                cx.send(from.node, Body::SiteRules(cx.site_rules.clone()));
            }
            Body::SiteRules(rules) => {
                if self.adopt(rules) {
                    self.context.act(Action::RecordSiteRules(self.context.site_rules.clone()));
                }
            }
            Body::Enquiry => cx.send(from.node, Body::Card(self.supplier.card(from, cx))),
            Body::Card(card) => self.enquiries.on_card(from.node, card, self.owner.indices(from.node), cx),
        }
    }

    /// Takes up the site's rules if they are newer, and says whether they were.
    fn adopt(&mut self, rules: SiteRules) -> bool {
        let cx = &mut self.context;
        let Some(parsed) = rules.parse().filter(|_| rules.version > cx.site_rules.version) else {
            return false;
        };
        cx.site_rules = rules;
        self.supplier.on_conditions(|conditions| conditions.site_rules = parsed, &mut self.ledger, cx);
        self.tree
            .neighbours(cx)
            .into_iter()
            .for_each(|mate| cx.send(mate, Body::SiteRules(cx.site_rules.clone())));
        true
    }

    /// The next thing to do.
    pub fn poll(&mut self) -> Option<Action> {
        self.context.actions.pop_front()
    }

    /// Where a job stands, if it is open.
    pub fn progress(&self, job: JobId) -> Option<Progress> {
        self.owner.progress(job, &self.context)
    }

    /// The runs of a job that have a slot: where, and for how long if that is known.
    pub fn running(&self, job: JobId) -> Vec<(RunId, NodeId, Option<Duration>)> {
        self.owner.running(job, &self.context).collect()
    }

    /// Why an open job, or one of its tasks that has no result, is where it is.
    pub fn explain(&self, job: JobId, task: Option<TaskNumber>) -> Option<Explanation> {
        self.owner.explain(job, task, &self.context)
    }

    /// This site's dealings with each other site, as far as this node has heard of them.
    pub fn ledger(&self) -> impl Iterator<Item = (SiteId, Favours)> + '_ {
        self.ledger.totals()
    }

    /// This node's roles in the tree of its site.
    pub fn roles(&self) -> Vec<Role> {
        self.tree.roles(&self.context)
    }

    /// Whether the node has found that tree, or that it is alone.
    pub fn is_placed(&self) -> bool {
        self.tree.is_placed(&self.context)
    }

    /// How many of this node's slots are in use.
    pub fn slots_in_use(&self) -> u32 {
        self.supplier.in_use().cpus
    }

    /// How many tasks are paused here.
    pub fn paused(&self) -> u32 {
        self.supplier.paused()
    }

    /// Whether it runs tasks.
    pub fn service(&self) -> Service {
        self.supplier.service
    }

    /// Why it takes no work from other nodes, if so.
    pub fn unavailable(&self) -> Option<String> {
        self.supplier.unavailable(false, &self.context)
    }

    /// Whether every checkpoint and result that this node has, or is waiting for, has gone to its owner,
    /// apart from owners that do not answer.
    pub fn has_handed_over(&self) -> bool {
        self.supplier.has_handed_over(self.context.now)
    }

    pub(crate) fn is_awaited(&self) -> bool {
        self.supplier.is_awaited(self.context.now)
    }

    /// What the site's pools need to know of this node's jobs.
    pub fn load(&self) -> Load {
        self.owner.load(&self.context)
    }

    /// This node's context by name, each with its value and quality unless it is missing.
    pub fn context(&self) -> Vec<(String, Option<(Value, f64)>)> {
        self.supplier.context(&self.context)
    }

    /// What the rules of this node and its site say of any new job. Those that depend on the job are left out.
    pub fn assessment(&self) -> Assessment {
        self.supplier.assess_any(&self.context)
    }

    /// The rules that [`Self::assessment`] leaves out.
    pub fn rules_per_job(&self) -> Vec<Unscored> {
        self.supplier.rules_per_job()
    }

    /// What to give the node's next start.
    pub fn attendance(&self) -> Attendance {
        self.supplier.attendance
    }

    /// Whether the node has no open job, and nothing of another's.
    pub fn is_idle(&self) -> bool {
        self.owner.is_idle() && self.supplier.is_idle()
    }
}
