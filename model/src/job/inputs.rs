//! Which inputs a job's tasks read.

use std::collections::{BTreeMap, BTreeSet};

use super::checks::{BYTES_PER_WORD, MAX_TASK_BYTES};
use super::{JobError, Plan, invalid, local_path};
use crate::template::Template;
use crate::{Classes, Output, RemoteUrl, TaskNumber, Text};

const MAX_INPUTS: usize = 1_000_000;

/// An input of one task that need not be one path: a glob, or a path whose values are all empty. Only the
/// submitter, who has the files, can tell. It says so in [`input_matches`](super::JobOptions::input_matches).
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct InputPattern {
    /// The input as typed, with the task's values.
    pub path: Text,
    /// The same as a glob, in which the values stand for themselves. There is none if no wildcard was typed.
    pub glob: Option<Text>,
    /// True if the input has placeholders, and the task has no value for any of them.
    pub lacks_values: bool,
}

impl InputPattern {
    /// How the job's matches spell this input.
    pub fn key(&self) -> &Text {
        self.glob.as_ref().unwrap_or(&self.path)
    }

    /// Whether the job's matches say what this input stands for.
    pub fn is_resolved_in(&self, plan: &Plan) -> bool {
        plan.matches_of(self.key()).is_some()
    }

    /// Lists the patterns of the tasks that a job does not skip. One pattern may come several times.
    pub fn all_of(plan: &Plan) -> Result<impl Iterator<Item = Self>, JobError> {
        let of_class = move |class: InputClass| {
            plan.form(class.first_task)
                .inputs
                .iter()
                .flat_map(move |input| plan.expand_input(input, class.first_task))
        };
        let inputs = plan.classes_to_run()?.flat_map(of_class);
        Ok(inputs.filter(|input| input.glob.is_some() || input.lacks_values))
    }
}

/// Some of a job's tasks, which all read the same inputs.
struct InputClass {
    first_task: TaskNumber,
    /// How many of the tasks are to run.
    tasks: u64,
}

impl Plan {
    /// A task's inputs as typed, each once. An input that is made of empty values alone is left out.
    pub fn input_paths(&self, task: TaskNumber) -> Vec<Text> {
        self.paths_of(&self.form(task).inputs, task)
    }

    /// The names of all that must be on a task's node: its inputs as typed, and the job's software.
    pub(crate) fn shipped_names(&self, task: TaskNumber) -> Vec<Text> {
        let mut names = self.input_paths(task);
        names.extend(self.options().software.input_names().cloned());
        names
    }

    /// Those of a task's inputs that it may change.
    pub(crate) fn writable_paths(&self, task: TaskNumber) -> Vec<Text> {
        self.paths_of(&self.form(task).writable_inputs, task)
    }

    fn paths_of(&self, templates: &[Template], task: TaskNumber) -> Vec<Text> {
        let mut paths = BTreeSet::new();
        for input in templates.iter().flat_map(|template| self.expand_input(template, task)) {
            match self.matches_of(input.key()) {
                Some(matches) => paths.extend(matches.iter().cloned()),
                None => {
                    paths.insert(input.path);
                }
            }
        }
        paths.into_iter().collect()
    }

    fn expand_input(&self, template: &Template, task: TaskNumber) -> Vec<InputPattern> {
        let expand = |escape: fn(Text) -> Text| template.expand(self.sweep(), task - 1, escape);
        let has_values = template.placeholders().next().is_some();
        let mut values =
            template.placeholders().flat_map(|placeholder| placeholder.values(self.sweep(), task - 1));
        let lacks_values = has_values && values.all(|value| value.is_empty());
        let globs =
            if template.literals().any(Output::is_glob) { expand(Output::escape) } else { Vec::new() };
        let mut globs = globs.into_iter();
        let inputs = expand(|value| value).into_iter().map(|path| {
            let glob = globs.next().filter(|_| !RemoteUrl::is_url(&path));
            InputPattern { path, glob, lacks_values }
        });
        inputs.filter(|input| !(has_values && input.path.is_empty())).collect()
    }

    /// All inputs of a step's task, each with its text as typed. Those that other tasks make are among them.
    pub(crate) fn step_inputs(&self, task: TaskNumber) -> impl Iterator<Item = (&Text, InputPattern)> {
        self.form(task).step_inputs.iter().flat_map(move |(typed, template)| {
            self.expand_input(template, task).into_iter().map(move |input| (typed, input))
        })
    }

    /// Whether the job has snapshots for one of the [`step_inputs`](Self::step_inputs), or needs none.
    pub(crate) fn has_snapshots_for(&self, typed: &Text, input: &InputPattern) -> bool {
        let is_made = self.options().step.as_ref().is_some_and(|step| step.made_inputs.contains(typed));
        input.lacks_values || !is_made && self.matches_of(input.key()).is_none_or(|paths| !paths.is_empty())
    }

    /// Whether a task may change the input that was typed like this.
    pub(crate) fn is_writable(&self, task: TaskNumber, typed: &Text) -> bool {
        self.options().of_task(task as usize - 1).writable_inputs.contains(typed)
    }

    /// Sorts the tasks into classes that read the same inputs.
    pub fn input_classes(&self) -> Classes {
        self.classes(&self.form(1).inputs)
    }

    /// The classes that have a task to run. The work follows the distinct inputs, not the tasks.
    fn classes_to_run(&self) -> Result<impl Iterator<Item = InputClass> + use<>, JobError> {
        let classes = self.input_classes();
        let (count, size) = (classes.count(), classes.size());
        if count > 10 * MAX_INPUTS as u64 {
            return invalid(format!("the inputs vary in {count} ways; a job may have at most {MAX_INPUTS}"));
        }
        let mut skipped = BTreeMap::<u64, u64>::new();
        for task in self.skipped().within(0..u64::MAX).flatten() {
            *skipped.entry(classes.locate(task).0).or_default() += 1;
        }
        Ok(classes.firsts().zip(0..).filter_map(move |(first_task, class)| {
            let tasks = size - skipped.get(&class).unwrap_or(&0);
            (tasks > 0).then_some(InputClass { first_task, tasks })
        }))
    }

    /// Every distinct input, with the number of tasks that read it.
    pub fn sharing(&self) -> Result<BTreeMap<Text, u64>, JobError> {
        let mut sharing = BTreeMap::new();
        for InputClass { first_task, tasks } in self.classes_to_run()? {
            let paths = self.input_paths(first_task);
            check_inputs_of_one_task(&paths)?;
            for path in paths {
                *sharing.entry(path).or_default() += tasks;
            }
            if sharing.len() > MAX_INPUTS {
                return invalid(format!("a job may have at most {MAX_INPUTS} inputs; ship a folder instead"));
            }
        }
        for name in self.options().software.input_names() {
            if sharing.insert(name.clone(), self.tasks() - self.skipped().len()).is_some() {
                return invalid(format!("the job has {name} twice"));
            }
        }
        Ok(sharing)
    }
}

fn check_inputs_of_one_task(paths: &[Text]) -> Result<(), JobError> {
    if paths.iter().map(|path| BYTES_PER_WORD + path.len()).sum::<usize>() > MAX_TASK_BYTES {
        let count = paths.len();
        return invalid(format!(
            "the paths of one task's {count} inputs take over 2 MiB; ship their folder instead"
        ));
    }
    let mut places = BTreeSet::new();
    for path in paths {
        if path.is_empty() {
            return invalid("an input's path is empty; check what `-i` is given");
        }
        if RemoteUrl::is_url(path) {
            RemoteUrl::parse(path).map_err(JobError::Invalid)?;
        }
        if !places.insert(local_path(path)) {
            return invalid(format!("two inputs of one task would both be named {}", local_path(path)));
        }
    }
    Ok(())
}
