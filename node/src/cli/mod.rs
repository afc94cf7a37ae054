//! The command line. It is a client of the node's API, and reads and writes the user's files itself.

mod background;
mod cache;
mod client;
mod collect;
mod config;
mod dashboard;
mod data;
mod doctor;
mod dry_run;
mod grid;
mod help;
mod job_args;
mod job_file;
mod jobs;
mod landing;
mod ledger;
mod logs;
mod node;
mod pool;
mod precheck;
mod print;
mod progress;
mod results_folder;
mod rules;
mod submit;
mod task_report;
mod tree;

use std::ffi::OsString;
use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{FromArgMatches, Parser, Subcommand};

use self::collect::CollectArgs;
use self::job_args::JobArgs;
use self::job_file::JobFile;
use self::jobs::JobName;
use self::print::note;
use crate::failure::Failure;
use crate::home::Home;

/// Where a system service listens, unless `TROC_SOCKET` names another place.
const SHARED_SOCKET: &str = "/run/troc/api.sock";

/// Run bags of tasks on a grid of idle machines, with no server.
#[derive(Parser)]
#[command(name = "troc", version, max_term_width = 110)]
struct Cli {
    /// The node's folder [default: ~/.local/state/troc]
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
    /// List jobs, or forget one
    Jobs {
        /// List the jobs of every live node of this site
        #[arg(long)]
        site: bool,
        #[command(subcommand)]
        command: Option<jobs::Command>,
    },
    /// Show where a job stands
    Status(JobName),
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
    /// Stop a job's tasks, and keep the results so far
    Cancel(JobName),
    /// Run again the tasks that failed or were canceled
    Retry(JobName),
    /// Say why a job or a task is not running yet, or why it failed, and what would help
    Explain {
        #[command(flatten)]
        job: JobName,
        /// A task's number, from 1
        task: Option<u64>,
    },
    /// Run a node, or ask or stop the running one
    Node(node::Args),
    /// Create, join or leave a grid, and invite others
    #[command(subcommand)]
    Grid(grid::Command),
    /// List the other live members of the grid
    Peers,
    /// Draw the tree of agents in which this site's nodes have arranged themselves
    Tree,
    /// Show what this site has received from and supplied to each other one, in slot-seconds
    Ledger,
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
}

/// What every command is given.
struct Context {
    home: Home,
    /// `None` if a home folder was named.
    shared_socket: Option<PathBuf>,
    json: bool,
}

/// Whether all that was asked for succeeded. What did not has been reported.
type Succeeded = bool;

pub(crate) fn main() -> ExitCode {
    /// What a shell reports for a process that SIGPIPE ended.
    const BROKEN_PIPE: u8 = 141;
    ExitCode::from(match parse().and_then(run) {
        Ok(succeeded) => u8::from(!succeeded),
        Err(_) if client::was_interrupted() => Failure::Interrupted.exit_status(),
        Err(error) if print::is_broken_pipe(&error) => BROKEN_PIPE,
        Err(error) => {
            note!("{error:#}");
            error.downcast_ref().map_or(1, Failure::exit_status)
        }
    })
}

impl Command {
    fn job(&mut self) -> Option<(&'static str, &mut JobArgs)> {
        match self {
            Self::Run { job, .. } => Some(("run", job)),
            Self::Submit(job) => Some(("submit", job)),
            _ => None,
        }
    }
}

/// A job file's options count as if they were typed before the others.
fn parse() -> Result<Cli> {
    let mut words: Vec<OsString> = std::env::args_os().collect();
    let mut cli = Cli::from_arg_matches(&help::command().get_matches_from(&words))?;
    let Some((name, JobArgs { file: Some(path), .. })) = cli.command.job() else { return Ok(cli) };
    let parser = help::command().mut_subcommand(name, |command| command.args_override_self(true));
    let file = JobFile::read(path, name == "run")?;
    let at = words.windows(2).position(|pair| pair[0] != "--home" && pair[1] == name).map_or(1, |at| at + 2);
    words.splice(at..at, file.options().cloned());
    let mut cli = Cli::from_arg_matches(&parser.get_matches_from(words))?;
    if let Some((_, job)) = cli.command.job() {
        job.described = Some(file);
    }
    Ok(cli)
}

fn run(Cli { home, json, command }: Cli) -> Result<Succeeded> {
    let shared_socket =
        home.is_none().then(|| std::env::var_os("TROC_SOCKET").unwrap_or(SHARED_SOCKET.into()).into());
    let context = &Context { home: Home::locate(home)?, shared_socket, json };
    match command {
        Command::Run { job, collect } => submit::run(context, job, &collect),
        Command::Submit(job) => submit::submit(context, job),
        Command::Jobs { site, command } => jobs::jobs(context, site, command),
        Command::Status(job) => jobs::status(context, &job),
        Command::Wait(job) => jobs::wait(context, &job),
        Command::Results { job, collect } => collect::results(context, &job, &collect),
        Command::Logs(args) => logs::run(context, &args),
        Command::Cancel(job) => jobs::cancel(context, &job),
        Command::Retry(job) => jobs::retry(context, &job),
        Command::Explain { job, task } => jobs::explain(context, &job, task),
        Command::Ledger => ledger::show(context),
        Command::Node(args) => node::run(context, args),
        Command::Grid(command) => grid::run(context, command),
        Command::Doctor => doctor::run(context),
        Command::Dashboard(args) => dashboard::run(context, args),
        Command::Completions { shell } => help::completions(shell),
        Command::Man { folder } => help::man(&folder),
        Command::Tree => tree::show(context),
        Command::Pool(command) => pool::run(context, command),
        Command::Peers => grid::peers(context),
        Command::Data(command) => data::run(context, command),
        Command::Cache(command) => cache::run(context, command),
        Command::Config(command) => config::run(context, command),
    }
}
