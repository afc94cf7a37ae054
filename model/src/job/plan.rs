//! Expanding any of a job's tasks from its description.

use bstr::ByteSlice;

use super::checks::check_options;
use super::form::{Form, parse_all};
use super::{JobError, JobOptions, JobSpec, ListedTask, invalid, local_path};
use crate::command::Command;
use crate::internal::{Growing, Limits, Request, check_needed_resources};
use crate::template::Template;
use crate::units::Span;
use crate::{Classes, Group, Output, RangeSet, RemoteUrl, Sweep, TaskNumber, Text};

const MAX_SKIPPED: u64 = 100_000_000;

/// A checked description, from which any task can be expanded without listing the others.
#[derive(Clone, Debug)]
pub struct Plan {
    /// Its groups have moved to `sweep`, and its `skip` to `skipped`.
    spec: JobSpec,
    /// Its `input_matches` are sorted.
    options: JobOptions,
    sweep: Sweep,
    /// One for all tasks, or one for each if they are listed.
    forms: Vec<Form>,
    skipped: RangeSet,
}

impl Plan {
    /// Checks a description.
    pub fn new(spec: JobSpec) -> Result<Self, JobError> {
        Self::with_options(spec, JobOptions::default())
    }

    pub(super) fn with_options(mut spec: JobSpec, mut options: JobOptions) -> Result<Self, JobError> {
        options.inherited.check()?;
        options.software.check()?;
        check_needed_resources(&options.resources).map_err(JobError::Invalid)?;
        check_options(&spec, &options)?;
        options.input_matches.sort();
        let mut lists = vec![None; spec.sweep.len()];
        for list in &options.lists {
            let is_for_a_list = matches!(spec.sweep.get(list.group), Some(Group::Values(values) | Group::Paired(values)) if values.is_empty());
            if !is_for_a_list || list.values.is_none() {
                return invalid(
                    "each of the `lists` must be uploaded, and stand for an empty group of values",
                );
            }
            lists[list.group].clone_from(&list.values);
        }
        let sweep = Sweep::with_lists(std::mem::take(&mut spec.sweep), lists)?;
        let (listed, skip) = (std::mem::take(&mut spec.tasks), std::mem::take(&mut spec.skip));
        let forms = Form::all(&spec, &listed, &options, &sweep)?;
        let spec = JobSpec { tasks: listed, ..spec };
        let mut plan = Self { spec, options, sweep, forms, skipped: RangeSet::default() };
        for output in (1..=plan.forms.len() as u64)
            .flat_map(|task| [plan.outputs(task), plan.temporaries(task)].concat())
        {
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
        let plan = Self { skipped, ..self };
        Self::with_options(plan.spec_without_long_lists(), plan.options)
    }

    /// The tasks that are not to run.
    pub fn skipped(&self) -> &RangeSet {
        &self.skipped
    }

    pub(super) fn listed(&self, task: TaskNumber) -> Option<&ListedTask> {
        self.spec.tasks.get(task as usize - 1)
    }

    pub(crate) fn options(&self) -> &JobOptions {
        &self.options
    }

    pub(super) fn sweep(&self) -> &Sweep {
        &self.sweep
    }

    pub(super) fn form(&self, task: TaskNumber) -> &Form {
        &self.forms[self.listed(task).map_or(0, |_| task as usize - 1)]
    }

    /// Whether a task's command is a script.
    pub fn is_script(&self, task: TaskNumber) -> bool {
        matches!(self.form(task).command, Command::Script(_))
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
        self.spec_with(self.sweep.whole_groups())
    }

    pub(super) fn spec_without_long_lists(&self) -> JobSpec {
        self.spec_with(self.sweep.groups().to_vec())
    }

    fn spec_with(&self, sweep: Vec<Group>) -> JobSpec {
        let skip = self.skipped.within(0..u64::MAX).map(|range| [range.start, range.end - 1]).collect();
        JobSpec { sweep, skip, ..self.spec.clone() }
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
        self.expand_command(&self.form(task).command, task)
    }

    /// The same, with another number in place of `{cpus}`.
    pub(super) fn argv_with_cpus(&self, task: TaskNumber, cpus: Option<u32>) -> Vec<Text> {
        if cpus == self.spec.cpus {
            return self.argv(task);
        }
        let typed = self.listed(task).map_or(&self.spec.command, |listed| &listed.command);
        let words = parse_all(typed, &self.spec, cpus, &self.sweep);
        self.expand_command(&Command::new(words, self.form(task).command.shell(), &self.sweep), task)
    }

    fn expand_command(&self, command: &Command, task: TaskNumber) -> Vec<Text> {
        let mut argv = command.expand(&self.sweep, task - 1);
        let mut addresses = self.input_paths(task);
        addresses.retain(|path| RemoteUrl::is_url(path));
        // One address may be the start of another.
        addresses.sort_by_key(|address| std::cmp::Reverse(address.len()));
        for address in addresses {
            let name = local_path(&address);
            for (position, word) in argv.iter_mut().enumerate() {
                let is_script = command.script_position() == Some(position);
                word.0 =
                    word.replace(&address.0, if is_script { name.shell_word().0 } else { name.0.clone() });
            }
        }
        argv
    }

    /// The variables that the job gives a task. Of two with one name, the later counts.
    pub(super) fn given_variables(&self, task: TaskNumber) -> Vec<(Text, Text)> {
        self.spec.env.iter().chain(self.listed(task).iter().flat_map(|task| &task.env)).cloned().collect()
    }

    /// The paths that an input stands for, if the submitter has found that it is not just one.
    pub(super) fn matches_of(&self, input: &Text) -> Option<&[Text]> {
        let matches = &self.options.input_matches;
        let index = matches.binary_search_by(|(pattern, _)| pattern.cmp(input)).ok()?;
        Some(&matches[index].1)
    }

    /// A task's outputs. Only wildcards that were typed in `-o` count, not those in values.
    pub fn outputs(&self, task: TaskNumber) -> Vec<Output> {
        let mut outputs = self.expand_outputs(&self.form(task).outputs, task);
        let temporaries = self.temporaries(task);
        outputs.retain(|output| !temporaries.contains(output));
        outputs
    }

    /// The outputs that stay on a task's worker.
    pub(crate) fn temporaries(&self, task: TaskNumber) -> Vec<Output> {
        self.expand_outputs(&self.form(task).temporaries, task)
    }

    fn expand_outputs(&self, templates: &[Template], task: TaskNumber) -> Vec<Output> {
        let expand = |template: &Template| -> Vec<Output> {
            if template.literals().any(Output::is_glob) {
                let globs = template.expand(&self.sweep, task - 1, Output::escape);
                globs.iter().map(|glob| Output::glob(glob)).collect()
            } else {
                template.expand(&self.sweep, task - 1, |value| value).into_iter().map(Output::Path).collect()
            }
        };
        let mut outputs = Vec::new();
        for output in templates.iter().flat_map(expand) {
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

    /// Tasks that between them have every distinct output, and whether that is all tasks.
    pub fn tasks_with_distinct_outputs(&self) -> (impl Iterator<Item = TaskNumber> + '_, bool) {
        let classes = self.classes(&self.forms[0].outputs);
        let all_distinct = classes.size() == 1;
        (classes.firsts(), all_distinct)
    }

    pub(super) fn classes(&self, templates: &[Template]) -> Classes {
        match self.spec.tasks.len() as u64 {
            0 => self.sweep.classes(|group| templates.iter().any(|template| template.depends_on(group))),
            listed => Classes::new(vec![(listed, true)]),
        }
    }
}

impl Limits {
    /// The limits of a job's tasks as they were submitted. The time is that of the task which may run longest.
    pub fn of(plan: &Plan) -> Self {
        let spec = plan.spec();
        let listed: Option<Vec<_>> = spec.tasks.iter().map(|task| task.time.or(spec.time)).collect();
        Self::with_time(plan, listed.and_then(|times| times.into_iter().max().or(spec.time)))
    }

    /// The limits of one task as it was submitted.
    pub fn of_task(plan: &Plan, task: TaskNumber) -> Self {
        Self::with_time(plan, plan.listed(task).and_then(|task| task.time).or(plan.spec.time))
    }

    fn with_time(plan: &Plan, time: Option<Span>) -> Self {
        let Plan { spec, options, .. } = plan;
        Self {
            cpus: spec.cpus,
            memory: spec.memory.map(|first| Growing::new(first, options.most_memory)),
            disk: spec.disk.map(|first| Growing::new(first, options.most_disk)),
            time: time.map(|first| Growing::new(first, options.most_time)),
        }
    }

    /// The limits with which a spec's tasks start.
    pub(super) fn of_spec(spec: &JobSpec) -> Self {
        Self {
            cpus: spec.cpus,
            memory: spec.memory.map(|first| Growing::new(first, None)),
            disk: spec.disk.map(|first| Growing::new(first, None)),
            time: spec.time.map(|first| Growing::new(first, None)),
        }
    }
}
