//! The keys of a job file that say what to run: a command with its sweep, or a list of tasks.

use anyhow::Result;
use toml_edit::TableLike;
use troc_model::internal::{Step, TaskOptions};
use troc_model::{ListedTask, Text};

use super::entry::Entry;
use crate::cli::job_args;
use crate::cli::sweep_args::{FileGroup, FileValues};
use crate::failure::refuse;

const MAX_GLOB_MATCHES: usize = 1_000_000;
const GROUP_KEYS: [&str; 4] = ["values", "lines", "files", "paired"];
const GROUP_HINT: &str = "a [[sweep]] has one of values, lines and files, and may have paired";
const TASK_KEYS: [&str; 8] = ["command", "bash", "shell", "input", "writable-input", "output", "env", "time"];
const TASK_HINT: &str = "a task has command, bash, shell, input, writable_input, output, env and time, and the job's keys go above the first";

/// What a job file says to run.
#[derive(Default)]
pub(in crate::cli) struct Work {
    pub(in crate::cli) command: Vec<Text>,
    pub(in crate::cli) is_script: bool,
    pub(in crate::cli) groups: Vec<FileGroup>,
    pub(in crate::cli) tasks: Vec<ListedTask>,
    /// The options of each of the `tasks`.
    pub(in crate::cli) task_options: Vec<FileTaskOptions>,
    /// This is `None` unless the work is one of the file's steps.
    pub(in crate::cli) step: Option<Step>,
}

pub(in crate::cli) struct FileTaskOptions {
    own: TaskOptions,
    /// Whether the task's command is a script, and the task does not say for which shell.
    takes_jobs_bash: bool,
}

impl FileTaskOptions {
    pub(in crate::cli) fn in_job(self, job_has_bash: bool) -> TaskOptions {
        TaskOptions { bash: self.own.bash || (job_has_bash && self.takes_jobs_bash), ..self.own }
    }
}

impl Work {
    /// The top-level keys that [`add`](Self::add) takes.
    pub(super) const KEYS: [&str; 6] = ["command", "sweep", "tasks", "values", "lines", "files"];

    pub(super) fn add(&mut self, entry: &Entry) -> Result<()> {
        match entry.key {
            "command" => {
                self.command = entry.texts()?;
                self.is_script = is_script(entry);
            }
            "sweep" => {
                for table in entry.tables()? {
                    self.groups.push(read_group(entry, table)?);
                }
            }
            "tasks" => {
                for table in entry.tables()? {
                    let (task, options) = read_task(entry, table)?;
                    self.tasks.push(task);
                    self.task_options.push(options);
                }
            }
            _ => self.groups.push(FileGroup { values: read_values(entry)?, is_paired: false }),
        }
        Ok(())
    }
}

/// A command that is one string is a script. A list is a program with its arguments.
fn is_script(command: &Entry) -> bool {
    !command.item.is_array()
}

/// Reads the values that an entry with the key `values`, `lines` or `files` gives.
fn read_values(entry: &Entry) -> Result<FileValues> {
    let values = match entry.key {
        "values" => entry.texts()?,
        "lines" => {
            return Ok(FileValues::List { path: entry.one_word()?.into(), location: entry.location() });
        }
        _ => {
            let mut files = Vec::new();
            for pattern in entry.words()? {
                files.extend(expand_glob(entry, &pattern)?);
            }
            files
        }
    };
    if values.is_empty() {
        return Err(entry.bad_value("it has no values, so there is nothing to run"));
    }
    Ok(if entry.key == "files" { FileValues::Files(values) } else { FileValues::Known(values) })
}

/// Finds the paths that a shell would find for the pattern.
fn expand_glob(entry: &Entry, pattern: &str) -> Result<Vec<Text>> {
    let options = glob::MatchOptions { require_literal_leading_dot: true, ..glob::MatchOptions::new() };
    let found = glob::glob_with(pattern, options).map_err(|error| entry.bad_value(error))?;
    let paths: Vec<_> =
        found.take(MAX_GLOB_MATCHES + 1).collect::<Result<_, _>>().map_err(|error| entry.bad_value(error))?;
    match paths.len() {
        0 => Err(entry.bad_value(format!("nothing in the current folder matches {pattern}"))),
        1..=MAX_GLOB_MATCHES => Ok(paths.iter().map(|path| path.as_path().into()).collect()),
        _ => Err(entry.bad_value(format!("more than {MAX_GLOB_MATCHES} files match {pattern}"))),
    }
}

/// Reads one table of the entry `sweep`.
fn read_group<'a>(sweep: &Entry<'a>, table: &'a dyn TableLike) -> Result<FileGroup> {
    let entries = sweep.source.entries(table, &GROUP_KEYS, GROUP_HINT)?;
    let value_entries: Vec<&Entry> = entries.iter().filter(|entry| entry.key != "paired").collect();
    let [value_entry] = value_entries[..] else {
        return Err(entries.last().unwrap_or(sweep).bad_value(GROUP_HINT));
    };
    let is_paired = match entries.iter().find(|entry| entry.key == "paired") {
        Some(paired) => paired.boolean()?,
        None => false,
    };
    Ok(FileGroup { values: read_values(value_entry)?, is_paired })
}

/// Reads one table of the entry `tasks`.
fn read_task<'a>(tasks: &Entry<'a>, table: &'a dyn TableLike) -> Result<(ListedTask, FileTaskOptions)> {
    let entries = tasks.source.entries(table, &TASK_KEYS, TASK_HINT)?;
    let mut task = ListedTask::default();
    let mut options = TaskOptions::default();
    for entry in &entries {
        match entry.key {
            "command" => {
                task.command = entry.texts()?;
                task.shell |= is_script(entry);
            }
            "shell" => task.shell |= entry.boolean()?,
            "bash" => options.bash = entry.boolean()?,
            "input" => task.inputs = entry.texts()?,
            "writable-input" => options.writable_inputs = entry.texts()?,
            "output" => task.outputs = entry.texts()?,
            "time" => task.time = Some(entry.one_word()?.parse().map_err(|error| entry.bad_value(error))?),
            // The only other key is `env`.
            _ => {
                let variables = entry.texts()?.into_iter().map(job_args::parse_variable);
                task.env = variables.collect::<Result<_>>().map_err(|error| entry.bad_value(error))?;
            }
        }
    }
    if task.command.is_empty() {
        refuse!("{}this task has no command", entries.first().unwrap_or(tasks).location());
    }
    task.inputs.extend_from_slice(&options.writable_inputs);
    let names_shell = entries.iter().any(|entry| ["bash", "shell"].contains(&entry.key));
    let takes_jobs_bash = task.shell && !names_shell;
    Ok((task, FileTaskOptions { own: options, takes_jobs_bash }))
}
