//! The suppliers that an owner knows.

use std::collections::{BTreeMap, BTreeSet};
use std::time::Duration;

use troc_model::{Job, JobId, NodeId, SiteId};

use crate::message::{Serial, ToSupplier};
use crate::outbox::Outbox;
use crate::{Action, Peer, RunId};

/// A supplier, as an owner sees it.
pub(super) struct Link {
    pub(super) site: SiteId,
    pub(super) capacity: u32,
    pub(super) seen: Serial,
    pub(super) leased: u32,
    /// What the last demand asked for.
    pub(super) wanted: u32,
    /// When the oldest demand without an answer was sent.
    pub(super) asked: Option<Duration>,
    pub(super) running: BTreeSet<RunId>,
    /// Runs whose results it must keep, as they are being fetched.
    pub(super) delivering: BTreeSet<RunId>,
    /// How many runs of each job it has been given and not yet reported.
    reading: BTreeMap<JobId, u32>,
}

impl Link {
    pub(super) fn busy(&self) -> u32 {
        self.running.len() as u32
    }

    pub(super) fn is_engaged(&self) -> bool {
        self.wanted > 0 || self.asked.is_some() || !self.running.is_empty() || !self.delivering.is_empty()
    }

    pub(super) fn demand(&mut self, now: Duration, node: NodeId, wanted: u32, out: &mut Outbox) {
        self.wanted = wanted;
        self.leased = self.leased.min(wanted);
        self.asked.get_or_insert(now);
        let runs = self.running.union(&self.delivering).copied().collect();
        out.tell_supplier(node, ToSupplier::Demand { wanted, runs });
    }

    pub(super) fn start(&mut self, node: NodeId, run: RunId, out: &mut Outbox) {
        self.running.insert(run);
        let count = self.reading.entry(run.job).or_default();
        *count += 1;
        if *count == 1 {
            out.act(Action::Admit(run.job, node));
        }
    }

    /// Says whether the run was at work there.
    pub(super) fn end(&mut self, node: NodeId, run: RunId, out: &mut Outbox) -> bool {
        if !self.running.remove(&run) {
            return false;
        }
        if *self.reading.entry(run.job).and_modify(|count| *count -= 1).or_default() == 0 {
            self.reading.remove(&run.job);
            out.act(Action::Dismiss(run.job, node));
        }
        true
    }
}

pub(super) struct Roster {
    pub(super) own: Peer,
    pub(super) links: BTreeMap<NodeId, Link>,
    /// Those that were asked for fewer slots than they have, and so must hear of new work.
    pub(super) spare: BTreeSet<NodeId>,
}

impl Roster {
    pub(super) fn new(own: Peer) -> Self {
        Self { own, links: BTreeMap::new(), spare: BTreeSet::new() }
    }

    pub(super) fn meet(&mut self, peer: Peer, capacity: u32) -> &mut Link {
        self.links.entry(peer.node).or_insert_with(|| {
            self.spare.insert(peer.node);
            Link {
                site: peer.site,
                capacity,
                seen: Serial::default(),
                leased: 0,
                wanted: 0,
                asked: None,
                running: BTreeSet::new(),
                delivering: BTreeSet::new(),
                reading: BTreeMap::new(),
            }
        })
    }

    pub(super) fn may_run(&self, job: &Job, link: &Link) -> bool {
        link.capacity > 0 && (!job.plan().spec().site_only || link.site == self.own.site)
    }

    /// The nodes that may run a job.
    pub(super) fn fit_for<'a>(&'a self, job: &'a Job) -> impl Iterator<Item = NodeId> + Clone + 'a {
        self.links.iter().filter(|(_, link)| self.may_run(job, link)).map(|(&node, _)| node)
    }
}
