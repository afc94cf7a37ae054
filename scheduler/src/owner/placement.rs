//! Which task goes to which slot, and how many slots to ask for.

use std::cmp::Reverse;
use std::collections::BinaryHeap;
use std::time::Duration;

use troc_model::internal::{Needs, Task};
use troc_model::{JobId, NodeId, TaskNumber};

use super::Owner;
use super::backlog::{Backlog, Hold, Run};
use super::pending::{ADMISSION_BYTES, Sources, Terms};
use super::roster::Link;
use crate::context::Context;
use crate::internal::RunId;
use crate::message::{ToSupplier, Want};
use crate::supplier::MAX_QUEUE;

/// How long a task waits for a free slot somewhere before it takes one from a guest.
const PREEMPTION_DELAY: Duration = Duration::from_millis(250);

/// A job's place in the queue for slots: by priority, then so that shares are equal, then by how
/// long it has waited.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) struct Turn {
    /// It wants only second runs, which take slots that nothing else does.
    is_optional: bool,
    pub(super) priority: Reverse<i32>,
    slots: u64,
    stirred: Duration,
    order: u64,
    pub(super) job: JobId,
}

impl Turn {
    pub(super) fn of(backlog: &Backlog) -> Self {
        Self {
            is_optional: !backlog.has_waiting(),
            priority: Reverse(backlog.spec().priority),
            slots: backlog.active * u64::from(backlog.needs().cpus),
            stirred: backlog.stirred,
            order: backlog.order,
            job: backlog.id,
        }
    }
}

/// What a supplier has for a job's next task.
#[derive(Clone, Copy, PartialEq)]
enum Room {
    Slot,
    Queue,
    /// Nothing yet. What frees up there is kept for this job, as it is the job's turn.
    Later,
    /// Only slots that are too few to ever add one of its tasks. Other jobs may have those.
    Remainder,
    None,
}

impl Owner {
    /// Tells the suppliers that have slots to spare of waiting tasks.
    pub(super) fn offer_work(&mut self, cx: &mut Context) {
        for node in self.roster.idle.iter().chain(&self.roster.spare).copied().collect::<Vec<_>>() {
            if self.turns.is_empty() {
                break;
            }
            self.fill(node, cx);
        }
    }

    /// An input has left the origin, so idle nodes may begin on the next. They take turns, or a few
    /// caches would get every input, and keep few for the next job.
    pub(super) fn admit_more(&mut self, cx: &mut Context) {
        let turn = |node: &NodeId| Some((self.roster.links.get(node)?.admitted, *node));
        let mut idle: BinaryHeap<_> = self.roster.idle.iter().filter_map(turn).map(Reverse).collect();
        while let Some(Reverse((_, node))) = idle.pop() {
            self.fill(node, cx);
            if self.roster.idle.contains(&node) && (!self.admits(cx) || self.turns.is_empty()) {
                break;
            }
        }
    }

    pub(super) fn admits(&self, cx: &Context) -> bool {
        cx.settings.admission == 0 || self.admitted.len() < cx.settings.admission as usize
    }

    /// Fills a supplier's leased slots and its queue, and tells it if the demand has changed.
    pub(super) fn fill(&mut self, node: NodeId, cx: &mut Context) {
        self.refill(node, false, cx);
    }

    pub(super) fn refill(&mut self, node: NodeId, renew: bool, cx: &mut Context) {
        if !self.roster.links.contains_key(&node) {
            return;
        }
        while let Some((job, task)) = self.next_for(node, cx) {
            self.assign(job, task, node, cx);
        }
        let mut want = self.want(&self.roster.links[&node], cx);
        self.relieve(node, &mut want, cx);
        self.roster.demand(node, want, self.turns.len(), renew, cx);
    }

    fn next_for(&mut self, node: NodeId, cx: &mut Context) -> Option<(JobId, TaskNumber)> {
        let link = self.roster.links.get(&node).filter(|link| link.allowance() > 0)?;
        let mut may_queue = true;
        for turn in &self.turns {
            let backlog = &self.jobs[&turn.job];
            if !self.may_give(backlog, link, cx) {
                continue;
            }
            let room = self.room(backlog, link, cx);
            let (mut particular, trusted) =
                (backlog.allowed(&backlog.particular, link.peer), self.trusts(backlog, node, cx));
            if let Some(task) = particular.next().filter(|_| room == Room::Slot) {
                return Some((turn.job, task));
            }
            drop(particular);
            match room {
                Room::Slot if turn.is_optional && trusted => {
                    match backlog.allowed(&backlog.stragglers, link.peer).next() {
                        Some(task) => return Some((turn.job, task)),
                        None => continue,
                    }
                }
                Room::Later if self.available(backlog, link, 1, cx) > 0 => return None,
                Room::Slot | Room::Queue if self.defers(backlog, link, cx) => continue,
                Room::Slot if trusted => {}
                Room::Queue if trusted && may_queue => {}
                _ => {
                    may_queue &= room != Room::Remainder;
                    continue;
                }
            }
            let mut terms = self.terms(backlog, cx);
            // Fetching for a queue can wait while a free slot could use the same bytes at once.
            if room == Room::Queue && !self.roster.idle.iter().all(|&idle| idle == node) {
                terms.sources = Sources::None;
            }
            let pending = &mut self.jobs.get_mut(&turn.job)?.pending;
            let task =
                if node == cx.own.node { pending.choose_for_origin() } else { pending.choose(node, terms) };
            if let Some(task) = task {
                return Some((turn.job, self.jobs[&turn.job].most_urgent(task)));
            }
        }
        None
    }

    /// Whether a job may have one more run, and on this node.
    pub(super) fn may_give(&self, backlog: &Backlog, link: &Link, cx: &Context) -> bool {
        backlog.headroom() > 0
            && link.hindrance(backlog, cx).is_none()
            && (backlog.quorum() == 1 || self.roster.has_quorum(backlog, cx))
    }

    pub(super) fn trusts(&self, backlog: &Backlog, node: NodeId, cx: &Context) -> bool {
        backlog.trusts(cx.now, node, self.roster.fit_for(backlog, cx))
    }

    pub(super) fn terms(&self, backlog: &Backlog, cx: &Context) -> Terms {
        let sources = match backlog.hold {
            Some(Hold::Probing(_)) => Sources::None,
            _ if self.admits(cx) => Sources::Origin,
            _ => Sources::Peers,
        };
        Terms {
            affinity: cx.settings.affinity,
            sources,
            task_time: backlog.times.mean(),
            most_slots: backlog
                .spec()
                .max_running
                .map_or(u64::MAX, |most| most.saturating_mul(backlog.needs().cpus.into())),
            stalled: cx.now - backlog.stirred,
            rate: self.rate.get(),
        }
    }

    fn room(&self, backlog: &Backlog, link: &Link, cx: &mut Context) -> Room {
        let needs = backlog.needs();
        let after = link.load + needs;
        let preempts_from = backlog.waiting_since.map(|since| since + PREEMPTION_DELAY);
        if after.cpus <= link.allowance() && !(Needs { cpus: 0, ..after }).fits(link.capacity) {
            return if backlog.active == 0 { Room::Later } else { Room::None };
        }
        match preempts_from {
            _ if after.cpus <= link.grant.slots => Room::Slot,
            Some(time) if after.cpus <= link.allowance() && cx.now >= time => Room::Slot,
            Some(time) if after.cpus <= link.allowance() => {
                cx.wake_at(time);
                Room::Later
            }
            _ if self.turns.len() > 1
                && !link.capacity.cpus.is_multiple_of(needs.cpus)
                && link.runs_of(backlog.id) >= link.capacity.cpus / needs.cpus =>
            {
                Room::Remainder
            }
            _ if link.grant.may_queue
                && after.cpus <= link.grant.slots * (1 + self.queue_depth(backlog, link, cx)) =>
            {
                if needs.cpus <= link.grant.slots { Room::Queue } else { Room::Later }
            }
            _ => Room::Later,
        }
    }

    /// How many tasks to queue behind each slot: some seconds of work, more on a better node, and at least one task.
    fn queue_depth(&self, backlog: &Backlog, link: &Link, cx: &Context) -> u32 {
        let queue = cx.settings.queue.0;
        match backlog.times.mean() {
            Some(time)
                if !queue.is_zero() && backlog.spec().max_running.is_none() && backlog.quorum() == 1 =>
            {
                // Near a job's end, a long queue would only have to be taken back, unless
                // the inputs make it worth the wait.
                let nodes = if backlog.workload.items.is_empty() { self.roster.links.len() } else { 1 };
                let share = backlog.pending.len() / nodes as u64 + 1;
                ((queue.div_duration_f64(time) * self.relative_worth(backlog, link, cx)).ceil() as u64)
                    .min(share)
                    .min(MAX_QUEUE.into()) as u32
            }
            _ => 0,
        }
    }

    /// How many runs of a job a node could be given, counting no further than `most`.
    fn available(&self, backlog: &Backlog, link: &Link, most: u32, cx: &Context) -> u32 {
        let count = |tasks| backlog.allowed(tasks, link.peer).take(most as usize).count() as u64;
        let ordinary = match self.trusts(backlog, link.peer.node, cx) {
            true if backlog.has_waiting() => backlog.pending.len(),
            true => count(&backlog.stragglers),
            false => 0,
        };
        let particular = if ordinary < most.into() { count(&backlog.particular) } else { 0 };
        (ordinary + particular).min(backlog.headroom()).min(most.into()) as u32
    }

    fn want(&self, link: &Link, cx: &Context) -> Want {
        let (mut next, mut room) = (None, link.capacity - link.load);
        let mut slots = link.load.cpus;
        for backlog in self.turns.iter().map(|turn| &self.jobs[&turn.job]) {
            let needs = backlog.needs();
            if !self.may_give(backlog, link, cx) || self.available(backlog, link, 1, cx) == 0 {
                continue;
            }
            next.get_or_insert((needs.cpus, backlog.spec().priority));
            let fitting = [(room.memory, needs.memory), (room.disk, needs.disk)]
                .map(|(room, need)| room.checked_div(need));
            let most = fitting.into_iter().flatten().fold(room.cpus.div_ceil(needs.cpus).into(), u64::min);
            let count = self.available(backlog, link, most as u32, cx);
            slots += count * needs.cpus;
            room = (0..count).fold(room, |room, _| room - needs);
            if room.cpus == 0 {
                break;
            }
        }
        let (grain, priority) = next.unwrap_or((1, 0));
        Want { slots: slots.min(link.capacity.cpus), grain, priority }
    }

    pub(super) fn assign(&mut self, job: JobId, task: TaskNumber, node: NodeId, cx: &mut Context) {
        let Some(backlog) = self.jobs.get(&job) else { return };
        let id = RunId::new(job, task, backlog.next_attempt(task), cx.next_serial());
        let mut expanded = backlog.workload.job.expand_task(task);
        expanded.checkpoint.iter_mut().for_each(|terms| terms.from = backlog.checkpoint(task).cloned());
        self.send(id, task, expanded, node, cx);
    }

    /// Gives a node a run, which needs the inputs of the task `like`.
    pub(super) fn send(&mut self, id: RunId, like: TaskNumber, task: Task, node: NodeId, cx: &mut Context) {
        let from_origin = self.change(id.job, cx, |backlog, roster, cx| {
            let (link, workload) = (roster.links.get_mut(&node)?, backlog.workload.clone());
            let group = workload.group_of(like);
            let items = if node == cx.own.node { &[] } else { workload.items_of(group) };
            let from_origin = (!items.is_empty()).then(|| backlog.pending.cost(node, group).from_origin);
            let brings = backlog.pending.bring(node, link.capacity.cpus, items);
            backlog.add_run(
                id,
                Run { base: backlog.saved_work(id.task), ..Run::new(link.peer, Some(cx.now), brings) },
            );
            link.start(id, task.needs, cx);
            cx.tell_supplier(
                node,
                ToSupplier::Assign { run: id, task: task.into(), request: backlog.request.clone() },
            );
            from_origin
        });
        if let Some(bytes) = from_origin.flatten().filter(|&bytes| bytes >= ADMISSION_BYTES) {
            self.roster.links.entry(node).and_modify(|link| link.admitted = Some(cx.now));
            self.admitted.insert(id, cx.now + Duration::from_secs(5) + 4 * self.rate.time_for(bytes));
        }
    }
}
