//! A job with its tasks sorted by the large inputs that they read.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;

use troc_model::{BlobRef, Classes, Input, Job, TaskNumber, Text};

/// A smaller input costs less to move than to keep track of.
const LARGE_BYTES: u64 = 64 << 10;

/// The place of a large input among a job's, the largest first.
pub(crate) type ItemId = u32;
/// The place of a group, in the order of their first tasks.
pub(crate) type GroupId = u32;

/// A large file or folder, under however many names.
#[derive(Debug)]
pub(crate) struct Item {
    /// The file, or the folder's listing.
    pub(crate) blob: BlobRef,
    pub(crate) bytes: u64,
    pub(crate) readers: Vec<GroupId>,
}

/// The tasks that read the same large inputs.
#[derive(Debug)]
pub(crate) struct Group {
    pub(crate) items: Vec<ItemId>,
    /// Its tasks, by their positions in an order that keeps each group together.
    pub(crate) positions: Range<u64>,
}

/// A job, prepared for scheduling. Making one takes time in proportion to its distinct inputs, not
/// to its tasks.
#[derive(Debug)]
pub struct Workload {
    pub(crate) job: Job,
    pub(crate) items: Vec<Item>,
    pub(crate) groups: Vec<Group>,
    classes: Classes,
    /// The classes, by group.
    order: Vec<u32>,
    /// Each class's place in `order`.
    places: Vec<u32>,
}

impl Workload {
    /// Sorts a job's tasks.
    pub fn new(job: Job) -> Self {
        let key = |input: &Input| {
            Some((Reverse(input.bytes()), input.content().blob()?)).filter(|_| input.bytes() >= LARGE_BYTES)
        };
        let mut keys: Vec<_> = job.inputs().values().filter_map(key).collect();
        keys.sort_unstable();
        keys.dedup();
        let item = |path: &Text| Some(keys.binary_search(&key(job.inputs().get(path)?)?).ok()? as ItemId);
        let classes =
            if keys.is_empty() { Classes::one(job.plan().tasks()) } else { job.plan().input_classes() };

        let (mut ids, mut group_of) = (BTreeMap::new(), Vec::new());
        for task in classes.clone().firsts() {
            let mut items: Vec<ItemId> = job.plan().input_paths(task).iter().filter_map(item).collect();
            items.sort_unstable();
            items.dedup();
            let next = ids.len() as GroupId;
            group_of.push(*ids.entry(items).or_insert(next));
        }
        let mut sets: Vec<(Vec<ItemId>, GroupId)> = ids.into_iter().collect();
        sets.sort_unstable_by_key(|(_, id)| *id);
        let mut order: Vec<u32> = (0..group_of.len() as u32).collect();
        order.sort_by_key(|&class| group_of[class as usize]);
        let mut places = vec![0; order.len()];
        order.iter().zip(0..).for_each(|(&class, place)| places[class as usize] = place);

        let mut items: Vec<Item> =
            keys.iter().map(|&(Reverse(bytes), blob)| Item { blob, bytes, readers: Vec::new() }).collect();
        let (mut groups, mut end) = (Vec::new(), 0);
        let members = order.chunk_by(|&a, &b| group_of[a as usize] == group_of[b as usize]);
        for ((set, id), members) in sets.into_iter().zip(members) {
            set.iter().for_each(|&item| items[item as usize].readers.push(id));
            let start = end;
            end += members.len() as u64 * classes.size();
            groups.push(Group { items: set, positions: start..end });
        }
        Self { job, items, groups, classes, order, places }
    }

    /// The job.
    pub fn job(&self) -> &Job {
        &self.job
    }

    pub(crate) fn position(&self, task: TaskNumber) -> u64 {
        let (class, place) = self.classes.locate(task);
        u64::from(self.places[class as usize]) * self.classes.size() + place
    }

    pub(crate) fn task_at(&self, position: u64) -> TaskNumber {
        let size = self.classes.size();
        self.classes.task(self.order[(position / size) as usize].into(), position % size)
    }

    pub(crate) fn group_of(&self, task: TaskNumber) -> GroupId {
        let position = self.position(task);
        self.groups.partition_point(|group| group.positions.end <= position) as GroupId
    }

    pub(crate) fn items_of(&self, group: GroupId) -> &[ItemId] {
        &self.groups[group as usize].items
    }

    pub(crate) fn bytes(&self, item: ItemId) -> u64 {
        self.items[item as usize].bytes
    }
}
