//! `troc node`: starting, draining and stopping a node.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use troc_client::internal::api::{GridChange, Stop};

use super::print::{count, note};
use super::{Context, Succeeded, background, grid, node_status};
use crate::config::{Override, Source};
use crate::daemon::{self, Mode, Options};

/// How often to look again at a node that is starting or stopping.
const POLL_INTERVAL: Duration = Duration::from_millis(20);

#[derive(clap::Args)]
pub(super) struct Args {
    #[command(subcommand)]
    command: Option<Command>,
    /// Where to listen; the next 19 ports carry data [default: loopback alone, 0.0.0.0:7400 in a grid]
    #[arg(long, value_name = "HOST:PORT")]
    listen: Option<String>,
    /// Join a grid, with a token from `troc grid invite`
    #[arg(long, value_name = "TOKEN|@FILE")]
    join: Option<String>,
    /// The name of the new site, with a token from `troc grid invite --new-site`
    #[arg(long, requires = "join", value_name = "NAME")]
    site: Option<String>,
    /// How many tasks to run at once; 0 only submits and serves data [default: the cores]
    #[arg(long, value_name = "N")]
    slots: Option<u32>,
    /// The memory that the tasks which run at once may ask for in total [default: the machine's]
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// The name under which others see this node [default: the host's name]
    #[arg(long)]
    name: Option<String>,
    /// Ready-made rules for when others may use this machine [default: none]
    #[arg(long, value_parser = ["desktop", "laptop", "server", "none"], ignore_case = true)]
    profile: Option<String>,
    /// The file of settings [default: config.toml in the home folder]
    #[arg(long, value_name = "FILE")]
    config: Option<PathBuf>,
    /// Override one setting
    #[arg(long, value_name = "KEY=VALUE")]
    set: Vec<Override>,
    /// Run in the background, logging to node.log in the home folder
    #[arg(long)]
    detach: bool,
    #[arg(long, hide = true)]
    background: bool,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the running node; exits with 0 once it is ready
    Status,
    /// Hand the node's tasks back, with their checkpoints, and take no more
    Drain,
    /// Take tasks again after a drain
    Resume,
    /// Stop the running node; its unfinished jobs go on at its next start
    Stop,
}

pub(super) fn run(context: &Context, args: Args) -> Result<Succeeded> {
    match args.command {
        Some(Command::Status) => return node_status::show(context),
        Some(Command::Drain) => return drain(context),
        Some(Command::Resume) => return resume(context),
        Some(Command::Stop) => stop(context)?,
        None if args.background => background::run_node(context.home.clone())?,
        None => start(context, args)?,
    }
    Ok(true)
}

fn start(context: &Context, args: Args) -> Result<()> {
    let mut overrides = args.set;
    let shorthands = [
        ("node.listen", args.listen),
        ("node.slots", args.slots.map(|slots| slots.to_string())),
        ("node.name", args.name),
        ("node.memory", args.memory),
        ("node.profile", args.profile),
    ];
    for (key, value) in shorthands {
        if let Some(value) = value {
            overrides.push(Override { key: key.into(), value });
        }
    }
    let source = Source::new(&context.home, args.config, overrides)?;
    let join = match &args.join {
        Some(token) => Some(GridChange::Join { token: grid::read_token(token)?, site: args.site }),
        None => None,
    };
    // Wrong settings are refused before a running node is disturbed.
    source.load()?;
    stop_idle_on_demand_node(context)?;
    if !args.detach {
        let tell_systemd = || _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
        return daemon::run(
            context.home.clone(),
            Options { mode: Mode::Foreground, source, join },
            tell_systemd,
        );
    }
    background::start(&context.home, &Options { mode: Mode::Detached, source, join })?;
    let status = context.connect()?.node_status()?;
    let slots = count(status.slots.into(), "slot");
    let grids = grid::describe(&status.grids);
    context.confirm(
        &status,
        format!("{} is running on {}, with {slots}, in {grids}", status.name, status.listen),
    )
}

/// Stops a node that an earlier command started for itself, if that node has nothing to do.
fn stop_idle_on_demand_node(context: &Context) -> Result<()> {
    let Some(client) = context.try_connect_to_own_node()? else { return Ok(()) };
    let is_stopping = client.stop_node(Stop { if_idle: true })?;
    if is_stopping {
        context.home.wait_until_free()?;
    }
    Ok(())
}

fn stop(context: &Context) -> Result<()> {
    if context.home.is_taken() {
        stop_own_node(context)?;
    } else {
        // Only the system's service can be running, and its home folder is not this user's to watch.
        context.connect()?.stop_node(Stop::default())?;
    }
    note!("the node has stopped");
    Ok(())
}

/// Returns once no node has the home folder. A node that is starting or stopping has no socket, but it still
/// writes to the folder.
fn stop_own_node(context: &Context) -> Result<()> {
    while context.home.is_taken() {
        if let Some(client) = context.try_connect_to_own_node()? {
            match client.stop_node(Stop::default()) {
                Ok(_) => return Ok(context.home.wait_until_free()?),
                Err(error) if context.home.socket().exists() => return Err(error.into()),
                // The node was stopping already, and has removed its socket.
                Err(_) => {}
            }
        }
        std::thread::sleep(POLL_INTERVAL);
    }
    Ok(())
}

fn drain(context: &Context) -> Result<Succeeded> {
    let state = context.connect()?.drain_node()?;
    let mut message = if state.drained {
        "the node takes no tasks until `troc node resume`".to_string()
    } else {
        "the node was resumed meanwhile".to_string()
    };
    if state.drained && state.paused > 0 {
        let tasks = count(state.paused.into(), "task");
        message +=
            &format!("; paused, and handed back after scheduler.pause_for: {tasks} with no --checkpoint");
    }
    if state.handing_over {
        message += "; checkpoints or results are still on their way, so do not switch it off yet";
    }
    context.confirm(&state, message)?;
    Ok(!state.handing_over)
}

fn resume(context: &Context) -> Result<Succeeded> {
    let state = context.connect()?.resume_node()?;
    let message = if state.drained {
        "the node is stopping"
    } else {
        "the node takes tasks, as far as its rules allow"
    };
    context.confirm(&state, message)?;
    Ok(!state.drained)
}
