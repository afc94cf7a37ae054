//! Uses for an idle slot: a task queued elsewhere, a second run of a straggler, or fetching ahead.

use std::time::Duration;

use troc_model::internal::{Needs, Task};
use troc_model::{JobId, NodeId};

use super::Owner;
use super::backlog::{Backlog, Run, State};
use super::roster::Link;
use crate::context::Context;
use crate::internal::{RunId, TICK};
use crate::message::{ToSupplier, Want};

/// How many queues an idle node looks at.
const LOOKAHEAD: usize = 8;
/// A run straggles once it has taken so many mean task times, and this much longer.
const STRAGGLER_FACTOR: u32 = 2;
const STRAGGLER_MARGIN: Duration = Duration::from_secs(5);

impl Owner {
    /// Asks for a slot for a task that waits in another node's queue, and with one, recalls that task.
    pub(super) fn relieve(&mut self, node: NodeId, want: &mut Want, cx: &mut Context) {
        let link = &self.roster.links[&node];
        if link.load.cpus >= link.capacity.cpus {
            return;
        }
        let is_expecting = link.inheriting.is_some_and(|since| cx.now < since + TICK);
        let others = self.roster.queueing.iter().filter(|&&other| other != node).take(LOOKAHEAD);
        let found = others
            .filter_map(|other| self.roster.links.get(other))
            .find_map(|from| self.worth_moving(from, link, cx));
        let Some((from, id, needs)) = found else {
            if is_expecting {
                want.slots = want.slots.max(link.grant.slots);
            }
            return;
        };
        let slots = link.load.cpus + needs.cpus;
        if want.slots < slots {
            *want = Want { slots, grain: needs.cpus, ..*want };
        }
        if slots <= link.grant.slots && !is_expecting {
            self.roster.links.entry(node).and_modify(|link| link.inheriting = Some(cx.now));
            self.jobs
                .entry(id.job)
                .and_modify(|backlog| _ = backlog.runs.entry(id).and_modify(|run| run.heir = Some(node)));
            cx.tell_supplier(from, ToSupplier::Recall { run: id });
        }
    }

    fn queued<'a>(&'a self, link: &'a Link) -> impl Iterator<Item = (RunId, &'a Run, &'a Backlog)> {
        let runs = link.running.keys().filter(|id| !id.is_prefetch()).filter_map(|&id| {
            let backlog = self.jobs.get(&id.job)?;
            Some((id, backlog.runs.get(&id)?, backlog))
        });
        runs.filter(|(_, run, _)| matches!(run.state, State::Staging | State::Ready(_)))
    }

    /// The last run in one node's queue, if it would start sooner on another.
    fn worth_moving(&self, from: &Link, to: &Link, cx: &Context) -> Option<(NodeId, RunId, Needs)> {
        let leaving: u32 = self
            .queued(from)
            .filter(|(_, run, _)| run.heir.is_some())
            .map(|(_, _, job)| job.needs().cpus)
            .sum();
        let behind = from.load.cpus.checked_sub(from.allowance() + leaving).filter(|&behind| behind > 0)?;
        let staying = self.queued(from).filter(|(_, run, _)| run.heir.is_none());
        let (id, run, backlog) = staying.max_by_key(|(id, ..)| id.assigned())?;
        let waited = if let State::Ready(since) = run.state { cx.now - since } else { Duration::ZERO };
        let wait = waited.max(backlog.times.mean()? * behind / from.allowance().max(1));
        let missing = backlog.pending.cost(to.peer.node, backlog.workload.group_of(id.task)).missing;
        let suits = self.may_give(backlog, to, cx)
            && self.trusts(backlog, to.peer.node, cx)
            && backlog.allows(id.task, to.peer)
            && (to.load + backlog.needs()).fits(to.capacity)
            && (to.peer.node == cx.own.node || self.rate.time_for(missing) < wait);
        suits.then_some((from.peer.node, id, backlog.needs()))
    }

    /// Gives a task that was recalled to the node that it was recalled for, if that still has room.
    pub(super) fn hand_over(&mut self, recalled: RunId, heir: NodeId, cx: &mut Context) -> bool {
        let (Some(link), Some(backlog)) = (self.roster.links.get_mut(&heir), self.jobs.get(&recalled.job))
        else {
            return false;
        };
        link.inheriting = None;
        let fits = backlog.pending.contains(recalled.task)
            && link.load.cpus + backlog.needs().cpus <= link.grant.slots;
        if fits {
            self.assign(recalled.job, recalled.task, heir, cx);
            self.fill(heir, cx);
        }
        fits
    }

    /// Recalls the queued runs that would hold up a new job for long, or against its priority.
    pub(super) fn make_way_for(&self, job: JobId, cx: &mut Context) {
        let Some(priority) = self.jobs.get(&job).map(|backlog| backlog.spec().priority) else { return };
        for link in self.roster.queueing.iter().filter_map(|node| self.roster.links.get(node)) {
            for (run, _, other) in self.queued(link).filter(|(id, ..)| id.job != job) {
                let is_long = other.times.mean() > Some(cx.settings.queue.0);
                if other.spec().priority < priority || other.spec().priority == priority && is_long {
                    cx.tell_supplier(link.peer.node, ToSupplier::Recall { run });
                }
            }
        }
    }

    pub(super) fn find_stragglers(&mut self, cx: &mut Context) {
        let overdue = |backlog: &Backlog, now: Duration| {
            let limit = backlog.times.mean()? * STRAGGLER_FACTOR + STRAGGLER_MARGIN;
            backlog.started.first().copied().filter(|&(since, _)| now > since + limit)
        };
        let ending = self
            .jobs
            .values()
            .filter(|backlog| cx.settings.second_runs && !backlog.has_waiting() && backlog.quorum() == 1);
        for job in ending
            .filter(|backlog| overdue(backlog, cx.now).is_some())
            .map(|backlog| backlog.id)
            .collect::<Vec<_>>()
        {
            self.change(job, cx, |backlog, _, cx| {
                while let Some(started @ (_, id)) = overdue(backlog, cx.now) {
                    backlog.started.remove(&started);
                    backlog.histories.entry(id.task).or_default().straggles = true;
                    backlog.reconsider(id.task);
                }
            });
        }
    }

    /// Has some of the nodes that have nothing to run fetch what waiting tasks will need.
    pub(super) fn replicate(&mut self, cx: &mut Context) {
        let wanting = |backlog: &&Backlog| {
            backlog.hold.is_none() && backlog.pending.len() > 0 && !backlog.workload.items.is_empty()
        };
        let Some(job) =
            self.turns.iter().map(|turn| &self.jobs[&turn.job]).find(wanting).map(|backlog| backlog.id)
        else {
            return;
        };
        let backlog = &self.jobs[&job];
        // A node that is asked for slots and grants none is busy with other owners.
        let is_idle = |link: &&Link| {
            link.load.cpus == 0
                && link.asked.is_none_or(|asked| asked == cx.now)
                && link.want.is_some_and(|want| want.slots == 0 || link.grant.slots > 0)
                && link.peer.node != cx.own.node
                && !self.roster.unheard.contains(&link.peer.node)
                && link.hindrance(backlog, cx).is_none()
                && !backlog.pauses.contains_key(&link.peer.node)
        };
        let (free, fetching): (Vec<&Link>, Vec<&Link>) =
            self.roster.links.values().filter(is_idle).partition(|link| link.running.is_empty());
        let allowed = ((free.len() + fetching.len()) as f64 * cx.settings.idle_replication).ceil() as usize;
        // Fetching further ahead than one input for each node would only churn their caches.
        let free = free.iter().map(|link| link.peer.node).filter(|&node| !backlog.pending.has_work_for(node));
        for node in free.take(allowed.saturating_sub(fetching.len())).collect::<Vec<_>>() {
            let backlog = &self.jobs[&job];
            let group = backlog.pending.choose_to_fetch(node, self.terms(backlog, cx));
            let Some(like) = group.and_then(|group| backlog.pending.first_of(group)) else { continue };
            let (argv, env, outputs, needs, checkpoint) = Default::default();
            let task =
                Task { argv, env, outputs, needs, checkpoint, ..backlog.workload.job.expand_task(like) };
            self.send(RunId::new(job, 0, 0, cx.next_serial()), like, task, node, cx);
        }
    }
}
