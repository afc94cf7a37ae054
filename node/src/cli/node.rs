//! `troc node`.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::Result;
use troc_discovery::{Reachability, Relaying};
use troc_model::units::Size;
use troc_transfer::Traffic;

use super::client::Client;
use super::print::{self, count, note};
use super::{Context, Succeeded, background, grid, rules};
use crate::api::{GridChange, NodeStatus, Stop};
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
    /// What the tasks that run at once may ask for between them [default: the machine's]
    #[arg(long, value_name = "SIZE")]
    memory: Option<String>,
    /// What others see this node as [default: the host's name]
    #[arg(long)]
    name: Option<String>,
    /// Ready-made rules for when others may use this machine [default: none]
    #[arg(long, value_parser = ["desktop", "laptop", "server", "none"], ignore_case = true)]
    profile: Option<String>,
    /// The settings [default: config.toml in the home folder]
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
        Some(Command::Status) => show(context, &context.running_node()?.get("/node")?)?,
        Some(Command::Drain) => return rules::drain(context),
        Some(Command::Resume) => return rules::resume(context),
        Some(Command::Stop) if context.home.is_taken() => stop_own(context)?,
        Some(Command::Stop) => stop(context, &context.running_node()?, Stop::default())?,
        None if args.background => background::serve(context.home.clone())?,
        None => start(context, args)?,
    }
    Ok(true)
}

fn start(context: &Context, mut args: Args) -> Result<()> {
    let flags = [
        ("listen", args.listen),
        ("slots", args.slots.map(|n| n.to_string())),
        ("name", args.name),
        ("memory", args.memory),
        ("profile", args.profile),
    ];
    let flag =
        |(key, value): (&str, Option<String>)| Some(Override { key: format!("node.{key}"), value: value? });
    args.set.extend(flags.into_iter().filter_map(flag));
    let source = Source::new(&context.home, args.config, args.set)?;
    let token = args.join.as_deref().map(grid::read_token).transpose()?;
    let join = token.map(|token| GridChange::Join { token, site: args.site });
    source.load()?;
    if let Some(client) = Client::connect(&context.home)? {
        // A node that an earlier command started for itself makes way.
        stop(context, &client, Stop { if_idle: true })?;
    }
    if !args.detach {
        let ready = || _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);
        return daemon::run(context.home.clone(), Options { mode: Mode::Foreground, source, join }, ready);
    }
    background::start(&context.home, &Options { mode: Mode::Detached, source, join })?;
    let status: NodeStatus = context.running_node()?.get("/node")?;
    let NodeStatus { name, listen, slots, .. } = &status;
    let grid = grid::describe(&status.grids);
    context.confirm(
        &status,
        format!("{name} is running on {listen}, with {}, in {grid}", count((*slots).into(), "slot")),
    )
}

/// A node that is starting or stopping has no socket, yet still writes to its home folder.
fn stop_own(context: &Context) -> Result<()> {
    while context.home.is_taken() {
        if let Some(client) = Client::connect(&context.home)? {
            let stopped = stop(context, &client, Stop::default());
            if stopped.is_ok() || context.home.socket().exists() {
                return stopped;
            }
        }
        std::thread::sleep(Duration::from_millis(20));
    }
    note!("the node has stopped");
    Ok(())
}

fn stop(context: &Context, client: &Client, request: Stop) -> Result<()> {
    if client.post("/node/stop", &request)? && !client.is_shared {
        context.home.wait_until_free()?;
    }
    if !request.if_idle {
        note!("the node has stopped");
    }
    Ok(())
}

fn show(context: &Context, status: &NodeStatus) -> Result<()> {
    let NodeStatus { cache, transfer, .. } = status;
    let traffic = |Traffic { sent, received }| format!("{} sent, {} received", Size(sent), Size(received));
    let (owned, copied, max) = (Size(cache.owned_bytes), Size(cache.copied_bytes), Size(cache.max_bytes));
    let paused = if status.paused > 0 {
        format!("; {} paused", count(status.paused.into(), "task"))
    } else {
        String::new()
    };
    let reachability = match status.reachability {
        Reachability::Reachable => "reachable",
        Reachability::BehindNat => "behind NAT",
        Reachability::Unknown => "unknown",
    };
    let list = |items: Vec<String>| if items.is_empty() { "none".into() } else { items.join(", ") };
    let relays = status.relays.iter().map(|relay| format!("{} at {}", relay.name, relay.address));
    let Relaying { circuits, refused, cut } = status.relaying;
    let mut fields = vec![
        ("name", status.name.clone()),
        ("id", status.id.to_string()),
        ("process", format!("{}{}", status.pid, if status.on_demand { ", leaves when idle" } else { "" })),
        (
            "grid",
            status.grid.as_ref().map_or_else(
                || "none".into(),
                |_| format!("{}, site {}", status.grids.join(", "), status.site),
            ),
        ),
        ("listening", status.listen.to_string()),
        ("reachability", reachability.into()),
        ("addresses", list(status.addresses.iter().map(ToString::to_string).collect())),
        ("relays", list(relays.collect())),
        (
            "relaying",
            format!("{}; {refused} refused, {cut} cut at a limit", count(circuits.into(), "circuit")),
        ),
        ("slots", format!("{} of {} in use{paused}", status.running, status.slots)),
        ("taking work", status.unavailable.as_ref().map_or("yes".into(), |reason| format!("no: {reason}"))),
        (
            "sandbox",
            status.sandbox.weakness.as_ref().map_or("full".into(), |why| format!("taking no guests: {why}")),
        ),
        ("cache", format!("{owned} owned, {copied} of {max} in copies")),
        ("FTP", traffic(transfer.ftp)),
        ("BitTorrent", traffic(transfer.bittorrent)),
        ("streams", traffic(transfer.stream)),
        ("rejected", count(transfer.rejected, "corrupt download")),
    ];
    fields.extend(status.transfers.iter().map(|transfer| {
        let (received, size) = (Size(transfer.received), Size(transfer.size));
        ("moving", format!("{:.12} to {:.12}, {received} of {size}", transfer.digest, transfer.to))
    }));
    fields.extend(rules::status_fields(status));
    context.report(status, || print::fields(fields))
}
