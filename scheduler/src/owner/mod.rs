//! The owner: it searches for suppliers, fills the slots that they lease to it, and accepts one result
//! for each task.
//!
//! Its state is a [`Backlog`] for each open job, the [`Suppliers`] that it knows, the [`Admissions`] and
//! the [`SupplierSearch`]. The other modules are the steps that involve several of them.

mod admission;
mod backlog;
mod checkpoints;
mod consulting;
mod damaged_inputs;
mod eligibility;
mod ensure;
mod explain;
mod invariants;
mod jobs;
mod known_supplier;
mod launch_failures;
mod leases;
mod load;
mod placement;
mod preference;
mod prefetch;
mod ranking;
mod refusals;
mod resources;
mod results;
mod sets;
mod stragglers;
mod supplier_search;
mod suppliers;
#[cfg(test)]
mod tests;
mod versions;
mod work_stealing;

use std::collections::{BTreeMap, BTreeSet};

use troc_model::internal::Resources;
use troc_model::{JobId, NodeId};

use self::admission::{Admissions, TransferRate};
use self::backlog::{Backlog, Run};
use self::known_supplier::KnownSupplier;
use self::ranking::JobRank;
use self::supplier_search::SupplierSearch;
use self::suppliers::Suppliers;
use crate::context::Context;
use crate::indices::Indices;
use crate::internal::{Peer, RunId};
use crate::message::Want;

#[derive(Default)]
pub(crate) struct Owner {
    jobs: BTreeMap<JobId, Backlog>,
    /// The jobs that could use a slot. The first gets the next one.
    ranking: BTreeSet<JobRank>,
    /// The newly opened jobs that still wait to hear from suppliers.
    starting_jobs: BTreeSet<JobId>,
    /// The sequence number of the latest opening of a job.
    last_sequence: u64,
    suppliers: Suppliers,
    search: SupplierSearch,
    admissions: Admissions,
    transfer_rate: TransferRate,
    has_stopped: bool,
}

impl Owner {
    /// The node itself is the first supplier, with `slots`.
    pub(crate) fn new(own: Peer, slots: u32) -> Self {
        let mut owner = Self::default();
        owner.suppliers.get_or_add(own, slots);
        owner
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.jobs.is_empty()
    }

    /// What this owner has heard and measured of a node.
    pub(crate) fn indices(&self, node: NodeId) -> Indices {
        self.suppliers.get(node).map(|supplier| supplier.indices).unwrap_or_default()
    }

    /// The jobs that could use a slot, in the order in which they get slots.
    fn ranked_jobs(&self) -> impl Iterator<Item = &Backlog> {
        self.ranking.iter().map(|rank| &self.jobs[&rank.job])
    }

    fn find_run(&self, id: RunId) -> Option<&Run> {
        self.jobs.get(&id.job)?.runs().get(id)
    }

    pub(crate) fn on_woken(&mut self, cx: &mut Context) {
        self.end_startup_waits(cx);
        self.offer_work(cx);
    }

    pub(crate) fn on_tick(&mut self, cx: &mut Context) {
        self.admissions.end_stuck(cx.now());
        self.end_startup_waits(cx);
        self.find_stragglers(cx);
        if !self.ranking.is_empty() {
            self.plan_for_deadlines(cx);
        }
        let any_job_has_rules = self.jobs.values().any(|backlog| backlog.job().has_rules());
        for node in self.suppliers.nodes() {
            self.leave_out_if_too_old(node, cx);
            self.keep_in_touch(node, any_job_has_rules, cx);
        }
        self.fail_hopeless_tasks(cx);
        self.judge_trials(cx);
        self.prefetch_on_idle_nodes(cx);
        self.end_round_if_over(cx);
        if self.jobs.is_empty() {
            self.search.start_afresh();
            self.suppliers.forget_surplus(cx.own.node);
        } else {
            self.search_if_due(cx);
        }
    }

    /// Renews a supplier's lease and its assessments, or gives it up if it has been silent for too long.
    fn keep_in_touch(&mut self, node: NodeId, any_job_has_rules: bool, cx: &mut Context) {
        let Some(supplier) = self.suppliers.get_mut(node) else { return };
        supplier.redial_if_unreached(cx);
        let do_rules_apply = any_job_has_rules || supplier.grant.has_rules;
        if supplier.unanswered_since().is_some_and(|since| cx.now() >= since + cx.settings.lost_after.0) {
            self.drop_supplier(node, Some("its node stopped answering"), cx);
        } else if supplier.is_in_use() || !self.ranking.is_empty() {
            self.fill_and_demand(node, true, cx);
        } else if !self.suppliers.queueing().is_empty() {
            self.fill(node, cx);
        }
        if do_rules_apply {
            self.consult(node, None, cx);
        }
    }

    /// Blames no supplier for its silence so far, as this node was suspended.
    pub(crate) fn excuse_silence(&mut self) {
        self.suppliers.excuse_silence();
    }

    /// Drops every other supplier, as this node may no longer share a grid with it.
    pub(crate) fn on_membership_changed(&mut self, cx: &mut Context) {
        self.search = SupplierSearch::default();
        if let Some(own) = self.suppliers.get_mut(cx.own.node) {
            own.peer = cx.own;
        }
        for node in self.suppliers.nodes() {
            if node != cx.own.node {
                self.drop_supplier(node, None, cx);
            }
        }
    }

    pub(crate) fn on_member_expelled(&mut self, node: NodeId, cx: &mut Context) {
        self.drop_supplier(node, None, cx);
    }

    /// Gives up all leases. Suppliers keep their runs, for this node's next start to find.
    pub(crate) fn on_stopping(&mut self, cx: &mut Context) {
        for node in self.suppliers.nodes() {
            if self.suppliers.get(node).is_some_and(KnownSupplier::is_in_use) {
                self.suppliers.demand(node, Want::default(), Resources::new(), 0, false, cx);
            }
        }
        self.jobs.clear();
        self.ranking.clear();
        self.starting_jobs.clear();
        self.admissions = Admissions::default();
        self.suppliers = Suppliers::default();
        self.has_stopped = true;
    }
}
