//! A job with its tasks sorted by the large inputs that they read.

use std::cmp::Reverse;
use std::collections::BTreeMap;
use std::ops::Range;
use std::sync::Arc;

use troc_model::internal::{Capabilities, Limits, Request, shipped_names};
use troc_model::{BlobRef, Classes, Input, Job, TaskNumber};

/// An input smaller than this costs less to move than to keep track of.
const LARGE_BYTES: u64 = 64 << 10;

/// The index of a large input among those of its job. The largest input comes first.
pub(crate) type InputId = u32;
/// The index of a group among those of its job. Groups are in the order of their first tasks.
pub(crate) type GroupId = u32;

/// A large file or folder. The job may have it under several names.
#[derive(Clone, Debug)]
pub(crate) struct LargeInput {
    /// The file, or the folder's listing.
    pub(crate) blob: BlobRef,
    pub(crate) bytes: u64,
    /// The groups whose tasks read this input.
    pub(crate) readers: Vec<GroupId>,
}

/// The tasks that read the same large inputs.
#[derive(Clone, Debug)]
pub(crate) struct Group {
    pub(crate) inputs: Vec<InputId>,
    /// The [positions](TaskOrder::position) of the group's tasks.
    pub(crate) positions: Range<u64>,
}

/// Which tasks read which large inputs.
#[derive(Clone, Debug, Default)]
pub(crate) struct InputIndex {
    pub(crate) large_inputs: Vec<LargeInput>,
    pub(crate) groups: Vec<Group>,
}

/// An order of a batch's tasks that keeps each group together.
#[derive(Debug)]
pub(crate) struct TaskOrder {
    /// The tasks of one class name the same input paths, so a group is made of whole classes.
    classes: Classes,
    /// The numbers of all classes, sorted by their groups.
    sorted_classes: Vec<u32>,
    /// The index of each class in `sorted_classes`.
    index_of_class: Vec<u32>,
}

impl TaskOrder {
    /// A task's index in this order, from 0.
    pub(crate) fn position(&self, task: TaskNumber) -> u64 {
        let (class, index_in_class) = self.classes.locate(task);
        u64::from(self.index_of_class[class as usize]) * self.classes.size() + index_in_class
    }

    pub(crate) fn task_at(&self, position: u64) -> TaskNumber {
        let size = self.classes.size();
        self.classes.task(self.sorted_classes[(position / size) as usize].into(), position % size)
    }
}

/// A job or one of its batches, prepared for scheduling. Making one takes time in proportion to its distinct
/// inputs, not to its tasks.
#[derive(Debug)]
pub struct Workload {
    pub(crate) job: Job,
    pub(crate) index: Arc<InputIndex>,
    /// There is none if all tasks are of one group, and so stay in the order of their numbers.
    pub(crate) order: Option<Arc<TaskOrder>>,
    /// These three follow from the plan, but finding them takes a look at each listed task.
    pub(crate) request: Request,
    pub(crate) limits: Limits,
    pub(crate) required: Capabilities,
}

/// Identifies a large input, and sorts the largest first.
type InputKey = (Reverse<u64>, BlobRef);

/// Gives `None` for an input that is not large.
fn key_of(input: &Input) -> Option<InputKey> {
    let blob = input.content().blob()?;
    (input.bytes() >= LARGE_BYTES).then_some((Reverse(input.bytes()), blob))
}

/// The large inputs that a task reads, in order. `keys` are those of all the job's large inputs, sorted.
fn large_inputs_of(job: &Job, task: TaskNumber, keys: &[InputKey]) -> Vec<InputId> {
    let mut inputs = Vec::new();
    for path in shipped_names(job.plan(), task) {
        if let Some(key) = job.inputs().get(&path).and_then(key_of)
            && let Ok(index) = keys.binary_search(&key)
        {
            inputs.push(index as InputId);
        }
    }
    inputs.sort_unstable();
    inputs.dedup();
    inputs
}

impl Workload {
    /// Sorts a job's tasks into groups that read the same large inputs.
    pub fn new(job: Job) -> Self {
        let mut keys: Vec<InputKey> = job.inputs().values().filter_map(key_of).collect();
        keys.sort_unstable();
        keys.dedup();
        let classes =
            if keys.is_empty() { Classes::one(job.plan().tasks()) } else { job.plan().input_classes() };

        let mut group_with_inputs = BTreeMap::new();
        let mut group_of_class = Vec::new();
        for task in classes.clone().firsts() {
            let new_group = group_with_inputs.len() as GroupId;
            let group = group_with_inputs.entry(large_inputs_of(&job, task, &keys)).or_insert(new_group);
            group_of_class.push(*group);
        }

        let mut sorted_classes: Vec<u32> = (0..group_of_class.len() as u32).collect();
        sorted_classes.sort_by_key(|&class| group_of_class[class as usize]);
        let mut index_of_class = vec![0; sorted_classes.len()];
        for (index, &class) in (0..).zip(&sorted_classes) {
            index_of_class[class as usize] = index;
        }

        let mut large_inputs: Vec<LargeInput> = keys
            .iter()
            .map(|&(Reverse(bytes), blob)| LargeInput { blob, bytes, readers: Vec::new() })
            .collect();
        let mut inputs_by_group: Vec<(Vec<InputId>, GroupId)> = group_with_inputs.into_iter().collect();
        inputs_by_group.sort_unstable_by_key(|(_, group)| *group);
        let classes_by_group =
            sorted_classes.chunk_by(|&a, &b| group_of_class[a as usize] == group_of_class[b as usize]);
        let mut groups = Vec::new();
        let mut start = 0;
        for ((inputs, group), classes_of_group) in inputs_by_group.into_iter().zip(classes_by_group) {
            for &input in &inputs {
                large_inputs[input as usize].readers.push(group);
            }
            let end = start + classes_of_group.len() as u64 * classes.size();
            groups.push(Group { inputs, positions: start..end });
            start = end;
        }
        Self {
            order: (groups.len() > 1)
                .then(|| Arc::new(TaskOrder { classes, sorted_classes, index_of_class })),
            index: Arc::new(InputIndex { large_inputs, groups }),
            request: Request::of(job.plan(), false),
            limits: Limits::of(job.plan()),
            required: Capabilities::required_by(job.plan()),
            job,
        }
    }

    /// The job.
    pub fn job(&self) -> &Job {
        &self.job
    }
}
