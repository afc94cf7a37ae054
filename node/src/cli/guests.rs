//! `troc guests`.

use anyhow::Result;
use troc_client::internal::api::{Guest, GuestState};
use troc_client::internal::printable;
use troc_model::units::Size;
use troc_scheduler::internal::STOPPED_JOB_TIME;

use super::print::{self, duration, note};
use super::{Context, Succeeded};

/// Without `--all`, the table has this many of the guests that have ended.
const ENDED_SHOWN: usize = 10;
/// Without `--all`, the table has this much of each command.
const COMMAND_CHARS_SHOWN: usize = 60;
const HEADER: [&str; 9] = ["ID", "SITE", "SITE ID", "STARTED", "TIME", "MEMORY", "CPU", "STATE", "COMMAND"];

#[derive(clap::Args)]
#[command(args_conflicts_with_subcommands = true)]
pub(super) struct Args {
    /// Show up to 1,000 characters of each command, and all the ended guests that the node remembers
    #[arg(long)]
    all: bool,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(clap::Subcommand)]
enum Command {
    /// Hand a guest back to its owner, and take no other task of its job for 10 minutes
    Stop {
        /// The guest's id, from `troc guests`
        #[arg(required = true, value_name = "ID")]
        ids: Vec<u64>,
    },
}

pub(super) fn run(context: &Context, Args { all, command }: Args) -> Result<Succeeded> {
    match command {
        None => list(context, all),
        Some(Command::Stop { ids }) => stop(context, &ids),
    }
}

fn list(context: &Context, all: bool) -> Result<Succeeded> {
    let guests = context.connect()?.guests()?;
    let present = guests.iter().filter(|guest| guest.state != GuestState::Ended).count();
    let shown = if all || context.json { guests.len() } else { guests.len().min(present + ENDED_SHOWN) };
    let if_empty = "no other site has run a task here since the node started";
    context.list(&guests[..shown], if_empty, HEADER, |guest| row(guest, all))?;
    if shown < guests.len() {
        note!(
            "`troc guests --all` shows {} more",
            print::count((guests.len() - shown) as u64, "ended guest")
        );
    }
    Ok(true)
}

fn row(guest: &Guest, all: bool) -> [String; HEADER.len()] {
    let is_cut = !all && guest.command.chars().count() > COMMAND_CHARS_SHOWN;
    [
        guest.id.to_string(),
        guest.site.clone(),
        format!("{:.12}", guest.site_id),
        guest.started.clone(),
        duration(guest.elapsed_ms),
        Size(guest.memory_bytes).to_string(),
        format!("{:.0}%", 100.0 * guest.cores),
        guest.outcome.clone().unwrap_or_else(|| guest.state.to_string()),
        if is_cut { format!("{:.COMMAND_CHARS_SHOWN$}…", guest.command) } else { guest.command.clone() },
    ]
}

/// Stops each guest, even if one of the others has ended meanwhile.
fn stop(context: &Context, ids: &[u64]) -> Result<Succeeded> {
    let client = context.connect()?;
    let (stopped, failures): (Vec<_>, Vec<_>) =
        ids.iter().map(|&id| client.stop_guest(id)).partition(Result::is_ok);
    let stopped = Vec::from_iter(stopped.into_iter().flatten());
    context.report(&stopped, || {
        for Guest { id, site, site_id, .. } in &stopped {
            note!(
                "guest {id} goes back to the site {}, and its job gets no slot here for {STOPPED_JOB_TIME}; \
                 `troc grid ban {site_id:.12}` keeps that site out",
                printable(site)
            );
        }
        Ok(())
    })?;
    failures.into_iter().try_for_each(|failure| failure.map(drop))?;
    Ok(true)
}
