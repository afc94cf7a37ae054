//! Describes a job without any [options](super::JobOptions), for a node of the first release to own.

use super::environment::thread_variables;
use super::{JobSpec, Plan};
use crate::command::Command;
use crate::internal::Limits;
use crate::template::fill_in_cpus;
use crate::{Output, TaskNumber, Text};

/// Gives a description from which a node of the first release makes the same tasks, except that they get that
/// node's own `PATH` and umask. The error names what such a node cannot do.
pub fn spec_for_first_release(plan: &Plan) -> Result<JobSpec, &'static str> {
    if plan.options().has_writable_inputs() {
        return Err("--writable-input");
    }
    if !plan.options().software.is_empty() {
        return Err("--software and --image");
    }
    if !plan.options().resources.is_empty() {
        return Err("--gpus and --resource");
    }
    let options = plan.options();
    let unknown = [
        ("steps", options.step.is_some()),
        ("--open", options.open),
        ("--key", options.key.is_some()),
        ("--after", !options.after_jobs.is_empty()),
        ("--reuse", options.reuse),
        ("`warm`", options.warm),
        ("`ends_with_client`", options.ends_with_client),
        ("`more_grids`", !options.more_grids.is_empty()),
        ("--keep-failed", options.keep_failed),
        ("a range in --memory, --disk or --time", Limits::of(plan).can_grow()),
    ];
    if let Some((option, _)) = unknown.into_iter().find(|(_, is_used)| *is_used) {
        return Err(option);
    }
    if plan.input_classes().firsts().any(|task| has_empty_input(plan, task)) {
        return Err("an input whose value is empty");
    }
    let mut spec = plan.to_spec();
    spec.inputs = input_templates(plan, &spec.inputs);
    spec.outputs = with_cpus(plan, &spec.outputs);
    spec.checkpoint = with_cpus(plan, spec.checkpoint.as_slice()).pop();
    if spec.tasks.is_empty() {
        (spec.command, spec.shell) = command(plan, 1, &spec.command);
        spec.env.extend(default_variables(plan, 1));
    }
    for (task, number) in spec.tasks.iter_mut().zip(1..) {
        (task.command, task.shell) = command(plan, number, &task.command);
        task.inputs = input_templates(plan, &task.inputs);
        task.outputs = with_cpus(plan, &task.outputs);
        task.env.extend(default_variables(plan, number));
    }

    // Text that was filled in above may itself read as a placeholder.
    let unlike = "this job's use of --bash, {cpus}, globs or empty values";
    let rewritten = Plan::new(spec.clone()).map_err(|_| unlike)?;
    let is_alike =
        |task| rewritten.argv(task) == plan.argv(task) && rewritten.outputs(task) == plan.outputs(task);
    let mut samples = 1..=spec.tasks.len().max(1) as u64;
    if samples.all(is_alike) && rewritten.sharing() == plan.sharing() { Ok(spec) } else { Err(unlike) }
}

fn has_empty_input(plan: &Plan, task: TaskNumber) -> bool {
    let inputs = plan.form(task).inputs.iter();
    inputs.flat_map(|input| input.expand(plan.sweep(), task - 1, |value| value)).any(|path| path.is_empty())
}

/// A task's command, and whether that is a script for `sh`.
fn command(plan: &Plan, task: TaskNumber, typed: &[Text]) -> (Vec<Text>, bool) {
    match &plan.form(task).command {
        Command::Script(script) if plan.options().of_task(task as usize - 1).bash => {
            (script.as_templates(plan.sweep()), false)
        }
        _ => (with_cpus(plan, typed), plan.is_script(task)),
    }
}

fn default_variables(plan: &Plan, task: TaskNumber) -> Vec<(Text, Text)> {
    let given = plan.given_variables(task);
    let mut variables = thread_variables(plan.spec().cpus, &given);
    variables.extend(plan.options().inherited.apart_from(&given).env());
    variables
}

/// Replaces each glob that has no placeholder with its matches.
fn input_templates(plan: &Plan, typed: &[Text]) -> Vec<Text> {
    let mut inputs = Vec::new();
    for input in with_cpus(plan, typed) {
        match plan.matches_of(&input).filter(|_| Output::is_glob(&input)) {
            Some(matches) => inputs.extend_from_slice(matches),
            None => inputs.push(input),
        }
    }
    inputs
}

fn with_cpus(plan: &Plan, typed: &[Text]) -> Vec<Text> {
    if plan.spec().no_placeholders || plan.sweep().column(b"cpus").is_some() {
        return typed.to_vec();
    }
    typed.iter().map(|text| Text(fill_in_cpus(text, plan.spec().cpus))).collect()
}
