//! Which task of a pipeline waits for which.

use std::collections::{BTreeMap, BTreeSet, VecDeque};
use std::fmt;
use std::ops::Range;

use super::makers::Makers;
use crate::internal::{InputPattern, JobPlan};
use crate::job::{BYTES_PER_WORD, MAX_TASK_BYTES, invalid};
use crate::{JobError, TaskNumber};

const MAX_EDGES: usize = 20_000_000;
/// The paths of one task's inputs must fit in its message.
const MAX_MAKERS_PER_TASK: usize = MAX_TASK_BYTES / BYTES_PER_WORD;

/// The other end of a link between a maker and a reader.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Edge(u32);

impl Edge {
    pub(super) fn new(task: TaskNumber, is_temporary: bool) -> Self {
        Self((task as u32) << 1 | u32::from(is_temporary))
    }

    /// The task at this end.
    pub fn task(self) -> TaskNumber {
        (self.0 >> 1).into()
    }

    /// Whether the reader may need one of the maker's temporaries.
    pub fn is_temporary(self) -> bool {
        self.0 & 1 == 1
    }
}

/// A list of edges for each task.
struct EdgeLists {
    /// The list of task N ends at `ends[N]`, and starts where the one before ends.
    ends: Vec<u32>,
    edges: Vec<Edge>,
}

impl EdgeLists {
    fn of(&self, task: TaskNumber) -> &[Edge] {
        &self.edges[self.ends[task as usize - 1] as usize..self.ends[task as usize] as usize]
    }

    /// The same links, seen from their other ends.
    fn reversed(&self) -> Self {
        let mut ends = vec![0; self.ends.len()];
        for edge in &self.edges {
            ends[edge.task() as usize] += 1;
        }
        // Each end is first set to its list's start, and moves on as the list is filled.
        let mut start = 0;
        for end in &mut ends {
            start += std::mem::replace(end, start);
        }
        let mut edges = self.edges.clone();
        for task in 1..self.ends.len() as u64 {
            for edge in self.of(task) {
                let end = &mut ends[edge.task() as usize];
                edges[*end as usize] = Edge::new(task, edge.is_temporary());
                *end += 1;
            }
        }
        Self { ends, edges }
    }
}

/// One step of a graph. Other steps are named by their indices.
#[derive(Clone, Debug, Default)]
pub struct GraphStep {
    /// The step's name.
    pub name: String,
    /// The numbers of its tasks.
    pub tasks: Range<TaskNumber>,
    /// The steps that must have succeeded in full before this one starts.
    pub after: BTreeSet<usize>,
    /// The steps that have this one in their `after`.
    pub before: Vec<usize>,
    /// The other steps whose outputs some task of this one reads.
    pub reads_from: BTreeSet<usize>,
    /// Whether some task of this step may read a temporary.
    pub reads_temporaries: bool,
    /// Whether any task of this step reads an output of another task.
    pub has_makers: bool,
    /// Whether any task reads an output of this step.
    pub has_readers: bool,
    /// The step's place in an order in which each step can end only after those that it waits for.
    pub depth: usize,
}

/// The links between the tasks of a pipeline. They have no cycle.
pub struct Graph {
    steps: Vec<GraphStep>,
    makers: EdgeLists,
    readers: EdgeLists,
}

impl Graph {
    /// Links each task with the makers of its inputs, and checks that all tasks can run.
    pub fn new(plan: &JobPlan) -> Result<Self, JobError> {
        let mut steps = name_steps(plan)?;
        let outputs = Makers::new(plan)?;
        let mut makers = EdgeLists { ends: vec![0], edges: Vec::new() };
        for (index, step) in steps.iter_mut().enumerate() {
            // Neighbouring tasks often have an input in common, whose makers are then looked up only once.
            let mut last_inputs: BTreeMap<usize, (InputPattern, Vec<Edge>)> = BTreeMap::new();
            for task in step.tasks.clone() {
                let (step_plan, _) = plan.locate(task);
                let mut edges: Vec<Edge> = Vec::new();
                for (position, (typed, input)) in outputs.inputs_of(task).enumerate() {
                    if last_inputs.get(&position).is_none_or(|(last, _)| *last != input) {
                        let found = outputs.of(task, &input)?;
                        last_inputs.insert(position, (input, found));
                    }
                    let (input, found) = &last_inputs[&position];
                    if found.is_empty() && !step_plan.has_snapshots_for(typed, input) {
                        let reader = plan.name_of(task);
                        return invalid(format!(
                            "{reader} reads {}, which neither exists nor is made by a step",
                            input.path
                        ));
                    }
                    edges.extend(found);
                }
                // Only one edge to each maker is kept. It is the edge for a temporary, if there is one.
                edges.sort_unstable_by_key(|edge| (edge.task(), !edge.is_temporary()));
                edges.dedup_by_key(|edge| edge.task());
                if edges.len() > MAX_MAKERS_PER_TASK || makers.edges.len() > MAX_EDGES {
                    return invalid(format!(
                        "in step {}, too many outputs are read: a task may read those of {MAX_MAKERS_PER_TASK} tasks, and \
                         a pipeline may have {MAX_EDGES} such links; gather the files in two steps",
                        step.name
                    ));
                }
                step.reads_temporaries |= edges.iter().any(|edge| edge.is_temporary());
                step.reads_from.extend(edges.iter().map(|edge| plan.batch_of(edge.task())));
                makers.edges.extend(edges);
                makers.ends.push(makers.edges.len() as u32);
            }
            step.has_makers = !step.reads_from.is_empty();
            step.has_readers = step.reads_from.remove(&index);
        }
        for index in 0..steps.len() {
            for maker in steps[index].reads_from.clone() {
                steps[maker].has_readers = true;
            }
        }
        let mut graph = Self { steps, readers: makers.reversed(), makers };
        graph.order_steps()?;
        Ok(graph)
    }

    /// The steps, in the order of their tasks.
    pub fn steps(&self) -> &[GraphStep] {
        &self.steps
    }

    /// The names of the steps whose outputs a step reads, or that it comes after.
    pub fn awaited_names(&self, step: &GraphStep) -> Vec<String> {
        step.after.union(&step.reads_from).map(|&earlier| self.steps[earlier].name.clone()).collect()
    }

    /// How many tasks there are.
    pub fn tasks(&self) -> u64 {
        self.makers.ends.len() as u64 - 1
    }

    /// The index of a task's step.
    pub fn step_of(&self, task: TaskNumber) -> usize {
        self.steps.partition_point(|step| step.tasks.end <= task)
    }

    /// The tasks whose outputs a task reads.
    pub fn makers_of(&self, task: TaskNumber) -> &[Edge] {
        self.makers.of(task)
    }

    /// The tasks that read a task's outputs.
    pub fn readers_of(&self, task: TaskNumber) -> &[Edge] {
        self.readers.of(task)
    }

    /// Finds each step's depth by pretending that each task succeeds once it waits for nothing. A task that never
    /// stops waiting shows a cycle.
    fn order_steps(&mut self) -> Result<(), JobError> {
        let waits_of = |task| self.makers_of(task).len() + self.steps[self.step_of(task)].after.len().min(1);
        let mut waits: Vec<u32> =
            [0].into_iter().chain((1..=self.tasks()).map(|task| waits_of(task) as u32)).collect();
        let mut steps_awaited: Vec<usize> = self.steps.iter().map(|step| step.after.len()).collect();
        let mut tasks_left: Vec<u64> =
            self.steps.iter().map(|step| step.tasks.end - step.tasks.start).collect();
        let mut ready: VecDeque<u32> =
            (1..waits.len() as u32).filter(|&task| waits[task as usize] == 0).collect();
        let mut ended_steps = Vec::new();
        while let Some(task) = ready.pop_front() {
            let mut end_one_wait = |task: TaskNumber| {
                waits[task as usize] -= 1;
                ready.extend((waits[task as usize] == 0).then_some(task as u32));
            };
            self.readers_of(task.into()).iter().for_each(|reader| end_one_wait(reader.task()));
            let step = self.step_of(task.into());
            tasks_left[step] -= 1;
            if tasks_left[step] > 0 {
                continue;
            }
            ended_steps.push(step);
            for &later in &self.steps[step].before {
                steps_awaited[later] -= 1;
                if steps_awaited[later] == 0 {
                    self.steps[later].tasks.clone().for_each(&mut end_one_wait);
                }
            }
        }
        if let Some(stuck) = waits.iter().position(|&count| count > 0) {
            return invalid(self.describe_cycle(stuck as TaskNumber, |task| waits[task as usize] > 0));
        }
        for (depth, step) in ended_steps.into_iter().enumerate() {
            self.steps[step].depth = depth;
        }
        Ok(())
    }

    /// Follows what a stuck task waits for, until a task comes up again.
    fn describe_cycle(&self, mut task: TaskNumber, is_stuck: impl Fn(TaskNumber) -> bool) -> String {
        let mut path = Vec::new();
        let mut seen = BTreeSet::new();
        while seen.insert(task) {
            path.push(task);
            let earlier_steps = self.steps[self.step_of(task)].after.iter();
            let makers = self.makers_of(task).iter().map(|maker| maker.task());
            let mut awaited = makers.chain(earlier_steps.flat_map(|&step| self.steps[step].tasks.clone()));
            task = awaited.find(|&other| is_stuck(other)).unwrap_or(task);
        }
        let cycle = path.into_iter().skip_while(|&other| other != task);
        let mut names: Vec<&str> = cycle.map(|task| &*self.steps[self.step_of(task)].name).collect();
        names.dedup();
        names.push(names[0]);
        format!(
            "the steps form a cycle, in which each waits for the next: {}; check their inputs, outputs and `after`",
            names.join(" → ")
        )
    }
}

impl fmt::Debug for Graph {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "a graph of {} steps", self.steps.len())
    }
}

/// Makes the steps with their names, their tasks and their `after`.
fn name_steps(plan: &JobPlan) -> Result<Vec<GraphStep>, JobError> {
    let mut steps = Vec::new();
    let mut index_by_name = BTreeMap::new();
    for (index, batch) in plan.batches().iter().enumerate() {
        let Some(step) = &batch.options().step else {
            return invalid("each batch of a pipeline must be a step");
        };
        if index_by_name.insert(&step.name, index).is_some() {
            return invalid(format!("two steps are named `{}`", step.name));
        }
        steps.push(GraphStep {
            name: step.name.clone(),
            tasks: plan.tasks_of_batch(index),
            ..GraphStep::default()
        });
    }
    for (index, step) in plan.batches().iter().filter_map(|batch| batch.options().step.as_ref()).enumerate() {
        for name in &step.after {
            let Some(&earlier) = index_by_name.get(name) else {
                return invalid(format!(
                    "step {} is to come after `{name:.64}`, but no step has that name",
                    step.name
                ));
            };
            if steps[index].after.insert(earlier) {
                steps[earlier].before.push(index);
            }
        }
    }
    Ok(steps)
}
