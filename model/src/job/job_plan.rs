//! The plans of all batches of a job, whose tasks are numbered through.

use std::ops::Range;

use super::Plan;
use crate::{Output, TaskNumber, Text};

/// A job's batches, in order. A job that was never open and has no steps has exactly one.
#[derive(Clone, Debug, Default)]
pub struct JobPlan {
    batches: Vec<Plan>,
    /// The number of each batch's last task.
    last_tasks: Vec<TaskNumber>,
}

impl JobPlan {
    /// Adds a batch after the others.
    pub fn push(&mut self, batch: Plan) {
        self.last_tasks.push(self.tasks() + batch.tasks());
        self.batches.push(batch);
    }

    /// The batches.
    pub fn batches(&self) -> &[Plan] {
        &self.batches
    }

    /// Gives the batches back.
    pub fn into_batches(self) -> Vec<Plan> {
        self.batches
    }

    /// The only batch of a job that was never open and has no steps.
    pub fn as_plain(&self) -> Option<&Plan> {
        match &self.batches[..] {
            [only] if only.options().step.is_none() && !only.options().open => Some(only),
            _ => None,
        }
    }

    /// Whether the batches are steps.
    pub fn is_pipeline(&self) -> bool {
        self.batches.first().is_some_and(|batch| batch.options().step.is_some())
    }

    /// Whether any step has temporaries, so that a task may have to run again after it has succeeded.
    pub fn has_temporaries(&self) -> bool {
        self.batches
            .iter()
            .filter_map(|batch| batch.options().step.as_ref())
            .any(|step| !step.temporaries.is_empty())
    }

    /// How many tasks all batches have.
    pub fn tasks(&self) -> u64 {
        self.last_tasks.last().copied().unwrap_or(0)
    }

    /// The index of a task's batch.
    pub fn batch_of(&self, task: TaskNumber) -> usize {
        self.last_tasks.partition_point(|&last| last < task)
    }

    /// The tasks of the batch with this index.
    pub fn tasks_of_batch(&self, index: usize) -> Range<TaskNumber> {
        let end = self.last_tasks[index] + 1;
        end - self.batches[index].tasks()..end
    }

    /// A task's batch, and the task's number within that.
    pub fn locate(&self, task: TaskNumber) -> (&Plan, TaskNumber) {
        let index = self.batch_of(task);
        (&self.batches[index], task + 1 - self.tasks_of_batch(index).start)
    }

    /// The name of a task's step, if it is of one.
    pub fn step_of(&self, task: TaskNumber) -> Option<&str> {
        self.locate(task).0.options().step.as_ref().map(|step| &*step.name)
    }

    /// A task's values.
    pub fn values(&self, task: TaskNumber) -> Vec<Text> {
        let (batch, place) = self.locate(task);
        batch.values(place)
    }

    /// What a task brings back.
    pub fn outputs(&self, task: TaskNumber) -> Vec<Output> {
        let (batch, place) = self.locate(task);
        batch.outputs(place)
    }

    /// How a message names a task, such as `task 3 of step align (s3)`.
    pub fn name_of(&self, task: TaskNumber) -> String {
        let step = self.step_of(task).map(|name| format!(" of step {name}")).unwrap_or_default();
        let values: Vec<String> =
            self.values(task).iter().map(|value| value.shell_word().to_string()).collect();
        let values = if values.is_empty() { String::new() } else { format!(" ({})", values.join(" ")) };
        format!("task {task}{step}{values}")
    }
}

impl FromIterator<Plan> for JobPlan {
    fn from_iter<I: IntoIterator<Item = Plan>>(batches: I) -> Self {
        let mut plan = Self::default();
        batches.into_iter().for_each(|batch| plan.push(batch));
        plan
    }
}
