//! The templates from which tasks are expanded.

use super::checks::{check_numbers, check_texts};
use super::{JobError, JobOptions, JobSpec, ListedTask, Step, TaskOptions, invalid};
use crate::command::{Command, Shell};
use crate::template::Template;
use crate::{Sweep, Text};

const MAX_LISTED: usize = 100_000;

/// The templates of all tasks of a sweep, or of one listed task.
#[derive(Clone, Debug)]
pub(super) struct Form {
    pub(super) command: Command,
    /// The inputs that have snapshots.
    pub(super) inputs: Vec<Template>,
    /// All inputs of a step, each with its text as typed. Other jobs have none here.
    pub(super) step_inputs: Vec<(Text, Template)>,
    /// Each of these is among the `inputs` too.
    pub(super) writable_inputs: Vec<Template>,
    pub(super) outputs: Vec<Template>,
    pub(super) temporaries: Vec<Template>,
    pub(super) checkpoint: Option<Template>,
}

impl Form {
    fn new(
        spec: &JobSpec,
        options: TaskOptions,
        step: Option<&Step>,
        sweep: &Sweep,
    ) -> Result<Self, JobError> {
        let parse = |texts: &[Text]| parse_all(texts, spec, spec.cpus, sweep);
        let (words, mut inputs, outputs) = (parse(&spec.command), parse(&spec.inputs), parse(&spec.outputs));
        let temporaries = parse(step.map_or(&[], |step| &step.temporaries));
        let checkpoint = parse(spec.checkpoint.as_slice()).pop();
        let paths = inputs.iter().chain(&outputs).chain(&temporaries).chain(&checkpoint);
        check_texts(spec, &options, sweep, words.iter().chain(paths))?;
        check_numbers(spec)?;

        let mut step_inputs = Vec::new();
        let mut writable_inputs = options.writable_inputs;
        if let Some(step) = step {
            step_inputs = spec.inputs.iter().cloned().zip(inputs).collect();
            let local = step_inputs.iter().filter(|(typed, _)| !step.made_inputs.contains(typed));
            inputs = local.map(|(_, template)| template.clone()).collect();
            writable_inputs.retain(|typed| !step.made_inputs.contains(typed));
        }
        let shell = if options.bash { Some(Shell::Bash) } else { spec.shell.then_some(Shell::Sh) };
        let command = Command::new(words, shell, sweep);
        let writable_inputs = parse(&writable_inputs);
        Ok(Self { command, inputs, step_inputs, writable_inputs, outputs, temporaries, checkpoint })
    }

    /// Makes one form for each listed task, or else one for all tasks. `spec` has no tasks of its own.
    pub(super) fn all(
        spec: &JobSpec,
        listed: &[ListedTask],
        options: &JobOptions,
        sweep: &Sweep,
    ) -> Result<Vec<Self>, JobError> {
        if options.tasks.len() > listed.len() {
            return invalid("the job has options for more tasks than it lists");
        }
        if listed.is_empty() {
            return Ok(vec![Self::new(spec, options.of_task(0), options.step.as_ref(), sweep)?]);
        }
        if !spec.command.is_empty() || !sweep.groups().is_empty() {
            return invalid("a job has either a list of tasks, or a command and a sweep");
        }
        if listed.len() > MAX_LISTED {
            return invalid(format!("a job may list at most {MAX_LISTED} tasks; a sweep can have more"));
        }
        let form = |(index, task): (usize, &ListedTask)| {
            Self::new(&spec.with_only(task), options.of_task(index), options.step.as_ref(), sweep)
                .or_else(|error| invalid(format!("task {}: {error}", index + 1)))
        };
        listed.iter().enumerate().map(form).collect()
    }
}

/// Parses words of a job whose tasks take `cpus` slots.
pub(super) fn parse_all(texts: &[Text], spec: &JobSpec, cpus: Option<u32>, sweep: &Sweep) -> Vec<Template> {
    let parse = |text: &Text| match spec.no_placeholders {
        true => Template::literal(text),
        false => Template::parse(text, sweep).with_cpus(cpus),
    };
    texts.iter().map(parse).collect()
}
