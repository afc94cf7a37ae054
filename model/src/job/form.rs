//! The templates from which tasks are expanded.

use super::checks::{check_numbers, check_texts};
use super::{JobError, JobOptions, JobSpec, ListedTask, TaskOptions, invalid};
use crate::command::{Command, Shell};
use crate::template::Template;
use crate::{Sweep, Text};

const MAX_LISTED: usize = 100_000;

/// The templates of all tasks of a sweep, or of one listed task.
#[derive(Clone, Debug)]
pub(super) struct Form {
    pub(super) command: Command,
    pub(super) inputs: Vec<Template>,
    /// Each of these is among the `inputs` too.
    pub(super) writable_inputs: Vec<Template>,
    pub(super) outputs: Vec<Template>,
    pub(super) checkpoint: Option<Template>,
}

impl Form {
    fn new(spec: &JobSpec, options: TaskOptions, sweep: &Sweep) -> Result<Self, JobError> {
        let parse = |texts: &[Text]| -> Vec<Template> {
            let parse = |text: &Text| match spec.no_placeholders {
                true => Template::literal(text),
                false => Template::parse(text, sweep).with_cpus(spec.cpus),
            };
            texts.iter().map(parse).collect()
        };
        let (words, inputs, outputs) = (parse(&spec.command), parse(&spec.inputs), parse(&spec.outputs));
        let checkpoint = parse(spec.checkpoint.as_slice()).pop();
        check_texts(spec, &options, sweep, words.iter().chain(&inputs).chain(&outputs).chain(&checkpoint))?;
        check_numbers(spec)?;
        let shell = if options.bash { Some(Shell::Bash) } else { spec.shell.then_some(Shell::Sh) };
        let command = Command::new(words, shell, sweep);
        Ok(Self { command, inputs, writable_inputs: parse(&options.writable_inputs), outputs, checkpoint })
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
            return Ok(vec![Self::new(spec, options.of_task(0), sweep)?]);
        }
        if !spec.command.is_empty() || !sweep.groups().is_empty() {
            return invalid("a job has either a list of tasks, or a command and a sweep");
        }
        if listed.len() > MAX_LISTED {
            return invalid(format!("a job may list at most {MAX_LISTED} tasks; a sweep can have more"));
        }
        let form = |(index, task): (usize, &ListedTask)| {
            Self::new(&spec.with_only(task), options.of_task(index), sweep)
                .or_else(|error| invalid(format!("task {}: {error}", index + 1)))
        };
        listed.iter().enumerate().map(form).collect()
    }
}
