//! A job: one command template, a sweep over its values, and the inputs that these name.

use std::collections::{BTreeMap, BTreeSet};

use bstr::ByteSlice;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use crate::command::Command;
use crate::template::Template;
use crate::units::{Size, Span};
use crate::{
    Checkpointing, Classes, GridId, Group, Input, MAX_SLOTS, Needs, Output, RangeSet, RemoteUrl, Request,
    Sweep, SweepError, Task, TaskNumber, Text,
};

/// Linux refuses a longer argument.
const MAX_ARGUMENT_BYTES: usize = (128 << 10) - 1;
/// Keeps a task within one message, and its arguments within what Linux takes.
const MAX_TASK_BYTES: usize = 2 << 20;
const MAX_INPUTS: usize = 1_000_000;
const MAX_LISTED: usize = 100_000;
const MAX_SKIPPED: u64 = 100_000_000;
pub(crate) const MAX_NAME_BYTES: usize = 200;
const MAX_USES: usize = 64;
const MAX_VERIFY: u32 = 16;

/// A job as its user describes it.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct JobSpec {
    /// A label by which commands can refer to the job.
    pub name: Option<String>,
    /// The program and its arguments, or with `shell` the words of a script.
    pub command: Vec<Text>,
    /// Run the command with `sh`.
    pub shell: bool,
    /// Leave all braces as they are.
    pub no_placeholders: bool,
    /// The values.
    pub sweep: Vec<Group>,
    /// Unlike tasks, in place of a command and a sweep.
    pub tasks: Vec<ListedTask>,
    /// The first and last of each range of tasks that are not to run. The others keep their numbers.
    pub skip: Vec<[TaskNumber; 2]>,
    /// Paths or addresses of what tasks read.
    pub inputs: Vec<Text>,
    /// Paths or globs of what tasks bring back.
    pub outputs: Vec<Text>,
    /// Absolute paths that tasks need to find on their nodes.
    pub uses: Vec<Text>,
    /// Whether tasks need the network.
    pub network: bool,
    /// How long a task may run.
    pub time: Option<Span>,
    /// Variables for each task.
    pub env: Vec<(Text, Text)>,
    /// How often a task runs again after a failure of its own.
    pub retries: u32,
    /// Keep tasks on the nodes of the owner's site.
    pub site_only: bool,
    /// Keep tasks on the owner's site and this grid.
    pub grid: Option<GridId>,
    /// How many slots a task takes. The default is one.
    pub cpus: Option<u32>,
    /// How much memory a task needs.
    pub memory: Option<Size>,
    /// How much disk a task needs.
    pub disk: Option<Size>,
    /// Among its site's jobs, a higher one is served first.
    pub priority: i32,
    /// The most tasks that run at once.
    pub max_running: Option<u64>,
    /// Cancel the job once so many tasks have failed.
    pub halt_after: Option<u64>,
    /// Accept a result only once so many different sites have got it.
    pub verify: Option<u32>,
    /// Rules that a node must meet. Each is hard unless it ends in a weight.
    pub require: Vec<String>,
    /// Rules that a node must not meet.
    pub avoid: Vec<String>,
    /// Properties that rules see as `job.KEY`.
    pub labels: BTreeMap<String, String>,
    /// The file or folder in which a task keeps its state, which goes with it from node to node.
    pub checkpoint: Option<Text>,
    /// How often that is also saved while the task runs.
    pub checkpoint_every: Option<Span>,
    /// How soon after its submission the job should end. It takes no more nodes than that needs.
    pub deadline: Option<Span>,
}

/// One of a job's unlike tasks. Its paths and variables add to the job's.
#[derive(Clone, Debug, Default, PartialEq, Eq, Serialize, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
pub struct ListedTask {
    /// The program and its arguments, or with `shell` the words of a script.
    pub command: Vec<Text>,
    /// Run the command with `sh`.
    pub shell: bool,
    /// Paths or addresses of what it reads.
    pub inputs: Vec<Text>,
    /// Paths or globs of what it brings back.
    pub outputs: Vec<Text>,
    /// Its variables.
    pub env: Vec<(Text, Text)>,
    /// How long it may run, if not as long as the job says.
    pub time: Option<Span>,
}

impl JobSpec {
    /// The description of a job that has only this task.
    fn with_only(&self, task: &ListedTask) -> Self {
        let mut spec = Self { command: task.command.clone(), shell: task.shell, ..self.clone() };
        spec.inputs.extend_from_slice(&task.inputs);
        spec.outputs.extend_from_slice(&task.outputs);
        spec.env.extend_from_slice(&task.env);
        spec.time = task.time.or(spec.time);
        spec
    }

    /// Removes the logins of these inputs wherever the job spells them, so that they reach neither
    /// the journal nor a peer.
    pub fn strip_logins<'a>(&mut self, inputs: impl IntoIterator<Item = &'a Text>) {
        let logins: BTreeSet<&[u8]> =
            inputs.into_iter().filter_map(|input| RemoteUrl::login(input)).collect();
        let values = self.sweep.iter_mut().flat_map(|group| match group {
            Group::Values(values) | Group::Paired(values) => values.iter_mut().collect(),
            Group::Table(table) => table.rows.iter_mut().flatten().collect(),
            Group::Range(_) => Vec::new(),
        });
        let env = self.env.iter_mut().map(|(_, value)| value);
        let listed =
            self.tasks.iter_mut().flat_map(|ListedTask { command, inputs, outputs, env, .. }| {
                command.iter_mut().chain(inputs).chain(outputs).chain(env.iter_mut().map(|(_, value)| value))
            });
        for text in self.command.iter_mut().chain(&mut self.outputs).chain(env).chain(values).chain(listed) {
            logins.iter().for_each(|login| text.0 = text.replace(login, "://"));
        }
        self.inputs.iter_mut().for_each(|input| *input = RemoteUrl::without_login(input));
    }
}

/// Why a description is not a job.
#[derive(Debug, PartialEq, Eq, thiserror::Error)]
pub enum JobError {
    /// The sweep is wrong.
    #[error(transparent)]
    Sweep(#[from] SweepError),
    /// Something else is, as the text says.
    #[error("{0}")]
    Invalid(String),
}

fn invalid<T>(message: impl Into<String>) -> Result<T, JobError> {
    Err(JobError::Invalid(message.into()))
}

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
pub struct InputUse {
    /// The inputs, as typed.
    pub paths: Vec<Text>,
    /// How many tasks read them.
    pub tasks: u64,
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

    fn listed(&self, task: TaskNumber) -> Option<&ListedTask> {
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
    pub fn input_uses(&self) -> Result<impl Iterator<Item = InputUse> + '_, JobError> {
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
    pub fn needs(&self) -> Needs {
        let JobSpec { cpus, memory, disk, .. } = self.spec;
        Needs {
            cpus: cpus.unwrap_or(1),
            memory: memory.unwrap_or_default().0,
            disk: disk.unwrap_or_default().0,
        }
    }
}

/// Where a task finds an input.
fn local_path(input: &Text) -> Text {
    let address = RemoteUrl::is_url(input).then(|| RemoteUrl::parse(input).ok()).flatten();
    address.map_or_else(|| input.clone(), |address| address.file_name())
}

fn check_numbers(spec: &JobSpec) -> Result<(), JobError> {
    if spec.cpus.is_some_and(|cpus| !(1..=MAX_SLOTS).contains(&cpus)) {
        invalid(format!("--cpus must be from 1 to {MAX_SLOTS}"))
    } else if spec.verify.is_some_and(|sites| !(1..=MAX_VERIFY).contains(&sites)) {
        invalid(format!("--verify must be from 1 to {MAX_VERIFY}"))
    } else if spec.site_only && spec.verify > Some(1) {
        invalid("--verify needs several sites, and --site-only allows one")
    } else if let Some((flag, _)) = [("--memory", spec.memory), ("--disk", spec.disk)]
        .into_iter()
        .find(|(_, size)| size.is_some_and(|size| size < Size::mib(1)))
    {
        invalid(format!("{flag} must be at least 1MiB; give it with a unit, like 512MiB"))
    } else if spec.time.is_some_and(|time| time.0.is_zero()) {
        invalid("--time must be more than 0s")
    } else if spec.deadline.is_some_and(|time| time.0.is_zero()) {
        invalid("--deadline must be more than 0s")
    } else if spec.checkpoint_every.is_some() && spec.checkpoint.is_none() {
        invalid("--checkpoint-every needs --checkpoint, the path in which a task keeps its state")
    } else if spec.checkpoint_every.is_some_and(|time| time < Span::secs(1)) {
        invalid("--checkpoint-every must be at least 1s")
    } else if spec.checkpoint.is_some() && spec.verify > Some(1) {
        invalid("--verify needs runs that owe nothing to each other, so it cannot go with --checkpoint")
    } else if spec.max_running == Some(0) {
        invalid("--max-running must be at least 1")
    } else if spec.halt_after == Some(0) {
        invalid("--halt-after must be at least 1")
    } else {
        Ok(())
    }
}

fn check_texts<'a>(
    spec: &JobSpec,
    sweep: &Sweep,
    templates: impl Iterator<Item = &'a Template>,
) -> Result<(), JobError> {
    if spec.command.first().is_none_or(|program| program.is_empty()) {
        return invalid("there is no command; put it after `--`");
    }
    if spec.outputs.iter().any(|output| output.is_empty()) {
        return invalid("an output's path is empty");
    }
    if spec.checkpoint.as_ref().is_some_and(|path| path.as_path().file_name().is_none() || path.contains(&0))
    {
        return invalid("--checkpoint must name a file or folder, like state.bin");
    }
    if spec.uses.len() > MAX_USES {
        return invalid(format!(
            "a job may have at most {MAX_USES} --use paths; name a folder that holds them"
        ));
    }
    let is_plain = |path: &Text| path.starts_with(b"/") && path.len() < 4096 && !path.contains(&0);
    if let Some(path) = spec.uses.iter().find(|path| !is_plain(path)) {
        return invalid(format!("--use {path}: give the absolute path at which the nodes have it"));
    }
    if let Some(name) = &spec.name
        && (name.is_empty()
            || name == "last"
            || name.len() > MAX_NAME_BYTES
            || name.contains(char::is_control))
    {
        return invalid(format!("--name must be one line of 1 to {MAX_NAME_BYTES} bytes, and not `last`"));
    }
    if let Some((name, _)) = spec.env.iter().find(|(name, _)| name.is_empty() || name.contains(&b'=')) {
        return invalid(format!("`{name}` cannot be the name of a variable"));
    }
    let env = || spec.env.iter().flat_map(|(name, value)| [name, value]);
    for text in spec.command.iter().chain(&spec.inputs).chain(&spec.outputs).chain(env()).chain(sweep.texts())
    {
        let start = text[..text.len().min(40)].as_bstr();
        if text.contains(&0) {
            return invalid(format!(
                "{start:?} holds a NUL byte, which no argument can; is the list plain text?"
            ));
        }
        if text.len() > MAX_ARGUMENT_BYTES {
            return invalid(format!("{start:?}... is longer than 128 KiB, the limit for one argument"));
        }
    }
    // An upper bound, with room for what describes each input, taken without expanding any task.
    const PER_WORD: usize = 64;
    let value = sweep.texts().map(|text| text.len()).max().unwrap_or(0) + PER_WORD;
    let fields = sweep.fields().count();
    let size = |template: &Template| {
        let values: usize = template.placeholders().map(|placeholder| placeholder.width(fields)).sum();
        PER_WORD + template.literals().map(<[u8]>::len).sum::<usize>() + values * value
    };
    if templates.map(size).sum::<usize>() + env().map(|text| text.len()).sum::<usize>() > MAX_TASK_BYTES {
        return invalid(
            "one task's command, paths and variables may take at most 2 MiB; ship the data as a file",
        );
    }
    Ok(())
}

/// A plan with a snapshot of every input.
#[derive(Clone, Debug)]
pub struct Job {
    plan: Plan,
    inputs: BTreeMap<Text, Input>,
}

impl Job {
    /// Checks that the snapshots, keyed by the inputs as typed, are those that the plan needs.
    pub fn new(plan: Plan, inputs: BTreeMap<Text, Input>) -> Result<Self, JobError> {
        if !plan.sharing()?.keys().eq(inputs.keys()) {
            return invalid("the snapshots are not those of the job's inputs");
        }
        Ok(Self { plan, inputs })
    }

    /// Its description.
    pub fn plan(&self) -> &Plan {
        &self.plan
    }

    /// Its snapshots, keyed by the inputs as typed.
    pub fn inputs(&self) -> &BTreeMap<Text, Input> {
        &self.inputs
    }

    /// Expands one task, which is not skipped.
    pub fn task(&self, task: TaskNumber) -> Task {
        let (inputs, listed) = (self.plan.input_paths(task).into_iter(), self.plan.listed(task));
        Task {
            argv: self.plan.argv(task),
            env: self.plan.spec.env.iter().chain(listed.iter().flat_map(|task| &task.env)).cloned().collect(),
            inputs: inputs.map(|path| (local_path(&path), self.inputs[&path].clone())).collect(),
            outputs: self.plan.outputs(task),
            needs: self.plan.needs(),
            time: listed.and_then(|task| task.time).or(self.plan.spec.time).map(|time| time.0),
            network: self.plan.spec.network,
            uses: self.plan.spec.uses.clone(),
            checkpoint: self.plan.checkpoint(task).map(|path| Checkpointing {
                path,
                every: self.plan.spec.checkpoint_every.map(|time| time.0),
                from: None,
            }),
        }
    }
}
