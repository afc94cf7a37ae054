//! The supplier: it leases its slots to owners, and keeps results until they are released.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet, BinaryHeap};
use std::time::Duration;

use troc_model::{NodeId, Report, SiteId};

use crate::message::{Serial, ToOwner, ToSupplier};
use crate::outbox::Outbox;
use crate::{Action, Peer, RunId};

/// How long a demand stands without renewal, and how long a lease may stay unused.
const LAPSE_TIME: Duration = Duration::from_secs(3);
const RESEND_TIME: Duration = Duration::from_secs(2);
/// An owner that has not fetched so many results gets no more slots.
const MAX_UNDELIVERED: usize = 64;

pub(crate) struct Supplier {
    site: SiteId,
    capacity: u32,
    clients: BTreeMap<NodeId, Client>,
    /// Runs that were discarded, but whose process still takes a slot.
    stopping: BTreeSet<(NodeId, RunId)>,
}

/// An owner, as a supplier sees it.
struct Client {
    site: SiteId,
    seen: Serial,
    heard: Duration,
    wanted: u32,
    leased: u32,
    unused_since: Option<Duration>,
    /// Between equals, the one that has waited longest gets a slot.
    last_served: Duration,
    running: BTreeSet<RunId>,
    /// With the time at which each was last sent.
    finished: BTreeMap<RunId, (Report, Duration)>,
}

impl Client {
    fn runs(&self) -> impl Iterator<Item = RunId> + '_ {
        self.running.iter().chain(self.finished.keys()).copied()
    }

    fn busy(&self) -> u32 {
        self.running.len() as u32
    }

    fn is_quiet(&self, now: Duration) -> bool {
        now > self.heard + LAPSE_TIME
    }

    fn usable(&self, now: Duration) -> u32 {
        if self.is_quiet(now) || self.finished.len() >= MAX_UNDELIVERED { 0 } else { self.wanted }
    }

    fn lease(&self, capacity: u32) -> ToOwner {
        ToOwner::Lease { slots: self.leased, capacity, seen: self.seen, runs: self.runs().collect() }
    }
}

impl Supplier {
    pub(crate) fn new(site: SiteId, capacity: u32) -> Self {
        Self { site, capacity, clients: BTreeMap::new(), stopping: BTreeSet::new() }
    }

    pub(crate) fn slots_in_use(&self) -> u32 {
        self.clients.values().map(Client::busy).sum::<u32>() + self.stopping.len() as u32
    }

    pub(crate) fn is_idle(&self) -> bool {
        self.stopping.is_empty() && self.clients.values().all(|client| client.runs().next().is_none())
    }

    pub(crate) fn on_message(
        &mut self,
        now: Duration,
        from: Peer,
        serial: Serial,
        message: ToSupplier,
        out: &mut Outbox,
    ) {
        let client = self.clients.entry(from.node).or_insert_with(|| Client {
            site: from.site,
            seen: Serial::default(),
            heard: now,
            wanted: 0,
            leased: 0,
            unused_since: None,
            last_served: Duration::ZERO,
            running: BTreeSet::new(),
            finished: BTreeMap::new(),
        });
        if serial <= client.seen {
            return;
        }
        (client.site, client.seen, client.heard) = (from.site, serial, now);
        let must_answer = match message {
            ToSupplier::Demand { wanted, runs } => {
                client.wanted = wanted;
                for (&run, (report, sent)) in &mut client.finished {
                    if runs.contains(&run) && now >= *sent + RESEND_TIME {
                        *sent = now;
                        out.tell_owner(from.node, ToOwner::Finished { run, report: report.clone() });
                    }
                }
                self.discard(from.node, |run| !runs.contains(&run), out);
                true
            }
            ToSupplier::Assign { run, attempt, task } => {
                let is_new =
                    client.runs().all(|other| other != run) && !self.stopping.contains(&(from.node, run));
                let accepted = is_new && client.busy() < client.leased;
                if accepted {
                    client.running.insert(run);
                    client.unused_since = None;
                    out.act(Action::Start { owner: from, run, attempt, task });
                }
                !accepted
            }
            ToSupplier::Release { run } => {
                self.discard(from.node, |other| other == run, out);
                false
            }
        };
        self.deal(now, must_answer.then_some(from.node), out);
    }

    pub(crate) fn on_ended(
        &mut self,
        now: Duration,
        owner: NodeId,
        run: RunId,
        report: Report,
        out: &mut Outbox,
    ) {
        self.stopping.remove(&(owner, run));
        let client = self.clients.get_mut(&owner).filter(|client| client.running.contains(&run));
        let wanted = client.map(|client| {
            client.running.remove(&run);
            client.finished.insert(run, (report.clone(), now));
            client.last_served = now;
        });
        // A smaller lease must arrive before the news that a slot is free.
        self.deal(now, None, out);
        if wanted.is_some() {
            out.tell_owner(owner, ToOwner::Finished { run, report });
        }
    }

    pub(crate) fn on_tick(&mut self, now: Duration, abandon_after: Duration, out: &mut Outbox) {
        let quiet: Vec<NodeId> =
            self.clients.iter().filter(|(_, client)| client.is_quiet(now)).map(|(&node, _)| node).collect();
        for node in quiet {
            let client = &self.clients[&node];
            if client.runs().next().is_none() || now > client.heard + abandon_after {
                self.forget(node, out);
            } else {
                // The owner may have given this node up, or restarted. If so, it answers with releases.
                out.tell_owner(node, client.lease(self.capacity));
            }
        }
        self.deal(now, None, out);
    }

    pub(crate) fn excuse_silence(&mut self, now: Duration) {
        self.clients.values_mut().for_each(|client| client.heard = now);
    }

    pub(crate) fn on_moved(&mut self, now: Duration, own: Peer, out: &mut Outbox) {
        self.site = own.site;
        for node in self.clients.keys().copied().filter(|&node| node != own.node).collect::<Vec<_>>() {
            self.forget(node, out);
        }
        self.deal(now, None, out);
    }

    pub(crate) fn on_stopping(&mut self, out: &mut Outbox) {
        self.capacity = 0;
        while let Some(&node) = self.clients.keys().next() {
            self.forget(node, out);
            out.tell_owner(node, ToOwner::Leaving);
        }
    }

    fn forget(&mut self, node: NodeId, out: &mut Outbox) {
        self.discard(node, |_| true, out);
        self.clients.remove(&node);
    }

    fn discard(&mut self, owner: NodeId, unwanted: impl Fn(RunId) -> bool, out: &mut Outbox) {
        let Some(client) = self.clients.get_mut(&owner) else { return };
        for run in client.runs().filter(|&run| unwanted(run)).collect::<Vec<_>>() {
            if client.running.remove(&run) {
                self.stopping.insert((owner, run));
            }
            client.finished.remove(&run);
            out.act(Action::Discard(owner, run));
        }
    }

    /// Deals the free slots one by one: to owners that use their leases before those that do not,
    /// then to this site before guests, then to whoever has the fewest.
    fn deal(&mut self, now: Duration, answer: Option<NodeId>, out: &mut Outbox) {
        let mut leases: BTreeMap<NodeId, u32> = BTreeMap::new();
        let claim = |node: NodeId, client: &Client, has: u32| {
            let hoards = client.unused_since.is_some_and(|since| now > since + LAPSE_TIME);
            let rank = (hoards, client.site != self.site, has, client.last_served, node);
            (has < client.usable(now)).then_some(Reverse(rank))
        };
        let mut claims: BinaryHeap<_> =
            self.clients.iter().filter_map(|(&node, client)| claim(node, client, client.busy())).collect();
        for _ in self.slots_in_use()..self.capacity {
            let Some(Reverse((_, _, has, _, node))) = claims.pop() else { break };
            leases.insert(node, has + 1);
            claims.extend(claim(node, &self.clients[&node], has + 1));
        }
        for (&node, client) in &mut self.clients {
            let leased = leases.get(&node).copied().unwrap_or(client.busy());
            if leased > client.busy() {
                client.unused_since.get_or_insert(now);
            } else if client.wanted <= client.busy() {
                client.unused_since = None;
            }
            if std::mem::replace(&mut client.leased, leased) != leased || answer == Some(node) {
                out.tell_owner(node, client.lease(self.capacity));
            }
        }
    }
}
