//! The suppliers that an owner knows.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use troc_model::internal::Needs;
use troc_model::{GridId, JobId, NodeId};

use super::backlog::Backlog;
use crate::context::Context;
use crate::indices::{Indices, Vitals};
use crate::internal::{Action, Assessment, Peer, RunId, SupplierStatus};
use crate::message::{Grant, Serial, ToSupplier, Want};

/// How many suppliers that were given up are remembered.
const MAX_MISSED: usize = 4096;

/// A supplier, as an owner sees it.
pub(super) struct Link {
    pub(super) peer: Peer,
    /// Unknown until it has offered itself.
    pub(super) grids: Option<Vec<GridId>>,
    /// Its memory and disk count as ample until it has said.
    pub(super) capacity: Needs,
    pub(super) seen: Serial,
    pub(super) grant: Grant,
    /// What the last demand asked for.
    pub(super) want: Option<Want>,
    /// When the oldest demand without an answer was sent.
    pub(super) asked: Option<Duration>,
    /// The oldest demand that it is not known to have read, and when that was sent.
    pub(super) unread: Option<(Serial, Duration)>,
    pub(super) indices: Indices,
    /// It was given up, and has yet to read a demand that says so.
    pub(super) was_missed: bool,
    /// When a queued run was last recalled for it, if that has not arrived.
    pub(super) inheriting: Option<Duration>,
    /// When it was last sent an input that no other node had.
    pub(super) admitted: Option<Duration>,
    /// When it was last given a run.
    pub(super) used: Option<Duration>,
    pub(super) running: BTreeMap<RunId, Needs>,
    /// The sum of those.
    pub(super) load: Needs,
    /// Runs whose results it must keep, as they are being fetched.
    pub(super) delivering: BTreeSet<RunId>,
    /// How many of `running` each job has.
    reading: BTreeMap<JobId, u32>,
}

impl Link {
    pub(super) fn allowance(&self) -> u32 {
        self.grant.slots.saturating_add(self.grant.reclaimable)
    }

    pub(super) fn is_engaged(&self) -> bool {
        self.want.is_some_and(|want| want.slots > 0)
            || self.asked.is_some()
            || !self.running.is_empty()
            || !self.delivering.is_empty()
    }

    pub(super) fn runs_of(&self, job: JobId) -> u32 {
        self.reading.get(&job).copied().unwrap_or(0)
    }

    pub(super) fn start(&mut self, run: RunId, needs: Needs, cx: &mut Context) {
        self.running.insert(run, needs);
        (self.load, self.used) = (self.load + needs, Some(cx.now));
        if *self.reading.entry(run.job).and_modify(|count| *count += 1).or_insert(1) == 1 {
            cx.act(Action::GrantInputAccess(run.job, self.peer.node));
        }
    }

    /// Says whether the run was at work there.
    pub(super) fn end(&mut self, run: RunId, cx: &mut Context) -> bool {
        let Some(needs) = self.running.remove(&run) else { return false };
        self.load = self.load - needs;
        if *self.reading.entry(run.job).and_modify(|count| *count -= 1).or_default() == 0 {
            self.reading.remove(&run.job);
            cx.act(Action::RevokeInputAccess(run.job, self.peer.node));
        }
        true
    }

    /// Why the job's submitter does not want it there, if so.
    pub(super) fn exclusion(&self, backlog: &Backlog, cx: &Context) -> Option<SupplierStatus> {
        backlog.exclusion(self.peer, self.grids.as_deref(), cx)
    }

    /// Why it cannot run a job, however long that waits for a slot.
    pub(super) fn unfitness(&self, backlog: &Backlog, cx: &Context) -> Option<SupplierStatus> {
        let is_barred = || self.assessment(backlog).is_some_and(Assessment::is_barred_by_job);
        self.lack(backlog, cx).or_else(|| is_barred().then(|| self.objection(backlog)).flatten())
    }

    /// Why it runs none of a job for now, though it could.
    pub(super) fn reluctance(&self, backlog: &Backlog) -> Option<SupplierStatus> {
        self.grant.is_drained.then_some(SupplierStatus::Drained).or_else(|| self.objection(backlog))
    }

    /// Any reason why it gets no task of a job.
    pub(super) fn hindrance(&self, backlog: &Backlog, cx: &Context) -> Option<SupplierStatus> {
        let is_spare = backlog.recruits.as_ref().is_some_and(|recruits| !recruits.contains(&self.peer.node));
        self.unfitness(backlog, cx)
            .or_else(|| self.reluctance(backlog))
            .or(is_spare.then_some(SupplierStatus::NotNeeded))
    }

    /// Its unfitness apart from rules.
    pub(super) fn lack(&self, backlog: &Backlog, cx: &Context) -> Option<SupplierStatus> {
        let (needs, Needs { cpus, memory, disk }) = (backlog.needs(), self.capacity);
        let lacks = [
            (self.grant.refused, SupplierStatus::Refuses),
            (needs.cpus > cpus, SupplierStatus::FewSlots(cpus)),
            (disk == 0, SupplierStatus::DiskFull),
            (needs.memory > memory, SupplierStatus::LittleMemory(memory)),
            (needs.disk > disk, SupplierStatus::LittleDisk(disk)),
        ];
        let decline = backlog.declines.get(&self.peer.node).filter(|(until, _)| cx.now < *until);
        self.exclusion(backlog, cx)
            .or(lacks.into_iter().find(|(is_so, _)| *is_so).map(|(_, standing)| standing))
            .or_else(|| decline.map(|(_, reason)| SupplierStatus::Declines(reason.clone())))
    }
}

#[derive(Default)]
pub(super) struct Roster {
    pub(super) links: BTreeMap<NodeId, Link>,
    /// Those that have not yet said which runs they have.
    pub(super) unheard: BTreeSet<NodeId>,
    /// Those that were asked for fewer slots than they have, and so must hear of new work.
    pub(super) spare: BTreeSet<NodeId>,
    /// Those with a leased slot that has no task.
    pub(super) idle: BTreeSet<NodeId>,
    /// Those with more runs than slots.
    pub(super) queueing: BTreeSet<NodeId>,
    /// Until then a supplier that has gone quiet may come back, so no task fails for want of a node.
    pub(super) hopes_until: Duration,
    /// Those that were given up, and have not been heard from since.
    missed: BTreeSet<NodeId>,
    /// The slots of all, as last [counted](Self::recount).
    pub(super) slots: u64,
    /// A node with the mean indices of those that have slots.
    pub(super) average: Indices,
}

impl Roster {
    pub(super) fn meet(&mut self, peer: Peer, slots: u32) -> &mut Link {
        self.links.entry(peer.node).or_insert_with(|| {
            self.unheard.insert(peer.node);
            Link {
                peer,
                grids: None,
                capacity: Needs { cpus: slots, memory: u64::MAX, disk: u64::MAX },
                seen: Serial::default(),
                grant: Grant::default(),
                want: None,
                asked: None,
                unread: None,
                indices: Indices::default(),
                was_missed: self.missed.remove(&peer.node),
                inheriting: None,
                admitted: None,
                used: None,
                running: BTreeMap::new(),
                load: Needs::default(),
                delivering: BTreeSet::new(),
                reading: BTreeMap::new(),
            }
        })
    }

    pub(super) fn remove(&mut self, node: NodeId) -> Option<Link> {
        for set in [&mut self.unheard, &mut self.spare, &mut self.idle, &mut self.queueing] {
            set.remove(&node);
        }
        self.links.remove(&node)
    }

    pub(super) fn miss(&mut self, node: NodeId) {
        if self.missed.len() == MAX_MISSED {
            self.missed.pop_first();
        }
        self.missed.insert(node);
    }

    pub(super) fn recount(&mut self) {
        self.slots = self.links.values().map(|link| u64::from(link.capacity.cpus)).sum();
        let all = self.links.values().filter(|link| link.capacity.cpus > 0).map(|link| &link.indices);
        let count = all.clone().count() as f64;
        if count == 0.0 {
            return;
        }
        let mean = |index: fn(&Indices) -> f64| all.clone().map(index).sum::<f64>() / count;
        let vitals = Vitals {
            performance: Some(mean(Indices::performance) as f32),
            departures_per_second: mean(|indices| indices.vitals.departures_per_second.into()) as f32,
        };
        self.average = Indices::with_link_cost(vitals.believable(), mean(Indices::link_cost));
    }

    /// Sends a demand if it differs from the last, or to `renew` that.
    pub(super) fn demand(&mut self, node: NodeId, want: Want, jobs: usize, renew: bool, cx: &mut Context) {
        let Some(link) = self.links.get_mut(&node) else { return };
        if link.want.replace(want) != Some(want) || renew {
            link.grant.slots = link.grant.slots.min(want.slots);
            link.grant.reclaimable = link.grant.reclaimable.min(want.slots - link.grant.slots);
            link.asked.get_or_insert(cx.now);
            link.unread.get_or_insert((cx.next_serial(), cx.now));
            let runs = || link.running.keys().chain(&link.delivering).copied().collect();
            let runs = (!self.unheard.contains(&node)).then(runs);
            cx.tell_supplier(
                node,
                ToSupplier::Demand { want, jobs: jobs as u32, was_missed: link.was_missed, runs },
            );
        }
        for (set, is_in) in [
            (&mut self.spare, want.slots < link.capacity.cpus),
            (&mut self.idle, link.load.cpus < link.allowance()),
            (&mut self.queueing, link.load.cpus > link.allowance()),
        ] {
            _ = if is_in { set.insert(node) } else { set.remove(&node) };
        }
    }

    /// Tells a supplier to stop a run, or to forget its result.
    pub(super) fn release(&mut self, node: NodeId, run: RunId, accepted: bool, cx: &mut Context) {
        if self.links.get_mut(&node).is_some_and(|link| link.end(run, cx) || link.delivering.remove(&run)) {
            cx.tell_supplier(node, ToSupplier::Release { run, accepted });
        }
    }

    /// The nodes that can run a job.
    pub(super) fn fit_for<'a>(
        &'a self,
        backlog: &'a Backlog,
        cx: &'a Context,
    ) -> impl Iterator<Item = Peer> + 'a {
        self.links.values().filter(|link| link.unfitness(backlog, cx).is_none()).map(|link| link.peer)
    }

    /// Whether as many sites can run a job as must agree on its results.
    pub(super) fn has_quorum(&self, backlog: &Backlog, cx: &Context) -> bool {
        let mut sites = BTreeSet::new();
        self.fit_for(backlog, cx)
            .filter(|peer| sites.insert(peer.site))
            .nth(backlog.quorum() as usize - 1)
            .is_some()
    }
}
