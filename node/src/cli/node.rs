//! `troc node`: starting, draining and stopping a node.

mod drain;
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

#[derive(clap::Args)]
struct WhichNode {
    /// Another node of this site, by its name or id [default: this node]
    #[arg(long, value_name = "NAME", value_parser = clap::builder::NonEmptyStringValueParser::new())]
    node: Option<String>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Show the running node; exits with 0 once it is ready
    Status(WhichNode),
    /// Hand the node's tasks back, with their checkpoints, and take no more
    Drain {
        /// Let the tasks that run end, and wait for that
        #[arg(long)]
        finish: bool,
        #[command(flatten)]
        which: WhichNode,
    },
    /// Take tasks again after a drain
    Resume(WhichNode),
    /// Stop the running node; its unfinished jobs go on at its next start
    Stop,
    /// Give a stopped node whose home is a copy of another's an identity of its own; it keeps all else
    NewIdentity,
}

pub(super) fn run(context: &Context, args: Args) -> Result<Succeeded> {
    match args.command {
        Some(Command::Status(which)) => return node_status::show(context, which.node.as_deref()),
        Some(Command::Drain { finish: false, which }) => {
            return drain::hand_back(context, which.node.as_deref());
        }
        Some(Command::Drain { finish: true, which }) => return drain::finish(context, which.node.as_deref()),
        Some(Command::Resume(which)) => return drain::resume(context, which.node.as_deref()),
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
