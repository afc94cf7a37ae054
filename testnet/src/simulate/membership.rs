//! Each node's copy of its site's records, the comparisons that spread them, and whom they shut out.
//!
//! All of this is there only if the scenario has administrators. A node that is shut out is not told so, and goes on as
//! a stolen machine would.

use std::collections::BTreeSet;

use anyhow::Result;
use troc_discovery::internal::records::{COMPARISON_INTERVAL, Comparison, Invitee, SiteRecords};
use troc_model::Digest;
use troc_model::internal::Capability;
use troc_scheduler::internal::Event;

use super::world::{Local, Step, World};

/// How many nodes of its site a node greets when it starts.
const GREETED_AT_START: usize = 3;

/// What a node has on disk of its membership.
#[derive(Default)]
pub(super) struct Membership {
    /// The ids in the node's certificates. It is empty until the node has joined.
    pub(super) path: Vec<Digest>,
    pub(super) records: SiteRecords,
    /// The nodes that its records shut out.
    pub(super) excluded: BTreeSet<usize>,
}

/// A message of a comparison on its way.
pub(super) struct ComparisonMessage {
    from: usize,
    to: usize,
    message: Comparison,
}

impl World<'_> {
    pub(super) fn key_of(&self, index: usize) -> Digest {
        Digest(self.nodes[index].peer.node.0)
    }

    /// Sets up the nodes that are members from the start. Each is invited by a random earlier node of its site, and
    /// gets records that list them all.
    pub(super) fn found_sites(&mut self) -> Result<()> {
        for site in self.sites.clone() {
            let founders = Vec::from_iter(site.into_iter().filter(|&index| !self.nodes[index].kind.joins));
            let mut records = SiteRecords::default();
            for (place, &index) in founders.iter().enumerate() {
                let inviter = self.rng.choice(&founders[..place]).copied();
                self.certify(index, inviter, &mut records)?;
            }
            for index in founders {
                self.nodes[index].membership.records = records.clone();
            }
        }
        Ok(())
    }

    /// Gives a node its certificates, and notes that in `records`.
    pub(super) fn certify(
        &mut self,
        index: usize,
        inviter: Option<usize>,
        records: &mut SiteRecords,
    ) -> Result<()> {
        let id = self.key_of(index);
        let mut path = inviter.map(|inviter| self.nodes[inviter].membership.path.clone()).unwrap_or_default();
        let signer = path.last().copied().unwrap_or(Digest(self.nodes[index].peer.site.0));
        records.note_invitee(signer, &Invitee { id, is_site: false, name: format!("n{index}") })?;
        path.push(id);
        self.nodes[index].membership.path = path;
        for other in self.sites[self.nodes[index].site].clone() {
            self.reconsider_members(other)?;
        }
        Ok(())
    }

    pub(super) fn keeps_records(&self, index: usize) -> bool {
        let node = &self.nodes[index];
        !node.membership.path.is_empty() && node.peer.build.has(Capability::SiteRecords)
    }

    /// Whether a node takes no message from another.
    pub(super) fn shuts_out(&self, index: usize, other: usize) -> bool {
        self.nodes[index].membership.excluded.contains(&other)
    }

    /// Works out whom a node's records shut out, and tells its scheduler.
    pub(super) fn reconsider_members(&mut self, index: usize) -> Result<()> {
        let records = &self.nodes[index].membership.records;
        let site = self.sites[self.nodes[index].site].iter().copied();
        let is_excluded = |&other: &usize| {
            other != index && records.exclusion(&self.nodes[other].membership.path).is_some()
        };
        let excluded: BTreeSet<usize> = site.filter(is_excluded).collect();
        let before = std::mem::replace(&mut self.nodes[index].membership.excluded, excluded.clone());
        if excluded != before {
            self.note(index, format_args!("! shuts out the nodes {excluded:?}"))?;
        }
        for &other in excluded.difference(&before) {
            self.handle_event(index, Event::MemberExpelled(self.nodes[other].peer.node))?;
        }
        Ok(())
    }

    pub(super) fn start_comparing(&mut self, index: usize) {
        if self.keeps_records(index) {
            self.compare_records(index, GREETED_AT_START);
            self.after(COMPARISON_INTERVAL, index, Local::CompareRecords);
        }
    }

    /// Begins comparisons with up to `count` random members of a node's site.
    pub(super) fn compare_records(&mut self, index: usize, count: usize) {
        let is_partner =
            |&other: &usize| other != index && self.keeps_records(other) && !self.shuts_out(index, other);
        let partners = Vec::from_iter(self.sites[self.nodes[index].site].iter().copied().filter(is_partner));
        for to in self.rng.choose_multiple(partners, count) {
            self.send_comparison(index, to, self.nodes[index].membership.records.begin_comparison());
        }
    }

    fn send_comparison(&mut self, from: usize, to: usize, message: Comparison) {
        if self.connects(from, to) && !self.fault_occurs(self.scenario.faults.lost) {
            self.plan(self.delay(from, to), Step::DeliverComparison(ComparisonMessage { from, to, message }));
        }
    }

    pub(super) fn deliver_comparison(
        &mut self,
        ComparisonMessage { from, to, message }: ComparisonMessage,
    ) -> Result<()> {
        if !self.nodes[to].is_awake(self.now) || self.shuts_out(to, from) {
            return Ok(());
        }
        if let Some(answer) = self.nodes[to].membership.records.compare(message, false) {
            self.send_comparison(to, from, answer);
        }
        self.reconsider_members(to)
    }
}
