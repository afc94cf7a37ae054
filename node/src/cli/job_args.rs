//! The options of `troc run`, `troc submit` and `troc add`, and how they become a job's description.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use anyhow::Result;
use troc_client::internal::printable;
use troc_model::internal::{
    Description, GPUS, Growing, JobOptions, JobPlan, Limits, Resources, Software, check_resource_name,
};
use troc_model::units::Span;
use troc_model::{JobSpec, ListedTask, Plan, Text};

use super::job_file::{JobFile, Work};
use super::limit_args::LimitArgs;
use super::sweep_args::{self, SweepOptions};
use super::{Context, grid, inherited, input_globs, step_inputs, unquoted_globs};
use crate::failure::{refuse, refused};

#[derive(clap::Args)]
pub(super) struct JobArgs {
    /// Read the job from a file, whose keys are these options; options typed here override the file's
    #[arg(long, value_name = "JOB.toml")]
    pub(super) file: Option<PathBuf>,
    /// What was read from `file`.
    #[arg(skip)]
    pub(super) job_file: Option<JobFile>,
    /// The options of each of the file's steps. They include those of the whole job.
    #[arg(skip)]
    pub(super) steps: Vec<JobArgs>,
    /// A file, folder, quoted glob or ftp(s)/http(s) address to ship, read-only
    #[arg(short, long, value_name = "PATH|URL")]
    input: Vec<OsString>,
    /// An input of which each task gets its own copy, to change or remove
    #[arg(short, long, value_name = "PATH|URL")]
    writable_input: Vec<OsString>,
    /// A file, folder or glob to bring back
    #[arg(short, long, value_name = "PATH")]
    output: Vec<OsString>,
    /// A path that the nodes have already; only nodes that expose it are used
    #[arg(long = "use", value_name = "PATH")]
    uses: Vec<PathBuf>,
    #[command(flatten)]
    sweep_options: SweepOptions,
    /// Run the command as a script for `bash -euo pipefail`; values still arrive as text
    #[arg(long)]
    bash: bool,
    /// Run the command as an `sh` script; values still arrive as text
    #[arg(long)]
    shell: bool,
    /// Leave all braces as typed
    #[arg(long)]
    no_placeholders: bool,
    /// Give tasks a variable, by default with its value here
    #[arg(long, value_name = "NAME[=VALUE]")]
    env: Vec<OsString>,
    /// How often to rerun a task after its own failure
    #[arg(long, value_name = "N", default_value_t = 0)]
    retries: u32,
    #[command(flatten)]
    limits: LimitArgs,
    /// How many NVIDIA GPUs a task needs, and has to itself
    #[arg(long, value_name = "N")]
    gpus: Option<u32>,
    /// How many units a task needs of something that the nodes count, such as licences
    #[arg(long, value_name = "NAME=N", value_parser = parse_resource)]
    resource: Vec<(String, u32)>,
    /// Bring back what a failed task has left in its folder
    #[arg(long)]
    keep_failed: bool,
    /// Skip the tasks that you have run before with --reuse and the same inputs, and replace the outputs here
    #[arg(long)]
    reuse: bool,
    /// Start only once this job has succeeded
    #[arg(long, value_name = "JOB", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    after: Vec<String>,
    /// Take further tasks from `troc add` until `troc close`; the job may start without a command
    #[arg(long)]
    pub(super) open: bool,
    /// Make this command safe to repeat: with the same key again, it submits nothing new
    #[arg(long, value_parser = clap::builder::NonEmptyStringValueParser::new())]
    key: Option<String>,
    /// Tasks need the network, and run only where an administrator allows that
    #[arg(long)]
    network: bool,
    /// Among this site's jobs, one with a higher priority is served first
    #[arg(long, value_name = "N", default_value_t = 0, allow_negative_numbers = true)]
    priority: i32,
    /// Run at most this many tasks at once
    #[arg(long, value_name = "N")]
    max_running: Option<u64>,
    /// Cancel the job after this many tasks have failed
    #[arg(long, value_name = "N")]
    halt_after: Option<u64>,
    /// Accept a result once this many different sites have got the same stdout and outputs
    #[arg(long, value_name = "N")]
    verify: Option<u32>,
    /// Use only nodes where this holds, like 'node.arch = x86_64'; it is soft if it ends in 'weight N'
    #[arg(long, value_name = "RULE")]
    require: Vec<String>,
    /// Use no node where this holds, like 'context.battery < 40 ~ 10 weight 2'
    #[arg(long, value_name = "RULE")]
    avoid: Vec<String>,
    /// A property of the job, which rules see as job.KEY
    #[arg(long, value_name = "KEY=VALUE", value_parser = parse_label)]
    label: Vec<(String, String)>,
    /// The file or folder in which a task keeps its state, and which goes with it to the next node
    #[arg(long, value_name = "PATH")]
    checkpoint: Option<OsString>,
    /// Also save the checkpoint this often, for nodes that leave without warning
    #[arg(long, value_name = "DURATION")]
    checkpoint_every: Option<Span>,
    /// Take only as many nodes, the best first, as the job needs to end within this time
    #[arg(long, value_name = "DURATION")]
    deadline: Option<Span>,
    /// Keep tasks on this site and this grid [default: every private grid that the node is in]
    #[arg(long, value_name = "NAME", conflicts_with = "site_only")]
    grid: Option<String>,
    /// Keep tasks on this site's nodes
    #[arg(long)]
    site_only: bool,
    /// A name by which other commands can refer to the job
    #[arg(long)]
    name: Option<String>,
    #[command(flatten)]
    pub(super) submit: SubmitArgs,
    /// The program and its arguments, then any sweeps
    #[arg(required_unless_present_any = ["file", "open"], trailing_var_arg = true, value_name = "COMMAND")]
    command: Vec<OsString>,
}

// The options that are carried out as the job is submitted.
#[derive(Clone, clap::Args)]
pub(super) struct SubmitArgs {
    /// Software to ship: `active`, the folder of a venv or conda environment, or a program's name or path
    #[arg(long, value_name = "X")]
    pub(super) software: Vec<OsString>,
    /// The modules, packages and folders of `sys.path` that troc's Python package has found to ship.
    #[arg(skip)]
    pub(super) python_sources: Vec<PathBuf>,
    /// Run in a container image: docker://NAME, oci:FOLDER:TAG, docker-archive:FILE, a .sif file or a folder
    #[arg(long, value_name = "REF")]
    pub(super) image: Option<OsString>,
    /// Ship what the links in input folders lead to, in place of the links
    #[arg(long)]
    pub(super) follow_links: bool,
    /// Hand the job to this always-on node of the site, by its name or id
    #[arg(long, value_name = "NODE", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    pub(super) owner: Option<String>,
    /// Print each task's command and each file's transfer plan, and submit nothing
    #[arg(long)]
    pub(super) dry_run: bool,
}

impl JobArgs {
    /// Whether these are the options of an open job that gets all its tasks later.
    pub(super) fn is_empty_open_job(&self) -> bool {
        self.open
            && self.command.is_empty()
            && self.steps.is_empty()
            && !self.job_file.as_ref().is_some_and(JobFile::says_what_to_run)
    }

    /// Makes and checks the description of a job of which [`is_empty_open_job`](Self::is_empty_open_job) is true.
    pub(super) fn into_empty_open_job(self, context: &Context) -> Result<Description> {
        if !self.submit.software.is_empty() || self.submit.image.is_some() {
            refuse!("an open job without a command has no software; give that to `troc add`");
        }
        let description = self.into_description(context, Work::default())?;
        description.check_without_tasks().map_err(refused)?;
        Ok(description)
    }

    /// Makes and checks the descriptions of the job's steps, or of its one batch, each with its options for the
    /// submission. This reads the files that the sweeps name, and finds what the globs among the inputs match.
    pub(super) fn into_plan(mut self, context: &Context) -> Result<(JobPlan, Vec<SubmitArgs>)> {
        unquoted_globs::check(&self.command, &[&self.input[..], &self.writable_input].concat())?;
        let mut steps = std::mem::take(&mut self.steps);
        if steps.is_empty() {
            let submit = self.submit.clone();
            return Ok((
                JobPlan::from_iter([input_globs::resolve(self.into_batch(context)?)?]),
                vec![submit],
            ));
        }
        if self.open {
            refuse!("a job with steps cannot be --open");
        }
        steps[1..].iter_mut().for_each(|step| step.after.clear());
        let submits = steps.iter().map(|step| step.submit.clone()).collect();
        let read_at_submission = Vec::from_iter(steps.iter().map(Self::paths_read_at_submission));
        let plan = steps.into_iter().map(|step| step.into_batch(context)).collect::<Result<JobPlan>>()?;
        let resolved =
            step_inputs::resolve(&plan, &read_at_submission).map_err(|error| match &self.job_file {
                Some(file) => refused(file.add_location(&printable(error))),
                None => refused(error),
            });
        Ok((resolved?, submits))
    }

    /// The files from which the sweep is made, and the paths of the software.
    fn paths_read_at_submission(&self) -> Vec<Text> {
        let groups = self.job_file.as_ref().map_or(&[][..], JobFile::groups);
        let mut paths = self.sweep_options.source_files(groups);
        paths.extend(self.submit.software.iter().chain(&self.submit.image).cloned().map(Text::from));
        paths
    }

    fn into_batch(mut self, context: &Context) -> Result<Plan> {
        let mut job_file = self.job_file.take();
        let work = job_file.as_mut().map(JobFile::take_work).unwrap_or_default();
        self.into_description(context, work)?.into_plan().map_err(|error| match &job_file {
            Some(file) => refused(file.add_location(&error.to_string())),
            None => refused(error),
        })
    }

    /// `from_file` is what the job file says to run. It is empty if there is no job file.
    fn into_description(self, context: &Context, from_file: Work) -> Result<Description> {
        let words = texts(self.command);
        let writable_inputs = texts(self.writable_input);
        let inputs = [texts(self.input), writable_inputs.clone()].concat();
        let outputs = texts(self.output);
        let (typed_command, sweep_words) = sweep_args::split_command(&words);
        let file_says_what_to_run = !from_file.command.is_empty() || !from_file.tasks.is_empty();
        if file_says_what_to_run && !typed_command.is_empty() {
            refuse!("the job file says what to run, so give no command here");
        }
        let command = if file_says_what_to_run { from_file.command } else { typed_command.to_vec() };

        let temporaries = from_file.step.iter().flat_map(|step| &step.temporaries);
        let templates: Vec<&Text> =
            command.iter().chain(&inputs).chain(&outputs).chain(temporaries).collect();
        let (sweep, lists) = self.sweep_options.into_groups(&templates, from_file.groups, sweep_words)?;
        let with_shell = |task: ListedTask| ListedTask { shell: task.shell || self.shell, ..task };
        let mut resources: Resources =
            self.resource.into_iter().chain(self.gpus.map(|gpus| (GPUS.into(), gpus))).collect();
        resources.retain(|_, units| *units > 0);
        let Limits { cpus, memory, disk, time } = self.limits.into();
        let has_scripts = from_file.is_script || !from_file.tasks.is_empty();
        let bash = self.bash || from_file.step.is_some() && has_scripts && !self.shell;
        let find_job = |name| Ok(context.connect_or_restart()?.job(name)?.id);
        let options = JobOptions {
            most_memory: memory.and_then(Growing::ceiling),
            most_disk: disk.and_then(Growing::ceiling),
            most_time: time.and_then(Growing::ceiling),
            keep_failed: self.keep_failed,
            reuse: self.reuse,
            open: self.open,
            key: self.key,
            after_jobs: self.after.iter().map(find_job).collect::<Result<_>>()?,
            step: from_file.step,
            lists,
            warm: false,
            ends_with_client: false,
            more_grids: Vec::new(),
            software: Software::default(),
            resources,
            bash: bash && from_file.tasks.is_empty(),
            writable_inputs,
            input_matches: Vec::new(),
            inherited: inherited::of_this_process(),
            tasks: from_file.task_options.into_iter().map(|task| task.in_job(bash)).collect(),
        };
        let spec = JobSpec {
            uses: self.uses.iter().map(|path| absolute_use(path)).collect::<Result<_>>()?,
            network: self.network,
            time: time.map(|limit| limit.first),
            name: self.name,
            command,
            shell: self.shell || from_file.is_script,
            no_placeholders: self.no_placeholders,
            sweep,
            tasks: from_file.tasks.into_iter().map(with_shell).collect(),
            skip: Vec::new(),
            inputs,
            outputs,
            env: texts(self.env).into_iter().map(parse_variable).collect::<Result<_>>()?,
            retries: self.retries,
            site_only: self.site_only,
            grid: self.grid.map(|name| grid::find_id(context, &name)).transpose()?,
            cpus,
            memory: memory.map(|limit| limit.first),
            disk: disk.map(|limit| limit.first),
            priority: self.priority,
            max_running: self.max_running,
            halt_after: self.halt_after,
            verify: self.verify,
            require: self.require,
            avoid: self.avoid,
            labels: self.label.into_iter().collect(),
            checkpoint: self.checkpoint.map(Text::from),
            checkpoint_every: self.checkpoint_every,
            deadline: self.deadline,
        };
        Ok(Description { spec, options })
    }
}

fn texts(words: Vec<OsString>) -> Vec<Text> {
    words.into_iter().map(Text::from).collect()
}

fn absolute_use(path: &Path) -> Result<Text> {
    match std::path::absolute(path) {
        Ok(absolute) => Ok(absolute.as_path().into()),
        Err(error) => refuse!("--use {}: {error}", path.display()),
    }
}

fn parse_label(text: &str) -> Result<(String, String), &'static str> {
    let (key, value) = text.split_once('=').ok_or("write it as KEY=VALUE, like project=genome")?;
    Ok((key.trim().to_lowercase(), value.trim().into()))
}

/// Reads `NAME=N`. A name alone means one unit.
fn parse_resource(text: &str) -> Result<(String, u32), String> {
    let (name, units) = text.split_once('=').unwrap_or((text, "1"));
    let name = name.trim().to_lowercase();
    let units = units.trim().parse().map_err(|_| "write it as NAME=N with a whole number, like matlab=1")?;
    check_resource_name(&name).map(|()| (name, units))
}

/// Splits `NAME=VALUE`. A name alone gets the value that the variable has in this process.
pub(super) fn parse_variable(text: Text) -> Result<(Text, Text)> {
    if let Some(equals) = text.iter().position(|&byte| byte == b'=') {
        return Ok((text[..equals].into(), text[equals + 1..].into()));
    }
    match std::env::var_os(text.as_os_str()) {
        Some(value) => Ok((text, value.into())),
        None => {
            refuse!("--env {text}: that variable is not set here; give it a value with --env {text}=VALUE")
        }
    }
}
