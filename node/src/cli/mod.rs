//! The command line. It is a client of the node's API, and reads and writes the user's files itself.

mod background;
mod cache;
mod collect;
mod config;
mod connect;
mod dashboard;
mod data;
mod debug;
mod doctor;
mod dry_run;
mod du;
mod explain;
mod for_python;
mod grid;
mod guests;
mod help;
mod inherited;
mod input_globs;
mod job_args;
mod job_file;
mod jobs;
mod ledger;
mod limit_args;
mod link_warnings;
mod log_printer;
mod logs;
mod node;
mod node_status;
mod peers;
mod pool;
mod print;
mod progress;
mod site;
mod software_listing;
mod stale_files;
mod status;
mod steering;
mod step_inputs;
mod submit;
mod sweep_args;
mod task_report;
mod tasks;
mod terminal;
mod transfers;
mod tree;
mod unquoted_globs;
mod usage;
mod warnings;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{FromArgMatches, Parser, Subcommand};
use troc_client::internal::Error as ClientError;

use self::collect::CollectArgs;
use self::job_args::JobArgs;
use self::job_file::JobFile;
use self::jobs::JobName;
use self::print::note;
use crate::failure::Failure;
use crate::home::Home;

/// Where a node that is a system service listens, unless `TROC_SOCKET` names another place.
const SERVICE_SOCKET: &str = "/run/troc/api.sock";

/// Run bags of tasks on a grid of idle machines, with no server.
#[derive(Parser)]
#[command(name = "troc", version, max_term_width = 110)]
struct Cli {
    /// The node's folder [default: ~/.local/state/troc, or this machine's own if others share that]
    #[arg(long, global = true, env = "TROC_HOME", value_name = "DIR", display_order = 900)]
    home: Option<PathBuf>,
    /// Report as JSON
    #[arg(long, global = true, display_order = 901)]
    json: bool,
    #[command(subcommand)]
    command: Command,
}

#[derive(Subcommand)]
enum Command {
    /// Submit a job, wait for it, and collect its results
    Run {
        #[command(flatten)]
        job: JobArgs,
        #[command(flatten)]
        collect: CollectArgs,
    },
    /// Submit a job, and print its id
    Submit(JobArgs),
    /// Add tasks to a job that was submitted with --open, and print their numbers
    Add {
        #[command(flatten)]
        job: JobName,
        #[command(flatten)]
        batch: JobArgs,
    },
    /// Let an open job end with the tasks that it has
    Close(JobName),
    /// List jobs, or forget one
    Jobs {
        /// List the jobs of every live node of this site
        #[arg(long)]
        site: bool,
        #[command(subcommand)]
        command: Option<jobs::Command>,
    },
    /// Show where a job stands, and what its tasks have used
    Status(JobName),
    /// List a job's tasks, with their values, nodes, errors and what they used
    Tasks(tasks::Args),
    /// Wait until a job has ended
    Wait(JobName),
    /// Collect a job's results as `run` does, waiting for those still to come
    Results {
        #[command(flatten)]
        job: JobName,
        #[command(flatten)]
        collect: CollectArgs,
    },
    /// Print the stdout and stderr of tasks
    Logs(logs::Args),
    /// Stop a job or some of its tasks, and keep the results so far
    Cancel(steering::ChosenTaskArgs),
    /// Run again the tasks that failed or were canceled, perhaps with other limits
    Retry(steering::RetryArgs),
    /// Change the limits, the priority or the --max-running of a job that has not ended
    Update(steering::UpdateArgs),
    /// Start no further tasks of a job, and let those that run end
    Hold(JobName),
    /// Let a held job go on
    Release(JobName),
    /// Open a shell here, in a task's sandbox, with its inputs, software and variables
    Debug(debug::Args),
    /// Say why a job or a task is not running yet, or why it failed, and what would help
    Explain {
        #[command(flatten)]
        job: JobName,
        /// A task's number, from 1
        task: Option<u64>,
    },
    /// Run a node, or ask or stop the running one
    Node(node::Args),
    /// Create, join or leave a grid, and invite, remove or ban others
    #[command(subcommand)]
    Grid(grid::Command),
    /// List the other live members of the grid
    Peers {
        /// Also list those that have gone, and when they were last seen
        #[arg(long)]
        all: bool,
    },
    /// List what other sites run on this node and have run lately, or hand one of their tasks back
    Guests(guests::Args),
    /// Draw the tree of agents in which this site's nodes have arranged themselves
    Tree,
    /// Show what this site has received from and supplied to each other site, in slot-seconds
    Ledger,
    /// Sum the slots, processor time and GPUs that this site's jobs and its guests have used
    Usage(usage::Args),
    /// Say which jobs and files take this node's disk
    Du(du::Args),
    /// Sum the files that this site's nodes have needed, by size and protocol, with their rates and cache hits
    Transfers(usage::PeriodArgs),
    /// Look at the pools from which this node rents others
    #[command(subcommand)]
    Pool(pool::Command),
    /// Share files and folders without a job
    #[command(subcommand)]
    Data(data::Command),
    /// Look at or tidy the node's cache
    #[command(subcommand)]
    Cache(cache::Command),
    /// Show, check or change settings
    #[command(subcommand)]
    Config(config::Command),
    /// Check ports, reachability, the sandbox and the disk, and say how to mend each
    Doctor,
    /// Print the address of this node's dashboard, for a browser
    Dashboard(dashboard::Args),
    /// Print a script with which a shell completes troc's commands and options
    Completions {
        /// The shell
        shell: clap_complete::Shell,
    },
    /// Write a man page for each command
    Man {
        /// Where to put them
        folder: PathBuf,
    },
    #[command(subcommand, hide = true)]
    ForPython(for_python::Command),
}

/// What every command is given.
#[derive(Clone)]
struct Context {
    home: Home,
    /// Where to look for a system service if no node runs on `home`. It is `None` if the user named a home.
    service_socket: Option<PathBuf>,
    json: bool,
}

/// Whether a command did all that it was asked to. If not, the command has told the user why.
type Succeeded = bool;

/// The exit statuses. The last two are what a shell reports for a process that SIGINT or SIGPIPE has ended.
#[derive(Clone, Copy)]
enum Exit {
    Success = 0,
    Failed = 1,
    WrongUsage = 2,
    NodeUnreachable = 3,
    Interrupted = 130,
    BrokenPipe = 141,
}

pub(crate) fn main() -> ExitCode {
    let status = match parse().and_then(run) {
        Ok(true) => Exit::Success as u8,
        Ok(false) => Exit::Failed as u8,
        Err(_) if connect::was_interrupted() => Exit::Interrupted as u8,
        Err(error) if print::is_broken_pipe(&error) => Exit::BrokenPipe as u8,
        Err(error) => {
            note!("{error:#}");
            exit_status(&error)
        }
    };
    ExitCode::from(status)
}

fn exit_status(error: &anyhow::Error) -> u8 {
    if let Some(failure) = error.downcast_ref::<Failure>() {
        return failure.exit_status();
    }
    let exit = match error.downcast_ref() {
        Some(ClientError::Refused(_) | ClientError::NotFound(_) | ClientError::Forbidden(_)) => {
            Exit::WrongUsage
        }
        Some(ClientError::Unreachable(_)) => Exit::NodeUnreachable,
        _ => Exit::Failed,
    };
    exit as u8
}

impl Command {
    /// The name and the job's options of a command that describes a job.
    fn job_args(&mut self) -> Option<(&'static str, &mut JobArgs)> {
        match self {
            Self::Run { job, .. } => Some(("run", job)),
            Self::Submit(job) => Some(("submit", job)),
            Self::Add { batch, .. } => Some(("add", batch)),
            _ => None,
        }
    }
}

/// Parses the command line. If it names a job file, it is parsed again with the file's options put before
/// the typed ones, so that the typed options override them. The same is done for each of the file's steps.
fn parse() -> Result<Cli> {
    let words: Vec<OsString> = std::env::args_os().collect();
    let mut cli = Cli::from_arg_matches(&help::command().get_matches_from(&words))?;
    let Some((subcommand, JobArgs { file: Some(path), .. })) = cli.command.job_args() else { return Ok(cli) };
    let (job_file, step_files) = JobFile::read(path, subcommand == "run")?;
    // The home folder may have the same name as the subcommand.
    let is_subcommand = |index: &usize| words[*index] == subcommand && words[index - 1] != "--home";
    let (before, typed) = words.split_at((1..words.len()).find(is_subcommand).map_or(1, |index| index + 1));
    let mut parser = help::command().mut_subcommand(subcommand, |command| command.args_override_self(true));
    let mut parse_with = |file: JobFile| -> Result<Cli> {
        let matches = parser.try_get_matches_from_mut(before.iter().chain(file.option_words()).chain(typed));
        let mut cli = Cli::from_arg_matches(&matches.unwrap_or_else(|error| error.exit()))?;
        if let Some((_, job)) = cli.command.job_args() {
            job.job_file = Some(file);
        }
        Ok(cli)
    };
    let mut cli = parse_with(job_file)?;
    for file in step_files {
        if let (
            Some((_, job)),
            Command::Run { job: step, .. } | Command::Submit(step) | Command::Add { batch: step, .. },
        ) = (cli.command.job_args(), parse_with(file)?.command)
        {
            job.steps.push(step);
        }
    }
    Ok(cli)
}

fn run(Cli { home, json, command }: Cli) -> Result<Succeeded> {
    let service_socket = match home {
        Some(_) => None,
        None => Some(std::env::var_os("TROC_SOCKET").unwrap_or(SERVICE_SOCKET.into()).into()),
    };
    let context = &Context { home: Home::locate(home)?, service_socket, json };
    match command {
        Command::Run { job, collect } => submit::run(context, job, &collect.into()),
        Command::Submit(job) => submit::submit(context, job),
        Command::Jobs { command: Some(jobs::Command::Rm(job)), .. } => jobs::remove(context, &job),
        Command::Jobs { site: true, command: None } => jobs::list_site(context),
        Command::Jobs { site: false, command: None } => jobs::list(context),
        Command::Add { job, batch } => submit::add(context, &job, batch),
        Command::Close(job) => steering::close(context, &job),
        Command::Status(job) => status::show(context, &job),
        Command::Tasks(args) => tasks::list(context, &args),
        Command::Wait(job) => jobs::wait(context, &job),
        Command::Results { job, collect } => collect::results(context, &job, &collect.into()),
        Command::Logs(args) => logs::run(context, &args),
        Command::Cancel(args) => steering::cancel(context, args),
        Command::Retry(args) => steering::retry(context, args),
        Command::Update(args) => steering::update(context, args),
        Command::Hold(job) => steering::set_held(context, &job, true),
        Command::Release(job) => steering::set_held(context, &job, false),
        Command::Debug(args) => debug::run(context, args),
        Command::Explain { job, task } => explain::run(context, &job, task),
        Command::Ledger => ledger::show(context),
        Command::Node(args) => node::run(context, args),
        Command::Grid(command) => grid::run(context, command),
        Command::Doctor => doctor::run(context),
        Command::Dashboard(args) => dashboard::run(context, args),
        Command::Completions { shell } => help::completions(shell),
        Command::Man { folder } => help::man(&folder),
        Command::ForPython(command) => for_python::run(context, command),
        Command::Guests(args) => guests::run(context, args),
        Command::Tree => tree::show(context),
        Command::Pool(command) => pool::run(context, command),
        Command::Peers { all } => peers::show(context, all),
        Command::Usage(args) => usage::show(context, args),
        Command::Du(args) => du::show(context, args),
        Command::Transfers(period) => transfers::show(context, period),
        Command::Data(command) => data::run(context, command),
        Command::Cache(command) => cache::run(context, command),
        Command::Config(command) => config::run(context, command),
    }
}
