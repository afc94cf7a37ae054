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
mod job_args;
mod jobs;
mod landing;
mod ledger;
mod node;
mod precheck;
mod print;
mod progress;
mod submit;

use std::path::PathBuf;
use std::process::ExitCode;

use anyhow::Result;
use clap::{Parser, Subcommand};

use self::collect::CollectArgs;
use self::job_args::JobArgs;
use self::jobs::JobName;
use self::print::note;
use crate::failure::Failure;
use crate::home::Home;

const EXAMPLES: &str = "\
Examples:
  troc run -i {} -o {}.gz -- gzip -k {} ::: logs/*.log   one task per file, here or on the grid
  troc grid create lab && troc node --detach             on the first machine
  troc grid invite                                       prints a token
  troc node --detach --join TOKEN                        on every other machine

Exit status: 0 success; 1 a task or an operation failed; 2 wrong usage or input;
3 the node cannot be reached or started; 130 interrupted.";

/// Run bags of tasks on a grid of idle machines, with no server.
#[derive(Parser)]
#[command(name = "troc", version, after_help = EXAMPLES)]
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
    #[command(after_help = job_args::SWEEPS)]
    Run {
        #[command(flatten)]
        job: JobArgs,
        #[command(flatten)]
        collect: CollectArgs,
    },
    /// Submit a job, and print its id
    #[command(after_help = job_args::SWEEPS)]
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
    /// Print the stdout and stderr of tasks that have ended
    Logs {
        #[command(flatten)]
        job: JobName,
        /// A task's number, from 1 [default: all]
        #[arg(value_parser = clap::value_parser!(u64).range(1..))]
        task: Option<u64>,
    },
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
    /// Show what this site has received from and supplied to each other one, in slot-seconds
    Ledger,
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
}

/// What every command is given.
struct Context {
    home: Home,
    json: bool,
}

/// Whether all that was asked for succeeded. What did not has been reported.
type Succeeded = bool;

pub(crate) fn main() -> ExitCode {
    /// What a shell reports for a process that SIGPIPE ended.
    const BROKEN_PIPE: u8 = 141;
    ExitCode::from(match run(Cli::parse()) {
        Ok(succeeded) => u8::from(!succeeded),
        Err(_) if client::was_interrupted() => Failure::Interrupted.exit_status(),
        Err(error) if print::is_broken_pipe(&error) => BROKEN_PIPE,
        Err(error) => {
            note!("{error:#}");
            error.downcast_ref().map_or(1, Failure::exit_status)
        }
    })
}

fn run(Cli { home, json, command }: Cli) -> Result<Succeeded> {
    let context = &Context { home: Home::locate(home)?, json };
    match command {
        Command::Run { job, collect } => submit::run(context, job, &collect),
        Command::Submit(job) => submit::submit(context, job),
        Command::Jobs { site, command } => jobs::jobs(context, site, command),
        Command::Status(job) => jobs::status(context, &job),
        Command::Wait(job) => jobs::wait(context, &job),
        Command::Results { job, collect } => collect::results(context, &job, &collect),
        Command::Logs { job, task } => collect::logs(context, &job, task),
        Command::Cancel(job) => jobs::cancel(context, &job),
        Command::Retry(job) => jobs::retry(context, &job),
        Command::Explain { job, task } => jobs::explain(context, &job, task),
        Command::Ledger => ledger::show(context),
        Command::Node(args) => node::run(context, args),
        Command::Grid(command) => grid::run(context, command),
        Command::Doctor => doctor::run(context),
        Command::Dashboard(args) => dashboard::run(context, args),
        Command::Peers => grid::peers(context),
        Command::Data(command) => data::run(context, command),
        Command::Cache(command) => cache::run(context, command),
        Command::Config(command) => config::run(context, command),
    }
}
