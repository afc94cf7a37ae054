//! One supplier, as an owner sees it.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use troc_model::internal::{Instant, Needs, Resources};
use troc_model::{Digest, GridId, JobId, MAX_SLOTS};

use super::ensure::ensure;
use super::heads::GroupPlace;
use super::refusals::Refusals;
use crate::context::Context;
use crate::fair_share::WaitingUsers;
use crate::indices::{Indices, ReportedIndices};
use crate::internal::{Action, BacklogId, Peer, QuotaLimit, RunId};
use crate::message::{Allowances, Grant, Keeping, Serial, ToSupplier, Want};
use crate::parcel::{MemberTerms, RangeTerms};

/// A supplier that has been silent in a group gets at least this long to answer directly, before it counts as lost.
const LEAST_TIME_TO_ANSWER: Duration = Duration::from_secs(3);

/// A demand that the supplier is not known to have read.
struct UnreadDemand {
    serial: Serial,
    sent_at: Instant,
}

/// What a demand asks of a supplier.
#[derive(Default)]
pub(super) struct Asked {
    pub(super) want: Want,
    pub(super) resources: Resources,
    /// The users who wait for slots. If this is empty, the users of the last demand still apply, so no new demand is
    /// needed each time a job runs out of tasks.
    pub(super) users: WaitingUsers,
    /// Which tasks the supplier may take from its head.
    pub(super) range: Option<RangeTerms>,
}

pub(super) struct KnownSupplier {
    /// The supplier's site and build, as on its latest message.
    pub(super) peer: Peer,
    /// The grids that the supplier shares with this node. They are unknown until it has offered itself.
    pub(super) grids: Option<Vec<GridId>>,
    /// What the supplier has for tasks. Until its first lease, its memory and disk count as unlimited.
    pub(super) capacity: Needs,
    /// The serial of the latest message that the supplier has sent to this owner.
    pub(super) last_serial: Option<Serial>,
    pub(super) grant: Grant,
    /// The counted resources that the supplier allows. They are unknown until its first lease.
    pub(super) allowances: Option<Allowances>,
    /// The limit of this site's quota at the supplier that keeps the owner from more.
    pub(super) reached_quota: Option<QuotaLimit>,
    /// The most bytes that the supplier moves for this node in an hour, if the two are strangers.
    pub(super) byte_limit: Option<u64>,
    pub(super) indices: Indices,
    pub(super) refusals: Refusals,
    pub(super) group_place: GroupPlace,
    /// When another node's queued run was last recalled for this supplier, until that run comes back.
    pub(super) awaits_recalled_since: Option<Instant>,
    /// When the supplier was last sent an input that no other supplier had.
    pub(super) last_admitted_at: Option<Instant>,
    /// The keys of the temporaries that the next demand frees.
    pub(super) freed_temporaries: Vec<Digest>,
    last_assigned_at: Option<Instant>,
    /// What the last demand asked for.
    last_want: Option<Want>,
    /// The counted resources that the supplier is asked for. It forgets them when it is assigned a task that
    /// needs some.
    asked_resources: Resources,
    asked_users: WaitingUsers,
    asked_range: Option<RangeTerms>,
    last_demand_serial: Serial,
    /// When the first demand since the supplier's last lease was sent, if there has been one.
    unanswered_since: Option<Instant>,
    oldest_unread: Option<UnreadDemand>,
    /// Whether the supplier was given up as lost, and has yet to read a demand that says so.
    was_given_up: bool,
    /// The runs that the supplier has been given and that have not ended, with what each takes.
    runs: BTreeMap<RunId, Needs>,
    /// What all of `runs` take.
    load: Needs,
    /// How many of `runs` each job has. The supplier may read the inputs of these jobs.
    runs_per_job: BTreeMap<JobId, u32>,
    /// The supplier may read this backlog's inputs too, as it may have runs from its head that the owner has yet to
    /// hear of.
    reads_for_range: Option<BacklogId>,
    /// The runs that have ended and whose results the supplier must keep, as the owner is fetching them.
    delivering: BTreeSet<RunId>,
}

impl KnownSupplier {
    pub(super) fn new(peer: Peer, slots: u32, was_given_up: bool) -> Self {
        Self {
            peer,
            grids: None,
            capacity: Needs { cpus: slots, memory: u64::MAX, disk: u64::MAX },
            last_serial: None,
            grant: Grant::default(),
            allowances: None,
            reached_quota: None,
            byte_limit: None,
            indices: Indices::default(),
            refusals: Refusals::default(),
            group_place: GroupPlace::default(),
            awaits_recalled_since: None,
            last_admitted_at: None,
            freed_temporaries: Vec::new(),
            last_assigned_at: None,
            last_want: None,
            asked_resources: Resources::new(),
            asked_users: WaitingUsers::new(),
            asked_range: None,
            last_demand_serial: Serial::default(),
            unanswered_since: None,
            oldest_unread: None,
            was_given_up,
            runs: BTreeMap::new(),
            load: Needs::default(),
            runs_per_job: BTreeMap::new(),
            reads_for_range: None,
            delivering: BTreeSet::new(),
        }
    }

    /// Whether a message is newer than all that the supplier has sent to this owner before.
    pub(super) fn is_news(&self, serial: Serial) -> bool {
        serial > self.last_serial.unwrap_or_default()
    }

    /// The slots that are leased to this owner, and those that the supplier would take from guests for it.
    pub(super) fn usable_slots(&self) -> u32 {
        self.grant.slots.saturating_add(self.grant.reclaimable)
    }

    /// A supplier says that its disk is full by stating a capacity without any disk.
    pub(super) fn is_disk_full(&self) -> bool {
        self.capacity.disk == 0
    }

    /// What this owner's runs take of the supplier.
    pub(super) fn load(&self) -> Needs {
        self.load
    }

    pub(super) fn last_want(&self) -> Option<Want> {
        self.last_want
    }

    /// Whether the supplier's last demand asks for the same.
    pub(super) fn is_asked_for(&self, Asked { want, resources, users, range }: &Asked) -> bool {
        self.last_want == Some(*want)
            && self.asked_range == *range
            && self.asked_resources == *resources
            && (users.is_empty() || self.asked_users == *users)
    }

    pub(super) fn on_resources_assigned(&mut self) {
        self.asked_resources.clear();
    }

    pub(super) fn unanswered_since(&self) -> Option<Instant> {
        self.unanswered_since
    }

    pub(super) fn last_assigned_at(&self) -> Option<Instant> {
        self.last_assigned_at
    }

    /// Whether the owner wants anything of the supplier, or has any run or result there.
    pub(super) fn is_in_use(&self) -> bool {
        self.last_want.is_some_and(|want| want.slots > 0)
            || !self.asked_resources.is_empty()
            || self.unanswered_since.is_some()
            || !self.runs.is_empty()
            || !self.delivering.is_empty()
    }

    /// The runs at the supplier that have not ended, with what each takes.
    pub(super) fn runs(&self) -> &BTreeMap<RunId, Needs> {
        &self.runs
    }

    pub(super) fn run_count(&self, job: JobId) -> u32 {
        self.runs_per_job.get(&job).copied().unwrap_or(0)
    }

    /// The runs whose results the owner is fetching from the supplier.
    pub(super) fn delivering(&self) -> &BTreeSet<RunId> {
        &self.delivering
    }

    pub(super) fn add_run(&mut self, run: RunId, needs: Needs, cx: &mut Context) {
        self.runs.insert(run, needs);
        self.load = self.load + needs;
        self.last_assigned_at = Some(cx.now());
        let count = self.runs_per_job.entry(run.job).or_default();
        *count += 1;
        if *count == 1 && self.reads_for_range != Some(run.job) {
            cx.act(Action::GrantInputAccess(run.job, self.peer.node));
        }
    }

    /// Forgets a run, and revokes access to its job's inputs if it was the job's last run at the supplier.
    /// Says whether the supplier had the run.
    pub(super) fn remove_run(&mut self, run: RunId, cx: &mut Context) -> bool {
        let Some(needs) = self.runs.remove(&run) else { return false };
        cx.record_use(run, false);
        self.load = self.load - needs;
        match self.runs_per_job.get_mut(&run.job) {
            Some(count) if *count > 1 => *count -= 1,
            _ => {
                self.runs_per_job.remove(&run.job);
                if self.reads_for_range != Some(run.job) {
                    cx.act(Action::RevokeInputAccess(run.job, self.peer.node));
                }
            }
        }
        true
    }

    pub(super) fn reads_for_range(&self) -> Option<BacklogId> {
        self.reads_for_range
    }

    /// Lets the supplier read the inputs of one backlog, or of none, beside those of its runs.
    pub(super) fn let_read_for_range(&mut self, backlog: Option<BacklogId>, cx: &mut Context) {
        let before = std::mem::replace(&mut self.reads_for_range, backlog);
        if before == backlog {
            return;
        }
        if let Some(before) = before.filter(|&before| self.run_count(before) == 0) {
            cx.act(Action::RevokeInputAccess(before, self.peer.node));
        }
        if let Some(backlog) = backlog.filter(|&backlog| self.run_count(backlog) == 0) {
            cx.act(Action::GrantInputAccess(backlog, self.peer.node));
        }
    }

    /// Frees the slots of a run that has ended, and notes that the supplier must keep its result. Says
    /// whether the supplier had the run.
    pub(super) fn begin_delivery(&mut self, run: RunId, cx: &mut Context) -> bool {
        if self.runs.contains_key(&run) {
            cx.record_use(run, true);
        }
        let had_run = self.remove_run(run, cx);
        if had_run {
            self.delivering.insert(run);
            self.refusals.clear();
        }
        had_run
    }

    /// Tells the supplier to stop a run or to forget its result, if it has either.
    pub(super) fn release(&mut self, run: RunId, accepted: bool, cx: &mut Context) {
        if self.remove_run(run, cx) || self.delivering.remove(&run) {
            cx.tell_supplier(self.peer.node, ToSupplier::Release { run, accepted });
        }
    }

    /// Sends a demand. It lists the runs that the supplier may keep, unless `lists_runs` is false.
    pub(super) fn send_demand(
        &mut self,
        asked: Asked,
        jobs: u32,
        lists_runs: bool,
        jobs_with_leftovers: &BTreeSet<JobId>,
        cx: &mut Context,
    ) {
        let Asked { want, resources: wanted_resources, users, range } = asked;
        self.asked_range = range;
        self.group_place.on_demand_sent(cx);
        let heard = self.last_serial.unwrap_or_default();
        if !users.is_empty() {
            self.asked_users = users;
        }
        self.last_want = Some(want);
        self.asked_resources.clone_from(&wanted_resources);
        self.last_demand_serial = cx.next_serial();
        self.limit_grant_to(want.slots);
        self.unanswered_since.get_or_insert(cx.now());
        self.oldest_unread.get_or_insert(UnreadDemand { serial: cx.next_serial(), sent_at: cx.now() });
        let runs = lists_runs.then(|| self.runs.keys().chain(&self.delivering).copied().collect());
        let keeping =
            Keeping { jobs: jobs_with_leftovers.clone(), freed: std::mem::take(&mut self.freed_temporaries) };
        cx.tell_supplier(
            self.peer.node,
            ToSupplier::Demand {
                want,
                wanted_resources,
                users: self.asked_users.clone(),
                jobs,
                was_given_up: self.was_given_up,
                runs,
                keeping,
                as_member: self.group_place.head.map(|_| MemberTerms { heard, range }),
            },
        );
    }

    /// Takes what a lease says of the supplier, as far as that is believable. The supplier has read this
    /// owner's messages up to `seen`.
    pub(super) fn on_lease(
        &mut self,
        grant: Grant,
        capacity: Needs,
        reported: ReportedIndices,
        seen: Serial,
        now: Instant,
    ) {
        self.indices.reported = reported.clamped();
        if let Some(demand) = self.oldest_unread.take_if(|demand| demand.serial <= seen) {
            self.indices.on_round_trip(now - demand.sent_at);
            self.was_given_up = false;
        }
        let cpus = capacity.cpus.min(MAX_SLOTS);
        self.capacity = Needs { cpus, ..capacity };
        self.grant = grant;
        self.limit_grant_to(cpus);
        // A lease that has crossed the last demand may hold slots which that demand gives up.
        if let Some(want) = self.last_want.filter(|_| seen < self.last_demand_serial) {
            self.limit_grant_to(want.slots);
        }
        self.unanswered_since = None;
    }

    fn limit_grant_to(&mut self, slots: u32) {
        self.grant.slots = self.grant.slots.min(slots);
        self.grant.reclaimable = self.grant.reclaimable.min(slots - self.grant.slots);
    }

    /// Has the node dialled anew if demands do not reach it. Its own messages may still arrive, on a new
    /// connection from a new address.
    pub(super) fn redial_if_unreached(&mut self, cx: &mut Context) {
        let is_overdue = |demand: &mut UnreadDemand| cx.now() >= demand.sent_at + cx.settings.lost_after.0;
        if self.oldest_unread.take_if(is_overdue).is_some() {
            cx.act(Action::Redial(self.peer.node));
        }
    }

    /// Takes a supplier that has left its group to have been silent since some time. The next tick sends it a demand.
    pub(super) fn await_direct_answer(&mut self, silent_since: Instant, cx: &Context) {
        let earliest = cx.now() + LEAST_TIME_TO_ANSWER - cx.settings.lost_after.0;
        self.unanswered_since = Some(silent_since.max(earliest));
        self.oldest_unread = None;
    }

    /// Forgets that demands are unanswered.
    pub(super) fn excuse_silence(&mut self) {
        self.unanswered_since = None;
        self.oldest_unread = None;
    }

    pub(super) fn check_invariants(&self) -> Result<(), String> {
        let load: Needs = self.runs.values().copied().sum();
        ensure!(load == self.load, "its load is {:?}, but its runs take {load:?}", self.load);
        ensure!(self.usable_slots() <= self.capacity.cpus, "it leases more slots than it has");
        // The runs are sorted by their jobs, so each count must cover the next stretch of them.
        let mut runs = self.runs.keys();
        for (&job, &count) in &self.runs_per_job {
            let recounted = runs.by_ref().take(count as usize).filter(|run| run.job == job).count();
            ensure!(
                count > 0 && recounted == count as usize,
                "it reads {job} for {count} runs that it lacks"
            );
        }
        let uncounted = runs.next();
        ensure!(uncounted.is_none(), "{uncounted:?} is not counted among the readers of its job");
        Ok(())
    }
}
