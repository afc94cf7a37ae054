//! `troc node`: starting, draining and stopping a node.

mod new_identity;
mod stop;

use std::path::PathBuf;

use anyhow::Result;
use troc_client::internal::api::GridChange;

use super::print::{count, note};
use super::{Context, Succeeded, background, grid, node_status};
use crate::config::{Override, Source};
use crate::daemon::{self, Mode, Options};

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
    /// Forget the options of the last start. Without this, a start with no options uses them again
    #[arg(long)]
    forget_options: bool,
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
    /// Give a stopped node whose home is a copy of another's an identity of its own; it keeps all else
    NewIdentity,
}

pub(super) fn run(context: &Context, args: Args) -> Result<Succeeded> {
    match args.command {
        Some(Command::Status) => return node_status::show(context),
        Some(Command::Drain) => return drain(context),
        Some(Command::Resume) => return resume(context),
        Some(Command::Stop) => stop::run(context)?,
        Some(Command::NewIdentity) => new_identity::run(context)?,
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
    let takes_last_options = overrides.is_empty() && args.config.is_none() && !args.forget_options;
    let source = if takes_last_options {
        context.source_for_start()?
    } else {
        Source::new(&context.home, args.config, overrides)?
    };
    let join = match &args.join {
        Some(token) => Some(GridChange::Join { token: grid::read_token(token)?, site: args.site }),
        None => None,
    };
    // Wrong settings are refused before a running node is disturbed.
    source.load()?;
    context.create_home()?;
    stop::stop_idle_on_demand_node(context)?;
    let dropped = source.dropped_options();
    let note_dropped_options = || {
        if !dropped.is_empty() {
            note!("the node has dropped these options of its last start: {dropped}");
        }
    };
    if !args.detach {
        let on_ready = || {
            note_dropped_options();
            _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
        };
        return daemon::run(context.home.clone(), Options { mode: Mode::Foreground, source, join }, on_ready);
    }
    background::start(&context.home, &Options { mode: Mode::Detached, source, join })?;
    note_dropped_options();
    let status = context.connect()?.node_status()?;
    let slots = count(status.slots.into(), "slot");
    let grids = grid::describe(&status.grids);
    context.confirm(
        &status,
        format!("{} is running on {}, with {slots}, in {grids}", status.name, status.listen),
    )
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
