//! A job's waiting tasks, where its inputs are, and so which task suits a node.

use std::cmp::Reverse;
use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use troc_model::{NodeId, RangeSet, TaskNumber};

use crate::internal::Workload;
use crate::workload::{GroupId, ItemId};

/// How many of a node's inputs, and of the groups whose inputs are out, one choice looks at.
const LOOKAHEAD: usize = 12;
/// Less than this leaves the origin without waiting for admission.
pub(super) const ADMISSION_BYTES: u64 = 1 << 20;

/// Where a node may get what it lacks, the least first.
#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Sources {
    None,
    Peers,
    Origin,
}

/// What a choice depends on, beside the job.
#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub(super) affinity: bool,
    pub(super) sources: Sources,
    pub(super) task_time: Option<Duration>,
    /// How many slots the job can use at once.
    pub(super) most_slots: u64,
    /// How long ago a run of the job last began or ended.
    pub(super) stalled: Duration,
    /// Bytes a second.
    pub(super) rate: f64,
}

/// The bytes of a group's inputs.
#[derive(Clone, Copy, Default)]
pub(super) struct Cost {
    held: u64,
    pub(super) missing: u64,
    /// The part of what is missing that only the origin has.
    pub(super) from_origin: u64,
}

/// The inputs that one node has, or that are on their way to it.
struct Holding {
    slots: u32,
    items: BTreeSet<ItemId>,
    /// Those that waiting tasks may still read.
    leads: BTreeSet<ItemId>,
}

pub(super) struct Pending {
    workload: Arc<Workload>,
    /// By position.
    waiting: RangeSet,
    /// The same by number, if tasks are not grouped.
    in_order: Option<RangeSet>,
    /// The groups with waiting tasks whose inputs are all at some supplier.
    spread: BTreeSet<GroupId>,
    /// The other groups with waiting tasks.
    fresh: RangeSet,
    holdings: BTreeMap<NodeId, Holding>,
    /// How many slots the holders of each input have.
    reach: BTreeMap<ItemId, u32>,
    /// How many of each input's readers are known to have no waiting task.
    passed: BTreeMap<ItemId, usize>,
}

impl Pending {
    pub(super) fn new(workload: Arc<Workload>, grouping: bool) -> Self {
        Self {
            in_order: (!grouping && workload.groups.len() > 1).then(RangeSet::default),
            workload,
            waiting: RangeSet::default(),
            spread: BTreeSet::new(),
            fresh: RangeSet::default(),
            holdings: BTreeMap::new(),
            reach: BTreeMap::new(),
            passed: BTreeMap::new(),
        }
    }

    pub(super) fn len(&self) -> u64 {
        self.waiting.len()
    }

    pub(super) fn contains(&self, task: TaskNumber) -> bool {
        self.waiting.contains(self.workload.position(task))
    }

    /// This takes time in proportion to the tasks or to the job's other tasks, whichever are fewer.
    pub(super) fn add(&mut self, tasks: &RangeSet) {
        let total = self.workload.job.plan().tasks();
        let positions = |tasks: &RangeSet| -> RangeSet {
            tasks.ranges().flatten().map(|task| self.workload.position(task)).collect()
        };
        let added = match tasks.len() > total / 2 {
            true => positions(&tasks.gaps(1..total + 1)).gaps(0..total),
            false => positions(tasks),
        };
        added.ranges().for_each(|range| self.waiting.insert_range(range));
        self.in_order
            .iter_mut()
            .for_each(|in_order| tasks.ranges().for_each(|range| in_order.insert_range(range)));
        self.passed.clear();
        (0..self.workload.groups.len() as GroupId).for_each(|group| self.classify(group));
    }

    pub(super) fn set_waiting(&mut self, task: TaskNumber, waits: bool) {
        let (position, group) = (self.workload.position(task), self.workload.group_of(task));
        if waits {
            self.waiting.insert(position);
            self.in_order.iter_mut().for_each(|in_order| in_order.insert(task));
        } else {
            self.waiting.remove(position);
            self.in_order.iter_mut().for_each(|in_order| _ = in_order.remove(task));
        }
        self.classify(group);
    }

    pub(super) fn first_of(&self, group: GroupId) -> Option<TaskNumber> {
        let first = self.waiting.within(self.workload.groups[group as usize].positions.clone()).next()?;
        Some(self.workload.task_at(first.start))
    }

    fn classify(&mut self, group: GroupId) {
        let waits = self.first_of(group).is_some();
        let is_out = self.workload.items_of(group).iter().all(|item| self.reach.contains_key(item));
        _ = if waits && is_out { self.spread.insert(group) } else { self.spread.remove(&group) };
        if waits && !is_out {
            self.fresh.insert(group.into());
        } else {
            self.fresh.remove(group.into());
        }
    }

    fn classify_readers(&mut self, item: ItemId) {
        let workload = self.workload.clone();
        workload.items[item as usize].readers.iter().for_each(|&group| self.classify(group));
    }

    /// Notes that a node has these inputs or is getting them, and gives those that are new to it.
    pub(super) fn bring(&mut self, node: NodeId, slots: u32, items: &[ItemId]) -> Vec<ItemId> {
        if items.is_empty() {
            return Vec::new();
        }
        let empty = || Holding { slots: slots.max(1), items: BTreeSet::new(), leads: BTreeSet::new() };
        let holding = self.holdings.entry(node).or_insert_with(empty);
        let (new, slots): (Vec<_>, _) =
            (items.iter().copied().filter(|&item| holding.items.insert(item)).collect(), holding.slots);
        holding.leads.extend(items);
        for &item in &new {
            if *self.reach.entry(item).and_modify(|reach| *reach += slots).or_insert(slots) == slots {
                self.classify_readers(item);
            }
        }
        new
    }

    /// Notes that a node does not have these inputs after all.
    pub(super) fn forget(&mut self, node: NodeId, items: &[ItemId]) {
        for &item in items {
            let Some(holding) = self.holdings.get_mut(&node).filter(|holding| holding.items.contains(&item))
            else {
                continue;
            };
            holding.items.remove(&item);
            holding.leads.remove(&item);
            if *self.reach.entry(item).and_modify(|reach| *reach -= holding.slots).or_default() == 0 {
                self.reach.remove(&item);
                self.classify_readers(item);
            }
        }
    }

    pub(super) fn forget_node(&mut self, node: NodeId) {
        let items: Vec<ItemId> =
            self.holdings.get(&node).into_iter().flat_map(|holding| holding.items.clone()).collect();
        self.forget(node, &items);
        self.holdings.remove(&node);
    }

    pub(super) fn cost(&self, node: NodeId, group: GroupId) -> Cost {
        let (holding, mut cost) = (self.holdings.get(&node), Cost::default());
        for item in self.workload.items_of(group) {
            let bytes = self.workload.bytes(*item);
            if holding.is_some_and(|holding| holding.items.contains(item)) {
                cost.held += bytes;
            } else {
                cost.missing += bytes;
                cost.from_origin += if self.reach.contains_key(item) { 0 } else { bytes };
            }
        }
        cost
    }

    /// The task for the origin's own slots. It has every input, so it takes what no other node has.
    pub(super) fn choose_for_origin(&self) -> Option<TaskNumber> {
        match &self.in_order {
            Some(in_order) => in_order.first(),
            None => self.first_of(self.first_fresh().or(self.spread.first().copied())?),
        }
    }

    fn first_fresh(&self) -> Option<GroupId> {
        self.fresh.first().map(|group| group as GroupId)
    }

    /// The task for another node: of those worth their transfer, the one of which it holds most.
    /// Otherwise it joins a group that has begun, before it begins one.
    pub(super) fn choose(&mut self, node: NodeId, terms: Terms) -> Option<TaskNumber> {
        let mut groups = if terms.affinity { self.leads(node) } else { Vec::new() };
        match &self.in_order {
            Some(in_order) => groups.extend(in_order.first().map(|task| self.workload.group_of(task))),
            None => groups.extend(self.spread.iter().take(LOOKAHEAD)),
        }
        groups.extend(self.first_fresh());
        let costs = groups.into_iter().map(|group| (group, self.cost(node, group)));
        let mut worthwhile = costs.filter(|&(group, cost)| self.is_worthwhile(group, cost, terms));
        let (group, _) = match terms.affinity {
            true => worthwhile.min_by_key(|(_, cost)| Reverse(cost.held))?,
            false => worthwhile.next()?,
        };
        self.first_of(group)
    }

    /// Whether a node has all the inputs of a task that is among the next.
    pub(super) fn has_work_for(&self, node: NodeId) -> bool {
        let leads = self
            .holdings
            .get(&node)
            .into_iter()
            .flat_map(|holding| holding.leads.iter().rev().take(LOOKAHEAD));
        let mut groups =
            leads.flat_map(|&item| self.workload.items[item as usize].readers.iter().take(LOOKAHEAD));
        groups.any(|&group| self.spread.contains(&group) && self.cost(node, group).missing == 0)
    }

    /// A group whose inputs an idle node could fetch ahead.
    pub(super) fn choose_to_fetch(&self, node: NodeId, terms: Terms) -> Option<GroupId> {
        self.spread.iter().copied().take(LOOKAHEAD).chain(self.first_fresh()).find(|&group| {
            let cost = self.cost(node, group);
            let (tasks, slots) = self.demand_on_holders(group);
            let will_be_needed =
                slots == 0 || terms.task_time.is_some() && tasks.min(terms.most_slots) > slots;
            cost.missing > 0
                && will_be_needed
                && self.is_worthwhile(group, cost, Terms { affinity: true, ..terms })
        })
    }

    fn is_worthwhile(&self, group: GroupId, cost: Cost, terms: Terms) -> bool {
        let needed = match cost {
            Cost { missing: 0, .. } => return true,
            Cost { from_origin: ADMISSION_BYTES.., .. } => Sources::Origin,
            _ => Sources::Peers,
        };
        // Holders may be busy with other work, so nobody waits much longer than the transfer takes.
        let holders_are_quicker = |task_time: Duration| {
            let ((tasks, slots), transfer) =
                (self.demand_on_holders(group), cost.missing as f64 / terms.rate);
            let wait = if slots >= terms.most_slots {
                0.0
            } else {
                tasks as f64 * task_time.as_secs_f64() / slots as f64
            };
            wait < transfer && terms.stalled.saturating_sub(task_time).as_secs_f64() < 2.0 * transfer
        };
        terms.sources >= needed && !(terms.affinity && terms.task_time.is_some_and(holders_are_quicker))
    }

    /// About how many tasks of a group wait, and how many slots the holders of its inputs have.
    fn demand_on_holders(&self, group: GroupId) -> (u64, u64) {
        let waiting = self.waiting.within(self.workload.groups[group as usize].positions.clone());
        let slots =
            self.workload.items_of(group).iter().map(|item| self.reach.get(item).copied().unwrap_or(0));
        (waiting.take(LOOKAHEAD).map(|range| range.end - range.start).sum(), slots.min().unwrap_or(0).into())
    }

    /// For each of a node's largest inputs, the first group that waits to read it.
    fn leads(&mut self, node: NodeId) -> Vec<GroupId> {
        let Some(holding) = self.holdings.get_mut(&node) else { return Vec::new() };
        let (mut groups, mut spent) = (Vec::new(), Vec::new());
        for &item in &holding.leads {
            let (readers, passed) =
                (&self.workload.items[item as usize].readers, self.passed.entry(item).or_default());
            let waits = |&group: &GroupId| self.spread.contains(&group) || self.fresh.contains(group.into());
            *passed += readers[*passed..].iter().take_while(|group| !waits(group)).count();
            match readers.get(*passed) {
                Some(&group) => groups.push(group),
                None => spent.push(item),
            }
            if groups.len() == LOOKAHEAD {
                break;
            }
        }
        spent.iter().for_each(|item| _ = holding.leads.remove(item));
        groups
    }
}
