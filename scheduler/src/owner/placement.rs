//! Which task goes to which slot.

use std::time::Duration;

use troc_model::{JobId, NodeId, TaskNumber};

use super::Owner;
use super::backlog::{Backlog, Run};
use crate::RunId;
use crate::message::ToSupplier;
use crate::outbox::Outbox;

/// A job's place in the queue for slots: jobs get equal shares, and the older one breaks a tie.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Turn {
    running: usize,
    order: u64,
    pub(super) job: JobId,
}

impl Turn {
    pub(super) fn of(job: JobId, backlog: &Backlog) -> Self {
        Self { running: backlog.runs.len(), order: backlog.order, job }
    }
}

impl Owner {
    /// Tells the suppliers that have slots to spare of waiting tasks.
    pub(super) fn offer_work(&mut self, now: Duration, out: &mut Outbox) {
        for node in self.roster.spare.clone() {
            if self.turns.is_empty() {
                break;
            }
            self.fill(now, node, out);
        }
    }

    /// Fills a supplier's leased slots, and tells it if the demand has changed.
    pub(super) fn fill(&mut self, now: Duration, node: NodeId, out: &mut Outbox) {
        while self.roster.links.get(&node).is_some_and(|link| link.busy() < link.leased) {
            let Some((job, task)) = self.candidates(now, node).next() else { break };
            let run = RunId::new(job, task, out.next_serial());
            self.roster.links.entry(node).and_modify(|link| link.start(node, run, out));
            self.change(job, out, |backlog, _, out| {
                backlog.take(task);
                backlog.runs.insert(run, Run { supplier: node, storing: false });
                let (attempt, task) = (backlog.attempt(task), backlog.job.task(task));
                out.tell_supplier(node, ToSupplier::Assign { run, attempt, task });
            });
        }
        self.demand(now, node, false, out);
    }

    /// Sends a demand if it differs from the last, or to `renew` that.
    pub(super) fn demand(&mut self, now: Duration, node: NodeId, renew: bool, out: &mut Outbox) {
        /// No machine has more slots, so a peer that claims more cannot make this node count further.
        const MOST: u32 = 4096;
        let Some(link) = self.roster.links.get(&node) else { return };
        let room = link.capacity.min(MOST).saturating_sub(link.busy());
        let wanted = link.busy() + self.candidates(now, node).take(room as usize).count() as u32;
        let Some(link) = self.roster.links.get_mut(&node) else { return };
        if renew || wanted != link.wanted {
            link.demand(now, node, wanted, out);
        }
        _ = if wanted < link.capacity {
            self.roster.spare.insert(node)
        } else {
            self.roster.spare.remove(&node)
        };
    }

    /// The waiting tasks that a supplier may run, the next first.
    fn candidates(&self, now: Duration, node: NodeId) -> impl Iterator<Item = (JobId, TaskNumber)> + '_ {
        let link = &self.roster.links[&node];
        let jobs = self.turns.iter().map(|turn| (turn.job, &self.jobs[&turn.job]));
        jobs.filter(|(_, backlog)| self.roster.may_run(&backlog.job, link)).flat_map(move |(id, backlog)| {
            let trusted = backlog.trusts(now, node, self.roster.fit_for(&backlog.job));
            backlog.offer(node, trusted).map(move |task| (id, task))
        })
    }
}
