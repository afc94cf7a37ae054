//! Expanding any of a job's tasks from its description.

use std::collections::{BTreeMap, BTreeSet};

use bstr::ByteSlice;

use super::checks::{check_numbers, check_texts};
use super::{JobError, JobSpec, ListedTask, invalid, local_path};
use crate::command::Command;
use crate::internal::{Needs, Request};
use crate::template::Template;
use crate::{Classes, Output, RangeSet, RemoteUrl, Sweep, TaskNumber, Text};

const MAX_INPUTS: usize = 1_000_000;
const MAX_LISTED: usize = 100_000;
const MAX_SKIPPED: u64 = 100_000_000;

/// A checked description, from which any task can be expanded without listing the others.
#[derive(Clone, Debug)]
pub struct Plan {
    /// Its groups have moved to `sweep`, and its `skip` to `skipped`.
    spec: JobSpec,
    sweep: Sweep,
    /// One for all tasks, or one for each if they are listed.
    forms: Vec<Form>,
    skipped: RangeSet,
}

#[derive(Clone, Debug)]
struct Form {
    command: Command,
    inputs: Vec<Template>,
    outputs: Vec<Template>,
    checkpoint: Option<Template>,
}

impl Form {
    fn new(spec: &JobSpec, sweep: &Sweep) -> Result<Self, JobError> {
        let parse = |texts: &[Text]| -> Vec<Template> {
            let parse = |text: &Text| match spec.no_placeholders {
                true => Template::literal(text),
                false => Template::parse(text, sweep),
            };
            texts.iter().map(parse).collect()
        };
        let (words, inputs, outputs) = (parse(&spec.command), parse(&spec.inputs), parse(&spec.outputs));
        let checkpoint = parse(spec.checkpoint.as_slice()).pop();
        check_texts(spec, sweep, words.iter().chain(&inputs).chain(&outputs).chain(&checkpoint))?;
        check_numbers(spec)?;
        Ok(Self { command: Command::new(words, spec.shell, sweep), inputs, outputs, checkpoint })
    }

    fn all(spec: &JobSpec, listed: &[ListedTask], sweep: &Sweep) -> Result<Vec<Self>, JobError> {
        if listed.is_empty() {
            return Ok(vec![Self::new(spec, sweep)?]);
        }
        if !spec.command.is_empty() || !sweep.groups().is_empty() {
            return invalid("a job has either a list of tasks, or a command and a sweep");
        }
        if listed.len() > MAX_LISTED {
            return invalid(format!("a job may list at most {MAX_LISTED} tasks; a sweep can have more"));
        }
        let form = |(task, number): (&ListedTask, TaskNumber)| {
            Self::new(&spec.with_only(task), sweep)
                .or_else(|error| invalid(format!("task {number}: {error}")))
        };
        listed.iter().zip(1..).map(form).collect()
    }
}

/// Some of a job's tasks, which all read the same inputs.
struct InputUse {
    /// The inputs, as typed.
    paths: Vec<Text>,
    /// How many tasks read them.
    tasks: u64,
}

impl Plan {
    /// Checks a description.
    pub fn new(mut spec: JobSpec) -> Result<Self, JobError> {
        let sweep = Sweep::new(std::mem::take(&mut spec.sweep))?;
        let (listed, skip) = (std::mem::take(&mut spec.tasks), std::mem::take(&mut spec.skip));
        let forms = Form::all(&spec, &listed, &sweep)?;
        let spec = JobSpec { tasks: listed, ..spec };
        let mut plan = Self { spec, sweep, forms, skipped: RangeSet::default() };
        for output in (1..=plan.forms.len() as u64).flat_map(|task| plan.outputs(task)) {
            output.matcher().map_err(JobError::Invalid)?;
        }
        Request::of(&plan, false).rules().map_err(JobError::Invalid)?;
        for [first, last] in skip {
            if first == 0 || last < first || last > plan.tasks() {
                return invalid(format!("the job has no tasks {first} to {last} to skip"));
            }
            plan.skipped.insert_range(first..last + 1);
        }
        if plan.skipped.len() > MAX_SKIPPED.min(plan.tasks() - 1) {
            return invalid(format!("a job may skip at most {MAX_SKIPPED} tasks, and not all of them"));
        }
        Ok(plan)
    }

    /// The same job, of which these tasks are not to run.
    pub fn skipping(self, skipped: RangeSet) -> Result<Self, JobError> {
        Self::new(Self { skipped, ..self }.to_spec())
    }

    /// The tasks that are not to run.
    pub fn skipped(&self) -> &RangeSet {
        &self.skipped
    }

    pub(super) fn listed(&self, task: TaskNumber) -> Option<&ListedTask> {
        self.spec.tasks.get(task as usize - 1)
    }

    fn form(&self, task: TaskNumber) -> &Form {
        &self.forms[self.listed(task).map_or(0, |_| task as usize - 1)]
    }

    /// Whether a task's command is a script.
    pub fn is_script(&self, task: TaskNumber) -> bool {
        matches!(self.form(task).command, Command::Shell { .. })
    }

    /// A task's command as it was typed, for people.
    pub fn typed_command(&self, task: TaskNumber) -> String {
        let is_plain = |word: &Text| {
            self.is_script(task) || !word.is_empty() && !word.iter().any(u8::is_ascii_whitespace)
        };
        let shown =
            |word: &Text| if is_plain(word) { word.to_string() } else { word.shell_word().to_string() };
        let words = self.listed(task).map_or(&self.spec.command, |listed| &listed.command);
        words.iter().map(shown).collect::<Vec<_>>().join(" ")
    }

    /// The description, apart from its sweep and what it skips.
    pub fn spec(&self) -> &JobSpec {
        &self.spec
    }

    /// The whole description.
    pub fn to_spec(&self) -> JobSpec {
        let skip = self.skipped.within(0..u64::MAX).map(|range| [range.start, range.end - 1]).collect();
        JobSpec { sweep: self.sweep.groups().to_vec(), skip, ..self.spec.clone() }
    }

    /// How many tasks it has.
    pub fn tasks(&self) -> u64 {
        self.sweep.tasks().max(self.forms.len() as u64)
    }

    /// For each of a task's values, the name of its column if it comes from a table.
    pub fn columns(&self) -> Vec<Option<&Text>> {
        self.sweep.fields().map(|field| self.sweep.name(field)).collect()
    }

    /// A task's values.
    pub fn values(&self, task: TaskNumber) -> Vec<Text> {
        self.sweep.values(task - 1)
    }

    /// A task's program and arguments. The address of an input becomes the name of its file.
    pub fn argv(&self, task: TaskNumber) -> Vec<Text> {
        let mut argv = self.form(task).command.expand(&self.sweep, task - 1);
        let mut addresses = self.input_paths(task);
        addresses.retain(|path| RemoteUrl::is_url(path));
        // One address may be the start of another.
        addresses.sort_by_key(|address| std::cmp::Reverse(address.len()));
        for address in addresses {
            let name = local_path(&address);
            for (position, word) in argv.iter_mut().enumerate() {
                let is_script = self.is_script(task) && position == 2;
                word.0 =
                    word.replace(&address.0, if is_script { name.shell_word().0 } else { name.0.clone() });
            }
        }
        argv
    }

    /// A task's inputs as typed, each once.
    pub fn input_paths(&self, task: TaskNumber) -> Vec<Text> {
        let paths = self
            .form(task)
            .inputs
            .iter()
            .flat_map(|input| input.expand(&self.sweep, task - 1, |value| value));
        paths.collect::<BTreeSet<_>>().into_iter().collect()
    }

    /// A task's outputs. Only wildcards that were typed in `-o` count, not those in values.
    pub fn outputs(&self, task: TaskNumber) -> Vec<Output> {
        let expand = |template: &Template| -> Vec<Output> {
            if template.literals().any(Output::is_glob) {
                let globs = template.expand(&self.sweep, task - 1, Output::escape);
                globs.iter().map(|glob| Output::glob(glob)).collect()
            } else {
                template.expand(&self.sweep, task - 1, |value| value).into_iter().map(Output::Path).collect()
            }
        };
        let mut outputs = Vec::new();
        for output in self.form(task).outputs.iter().flat_map(expand) {
            if !outputs.contains(&output) {
                outputs.push(output);
            }
        }
        outputs
    }

    /// Where a task keeps its state.
    pub fn checkpoint(&self, task: TaskNumber) -> Option<Text> {
        let words = self.form(task).checkpoint.as_ref()?.expand(&self.sweep, task - 1, |value| value);
        words.into_iter().next()
    }

    /// Which tasks read what. The work follows the distinct inputs, not the tasks.
    fn input_uses(&self) -> Result<impl Iterator<Item = InputUse> + '_, JobError> {
        let classes = self.input_classes();
        let (count, tasks) = (classes.count(), classes.size());
        if count > 10 * MAX_INPUTS as u64 {
            return invalid(format!("the inputs vary in {count} ways; a job may have at most {MAX_INPUTS}"));
        }
        let mut skipped = BTreeMap::<u64, u64>::new();
        for task in self.skipped.within(0..u64::MAX).flatten() {
            *skipped.entry(classes.locate(task).0).or_default() += 1;
        }
        Ok(classes.firsts().zip(0..).filter_map(move |(task, class)| {
            let tasks = tasks - skipped.get(&class).unwrap_or(&0);
            (tasks > 0).then(|| InputUse { paths: self.input_paths(task), tasks })
        }))
    }

    /// Every distinct input, with the number of tasks that read it.
    pub fn sharing(&self) -> Result<BTreeMap<Text, u64>, JobError> {
        let mut sharing = BTreeMap::new();
        for InputUse { paths, tasks } in self.input_uses()? {
            let mut places = BTreeSet::new();
            for path in paths {
                if path.is_empty() {
                    return invalid("an input's path is empty; check the values that `-i` is made from");
                }
                if RemoteUrl::is_url(&path) {
                    RemoteUrl::parse(&path).map_err(JobError::Invalid)?;
                }
                if !places.insert(local_path(&path)) {
                    return invalid(format!(
                        "two inputs of one task would both be named {}",
                        local_path(&path)
                    ));
                }
                *sharing.entry(path).or_default() += tasks;
            }
            if sharing.len() > MAX_INPUTS {
                return invalid(format!("a job may have at most {MAX_INPUTS} inputs; ship a folder instead"));
            }
        }
        Ok(sharing)
    }

    /// Tasks that between them have every distinct output, and whether that is all tasks.
    pub fn tasks_with_distinct_outputs(&self) -> (impl Iterator<Item = TaskNumber> + '_, bool) {
        let classes = self.classes(&self.forms[0].outputs);
        let all_distinct = classes.size() == 1;
        (classes.firsts(), all_distinct)
    }

    /// Sorts the tasks into classes that read the same inputs.
    pub fn input_classes(&self) -> Classes {
        self.classes(&self.forms[0].inputs)
    }

    fn classes(&self, templates: &[Template]) -> Classes {
        match self.spec.tasks.len() as u64 {
            0 => self.sweep.classes(|group| templates.iter().any(|template| template.depends_on(group))),
            listed => Classes::new(vec![(listed, true)]),
        }
    }

    /// What each task needs of its node.
    pub(crate) fn task_needs(&self) -> Needs {
        let JobSpec { cpus, memory, disk, .. } = self.spec;
        Needs {
            cpus: cpus.unwrap_or(1),
            memory: memory.unwrap_or_default().0,
            disk: disk.unwrap_or_default().0,
        }
    }
}
