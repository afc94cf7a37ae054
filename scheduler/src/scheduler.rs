//! One node's scheduler, which hands each event to its owner, supplier, head, ledger or part of the tree.

use std::collections::BTreeSet;
use std::time::Duration;

use troc_model::internal::{DiskOfRuns, Instant, Needs};
use troc_model::rules::Value;
use troc_model::{JobId, NodeId, RangeSet, SiteId, TaskNumber};

use crate::context::Context;
use crate::head::{Head, HeadLinks};
use crate::internal::{
    Action, Assessment, Attendance, Batch, Branch, Event, Explanation, Favours, GuestRun, Message, Peer,
    Progress, Role, RoleId, RunId, Search, Service, Settings, SiteRules, Unscored,
};
use crate::ledger::{Gossip, Ledger};
use crate::message::{Body, Serial, ToOwner};
use crate::owner::Owner;
use crate::parcel::Note;
use crate::pool::Load;
use crate::rules::ParsedSiteRules;
use crate::site_requirements::required_to_obey;
use crate::status::StatusRequests;
use crate::supplier::Supplier;
use crate::tree::Tree;

/// How often a scheduler needs an `Event::Tick`.
pub const TICK: Duration = Duration::from_secs(1);
/// A longer time between two ticks means that the node was suspended.
const SUSPENSION_TIME: Duration = TICK.saturating_mul(3);
/// How many times a node answers its own messages within one event.
const MAX_OWN_ROUNDS: usize = 32;
/// How long a node waits before it answers more of its own messages than that.
const OWN_PAUSE: Duration = Duration::from_millis(50);

/// All of one node's decisions about work.
///
/// Give it each event with [`handle`](Self::handle), then carry out what [`poll`](Self::poll)
/// gives, in order. At a start, give it the saved accounts and the unfinished jobs before any message.
pub struct Scheduler {
    context: Context,
    owner: Owner,
    supplier: Supplier,
    head: Head,
    head_links: HeadLinks,
    ledger: Ledger,
    gossip: Gossip,
    tree: Tree,
    status_requests: StatusRequests,
    last_tick: Option<Instant>,
}

impl Scheduler {
    /// `incarnation` must be greater at each start of the node. Together with the node's id, it seeds the
    /// scheduler's random choices.
    pub fn new(own: Peer, incarnation: u64, capacity: Needs, settings: Settings) -> Self {
        Self {
            context: Context::new(own, incarnation, settings),
            owner: Owner::new(own, capacity.cpus),
            supplier: Supplier::new(capacity),
            head: Head::default(),
            head_links: HeadLinks::default(),
            ledger: Ledger::default(),
            gossip: Gossip::default(),
            tree: Tree::default(),
            status_requests: StatusRequests::default(),
            last_tick: None,
        }
    }

    /// Changes the settings.
    pub fn configure(&mut self, settings: Settings) {
        self.context.settings = settings;
    }

    /// Takes one event.
    pub fn handle(&mut self, now: Instant, event: Event) {
        let Self { context: cx, owner, supplier, head, head_links, ledger, tree, status_requests, .. } = self;
        let earlier_actions = cx.actions.len();
        cx.set_now(now);
        match event {
            Event::Tick => self.on_tick(),
            Event::Woken => owner.on_woken(cx),
            Event::MessageReceived(from, message) => {
                self.note_site_requirements(from, &message);
                self.deliver(from, message);
            }
            Event::JobOpened(opening) => owner.on_loaded(opening.into(), cx),
            Event::JobLoaded(job) => owner.on_loaded(*job, cx),
            Event::JobSteered(job, steering) => owner.on_steered(job, steering, cx),
            Event::LookedUp(job, ticket, found) => owner.on_looked_up(job, ticket, found, cx),
            Event::OutputsChanged(run) => owner.on_outputs_changed(run, cx),
            Event::MendingBegan(job) => owner.on_mending_began(job),
            Event::MendingEnded(job, lost) => owner.on_mending_ended(job, lost, cx),
            Event::CheckpointLost(job, task) => owner.on_checkpoint_lost(job, task, cx),
            Event::JobCanceled(id) => owner.on_canceled(id, cx),
            Event::MemberFound(peer, grids) if peer.site != cx.own.site => owner.on_found(peer, grids, cx),
            Event::MemberFound(peer, _) => tree.on_member_found(peer, cx),
            Event::SearchEnded(Search::Site) => tree.on_lookup_ended(),
            Event::SearchEnded(Search::OtherSites) => owner.on_master_lookup_ended(cx),
            Event::ResultStored(run) => owner.on_stored(run, cx),
            Event::ResultAwaitsDisk(run, bytes) => owner.on_result_awaits_disk(run, bytes),
            Event::ResultNotStored(run, reason) => owner.on_not_stored(run, &reason, cx),
            Event::CheckpointStored(run, checkpoint) => owner.on_checkpoint_stored(run, checkpoint, cx),
            Event::AccountsSaved(accounts) => ledger.on_accounts_saved(accounts, cx.own.node),
            Event::CachedInputsChecked(node, job, places) => {
                cx.tell_owner(node, ToOwner::CachedInputs { job, places })
            }
            Event::RunDeclined(node, run, reason) => supplier.on_run_declined(node, run, reason, ledger, cx),
            Event::RunStaged(node, run) => supplier.on_run_staged(node, run, ledger, cx),
            Event::RunMeasured(node, run, usage) => supplier.on_run_measured(node, run, usage, ledger, cx),
            Event::RunEnded(node, run, ending) => supplier.on_run_ended(node, run, ending, ledger, cx),
            Event::CheckpointSaved(node, run, state) => supplier.on_checkpoint_saved(node, run, state, cx),
            Event::RunTerminated(node, run, state) => {
                supplier.on_run_terminated(node, run, state, ledger, cx)
            }
            Event::RulebookChanged(book) => {
                supplier.change_conditions(|conditions| conditions.book = *book, ledger, cx);
            }
            Event::SiteRulesStated(rules) => {
                self.adopt_site_rules(rules);
            }
            Event::SensorRead(sensor, observation) => {
                supplier.change_conditions(
                    |conditions| conditions.observe(sensor, observation, now),
                    ledger,
                    cx,
                );
            }
            Event::MachineMeasured(gauges) => supplier.on_machine_measured(gauges),
            Event::AttendanceLoaded(attendance) => supplier.on_attendance_loaded(attendance, now),
            Event::ServiceChanged(service) => supplier.on_service_changed(service, ledger, cx),
            Event::StatusRequested(node) => status_requests.ask(node, cx),
            Event::CapacityChanged(capacity) => supplier.on_capacity_changed(capacity, ledger, cx),
            Event::StocksChanged(stocks) => supplier.on_stocks_changed(stocks, ledger, cx),
            Event::UsersOverStorageQuota(users) => owner.on_users_over_storage_quota(users, cx),
            Event::GuestStopped(node, run) => supplier.on_guest_stopped(node, run, ledger, cx),
            Event::MemberExpelled(node) => {
                head.on_owner_expelled(node, cx);
                head_links.remove(node);
                owner.on_member_expelled(node, cx);
                supplier.on_member_expelled(node, ledger, cx);
            }
            Event::MembershipChanged(site) => self.on_membership_changed(site),
            Event::Stopping => {
                tree.on_stopping(cx);
                head.on_stopping();
                owner.on_stopping(cx);
                supplier.on_stopping(ledger, cx);
                ledger.save(cx);
            }
        }
        self.deliver_own_messages(earlier_actions);
    }

    fn on_tick(&mut self) {
        let Self {
            context: cx,
            owner,
            supplier,
            head,
            head_links,
            ledger,
            gossip,
            tree,
            status_requests,
            last_tick,
        } = self;
        // A node that was suspended cannot blame others for the silence.
        if last_tick.is_some_and(|last| cx.now() > last + SUSPENSION_TIME) {
            owner.excuse_silence(cx.now());
            supplier.excuse_silence(cx.now());
            tree.excuse_silence(cx.now());
        }
        *last_tick = Some(cx.now());
        cx.site_requirements.forget_stale(cx.now());
        tree.on_tick(supplier.summary(cx), cx);
        tree.report_state(supplier.worker_state(cx), cx);
        owner.on_tick(cx);
        head.on_tick(cx);
        head_links.on_tick(cx.now());
        supplier.on_tick(ledger, cx);
        gossip.on_tick(tree, ledger, cx);
        status_requests.on_tick(cx.now());
        ledger.save(cx);
    }

    fn on_membership_changed(&mut self, site: SiteId) {
        (self.head, self.head_links) = Default::default();
        let Self { context: cx, owner, supplier, ledger, tree, .. } = self;
        ledger.save(cx);
        if site != cx.own.site {
            cx.own.site = site;
            *ledger = Ledger::default();
            cx.site_rules = SiteRules::default();
            cx.own_site_requires = required_to_obey(&cx.site_rules);
            supplier.change_conditions(
                |conditions| conditions.site_rules = ParsedSiteRules::default(),
                ledger,
                cx,
            );
        }
        tree.on_membership_changed(cx);
        owner.on_membership_changed(cx);
        supplier.on_membership_changed(ledger, cx);
    }

    /// Delivers the messages between this node's own owner and supplier. The two may never agree, as when
    /// a demand shrinks the lease that prompted it, so after many rounds a pause lets other events in.
    ///
    /// `earlier_actions` is how many actions were waiting when the event came.
    fn deliver_own_messages(&mut self, mut earlier_actions: usize) {
        for _ in 0..MAX_OWN_ROUNDS {
            self.settle(earlier_actions);
            if self.context.to_self.is_empty() {
                return;
            }
            earlier_actions = self.context.actions.len();
            for message in std::mem::take(&mut self.context.to_self) {
                self.deliver(self.context.own, message);
            }
        }
        self.settle(earlier_actions);
        self.context.wake_at(self.context.now() + OWN_PAUSE);
    }

    /// Has the owner follow up on its changes. Then puts the new messages that must pass through a head into parcels,
    /// and sends the parcels that are due.
    fn settle(&mut self, earlier_actions: usize) {
        let Self { context: cx, owner, supplier, head, head_links, .. } = self;
        owner.settle(cx);
        if owner.has_heads() || !head_links.is_empty() {
            for action in cx.actions.split_off(earlier_actions) {
                let Action::SendMessage(node, message) = action else {
                    cx.act(action);
                    continue;
                };
                let direct = match message.body {
                    Body::Supplier(_) => owner.pack(node, message, cx),
                    Body::Owner(_) => head_links.pack(node, message, cx),
                    _ => Some(message),
                };
                cx.actions.extend(direct.map(|message| Action::SendMessage(node, message)));
            }
        }
        owner.send_parcels(cx);
        head_links.send_parcels(supplier, cx);
        head.send_parcels(cx);
    }

    fn deliver(&mut self, from: Peer, Message { serial, body, .. }: Message) {
        let Self { context: cx, ledger, .. } = self;
        self.tree.on_heard(from.node);
        match body {
            Body::Tree(message) => {
                self.tree.on_message(from, message, ledger, cx);
                for neighbour in self.tree.new_parents.drain(..) {
                    Gossip::on_new_neighbour(neighbour, ledger, cx);
                }
            }
            Body::WorkerState(state) => self.tree.on_worker_state(from, *state),
            Body::Owner(message) => self.owner.on_direct_message(from, serial, message, cx),
            Body::Supplier(message) => {
                if self.supplier.is_news(from.node, serial) {
                    self.head_links.remove(from.node);
                }
                self.supplier.on_message(from, serial, message, ledger, cx);
            }
            Body::Parcel(parcel) => match parcel.note {
                Note::OwnerToHead { .. } | Note::MemberToHead { .. } => {
                    self.head.on_parcel(from, serial, parcel, cx)
                }
                Note::HeadToMember { .. } => {
                    self.head_links.on_parcel(from, serial, parcel, &mut self.supplier, ledger, cx)
                }
                Note::HeadToOwner { .. } => self.owner.on_parcel(from, serial, parcel, cx),
                Note::OwnerExpelled if self.head_links.goes_through(from.node, parcel.appointment) => {
                    self.head_links.remove(parcel.appointment.owner);
                    self.supplier.on_member_expelled(parcel.appointment.owner, ledger, cx);
                }
                Note::OwnerExpelled => {}
            },
            Body::BranchOffer(offer) => self.owner.on_branch_offer(from, offer, cx),
            Body::Offer { round, slots } => self.owner.on_offer(from, serial, round, slots, cx),
            Body::SearchRelayed { round, nodes, coverage } => {
                self.owner.on_search_relayed(from, round, nodes, coverage, cx)
            }
            Body::Ledger(message) => Gossip::on_message(from, message, ledger, cx),
            Body::SiteRules(rules) => self.on_site_rules(from, rules),
            Body::StatusRequest => cx.send(from.node, Body::Status(self.supplier.status_for(from, cx))),
            Body::Status(status) => {
                self.status_requests.on_status(from.node, status, self.owner.indices(from.node), cx)
            }
        }
    }

    fn note_site_requirements(&mut self, from: Peer, message: &Message) {
        let cx = &mut self.context;
        let is_news = cx.site_requirements.note(from, message.site_requires, cx.now());
        // A node of the first release passes on no rules that it cannot read, so the site's newest rules
        // may never come along the tree. This node sends its own older rules, which the sender answers
        // with the newer ones.
        if is_news && from.site == cx.own.site && message.site_requires != cx.own_site_requires {
            cx.send(from.node, Body::SiteRules(cx.site_rules.clone()));
        }
    }

    fn on_site_rules(&mut self, from: Peer, rules: SiteRules) {
        let cx = &mut self.context;
        if from.site != cx.own.site {
            return;
        }
        if rules.version < cx.site_rules.version {
            cx.send(from.node, Body::SiteRules(cx.site_rules.clone()));
        } else if self.adopt_site_rules(rules) {
            self.context.act(Action::SaveSiteRules(self.context.site_rules.clone()));
        }
    }

    /// Takes up the site's rules and passes them on, if they are newer. Returns whether they were.
    fn adopt_site_rules(&mut self, rules: SiteRules) -> bool {
        let cx = &mut self.context;
        if rules.version <= cx.site_rules.version {
            return false;
        }
        let rules = rules.bounded();
        if rules == cx.site_rules {
            return false;
        }
        let parsed = rules.parse();
        cx.own_site_requires = required_to_obey(&rules);
        cx.site_rules = rules;
        self.supplier.change_conditions(|conditions| conditions.site_rules = parsed, &mut self.ledger, cx);
        for neighbour in self.tree.neighbours(cx) {
            cx.send(neighbour, Body::SiteRules(cx.site_rules.clone()));
        }
        true
    }

    /// A serial that comes after those of all runs that this node has assigned so far.
    pub fn next_serial(&self) -> Serial {
        self.context.next_serial()
    }

    /// The next thing to do.
    pub fn poll(&mut self) -> Option<Action> {
        self.context.actions.pop_front()
    }

    /// Checks that the owner's and the supplier's records agree with themselves, and names what does not.
    /// That is always a bug in troc. The check reads all records, so it is for simulations and tests.
    pub fn check_invariants(&self) -> Result<(), String> {
        self.owner.check_invariants(&self.context).map_err(|fault| format!("the owner: {fault}"))?;
        self.supplier.check_invariants().map_err(|fault| format!("the supplier: {fault}"))
    }

    /// Why an open job, or one of its tasks that has no result, is where it is.
    pub fn explain(&self, job: JobId, task: Option<TaskNumber>) -> Option<Explanation> {
        self.owner.explain(job, task, &self.context)
    }

    /// Where a job stands, if it is open.
    pub fn progress(&self, job: JobId) -> Option<Progress> {
        self.owner.progress(job, &self.context)
    }

    /// The runs of a job that have a slot, each with its supplier and, if that is known, how long it has run.
    pub fn running(&self, job: JobId) -> Vec<(RunId, NodeId, Option<Duration>)> {
        self.owner.running(job, &self.context).collect()
    }

    /// The batches of a job that have unfinished tasks, or all steps of a pipeline.
    pub fn batches(&self, job: JobId) -> Vec<Batch> {
        self.owner.batches(job)
    }

    /// The tasks of a pipeline that depend on one that has failed or was canceled, as of the last tick.
    pub fn skipped_tasks(&self, job: JobId) -> RangeSet {
        self.owner.skipped_tasks(job)
    }

    /// This site's dealings with each other site, as far as this node has heard of them.
    pub fn ledger(&self) -> impl Iterator<Item = (SiteId, Favours)> + '_ {
        self.ledger.totals()
    }

    /// This node's roles in the tree of its site.
    pub fn roles(&self) -> Vec<Role> {
        self.tree.roles(&self.context)
    }

    /// The master of the tree that this node is in.
    pub fn master(&self) -> Option<RoleId> {
        self.tree.master()
    }

    /// This node's agent or master with this number, and its children, as far as `viewer` may know of them.
    pub fn branch(&self, number: u32, viewer: Peer) -> Option<Branch> {
        self.tree.branch(number, viewer, &self.context)
    }

    /// The heads of this node's own jobs.
    pub fn heads(&self) -> BTreeSet<NodeId> {
        self.owner.heads()
    }

    #[cfg(test)]
    pub(crate) fn tree_mut(&mut self) -> &mut Tree {
        &mut self.tree
    }

    /// Whether the node has found its site's tree, or has found that it is alone.
    pub fn is_placed(&self) -> bool {
        self.tree.is_placed(&self.context)
    }

    /// The runs of other sites that have started on this node, and have not ended.
    pub fn guests(&self) -> Vec<GuestRun> {
        self.supplier.guests(&self.context)
    }

    /// How many of this node's slots are in use.
    pub fn slots_in_use(&self) -> u32 {
        self.supplier.in_use().cpus
    }

    /// What the runs on this node take of its disk.
    pub fn disk_of_runs(&self) -> DiskOfRuns {
        self.supplier.disk_of_runs()
    }

    /// How many tasks are paused on this node.
    pub fn paused(&self) -> u32 {
        self.supplier.paused_runs()
    }

    /// Whether the node runs tasks.
    pub fn service(&self) -> Service {
        self.supplier.service()
    }

    /// Why the node takes no work from other nodes, if it takes none.
    pub fn unavailable(&self) -> Option<String> {
        self.supplier.unavailable(false, &self.context)
    }

    /// Whether every checkpoint and result that this node has, or is waiting for, has gone to its owner,
    /// apart from owners that do not answer.
    pub fn has_handed_over(&self) -> bool {
        self.supplier.has_handed_over(self.context.now())
    }

    /// What the site's pools need to know of this node's jobs.
    pub fn load(&self) -> Load {
        self.owner.load(&self.context)
    }

    /// The context that rules can read on this node: each name, with its value and quality
    /// unless it is missing.
    pub fn context(&self) -> Vec<(String, Option<(Value, f64)>)> {
        self.supplier.context(&self.context)
    }

    /// What the rules of this node and its site say of any new job. Rules that depend on
    /// the job are left out.
    pub fn assessment(&self) -> Assessment {
        self.supplier.assess_any(&self.context)
    }

    /// The rules that [`Self::assessment`] leaves out.
    pub fn rules_per_job(&self) -> Vec<Unscored> {
        self.supplier.rules_per_job()
    }

    /// The attendance to give to the scheduler of the node's next start.
    pub fn attendance(&self) -> Attendance {
        self.supplier.attendance()
    }

    /// Whether the node has no open job, and no run or result of any owner.
    pub fn is_idle(&self) -> bool {
        self.owner.is_idle() && self.supplier.is_idle()
    }

    /// Whether an owner that is still heard from has a run or a result on this node.
    pub fn is_awaited(&self) -> bool {
        self.supplier.is_awaited(self.context.now())
    }
}
